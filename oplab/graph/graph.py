"""A graph of operators: built, judged, cut, drawn and called."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oplab.display import Displayed
from oplab.errors import DefinitionError
from oplab.graph import analysis, dot, parts, records
from oplab.graph.analysis import Problem
from oplab.graph.editing import Structure
from oplab.graph.folding import Folding
from oplab.graph.nodes import Node, Value
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator, registry
from oplab.operators.operands import as_operands, require_plain_attributes
from oplab.slots import Slot

_NODES_PRINTED = 200

run_graph = Slot()
"""Takes the graph, its inputs in order and by name, and the device if the caller named one."""
step_graph = Slot()
"""Takes the same and a dictionary, in which it puts each value's array, and yields a step after each node."""
save_graph = Slot()
"""Takes the graph and a path."""


class Graph(Structure, Displayed):
    """Operators wired together. Each value is written once. Make one with `oplab.trace`, or node by node:

    >>> import numpy as np, oplab
    >>> graph = oplab.Graph("shifted")
    >>> x = graph.input("x", "float32", (None,))
    >>> graph.outputs = graph.add("relu", graph.add("add", x, 1), name="y")
    >>> graph(np.float32([-3, 2]))
    array([0., 3.], dtype=float32)
    """

    # Building

    def add(
        self,
        operator: Operator | str,
        /,
        *args: Any,
        name: str | None = None,
        outputs: Any = None,
        device: str | None = None,
        **kwargs: Any,
    ) -> Any:
        """Adds a call, and returns its output values. What an eager call would refuse is refused, with nothing added.

        Operands are values, their names, or arrays and numbers, which become constants. `name` names the node and,
        unless `outputs` gives their names, its values.
        """
        if isinstance(operator, str):
            operator = registry.lookup(operator)
        elif not isinstance(operator, Operator):
            raise DefinitionError(f"{operator!r} is not an operator; decorate it with @oplab.op, or use oplab.trace")
        inputs, attrs = operator.bind(args, kwargs)
        inputs = map_leaves(lambda operand: self.value(operand) if isinstance(operand, str) else operand, inputs)
        return self._apply(operator, as_operands(operator, inputs), attrs, device, name, outputs)

    def _apply(
        self,
        operator: Operator,
        operands: tuple[Any, ...],
        attrs: Mapping[str, Any],
        device: str | None,
        name: str | None = None,
        outputs: Any = None,
    ) -> Any:
        """`add`, for a call that is already bound."""
        require_plain_attributes(operator, attrs)
        values = [self.value(operand) for operand in leaves(operands) if not isinstance(operand, np.ndarray)]
        types = operator.infer(operands, attrs) if all(value.type for value in values) else None
        flat_types = leaves(types)
        if name is not None:
            self._nodes.require_free(name)
        if outputs is not None:
            if types is not None and len(leaves(outputs)) != len(flat_types):
                raise DefinitionError(f"{operator.name} gives {len(flat_types)} output(s), not {outputs!r}")
            self._require_writable(leaves(outputs))
        else:
            outputs = 1 if types is None else len(flat_types)
        inputs = map_leaves(lambda operand: operand if isinstance(operand, Value) else self.constant(operand), operands)
        node = self.create_node(operator, inputs, outputs, attrs, name=name, device=device)
        if types is not None:
            node._nest_outputs(types)
            for value, type_ in zip(node.output_values, flat_types, strict=True):
                value.type = type_
        return node.outputs

    def refresh(self) -> None:
        """Makes every node use the operator that now has its operator's name, as after a cell is run again."""
        for node in self._nodes:
            if registry.find(node.op):
                node.operator = node.op

    # Judging

    def order(self) -> list[Node]:
        """The nodes in the order they run in: the order they were added in, as far as their inputs allow."""
        order, cyclic = analysis.ancestry(self._nodes)
        if cyclic:
            raise analysis.cycle_error(cyclic[0])
        return order

    def problems(self) -> list[Problem]:
        """Everything that keeps the graph from running. Also brings the values' types up to date after edits."""
        return list(analysis.infer(self._nodes, self._values, self.output_values))

    def validate(self) -> None:
        """Raises the first of `problems()`."""
        if problems := self.problems():
            raise problems[0].error

    # Running

    def __call__(self, *arrays: Any, device: str | None = None, **by_name: Any) -> Any:
        """Runs the graph. It is planned on the first call with inputs of these types, and keeps its buffers."""
        return run_graph.call(self, arrays, by_name, device)

    def steps(self, *arrays: Any, device: str | None = None, **by_name: Any) -> Iterator[Any]:
        """Runs one node at a time, yielding an `oplab.runtime.Step` after each: its arrays and its time."""
        return step_graph.call(self, arrays, by_name, device, {})

    def evaluate(self, *arrays: Any, device: str | None = None, **by_name: Any) -> dict[str, np.ndarray]:
        """Runs the graph and returns every value by name: inputs, constants and all that the nodes computed."""
        computed: dict[Value, np.ndarray] = {}
        for _ in step_graph.call(self, arrays, by_name, device, computed):
            pass
        return {value.name: array for value, array in computed.items()}

    # New graphs from this one. Nodes and values keep their names.

    def copy(self) -> Graph:
        return from_record(records.record(self))

    __copy__ = copy

    def __reduce__(self) -> tuple[Any, ...]:
        return from_record, (records.record(self),)  # Flat, since pickle would recurse along the links.

    def retyped(self, inputs: Sequence[Any] | Mapping[str, Any] | None = None, *, floats: Any = None) -> Graph:
        """A validated copy for other inputs: arrays or `TensorType`s, all in order or some by name.

        `floats` replaces the dtype of every float input, constant and `dtype` attribute.
        """
        graph = from_record(parts.retyped(self, {} if inputs is None else inputs, floats))
        graph.validate()
        return graph

    def boundary(self, nodes: Iterable[Node | str]) -> tuple[list[Value], list[Value]]:
        """The values that these nodes read from outside, and those of theirs that are not for them alone."""
        return parts.boundary(list(dict.fromkeys(map(self.node, nodes))))

    def subgraph(self, nodes: Iterable[Node | str]) -> Graph:
        """These nodes alone. Their `boundary` becomes the inputs and outputs, and constants stay constants."""
        chosen = set(map(self.node, nodes))
        return from_record(parts.subgraph(self, [node for node in self._nodes if node in chosen]))

    def upto(self, *ends: Node | Value | str) -> Graph:
        """The graph that returns these values, or these nodes' outputs, with only the nodes and inputs they need."""
        found = map(self._node_or_value, ends)
        values = leaves([end.outputs if isinstance(end, Node) else end for end in found])
        nodes, _ = analysis.ancestry(value.producer for value in values if value.producer)
        return from_record(parts.subgraph(self, nodes, values))

    def neighbourhood(self, node: Node | str, limit: int = 100) -> Graph:
        """The subgraph of the `limit` nodes nearest to `node`: what can be drawn of a huge graph."""
        return self.subgraph(parts.nearest(self.node(node), limit))

    # Showing and saving

    def folded(self, unfolded: Iterable[str] | None = None) -> Graph:
        """For drawing only: a box for each module but those named, by default those with many of the nodes."""
        folding, picture = Folding(self, None if unfolded is None else list(unfolded)), Graph()
        if not folding.groups:
            return self
        folding.draw_into(picture)
        return picture

    def to_dot(self, styles: dot.Styles | None = None) -> str:
        """Graphviz source. `styles` gives further Graphviz attributes to nodes, by name."""
        return dot.to_dot(self, styles or {})

    def to_svg(self, styles: dot.Styles | None = None, *, seconds: float = 10) -> str:
        """A drawing, laid out in another process, which is given up with `TimeoutError` after `seconds`."""
        return dot.render(self.to_dot(styles), seconds)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes the graph for `oplab.load`: as text if the name ends in `.txtpb`, `.pbtxt` or `.txt`."""
        save_graph.call(self, path)

    def __repr__(self) -> str:
        return f"<Graph {self.name}({', '.join(map(repr, self._inputs))}), {len(self._nodes)} nodes>"

    def __str__(self) -> str:
        order, _ = analysis.ancestry(self._nodes)
        shown = order[:_NODES_PRINTED]
        constants = {value: None for node in shown for value in node.input_values if value.data is not None}
        lines = [f"{value!r}{'' if value.shape else f' = {value.data}'}" for value in constants]
        lines += [f"{node!r}  # gradient of {node.origin}" if node.origin else repr(node) for node in shown]
        lines += [f"... and {len(order) - len(shown)} more nodes"] if len(order) > len(shown) else []
        returned = zip(self.output_names, self.output_values, strict=True)
        lines += ["return " + ", ".join(name if name == v.name else f"{v.name} as {name}" for name, v in returned)]
        return "\n    ".join([f"{self.name}({', '.join(map(repr, self._inputs))}):", *lines]).rstrip()


def from_record(saved: records.GraphRecord) -> Graph:
    graph = Graph()
    records.restore(graph, saved)
    return graph
