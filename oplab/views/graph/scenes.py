"""The graphs that one view can show: the graph itself, its gradient, and both sides of a rewrite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oplab.autodiff import gradient_graph
from oplab.checker import Counterexample
from oplab.graph import Graph
from oplab.rewrite import Pattern
from oplab.rewrite.differences import Differences
from oplab.runtime import Workspace, execution
from oplab.views.graph import details
from oplab.views.graph.layers import Layers
from oplab.views.graph.scene import Scene

Arrays = Workspace | Mapping[str, Any] | Sequence[Any] | np.ndarray


class Scenes(dict[str, Scene]):
    """By name: `Graph`, `Gradient`, `Before` and `Rewrite`. Each is made when it is first asked for."""

    def __init__(
        self, graph: Graph, variable: str, after: Graph | None, pattern: Pattern | None, layers: Layers
    ) -> None:
        super().__init__()
        self.graph, self.variable, self.after, self.pattern, self.layers = graph, variable, after, pattern, layers
        self.blobs: dict[str, np.ndarray] | None = None
        self.found: Counterexample | None = None
        """The failure whose inputs the blobs are, if they are one's."""
        self._unfolded: dict[str, frozenset[str]] = {}

    def feed(self, inputs: Arrays | Counterexample | None) -> None:
        """Copies the inputs, and starts every scene afresh, folded as it was."""
        found = inputs if isinstance(inputs, Counterexample) else None
        names = _input_names(self.graph)
        if isinstance(inputs, Workspace | Mapping):
            workspace = inputs if isinstance(inputs, Workspace) else Workspace(inputs)
            blobs = {name: np.asarray(workspace[name]) for name in dict.fromkeys([*names, *workspace])}
        elif inputs is not None:
            given = inputs.inputs if isinstance(inputs, Counterexample) else inputs
            arrays = execution.bind(self.graph, [given] if hasattr(given, "dtype") else given, {})
            blobs = dict(zip(names, map(np.array, arrays), strict=True))
        self.blobs, self.found = None if inputs is None else blobs, found
        self._unfolded |= {name: scene.folding.unfolded for name, scene in self.items()}
        self.clear()

    def __missing__(self, name: str) -> Scene:
        if name == "Graph":
            scene = self._add(name, self.graph, self.variable)
            scene.layers = self.layers
            if self.pattern:
                matches = self.pattern.find(scene.graph)
                scene.highlight_matches(matches)
                scene.summary = details.about_matches(matches)
        elif name == "Gradient":
            scene = self._add(name, gradient_graph(self["Graph"].graph, ones=True, value=True), "gradient")
            scene.summary = details.about_gradient(scene)
        else:
            assert self.after is not None
            before, after = self._add("Before", self.graph, self.variable), self._add("Rewrite", self.after, "after")
            changes = Differences(before.graph, after.graph)
            for word, sentences, scenes in (
                ("removed", dict.fromkeys(changes.removed, "removed by the rewrite"), [before]),
                ("added", dict.fromkeys(changes.added, "added by the rewrite"), [after]),
                ("rewired", changes.rewired, [after]),
                ("changed", changes.changed, [before, after]),
            ):
                for scene in scenes:
                    scene.highlights |= {node: (word, word, sentence) for node, sentence in sentences.items()}
            before.summary = after.summary = details.about_rewrite(before, after, changes)
        return self[name]

    def _add(self, name: str, graph: Graph, variable: str) -> Scene:
        arrays = None
        if self.blobs is not None:
            blobs = Workspace({name: self.blobs[name] for name in _input_names(graph) if name in self.blobs})
            arrays = [blobs[name] for name in _input_names(graph)]
            is_open = any(value.type is None or None in value.shape for value in graph.inputs)
            if self.found is not None and name != "Gradient":
                graph = graph.retyped(arrays)  # A counterexample is as small as it can be.
            elif is_open and not graph.problems():
                execution.require_input_types(graph, arrays)
                graph = graph.retyped(arrays)  # So that the edges show real sizes.
        self[name] = scene = Scene(graph, variable, arrays)
        scene.folding = scene.folding.with_unfolded(self._unfolded.get(name, scene.folding.unfolded))
        return scene

    def blame(self, tab: str, found: Counterexample) -> str | None:
        """Marks the node at fault, and names its scene: `Before`, if the fault is that it has gone."""
        name = "Before" if tab == "Rewrite" and not self[tab].node(found.node) else tab
        if found.node is None or not self[name].node(found.node):
            return None
        failure = (found.cause or found).failure
        self[name].faults[found.node] = (
            "needed" if name == "Before" else "fails",
            f"{failure.part}: {failure.message}",
        )
        return name


def _input_names(graph: Graph) -> list[str]:
    return [value.name for value in graph.inputs]
