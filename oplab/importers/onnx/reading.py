"""An ONNX file and its tensors. Nothing outside its folder is read, and no size is trusted before it is paid for."""

from __future__ import annotations

import math
import os
import stat
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx.inliner
from google.protobuf.message import DecodeError

from oplab.errors import FormatError
from oplab.formats.files import MAX_PAYLOAD, converting
from oplab.formats.tensors import MAX_RANK

_FREE_BYTES = 2**26
_GROWTH = 8
"""What a file may unpack to, for each of its bytes: a small integer takes one byte there, and eight in memory."""
_NODE_BYTES = 512
"""What a node of an inlined function costs at least."""


class Source:
    """`model` has its local functions inlined."""

    def __init__(self, path: Path) -> None:
        self._folder = path.parent.resolve()
        size = path.stat().st_size
        if size > MAX_PAYLOAD:
            raise FormatError("it is over the 2 GiB that an ONNX file holds; export it with external data")
        try:
            self.model = onnx.ModelProto.FromString(path.read_bytes())
        except DecodeError:
            raise FormatError("it is damaged, or is not an ONNX model; export or copy it again") from None
        if not self.model.HasField("graph") or not self.model.opset_import:
            raise FormatError("it has no graph or no opset, so it is not a whole ONNX model; export or copy it again")
        self._sizes: dict[object, int] = {path: size}
        self._spent = 0
        if self.model.functions:
            self._spend(_inlined_bytes(self.model), "inlining its functions")
            try:
                self.model = onnx.inliner.inline_local_functions(self.model)
            except (RuntimeError, ValueError, onnx.checker.ValidationError) as error:
                raise FormatError(f"its functions cannot be inlined: {error}") from None

    def _spend(self, count: int, what: str) -> None:
        self._spent += count
        stored = sum(self._sizes.values())
        if self._spent > min(_FREE_BYTES + _GROWTH * stored, _memory()):
            raise FormatError(
                f"{what} brings it to {self._spent:,} bytes, from files of {stored:,}, which is more than they can "
                "hold or than fits in memory; export it again, with dense tensors"
            )

    def array(self, tensor: onnx.TensorProto | onnx.SparseTensorProto) -> np.ndarray:
        if isinstance(tensor, onnx.SparseTensorProto):
            return self._dense(tensor)
        with converting(f"tensor {tensor.name!r}"):
            whole = onnx.TensorProto()
            whole.CopyFrom(tensor)
            self._embed(whole)
            try:
                return onnx.numpy_helper.to_array(whole)
            except (TypeError, ValueError) as error:
                raise FormatError(f"its data do not fit its type: {error}") from None

    def embed_all(self, node: onnx.NodeProto) -> None:
        """Makes a node stand alone, with its subgraphs."""
        for tensor in tensors_in(node):
            with converting(f"tensor {tensor.name!r}"):
                self._embed(tensor)

    def _embed(self, tensor: onnx.TensorProto) -> None:
        needed = _declared_bytes(tensor.dims, tensor.data_type)
        if tensor.data_location != onnx.TensorProto.EXTERNAL:
            return self._spend(needed, f"the shape {list(tensor.dims)}")
        fields = {entry.key: entry.value for entry in tensor.external_data}
        tensor.raw_data = self._read(fields, needed)
        tensor.ClearField("external_data")
        tensor.ClearField("data_location")

    def _read(self, fields: dict[str, str], needed: int) -> bytes:
        location = fields.get("location", "")
        try:
            target = Path(os.path.realpath(self._folder / location))
            if os.path.isabs(location) or not target.is_relative_to(self._folder):
                raise FormatError(
                    f"its data are at {location!r}, outside the model's folder; copy them beside the model"
                )
            if not stat.S_ISREG((status := target.stat()).st_mode):
                raise FormatError(
                    f"its data are at {location!r}, which is not a plain file; copy them beside the model"
                )
            offset = int(fields.get("offset", 0))
            length = int(fields.get("length", min(needed, status.st_size - offset)))
            if not (offset >= 0 and 0 <= length <= min(needed, status.st_size - offset)):
                raise FormatError(
                    f"it takes {length:,} bytes at {offset:,} of {location!r}, which has {status.st_size:,}, for a "
                    f"tensor of {needed:,}; export or copy it again"
                )
            self._sizes[status.st_dev, status.st_ino] = status.st_size
            self._spend(needed, f"reading {location!r}")
            with target.open("rb") as file:
                file.seek(offset)
                return file.read(length)
        except FormatError:
            raise
        except (OSError, TypeError, ValueError) as error:
            raise FormatError(f"its data at {location!r} cannot be read: {error}; copy them beside the model") from None

    def _dense(self, tensor: onnx.SparseTensorProto) -> np.ndarray:
        values, indices, shape = self.array(tensor.values), self.array(tensor.indices), tuple(tensor.dims)
        with converting(f"tensor {tensor.values.name!r}"):
            self._spend(_declared_bytes(shape, tensor.values.data_type), f"the shape {list(shape)}")
            dense = np.zeros(shape, values.dtype)
            try:
                dense.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), shape)] = values
            except (IndexError, TypeError, ValueError) as error:
                raise FormatError(f"its indices do not fit its shape: {error}") from None
        return dense


