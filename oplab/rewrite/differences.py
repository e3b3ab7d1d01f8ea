"""What a rewrite changed: nodes, attributes, constants and edges. Nodes are paired by name."""

from __future__ import annotations

from itertools import zip_longest

from oplab.graph import Graph, Node, Value
from oplab.operators.keys import NoKey, attribute_key
from oplab.rewrite.matching import call_of


class Differences:
    """Reading an added node in place of a removed one is part of that replacement, and no change of its own."""

    def __init__(self, before: Graph, after: Graph) -> None:
        self._before, self._after = before, after
        old, new = ({node.name: node for node in graph.nodes} for graph in (before, after))
        kept = {name: None for name, node in new.items() if name in old and old[name].op == node.op}
        self.removed = {name: node for name, node in old.items() if name not in kept}
        self.added = {name: node for name, node in new.items() if name not in kept}
        self.changed = {name: words for name in kept if (words := _settings_changed(old[name], new[name]))}
        """By node, what became of its attributes, device or constants."""
        self.rewired = {
            name: f"reads {_listed(new[name].input_values)} where it read {_listed(old[name].input_values)}"
            for name in kept
            if self._moved(old[name].input_values, new[name].input_values)
        }
        returned = before.output_values, after.output_values
        self.outputs = f"returns {_listed(returned[1])} for {_listed(returned[0])}" if self._moved(*returned) else ""

    def _moved(self, old: list[Value], new: list[Value]) -> bool:
        return any(not (was and now and self._is_same_edge(was, now)) for was, now in zip_longest(old, new))

    def _is_same_edge(self, was: Value, now: Value) -> bool:
        return was.name == now.name or (self._is_removed(was) and self._is_added(now))

    def _is_removed(self, value: Value) -> bool:
        return value.producer is not None and value.producer.name in self.removed

    def _is_added(self, value: Value) -> bool:
        return value.producer is not None and value.producer.name in self.added

    def bypassed(self, new_name: str, old_name: str) -> str | None:
        """Given the first value to differ, by its two names: the node that was removed with nothing in its place."""
        now, was = self._after.value(new_name), self._before.value(old_name)
        ours = now.producer
        if ours is None or ours.name in self.added or ours.name in self.changed:
            return None
        edges = [(was, now)]
        if ours.name in self.rewired:
            edges += zip(self._before.node(ours.name).input_values, ours.input_values, strict=False)
        gone = (old.producer for old, new in edges if self._is_removed(old) and not self._is_same_edge(old, new))
        return next((node.name for node in gone if node), None)


def _settings_changed(old: Node, new: Node) -> str:
    was, now = ({**call_of(node)[1], "device": node.device} for node in (old, new))
    changes = [name for name in {**was, **now} if not _equal(was.get(name), now.get(name))]
    pairs = zip(old.input_values, new.input_values, strict=False)
    changes += [f"the constant {b.name}" for a, b in pairs if a.name == b.name and not _equal(a.data, b.data)]
    changes += ["the definition"] * (old.operator is not new.operator)
    return f"differs in {', '.join(changes)}" if changes else ""


def _equal(first: object, second: object) -> bool:
    try:
        return attribute_key(first) == attribute_key(second)
    except NoKey:
        return repr(first) == repr(second)


def _listed(values: list[Value]) -> str:
    return f"({', '.join(value.name for value in values)})"
