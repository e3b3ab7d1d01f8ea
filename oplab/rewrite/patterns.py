"""A pattern is a small graph whose inputs stand for any value."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

from oplab.errors import DefinitionError
from oplab.graph import Graph, Node
from oplab.graph.analysis import ancestry
from oplab.nesting import map_leaves
from oplab.rewrite.matching import Attempt, Capture, Match, Matches, Miss
from oplab.runtime.tracing import Recorder


class Pattern:
    """What to look for: a function of `oplab.ops`, or a graph. `where` is a further condition on each match.

    A function is traced without types, so each of its operators is taken to have one output. Its keyword-only
    parameters are `Capture`s. In a graph, an input that has a type matches only that type.

    >>> import numpy as np, oplab
    >>> graph = oplab.trace(lambda a, b: (a - a) * (a - b), np.ones(2), np.ones(2))
    >>> Pattern(lambda x: x - x).find(graph)
    1 match(es), 1 near miss(es)
      match of subtract
      no match at subtract_1: node 'subtract_1' reads 'b' (float64[2]), where the pattern has x again, which is 'a' (float64[2])
    """  # noqa: E501

    def __init__(self, source: Callable[..., Any] | Graph, *, where: Callable[[Match], bool] | None = None) -> None:
        self.graph = source.copy() if isinstance(source, Graph) else _trace_untyped(source)
        self.where = where
        roots = {value.producer for value in self.graph.output_values}
        root = roots.pop() if len(roots) == 1 else None
        if root is None:
            raise DefinitionError("a pattern must end in one node; return the outputs of a single operator")
        self.graph.order()  # Refuses a cycle.
        self._order, _ = ancestry([root])
        read = {value for node in self._order for value in node.input_values}
        if unused := [value.name for value in self.graph.inputs if value not in read]:
            raise DefinitionError(f"the pattern's result does not depend on {unused[0]!r}; leave that input out")

    def match(self, node: Node, *, strict: bool = True) -> Match | Miss:
        """Tries the pattern with its last node at `node`.

        A `strict` match is one that could be cut out: nothing else reads the values inside it.
        """
        result = Attempt(self.graph, self._order).run(node, strict)
        if isinstance(result, Match) and self.where and not self.where(result):
            return Miss(node, node, "the nodes fit, but `where` refused them", len(self._order))
        return result

    def find(self, graph: Graph, *, strict: bool = True) -> Matches:
        """Every match. They may overlap."""
        order, _ = ancestry(graph.nodes)
        return Matches(self.match(node, strict=strict) for node in order if node.op == self._order[-1].op)

    def __repr__(self) -> str:
        return str(self.graph)


def _trace_untyped(f: Callable[..., Any]) -> Graph:
    graph = Graph("pattern")
    parameters = inspect.signature(f).parameters.values()
    inputs = [graph.input(p.name) for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    captures = {p.name: Capture(p.name) for p in parameters if p.kind is p.KEYWORD_ONLY}
    with Recorder(graph) as recorder:
        graph.outputs = map_leaves(recorder.value_of, f(*recorder.tracers(inputs), **captures))
    return graph
