"""The gradient plots, as plain Matplotlib figures. They do not touch pyplot, so nothing holds on to them."""

from __future__ import annotations

import io
import math
import re
import warnings
from typing import Any, NamedTuple

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, NullLocator

from oplab.checker.model.failure import Failure
from oplab.studies import JACOBIAN_SIDE, MAP_STATUSES, STATUSES, Entry, GradientStudy, Jacobians
from oplab.views.markup import PALETTE, Html, tag

INK, FAINT, LINE, PAPER = (PALETTE[name] for name in ("ink", "faint", "line", "paper"))
_SIZE = (5.0, 2.8)
# Neither end is the colour of right or of wrong, and zero is clear, so that it is the page's colour in any theme.
_ENDS = ("#7b68d9", "#d4a017")
_SIGNED = LinearSegmentedColormap.from_list(
    "signed", [(at, to_rgba(_ENDS[end], 1.4 * abs(at - 0.5))) for at, end in ((0, 0), (0.5, 0), (0.5, 1), (1, 1))]
)
_MOST_MARKS = 256
_CLICKABLE = "oplab-clickable"
_NUMBERS = FuncFormatter(lambda value, _: f"{value + 0:.6g}")


class Look(NamedTuple):
    words: str
    tone: str
    marker: str
    sign: str

    def style(self, **more: Any) -> dict[str, Any]:
        colour = PALETTE[self.tone]
        return {"color": colour, "marker": self.marker, "mfc": "none" if self.tone == "faint" else colour, **more}


LOOKS = {
    "wrong": Look("wrong", "wrong", "X", "✗"),
    "subgradient": Look("valid subgradient", "accent", "D", "◆"),
    "noisy": Look("too noisy to judge", "faint", "s", "□"),
    "right": Look("right", "right", "o", "●"),
    "not wrong": Look("not wrong", "right", "o", "○"),
    "unjudged": Look("not judged", "faint", ".", "?"),
}
"""Each status has a shape of its own, as well as a colour."""


def figures(study: GradientStudy, entry: Entry | None = None) -> dict[str, Figure]:
    """Every plot that applies. Those of one entry are of the worst, unless another is given."""
    entry, jacobians = entry or study.worst, study.jacobians()
    return {
        "agreement": agreement(study, entry),
        "function": function_along(study, entry),
        "steps": error_by_step(study, entry),
        "errors": error_map(study, entry),
        **({"jacobians": jacobian_pair(jacobians)} if jacobians else {}),
    }


def agreement(study: GradientStudy, chosen: Entry | None = None) -> Figure:
    """Claimed against measured, with error bars; and their difference, where a fraction of a percent shows."""
    figure = _figure()
    above, below = figure.subplots(2, sharex=True, height_ratios=(5, 3))
    drawn = [entry for entry in study.entries if math.isfinite(entry.error + entry.tolerance)]
    for status in reversed(STATUSES):
        if entries := [entry for entry in drawn if entry.status == status]:
            measured, claimed, error, uncertainty, tolerance = np.array(
                [(each.measured, each.claimed, each.error, each.uncertainty, each.tolerance) for each in entries]
            ).T
            style = LOOKS[status].style(ms=6, ls="")
            above.plot(measured, claimed, label=LOOKS[status].words, **style)
            below.plot(measured, error, **style)
            for axes, bars in ((above, {"y": claimed, "xerr": uncertainty}), (below, {"y": error, "yerr": tolerance})):
                limits = axes.dataLim.frozen()
                axes.errorbar(measured, **bars, fmt="none", ecolor=style["color"], elinewidth=1)
                if status == "noisy":  # its bars may be many times the size of the plot
                    axes.dataLim.set(limits)
    if drawn:
        # Both ranges cover both quantities, so that the line of agreement is always in sight.
        ends = [each for entry in drawn for each in (entry.measured, entry.claimed)]
        above.update_datalim([(end, end) for end in (min(ends), max(ends))])
        above.axline((0, 0), slope=1, color=FAINT, lw=0.7, zorder=0)
        _legend(figure, reverse=True, loc="outside lower center", ncols=len(STATUSES))
    below.axhline(0, color=FAINT, lw=0.7, zorder=0)
    if chosen and chosen in drawn:
        for axes, height in ((above, chosen.claimed), (below, chosen.error)):
            _ring(axes, chosen.measured, height)
    above.margins(0.1)
    below.margins(0.1, 0.25)
    missing = len(study.entries) - len(drawn)
    _dress(above, "Claimed against measured" + f" ({missing} not finite)" * (missing > 0), y="claimed")
    _dress(below, x="measured slope", y="difference")
    return figure


