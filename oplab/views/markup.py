"""HTML in which text stays text: whatever is not `Html` already is escaped. No widget is needed for any of this."""

from __future__ import annotations

import html
import traceback
from collections.abc import Iterable
from importlib import resources
from typing import Any

from oplab.errors import OplabError

# Okabe and Ito's colours, which stay apart under colour blindness. `style.css` has the same as `--oplab-*` variables.
PALETTE = {
    "ink": "#1f2328",
    "faint": "#6b7280",
    "line": "#d4d7dc",
    "paper": "#fffffe",
    "right": "#0072b2",
    "wrong": "#d55e00",
    "accent": "#cc79a7",
    "caution": "#e69f00",
}
STYLESHEET = resources.files("oplab.views").joinpath("style.css").read_text(encoding="utf-8")
_VOID = frozenset({"br", "hr", "img", "input", "meta"})


class Html(str):
    """Markup that is safe to show as it is."""


def join(*children: Any) -> Html:
    """Text, markup, and iterables of them, end to end. `None` and `False` are left out."""
    return Html("".join(map(_markup, children)))


def _markup(child: Any) -> str:
    if isinstance(child, Html):
        return child
    if child is None or child is False:
        return ""
    if isinstance(child, Iterable) and not isinstance(child, str | bytes):
        return join(*child)
    return html.escape(str(child))


def tag(element: str, /, *children: Any, **attributes: Any) -> Html:
    """`tag("td.a.b", text, data_act="pick")`. Classes are prefixed, so `.a` is `oplab-a` in the stylesheet.

    >>> tag("b.name", "<script>", title='"')
    '<b class="oplab-name" title="&quot;">&lt;script&gt;</b>'
    """
    name, *classes = element.split(".")
    attributes = {"class": " ".join(f"oplab-{each}" for each in classes if each) or None, **attributes}
    written = "".join(
        f' {key.replace("_", "-")}="{"" if value is True else html.escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None and value is not False
    )
    return Html(f"<{name}{written}>" if name in _VOID else f"<{name}{written}>{join(*children)}</{name}>")


def badge(text: str, tone: str) -> Html:
    """`tone` is `right`, `wrong`, `caution` or `faint`."""
    return tag(f"span.badge.{tone}", text)


def facts(rows: Iterable[tuple[str, Any]]) -> Html:
    """A list of labelled facts, without the empty ones."""
    lines = [tag("tr", tag("th", label), tag("td", body)) for label, body in rows if body]
    return tag("table.facts", lines) if lines else Html()


def heading(text: str) -> Html:
    return tag("div.heading", text)


def code_block(code: str, *, copy: bool = True, at_once: bool = False) -> Html:
    """The copy button works inside a `Surface`. `at_once` presses it, for code that the user has asked to copy."""
    button = tag("button.copy", "Copy", data_copy="now" if at_once else True, type="button")
    return tag("div.code", tag("pre", code), copy and button)


def error_html(error: BaseException) -> Html:
    """oplab's own errors say all there is to say; any other comes with its traceback."""
    details = "".join(traceback.format_exception(error))
    return tag(
        "div.error",
        tag("b", f"{type(error).__name__}: "),
        tag("span.verbatim", str(error)),
        not isinstance(error, OplabError) and tag("details", tag("summary", "Traceback"), tag("pre", details)),
        role="alert",
    )


def standalone(*children: Any) -> Html:
    """Markup with its stylesheet, for the `text/html` of a mime bundle."""
    return join(tag("style", Html(STYLESHEET)), tag("div.root", *children))
