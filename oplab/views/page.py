"""Reports as one HTML page, for a CI artefact. Nothing here loads Jupyter or a widget."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable

from oplab.checker import Counterexample, Report
from oplab.errors import DefinitionError
from oplab.studies import study_gradient
from oplab.views.markup import STYLESHEET, Html, heading, join, tag
from oplab.views.replays import counterexample_of
from oplab.views.reports import counterexample_html, report_html, verdict_badge
from oplab.views.steps import has_slopes

_PAGE_STYLE = """
body { max-width: 1100px; margin: 24px auto; padding: 0 16px; background: var(--oplab-paper); }
h1 { margin: 0; font-size: 20px; }
nav { margin-bottom: 16px; }
nav a { color: inherit; }
section { margin: 14px 0; }
@media (prefers-color-scheme: dark) {
  body.oplab-root {
    --oplab-ink: #e6e6e6; --oplab-faint: #9ca3af; --oplab-line: #3d4148; --oplab-paper: #111;
    --oplab-right: #56b4e9; --oplab-wrong: #ff8c42; color-scheme: dark;
  }
}
"""
_WORST_FIRST = ("fail", "inconclusive", "pass")


def _verdict(shown: Report | Counterexample) -> str:
    if not isinstance(shown, Report | Counterexample):
        raise DefinitionError(f"html_report takes reports and counterexamples, got {type(shown).__name__}")
    return shown.verdict if isinstance(shown, Report) else "fail"


def _gradient_plots(found: Counterexample) -> Html:
    if not has_slopes(found.failure):
        return Html()
    try:
        from oplab.views import plots, slopes

        if not found.can_rerun:
            recorded = plots.figure_html(plots.recorded_slopes(found.failure), "claimed against measured")
            remark = tag("p.faint", "The other gradient plots need the kernel, which a saved file does not hold.")
            return tag("div.plots", recorded, remark)
        study = study_gradient(found)
        shown = [slopes.overview_html(study, study.worst), slopes.close_up_html(study, study.worst)]
        return join(heading("gradient"), slopes.tally_html(study), shown, slopes.jacobians_html(study))
    except Exception as error:  # the plots run the user's faulty code again, and must not cost them the report
        return tag("p.faint", f"The gradient plots could not be drawn: {type(error).__name__}: {error}")


def _section(shown: Report | Counterexample) -> Html:
    if isinstance(shown, Report) and shown.counterexample is None:
        return report_html(shown)
    found = counterexample_of(shown)
    return counterexample_html(found, _gradient_plots(found), shown.name)


def page(reports: Iterable[Report | Counterexample] | Report | Counterexample, title: str) -> str:
    given = reports if isinstance(reports, Iterable) else [reports]
    ordered = sorted(given, key=lambda each: _WORST_FIRST.index(_verdict(each)))
    counts = Counter(map(_verdict, ordered))
    tally = ", ".join(f"{counts[verdict]} {verdict}" for verdict in _WORST_FIRST if verdict in counts)
    links = [
        tag("div", verdict_badge(_verdict(each)), tag("a", each.name, href=f"#report-{at}"))
        for at, each in enumerate(ordered)
        if _verdict(each) != "pass"
    ]
    head = [
        tag("meta", charset="utf-8"),
        tag("meta", name="viewport", content="width=device-width"),
        tag("title", title),
        tag("style", Html(STYLESHEET + _PAGE_STYLE)),
    ]
    body = [
        tag("h1", title),
        tag("p.faint", tally or "No check was run."),
        len(ordered) > 1 and tag("nav", links),
        (tag("section", _section(each), id=f"report-{at}") for at, each in enumerate(ordered)),
    ]
    return f"<!doctype html>\n{tag('html', tag('head', head), tag('body.root', body), lang='en')}\n"
