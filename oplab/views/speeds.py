"""A benchmark, as a plot and a table."""

from __future__ import annotations

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter

from oplab.errors import DefinitionError
from oplab.timing.results import Benchmark, format_bytes, format_share
from oplab.views import plots
from oplab.views.markup import PALETTE, Html, facts, standalone, tag

_LOOKS = {
    "cuda": ("accent", "D-"),
    "reference": ("wrong", "^-"),
    "definition": ("caution", "s-"),
    "copy": ("faint", ".--"),
}
_PANEL = (4.4, 2.8)


def _look(name: str) -> tuple[str, str]:
    tone, style = _LOOKS.get(name, ("accent", ".--") if name.endswith(" copy") else ("right", "o-"))
    return PALETTE[tone], style


def bandwidths(result: Benchmark) -> Figure:
    """A panel for the forward, and one for the backward."""
    if not (parts := result.parts):
        raise DefinitionError(f"nothing was timed, so there is no plot ({'; '.join(result.skipped)})")
    is_sweep = len(result.rows) > 1
    height = _PANEL[1] if is_sweep else 0.9 + 0.3 * len(result.contenders)
    figure = plots._figure((_PANEL[0] * len(parts), height))
    for part, axes in zip(parts, figure.subplots(1, len(parts), squeeze=False)[0], strict=True):
        title = part.name.removeprefix(result.name).strip(", ").capitalize() or "Forward"
        (_lines if is_sweep else _bars)(axes, part, title)
    return figure


def _lines(axes: Axes, result: Benchmark, title: str) -> None:
    """Medians, with bands between the quartiles. A copy's line is the memory's limit."""
    for name in result.contenders:
        rows = sorted((row for row in result.rows if name in row.timings), key=lambda row: row.nbytes)
        sizes = np.array([max(row.nbytes, 1) for row in rows])
        seconds = np.array([(row.timings[name].median, *row.timings[name].quartiles) for row in rows])
        (median, fast, slow), (colour, style), last = sizes / seconds.T / 1e9, _look(name), rows[-1]
        share = (
            f": {format_share(last.share(name))} of copy at {format_bytes(last.nbytes)}" if name in last.copies else ""
        )
        axes.loglog(sizes, median, style, color=colour, label=name + share, ms=4, lw=1.2)
        axes.fill_between(sizes, slow, fast, color=colour, alpha=0.2, lw=0)
    plots._dress(axes, title, x="bytes read and written", y="GB/s")
    axes.xaxis.set_major_formatter(
        FuncFormatter(lambda nbytes, _: format_bytes(nbytes).replace(".00", "").replace(".0", ""))
    )
    plots._legend(axes)


def _bars(axes: Axes, result: Benchmark, title: str) -> None:
    row, names = result.rows[0], result.contenders
    rates = [row.bandwidth(name) / 1e9 for name in names]
    bars = axes.barh(range(len(names)), rates, 0.6, color=[_look(name)[0] for name in names])
    shares = [f"{format_share(row.share(name))} of copy" if name in row.copies else "" for name in names]
    axes.bar_label(bars, shares, padding=3, size=7.5, color=PALETTE["ink"])
    plots._dress(axes, title, x="GB/s")
    axes.set_yticks(range(len(names)), names)
    axes.set(xlim=(0, 1.3 * max(rates) or 1), ylim=(len(names) - 0.5, -0.5))


def benchmark_html(result: Benchmark) -> Html:
    def line(kind: str, cells: list[str]) -> Any:
        sides = ["left", *["right"] * (len(cells) - 1)]
        styles = [f"text-align: {side}; padding: 2px 14px 2px 0" for side in sides]
        return tag("tr", (tag(kind, cell, style=style) for cell, style in zip(cells, styles, strict=True)))

    def table(part: Benchmark) -> Html:
        heading, *rows = part.table()
        title = part is not result and tag("div.headline", tag("b", part.name), style="margin-top: 10px")
        return tag("div", title, tag("table", line("th", heading), (line("td", row) for row in rows)))

    width = f"max-width: {480 * len(result.parts)}px"
    return tag(
        "div.report.boxed",
        tag("div.headline", tag("b", result.name)),
        bool(result.rows) and tag("div", plots.figure_html(bandwidths(result), "Bandwidth"), style=width),
        [table(part) for part in result.parts],
        facts(("skipped", reason) for reason in result.skipped),
    )


def benchmark_bundle(result: Benchmark) -> dict[str, Any]:
    return {"text/html": str(standalone(benchmark_html(result)))}
