"""From an ONNX model to a graph."""

from __future__ import annotations

import functools
import inspect
import os
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import helper

from oplab.errors import FormatError
from oplab.formats.files import converting
from oplab.formats.tensors import MAX_RANK
from oplab.graph import Graph, Value
from oplab.graph.modules import CLASSES, lineage
from oplab.importers.building import Builder
from oplab.importers.onnx import calls, scopes
from oplab.importers.onnx.reading import Source, dtype_of
from oplab.importers.onnx.table import rule_for
from oplab.runtime.tracer import Tracer
from oplab.types import TensorType

_INFERRED_FROM_ELEMENTS = 128
"""Shape inference is shown constants up to this size: shapes, axes and paddings."""
_LITERALS = {"value_float": "float32", "value_floats": "float32", "value_int": "int64", "value_ints": "int64"}


def load_onnx(path: str | os.PathLike[str]) -> Graph:
    """Inputs, outputs and initializers keep their names. A size that is not a number in the file may vary."""
    with converting(os.fspath(path)):
        source = Source(Path(path))
        found = [scopes.module_of(node) for node in source.model.graph.node]
        graph = Graph(Path(path).stem)
        graph.annotations[CLASSES] = tuple({name: kind for _, kinds in found for name, kind in kinds.items()}.items())
        with Builder(graph, {name for module, _ in found for name in lineage(module)}) as builder:
            conversion = _Conversion(source, builder)
            for node, (builder.module, _) in zip(source.model.graph.node, found, strict=True):
                with converting(f"node {node.name or node.op_type!r}"):
                    conversion.add(node)
            names = [each.name for each in source.model.graph.output]
            outputs = tuple(map(conversion.read, names))
            return builder.finish(outputs[0] if len(outputs) == 1 else outputs, names)


