"""A graph as flat lists that refer to values by name: what is copied, pickled and saved."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oplab.graph.editing import Structure
from oplab.graph.nodes import Node, Value
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.types import TensorType


@dataclass(slots=True)
class ValueRecord:
    name: str
    type: TensorType | None
    data: np.ndarray | None
    annotations: dict[str, Any]


@dataclass(slots=True)
class NodeRecord:
    name: str
    op: str
    inputs: tuple[Any, ...]
    outputs: Any
    attrs: dict[str, Any]
    device: str | None
    origin: str | None
    annotations: dict[str, Any]
    operator: Operator | None = None
    """A user's operator, whose name may since have gone to another."""


@dataclass
class GraphRecord:
    name: str
    values: list[ValueRecord]
    nodes: list[NodeRecord]
    inputs: list[str]
    outputs: Any
    output_names: Sequence[str] | None = None
    annotations: dict[str, Any] = field(default_factory=dict)


def record(graph: Structure) -> GraphRecord:
    whole = record_part(graph, graph.nodes, graph.inputs, graph.outputs, graph.values)
    whole.output_names = graph.output_names
    return whole


def record_part(
    graph: Structure, nodes: Sequence[Node], inputs: Sequence[Value], outputs: Any, values: Iterable[Value] = ()
) -> GraphRecord:
    touched = [value for node in nodes for value in (*node.input_values, *node.output_values)]
    return GraphRecord(
        graph.name,
        [
            ValueRecord(value.name, value.type, value.data, value.annotations)
            for value in dict.fromkeys([*values, *inputs, *touched, *leaves(outputs)])
        ],
        [_record_node(node) for node in nodes],
        _names(list(inputs)),
        _names(outputs),
        annotations=graph.annotations,
    )


def _record_node(node: Node) -> NodeRecord:
    operator = node.operator if node.operator and not node.operator.built_in else None
    wiring = _names(node.inputs), _names(node.outputs)
    return NodeRecord(
        node.name, node.op, *wiring, dict(node.attrs), node.device, node.origin, node.annotations, operator
    )


def _names(nested: Any) -> Any:
    return map_leaves(lambda value: value.name, nested)


def restore(graph: Structure, saved: GraphRecord) -> None:
    """Fills an empty graph."""
    graph.name, graph.annotations = saved.name, dict(saved.annotations)
    for entry in saved.values:
        value = (
            graph.create_value(entry.name, entry.type) if entry.data is None else graph.constant(entry.data, entry.name)
        )
        value.annotations.update(entry.annotations)
    for name in saved.inputs:
        graph.input(name)
    for step in saved.nodes:
        node = graph.create_node(
            step.operator or step.op, step.inputs, step.outputs, step.attrs, name=step.name, device=step.device
        )
        node.origin = step.origin
        node.annotations.update(step.annotations)
    graph.set_outputs(saved.outputs, saved.output_names)
