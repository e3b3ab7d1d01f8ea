"""The one rule for comparing two arrays: an element is wrong if it is further off than its allowance.

NaN equals NaN, an infinity equals only itself, and what is not a float must be equal.
"""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.model.failure import Fault, format_index, format_pair, unravel
from oplab.checker.model.precision import Precision, Tolerance
from oplab.types import TensorType, is_float, is_inexact


def magnitude(array: np.ndarray) -> float:
    """The largest finite absolute value."""
    if not array.size or not is_inexact(array.dtype):
        return 0.0
    if not is_float(array.dtype):
        array = abs(widened(array))
    largest = max(float(array.max()), -float(array.min()))
    return largest if largest < np.inf else float(abs(array).max(where=np.isfinite(array), initial=0))


def widened(array: Any) -> np.ndarray:
    return np.asarray(array, np.complex128 if array.dtype.kind == "c" else np.float64)


@np.errstate(invalid="ignore", over="ignore")
def distance(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """`|first - second|` in float64: 0 where both are the same inf or NaN, and inf where only one is."""
    if not is_inexact(first.dtype) and not is_inexact(second.dtype):
        if first.dtype.kind not in "iub" or second.dtype.kind not in "iub":
            return np.where(first == second, 0.0, np.inf)
        return np.where(first == second, 0.0, np.maximum(abs(widened(first) - widened(second)), 1))
    first, second = widened(first), widened(second)
    gap = np.asarray(abs(first - second))
    if np.isnan(gap.max(initial=0)):
        same = (first == second) | (np.isnan(first) & np.isnan(second))
        np.copyto(gap, np.where(same, 0.0, np.inf), where=np.isnan(gap))
    return gap


def errors_of(got: np.ndarray, expected: np.ndarray, dtype: np.dtype | None = None) -> np.ndarray:
    """The distance, where what `dtype` overflows to is as near as it gets to anything past its largest number."""
    errors, dtype = distance(got, expected), dtype or got.dtype
    if (
        not is_inexact(dtype)
        or not errors.max(initial=0) > (precision := Precision.of(dtype)).largest * precision.epsilon
    ):
        return errors
    got, expected = widened(got), widened(expected)
    is_alike = True if got.dtype.kind == "c" else np.sign(got) == np.sign(expected)
    overflowed = np.isinf(got) & is_alike
    if not precision.has_infinity:  # Libraries saturate, or give NaN.
        overflowed = np.isnan(got) | ((abs(got) >= precision.largest) & is_alike)
    short_of_it = np.maximum(precision.largest - abs(expected), 0)
    return np.where(overflowed & (abs(expected) > precision.largest / 2), np.minimum(short_of_it, errors), errors)


@dataclass(frozen=True)
class Mismatch:
    got: np.ndarray
    expected: np.ndarray
    wrong: np.ndarray
    index: tuple[int, ...]
    """The element that is most times its allowance off."""
    severity: float

    @classmethod
    def find(cls, got: np.ndarray, expected: np.ndarray, allowance: Any) -> Mismatch | None:
        errors = distance(got, expected)
        wrong = np.asarray(errors > allowance)
        return cls.at(got, expected, wrong, errors, allowance) if wrong.any() else None

    @classmethod
    def at(cls, got: np.ndarray, expected: np.ndarray, wrong: np.ndarray, errors: Any, allowance: Any) -> Mismatch:
        with np.errstate(divide="ignore", invalid="ignore"):
            excess = np.where(wrong, np.divide(errors, allowance), 0)
        index = unravel(excess.argmax(), got.shape)
        return cls(got, expected, wrong, index, float(excess[index]))

    @property
    def values(self) -> tuple[str, str]:
        """What the worst element is, and what it should be."""
        return format_pair(self.got[self.index], self.expected[self.index])

    def fault(self, label: str, message: str, kind: str = "value", **details: Any) -> Fault:
        return Fault(kind, message, label=label, **vars(self) | details)


def between_runs(precision: Precision, scale: float) -> float:
    """The allowance for two runs of one kernel. With no measure of its rounding, only a gross difference counts."""
    return math.sqrt(precision.epsilon) * scale


def difference(
    label: str, got: np.ndarray, expected: np.ndarray, tolerance: Tolerance, source: str, **details: Any
) -> Fault | None:
    """How `got` differs from what `source` has, if it does."""
    if got.shape != expected.shape or (got.size and (got.dtype.kind == "S") != (expected.dtype.kind == "S")):
        kind = "shape" if got.shape != expected.shape else "dtype"
        message = f"{label} is {TensorType.of(got)} where {source} has {TensorType.of(expected)}"
        return Fault(kind, message, label=label, got=got, **details)
    if not got.size:
        return None
    is_exact = not (is_inexact(got.dtype) or is_inexact(expected.dtype))
    allowance = 0.0 if is_exact else np.nan_to_num(tolerance.at(widened(expected)), posinf=0)
    if (mismatch := Mismatch.find(got, expected, allowance)) is None:
        return None
    have, want = mismatch.values
    limits = f"rtol {tolerance.rtol or 0:g}, atol {tolerance.atol or 0:g}"
    message = f"{label}{format_index(mismatch.index)} is {have} where {source} has {want} ({limits})"
    return mismatch.fault(label, message, **details)
