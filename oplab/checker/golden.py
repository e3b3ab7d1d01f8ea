"""Goldens: results that were recorded once, and that later runs are held to."""

from __future__ import annotations

import os
from typing import Any

import numpy as np

from oplab.checker.counterexample import Counterexample
from oplab.checker.failure import Failure, Fault, format_index, format_pair, unravel
from oplab.checker.report import Report
from oplab.types import TensorType, is_float

RECORD_VARIABLE = "OPLAB_RECORD_GOLDENS"


def is_recording() -> bool:
    return os.environ.get(RECORD_VARIABLE) == "1"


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


def failing_report(name: str, failure: Failure) -> Report:
    return Report(name, "fail", f"{failure.part}: {failure.message}", 0, 0, Counterexample(name, [failure]))
