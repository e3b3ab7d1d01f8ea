"""The call of an opaque ONNX node: as attributes that can be saved, and run by ONNX's reference evaluator."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import onnx
from onnx import helper

from oplab.errors import DefinitionError
from oplab.importers.onnx.reading import subgraphs_of, tensors_in
from oplab.operators.opaque import Arguments

_KINDS = onnx.AttributeProto
_WIRING = "(wiring)"


def plain_value(attribute: onnx.AttributeProto) -> Any:
    """Numbers, text and lists of numbers. `None` for the rest."""
    if attribute.type == _KINDS.STRING:
        return attribute.s.decode() if attribute.s.isascii() else None
    is_plain = attribute.type in (_KINDS.INT, _KINDS.FLOAT, _KINDS.INTS, _KINDS.FLOATS) and not attribute.ref_attr_name
    return helper.get_attribute_value(attribute) if is_plain else None


def captured_by(node: onnx.NodeProto) -> list[str]:
    """What its subgraphs read from around it."""
    names: dict[str, None] = {}
    for graph in subgraphs_of(node):
        given = (*graph.input, *graph.initializer, *(each.values for each in graph.sparse_initializer))
        own = {"", *(each.name for each in given), *(name for inner in graph.node for name in inner.output)}
        read = [name for inner in graph.node for name in (*inner.input, *captured_by(inner))]
        names |= dict.fromkeys(name for name in (*read, *(each.name for each in graph.output)) if name not in own)
    return list(names)


def encode(node: onnx.NodeProto, opsets: Mapping[str, int]) -> Arguments:
    """Its inputs are those that it names, and then those that it captures. A tuple holds what is not plain data."""
    values = [(each, plain_value(each)) for each in node.attribute]
    pairs = [(each.name, (each.SerializeToString(),) if value in (None, []) else value) for each, value in values]
    wiring = tuple(node.input), tuple(captured_by(node)), tuple(node.output), tuple(opsets.items())
    return (*pairs, (_WIRING, wiring))


def run(
    name: str, arrays: list[np.ndarray], arguments: Arguments, floats: np.dtype | None, backward: tuple[int, ...]
) -> list[np.ndarray]:
    from onnx.reference import ReferenceEvaluator  # It is slow to load, and opening a file does not need it.

    settings, (domain, _, op_type) = dict(arguments), name.rpartition(".")
    inputs, captured, outputs, opsets = settings.pop(_WIRING)
    node = helper.make_node(op_type, inputs, outputs, domain=domain)
    for key, value in settings.items():
        node.attribute.append(
            _KINDS.FromString(*value) if isinstance(value, tuple) else helper.make_attribute(key, value)
        )
    if any(tensor.data_location == onnx.TensorProto.EXTERNAL for tensor in tensors_in(node)):
        raise DefinitionError(f"onnx.{name} refers to another file, which a graph does not read; load the model again")
    feeds = {key: array.copy() for key, array in zip([*filter(None, inputs), *captured], arrays, strict=True)}
    typed = [
        helper.make_tensor_value_info(k, helper.np_dtype_to_tensor_dtype(x.dtype), x.shape) for k, x in feeds.items()
    ]
    graph = helper.make_graph([node], op_type, typed, [onnx.ValueInfoProto(name=key) for key in outputs if key])
    try:
        evaluator = ReferenceEvaluator(
            helper.make_model(graph, opset_imports=[helper.make_opsetid(*p) for p in opsets])
        )
        results = evaluator.run(None, feeds)
    except NotImplementedError as error:
        reason = str(error).partition("\n")[0][:200]
        raise DefinitionError(
            f"ONNX's reference evaluator cannot run {name}: {reason}; replace the node with oplab.rewrite.replace"
        ) from error
    if not all(isinstance(each, np.ndarray | np.generic) for each in results):
        raise DefinitionError(f"onnx.{name} gives a sequence, a map or nothing, and a graph holds only tensors")
    return [np.asarray(each) for each in results]
