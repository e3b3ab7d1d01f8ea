"""The Python that does what a click in the graph view did."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oplab.graph import Graph
from oplab.graph.modules import Group, nodes_of
from oplab.runtime import Workspace
from oplab.views import variables
from oplab.views.graph.scene import Scene
from oplab.views.graph.walk import Source


def workspace(graph: Graph, inputs: Any) -> str:
    """An expression for a workspace that holds `inputs`, which may be an expression for the arrays."""
    if isinstance(inputs, Workspace | None):
        return "workspace" if inputs is None else variables.name_of(inputs, "workspace")
    code = inputs if isinstance(inputs, str) else variables.name_of(inputs, "inputs")
    if not isinstance(inputs, Mapping):
        names = [value.name for value in graph.inputs]
        code = f"dict(zip({names}, {f'[{code}]' if hasattr(inputs, 'dtype') else code}))"
    return f"oplab.Workspace({code})"


def selection(scene: Scene, steps: str) -> str:
    if scene.selected is None:
        return ""
    last = nodes_of(scene.selected)[-1].name
    if scene.walk:
        return f"next(s for s in {steps} if s.node.name == {last!r})"
    if isinstance(scene.selected, Group):
        prefix = f"{scene.selected.module}." * bool(scene.selected.module)
        return f"[n for n in {scene.variable}.nodes if (n.annotations.get('module', '') + '.').startswith({prefix!r})]"
    return f"{scene.variable}.node({last!r})"


def first_flaw(source: Source | None, steps: str) -> str:
    test = "isinf" if source and source.flaw == "inf" else "isnan"
    return f"next((s for s in {steps} if any(np.{test}(y).any() for y in s.outputs.values())), None)"
