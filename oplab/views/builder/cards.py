"""An operator's documentation, as markup."""

from __future__ import annotations

import inspect
from importlib import resources
from typing import Any

from oplab.inputs import ListOf, Optional
from oplab.inputs.signature import array_of
from oplab.operators import Operator
from oplab.types import dtype_name
from oplab.views.base import Surface
from oplab.views.markup import STYLESHEET, Html, code_block, facts, join, standalone, tag

_STYLE = resources.files("oplab.views.builder").joinpath("builder.css").read_text(encoding="utf-8")


class Card(Surface):
    """A surface with the builder's styles too."""

    _css = STYLESHEET + _STYLE


def _prose(text: str) -> Html:
    return join(tag("code", part) if position % 2 else part for position, part in enumerate(text.split("`")))


def _described(description: Any) -> Html:
    array = array_of(description)
    assert array is not None
    words = [
        "a list of" if isinstance(description, ListOf) else "optional" if isinstance(description, Optional) else "",
        tag("code", f"[{', '.join(map(str, array.dims))}]"),
        array.below and f"below {array.below}",
        array.total and f"adding up to {array.total}",
        tag("span.faint", ", ".join(map(dtype_name, array.dtypes))),
    ]
    return join((word, " ") for word in words if word)


def operator_card(operator: Operator, *, folded: bool) -> Html:
    """With `folded`, all but the first paragraph is behind a disclosure."""
    summary, *paragraphs = (inspect.getdoc(operator.definition) or "").split("\n\n")
    parts = [f"{device} kernel" for device in operator.kernels] or ["NumPy only"]
    parts.append("gradient" if operator.gradient_rule else "no gradient")
    rest = join(
        facts(zip(operator.input_names, map(_described, operator.signatures[0].arguments), strict=True)),
        (
            code_block(each, copy=False) if each.startswith((">>>", " ")) else tag("p", _prose(each))
            for each in paragraphs
        ),
    )
    return tag(
        "div.operator",
        tag(
            "div.headline",
            tag("span.mono", tag("b", operator.name), repr(operator).removeprefix(operator.name)),
            [(" ", tag("span.chip", part)) for part in parts],
        ),
        summary and tag("p", _prose(summary)),
        tag("details", tag("summary", "Inputs and examples"), rest) if folded else rest,
    )


def static_card(operator: Operator) -> Html:
    return join(tag("style", Html(_STYLE)), standalone(tag("div.boxed", operator_card(operator, folded=False))))


def operator_bundle(operator: Operator) -> dict[str, Any]:
    """Plain markup: nothing in it needs a kernel."""
    return {"text/html": str(static_card(operator))}
