"""Arrays and attributes, to and from their messages. Nothing is pickled, and every size is checked before use."""

from __future__ import annotations

import collections
import contextlib
import math
import mmap
import re
from typing import Any

import numpy as np

from oplab.errors import FormatError
from oplab.formats.tensor_pb2 import Attribute, Tensor
from oplab.layout import ALIGNMENT, Layout
from oplab.nesting import Record
from oplab.types import dtype_name, format_shape, unmasked

MAX_DEPTH = 16
"""How deeply an attribute's tuples and lists may nest."""
MAX_RANK = 64
_GAP_BYTES = 2**26
_GAP_FACTOR = 64
_DTYPE = re.compile(r"bool|(u?int|b?float|complex)\d\w*|S[1-9]\d{0,8}|>[iufc]\d+")
_STORABLE = "None, a bool, a number, a string, bytes, a dtype, an array, or a tuple or list of those"


def encode_dtype(dtype: np.dtype) -> str:
    name = dtype_name(dtype)
    if not _DTYPE.fullmatch(name):
        raise FormatError(f"the dtype {name} cannot be saved; convert to booleans, numbers or byte strings")
    return name


def decode_dtype(name: str) -> np.dtype:
    try:
        if _DTYPE.fullmatch(name):
            return np.dtype(name)
    except TypeError:
        pass
    raise FormatError(f"{name!r} is not a dtype that oplab stores, such as 'float32', 'int64' or 'S8'")


def encode_tensor(array: np.ndarray) -> Tensor:
    """An array's exact bytes and layout. A view too sparse for `decode_tensor` to allocate is stored in C order."""
    dtype = encode_dtype(unmasked(array).dtype)
    layout = Layout.of(array)
    data = array[_distinct(layout)].tobytes()
    if not _affordable(layout, array.shape, array.dtype, len(data)):
        layout, data = Layout.contiguous(array.shape), array.tobytes()
    strides = () if layout.strides == Layout.contiguous(array.shape).strides else layout.strides
    return Tensor(dtype=dtype, shape=array.shape, data=data, strides=strides, offset=layout.offset)


def decode_tensor(message: Tensor) -> np.ndarray:
    """A new array with the stored values, in the stored layout."""
    dtype, shape, data = decode_dtype(message.dtype), tuple(message.shape), message.data
    if len(shape) > MAX_RANK:
        raise FormatError(f"a tensor has {len(shape)} axes; the most is {MAX_RANK}")
    described = f"a tensor of type {message.dtype}{format_shape(shape)}"
    if min(shape, default=0) < 0 or math.prod(filter(None, shape)) * dtype.itemsize >= 2**63:
        raise FormatError(f"{described} cannot exist")
    layout = Layout(tuple(message.strides) or Layout.contiguous(shape).strides, message.offset)
    if len(layout.strides) != len(shape) or layout.offset >= ALIGNMENT:
        raise FormatError(f"{described} cannot have the strides {list(layout.strides)} and offset {layout.offset}")
    stored = tuple(size if stride else min(size, 1) for size, stride in zip(shape, layout.strides, strict=True))
    if (needed := math.prod(stored) * dtype.itemsize) != len(data):
        raise FormatError(f"{described} needs {needed} bytes, but has {len(data)}")
    if not _affordable(layout, shape, dtype, len(data)):
        raise FormatError(f"{described} has the strides {list(layout.strides)}, which span far more than its data")
    if not data:
        return np.empty(shape, dtype)
    _, first, length = layout.extent(shape, dtype.itemsize)
    size, strides = length * dtype.itemsize, tuple(stride * dtype.itemsize for stride in layout.strides)
    # The gaps of a mapping take no memory. NumPy's zeros would ask for huge pages, which fill them.
    is_sparse = size > max(_GAP_FACTOR * len(data), mmap.PAGESIZE)
    buffer = np.frombuffer(_mapping(size), np.uint8) if is_sparse else np.zeros(size, np.uint8)
    array = np.ndarray(shape, dtype, buffer, first * dtype.itemsize, strides)
    array[_distinct(layout)] = np.frombuffer(data, dtype).reshape(stored)
    return array


