"""Lays a pattern over a graph from one node backwards, and says where it stops fitting."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oplab.errors import OplabError
from oplab.graph import Graph, Node, Value
from oplab.graph.nodes import format_attribute
from oplab.operators.keys import NoKey, attribute_key
from oplab.types import shapes_agree


@dataclass(frozen=True)
class Capture:
    """In a pattern, an attribute that may be anything. It is kept under `name`, and must be the same each time."""

    name: str


@dataclass(frozen=True)
class Match:
    """Where a pattern fits. `inputs` has the value behind each of its inputs, and `attrs` what it captured."""

    nodes: list[Node]
    inputs: dict[str, Value | None]
    outputs: list[Value]
    attrs: dict[str, Any]

    def __repr__(self) -> str:
        return f"match of {', '.join(node.name for node in self.nodes)}"


@dataclass(frozen=True)
class Miss:
    """Why a pattern does not fit at `root`: something about `node`, after `matched` nodes did fit. It is false."""

    root: Node
    node: Node
    reason: str
    matched: int

    def __bool__(self) -> bool:
        return False

    def __repr__(self) -> str:
        return f"no match at {self.root.name}: {self.reason}"


class Matches(list[Match]):
    """The matches, in execution order. `misses` has the places where the last operator fits, the nearest first."""

    def __init__(self, results: Iterable[Match | Miss]) -> None:
        results = list(results)
        super().__init__(result for result in results if isinstance(result, Match))
        self.misses = sorted((miss for miss in results if isinstance(miss, Miss)), key=lambda miss: -miss.matched)

    def __repr__(self) -> str:
        lines = [f"{len(self)} match(es), {len(self.misses)} near miss(es)"]
        for results in (self, self.misses):
            lines += [*map(repr, results[:10]), *["..."] * (len(results) > 10)]
        return "\n  ".join(lines)


class _Mismatch(Exception):
    def __init__(self, node: Node, reason: str) -> None:
        self.node, self.reason = node, reason


@dataclass
class Attempt:
    """One try at matching. The dictionaries go from the pattern's nodes and values to the graph's."""

    pattern: Graph
    order: list[Node]
    nodes: dict[Node, Node] = field(default_factory=dict)
    values: dict[Value, Value | None] = field(default_factory=dict)
    captured: dict[str, Any] = field(default_factory=dict)

    def run(self, root: Node, strict: bool) -> Match | Miss:
        self.nodes[self.order[-1]] = root
        matched = 0
        try:
            for wanted in reversed(self.order):  # Each node has been placed by one of its readers.
                self._compare(wanted, self.nodes[wanted])
                matched += 1
            match = Match(
                [self.nodes[wanted] for wanted in self.order],
                {value.name: self.values[value] for value in self.pattern.inputs},
                [root.output_values[self.order[-1].output_values.index(value)] for value in self.pattern.output_values],
                self.captured,
            )
            _require_separate(match)
            if strict:
                _require_enclosed(match)
        except _Mismatch as mismatch:
            return Miss(root, mismatch.node, mismatch.reason, matched)
        return match

    def _compare(self, wanted: Node, node: Node) -> None:
        if node.op != wanted.op:
            raise _Mismatch(node, f"node {node.name!r} is {node.op}, where the pattern has {wanted.op}")
        if node.operator is not wanted.operator:
            raise _Mismatch(node, f"node {node.name!r} has another definition of {node.op}; see graph.refresh")
        if wanted.device not in (None, node.device):
            raise _Mismatch(node, f"node {node.name!r} is on {node.device}, where the pattern has {wanted.device}")
        if len(node.output_values) < len(wanted.output_values):
            raise _Mismatch(node, f"node {node.name!r} has fewer outputs than the pattern's")
        (wanted_inputs, wanted_attrs), (inputs, attrs) = call_of(wanted), call_of(node)
        for name in {**wanted_attrs, **attrs}:
            self._compare_attribute(node, name, wanted_attrs.get(name), attrs.get(name))
        self._compare_inputs(node, wanted_inputs, inputs)

    def _compare_attribute(self, node: Node, name: str, wanted: Any, found: Any) -> None:
        if isinstance(wanted, Capture):
            wanted = self.captured.setdefault(wanted.name, found)
        if not _same(wanted, found):
            has, wants = format_attribute(found), format_attribute(wanted)
            raise _Mismatch(node, f"node {node.name!r} has {name}={has}, where the pattern has {wants}")

    def _compare_inputs(self, node: Node, wanted: Any, found: Any) -> None:
        if isinstance(wanted, Value) and not isinstance(found, list):
            self._compare_value(node, wanted, found)
        elif isinstance(wanted, list | tuple) and isinstance(found, list | tuple) and len(wanted) == len(found):
            for pair in zip(wanted, found, strict=True):
                self._compare_inputs(node, *pair)
        elif wanted is not None or found is not None:
            raise _Mismatch(node, f"node {node.name!r} reads {_shown(found)}, where the pattern has {_shown(wanted)}")

    def _compare_value(self, reader: Node, wanted: Value, found: Value | None) -> None:
        def require(condition: object, pattern_has: str) -> None:
            if not condition:
                reason = f"node {reader.name!r} reads {_shown(found)}, where the pattern has {pattern_has}"
                raise _Mismatch(reader, reason)

        if wanted.data is not None:
            has_data = found is not None and found.data is not None
            require(has_data and _same_constant(wanted.data, found.data), f"the constant {wanted.data}")  # type: ignore[union-attr, arg-type]
            return
        earlier = self.values.setdefault(wanted, found)
        require(earlier is found, f"{wanted.name} again, which is {_shown(earlier)}")
        if wanted.producer:
            position = wanted.producer.output_values.index(wanted)
            what = f"{'the output' if not position else f'output {position}'} of {wanted.producer.op}"
            producer = found.producer if found else None
            require(producer and producer.output_values[position : position + 1] == [found], what)
            assert producer is not None
            require(self.nodes.setdefault(wanted.producer, producer) is producer, f"{what}, and the same one as before")
        elif wanted.type:
            fits = found and found.type and found.dtype == wanted.dtype and shapes_agree(found.shape, wanted.shape)
            require(fits, repr(wanted.type))


def call_of(node: Node) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """A node's inputs and attributes, with defaults filled in if its operator is known and takes them."""
    try:
        return node.bound()[1:] if node.operator else (node.inputs, dict(node.attrs))
    except OplabError:
        return node.inputs, dict(node.attrs)


