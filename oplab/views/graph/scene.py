"""One graph, and all that is known of it: where its run stands, its times, its faults and its marks."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oplab.graph import Graph, Node
from oplab.graph.analysis import ancestry
from oplab.rewrite import Matches
from oplab.runtime import Step, Timings
from oplab.timing.clock import format_seconds
from oplab.views.graph.walk import Walk, flaw_of
from oplab.views.markup import Html


class Scene:
    """`variable` is what lines of Python call the graph."""

    def __init__(self, graph: Graph, variable: str, arrays: Sequence[np.ndarray] | None) -> None:
        self.graph, self.variable = graph, variable
        self.problems = graph.problems()
        self.order, cyclic = ancestry(graph.nodes)
        self.places = {node: place for place, node in enumerate(self.order)}
        self.walk = None if arrays is None or cyclic else Walk(graph, arrays)
        self.selected: Node | None = None
        self.summary = Html()
        self.timings: Timings | None = None
        self.faults = {problem.node.name: ("broken", str(problem)) for problem in self.problems if problem.node}
        """By node: a word for its badge, and a sentence."""
        self.highlights: dict[str, tuple[str, str, str]] = {}
        """By node: a class, a word for its badge, and a sentence."""
        self.backward: dict[str, list[Node]] = {}
        for node in self.order:
            if node.origin:
                self.backward.setdefault(node.origin, []).append(node)

    @property
    def position(self) -> int:
        """How many nodes come up to and including the selected one."""
        return self.places[self.selected] + 1 if self.selected else 0

    def select(self, node: Node | None) -> None:
        self.selected = node
        if self.walk:
            self.walk.reach(self.position)
            if failed := self.walk.failed:
                self.faults.setdefault(failed.name, ("raised", f"{type(self.walk.error).__name__}: {self.walk.error}"))

    @property
    def steps(self) -> list[Step]:
        """The run, as far as the selected node."""
        return self.walk.steps[: self.position] if self.walk else []

    def step_of(self, node: Node) -> Step | None:
        place = self.places[node]
        return self.walk.steps[place] if self.walk and place < min(len(self.walk.steps), self.position) else None

    def origin_of(self, node: Node) -> Node | None:
        try:
            return self.graph.node(node.origin) if node.origin else None
        except ValueError:  # A rewrite may have replaced it.
            return None

    def highlight_matches(self, matches: Matches) -> None:
        for miss in matches.misses:
            self.highlights[miss.root.name] = ("missed", "near miss", miss.reason)
        for number, match in enumerate(matches, 1):
            for node in match.nodes:
                self.highlights[node.name] = ("matched", f"match {number}", repr(match))

    def highlight_differences(self, other: Scene, word: str) -> int:
        """Marks the nodes that `other` does not have. Being wired to other values is not a difference."""
        theirs = {_identity(node) for node in other.order}
        own = [node for node in self.order if _identity(node) not in theirs]
        self.highlights |= {node.name: (word, word, f"{word} by the rewrite") for node in own}
        return len(own)

    def marks(self, node: Node) -> tuple[list[str], str]:
        selected, step = self.selected, self.step_of(node)
        style, badge, _ = self.highlights.get(node.name, ("", "", ""))
        flaw = flaw_of(step) if step else ""
        classes = {
            style: bool(style),
            "selected": node is selected,
            "kin": selected is not None and (node.origin == selected.name or node.name == selected.origin),
            "pending": bool(self.walk and selected and not step),
            "flawed": bool(flaw),
            "faulty": node.name in self.faults,
        }
        time = format_seconds(self.timings.nodes[node.name]) if self.timings else ""
        badge = self.faults.get(node.name, ("",))[0] or flaw or time or badge
        return [name for name, applies in classes.items() if applies], badge


def _identity(node: Node) -> tuple[object, ...]:
    return node.name, node.op, node.device, *node.shown_attrs()
