"""Which module of a model each node came from, and the tree of module calls that follows from it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

from oplab.graph.analysis import ancestry
from oplab.graph.editing import Structure
from oplab.graph.nodes import Node

MODULE = "module"
"""A node's annotation: the dotted name of the innermost module that made it."""
CLASSES = "module_classes"
"""A graph's annotation: pairs of a module's dotted name and the name of its class."""
_DEEPEST = 32


@dataclass(eq=False)
class Group:
    """One call of a module, or the gradient of one. A call of a single node is not a group, but just that node."""

    module: str
    nodes: list[Node]
    """All that it holds, in the order they run in."""
    parts: list[Group | Node] = field(default_factory=list)

    def groups(self) -> Iterator[Group]:
        """Those inside it, each before its own."""
        for part in self.parts:
            if isinstance(part, Group):
                yield part
                yield from part.groups()


Part = Group | Node


def nodes_of(part: Part) -> list[Node]:
    return part.nodes if isinstance(part, Group) else [part]


def module_of(part: Part) -> str:
    """Empty for the root. A backward node is in the module of its origin."""
    if isinstance(part, Group):
        return part.module
    if MODULE not in part.annotations and part.origin in part.graph._nodes:
        part = part.graph._nodes.get(part.origin or "")
    module = part.annotations.get(MODULE)
    return module if isinstance(module, str) else ""


def lineage(module: str) -> list[str]:
    """The modules from just below the root down to this one: `a`, `a.b`, `a.b.c`."""
    words = module.split(".", _DEEPEST - 1) if module else []
    return [".".join(words[:count]) for count in range(1, len(words) + 1)]


def is_within(module: str, outer: str) -> bool:
    return not outer or module == outer or module.startswith(f"{outer}.")


def common_module(nodes: Iterable[Node]) -> str:
    """The innermost module that holds them all."""
    levels = zip(*(lineage(module_of(node)) for node in nodes), strict=False)
    return ["", *(names[0] for names in levels if len(set(names)) == 1)][-1]


def classes_of(graph: Structure) -> dict[str, str]:
    pairs = graph.annotations.get(CLASSES)
    pairs = pairs if isinstance(pairs, tuple | list) else ()  # A file may hold anything there.
    return {str(pair[0]): str(pair[1]) for pair in pairs if isinstance(pair, tuple | list) and len(pair) == 2}


def outline(graph: Structure) -> Group:
    """The whole graph as the root's group."""
    order, _ = ancestry(graph.nodes)
    places = {node: place for place, node in enumerate(order)}
    paths = {node: lineage(module_of(node)) for node in order}

    def parts_of(nodes: list[Node], depth: int) -> list[Part]:
        parts: list[Part] = [node for node in nodes if len(paths[node]) <= depth]
        children: dict[tuple[str, bool], list[Node]] = {}
        for node in nodes:
            if len(paths[node]) > depth:
                children.setdefault((paths[node][depth], bool(node.origin)), []).append(node)
        for (module, _), members in children.items():
            for call in _calls(members, order[places[members[0]] : places[members[-1]] + 1]):
                inner = parts_of(call, depth + 1)
                parts.append(inner[0] if len(inner) == 1 else Group(module, call, inner))
        return sorted(parts, key=lambda part: places[nodes_of(part)[-1]])

    return Group("", order, parts_of(order, 0))


def _calls(members: list[Node], span: list[Node]) -> list[list[Node]]:
    """A new call starts where a path has left the module and come back, so that no box feeds itself."""
    if len(span) == len(members):
        return [members]
    inside = set(members)
    calls: list[dict[Node | None, None]] = [{}]
    downstream: set[Node | None] = set()
    for node in span:
        producers = [value.producer for value in node.input_values]
        has_left = not downstream.isdisjoint(producers)
        if node in inside:
            if has_left:
                calls.append({})
                downstream = set()
            calls[-1][node] = None
        elif has_left or not calls[-1].keys().isdisjoint(producers):
            downstream.add(node)
    return [[node for node in call if node] for call in calls]
