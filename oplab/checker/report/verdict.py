"""From what a search found to a report. A pass needs evidence."""

from __future__ import annotations

from dataclasses import replace

from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.reduction import Findings
from oplab.checker.model.case import Case
from oplab.checker.model.failure import Failure
from oplab.checker.model.report import Counterexample, Report
from oplab.inputs.arrays import LAYOUTS

_LEAST_EXAMPLES = 20


def report_on(case: Case, findings: Findings, seed: int) -> Report:
    coverage = findings.coverage
    notes = [*case.notes, *findings.notes, *_reference_notes(coverage)]
    if findings.steps:
        found = Counterexample(
            case.name, findings.steps, findings.triggers, findings.pattern, notes + _advice(findings), seed=seed
        )
        return replace(failing_report(found, seed, coverage.examples), interrupted=findings.interrupted)
    judged = [part for part, evidence in coverage.evidence.items() if evidence.judged]
    shortfall = _why_inconclusive(case, findings)
    count = f"{coverage.examples} example{'s' * (coverage.examples != 1)}"
    return Report(
        case.name,
        "inconclusive" if shortfall else "pass",
        shortfall or f"{' and '.join(judged)} right on {count}",
        seed,
        coverage.examples,
        resolution={} if shortfall else {part: coverage.evidence[part].resolution for part in judged},
        tried=coverage.tried(),
        skipped=_skipped(case, coverage),
        notes=notes,
        interrupted=findings.interrupted,
    )


def failing_report(found: Counterexample, seed: int = 0, examples: int = 0) -> Report:
    summary = f"{found.failure.part}: {found.failure.message}"
    return Report(found.name, "fail", summary, seed, examples, found, notes=found.notes)


def report_of(name: str, failure: Failure) -> Report:
    """For a caller that brings its own example, and has judged it."""
    return failing_report(Counterexample(name, [failure]))


def raise_for(report: Report | None) -> None:
    """Raises if there is a counterexample, which the error carries beside the report."""
    __tracebackhide__ = True
    if report is not None and report.interrupted:
        raise KeyboardInterrupt
    if report is not None and report.counterexample:
        error = AssertionError(str(report))
        vars(error).update(report=report, counterexample=report.counterexample)
        raise error


def _advice(findings: Findings) -> list[str]:
    failure = findings.steps[-1]
    if failure.kind == "hang":
        shorter = f"the first failing example {findings.steps[0].message}, and smaller ones were given less time"
        return [shorter] * (failure.message != findings.steps[0].message) + ["if it is only slow, raise timeout="]
    if failure.kind == "raised" and any(trigger.kind == "layout" for trigger in findings.triggers):
        return ["if the kernel takes only some layouts, describe its inputs with layouts='C'"]
    if failure.part == "forward" and failure.kind == "wrote-input":
        return ["if the kernel works in place on purpose, say so with mutates="]
    if failure.part == "forward" and failure.kind == "dtype":
        return ["if that dtype is intended, declare it with out="]
    empty = [name for name, size in failure.example.domain.sizes.items() if not size and name.isidentifier()]
    if empty and failure.kind in ("raised", "bounds"):
        return [f"if an empty axis is not a valid input, say so with sizes={{{empty[0]!r}: range(1, 5000)}}"]
    return []


def _reference_notes(coverage: Coverage) -> list[str]:
    narrowest = " and ".join(sorted(coverage.reference_dtypes))
    return (
        [f"the reference computed in {narrowest}, not float64, so its own rounding was allowed for"]
        if narrowest
        else []
    )


def _why_inconclusive(case: Case, findings: Findings) -> str:
    coverage, evidence, wanted = findings.coverage, findings.coverage.evidence, findings.wanted
    if findings.interrupted:
        return f"interrupted after {coverage.examples} of {wanted} examples, none of which failed"
    if findings.stops:
        return findings.stops[0]
    if never_ran := coverage.refused_dtypes - coverage.dtypes:
        refusal = next(iter(coverage.refusals))
        names = ", ".join(sorted(never_ran))
        return f"{names} never ran; fix the kernel, or leave that out with dtype=. It was refused with:\n{refusal}"
    if coverage.examples < min(max(wanted // 10, 1), _LEAST_EXAMPLES):
        cause = f"; for most, {coverage.outside.most_common(1)[0][0]}" if coverage.outside else ""
        return f"only {coverage.examples} of {wanted} examples could be run{cause}"
    if not case.reference and not case.backward:
        return (
            "nothing raised or wrote out of place, but there is nothing to compare with; pass reference= or backward="
        )
    if not any(each.judged for each in evidence.values()):
        return "no gradient could be judged, and there is no reference= for the forward"
    if case.is_replay:  # It only asks whether one example still fails, however little that shows.
        return ""
    if case.backward and not evidence["backward"].judged and evidence["backward"].skipped:
        return f"no gradient could be judged: {evidence['backward'].skipped.most_common(1)[0][0]}"
    for part, each in evidence.items():
        if each.zeros_would_pass:
            fix = (
                "tighten rtol= and atol="
                if case.tolerance.is_given
                else "give a float64 reference=, or a range on which the result varies"
            )
            return f"a {part} of all zeros would have passed too; {fix}"
    return ""


def _skipped(case: Case, coverage: Coverage) -> list[str]:
    lines = [] if case.reference else ["forward: not compared, as there is no reference"]
    for part, evidence in coverage.evidence.items():
        lines += [f"{part}, in {count} of the examples: {reason}" for reason, count in sorted(evidence.skipped.items())]
    if coverage.without_gradient:
        lines.append(f"backward: no gradient was given for {', '.join(sorted(coverage.without_gradient))}")
    layouts = [f"layout {each}" for each in LAYOUTS if each in coverage.refused_layouts - coverage.layouts]
    if refused := layouts + sorted(coverage.refused):
        lines.append(f"not tried, as the kernel cannot take them: {'; '.join(refused)}")
    if coverage.outside:
        lines.append(
            f"{coverage.outside.total()} drawn examples were left out, as when {coverage.outside.most_common(1)[0][0]}"
        )
    return [*lines, *case.skipped]
