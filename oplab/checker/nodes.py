"""Finds the first node at fault in a graph that failed, and cuts the graph down to what shows it."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable

import numpy as np

from oplab.checker.model.report import Counterexample, Report
from oplab.checker.resolve.request import Request
from oplab.graph import Graph, Node
from oplab.nesting import leaves
from oplab.rewrite.differences import Differences

Check = Callable[[Request], Report]


def find_node_at_fault(found: Counterexample, request: Request, check: Check) -> None:
    """Sets `node`, `graph` and `cause`. A node that is wrong by itself comes before one that gives a wrong value."""
    graph: Graph = request.target.retyped(found.inputs)
    arrays: dict[str, np.ndarray] = {value.name: array for value, array in zip(graph.inputs, found.inputs, strict=True)}

    def failure_of(part: Graph, reference: Graph | None = None) -> Counterexample | None:
        inputs = [arrays[value.name] for value in part.inputs]
        kept = {
            name: getattr(request, name)
            for name in ("device", "rtol", "atol", "precision", "order", "isolate", "timeout")
        }
        return check(Request(part, inputs, reference, vary=(), seed=0, **kept)).counterexample

    def record(node: Node, part: Graph, cause: Counterexample) -> None:
        found.node, found.graph, found.cause = node.name, part.retyped(cause.inputs), cause

    steps = graph.steps(*found.inputs, device=request.device)
    for node in graph.order():
        part = graph.subgraph([node])
        if (cause := failure_of(part)) and cause.failure.part == found.failure.part:
            return record(node, part, cause)
        if cause and cause.failure.kind in ("crash", "hang", "raised", "bounds"):
            return None
        arrays.update(next(steps).outputs)

    original = request.reference.retyped(found.inputs) if isinstance(request.reference, Graph) else None
    if request.reference is not None and original is None:
        return None
    twins = _twins(graph, original or graph)

    def prefix(count: int, start: int = 0) -> tuple[Graph, Graph | None]:
        ours, theirs = zip(*twins[start:count], strict=True)
        return _ending_at(graph, ours), original and _ending_at(original, theirs)

    # Each prefix returns all its values, so once one fails, every longer one does.
    first = bisect_left(range(1, len(twins) + 1), True, key=lambda count: failure_of(*prefix(count)) is not None)
    if first < len(twins):
        part, reference = prefix(first + 1, first)
        producer = graph.value(twins[first][0]).producer
        if producer and (cause := failure_of(part, reference)):
            record(producer, part, cause)
            if original and (gone := Differences(original, graph).bypassed(*twins[first])):
                found.node = gone
                found.notes.append(f"the reference has the node {gone!r}, and this graph goes without it")
    return None


def _twins(graph: Graph, original: Graph) -> list[tuple[str, str]]:
    """Values that should be equal in both graphs, in the order they are computed: namesakes, and the outputs."""
    known = {value.name: value for value in original.values}
    values = [value for node in graph.upto(*graph.output_values).order() for value in leaves(node.outputs)]
    twin = {value.name: known[value.name] for value in values if value.name in known}
    twin |= {ours.name: theirs for ours, theirs in zip(graph.output_values, original.output_values, strict=False)}
    for value in reversed(values):  # a rewritten value has a new name, but is read where the old one was
        ours, theirs = value.producer, twin[value.name].producer if value.name in twin else None
        if ours and theirs and ours.op == theirs.op:
            for operand, its_twin in zip(ours.input_values, theirs.input_values, strict=False):
                twin.setdefault(operand.name, its_twin)
    return [
        (value.name, twin[value.name].name)
        for value in values
        if value.name in twin and twin[value.name].type == value.type
    ]


def _ending_at(graph: Graph, names: tuple[str, ...]) -> Graph:
    """Keeps every input, so that two graphs cut this way still take the same ones."""
    part = graph.copy()
    part.outputs = tuple(map(part.value, names))
    part.prune()
    return part
