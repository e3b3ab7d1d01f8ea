"""A graph with some of its modules folded into one box each, for drawing."""

from __future__ import annotations

from collections.abc import Collection, Iterator

from oplab.graph.editing import Structure
from oplab.graph.modules import MODULE, Group, Part, classes_of, module_of, nodes_of, outline
from oplab.graph.nodes import Value

FOLDED = "folded"
"""A box's annotation: its module's class, or else its size."""
_LARGEST_SHARE = 1 / 3
"""A module with more of the nodes starts unfolded, since its box would hide most of the model."""


class Folding:
    """Every module is folded but those named. By default, these are the ones that hold much of the graph."""

    def __init__(self, graph: Structure, unfolded: Collection[str] | None = None, root: Group | None = None) -> None:
        self.graph, self.root = graph, root or outline(graph)
        self.groups = list(self.root.groups())
        if unfolded is None:
            forward = sum(not node.origin for node in self.root.nodes)
            large = (group for group in self.groups if len(group.nodes) > _LARGEST_SHARE * forward)
            unfolded = [group.module for group in large if not group.nodes[0].origin]
        self.unfolded = frozenset(unfolded)
        self.parts = list(self._in_sight(self.root))
        """The nodes and the folded groups that are drawn."""
        self.part_of = {node: part for part in self.parts for node in nodes_of(part)}

    def _in_sight(self, group: Group) -> Iterator[Part]:
        for part in group.parts:
            yield from self._in_sight(part) if isinstance(part, Group) and part.module in self.unfolded else [part]

    def with_unfolded(self, unfolded: Collection[str]) -> Folding:
        return self if self.unfolded == set(unfolded) else Folding(self.graph, unfolded, self.root)

    def around(self, part: Part) -> list[Group]:
        """The groups that hold it, outermost first."""
        first, size = nodes_of(part)[0], len(nodes_of(part))
        return [group for group in self.groups if len(group.nodes) > size and first in group.nodes]

    def draw_into(self, picture: Structure) -> dict[str, Part]:
        """Fills an empty graph, which shares the constants and cannot run. Returns what each node stands for."""
        graph, classes = self.graph, classes_of(self.graph)
        picture.name, picture.annotations = graph.name, dict(graph.annotations)
        reads = {part: _drawn_inputs(part) for part in self.parts}
        shown = {*graph.inputs, *graph.output_values, *(value for values in reads.values() for value in values)}
        for value in graph.values:
            if value in shown:
                picture.create_value(value.name, value.type).data = value.data
        for value in graph.inputs:
            picture.input(value.name)
        stands_for = {}
        for part, read in reads.items():
            nodes, module = nodes_of(part), module_of(part)
            wiring = [v.name for v in read], [v.name for node in nodes for v in node.output_values if v in shown]
            if isinstance(part, Group):
                name = picture.unique_name(graph.unique_name(module))
                node = picture.create_node("module", *wiring, name=name)
                node.origin = module if nodes[0].origin else None
                node.annotations[FOLDED] = classes.get(module) or f"{len(nodes):,} nodes"
            else:
                name = picture._nodes.unique(part.name)
                node = picture.create_node(part.operator or part.op, *wiring, part.attrs, name=name, device=part.device)
                node.origin = part.origin
            node.annotations[MODULE], stands_for[name] = module, part
        picture.set_outputs([value.name for value in graph.output_values], graph.output_names)
        return stands_for


def boundary(group: Group) -> tuple[list[Value], list[Value]]:
    """What it reads from outside, but for constants; and what it writes for others."""
    inside = set(group.nodes)
    read = {value: None for node in group.nodes for value in node.input_values if value.producer not in inside}
    written = (value for node in group.nodes for value in node.output_values)
    is_backward = bool(group.nodes[0].origin)

    def is_for_others(value: Value) -> bool:
        return value.is_output or any(n not in inside and bool(n.origin) == is_backward for n in value._uses)

    return [value for value in read if value.data is None], list(filter(is_for_others, written))


def _drawn_inputs(part: Part) -> list[Value]:
    """A box hides its parameters, and a backward one all that it reads of the forward pass."""
    if not isinstance(part, Group):
        return part.input_values
    read, _ = boundary(part)
    return [value for value in read if not part.nodes[0].origin or (value.producer and value.producer.origin)]
