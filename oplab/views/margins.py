"""The picture of a pass: error over allowance, by position and by magnitude. It takes no Matplotlib, to be quick."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab.checker.model.failure import format_index
from oplab.checker.model.margins import Margin
from oplab.types import format_shape
from oplab.views.heatmap import RAMP, shaded
from oplab.views.markup import Html, join, tag

_COLOURS = RAMP[::-1]
"""Darker is nearer to failing."""


def margins_html(margins: Sequence[Margin]) -> Html:
    return join(tag("div.margin", _caption(each), _charts(each)) for each in margins)


def _charts(margin: Margin) -> Html | None:
    has_more_to_say = margin["worst"] > 0 and margin["elements"] > 1
    return tag("div.cards", _position(margin), _magnitude(margin)) if has_more_to_say else None


def _caption(margin: Margin) -> Html:
    total, worst = math.prod(margin["shape"]), margin["worst"]
    where = f", at {format_index(tuple(margin['index']))}" * (total > 1)
    if not worst:
        words: list[object] = ["no error"]
    elif worst < 1:
        words = ["at worst ", tag("b", f"{worst:.2g}"), f" of its allowance{where}"]
    else:
        words = [tag("b", "at its allowance"), f"{where}, as at a kink"]
    return tag(
        "div.tensor-title",
        tag("b", margin["label"]),
        " ",
        tag("span.faint", margin["dtype"] + format_shape(tuple(margin["shape"]))),
        " ",
        words,
        margin["is_cut"] and "; these are the worst rows of a larger result, and some others",
        margin["elements"] < total and f"; of the worst elements and a sample, {margin['elements']:,} in all",
    )


def _position(margin: Margin) -> Html:
    shares, shape, block = np.array(margin["by_position"], float), margin["shape"], margin["block"]
    height = min(max(8 * len(shares), 24), 96)
    image = tag(
        "img", src=shaded(shares, _COLOURS), alt="error over allowance, by position", style=f"height:{height}px"
    )
    down = f"{math.prod(shape[:-1]):,} rows by " * (len(shape) > 1)
    return tag(
        "div.chart",
        tag("div.legend", f"by position: {down}{math.prod(shape[-1:]):,} across"),
        tag("div.heatmap", image),
        tag(
            "div.legend",
            tag("span", "0", tag("span.ramp", style=f"background:linear-gradient(90deg,{','.join(_COLOURS)})"), "1"),
            math.prod(block) > 1 and tag("span", f"the worst of each {block[0]:,} by {block[1]:,}"),
            bool(np.isnan(shares).any()) and tag("span", "blank: not in the sample"),
        ),
    )


def _magnitude(margin: Margin) -> Html | None:
    if not (ranges := margin["by_magnitude"]):
        return None
    bars = [
        tag(
            "span",
            count > 0 and [tag("i", style=f"height:{worst:.1%}"), tag("i.median", style=f"height:{median:.1%}")],
            title=f"{low:.3g} to {high:.3g}: {count:,} of them"
            + f", median {median:.2g}, worst {worst:.2g}" * (count > 0),
        )
        for low, high, count, median, worst in ranges
    ]
    ends = [ranges[0][0], *([ranges[len(ranges) // 2][0]] if len(ranges) > 3 else []), ranges[-1][1]]
    shares = [0, *([len(ranges) // 2 / len(ranges)] if len(ranges) > 3 else []), 1]
    ticks = (
        tag("span", f"{end:.3g}", style=f"left:{share:.1%};translate:-{share:.0%}")
        for end, share in zip(ends, shares, strict=True)
    )
    return tag(
        "div.chart",
        tag("div.legend", "by magnitude: the worst, and the median (solid)"),
        tag("div.bars", bars, tag("em", "1: fails above"), role="img", aria_label="error over allowance, by magnitude"),
        tag("div.legend.ticks", ticks),
    )