def recorded_slopes(failure: Failure) -> Figure:
    """What a saved file allows with no kernel at hand: the claims against the slopes that the check measured."""
    assert failure.got is not None
    assert failure.expected is not None
    figure, wrong = _figure(), np.asarray(failure.wrong, bool)
    axes, drawn = figure.subplots(), np.isfinite(failure.expected) & np.isfinite(failure.got)
    for words, look, where in (("wrong", LOOKS["wrong"], wrong), ("not wrong", LOOKS["right"], ~wrong)):
        if (where := drawn & where).any():
            axes.plot(failure.expected[where], failure.got[where], label=words, **look.style(ms=6, ls=""))
    axes.axline((0, 0), slope=1, color=FAINT, lw=0.7, zorder=0, label="agreement")
    _legend(axes)
    _dress(axes, "Claimed against measured", x="measured slope", y="claimed")
    return figure


def function_along(study: GradientStudy, entry: Entry) -> Figure:
    """The function and the claimed tangent. In their difference a kink is a corner, and a wrong slope a tilt."""
    figure, colour = _figure(), PALETTE[LOOKS[entry.status].tone]
    above, below = figure.subplots(2, height_ratios=(5, 3))
    wide, close = study.section(entry), study.section(entry, close_up=True)
    above.plot(wide.offsets, wide.function, color=INK, lw=1.4, label="upstream · output")
    if math.isfinite(entry.claimed):
        above.plot(wide.offsets, wide.tangent, color=colour, lw=1.4, ls="--", label="claimed tangent")
        below.plot(close.offsets, close.function - close.tangent, color=INK, lw=1.4)
        below.axhline(0, color=colour, lw=1.4, ls="--")
    for axes in (above, below):
        axes.plot(0, 0, **LOOKS[entry.status].style(ms=6))
    below.margins(y=0.15)
    _legend(above)
    _dress(above, f"The function along {_short(entry.label)}", y="change")
    _dress(below, x=f"distance from {entry.value:.6g}, close up", y="off tangent")
    return figure


