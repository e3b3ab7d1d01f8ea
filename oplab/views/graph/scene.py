"""One graph, and all that is known of it: where its run stands, what is folded, its times, its faults and its marks."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Iterable, Sequence

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph import Graph, Node
from oplab.graph.folding import Folding, boundary
from oplab.graph.modules import Group, Part, is_within, lineage, module_of, nodes_of
from oplab.graph.names import suggest
from oplab.rewrite import Matches
from oplab.runtime import Step, Timings
from oplab.timing.clock import format_seconds
from oplab.views.graph.layers import Layers
from oplab.views.graph.walk import Walk, worst_flaw
from oplab.views.markup import Html


class Scene:
    """`variable` is what lines of Python call the graph."""

    def __init__(self, graph: Graph, variable: str, arrays: Sequence[np.ndarray] | None) -> None:
        self.graph, self.variable = graph, variable
        self.problems = graph.problems()
        self.folding = Folding(graph)
        self.order = self.folding.root.nodes
        self.places = {node: place for place, node in enumerate(self.order)}
        self._nodes = {node.name: node for node in self.order}
        is_cyclic = any(
            self.places.get(value.producer, -1) >= place  # type: ignore[arg-type]
            for node, place in self.places.items()
            for value in node.input_values
        )
        self.walk = None if arrays is None or is_cyclic else Walk(graph, arrays)
        self.selected: Part | None = None
        self.name: str | None = None
        """What the selection was asked for as. A module with one node, or none, has no group to go by."""
        self.layers = Layers({})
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

    # Selecting

    def node(self, name: str | None) -> Node | None:
        return self._nodes.get(name or "")

    def find(self, name: str) -> Part:
        """A node, or the first call of a module. A judged module that left no node is found at the one around it."""
        if node := self.node(name):
            return node
        parts: list[Part] = [self.folding.root, *self.folding.groups, *self.order]
        for module in [*lineage(name)[::-1], ""] if name in self.layers else [name]:
            if found := [part for part in parts if nodes_of(part) and is_within(module_of(part), module)]:
                return min(found, key=lambda part: self.places[nodes_of(part)[0]])
        modules = {module: None for part in parts for module in lineage(module_of(part))}
        hint = suggest(name, [*self._nodes, *modules], "see graph.nodes")
        raise DefinitionError(f"the graph has no node{' or module' * bool(modules)} named {name!r}; {hint}")

    def select(self, part: Part | None, name: str | None = None) -> None:
        """Also unfolds the modules around it."""
        self.selected, self.name = part, name
        if part:
            self.name = name if name is not None else part.module if isinstance(part, Group) else part.name
            self.unfold(group.module for group in self.folding.around(part))
        if self.walk:
            self.walk.reach(self.position)
            if failed := self.walk.failed:
                self.faults.setdefault(failed.name, ("raised", f"{type(self.walk.error).__name__}: {self.walk.error}"))

    def unfold(self, modules: Iterable[str]) -> None:
        self.folding = self.folding.with_unfolded({*self.folding.unfolded, *modules})

    def fold(self, group: Group) -> None:
        self.folding = self.folding.with_unfolded(self.folding.unfolded - {group.module})

    def is_folded(self, group: Group) -> bool:
        return group is not self.folding.root and group.module not in self.folding.unfolded

    # The run

    def _end(self, part: Part) -> int:
        return self.places[nodes_of(part)[-1]] + 1

    @property
    def position(self) -> int:
        """How many nodes come up to and including the selected ones."""
        return self._end(self.selected) if self.selected else 0

    @property
    def stops(self) -> list[Part]:
        """Where stepping halts: a folded module is one step."""
        return sorted(self.folding.parts, key=self._end)

    @property
    def stop(self) -> int:
        """How many of those come up to and including the selection."""
        return bisect_left(self.stops, self.position, key=self._end) + 1 if self.selected else 0

    @property
    def steps(self) -> list[Step]:
        """The run, as far as the selection."""
        return self.walk.steps[: self.position] if self.walk else []

    def step_of(self, node: Node) -> Step | None:
        place = self.places[node]
        return self.walk.steps[place] if self.walk and place < min(len(self.walk.steps), self.position) else None

    def seconds(self, part: Part) -> float:
        assert self.timings is not None
        return sum(self.timings.nodes[node.name] for node in nodes_of(part))

    # Marks

    def highlight_matches(self, matches: Matches) -> None:
        for miss in matches.misses:
            self.highlights[miss.root.name] = ("missed", "near miss", miss.reason)
        for number, match in enumerate(matches, 1):
            for node in match.nodes:
                self.highlights[node.name] = ("matched", f"match {number}", repr(match))

    def layer_of(self, part: Part) -> str | None:
        """The layer that gives it its colour: for a box the worst that it hides, and for a frame its own."""
        module, frame = module_of(part), ["", *map(module_of, self.folding.around(part))][-1]
        if not self.layers or module == frame:
            return None
        return self.layers.worst(module, frame, inside=not isinstance(part, Group) or self.is_folded(part))

    @property
    def selected_layer(self) -> str | None:
        """Whose report to show: a colour that warns is explained, and else the nearest judged module is."""
        if self.selected is None or not self.layers:
            return None
        coloured = self.layer_of(self.selected)
        module = module_of(self.selected) if self.node(self.name) else self.name or ""
        if not self.node(self.name) and module in self.layers and self.layers[module].verdict == "fail":
            return module
        if coloured is not None and self.layers[coloured].verdict != "pass":
            return coloured
        return next((name for name in [*lineage(module)[::-1], ""] if name in self.layers), coloured)

    def _flaw_of(self, part: Part, steps: list[Step]) -> str:
        """Only what leaves a box counts, or every attention that masks with -inf would be marked."""
        written = {value.name for value in (boundary(part)[1] if isinstance(part, Group) else part.output_values)}
        return worst_flaw(array for step in steps for name, array in step.outputs.items() if name in written)

    def marks(self, part: Part) -> tuple[list[str], str]:
        """A box bears the marks of the nodes that it hides. A frame hides none."""
        is_frame = isinstance(part, Group) and not self.is_folded(part)
        nodes = [] if is_frame else nodes_of(part)
        selected = self.selected if isinstance(self.selected, Node) else None
        steps = [step for step in map(self.step_of, nodes) if step]
        style, badge, _ = next((self.highlights[n.name] for n in nodes if n.name in self.highlights), ("", "", ""))
        fault = next((self.faults[node.name][0] for node in nodes if node.name in self.faults), "")
        shade, share = self.layers.mark(self.layer_of(part)) if self.layers else ("", "")
        flaw = "" if share else self._flaw_of(part, steps)  # A verdict's colour is not painted over.
        classes = {
            shade: bool(shade),
            style: bool(style),
            "selected": part is self.selected,
            "kin": any(selected and (n.origin == selected.name or n.name == selected.origin) for n in nodes),
            "pending": bool(self.walk and self.selected and nodes and not steps and not shade),
            "flawed": bool(flaw),
            "faulty": bool(fault),
        }
        time = format_seconds(self.seconds(part)) if self.timings else ""
        return [name for name, applies in classes.items() if applies], fault or flaw or time or badge or share
