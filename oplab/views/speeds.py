"""A benchmark, as a plot and a table."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from oplab.timing.results import Benchmark, format_bytes
from oplab.views import plots
from oplab.views.markup import PALETTE, Html, facts, standalone, tag

_LOOKS = {
    "cpu": ("right", "o-"),
    "cuda": ("accent", "D-"),
    "definition": ("caution", "s-"),
    "copy": ("faint", ".--"),
    "cuda copy": ("accent", ".--"),
}


def bandwidths(result: Benchmark) -> Figure:
    """Medians, with bands between the quartiles. A copy's line is the memory's limit."""
    figure = plots._figure()
    axes = figure.subplots()
    for name in result.contenders:
        rows = sorted((row for row in result.rows if name in row.timings), key=lambda row: row.nbytes)
        sizes = np.array([max(row.nbytes, 1) for row in rows])
        seconds = np.array([(row.timings[name].median, *row.timings[name].quartiles) for row in rows])
        (median, fast, slow), (tone, style) = sizes / seconds.T / 1e9, _LOOKS[name]
        axes.loglog(sizes, median, style, color=PALETTE[tone], label=name, ms=4, lw=1.2)
        axes.fill_between(sizes, slow, fast, color=PALETTE[tone], alpha=0.2, lw=0)
    plots._dress(axes, "Bandwidth", x="inputs and outputs", y="GB/s")
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda nbytes, _: format_bytes(nbytes).replace(".00", "").replace(".0", ""))
    )
    plots._legend(axes)
    return figure


def benchmark_html(result: Benchmark) -> Html:
    heading, *rows = result.table()

    def line(kind: str, cells: list[str]) -> Any:
        sides = ["left", *["right"] * (len(cells) - 1)]
        styles = [f"text-align: {side}; padding: 2px 14px 2px 0" for side in sides]
        return tag("tr", (tag(kind, cell, style=style) for cell, style in zip(cells, styles, strict=True)))

    return tag(
        "div.report.boxed",
        tag("div.headline", tag("b", result.name)),
        len(rows) > 1
        and tag("div", plots.figure_html(bandwidths(result), "Bandwidth against size"), style="max-width: 560px"),
        tag("table", line("th", heading), (line("td", row) for row in rows)),
        facts(("skipped", reason) for reason in result.skipped),
    )


def benchmark_bundle(result: Benchmark) -> dict[str, Any]:
    return {"text/html": str(standalone(benchmark_html(result)))}
