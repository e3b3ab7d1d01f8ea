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
from oplab.graph import Graph, Node, Value
from oplab.graph.modules import Group, Part
from oplab.rewrite import Pattern
from oplab.runtime import Workspace
from oplab.sampling import sample
from oplab.views import variables
from oplab.views.base import Event, Panel, row, set_visible
from oplab.views.graph import details, lines
from oplab.views.graph.blobs import tensor_of
from oplab.views.graph.canvas import NODES_DRAWN, Canvas, Sheet
from oplab.views.graph.evidence import Evidence
from oplab.views.graph.layers import Layer, Layers
from oplab.views.graph.scene import Scene
from oplab.views.graph.scenes import Arrays, Scenes
from oplab.views.graph.walk import Walk
from oplab.views.markup import Html, join, tag
from oplab.views.tensor_view import TensorView

CHECK_SECONDS = 20


class GraphView(Panel):
    """Made by `oplab.views.graph_view`, or by displaying a graph."""

    def __init__(
        self,
        graph: Graph,
        inputs: Arrays | Report | Counterexample | None = None,
        *,
        pattern: Pattern | Callable[..., Any] | None = None,
        rewrite: Callable[[Graph], Graph] | Graph | None = None,
        verdicts: Mapping[str, Layer] | None = None,
        node: Node | str | None = None,
        limit: int = NODES_DRAWN,
    ) -> None:
        if not isinstance(graph, Graph):
            raise DefinitionError(f"graph_view takes a graph, got {type(graph).__name__}; make one with oplab.trace")
        if limit < 1:
            raise InputError(f"graph_view: limit is {limit}; draw at least one node")
        layers = Layers(verdicts or {})
        super().__init__()
        self.report = inputs if isinstance(inputs, Report) else None
        """The latest check."""
        given = inputs.counterexample if isinstance(inputs, Report) else inputs
        self._variable = variable = variables.name_of(graph, "graph")
        self._tab_lines = {
            "Graph": "",
            "Gradient": f"gradient = oplab.gradient_graph({variable}, ones=True, value=True)",
        }
        if rewrite is not None:
            result = variables.name_of(rewrite, "rewrite") + f"({variable})" * (not isinstance(rewrite, Graph))
            self._tab_lines["Rewrite"] = f"after = {result}"
        graph = graph.copy()
        after = rewrite.copy() if isinstance(rewrite, Graph) else rewrite(graph) if rewrite else None
        pattern = pattern if isinstance(pattern, Pattern | None) else Pattern(pattern)
        self._scenes = Scenes(graph, variable, after, pattern, layers)
        self._name = "Rewrite" if after else "Graph"
        self._own: tuple[Any, str] | None = None
        """The user's inputs and the code for them, while a counterexample's stand in."""
        self._feed(given)
        start = node.name if isinstance(node, Node) else node
        start = layers.first_failing(self._scene.order) if start is None else start
        if start is not None:
            self._scene.select(self._scene.find(start), start)
        self._build(limit)
        self._draw()
        if self.report is not None:
            self._result.show(details.about_report(self.report, self._name == "Before"))

    # Actions

    @property
    def selected(self) -> str | None:
        """The name of a node, or the dotted name of a module."""
        return self._scene.name

    def select(self, node: str | None) -> None:
        """Selects a node or a module, unfolds those around it and, if there are inputs, runs up to its end."""
        if self._tab == "Rewrite" and not self._scene.node(node):  # It may be on the other side alone.
            self._name = next((name for name in ("Rewrite", "Before") if self._scenes[name].node(node)), self._name)
        self._select(None if node is None else self._scene.find(node), node)
        self._active_canvas.reveal()

    def step(self, count: int = 1) -> None:
        """Moves along the order of execution: backwards if `count` is negative. A folded module is one step."""
        stops = self._scene.stops
        position = min(max(self._scene.stop + count, 0), len(stops))
        self._select(stops[position - 1] if position else None)

    def unfold(self, module: str) -> None:
        """Draws what a module holds, in a frame."""
        self._set_folded(self._group(module), False)

    def fold(self, module: str) -> None:
        """Draws a module as one box."""
        self._set_folded(self._group(module), True)

    def first_nan(self) -> None:
        """Goes to where the first NaN comes from or, if there is none, the first infinity."""
        walk = self._walk()
        sources = walk.sources()
        first = sources[0] if sources else None
        if first and first.given:
            self._select(None)
            self._show_value(first.given)
        elif node := first.node if first else walk.failed:
            self.select(node.name)
        self._result.show(details.about_flaws(walk, sources))
        self._show_line(lines.first_flaw(first, self._steps))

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
        self._switch_inputs(sample(self._scenes.graph).inputs, f"oplab.sample({self._variable}).inputs")
        self.show_line(self._workspace)

    def time(self) -> None:
        """Puts each node's median time on it."""
        scene = self._scene
        with np.errstate(all="ignore"):
            scene.timings = Workspace(self._walk().inputs).profile(scene.graph)
        self._draw()
        self._result.show(details.about_timings(scene))
        self._show_line(f"{self._workspace}.profile({self._runnable})")

    def check(self) -> None:
        """Checks the graph with its gradient or, beside a rewrite, the new graph against the old.

        After a failure the view steps through the counterexample, until `restore_inputs`.
        """
        self.restore_inputs()
        self._name, graph, after = self._tab, self._scenes.graph, self._scenes.after
        compares = self._name == "Rewrite"
        self._result.show(details.notice("Checking…"))
        try:
            report = check(after if compares else graph, reference=graph if compares else None, seconds=CHECK_SECONDS)
        finally:
            self._result.show()
        self.report = report
        call = f"oplab.check({'after, reference=' * compares}{self._variable}, seed={report.seed})"
        if report.counterexample:
            self._own = self._scenes.blobs, self._workspace
            self._feed(report.counterexample, "report.counterexample.inputs")
            self._check_line = f"report = {call}"
        self._draw()
        self._result.show(details.about_report(report, self._name == "Before"))
        self._show_line("" if report.counterexample else call)

    def restore_inputs(self) -> None:
        """Goes back from a check's counterexample to the inputs that the view had before."""
        if self._own is not None:
            (blobs, code), self._own = self._own, None
            self._switch_inputs(blobs)
            self._workspace = code
            self._result.show()
            self._show_line("")

    def _save_svg(self) -> None:
        scene, canvas = self._scene, self._active_canvas
        filename = re.sub(r"[^\w-]+", "_", scene.graph.name)[:100] + ".svg"
        canvas.download(filename)
        part = f".folded({sorted(scene.folding.unfolded)})" if scene.folding.groups else ""
        part += "" if canvas.centre is None else f".neighbourhood({canvas.centre!r}, {len(canvas.part.nodes)})"
        self._show_line(f"pathlib.Path({filename!r}).write_text({scene.variable}{part}.to_svg(), 'utf-8')")

    def static(self) -> tuple[str, Html]:
        return repr(self._scene.graph), join(self._canvas.picture(), self._evidence.static())

    # State

    def _feed(self, inputs: Arrays | Counterexample | None, code: str | None = None) -> None:
        self._scenes.feed(inputs)
        self._failing = ""
        if isinstance(inputs, Counterexample):
            self._failing = code = code or f"{variables.name_of(inputs, 'counterexample')}.inputs"
        self._workspace, self._check_line = lines.workspace(self._scenes.graph, code or inputs), ""
        if isinstance(inputs, Counterexample) and (name := self._scenes.blame(self._tab, inputs)):
            self._name = name
            self._scene.select(self._scene.node(inputs.node))

    def _switch_inputs(self, inputs: Arrays | None, code: str | None = None) -> None:
        selected = self.selected
        self._feed(inputs, code)
        self.select(selected)

    def _select(self, part: Part | None, name: str | None = None) -> None:
        self._scene.select(part, name)
        self._draw()
        self._show_line(lines.selection(self._scene, self._steps))

    def _group(self, module: str) -> Group:
        part = self._scene.find(module)
        if not isinstance(part, Group):
            raise InputError(f"{module!r} is a single node, so it does not fold; name a module with several")
        return part

    def _set_folded(self, group: Group, folded: bool) -> None:
        self._scene.fold(group) if folded else self._scene.unfold([group.module])
        self._select(group)

    @property
    def _scene(self) -> Scene:
        return self._scenes[self._name]

    @property
    def _tab(self) -> str:
        return "Rewrite" if self._name == "Before" else self._name

    @property
    def _active_canvas(self) -> Canvas:
        return self._before if self._name == "Before" else self._canvas

    @property
    def _steps(self) -> str:
        return f"{self._workspace}.steps({self._runnable})"

    @property
    def _runnable(self) -> str:
        """Code for the graph on show, with the types of the inputs on show."""
        return self._scene.variable + (f".retyped({self._failing})" if self._failing else "")

    def _walk(self) -> Walk:
        if self._scene.walk is None:
            raise InputError("there is nothing to run the graph on; use graph_view(graph, inputs)")
        return self._scene.walk

    # Events

    def _on_canvas(self, canvas: Canvas, _widget: Canvas, event: Event, _buffers: Any) -> None:
        self._name = "Before" if canvas is self._before else self._tab
        item = None if "moved" in event else canvas.item(event.get("clicked") or event["toggled"])
        if "moved" in event:
            self.step(event["moved"])
        elif isinstance(item, Value):
            self._show_value(item)
        elif "clicked" in event:
            self._select(item)
        elif isinstance(item, Group):
            self._set_folded(item, not self._scene.is_folded(item))

    def _on_link(self, event: Event) -> None:
        if event["act"] == "node":
            self.select(event["name"])
        elif event["act"] == "blob":
            self._show_blob(event["name"])
        elif isinstance(group := self._scene.selected, Group):
            self._set_folded(group, event["act"] == "fold")

    def _go_to(self, name: str) -> None:
        """The box is emptied, or else the same name would be no change the next time."""
        if name.strip():
            self.select(name.strip())
            with self.filling():
                self._find.value = ""

    def _show_value(self, value: Value) -> None:
        if value.data is not None or (self._scene.walk and value.is_input):
            self._show_blob(value.name)
        else:
            self._select(None)

    def _show_blob(self, name: str) -> None:
        scene = self._scene
        value = next((value for value in scene.graph.values if value.name == name), None)
        if value and value.producer and (step := scene.step_of(value.producer)):
            line = f"next(s.outputs[{name!r}] for s in {self._steps} if s.node.name == {step.node.name!r})"
            array = step.outputs[name]
        elif value and value.data is not None:
            array, line = value.data, f"{scene.variable}.value({name!r}).data"
        else:
            array, line = (self._scenes.blobs or {})[name], f"{self._workspace}[{name!r}]"
        self._tensors.show_tensors([tensor_of(name, array)])
        self._show_line(line)

    def _show_line(self, line: str) -> None:
        """After the lines that make the graph on show, and its inputs."""
        made = [self._tab_lines["Rewrite"]] if "after, " in self._check_line else []
        self.show_line(
            "\n".join(dict.fromkeys(filter(None, (*made, self._tab_lines[self._tab], self._check_line, line))))
        )

    # Drawing

    def _build(self, limit: int) -> None:
        self._tabs = widgets.ToggleButtons(options=list(self._tab_lines), value=self._tab).add_class("oplab-tabs")
        self._slider = widgets.IntSlider(readout=False, tooltip="Step", layout={"flex": "1 1 90px", "width": "auto"})
        self._counter = widgets.Label()
        self._find = widgets.Text(
            placeholder="Go to a node by name", continuous_update=False, layout={"width": "160px"}
        )
        self.watch(self._tabs, self.show)
        self.watch(self._slider, lambda position: self.step(position - self._scene.stop))
        self.watch(self._find, self._go_to)
        self._stepper = row(
            self.button("Back", lambda: self.step(-1), tooltip="Go to the node before"),
            self.button("Step", self.step, tooltip="Run the next node", primary=True),
            self._slider,
            self._counter,
            self.button("First NaN", self.first_nan, tooltip="Go to where the first NaN comes from"),
            self.button("Time", self.time, tooltip="Time every node"),
        )
        self._draw_inputs = self.button("Draw inputs", self.draw_inputs, tooltip="Step through it on random values")
        self._restore = self.button("Restore inputs", self.restore_inputs, tooltip="Leave the counterexample")
        self._before, self._canvas = Canvas(limit), Canvas(limit)
        for canvas in (self._before, self._canvas):
            canvas.on_msg(self.guarded(functools.partial(self._on_canvas, canvas)))
        self._summary, self._result, self._side = Sheet(), Sheet(), Sheet().add_class("oplab-inspector")
        for sheet in (self._summary, self._result, self._side):
            sheet.on_event(self.guarded(self._on_link))
        self._tensors, self._evidence = TensorView(self).add_class("oplab-below"), Evidence()
        self.lay_out(
            row(
                self._tabs,
                self._find.add_class("oplab-spring"),
                self._draw_inputs,
                self._restore,
                self.button("Check", self.check, tooltip="Check it, and mark the node at fault"),
                self.button("Save SVG", self._save_svg, tooltip="Download the drawing with its marks"),
            ),
            self._stepper,
            self._summary,
            self._result,
            self.problem,
            widgets.HBox([self._before, self._canvas, self._side]).add_class("oplab-stage"),
            self._evidence,
            self._tensors,
        )

    def _draw(self) -> None:
        scene, scenes, compares = self._scene, self._scenes, self._tab == "Rewrite"
        set_visible(self._before, compares)
        if compares:
            self._draw_scene(self._before, "Before", "Before")
        self._draw_scene(self._canvas, self._tab, "After" if compares else "")
        with self.filling():
            self._tabs.value = self._tab
            self._slider.max, self._slider.value = len(scene.folding.parts), scene.stop
        self._slider.continuous_update = self._canvas.centre is None and not scene.layers
        self._counter.value = f"{scene.stop:,} of {len(scene.folding.parts):,}"
        set_visible(self._stepper, scene.walk is not None)
        set_visible(self._draw_inputs, scenes.blobs is None and not scene.problems)
        set_visible(self._restore, self._own is not None)
        self._summary.show(details.about_problems(scene), details.about_layers(scene), scene.summary)
        heading = "Workspace" if scenes.found is None else "Counterexample"
        blobs = scene.walk and details.about_blobs(scene, scenes.blobs or {}, heading)
        self._side.show(tag("div", details.about_selection(scene), blobs))
        self._tensors.show_tensors(details.tensors_of_selection(scene))
        layer = scene.selected_layer
        self._evidence.show(self.report if self._own else None if layer is None else scene.layers[layer].report)

    def _draw_scene(self, canvas: Canvas, name: str, title: str) -> None:
        scene = self._scenes[name]
        marked = next(iter({**scene.faults, **scene.highlights}), None)
        canvas.show(scene.folding, scene.selected or scene.node(marked), scene.marks, title)

    def close(self) -> None:
        if self.comm is not None and self.children:
            self._scenes.clear()
        super().close()


def graph_bundle(graph: Graph) -> dict[str, Any]:
    return GraphView(graph)._repr_mimebundle_()
