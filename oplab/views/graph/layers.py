"""Verdicts on a model's modules, as colours, badges and a legend."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Protocol

from oplab.checker import Report
from oplab.errors import DefinitionError
from oplab.graph import Node
from oplab.graph.modules import is_within, lineage, module_of
from oplab.views.markup import Html, tag

_SEVERITY = ("pass", "inconclusive", "fail")
_SHADES = (  # verdict, the share up to which it applies, class in drawing.css, and words in the legend
    ("pass", 0.1, "tight", "under 0.1"),
    ("pass", 0.5, "within", "to 0.5"),
    ("pass", math.inf, "near", "to 1"),
    ("fail", 10, "over", "fails"),
    ("fail", math.inf, "far", "over 10"),
    ("inconclusive", math.inf, "unsure", "inconclusive"),
)
UNJUDGED = "unjudged"


class Layer(Protocol):
    @property
    def verdict(self) -> str: ...

    @property
    def share(self) -> float:
        """The error over its allowance."""

    @property
    def report(self) -> Report: ...


class Layers(dict[str, Layer]):
    """By dotted name. The root's is empty."""

    def __init__(self, verdicts: Mapping[str, Layer]) -> None:
        super().__init__(verdicts)
        for name, layer in self.items():
            # A report may be made only when it is asked for.
            is_whole = getattr(layer, "verdict", None) in _SEVERITY and {"share", "report"} <= set(dir(layer))
            if not (isinstance(name, str) and is_whole):
                raise DefinitionError(
                    f"graph_view: verdicts[{name!r}] is a {type(layer).__name__}; give each module's dotted name "
                    "an object with a verdict, a share and a report"
                )

    def worst(self, module: str, frame: str | None = None, *, inside: bool = True) -> str | None:
        """Of a module, those `inside` it, and the wrappers between it and the `frame` that it is drawn in."""
        names = [name for name in self if is_within(name, module) and (inside or name == module)]
        names += [] if frame is None else [name for name in lineage(module)[len(lineage(frame)) :] if name in self]
        return max(names, key=lambda name: (_SEVERITY.index(self[name].verdict), _size(self[name])), default=None)

    def first_failing(self, order: Sequence[Node]) -> str | None:
        """The first to finish, so a layer comes before the modules around it. One with no node ends with those."""
        ends = {name: place for place, node in enumerate(order) for name in ["", *lineage(module_of(node))]}

        def finish(name: str) -> tuple[int, int]:
            return next((ends[each] for each in ["", *lineage(name)][::-1] if each in ends), 0), -len(lineage(name))

        return min((name for name, layer in self.items() if layer.verdict == "fail"), key=finish, default=None)

    def mark(self, name: str | None) -> tuple[str, str]:
        """A class, and the words on a badge."""
        if name is None:
            return UNJUDGED, ""
        layer = self[name]
        shade = next(style for verdict, most, style, _ in _SHADES if verdict == layer.verdict and _size(layer) <= most)
        words = {"pass": [], "inconclusive": ["inconclusive"], "fail": ["fails"]}[layer.verdict]
        is_telling = layer.verdict == "pass" or (layer.verdict == "fail" and 1 < layer.share < math.inf)
        return shade, " ".join([*words, *[format_share(layer.share)] * is_telling])


def _size(layer: Layer) -> float:
    return math.inf if math.isnan(layer.share) else layer.share


def format_share(share: float) -> str:
    return f"{share:,.0f}" if 10 <= share < 1e5 else f"{share:.2g}"


def legend() -> Html:
    keys = [*((style, words) for *_, style, words in _SHADES), (UNJUDGED, "not judged")]
    swatches = (tag("span.key", tag("span.swatch", data_shade=style), words) for style, words in keys)
    return tag("div.legend", tag("span.faint", "Error over allowance"), swatches)
