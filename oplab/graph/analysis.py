"""What follows from a graph's structure: an order to run it in, the type of each value, and what is wrong with it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from oplab.errors import DefinitionError
from oplab.graph.nodes import Node, Value
from oplab.nesting import leaves, map_leaves
from oplab.types import TensorType


@dataclass(frozen=True)
class Problem:
    """One reason why a graph cannot run."""

    node: Node | None
    error: Exception

    def __str__(self) -> str:
        return "; ".join([str(self.error), *getattr(self.error, "__notes__", ())])


def ancestry(roots: Iterable[Node]) -> tuple[list[Node], list[Node]]:
    """The roots and all that they depend on, producers first; and the nodes at which a cycle closes."""
    finished: dict[Node, None] = {}
    entered: set[Node] = set()
    cyclic: dict[Node, None] = {}
    for root in roots:
        if root in entered:
            continue
        entered.add(root)
        stack = [(root, iter(root.input_values))]
        while stack:
            node, remaining = stack[-1]
            for value in remaining:
                producer = value.producer
                if producer is None or producer in finished:
                    continue
                if producer in entered:
                    cyclic[node] = None
                    continue
                entered.add(producer)
                stack.append((producer, iter(producer.input_values)))
                break
            else:
                finished[stack.pop()[0]] = None
    return list(finished), list(cyclic)


def cycle_error(node: Node) -> DefinitionError:
    error = DefinitionError("it depends on its own output; give it other inputs to break the cycle")
    node.blame(error)
    return error


def undefined_error(value: Value) -> DefinitionError:
    return DefinitionError(f"nothing produces {value.name!r}; add a node that does, or use graph.input({value.name!r})")


def output_types(node: Node, types: Mapping[Value, TensorType | None]) -> Any:
    """A node's output types, nested as its result is; `None` if they cannot be known without running it."""
    operator, inputs, attrs = node.bound()
    knowable = operator.has_shape_rule
    for value in node.input_values:
        if not value.is_defined:
            raise undefined_error(value)
        knowable = knowable and types.get(value) is not None
    if not knowable:
        return None
    inferred = operator.infer(map_leaves(types.__getitem__, inputs), attrs)
    if inferred is not None:  # An opaque operator may not know.
        require_output_count(node, len(leaves(inferred)))
    return inferred


def require_output_count(node: Node, count: int) -> None:
    if count != len(node.output_values):
        raise DefinitionError(f"{node.op} gives {count} output(s), but the node has {len(node.output_values)}")


def infer(nodes: Iterable[Node], values: Iterable[Value], returned: Iterable[Value]) -> Iterator[Problem]:
    """Brings every value's type up to date, and yields what is wrong on the way."""
    order, cyclic = ancestry(nodes)
    yield from (Problem(node, cycle_error(node)) for node in cyclic)
    types = {value: value.type for value in values if value.producer is None}
    for node in order:
        inferred = None
        try:
            inferred = output_types(node, types)
        except Exception as error:
            node.blame(error)
            yield Problem(node, error)
        outputs = node.output_values
        if inferred is not None:
            node._nest_outputs(inferred)
            types.update(zip(outputs, leaves(inferred), strict=True))
        elif node.operator is None or not node.operator.has_shape_rule:
            types.update((value, value.type) for value in outputs)  # No rule knows better than what was declared.
        for value in outputs:
            value._type = types.get(value)
    yield from (Problem(None, undefined_error(value)) for value in returned if not value.is_defined)
