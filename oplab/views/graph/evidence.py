"""The report behind a mark in the drawing."""

from __future__ import annotations

import ipywidgets as widgets

from oplab import display
from oplab.checker import Counterexample, Report
from oplab.views.base import Panel, Surface, hold
from oplab.views.markup import Html, standalone
from oplab.views.reports import report_html


class Evidence(widgets.VBox):
    """The explorer for a failure, and else the report. Showing the same again leaves the user's edits in it."""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("oplab-evidence")
        self.shown: Report | Counterexample | None = None

    def show(self, shown: Report | Counterexample | None) -> None:
        if shown is self.shown:
            return
        self.shown = None
        hold(self)
        if isinstance(shown, Report) and shown.counterexample is None:
            hold(self, Surface(html=str(report_html(shown))))
        elif shown is not None:
            hold(self, display.explorer.call(shown))
        self.shown = shown

    def static(self) -> Html | None:
        child = self.children[0] if self.children else None
        return child and (child.static()[1] if isinstance(child, Panel) else standalone(Html(child.html)))
