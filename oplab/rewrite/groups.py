"""Finds the largest groups of nodes that can each become one node."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Hashable

from oplab.graph import Graph, Node


def groups(graph: Graph, kind_of: Callable[[Node], Hashable], most: int) -> list[list[Node]]:
    """Connected nodes of one kind, from two to `most` of them, in running order. Those of kind `None` join nothing.

    No path leaves a group and comes back to it, even once the others are single nodes: each node has a level, which
    rises along every edge between groups.
    """
    order = graph.order()
    kinds = {node: kind_of(node) for node in order}
    sources = {node: [value.producer for value in node.input_values if value.producer] for node in order}

    def rise(source: Node, reader: Node) -> int:
        return kinds[source] is None or kinds[source] != kinds[reader]

    levels: dict[Node, int] = {}
    for node in order:
        levels[node] = max((levels[source] + rise(source, node) for source in sources[node]), default=0)
    # A node that could run early waits for its reader, if that lets it join: `2 * x` in `2 * x + matmul(x, w)`.
    for node in reversed(order):
        limits = [(levels[each] - rise(node, each), rise(node, each)) for each in _readers(node)]
        if limits and not min(limits)[1]:
            levels[node] = min(limits)[0]

    leaders: dict[Node, Node] = {}
    for first in order:
        pending = [first]
        while pending:
            if (node := pending.pop()) not in leaders:
                leaders[node] = first
                neighbours = (*sources[node], *_readers(node))
                pending += [each for each in neighbours if not rise(each, node) and levels[each] == levels[node]]
    members = defaultdict(list)
    for node in order:
        members[leaders[node]].append(node)
    pieces = (nodes[start : start + most] for nodes in members.values() for start in range(0, len(nodes), most))
    return [piece for piece in pieces if len(piece) > 1]


def _readers(node: Node) -> list[Node]:
    return [reader for value in node.output_values for reader in value.consumers]
