"""The operator builder: find an operator, try it, check it, wire it into a graph, and take the code away."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import ipywidgets as widgets
import numpy as np

from oplab.checker import Report, check
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.nesting import leaves
from oplab.operators import Operator, registry
from oplab.operators import operator as operators
from oplab.runtime import Workspace
from oplab.views.base import Panel, discard, row, set_visible
from oplab.views.builder import export, templates
from oplab.views.builder.call import Call
from oplab.views.builder.cards import Card, operator_card
from oplab.views.builder.fields import label
from oplab.views.builder.form import Form
from oplab.views.builder.sections import Catalogue, Editor, GraphSection
from oplab.views.graph.blobs import tensor_of
from oplab.views.graph.canvas import Sheet
from oplab.views.graph.scene import format_seconds
from oplab.views.markup import badge, code_block, tag
from oplab.views.reports import counterexample_html, report_html
from oplab.views.tensor_view import TensorView

LIVE_ELEMENTS = 100_000
"""Larger inputs get their types inferred on each edit, and are run only on request."""
CHECK_SECONDS = 20
_OUTPUTS_SHOWN = 8
_TABS = ("Add to a graph", "As Python", "As a test")


class OperatorBuilder(Panel):
    """Opens on `operator`. Inputs can be taken from `workspace`, and calls are appended to `graph`, in place."""

    def __init__(
        self, operator: Operator | str = "softmax", *, workspace: Workspace | None = None, graph: Graph | None = None
    ) -> None:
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

    def select(self, operator: Operator | str) -> None:
        """Shows an operator, on inputs drawn for it."""
        operator = _as_operator(operator)
        old, self._form = self._holder.children, Form(self, operator, self.workspace, self._refresh)
        self._holder.children = [self._form]
        for form in old:
            discard(form)
        self._catalogue.show(operator.key)
        self._card.show(operator_card(operator, folded=True))
        self._outcome.show()
        self._outputs.show_tensors([])
        self._form.draw()
        self._offer_devices()
        self._refresh(rewire=True)

    def draw(self) -> None:
        """Draws other inputs."""
        attrs = self._form.draw()
        self._refresh()
        arguments = f"{export.short_name(self.operator)}, seed={self._form.seed}{f', attrs={attrs!r}' * bool(attrs)}"
        self.show_line(f"from oplab.checker.sampling import sample\n\nexample = sample({arguments})")

    def run(self) -> None:
        self._refresh(run=True)

    def check(self) -> None:
        device, operator = self._device.value, self.operator
        self._outcome.show(tag("span.faint", "Checking…"))
        try:
            self.report = report = check(operator, device=device, seconds=CHECK_SECONDS)
        finally:
            self._outcome.show()
        found = report.counterexample
        self._outcome.show(
            counterexample_html(found) if found else report_html(report),
            found and tag("div.faint", "Show the builder's .report in a cell to explore it."),
        )
        self.show_line(f"oplab.check({export.short_name(operator)}, device={device!r}, seed={report.seed})")

    def time(self) -> None:
        """Times the call on the chosen inputs, beside the NumPy definition."""
        call = self._call()
        with np.errstate(all="ignore"):
            seconds, definition = call.seconds()
        small = call.elements < LIVE_ELEMENTS and " At this size most of it is the cost of a call: try random inputs."
        self._outcome.show(
            badge(format_seconds(seconds), "faint"),
            f"a call on {call.device}, for {call.elements:,} elements. ",
            f"The NumPy definition takes {format_seconds(definition)}.",
            small and tag("span.faint", small),
        )
        self.show_line(f"%timeit {export.call_line(call)}")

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
        """Runs `source`, which defines an operator, then shows that operator and checks it."""
        operator = templates.define(source)
        self._catalogue.clear_search()
        self.select(operator)
        self.check()

    def as_python(self) -> str:
        """A script that makes the call, and builds and runs the graph."""
        return export.script(self._call(), self.graph, self._graph.draft.feeds)

    def as_test(self) -> str:
        """A pytest file that verifies the operator, this call and the graph."""
        return export.test(self._call(), self.graph)

    # Drawing

    def _call(self) -> Call:
        return self._form.call(self._device.value)

    def _offer_devices(self) -> None:
        self._is_filling, chosen = True, self._device.value
        self._device.options = [each for each in operators.DEVICES if each == "cpu" or each in self.operator.kernels]
        self._device.value = chosen if chosen in self._device.options else self._device.options[0]
        self._is_filling = False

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
            if run or call.elements <= LIVE_ELEMENTS:
                with np.errstate(all="ignore"):
                    self.output = call.run()
                arrays = leaves(self.output)
                names = (
                    ["result"]
                    if isinstance(self.output, np.ndarray)
                    else [f"result[{at}]" for at in range(len(arrays))]
                )
                shown = [tensor_of(*pair) for pair in zip(names, arrays[:_OUTPUTS_SHOWN], strict=False)]
                shown += [tag("span.faint", f"and {len(arrays) - len(shown):,} more")] * (len(arrays) > len(shown))
            else:
                inferred = ", ".join(map(repr, leaves(types)))
                shown = [
                    tag(
                        "div",
                        tag("b", "result "),
                        tag("span.mono", inferred),
                        tag("span.faint", " Press Run to compute it."),
                    )
                ]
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
        self._card, self._holder, self._outputs = Card(), widgets.VBox(), TensorView(self)
        self._outcome, self._code = Card().add_class("oplab-outcome"), Sheet()
        self._device, self._is_filling = widgets.Dropdown(layout={"width": "96px"}), False
        self.watch(self._device, lambda _: self._is_filling or self._refresh())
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
            self.button("Check", self.check, tooltip="Check the operator on generated inputs", primary=True),
        )
        main = [self._editor, self._card, self._holder, actions, self.problem, self._outputs, self._outcome]
        columns = [self._catalogue, widgets.VBox([*main, self._tabs, self._graph, self._code]).add_class("oplab-main")]
        self.lay_out(widgets.HBox(columns).add_class("oplab-columns"))


def _as_operator(operator: Operator | str) -> Operator:
    if isinstance(operator, str):
        return registry.find(operator) or registry.find(registry.USER_PREFIX + operator) or registry.lookup(operator)
    if not isinstance(operator, Operator):
        raise DefinitionError(f"{operator!r} is not an operator; decorate it with @oplab.op, or give a name")
    return operator