def _require_separate(match: Match) -> None:
    seen = set()
    for node in match.nodes:
        if node in seen:
            raise _Mismatch(node, f"node {node.name!r} would have to stand for two nodes of the pattern")
        seen.add(node)


def _require_enclosed(match: Match) -> None:
    inside = set(match.nodes)
    for node in match.nodes:
        for value in node.output_values:
            if value in match.outputs:
                continue
            reader = next((reader for reader in value._uses if reader not in inside), None)
            if reader or value.is_output:
                use = f"also read by node {reader.name!r}" if reader else "an output of the graph"
                raise _Mismatch(node, f"{value.name!r} is {use}; strict=False allows that")


def _same(first: Any, second: Any) -> bool:
    if isinstance(first, int | float | np.number) and isinstance(second, int | float | np.number) and first == second:
        return True
    try:
        return attribute_key(first) == attribute_key(second)
    except NoKey:
        return first is second


def _same_constant(wanted: np.ndarray, found: np.ndarray) -> bool:
    """A pattern has no dtypes, so its 0.1 stands for 0.1 as rounded to any float dtype."""
    if wanted.dtype.kind == "f" and found.dtype.kind == "f":
        with np.errstate(over="ignore"):
            wanted = wanted.astype(found.dtype)
    return np.array_equal(wanted, found)


def _shown(entry: Any) -> str:
    if isinstance(entry, list | tuple):
        return f"{len(entry)} values"
    if entry is None:
        return "nothing"
    return f"{entry.name!r}" + (f" ({entry.type})" if entry.type else "")