def _memory() -> float:
    try:
        return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
    except (AttributeError, OSError, ValueError):
        return math.inf


def dtype_of(code: int) -> np.dtype | None:
    try:
        return onnx.helper.tensor_dtype_to_np_dtype(code)
    except KeyError:
        return None


def _declared_bytes(dims: Any, code: int) -> int:
    if (dtype := dtype_of(code)) is None:
        raise FormatError(f"its element type, {code}, is unknown; upgrade onnx")
    if len(dims) > MAX_RANK or min(dims, default=0) < 0 or math.prod(filter(None, dims)) * dtype.itemsize >= 2**63:
        raise FormatError(f"no tensor has the shape {list(dims[:MAX_RANK])}; export it again")
    return math.prod(dims) * dtype.itemsize


def subgraphs_of(node: onnx.NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] * attribute.HasField("g")
        yield from attribute.graphs


def tensors_in(node: onnx.NodeProto) -> Iterator[onnx.TensorProto]:
    """In its attributes and its subgraphs, to any depth."""
    sparse = []
    for attribute in node.attribute:
        yield from [attribute.t] * attribute.HasField("t")
        yield from attribute.tensors
        sparse += [*[attribute.sparse_tensor] * attribute.HasField("sparse_tensor"), *attribute.sparse_tensors]
    for graph in subgraphs_of(node):
        yield from graph.initializer
        sparse += graph.sparse_initializer
        yield from (tensor for inner in graph.node for tensor in tensors_in(inner))
    yield from (part for each in sparse for part in (each.values, each.indices))


def _inlined_bytes(model: onnx.ModelProto) -> int:
    """At most. Thirty functions that each call the next one twice are a small file, and a billion nodes."""
    functions = {(each.domain, each.name, each.overload): each for each in model.functions}
    bodies: dict[tuple[str, str, str], tuple[int, int]] = {}

    def measure(nodes: Iterable[onnx.NodeProto], is_copied: bool) -> tuple[int, int]:
        """How many attributes refer to those of the call, and the bytes."""
        references = size = 0
        for node in nodes:
            inner = [measure(graph.node, is_copied) for graph in subgraphs_of(node)]
            referring = sum(bool(each.ref_attr_name) for each in node.attribute)
            if (key := (node.domain, node.op_type, node.overload)) in functions:
                given = [*node.attribute, *functions[key].attribute_proto]
                if any(each.HasField("g") or each.graphs for each in given):
                    raise FormatError(f"the function {node.op_type!r} takes a graph; inline it before you export")
                bodies[key] = bodies.get(key) or measure(functions[key].node, True)
                uses, body = bodies[key]
                inner, referring = [(0, body + uses * sum(each.ByteSize() for each in given))], referring * uses
            references += referring + sum(count for count, _ in inner)
            size += is_copied * max(node.ByteSize(), _NODE_BYTES) + sum(count for _, count in inner)
        return references, size

    try:
        return measure(model.graph.node, False)[1]
    except RecursionError:
        raise FormatError("its functions call themselves, or nest too deeply; export it again") from None
