"""From what a search found to a report. A pass needs evidence."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oplab.checker.engine.backward import NO_GRADIENT
from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.reduction import Findings
from oplab.checker.execute.runner import INTERPRETED
from oplab.checker.generate.directed import LARGEST_REQUESTED
from oplab.checker.judge.comparison import widened
from oplab.checker.judge.evidence import Evidence
from oplab.checker.model.case import Case, Described, Varied
from oplab.checker.model.constants import LEAST_EXAMPLES
from oplab.checker.model.domain import Role
from oplab.checker.model.failure import Failure
from oplab.checker.model.margins import Margin
from oplab.checker.model.report import Counterexample, Report
from oplab.checker.report import given
from oplab.inputs.arrays import DEFAULT_BOUND, LAYOUTS

_IF_ON_PURPOSE = {
    "backward": "; if it has none on purpose, say order=0, or leave out backward=",
    "second derivative": "; if it has none on purpose, leave out order=2",
}
_NEEDED = {"forward": "reference=", "backward": "backward=", "second derivative": "order=2"}
_NOT_INTERPRETED = (
    "a GPU: Triton's interpreter shows no race between programs, TF32 product, compiler error or lack of shared memory"
)
_MODELS = {
    "steps": "noise after each step of the reference",
    "opaque": "moves of the inputs, as a part of the reference cannot be followed",
    "differences": "finite differences",
}


def report_on(case: Case, findings: Findings, seed: int) -> Report:
    coverage = findings.coverage
    notes = [*case.notes, *findings.notes, *_reference_notes(coverage)]
    if findings.steps:
        notes = [*given.origin(case, findings), *notes, *_advice(findings)]
        found = Counterexample(
            case.name, findings.steps, findings.triggers, findings.pattern, notes, seed=seed, _calling=case.calling
        )
        return replace(failing_report(found, seed, coverage.examples), interrupted=findings.interrupted)
    judged = [part for part, evidence in coverage.evidence.items() if evidence.judged]
    shortfall = _why_inconclusive(case, findings)
    count = f"{coverage.examples} example{'s' * (coverage.examples != 1)}"
    tried = coverage.tried() | _models(coverage)
    if isinstance(case.inputs, Varied) and findings.given and findings.given.examples:
        count, tried = given.counted(case, coverage), given.rows(case, findings.given, coverage) | tried
    if coverage.were_cut:
        notes.append("the kernel is slow, so the larger examples were cut down")
    return Report(
        case.name,
        "inconclusive" if shortfall else "pass",
        shortfall or f"{_listed(judged)} right on {count}",
        seed,
        coverage.examples,
        resolution={} if shortfall else {part: coverage.evidence[part].measured.resolution for part in judged},
        tried=tried,
        skipped=_skipped(case, coverage),
        notes=notes,
        interrupted=findings.interrupted,
        margins={} if shortfall else _margins(findings),
    )


def _margins(findings: Findings) -> dict[str, list[Margin]]:
    evidence = (findings.given or findings.coverage).evidence
    return {part: each.margins for part, each in evidence.items() if each.margins}


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), *words[-1:]]))


def _models(coverage: Coverage) -> dict[str, str]:
    parts = {model: [part for part, each in coverage.evidence.items() if model in each.models] for model in _MODELS}
    used = [f"{_listed(each)} by {_MODELS[model]}" for model, each in parts.items() if each]
    return {"rounding": "; ".join(used)} if used else {}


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
        return (
            []
            if failure.example.earlier
            else ["if that dtype is intended, declare it with out=, or as under autocast with precision="]
        )
    if any(
        _is_far_from_one(failure.example.arrays[at], failure.example.roles[at])
        for at in failure.example.float_positions
    ):
        return ["if values so far from 1 are not valid inputs, give both low= and high="]
    empty = [name for name, size in failure.example.domain.sizes.items() if not size and name.isidentifier()]
    if empty and failure.kind in ("raised", "bounds", "crash"):
        return ["if an empty array is not a valid input, say so with empty=False"]
    if failure.part == "backward" and failure.got is not None and failure.kind == "value" and not failure.got.any():
        return ["if the kernel is for inference only, say so with order=0"]
    return []


def _is_far_from_one(array: np.ndarray, role: Role) -> bool:
    sizes = abs(widened(array))[np.isfinite(array) & (array != 0)]
    is_open = math.isinf(role.high - role.low) and not role.guessed
    return is_open and bool(np.any((sizes > DEFAULT_BOUND) | (sizes < DEFAULT_BOUND**-2)))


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
    if obstacles := coverage.obstacles:
        return f"{obstacles.total()} of the examples could not be run: {obstacles.most_common(1)[0][0]}"
    if never_ran := coverage.refused_dtypes - coverage.dtypes:
        refusal = next(iter(coverage.refusals))
        names = ", ".join(sorted(never_ran))
        return f"{names} never ran; fix the kernel, or leave that out with dtype=. It was refused with:\n{refusal}"
    is_given = isinstance(case.inputs, Varied)
    if is_given and not (findings.given and findings.given.examples):
        reason = next(iter(findings.given.outside if findings.given else ()), "the time ran out")
        return f"{given.yours(case)} could not be judged: {reason}"
    if not is_given and coverage.examples < min(max(wanted // 10, 1), LEAST_EXAMPLES):
        cause = f"; for most, {coverage.outside.most_common(1)[0][0]}" if coverage.outside else ""
        return f"only {coverage.examples} of {wanted} examples could be run{cause}"
    if not case.reference and not case.backward:
        return (
            "nothing raised or wrote out of place, but there is nothing to compare with; pass reference= or backward="
        )
    if unchecked := _why_unchecked(case, coverage):
        return unchecked
    if case.is_saved and any(each.judged for each in evidence.values()):
        return ""
    for part, what in (("backward", "gradient"), ("second derivative", "second derivative")):
        if (reasons := +evidence[part].skipped) and not evidence[part].judged:
            reason = reasons.most_common(1)[0][0]
            return f"no {what} could be judged: {reason}" + _IF_ON_PURPOSE[part] * (reason == NO_GRADIENT)
    if not any(each.judged for each in evidence.values()):
        return "no gradient could be judged, and there is no reference= for the forward"
    if case.is_backward_given and coverage.filled and not evidence["backward"].judged:
        return "backward= was never judged, as no example had both a float input and a float output; leave it out"
    if case.second_order and not evidence["second derivative"].judged:
        return "no second derivative could be judged, though order=2 asks for it"
    if not coverage.filled and not case.is_replay:
        return "only empty examples ran; give sizes or arrays that have elements"
    if findings.unrun:
        return f"a size that was asked for never ran ({', '.join(findings.unrun[:3])}); {_why_unrun(case, findings)}"
    for part, each in evidence.items():
        # Of one given call it is enough that the result was in fact close.
        if each.measured.is_coarse and (each.was_far or not case.is_replay):
            return _too_coarse(case, part, each)
    return ""


def _why_unchecked(case: Case, coverage: Coverage) -> str:
    """A counterexample does not pass on the strength of a part that never failed."""
    if (part := case.failed_part) not in _NEEDED:
        return ""
    evidence = coverage.evidence[part]
    runs = {"forward": True, "backward": case.backward, "second derivative": case.second_order}[part]
    if runs and (evidence.judged or not case.failed_values):
        return ""
    if reasons := +evidence.skipped:
        return f"it was the {part} that failed, and that could not be judged: {reasons.most_common(1)[0][0]}"
    is_missing = not runs or (part == "forward" and not case.reference)
    fix = f"; pass {_NEEDED[part]}, as the check did" * is_missing
    return f"it was the {part} that failed, and that was not judged{fix}"


def _why_unrun(case: Case, findings: Findings) -> str:
    assert isinstance(case.inputs, Described)
    outside = findings.coverage.outside
    causes = [
        f"an example may have {LARGEST_REQUESTED * case.inputs.max_elements:,} elements at most",
        *(["the time ran out"] if findings.coverage.examples < findings.wanted else []),
        *([f"some were left out, as when {outside.most_common(1)[0][0]}"] if outside else []),
    ]
    return f"{', and '.join(causes)}; take it out of sizes=, or pass such arrays"


def _too_coarse(case: Case, part: str, evidence: Evidence) -> str:
    resolution = evidence.measured.resolution
    passes = "of all zeros" if resolution >= 1 else f"that is {100 * resolution:.2g}% off"
    if case.tolerance.is_given:
        fix = "tighten rtol= and atol="
    elif reasons := +evidence.skipped:
        fix = f"the function was {reasons.most_common(1)[0][0]}: give other inputs, or reference_backward="
    elif "differences" in evidence.models:
        fix = "give a float64 reference=, or a range on which the result varies"
    else:
        fix = "the reference's own steps lose that much in this dtype: give a stabler one, or inputs that cancel less"
    return f"a {part} {passes} would have passed too; {fix}"


def _skipped(case: Case, coverage: Coverage) -> list[str]:
    lines = [] if case.reference else ["forward: not compared, as there is no reference"]
    for part, evidence in coverage.evidence.items():
        lines += [
            f"{part}, in {count} of the examples: {reason}" for reason, count in sorted((+evidence.skipped).items())
        ]
    if coverage.without_gradient:
        lines.append(f"backward: no gradient was given for {', '.join(sorted(coverage.without_gradient))}")
    if coverage.detached:
        lines.append(f"backward: no gradient passes through {', '.join(sorted(coverage.detached))}")
    if INTERPRETED in coverage.guards:
        lines.append(_NOT_INTERPRETED)
    layouts = [f"layout {each}" for each in LAYOUTS if each in coverage.refused_layouts - coverage.layouts]
    if refused := layouts + sorted(coverage.refused):
        lines.append(f"not tried, as the kernel cannot take them: {'; '.join(refused)}")
    if coverage.outside and (coverage.examples or not isinstance(case.inputs, Varied)):
        drawn = "of the variations" if isinstance(case.inputs, Varied) else "drawn examples"
        lines.append(
            f"{coverage.outside.total()} {drawn} were left out, as when {coverage.outside.most_common(1)[0][0]}"
        )
    return [*lines, *case.skipped]
