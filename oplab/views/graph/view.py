"""The graph view: a drawing, a run to step through, and what checks, patterns and rewrites say of its nodes."""

from __future__ import annotations

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any

import ipywidgets as widgets
import numpy as np

from oplab.checker import Counterexample, Report, check
from oplab.errors import DefinitionError, InputError
from oplab.graph import Graph, Node
from oplab.rewrite import Pattern
from oplab.runtime import Workspace
from oplab.sampling import sample
from oplab.timing.clock import format_seconds
from oplab.views import variables
from oplab.views.base import Event, Panel, row, set_visible
from oplab.views.graph import details
from oplab.views.graph.blobs import link, tensor_of
from oplab.views.graph.canvas import NODES_DRAWN, Canvas, Sheet
from oplab.views.graph.scene import Scene
from oplab.views.graph.scenes import Arrays, Scenes
from oplab.views.graph.walk import Walk, flaw_of
from oplab.views.markup import Html, badge, tag
from oplab.views.tensor_view import TensorView

CHECK_SECONDS = 20
_TENSORS_SHOWN = 4


class GraphView(Panel):
    """Made by `oplab.views.graph_view`, or by displaying a graph."""

    def __init__(
        self,
        graph: Graph,
        inputs: Arrays | Report | Counterexample | None = None,
        *,
        pattern: Pattern | Callable[..., Any] | None = None,
        rewrite: Callable[[Graph], Graph] | Graph | None = None,
        node: Node | str | None = None,
        limit: int = NODES_DRAWN,
    ) -> None:
        if not isinstance(graph, Graph):
            raise DefinitionError(f"graph_view takes a graph, got {type(graph).__name__}; make one with oplab.trace")
        if limit < 1:
            raise InputError(f"graph_view: limit is {limit}; draw at least one node")
        super().__init__()
        self.report = inputs if isinstance(inputs, Report) else None
        """The latest check."""
        given = inputs.counterexample if isinstance(inputs, Report) else inputs
        found = given if isinstance(given, Counterexample) else None
        self._variable = variable = variables.name_of(graph, "graph")
        self._workspace = _workspace_code(graph, given)
        self._tab_lines = {
            "Graph": "",
            "Gradient": f"gradient = oplab.gradient_graph({variable}, ones=True, value=True)",
        }
        if rewrite is not None:
            result = variables.name_of(rewrite, "rewrite") + f"({variable})" * (not isinstance(rewrite, Graph))
            self._tab_lines["Rewrite"] = f"after = {result}"
        graph = graph.retyped(found.inputs) if found else graph.copy()
        after = rewrite.copy() if isinstance(rewrite, Graph) else rewrite(graph) if rewrite else None
        pattern = pattern if isinstance(pattern, Pattern | None) else Pattern(pattern)
        self._scenes = Scenes(graph, variable, after, pattern)
        if given is not None:
            self._scenes.feed(given.inputs if isinstance(given, Counterexample) else given)
        self._name = "Rewrite" if after else "Graph"
        blamed = self._scenes.blame(self._name, found) if found else None
        if start := (node.name if isinstance(node, Node) else node) or blamed:
            self._scene.select(self._scene.graph.node(start))
        self._build(limit)
        self._draw()
        if self.report is not None:
            self._result.show(details.about_report(self.report))

    # Actions

    @property
    def selected(self) -> str | None:
        return self._scene.selected.name if self._scene.selected else None

    def select(self, node: str | None) -> None:
        """Selects a node and, if there are inputs, runs up to it."""
        scene = self._scene
        scene.select(None if node is None else scene.graph.node(node))
        self._draw()
        step = f"next(s for s in {self._steps} if s.node.name == {node!r})"
        self._show_line("" if node is None else step if scene.walk else f"{scene.variable}.node({node!r})")

    def step(self, count: int = 1) -> None:
        """Moves along the order of execution: backwards if `count` is negative."""
        order = self._scene.order
        position = min(max(self._scene.position + count, 0), len(order))
        self.select(order[position - 1].name if position else None)

    def first_nan(self) -> None:
        """Goes to the first node that writes a NaN or, if none does, an infinity."""
        walk = self._walk()
        step = walk.first_nan()
        if step:
            self.select(step.node.name)
            first = next(filter(flaw_of, walk.steps))
            earlier = first is not step and (", after an inf from ", link("node", first.node.name))
            self._say(badge(flaw_of(step), "wrong"), "first written by ", link("node", step.node.name), earlier)
        elif walk.failed:
            self.select(walk.failed.name)
            self._say("No NaN or inf before ", link("node", walk.failed.name), ", which raised.")
        else:
            self._say("No node writes a NaN or an inf on these inputs.")
        test = f"any(np.{'isinf' if step and flaw_of(step) == 'inf' else 'isnan'}(y).any() for y in s.outputs.values())"
        self._show_line(f"next((s for s in {self._steps} if {test}), None)")

    def show(self, tab: str) -> None:
        """`"Graph"`, `"Gradient"` or, if there is one, `"Rewrite"`."""
        if tab not in self._tabs.options:
            raise InputError(f"there is no {tab!r} to show; choose from {', '.join(self._tabs.options)}")
        try:
            self._scenes[tab]  # If it cannot be made, the view stays where it was.
            self._name = tab
        finally:
            self._result.show()
            self._draw()
        self._show_line("")

    def draw_inputs(self) -> None:
        """Steps through ordinary random values from now on."""
        selected = self.selected
        self._scenes.feed(sample(self._scenes.graph).inputs)
        self._workspace = _workspace_code(self._scenes.graph, f"oplab.sample({self._variable}).inputs")
        self.select(selected)
        self.show_line(self._workspace)

    def time(self) -> None:
        """Puts each node's median time on it."""
        scene = self._scene
        with np.errstate(all="ignore"):
            scene.timings = timings = Workspace(self._walk().inputs).profile(scene.graph)
        self._draw()
        slowest = details.node_links(sorted(scene.order, key=lambda node: -timings.nodes[node.name])[:3])
        self._say(badge(format_seconds(timings.total), "faint"), "for a run. Slowest: ", slowest)
        self._show_line(f"{self._workspace}.profile({scene.variable})")

    def check(self) -> None:
        """Checks the graph with its gradient or, beside a rewrite, the new graph against the old."""
        self._name, graph, after = self._tab, self._scenes.graph, self._scenes.after
        compares = self._name == "Rewrite"
        self._say("Checking…")
        try:
            self.report = check(
                after if compares else graph, reference=graph if compares else None, seconds=CHECK_SECONDS
            )
        finally:
            self._result.show()
        found = self.report.counterexample
        self.select((found and self._scenes.blame(self._name, found)) or self.selected)
        self._result.show(details.about_report(self.report))
        self._show_line(f"oplab.check({'after, reference=' * compares}{self._variable}, seed={self.report.seed})")

    def _save_svg(self) -> None:
        scene, canvas = self._scene, self._before if self._name == "Before" else self._canvas
        filename = re.sub(r"[^\w-]+", "_", scene.graph.name)[:100] + ".svg"
        canvas.download(filename)
        part = "" if canvas.centre is None else f".neighbourhood({canvas.centre!r}, {len(canvas.part.nodes)})"
        self._show_line(f"pathlib.Path({filename!r}).write_text({scene.variable}{part}.to_svg(), 'utf-8')")

    def static(self) -> tuple[str, Html]:
        return repr(self._scene.graph), self._canvas.picture()

    # Events

    def _on_canvas(self, canvas: Canvas, _widget: Canvas, event: Event, _buffers: Any) -> None:
        self._name = "Before" if canvas is self._before else self._tab
        if "moved" in event:
            self.step(event["moved"])
        elif isinstance(item := canvas.item(event["clicked"]), Node):
            self.select(item.name)
        elif item.data is not None:
            self._show_array(item.name, item.data, f"{self._scene.variable}.value({item.name!r}).data")
        elif self._scene.walk and item.is_input:
            self._show_blob(item.name)
        else:
            self.select(None)

    def _on_link(self, event: Event) -> None:
        (self.select if event["act"] == "node" else self._show_blob)(event["name"])

    def _show_blob(self, name: str) -> None:
        computed = {name: array for step in self._scene.steps for name, array in step.outputs.items()}
        if name in computed:
            writer = self._scene.graph.value(name).producer
            line = f"next(s.outputs[{name!r}] for s in {self._steps} if s.node.name == {writer and writer.name!r})"
            self._show_array(name, computed[name], line)
        else:
            self._show_array(name, (self._scenes.blobs or {})[name], f"{self._workspace}[{name!r}]")

    def _show_array(self, name: str, array: np.ndarray, line: str) -> None:
        self._tensors.show_tensors([tensor_of(name, array)])
        self._show_line(line)

    def _show_line(self, line: str) -> None:
        """After the line that makes the graph on show."""
        self.show_line("\n".join(filter(None, (self._tab_lines[self._tab], line))))

    @property
    def _steps(self) -> str:
        return f"{self._workspace}.steps({self._scene.variable})"

    # Drawing

    @property
    def _scene(self) -> Scene:
        return self._scenes[self._name]

    @property
    def _tab(self) -> str:
        return "Rewrite" if self._name == "Before" else self._name

    def _walk(self) -> Walk:
        if self._scene.walk is None:
            raise InputError("there is nothing to run the graph on; use graph_view(graph, inputs)")
        return self._scene.walk

    def _say(self, *words: Any) -> None:
        self._result.show(details.notice(*words))

    def _build(self, limit: int) -> None:
        self._tabs = widgets.ToggleButtons(options=list(self._tab_lines), value=self._tab).add_class("oplab-tabs")
        self._slider = widgets.IntSlider(readout=False, tooltip="Step", layout={"flex": "1 1 90px", "width": "auto"})
        self._counter = widgets.Label()
        find = widgets.Text(placeholder="Go to a node by name", continuous_update=False, layout={"width": "160px"})
        self.watch(self._tabs, self.show)
        self.watch(self._slider, lambda position: self.step(position - self._scene.position))
        self.watch(find, lambda name: self.select(name.strip() or None))
        self._stepper = row(
            self.button("Back", lambda: self.step(-1), tooltip="Go to the node before"),
            self.button("Step", self.step, tooltip="Run the next node", primary=True),
            self._slider,
            self._counter,
            self.button("First NaN", self.first_nan, tooltip="Go to the first node that writes a NaN"),
            self.button("Time", self.time, tooltip="Time every node"),
        )
        self._draw_inputs = self.button("Draw inputs", self.draw_inputs, tooltip="Step through it on random values")
        self._before, self._canvas = Canvas(limit), Canvas(limit)
        for canvas in (self._before, self._canvas):
            canvas.on_msg(self.guarded(functools.partial(self._on_canvas, canvas)))
        self._summary, self._result, self._side = Sheet(), Sheet(), Sheet().add_class("oplab-inspector")
        for sheet in (self._summary, self._result, self._side):
            sheet.on_event(self.guarded(self._on_link))
        self._tensors = TensorView(self).add_class("oplab-below")
        self.lay_out(
            row(
                self._tabs,
                find.add_class("oplab-spring"),
                self._draw_inputs,
                self.button("Check", self.check, tooltip="Check it, and mark the node at fault"),
                self.button("Save SVG", self._save_svg, tooltip="Download the drawing with its marks"),
            ),
            self._stepper,
            self._summary,
            self._result,
            self.problem,
            widgets.HBox([self._before, self._canvas, self._side]).add_class("oplab-stage"),
            self._tensors,
        )

    def _draw(self) -> None:
        scene, node, compares = self._scene, self._scene.selected, self._tab == "Rewrite"
        set_visible(self._before, compares)
        if compares:
            self._draw_scene(self._before, "Before", "Before")
        self._draw_scene(self._canvas, self._tab, "After" if compares else "")
        with self.filling():
            self._tabs.value = self._tab
            self._slider.max, self._slider.value = len(scene.order), scene.position
        self._slider.continuous_update = self._canvas.centre is None
        self._counter.value = f"{scene.position:,} of {len(scene.order):,}"
        set_visible(self._stepper, scene.walk is not None)
        set_visible(self._draw_inputs, self._scenes.blobs is None and not scene.problems)
        self._summary.show(details.about_problems(scene), scene.summary)
        about = details.about_node(scene, node) if node else details.about_graph(scene)
        self._side.show(tag("div", about, scene.walk and details.about_blobs(scene, self._scenes.blobs or {})))
        step = node and scene.step_of(node)
        reads, writes = (
            [tensor_of(*blob) for blob in list(side.items())[:_TENSORS_SHOWN]]
            for side in ((step.inputs, step.outputs) if step else ({}, {}))
        )
        self._tensors.show_tensors([*reads, tag("span.becomes", "→"), *writes] if step else [])

    def _draw_scene(self, canvas: Canvas, name: str, title: str) -> None:
        scene = self._scenes[name]
        marked = next(iter({**scene.faults, **scene.highlights}), None)
        around = scene.selected or (scene.graph.node(marked) if marked else None)
        canvas.show(scene.graph, around, scene.marks, title)

    def close(self) -> None:
        if self.comm is not None and self.children:
            self._scenes.clear()
        super().close()


def _workspace_code(graph: Graph, inputs: Any) -> str:
    """An expression for a workspace that holds `inputs`, which may be an expression for the arrays."""
    if isinstance(inputs, Workspace | None):
        return "workspace" if inputs is None else variables.name_of(inputs, "workspace")
    if isinstance(inputs, Counterexample):
        inputs = f"{variables.name_of(inputs, 'counterexample')}.inputs"
    code = inputs if isinstance(inputs, str) else variables.name_of(inputs, "inputs")
    if not isinstance(inputs, Mapping):
        names = [value.name for value in graph.inputs]
        code = f"dict(zip({names}, {f'[{code}]' if isinstance(inputs, np.ndarray) else code}))"
    return f"oplab.Workspace({code})"


def graph_bundle(graph: Graph) -> dict[str, Any]:
    return GraphView(graph)._repr_mimebundle_()
