"""What a report says of given arrays, apart from their variations."""

from __future__ import annotations

import math

from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.reduction import Findings
from oplab.checker.model.case import Case, Varied
from oplab.checker.model.domain import Role
from oplab.checker.model.structure import AS_GIVEN, CUMULATIVE, PROBABILITIES
from oplab.types import dtype_name

_ASPECTS = {"layout": "layouts", "size": "sizes"}
_FINER = {"values": "low= and high=", "layouts": "layouts=", "sizes": "sizes="}
_KEPT = {
    AS_GIVEN: "as given, and no longer",
    "distinct": "distinct",
    "sorted": "sorted",
    "lengths": "adding up to a size",
    CUMULATIVE: "cumulative",
    PROBABILITIES: "adding up to 1",
}


def yours(case: Case) -> str:
    return "your tensors" if case.calling and case.calling.framework == "torch" else "your arrays"


def counted(case: Case, coverage: Coverage) -> str:
    assert isinstance(case.inputs, Varied)
    count = coverage.examples - 1 if case.inputs.vary else 0
    return yours(case) + f" and {count} variation{'s' * (count != 1)}" * (count > 0)


def rows(case: Case, given: Coverage, coverage: Coverage) -> dict[str, str]:
    assert isinstance(case.inputs, Varied)
    example, vary = case.inputs.example, case.inputs.vary
    floats = [example.arrays[at] for at in example.float_positions] or example.arrays
    words = [", ".join(dict.fromkeys(dtype_name(each.dtype) for each in floats))]
    words[0] += f" on {case.calling.device}" if case.calling and case.calling.device else ""
    parts = [each for each in given.evidence.values() if each.measured.count]
    if parts and (resolution := max(each.measured.resolution for each in parts)) > 0:
        if not case.tolerance.is_given:
            reached = math.ceil(100 * max(each.reached for each in parts)) / 100
            words.append(f"within {reached:g} of the error that rounding explains" if reached else "no error")
        words.append(f"an error of {100 * resolution:.2g}% would have failed" if resolution < 1 else "zeros would pass")
    elif not parts:
        words.append("the result is all zeros" if case.reference else "not compared")
    found = {yours(case): "; ".join(filter(None, words))}
    if vary:
        found["also tried"] = f"{coverage.examples - 1} variations of {', '.join(vary)}, as below"
        if kept := [f"{role.name} {_KEPT[kind]}" for role in example.roles if (kind := _kind(role)) in _KEPT]:
            found["they keep"] = "; ".join(kept)
        found["to narrow them"] = f"vary={vary[:-1]!r}, or {', '.join(_FINER[each] for each in vary)}"
    return found


def _kind(role: Role) -> str:
    return AS_GIVEN if role.fixed else "lengths" if role.total and role.order == "any" else role.order


def origin(case: Case, findings: Findings) -> list[str]:
    """For a failure."""
    if not isinstance(case.inputs, Varied):
        return []
    if not findings.steps[0].example.is_variation:
        return [f"it fails on {yours(case)} as they are"]
    if findings.given is None:  # saved by an earlier run
        return []
    needed = {_ASPECTS.get(each.kind, "values") for each in findings.triggers} & {*case.inputs.vary}
    kept = tuple(each for each in case.inputs.vary if needed and each not in needed)
    finer = ", ".join(_FINER[each] for each in case.inputs.vary if each not in kept)
    return [f"{yours(case)} did not fail; if this variation of them is not valid, say vary={kept!r}, or give {finer}"]
