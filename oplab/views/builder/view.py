"""The operator builder: find an operator, try it, check it, wire it into a graph, and take the code away."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from oplab.checker import Report, check
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator, registry
from oplab.operators.operator import DEVICES
from oplab.runtime import Workspace
from oplab.runtime.devices import problem_with
from oplab.timing import Benchmark, benchmark
from oplab.views import speeds, variables
from oplab.views.base import Panel, hold, row, set_visible
from oplab.views.builder import export, templates
from oplab.views.builder.call import Call
from oplab.views.builder.cards import Card, operator_card, static_card
from oplab.views.builder.fields import label
from oplab.views.builder.form import Form
from oplab.views.builder.sections import Catalogue, Editor, GraphSection
from oplab.views.explorer import Explorer
from oplab.views.graph.blobs import tensor_of
from oplab.views.graph.canvas import Sheet
from oplab.views.markup import Html, code_block, tag
from oplab.views.reports import report_html
from oplab.views.tensor_view import TensorView
from oplab.views.tensors import Tensor

LIVE_ELEMENTS = 100_000
"""Larger inputs get their types inferred on each edit, and are run only on request."""
_LIVE_SIMULATED_ELEMENTS = 2000
CHECK_SECONDS = 20
_OUTPUTS_SHOWN = 8
_TABS = ("Add to a graph", "As Python", "As a test")


class OperatorBuilder(Panel):
    """Made by `oplab.views.operator_builder`."""

    def __init__(self, operator: Operator | str, workspace: Workspace | None, graph: Graph | None) -> None:
        operator = _as_operator(operator)
        super().__init__()
        self.workspace = Workspace() if workspace is None else workspace
        self.graph = Graph() if graph is None else graph
        self.output: Any = None
        """The result of the latest run."""
        self.report: Report | None = None
        """The latest check."""
        self._build()
        self.guarded(self.select)(operator)

    # Actions

    @property
    def operator(self) -> Operator:
        return self._form.operator

    @property
    def device(self) -> str:
        """Where calls run and are checked: `"cpu"`, `"cuda"` or `"cuda-sim"`."""
        return self._device.value

    @device.setter
    def device(self, device: str) -> None:
        self.operator.kernel_for(device)
        self._device.value = device

    def select(self, operator: Operator | str) -> None:
        """Shows an operator, on inputs drawn for it."""
        operator = _as_operator(operator)
        self._form = Form(self, operator, self.workspace, self._refresh)
        hold(self._holder, self._form)
        self._catalogue.show(operator.key)
        self._card.show(operator_card(operator, folded=True))
        self._clear_outcome()
        self._outputs.show_tensors([])
        self._offer_devices()
        self._form.draw()
        self._refresh(rewire=True)

    def draw(self) -> None:
        """Draws other inputs."""
        attrs = self._form.draw()
        self._refresh()
        arguments = f"{export.short_name(self.operator)}, seed={self._form.seed}{f', attrs={attrs!r}' * bool(attrs)}"
        self.show_line(f"oplab.sample({arguments}).inputs")

    def run(self) -> None:
        self._refresh(run=True)

    def check(self) -> Report:
        """Checks the operator on generated inputs. A failure opens in the explorer."""
        device, operator = self.device, self.operator
        with self._busy("Checking…"):
            self.report = report = check(operator, device=device, seconds=CHECK_SECONDS)
        if report.counterexample:
            hold(self._explorer, Explorer(report))
        else:
            self._outcome.show(report_html(report))
        self.show_line(f"oplab.check({export.short_name(operator)}, device={device!r}, seed={report.seed})")
        return report

    def time(self, *, sweep: bool = False) -> Benchmark:
        """Times the kernel beside the definition and a copy: on the chosen inputs, or over a `sweep` of sizes."""
        call = self._call()
        with self._busy("Timing…"):
            inputs = None if sweep else map_leaves(np.copy, call.inputs)
            result = benchmark(call.operator, inputs, attrs=call.attrs, device=call.device)
        is_small = not sweep and call.elements < LIVE_ELEMENTS
        advice = "At this size most of the time is the cost of a call: try random inputs, or Time by size."
        self._outcome.show(speeds.benchmark_html(result), is_small and tag("div.faint", advice))
        self.show_line(export.benchmark_line(call, sweep))
        return result

    def append(self, wires: Sequence[str] | None = None, name: str = "") -> None:
        """Adds the call to `graph`. `wires` names a value for each operand, and a new name becomes an input."""
        lines = self._graph.append(self._call(), self._graph.wires if wires is None else wires, name)
        self._graph.clear_name()
        self._refresh(rewire=True)
        self.show_line(lines)

    def undo(self) -> None:
        """Takes the last `append` back."""
        removed = self._graph.draft.undo()
        self._graph.draw()
        self._refresh(rewire=True)
        self.show_line(f"graph.remove({', '.join(map(repr, removed))})")

    def define(self, source: str) -> None:
        """Runs `source`, then shows the operator that it defines, checks it, and gives the notebook its name."""
        operator = templates.define(source)
        variables.offer(operator.name, operator)
        self._catalogue.clear_search()
        self.select(operator)
        self.check()

    def as_python(self) -> str:
        """A script that makes the call, and builds and runs the graph."""
        return export.script(self._call(), self.graph, self._graph.draft.feeds)

    def as_test(self) -> str:
        """A pytest file that verifies the operator, this call and the graph."""
        return export.test(self._call(), self.graph)

    def static(self) -> tuple[str, Html]:
        return f"The operator builder, on {self.operator!r}", static_card(self.operator)

    # Drawing

    def _call(self) -> Call:
        return self._form.call(self.device)

    def _offer_devices(self) -> None:
        """Those that can run one of the operator's kernels, and the CPU, which has at least the definition."""
        kernels, chosen = self.operator.kernels, self._device.value
        options = [name for name, kernel in DEVICES.items() if name == "cpu" or kernel in kernels]
        if "cuda" in kernels and "cpu" not in kernels and not self.operator.built_in:
            chosen = "cuda-sim" if problem_with("cuda") else "cuda"
        with self.filling():
            self._device.options = options
            self._device.value = chosen if chosen in options else "cpu"

    def _change_device(self) -> None:
        self._clear_outcome()
        self._refresh()

    def _clear_outcome(self) -> None:
        self._outcome.show()
        hold(self._explorer)

    @contextlib.contextmanager
    def _busy(self, words: str) -> Iterator[None]:
        self._clear_outcome()
        self._outcome.show(tag("span.faint", words))
        try:
            yield
        finally:
            self._outcome.show()

    def _refresh(self, run: bool = False, rewire: bool = False) -> None:
        """Whatever an edit made stale goes first, so that an error never stands beside an older result."""
        shown: list[Any] = []
        self.output = None
        self._code.show()
        self.show_line("")
        try:
            self._form.list_blobs()
            call = self._call()
            self.show_line(export.call_line(call))
            self._graph.offer(call, [field.blob for field in self._form.tensors if field.is_given], rewire)
            types = call.infer()
            if run or call.elements <= (_LIVE_SIMULATED_ELEMENTS if call.device == "cuda-sim" else LIVE_ELEMENTS):
                with np.errstate(all="ignore"):
                    self.output = call.run()
                shown = _results(self.output)
            else:
                inferred = tag("span.mono", ", ".join(map(repr, leaves(types))))
                shown = [tag("div", tag("b", "result "), inferred, tag("span.faint", " Press Run to compute it."))]
        finally:
            self._outputs.show_tensors(shown)
        self._show_tab()

    def _show_tab(self) -> None:
        tab = self._tabs.value
        set_visible(self._graph, tab == _TABS[0])
        self._code.show()
        if tab != _TABS[0]:
            self._code.show(code_block(self.as_python() if tab == _TABS[1] else self.as_test()))

    def _build(self) -> None:
        self._editor = Editor(self, self.define)
        set_visible(self._editor, False)
        new = widgets.ToggleButton(description="New operator", tooltip="Write one, starting from a template")
        self.watch(new, lambda shown: set_visible(self._editor, shown))
        self._catalogue = Catalogue(self, self.select, new)
        self._card, self._outputs = Card(), TensorView(self)
        self._holder, self._explorer = widgets.VBox(), widgets.VBox().add_class("oplab-nested")
        self._outcome, self._code = Card().add_class("oplab-outcome"), Sheet()
        self._device = widgets.Dropdown(tooltip="Device", layout={"width": "96px"})
        self.watch(self._device, lambda _: self._change_device())
        self._graph = GraphSection(self, self.graph, lambda: self.append(name=self._graph.name), self.undo)
        self._graph.draw()
        self._tabs = widgets.ToggleButtons(options=_TABS).add_class("oplab-tabs").add_class("oplab-section")
        self.watch(self._tabs, lambda _: self._show_tab())
        actions = row(
            label("device"),
            self._device,
            self.button("Draw inputs", self.draw, tooltip="Draw other valid inputs").add_class("oplab-spring"),
            self.button("Run", self.run),
            self.button("Time", self.time, tooltip="Time this call, beside the NumPy definition"),
            self.button("Time by size", lambda: self.time(sweep=True), tooltip="Time it on inputs of growing size"),
            self.button("Check", self.check, tooltip="Check the operator on generated inputs", primary=True),
        )
        main = [self._editor, self._card, self._holder, actions, self.problem, self._outputs, self._outcome]
        main += [self._explorer, self._tabs, self._graph, self._code]
        columns = [self._catalogue, widgets.VBox(main).add_class("oplab-main")]
        self.lay_out(widgets.HBox(columns).add_class("oplab-columns"))


def _results(output: Any) -> list[Tensor | Html]:
    arrays = leaves(output)
    names = ["result"] if isinstance(output, np.ndarray) else [f"result[{at}]" for at in range(len(arrays))]
    shown = [tensor_of(*pair) for pair in zip(names, arrays[:_OUTPUTS_SHOWN], strict=False)]
    return [*shown, *[tag("span.faint", f"and {len(arrays) - len(shown):,} more")] * (len(arrays) > len(shown))]


def _as_operator(operator: Operator | str) -> Operator:
    if isinstance(operator, str):
        return registry.find(operator) or registry.find(registry.USER_PREFIX + operator) or registry.lookup(operator)
    if not isinstance(operator, Operator):
        raise DefinitionError(f"{operator!r} is not an operator; decorate it with @oplab.op, or give a name")
    return operator
