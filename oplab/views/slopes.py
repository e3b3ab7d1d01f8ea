"""A gradient study in words and plots. The widget and the static report share them."""

from __future__ import annotations

import math

from oplab.studies import Entry, GradientStudy
from oplab.views import plots
from oplab.views.markup import Html, join, tag
from oplab.views.plots import LOOKS, figure_html


def _status(status: str, count: int | None = None) -> Html:
    look = LOOKS[status]
    return tag(f"span.status.{look.tone}", tag("b", look.sign), " ", count and f"{count:,} ", look.words)


def tally_html(study: GradientStudy) -> Html:
    counts = study.tally()
    if counts["not wrong"]:  # Those that were also judged alone are a sample, whose size says nothing.
        counts["not wrong"] += counts.pop("right")
    return join([_status(status, count), " "] for status, count in counts.items() if count)


def entry_html(entry: Entry) -> Html:
    measured = f"the slope is {entry.measured:.6g}" + f" ± {entry.uncertainty:.1g}" * bool(entry.uncertainty)
    if entry.status == "subgradient":
        places = -math.floor(math.log10(entry.uncertainty or 1))
        low, high = (round(entry.measured + side * entry.uncertainty, places) + 0.0 for side in (-1, 1))
        measured = f"at this kink the slopes run from about {low:g} to {high:g}"
    elif not math.isfinite(entry.measured):
        measured = "no finite slope could be measured"
    elif entry.status == "wrong" and 0 < entry.tolerance < abs(entry.error):
        measured += f", which is {abs(entry.error) / entry.tolerance:,.0f} times the tolerance away"
    tied = len(entry.members) > 1
    return tag(
        "div.caption",
        _status(entry.status),
        " ",
        tag("b.mono", entry.label),
        f"{', tied' * tied} at {entry.value:.6g}: ",
        f"the backward claims {entry.claimed:.6g}{' in all' * tied}; {measured}.",
    )


def overview_html(study: GradientStudy, entry: Entry, live: bool = False) -> Html:
    return tag(
        "div.plots",
        figure_html(plots.agreement(study, entry), "claimed against measured", "nearest" if live else None),
        figure_html(plots.error_map(study, entry), "error over the input", "cell" if live else None),
    )


def close_up_html(study: GradientStudy, entry: Entry) -> Html:
    along = figure_html(plots.function_along(study, entry), f"the function along {entry.label}")
    by_step = figure_html(plots.error_by_step(study, entry), f"error against step size at {entry.label}")
    return join(entry_html(entry), tag("div.plots", along, by_step))


def jacobians_html(study: GradientStudy) -> Html:
    jacobians = study.jacobians()
    return tag("div.plots", figure_html(plots.jacobian_pair(jacobians), "the Jacobians")) if jacobians else Html()
