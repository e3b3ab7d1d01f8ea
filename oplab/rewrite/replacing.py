"""Puts new nodes in the place of old ones."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

from oplab.errors import DefinitionError
from oplab.graph import Graph, Node, Value
from oplab.graph.analysis import ancestry
from oplab.graph.modules import MODULE, common_module
from oplab.nesting import leaves
from oplab.operators.kernel import Hook
from oplab.rewrite.matching import Match
from oplab.rewrite.patterns import Pattern
from oplab.runtime.tracing import Recorder
from oplab.types import shapes_agree


def replace(graph: Graph, part: Match | Iterable[Node | str], replacement: Callable[..., Any]) -> list[Node]:
    """Edits `graph` so that `replacement` computes the outputs of `part` from its inputs. Returns the new nodes.

    `part` is a match, or nodes, whose inputs and outputs are their `graph.boundary`. `replacement` is an operator, a
    graph or a function of `oplab.ops`; it gets the captured attributes that it names. Old nodes that something else
    still reads stay. If the replacement fails or changes a type, the graph is left as it was.
    """
    if isinstance(part, Match):
        nodes = [graph.node(node) for node in part.nodes]
        inputs, outputs, attrs = list(part.inputs.values()), part.outputs, part.attrs
    else:
        nodes = list(dict.fromkeys(map(graph.node, part)))
        (inputs, outputs), attrs = graph.boundary(nodes), {}  # type: ignore[assignment]
        _require_no_detour(nodes, leaves(inputs))
    with _Scratch(graph, nodes) as scratch:
        build = Hook(replacement, ()) if isinstance(replacement, Graph) else Hook.of(replacement, attrs)
        results = [scratch.value_of(result) for result in leaves(build(tuple(scratch.tracers(inputs)), attrs))]
        _require_same_types(outputs, results)
    for old, new in zip(outputs, results, strict=True):
        graph.replace_uses(old, new, but=scratch.added)
    _remove_unread(graph, nodes)
    return list(scratch.added)


class _Scratch(Recorder):
    """Places new nodes as the old ones were placed, and takes them away again if the `with` block fails."""

    def __init__(self, graph: Graph, old: list[Node]) -> None:
        super().__init__(graph)
        self.added: dict[Node, None] = {}
        self.device = _shared(node.device for node in old)
        self.origin = _shared(node.origin for node in old)
        self._annotations = {MODULE: module} if (module := common_module(old)) else {}

    def apply(self, *call: Any) -> Any:
        tracers = super().apply(*call)
        for tracer in leaves(tracers):
            self.added[tracer.value.producer] = None
            tracer.value.producer.annotations.update(self._annotations)
        return tracers

    def __exit__(self, kind: object, *_: object) -> None:
        super().__exit__(kind)
        if kind:
            self.graph.remove(*self.added, *self.constants)


def _shared(settings: Iterable[str | None]) -> str | None:
    distinct = set(settings)
    return distinct.pop() if len(distinct) == 1 else None


def _require_no_detour(nodes: list[Node], inputs: list[Value]) -> None:
    upstream, _ = ancestry(value.producer for value in inputs if value.producer)
    if not set(nodes).isdisjoint(upstream):
        raise DefinitionError("a path leaves these nodes and comes back to them; include the nodes in between")


def _require_same_types(outputs: list[Value], results: list[Value]) -> None:
    if len(results) != len(outputs):
        names = ", ".join(value.name for value in outputs)
        raise DefinitionError(f"the replacement gives {len(results)} value(s); return one for each of ({names})")
    for old, new in zip(outputs, results, strict=True):
        if old.type and new.type and not (old.dtype == new.dtype and shapes_agree(old.shape, new.shape)):
            raise DefinitionError(f"the replacement gives {new.type} in place of {old!r}; keep the dtype and shape")


def _remove_unread(graph: Graph, nodes: list[Node]) -> None:
    inside, pending = set(nodes), list(nodes)
    while pending:
        node = pending.pop()
        if node in graph and not any(value.is_read for value in node.output_values):
            read = dict.fromkeys(node.input_values)
            graph.remove(node)
            graph.remove(*(value for value in read if value.data is not None and not value.is_read))
            pending += [value.producer for value in read if value.producer and value.producer in inside]


class Rewrite:
    """A pattern and its replacement. Calling it on a graph gives a new graph, so that the two can be compared.

    >>> import numpy as np, oplab
    >>> cancel = Rewrite(lambda x: -(-x), lambda x: x)
    >>> cancel(oplab.trace(lambda x: oplab.ops.relu(-(-x)), np.ones(2))).nodes
    [relu: float64[2] = relu(x)]
    """

    def __init__(
        self, pattern: Pattern | Callable[..., Any] | Graph, replacement: Callable[..., Any], *, strict: bool = True
    ) -> None:
        self.pattern = pattern if isinstance(pattern, Pattern) else Pattern(pattern)
        self.replacement = replacement
        self.strict = strict

    def __call__(self, graph: Graph) -> Graph:
        """One pass in execution order. New nodes are not tried again, so a rewrite always ends."""
        result = graph.copy()
        result.problems()  # Brings the types up to date.
        for node in result.order():
            if node in result and isinstance(match := self.pattern.match(node, strict=self.strict), Match):
                with node.blamed():
                    replace(result, match, self.replacement)
        return result
