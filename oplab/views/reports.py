"""Reports as static markup: all of a passing one, and what stands in for the explorer where no kernel runs."""

from __future__ import annotations

import math
from typing import Any

from oplab.checker import Counterexample, Report
from oplab.checker.model.failure import Failure
from oplab.checker.report.text import describe_example, describe_resolution
from oplab.views.margins import margins_html
from oplab.views.markup import Html, badge, code_block, facts, heading, join, standalone, tag
from oplab.views.steps import step_caption, step_groups, steps_table, timeline, triggers_html
from oplab.views.tensors import groups_html

TONES = {"pass": "right", "fail": "wrong", "inconclusive": "caution"}


def verdict_badge(verdict: str) -> Html:
    return badge(verdict.upper(), TONES[verdict])


def headline(verdict: str, name: str, words: str) -> Html:
    return tag("div.headline", verdict_badge(verdict), " ", tag("b", name), words)


def failure_headline(name: str, failure: Failure) -> Html:
    return headline("fail", name, f", {failure.part}: {failure.message}")


def _lines(lines: list[str]) -> Html:
    return join(tag("div", line) for line in lines)


def findings_html(found: Counterexample) -> Html:
    """What is known of the smallest example, beyond its values."""
    rows: list[tuple[str, Any]] = [("pattern", found.pattern and tag("b", found.pattern))]
    if found.graph is not None and found.cause is not None:
        cut_down = "\n".join([str(found.graph), *describe_example(found.cause.example)])
        rows += [
            ("node at fault", join(tag("b", found.node), f": {found.cause.failure.message}")),
            ("cut down to", code_block(cut_down, copy=False)),
        ]
    return join(triggers_html(found), facts([*rows, ("note", _lines(found.notes))]))


def counterexample_html(found: Counterexample, plots: Html | None = None, name: str = "") -> Html:
    last = len(found.steps) - 1
    seed = "" if found.seed is None else f" (seed {found.seed})"
    return tag(
        "div.report.boxed",
        failure_headline(name or found.name, found.failure),
        last > 0 and [timeline(found.steps, last), step_caption(found.steps, last)],
        groups_html(step_groups(found.failure)),
        findings_html(found),
        plots,
        last > 0 and tag("details", tag("summary", "How it shrank"), steps_table(found.steps)),
        found.replay
        and tag("details", tag("summary", f"Replay{seed}"), code_block(found.replay, copy=False), open=True),
    )


def _resolution(part: str, value: float) -> Html:
    if not 0 < value < math.inf:
        return tag("div", f"{part}: {describe_resolution(value)}")
    return tag("div", f"{part}: a relative error of ", tag("b", describe_resolution(value)), " would have been caught")


def report_html(report: Report) -> Html:
    """Of a check that passed or was inconclusive."""
    tried = [
        (topic, join([tag("span.chip", each), " "] for each in words.split(", ")))
        for topic, words in report.tried.items()
    ]
    rows = [
        ("resolution", join(_resolution(*each) for each in report.resolution.items())),
        *tried,
        ("skipped", _lines(report.skipped)),
        ("note", _lines(report.notes)),
        ("seed", str(report.seed)),
    ]
    top = headline(report.verdict, report.name, f": {report.summary}")
    return tag("div.report.boxed", top, facts(rows[:1]), report.passed and _pictures(report), facts(rows[1:]))


def _pictures(report: Report) -> Html:
    if not report.margins:
        return Html()
    example = next((f"on {each}" for each in report.tried if each.startswith("your ")), None)
    where = example or ("on one of the examples" if report.examples > 1 else "")
    return tag(
        "div.margins",
        (
            [heading(f"{part}: error over allowance {where}"), margins_html(each)]
            for part, each in report.margins.items()
        ),
    )


def report_bundle(report: Report) -> dict[str, Any]:
    """Of a check that passed or was inconclusive."""
    return {"text/html": str(standalone(report_html(report)))}
