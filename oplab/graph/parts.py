"""Parts and variants of a graph, as records from which a new graph is made. Names carry over."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph.editing import Structure
from oplab.graph.nodes import Node, Value
from oplab.graph.records import GraphRecord, record, record_part
from oplab.types import TensorType, as_dtype, is_float


def boundary(nodes: Sequence[Node]) -> tuple[list[Value], list[Value]]:
    inside = set(nodes)
    inputs = {value: None for node in nodes for value in node.input_values if value.producer not in inside}
    outputs = [
        value
        for node in nodes
        for value in node.output_values
        if value.is_output or not value._uses or not inside.issuperset(value._uses)
    ]
    return list(inputs), outputs


def subgraph(graph: Structure, nodes: Sequence[Node], outputs: Sequence[Value] | None = None) -> GraphRecord:
    read, visible = boundary(nodes)
    outputs = visible if outputs is None else outputs
    needed = dict.fromkeys(value for value in (*read, *(v for v in outputs if not v.producer)) if value.data is None)
    inputs = [value for value in graph.inputs if value in needed] + [value for value in needed if not value.is_input]
    return record_part(graph, nodes, inputs, outputs[0] if len(outputs) == 1 else tuple(outputs))


def nearest(start: Node, limit: int) -> list[Node]:
    """At most `limit` nodes, by their distance from `start` along edges in either direction."""
    found, seen = [start], {start}
    for node in found:
        producers = (value.producer for value in node.input_values if value.producer)
        for neighbour in chain(producers, *(value._uses for value in node.output_values)):
            if len(found) >= limit:
                return found
            if neighbour not in seen:
                seen.add(neighbour)
                found.append(neighbour)
    return found


def retyped(graph: Structure, inputs: Sequence[Any] | Mapping[str, Any], floats: Any) -> GraphRecord:
    saved = record(graph)
    if not isinstance(inputs, Mapping):
        if len(inputs) != len(saved.inputs):
            raise DefinitionError(f"the graph's inputs are ({', '.join(saved.inputs)}); give a type for each")
        inputs = dict(zip(saved.inputs, inputs, strict=True))
    if unknown := inputs.keys() - set(saved.inputs):
        raise DefinitionError(f"{min(unknown)!r} is not one of the graph's inputs ({', '.join(saved.inputs)})")
    for value in saved.values:
        if value.name in inputs:
            value.type = TensorType.of(inputs[value.name])
    if floats is not None:
        _set_floats(saved, as_dtype(floats))
    return saved


def _set_floats(saved: GraphRecord, dtype: np.dtype) -> None:
    if not is_float(dtype):
        raise DefinitionError(f"floats={dtype} is not a float dtype; use one such as 'float64'")
    for value in saved.values:
        if value.type and is_float(value.type.dtype):
            value.type = TensorType(dtype, value.type.shape)
            value.data = None if value.data is None else value.data.astype(dtype)
    for node in saved.nodes:
        if node.attrs.get("dtype") is not None and is_float(as_dtype(node.attrs["dtype"])):
            node.attrs["dtype"] = dtype