def _mapping(size: int) -> mmap.mmap:
    memory = mmap.mmap(-1, size, access=mmap.ACCESS_COPY)
    with contextlib.suppress(AttributeError, OSError):  # Only Linux has huge pages that it uses unasked.
        memory.madvise(mmap.MADV_NOHUGEPAGE)
    return memory


def _distinct(layout: Layout) -> tuple[Any, ...]:
    """The index that keeps one element along each broadcast axis."""
    return (*(slice(None if stride else 1) for stride in layout.strides), ...)


def _affordable(layout: Layout, shape: tuple[int, ...], dtype: np.dtype, data_bytes: int) -> bool:
    longest = max(map(abs, layout.strides), default=0) * dtype.itemsize
    return longest < 2**63 and layout.span(shape) * dtype.itemsize <= _GAP_BYTES + _GAP_FACTOR * data_bytes


def encode_attribute(value: Any, depth: int = 0) -> Attribute:
    match value:
        case None:
            return Attribute()
        case str():
            return Attribute(text=value)
        case bytes():
            return Attribute(data=value)
        case np.generic():
            return Attribute(scalar=encode_tensor(np.asarray(value)))
        case np.ndarray():
            return Attribute(array=encode_tensor(value))
        case bool():
            return Attribute(boolean=value)
        case int():
            return Attribute(integer=value) if -(2**63) <= value < 2**63 else Attribute(big_integer=hex(value))
        case float():
            return Attribute(real=value)
        case np.dtype():
            return Attribute(dtype=encode_dtype(value))
        case type() if issubclass(value, np.generic) or value in (bool, int, float):
            return Attribute(dtype=encode_dtype(np.dtype(value)))
        case Record():
            _require_depth(depth)
            names, values = ([encode_attribute(x, depth + 1) for x in each] for each in (value, value.values()))
            return Attribute(fields=Attribute.Fields(names=names, values=values, has_attributes=value.kind is not dict))
        case tuple() | list():
            _require_depth(depth)
            items = Attribute.Items(items=[encode_attribute(item, depth + 1) for item in value])
            return Attribute(tuple=items) if isinstance(value, tuple) else Attribute(list=items)
    raise FormatError(f"a value of type {type(value).__name__} cannot be saved; use {_STORABLE}")


def decode_attribute(message: Attribute, depth: int = 0) -> Any:
    match field := message.WhichOneof("value"):
        case None:
            return None
        case "scalar" if message.scalar.shape:
            raise FormatError(f"a scalar has the shape {list(message.scalar.shape)}")
        case "scalar":
            return decode_tensor(message.scalar)[()]
        case "array":
            return decode_tensor(message.array)
        case "big_integer" if not re.fullmatch("-?0x[0-9a-f]+", message.big_integer):
            raise FormatError(f"{message.big_integer!r} is not a hexadecimal integer such as '0xff'")
        case "big_integer":
            return int(message.big_integer, 16)
        case "dtype":
            return decode_dtype(message.dtype)
        case "fields":
            _require_depth(depth)
            fields = message.fields
            names, values = ([decode_attribute(x, depth + 1) for x in each] for each in (fields.names, fields.values))
            try:
                kind = collections.namedtuple("Fields", names) if fields.has_attributes else dict
                return Record(zip(names, values, strict=True), kind)
            except (TypeError, ValueError) as error:
                raise FormatError(f"the fields {names} are not valid: {error}") from None
        case "tuple" | "list":
            _require_depth(depth)
            items = [decode_attribute(item, depth + 1) for item in getattr(message, field).items]
            return tuple(items) if field == "tuple" else items
    return getattr(message, field)


def _require_depth(depth: int) -> None:
    if depth >= MAX_DEPTH:
        raise FormatError(f"tuples and lists may nest {MAX_DEPTH} deep, and this attribute goes deeper; flatten it")
