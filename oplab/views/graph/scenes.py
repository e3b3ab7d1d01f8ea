"""The graphs that one view can show: the graph itself, its gradient, and both sides of a rewrite."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oplab.autodiff import gradient_graph
from oplab.checker import Counterexample
from oplab.graph import Graph
from oplab.rewrite import Pattern
from oplab.runtime import Workspace, execution
from oplab.views.graph import details
from oplab.views.graph.scene import Scene

Arrays = Workspace | Mapping[str, Any] | Sequence[Any] | np.ndarray


class Scenes(dict[str, Scene]):
    """By name: `Graph`, `Gradient`, `Before` and `Rewrite`. Each is made when it is first asked for."""

    def __init__(self, graph: Graph, variable: str, after: Graph | None, pattern: Pattern | None) -> None:
        super().__init__()
        self.graph, self.variable, self.after, self.pattern = graph, variable, after, pattern
        self.blobs: dict[str, np.ndarray] | None = None

    def feed(self, inputs: Arrays) -> None:
        """Copies the inputs, and starts every scene afresh."""
        if isinstance(inputs, Workspace | Mapping):
            workspace = inputs if isinstance(inputs, Workspace) else Workspace(inputs)
            names = dict.fromkeys([*_input_names(self.graph), *workspace])
            blobs = {name: np.asarray(workspace[name]) for name in names}
        else:
            arrays = execution.bind(self.graph, [inputs] if isinstance(inputs, np.ndarray) else inputs, {})
            blobs = dict(zip(_input_names(self.graph), map(np.array, arrays), strict=True))
        self.blobs = blobs
        self.clear()

    def __missing__(self, name: str) -> Scene:
        if name == "Graph":
            self[name] = scene = self._scene(self.graph, self.variable)
            if self.pattern:
                matches = self.pattern.find(scene.graph)
                scene.highlight_matches(matches)
                scene.summary = details.about_matches(matches)
        elif name == "Gradient":
            self[name] = scene = self._scene(gradient_graph(self["Graph"].graph, ones=True, value=True), "gradient")
            scene.summary = details.about_gradient(scene)
        else:
            assert self.after is not None
            before, after = self._scene(self.graph, self.variable), self._scene(self.after, "after")
            changes = before.highlight_differences(after, "removed"), after.highlight_differences(before, "added")
            before.summary = after.summary = details.about_rewrite(before, after, *changes)
            self.update(Before=before, Rewrite=after)
        return self[name]

    def _scene(self, graph: Graph, variable: str) -> Scene:
        if self.blobs is None:
            return Scene(graph, variable, None)
        blobs = Workspace({name: self.blobs[name] for name in _input_names(graph) if name in self.blobs})
        arrays = [blobs[name] for name in _input_names(graph)]
        is_open = any(value.type is None or None in value.shape for value in graph.inputs)
        if is_open and not graph.problems():
            execution.require_input_types(graph, arrays)
            graph = graph.retyped(arrays)  # So that the edges show real sizes.
        return Scene(graph, variable, arrays)

    def blame(self, name: str, found: Counterexample) -> str | None:
        """Marks the node that a check found at fault, and returns its name."""
        scene = self[name]
        if found.node is None or found.node not in {node.name for node in scene.order}:
            return None
        failure = (found.cause or found).failure
        scene.faults[found.node] = ("fails", f"{failure.part}: {failure.message}")
        return found.node


def _input_names(graph: Graph) -> list[str]:
    return [value.name for value in graph.inputs]
