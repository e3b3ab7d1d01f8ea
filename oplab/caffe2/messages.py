"""Python values to and from Caffe2's messages."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

import numpy as np
from google.protobuf.message import Message

from oplab.caffe2.errors import UnsupportedError, unsupported
from oplab.caffe2.proto.caffe2_pb2 import Argument, NetDef, OperatorDef, TensorProto

DTYPES: dict[int, np.dtype] = {
    TensorProto.FLOAT: np.dtype("float32"),
    TensorProto.INT32: np.dtype("int32"),
    TensorProto.STRING: np.dtype("S"),
    TensorProto.BOOL: np.dtype("bool"),
    TensorProto.UINT8: np.dtype("uint8"),
    TensorProto.INT8: np.dtype("int8"),
    TensorProto.UINT16: np.dtype("uint16"),
    TensorProto.INT16: np.dtype("int16"),
    TensorProto.INT64: np.dtype("int64"),
    TensorProto.FLOAT16: np.dtype("float16"),
    TensorProto.DOUBLE: np.dtype("float64"),
}
_FIELDS = (
    (int, "i", "ints"),
    (float, "f", "floats"),
    (bytes, "s", "strings"),
    (NetDef, "n", "nets"),
    (TensorProto, "t", "tensors"),
)


def dtype_of(data_type: int) -> np.dtype:
    if data_type not in DTYPES:
        raise UnsupportedError(unsupported(f"the data type {data_type}"))
    return DTYPES[data_type]


def data_type_of(dtype: np.dtype) -> int:
    """`UNDEFINED` for a dtype that Caffe2 lacks."""
    wanted = np.dtype("S") if dtype.kind in "SO" else dtype
    return next((number for number, each in DTYPES.items() if each == wanted), TensorProto.UNDEFINED)


def make_argument(key: str, value: Any) -> Argument:
    is_list = isinstance(value, Iterable) and not isinstance(value, str | bytes)
    items = value.ravel().tolist() if isinstance(value, np.ndarray) else list(value) if is_list else [value]
    items = [_stored(item) for item in items]
    for kind, single, repeated in _FIELDS:
        if all(isinstance(item, kind) for item in items):
            fields: dict[str, Any] = {repeated: items} if is_list else {single: items[0]}
            return Argument(name=key, **fields)
    kinds = " and ".join(sorted({type(item).__name__ for item in items}))
    raise ValueError(f"argument {key!r} holds {kinds}; pass an int, a float, a string, a net, or a list of one of them")


def _stored(item: Any) -> Any:
    item = item.item() if isinstance(item, np.generic) else item
    if isinstance(item, Message) and not isinstance(item, NetDef | TensorProto):
        return item.SerializeToString()
    return item.encode() if isinstance(item, str) else int(item) if isinstance(item, bool) else item


def value_of(argument: Argument) -> Any:
    """Whichever field is set. An argument with none is an empty list."""
    for field, value in argument.ListFields():
        if field.name != "name":
            return value if isinstance(value, int | float | bytes | Message) else list(value)
    return []


def arguments_of(op: OperatorDef) -> dict[str, Any]:
    return {argument.name: value_of(argument) for argument in op.arg}


def make_operator(kind: str, inputs: Iterable[str], outputs: Iterable[str], /, **arguments: Any) -> OperatorDef:
    made = [make_argument(key, value) for key, value in arguments.items() if value is not None]
    return OperatorDef(type=kind, name="", input=inputs, output=outputs, arg=made)


def describe(op: OperatorDef) -> str:
    return f"{op.type}({', '.join(op.input)}) -> {', '.join(op.output)}"