class _Conversion:
    def __init__(self, source: Source, builder: Builder) -> None:
        self._source, self._builder = source, builder
        graph = source.model.graph
        self._opsets = {_domain(each.domain): each.version for each in source.model.opset_import}
        self._declared = {each.name: each.type for each in (*graph.value_info, *graph.output, *graph.input)}
        self._read = {name for node in graph.node for name in (*node.input, *calls.captured_by(node)) if name}
        self._read |= {each.name for each in graph.output}
        self._tracers: dict[str, Tracer] = {}
        self._protos: dict[str, onnx.TypeProto] = {}
        """ONNX's type of each value that oplab has none for: a sequence, or a tensor of unknown rank."""
        stored = {each.name: each for each in graph.initializer}
        stored |= {each.values.name: each for each in graph.sparse_initializer}
        for each in graph.input:
            if each.name not in stored:
                self._write(each.name, builder.tracers(builder.graph.input(each.name, _type_of(each.type))), each.type)
        for name, tensor in stored.items():
            self._write(name, builder.constant(source.array(tensor), name))

    def read(self, name: str) -> Tracer:
        if name not in self._tracers:
            raise FormatError(f"nothing before it produces {name!r}; sort the nodes, or export the model again")
        return self._tracers[name]

    def _write(self, name: str, tracer: Tracer, proto: onnx.TypeProto | None = None) -> None:
        if name in self._tracers or not isinstance(name, str):
            raise FormatError(f"{name!r} is written twice, or is not text; export the model again")
        self._tracers[name] = tracer
        if tracer.value.type is None and proto is not None:
            self._protos[name] = proto

    def add(self, node: onnx.NodeProto) -> None:
        if not all(isinstance(each, str) for each in (node.op_type, node.domain, *(a.name for a in node.attribute))):
            raise FormatError("its names are not UTF-8 text; export the model again")
        node.domain = _domain(node.domain)
        written = [name for name in node.output if name]
        if not written or not node.op_type:
            raise FormatError("it has no operator or no output; export the model again")
        if (array := self._constant(node)) is not None:
            return self._write(written[0], self._builder.constant(array))
        self._source.embed_all(node)
        names = [*filter(None, node.input), *calls.captured_by(node)]
        inputs = [self.read(name) for name in names]
        schema = self._schema(node)
        inferred = self._infer(schema, node, dict(zip(names, inputs, strict=True))) if schema else None
        protos = [self._best_type(name, (inferred or {}).get(name)) for name in written]
        results = self._mapped(schema, node, protos) if inferred is not None else None
        if results is None:
            key = ".".join(filter(None, ("onnx", node.domain, node.op_type)))
            arguments = calls.encode(node, self._opsets)
            results = self._builder.opaque(key, node.op_type, inputs, arguments, list(map(_type_of, protos)))
        for written_as in zip(written, results, protos, strict=False):  # A rule may leave out what nothing reads.
            self._write(*written_as)

    def _constant(self, node: onnx.NodeProto) -> np.ndarray | None:
        if (node.domain, node.op_type, len(node.attribute)) != ("", "Constant", 1):
            return None
        (attribute,) = node.attribute
        if attribute.name in _LITERALS and not isinstance(value := calls.plain_value(attribute), str | None):
            with np.errstate(all="ignore"):
                return np.array(value).astype(_LITERALS[attribute.name])
        tensors = {"value": attribute.t, "sparse_value": attribute.sparse_tensor}
        return self._source.array(tensors[attribute.name]) if attribute.name in tensors else None

    def _schema(self, node: onnx.NodeProto) -> Any:
        """None for an opset that is newer than the installed onnx, in which any operator may have changed."""
        version = self._opsets.get(node.domain, 0)
        if not 0 < version <= onnx.defs.onnx_opset_version() or not onnx.defs.has(node.op_type, version, node.domain):
            return None
        return onnx.defs.get_schema(node.op_type, version, node.domain)

    def _infer(self, schema: Any, node: onnx.NodeProto, inputs: dict[str, Tracer]) -> dict[str, onnx.TypeProto] | None:
        """None if ONNX itself finds the node invalid."""
        values = {name: tracer.value for name, tracer in inputs.items()}
        types = {name: self._protos.get(name) or _proto_of(value) for name, value in values.items()}
        data = {
            name: onnx.numpy_helper.from_array(value.data)
            for name, value in values.items()
            if value.data is not None and value.data.size <= _INFERRED_FROM_ELEMENTS and not value.dtype.hasobject
        }
        opsets = [helper.make_opsetid(*pair) for pair in self._opsets.items()]
        try:
            return onnx.shape_inference.infer_node_outputs(schema, node, types, data, opset_imports=opsets)
        except (
            onnx.checker.ValidationError,
            onnx.shape_inference.InferenceError,
            IndexError,
            RuntimeError,
            ValueError,
        ):
            return None

    def _best_type(self, name: str, inferred: onnx.TypeProto | None) -> onnx.TypeProto:
        """What the file declares fills in what inference left open."""
        declared = self._declared.get(name, onnx.TypeProto())
        ours, theirs = inferred and _type_of(inferred), _type_of(declared)
        if inferred is None or (ours is None and (theirs or not inferred.WhichOneof("value"))):
            return declared
        is_sharper = ours and theirs and ours.ndim == theirs.ndim and theirs.shape.count(None) < ours.shape.count(None)
        return declared if is_sharper else inferred

    def _mapped(self, schema: Any, node: onnx.NodeProto, protos: list[onnx.TypeProto]) -> list[Tracer] | None:
        rule = None if node.domain else rule_for(node.op_type, schema.since_version)
        if rule is None or not all(node.output[: len(protos)]):
            return None
        count = max((at + 1 for at, name in enumerate(node.output) if name in self._read), default=1)
        attrs = {each.name: self._attribute(each) for each in node.attribute}
        if any(value is None for value in attrs.values()):
            return None
        attrs |= {"outputs": len(protos)} if "outputs" in inspect.signature(rule).parameters else {}
        inputs = [self.read(name) if name else None for name in node.input]
        expected = [_type_of(each) or dtype_of(each.tensor_type.elem_type) for each in protos[:count]]
        return self._builder.mapped(functools.partial(rule, *inputs, **attrs), expected)

    def _attribute(self, attribute: onnx.AttributeProto) -> Any:
        return self._source.array(attribute.t) if attribute.HasField("t") else calls.plain_value(attribute)


def _domain(name: str) -> str:
    return "" if name == "ai.onnx" else name


def _type_of(proto: onnx.TypeProto) -> TensorType | None:
    tensor = proto.tensor_type
    dtype = dtype_of(tensor.elem_type)
    if dtype is None or dtype.hasobject or not tensor.HasField("shape") or len(tensor.shape.dim) > MAX_RANK:
        return None
    return TensorType(
        dtype, [dim.dim_value if dim.HasField("dim_value") and dim.dim_value >= 0 else None for dim in tensor.shape.dim]
    )


def _proto_of(value: Value) -> onnx.TypeProto:
    if value.type is None:
        return onnx.TypeProto()
    return helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(value.dtype), value.shape)
