"""From what a search found to a report. A pass needs evidence."""

from __future__ import annotations

from oplab.checker.coverage import Coverage
from oplab.checker.report import Report
from oplab.checker.search import Findings
from oplab.checker.subject import Subject
from oplab.inputs.arrays import LAYOUTS

_LEAST_EXAMPLES = 20


def passing_report(subject: Subject, findings: Findings, seed: int, wanted: int, is_replay: bool) -> Report:
    """The report when nothing failed. A replay only asks whether one example still fails, however little it shows."""
    coverage = findings.coverage
    judged = [part for part, evidence in coverage.evidence.items() if evidence.judged]
    doubt = _doubt(subject, findings, wanted, is_replay)
    count = f"{coverage.examples} example{'s' * (coverage.examples != 1)}"
    return Report(
        subject.name,
        "inconclusive" if doubt else "pass",
        doubt or f"{' and '.join(judged)} right on {count}",
        seed,
        coverage.examples,
        resolution={} if doubt else {part: coverage.evidence[part].resolution for part in judged},
        tried=coverage.tried(),
        skipped=_skipped(subject, coverage),
        notes=[*subject.notes, *findings.notes, *reference_notes(coverage)],
        interrupted=findings.interrupted,
    )


def reference_notes(coverage: Coverage) -> list[str]:
    narrowest = " and ".join(sorted(coverage.reference_dtypes))
    return (
        [f"the reference computed in {narrowest}, not float64, so its own rounding was allowed for"]
        if narrowest
        else []
    )


def _doubt(subject: Subject, findings: Findings, wanted: int, is_replay: bool) -> str:
    coverage, evidence = findings.coverage, findings.coverage.evidence
    if findings.interrupted:
        return f"interrupted after {coverage.examples} of {wanted} examples, none of which failed"
    if never_ran := coverage.refused_dtypes - coverage.dtypes:
        refusal = next(iter(coverage.refusals))
        names = ", ".join(sorted(never_ran))
        return f"{names} never ran; fix the kernel, or leave that out with dtype=. It was refused with:\n{refusal}"
    if coverage.examples < min(max(wanted // 10, 1), _LEAST_EXAMPLES):
        cause = f"; for most, {coverage.outside.most_common(1)[0][0]}" if coverage.outside else ""
        return f"only {coverage.examples} of {wanted} examples could be run{cause}"
    if not subject.reference and not subject.backward:
        return (
            "nothing raised or wrote out of place, but there is nothing to compare with; pass reference= or backward="
        )
    if not any(each.judged for each in evidence.values()):
        return "no gradient could be judged, and there is no reference= for the forward"
    if is_replay:
        return ""
    if subject.backward and not evidence["backward"].judged and evidence["backward"].skipped:
        return f"no gradient could be judged: {evidence['backward'].skipped.most_common(1)[0][0]}"
    for part, each in evidence.items():
        if each.zeros_would_pass:
            fix = (
                "tighten rtol= and atol="
                if subject.has_own_tolerance
                else "give a float64 reference=, or a range on which the result varies"
            )
            return f"a {part} of all zeros would have passed too; {fix}"
    return ""


def _skipped(subject: Subject, coverage: Coverage) -> list[str]:
    lines = [] if subject.reference else ["forward: not compared, as there is no reference"]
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
    return [*lines, *subject.skipped]
