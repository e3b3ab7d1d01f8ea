"""Verdicts on one concrete call, for callers that bring their own examples: goldens, and Caffe2's asserts."""

from __future__ import annotations

import warnings
from typing import Any

import numpy as np

from oplab.checker.counterexample import Counterexample
from oplab.checker.failure import Failure, Fault, format_index, format_pair, unravel
from oplab.checker.report import Report
from oplab.checker.request import Request
from oplab.checker.running import failing_report, searching
from oplab.checker.targets import jobs_for
from oplab.types import TensorType, is_float


def judge_example(request: Request) -> tuple[Failure | None, bool]:
    """`check` of one `Example`, with no resolution measured: the failure, and whether a gradient was judged."""
    (job,) = jobs_for(request)
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"), searching(job, request, 0) as search:
        for evidence in search.coverage.evidence.values():
            evidence.matters = False
        outcome = search.bench.run(request.inputs, counts=True)
    return outcome if isinstance(outcome, Failure) else None, search.coverage.evidence["backward"].judged > 0


def difference(
    label: str, got: np.ndarray, expected: np.ndarray, rtol: float, atol: float, source: str, **details: Any
) -> Fault | None:
    """How `got` differs from what `source` has, if it does. NaN equals NaN, and only floats have a tolerance."""
    details |= {"label": label, "got": got}
    if got.shape != expected.shape or (got.size and (got.dtype.kind == "S") != (expected.dtype.kind == "S")):
        kind = "shape" if got.shape != expected.shape else "dtype"
        return Fault(kind, f"{label} is {TensorType.of(got)} where {source} has {TensorType.of(expected)}", **details)
    if not got.size:
        return None
    if is_float(got.dtype) or is_float(expected.dtype):
        wide, wanted = got.astype(np.float64), expected.astype(np.float64)
        wrong = np.asarray(~np.isclose(wide, wanted, rtol, atol, equal_nan=True))
        with np.errstate(all="ignore"):
            index = unravel(np.where(wrong, abs(wide - wanted), 0).argmax(), got.shape)
    else:
        wrong = np.asarray(got != expected)
        index = unravel(wrong.argmax(), got.shape)
    if not wrong.any():
        return None
    have, want = format_pair(got[index], expected[index])
    message = f"{label}{format_index(index)} is {have} where {source} has {want} (rtol {rtol:g}, atol {atol:g})"
    return Fault("value", message, expected=expected, wrong=wrong, index=index, **details)


def report_of(name: str, failure: Failure) -> Report:
    return failing_report(Counterexample(name, [failure]), 0, 0)


def raise_for(report: Report | None) -> None:
    """Raises if there is a counterexample, which the error carries beside the report."""
    __tracebackhide__ = True
    if report is not None and report.interrupted:
        raise KeyboardInterrupt
    if report is not None and report.counterexample:
        error = AssertionError(str(report))
        vars(error).update(report=report, counterexample=report.counterexample)
        raise error
