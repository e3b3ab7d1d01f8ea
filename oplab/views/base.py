"""What every widget shares: the stylesheet, errors shown in place, the Python line for a click, and closing."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from importlib import resources
from typing import Any

import anywidget
import ipywidgets as widgets
import traitlets

from oplab.views.markup import STYLESHEET, Html, code_block, error_html, join, tag

WIDGET_MIME = "application/vnd.jupyter.widget-view+json"
Event = dict[str, Any]
"""An element's `data-*`; and `x` and `y` (0 to 1) of a click, an input's `value` and `enter`, or `down` and `right`."""


class Surface(anywidget.AnyWidget):
    """Shows markup, and reports clicks and changes of elements with `data-act`, and arrow keys on `data-arrows`.

    An element with `data-key` keeps the focus when the markup is replaced.
    """

    _esm = resources.files("oplab.views").joinpath("surface.js").read_text(encoding="utf-8")
    _css = STYLESHEET
    html = traitlets.Unicode().tag(sync=True)

    def show(self, *children: Any) -> None:
        self.html = str(join(*children))

    def on_event(self, handle: Callable[[Event], Any]) -> None:
        self.on_msg(lambda _widget, event, _buffers: handle(event))


class TextBox(Surface):
    """A labelled line of text, whose `value` is always what the box shows.

    ipywidgets' own holds back keystrokes while the kernel is busy, so that Enter or a click would overtake them.
    """

    def __init__(
        self, description: str = "", value: str = "", placeholder: str = "", on_enter: Callable[[], Any] | None = None
    ) -> None:
        super().__init__()
        self._on_enter, self._revision = on_enter, 0
        self._shown: dict[str, Any] = {}
        self.on_event(self._typed)
        self.fill(description=description, value=value, placeholder=placeholder, options=[])

    @property
    def description(self) -> str:
        return str(self._shown["description"])

    @property
    def value(self) -> str:
        return str(self._shown["value"])

    @value.setter
    def value(self, value: str) -> None:
        self.fill(value=value)

    def fill(self, **changes: Any) -> None:
        """Sets any of `description`, `value`, `placeholder`, and the `options` that complete what is typed."""
        if (shown := self._shown | changes) == self._shown:
            return
        self._shown, self._revision, options = shown, self._revision + 1, f"oplab-options-{self.model_id}"
        box = tag(
            "input",
            value=shown["value"],
            placeholder=shown["placeholder"],
            size=min(max(len(shown["value"]) + 3, 20), 60),
            list=options if shown["options"] else None,
            spellcheck="false",
            data_act="type",
            data_key="box",
            data_revision=self._revision,
        )
        choices = tag("datalist", (tag("option", value=each) for each in shown["options"]), id=options)
        self.show(tag("label.box", tag("span", shown["description"]), box), choices)

    def _typed(self, event: Event) -> None:
        if event.get("revision") == str(self._revision):  # Else it was typed into a box that has been filled since.
            self._shown["value"] = event["value"]
            if event.get("enter") and self._on_enter:
                self._on_enter()


class Panel(widgets.VBox):
    """The base of oplab's widgets. Give every callback to `button`, `watch` or `guarded`, so that its errors show."""

    def __init__(self) -> None:
        super().__init__()
        self.add_class("oplab-root").add_class("oplab-panel")
        self.problem, self._line_view = Surface(), Surface()
        self.python_line = ""
        """Python that does what the last click did."""
        self._depth, self._is_filling = 0, False

    def lay_out(self, *children: widgets.Widget) -> None:
        """Sets the content. Errors and the Python line follow it, unless `self.problem` is placed among `children`."""
        placed = any(self.problem in _family(child) for child in children)
        self.children = (*children, *([] if placed else [self.problem]), self._line_view)

    def guarded(self, action: Callable[..., Any]) -> Callable[..., None]:
        """`action`, with an exception shown in the widget until the user's next action."""

        @functools.wraps(action)
        def run(*arguments: Any, **keywords: Any) -> None:
            if not self._depth:
                self.problem.show()
            self._depth += 1
            try:
                action(*arguments, **keywords)
            except (Exception, KeyboardInterrupt) as error:
                self.problem.show(error_html(error))
            finally:
                self._depth -= 1

        return run

    def button(
        self, label: str, action: Callable[[], Any], *, icon: str = "", tooltip: str = "", primary: bool = False
    ) -> widgets.Button:
        button = widgets.Button(description=label, icon=icon, tooltip=tooltip or label, layout={"width": "auto"})
        button.on_click(self.guarded(lambda _button: action()))
        return button.add_class("oplab-primary") if primary else button

    def watch(self, control: widgets.Widget, action: Callable[[Any], Any]) -> None:
        """Calls `action` with each new value, except while `filling`."""
        run = self.guarded(action)
        control.observe(lambda change: None if self._is_filling else run(change["new"]), "value")

    @contextlib.contextmanager
    def filling(self) -> Iterator[None]:
        """For setting controls to match the state, which is not the user's doing."""
        before, self._is_filling = self._is_filling, True
        try:
            yield
        finally:
            self._is_filling = before

    def show_line(self, code: str) -> None:
        self.python_line = code
        self._line_view.show(code and tag("div.line", tag("span.faint", "In Python"), code_block(code)))

    def static(self) -> tuple[str, Html]:
        """What stands in for the widget in a terminal, and where no kernel runs, as on GitHub."""
        raise NotImplementedError

    def _repr_mimebundle_(self, **options: Any) -> dict[str, Any]:
        if self.comm is None:
            return {"text/plain": repr(self)}
        text, markup = self.static()
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        return {"text/plain": text, "text/html": str(markup), WIDGET_MIME: view}

    def __repr__(self) -> str:
        return f"<{type(self).__name__}{', closed' * (self.comm is None)}>"

    def close(self) -> None:
        """Closes the widgets inside too, which would otherwise keep their pictures for the life of the kernel."""
        if self.comm is not None:
            super().close()
            for each in (*self.children, self.layout, self.problem, self._line_view):
                discard(each)


def row(*children: widgets.Widget) -> widgets.HBox:
    """Controls side by side, wrapping when the notebook is narrow."""
    return widgets.HBox(children).add_class("oplab-row")


def set_visible(widget: widgets.Widget, visible: bool) -> None:
    widget.layout.display = None if visible else "none"


def _family(widget: widgets.Widget) -> Iterator[widgets.Widget]:
    yield widget
    for child in getattr(widget, "children", ()):
        yield from _family(child)


def discard(widget: widgets.Widget) -> None:
    """Closes a widget, all that it holds, and their layouts and styles, each of which is a widget too."""
    for member in list(_family(widget)):
        if isinstance(member, Surface):
            member.show()
        for each in (member, getattr(member, "layout", None), getattr(member, "style", None)):
            if isinstance(each, widgets.Widget):
                each.close()


def hold(box: widgets.Box, *children: widgets.Widget) -> None:
    """Puts these in the box, and discards what was there."""
    earlier, box.children = box.children, children
    for each in earlier:
        discard(each)