def error_by_step(study: GradientStudy, entry: Entry) -> Figure:
    """A right claim follows the quotients down into the tolerance. A wrong one levels off above it."""
    figure, by_step = _figure(), study.step_errors(entry)
    axes, steps = figure.subplots(), by_step.steps
    errors = np.concatenate([by_step.off_claim, by_step.off_finer, [entry.tolerance]])
    shown = errors[np.isfinite(errors) & (errors > 0)]
    if shown.size and steps.all():
        floor, top = shown.min() / 30, shown.max()
        axes.loglog(steps, np.maximum(by_step.off_finer, floor), color=INK, lw=1, label="from the next quotient")
        style = LOOKS[entry.status].style(ms=4, lw=1.2)
        axes.loglog(steps, np.maximum(by_step.off_claim, floor), label="from the claim", **style)
        if 0 < entry.tolerance < math.inf:
            axes.axhline(entry.tolerance, color=FAINT, lw=1, ls=":", label="tolerance")
        span = top / floor
        axes.set(xlim=(steps[-1] / 2, steps[0] * 2), ylim=(floor / span**0.1, top * span**0.25))
        note: dict[str, Any] = {"size": 8, "color": FAINT, "style": "italic", "va": "bottom"}
        if (exact := steps[(by_step.off_claim == 0) | (by_step.off_finer == 0)]).size:
            axes.text(exact[exact.size // 2], floor, "exactly 0", ha="center", **note)
        if (by_step.off_finer[steps < by_step.best_step] > 0).any():
            axes.axvspan(steps[-1] / 2, by_step.best_step, color=FAINT, alpha=0.12, lw=0)
            axes.text(0.02, 0.01, "rounding", transform=axes.transAxes, **note)
        if (by_step.off_finer[steps > by_step.best_step] > 0).any():
            axes.text(0.98, 0.01, "truncation", transform=axes.transAxes, ha="right", **note)
        _legend(axes, loc="upper right", ncols=3)
    _dress(axes, f"Error against step size at {_short(entry.label)}", x="step", y="distance of the quotient")
    return figure


def error_map(study: GradientStudy, chosen: Entry) -> Figure:
    """The verdict on every entry of one input, shaded by its error if it is wrong. Leading axes are stacked."""
    name = chosen.members[0][0]
    figure, shape, found = _figure(), study.gradients[name].shape, study.error_map(name)
    axes, (height, width), (down, across) = figure.subplots(), found.blocks.matrix, found.blocks.size
    extent = (-0.5, found.places.shape[1] * across - 0.5, found.places.shape[0] * down - 0.5, -0.5)
    has = {status: found.statuses == place for place, status in enumerate(MAP_STATUSES)}
    # Where some entries were judged only with all the others, marks on the rest would look like a pattern.
    is_dense = has["not wrong"].any() or found.places.size > _MOST_MARKS
    areas = {"unjudged": to_rgba(FAINT, 0.3), "not wrong": to_rgba(PALETTE["right"], 0.12)}
    backdrop = np.zeros((*found.places.shape, 4))
    for status, where in (("unjudged", has["unjudged"]), ("not wrong", (has["not wrong"] | has["right"]) & is_dense)):
        if where.any():
            backdrop[where] = areas[status]
            axes.fill([], [], color=areas[status], lw=0, label=LOOKS[status].words)
    if is_crowded := has["wrong"].sum() > _MOST_MARKS:
        backdrop[has["wrong"]] = to_rgba(PALETTE["wrong"], 0.35)
        axes.fill([], [], color=PALETTE["wrong"], alpha=0.35, lw=0, label="wrong")
    axes.imshow(backdrop, extent=extent, aspect="auto", interpolation="none")
    if _largest(found.errors):
        _matrix(axes, found.errors, _largest(found.errors), "claimed - measured", extent)
    axes.set(xlim=(-0.5, width - 0.5), ylim=(height - 0.5, -0.5))
    for status in STATUSES:
        rows, columns = np.divmod(found.places[has[status]], width)
        if rows.size and not {"right": is_dense, "wrong": is_crowded}.get(status):
            size = 3 if status == "right" else 7 if max(height, width) <= JACOBIAN_SIDE else 4
            axes.plot(columns, rows, label=LOOKS[status].words, **LOOKS[status].style(ms=size, ls="", clip_on=False))
    for owner, index in chosen.members[:_MOST_MARKS]:
        if owner == name:
            row, column = divmod(int(np.ravel_multi_index(index, shape)), width)
            _ring(axes, column, row)
    _legend(axes, loc="upper center", bbox_to_anchor=(0.5, -0.08), ncols=3)
    pooled = f", the worst of each {down:,} by {across:,}" * (down * across > 1)
    _dress(axes, f"Error over {_short(name)}{pooled}", whole=True)
    _rule_cells(axes, (height, width))
    if len(shape) < 2:
        axes.set_yticks([])
    return figure


def jacobian_pair(jacobians: Jacobians) -> Figure:
    figure = _figure((2 * _SIZE[0], _SIZE[1]))
    claimed, measured = jacobians.claimed, jacobians.measured
    difference, scale = claimed - measured, max(_largest(claimed), _largest(measured))
    # A difference that is all rounding must not be stretched until it looks like a fault.
    matrices = [
        ("Claimed Jacobian", claimed, scale),
        ("Measured Jacobian", measured, scale),
        ("Difference", difference, _largest(difference[jacobians.differs]) or scale),
    ]
    for axes, (title, matrix, limit) in zip(figure.subplots(1, 3, sharey=True), matrices, strict=True):
        _matrix(axes, matrix, limit)
        _dress(axes, title)
        _rule_cells(axes, matrix.shape)
        for axis, labels in ((axes.xaxis, jacobians.columns), (axes.yaxis, jacobians.rows)):
            every = -(-len(labels) // 8)
            axis.set_ticks(range(0, len(labels), every), map(_short, labels[::every]), parse_math=False)
        axes.tick_params("x", labelrotation=45 if len(jacobians.columns) > 4 else 0)
        if matrix.shape[1] <= 6 and matrix.shape[0] <= 10:
            for (row, column), value in np.ndenumerate(matrix):
                if jacobians.differs[row, column] or not abs(value) < limit / 1000:
                    axes.text(column, row, f"{value:.3g}", ha="center", va="center", size=7.5, color=INK)
    for row, column in np.argwhere(jacobians.differs):
        axes.add_patch(Rectangle((column - 0.47, row - 0.47), 0.94, 0.94, fill=False, ec=PALETTE["wrong"], lw=1.2))
    return figure


def figure_html(figure: Figure, description: str, act: str | None = None) -> Html:
    """Inline SVG in the colours of the page's theme. The figure is emptied.

    With `act`, a click on the first axes is an event of a `Surface`, and carries their `limits`.
    """
    file, axes = io.StringIO(), figure.axes[0]
    axes.patch.set_gid(act and _CLICKABLE)
    metadata = dict.fromkeys(("Creator", "Date", "Format", "Type"))
    with matplotlib.rc_context({"svg.fonttype": "none"}), warnings.catch_warnings(action="ignore"):
        figure.savefig(file, format="svg", transparent=True, metadata=metadata)
    limits, is_wide = ",".join(map(str, (*axes.get_xlim(), *axes.get_ylim()))), figure.get_figwidth() > _SIZE[0]
    figure.clear()
    svg = file.getvalue()
    # Matplotlib's own style sheet would apply to the whole page.
    svg = re.sub(r"<style.*?</style>", "", svg[svg.index("<svg") :], count=1, flags=re.DOTALL)
    svg = svg.replace(f'<g id="{_CLICKABLE}">', f'<g data-act="{act}" data-limits="{limits}">')
    for name, colour in PALETTE.items():
        svg = svg.replace(f": {colour}", f": var(--oplab-{name})")
    return tag("div.plot.wide" if is_wide else "div.plot", Html(svg), role="img", aria_label=description)


def _ring(axes: Axes, x: float, y: float) -> None:
    axes.plot(x, y, "o", ms=13, mfc="none", mec=INK, mew=0.8, clip_on=False)


def _figure(size: tuple[float, float] = _SIZE) -> Figure:
    return Figure(size, layout="constrained", facecolor=PAPER)


def _short(label: str) -> str:
    return label if len(label) <= 22 else f"{label[:21]}…"


def _largest(values: np.ndarray) -> float:
    return float(abs(values).max(where=np.isfinite(values), initial=0))


def _matrix(axes: Axes, values: np.ndarray, limit: float, label: str = "", extent: Any = None) -> None:
    limit = limit or 1.0
    image = axes.imshow(
        values, cmap=_SIGNED, vmin=-limit, vmax=limit, extent=extent, aspect="auto", interpolation="none"
    )
    bar = axes.figure.colorbar(image, ax=axes, ticks=[-limit, 0, limit], format="%.2g", aspect=25, pad=0.03)
    bar.set_label(label, size=8, color=FAINT)
    bar.ax.tick_params(labelsize=7.5, colors=FAINT, length=0)
    bar.ax.spines["outline"].set_visible(False)


def _rule_cells(axes: Axes, shape: tuple[int, ...]) -> None:
    if max(shape) <= JACOBIAN_SIDE:
        rows, columns = (np.arange(size + 1) - 0.5 for size in shape)
        axes.hlines(rows, columns[0], columns[-1], LINE, lw=0.4, zorder=1)
        axes.vlines(columns, rows[0], rows[-1], LINE, lw=0.4, zorder=1)


def _legend(owner: Axes | Figure, **options: Any) -> None:
    spacing: dict[str, Any] = {"handletextpad": 0.5, "labelspacing": 0.25, "columnspacing": 1}
    owner.legend(fontsize=7.5, labelcolor=INK, facecolor=PAPER, edgecolor="none", framealpha=0.7, **spacing, **options)


def _dress(axes: Axes, title: str = "", x: str = "", y: str = "", whole: bool = False) -> None:
    axes.set_title(title, loc="left", size=9, weight="bold", color=INK, parse_math=False)
    axes.set_facecolor(to_rgba(PAPER, 0))
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[:].set_color(LINE)
    axes.tick_params(labelsize=7.5, color=LINE, labelcolor=FAINT, length=2)
    for axis, label, ticks in ((axes.xaxis, x, 5), (axes.yaxis, y, 3)):
        axis.set_label_text(label, size=8, color=FAINT)
        linear = MaxNLocator(ticks, integer=whole, min_n_ticks=1 if whole else 2, steps=[1, 2, 5, 10])
        axis.set_major_locator(LogLocator(numticks=6) if axis.get_scale() == "log" else linear)
        axis.set_minor_locator(NullLocator())
        axis.set_major_formatter(_NUMBERS)
