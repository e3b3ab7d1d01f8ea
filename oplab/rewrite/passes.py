"""Rewrites that need no pattern. Each returns a new graph."""

from __future__ import annotations

from collections.abc import Hashable

from oplab.graph import Graph, Node, Value
from oplab.nesting import leaves, map_leaves
from oplab.operators.keys import NoKey, attribute_key
from oplab.operators.opaque import Opaque
from oplab.rewrite.matching import call_of


def remove_dead_code(graph: Graph) -> Graph:
    """The graph without the nodes and constants that no output depends on. Every input stays."""
    result = graph.copy()
    result.prune()
    return result


def merge_common_subexpressions(graph: Graph) -> Graph:
    """The graph with one of each set of equal constants, and of equal calls on the same values.

    An unknown or opaque operator may be random or have state, so its nodes are never merged.
    """
    result = graph.copy()
    constants: dict[Hashable, Value] = {}
    for value in result.values:
        if value.data is not None and (first := constants.setdefault(attribute_key(value.data), value)) is not value:
            result.replace_uses(value, first)
            result.remove(value)
    calls: dict[Hashable, Node] = {}
    for node in result.order():
        try:
            result.replace_node(node, calls.setdefault(_key(node), node))
        except NoKey:
            continue
    return result


def _key(node: Node) -> Hashable:
    if node.operator is None or isinstance(node.operator, Opaque):
        raise NoKey
    inputs, attrs = call_of(node)
    settings = attribute_key((map_leaves(id, inputs), sorted(attrs.items())))
    return node.operator, node.device, len(leaves(node.outputs)), settings
