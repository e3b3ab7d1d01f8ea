"""Rounding at random: the errors of a float format, on a grid that is stretched anew each time."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from oplab.checker.model.constants import AMPLIFICATION
from oplab.checker.model.precision import FLOAT16, FLOAT32, FLOAT64, Arithmetic, Precision


class Rounding:
    """Values are arrays of the namespace `xp`, or Python floats."""

    def __init__(self, arithmetic: Arithmetic, rng: np.random.Generator, largest: float | None = None) -> None:
        """A step overflows past `largest`: by default where float32 does, as 16-bit kernels compute in that."""
        self.arithmetic, self.rng, self.xp = arithmetic, rng, np
        self.largest = largest or (FLOAT64 if arithmetic.sums == FLOAT64 else FLOAT32).largest
        self.coarsest = FLOAT64
        """The precision that the reference itself computed in."""

    def mover(self, epsilon: float, keeps_ties: bool) -> Callable[[Any], Any]:
        """Moves the operands of one opaque operation by an ulp: each element by itself, or equal ones alike."""
        stretch = self._stretch()
        return lambda x: self._rounded(x, epsilon, stretch) if keeps_ties else self._jittered(x, epsilon)

    def _stretch(self) -> float:
        """Clear of a power of two, near which values on the real grid would all be off to one side."""
        return 0.55 + 0.4 * self.rng.random()

    def _common_factor(self, epsilon: float) -> float:
        return 1 + AMPLIFICATION * epsilon * (self.rng.random() - 0.5)

    def _rounded(self, x: Any, epsilon: float, stretch: float) -> Any:
        """`x` with the error of a float format whose grid is stretched. As in a real one, equal values stay equal."""
        if type(x) is float:
            return float(x + _rounding_error(np, np.float64(x), epsilon, stretch))
        xp = self.xp
        if x.dtype == xp.float64:
            return x + _rounding_error(xp, x, epsilon, stretch)
        if self._is_complex(x):
            return self._jittered(x, epsilon)
        wide = xp.astype(x, xp.float64)
        return xp.astype(wide + _rounding_error(xp, wide, max(epsilon, self._precision(x).epsilon), stretch), x.dtype)

    def _jittered(self, x: Any, epsilon: float) -> Any:
        shares = self.rng.random(x.shape) - 0.5
        if self._is_complex(x):
            shares = shares + 1j * (self.rng.random(x.shape) - 0.5)
        factors = 1 + np.asarray(shares) * (AMPLIFICATION * max(epsilon, self._precision(x).epsilon))
        return self.xp.astype(x * self.xp.asarray(factors, device=x.device), x.dtype)

    def _stored(self, result: Any, epsilon: float) -> Any:
        """Rounded, and then as far out of range as it would be."""
        if not self._rounds(result) or not count_of(result):
            return result
        xp, own, steps = self.xp, self._precision(result), self.arithmetic.steps
        if own.epsilon > self.coarsest.epsilon:
            self.coarsest = own
        if epsilon or own != FLOAT64:
            result = self._rounded(result, epsilon, self._stretch())
        size = abs(result)
        if not float(size.max()) <= self.largest:
            result = xp.where(size > self.largest, result * math.inf, result)
        if float(size.min()) < steps.tiny and not self._is_complex(result):
            result = xp.where(size < steps.tiny, self._underflowed(result), result)
        return result

    def _underflowed(self, x: Any) -> Any:
        """What vanishes may take either sign, as a zero falls on either side of a kink."""
        steps, gone = self.arithmetic.steps, abs(x) * float(self.rng.integers(-1, 2))
        if steps != FLOAT16:
            return gone
        spacing = steps.underflow * 2 * self._stretch()
        rounded = self.xp.round(x / spacing) * spacing
        return self.xp.where(rounded == 0, gone, x + (rounded - x) * (AMPLIFICATION / 2))

    def _past_float64(self, result: Any, operands: list[Any]) -> Any:
        """Where float64 itself overflowed or underflowed, the reference does not know the result."""
        xp = self.xp
        if not self._rounds(result) or not count_of(result):
            return result
        size = abs(result)
        if float(size.min()) > 0 and float(size.max()) < math.inf:
            return result
        is_ordinary: Any = True
        for x in operands:
            is_ordinary = is_ordinary & (x != 0) & (abs(x) < math.inf)
        result = xp.where(is_ordinary & (size == math.inf), math.nan, result)
        return xp.where(is_ordinary & (size == 0), FLOAT64.tiny, result) if result.dtype == xp.float64 else result

    # Small questions about arrays

    def _rounds(self, value: Any) -> bool:
        return hasattr(value, "dtype") and _precision_of(value.dtype) is not None

    def _is_complex(self, value: Any) -> bool:
        return type(value) is not float and value.dtype in (self.xp.complex128, self.xp.complex64)

    def _is_finite(self, x: Any) -> bool:
        return bool(self.xp.isfinite(x).all())

    def _precision(self, x: Any) -> Precision:
        return (type(x) is not float and _precision_of(x.dtype)) or FLOAT64


@cache
def _precision_of(dtype: Any) -> Precision | None:
    """Of a dtype of NumPy or PyTorch, if it rounds."""
    name = str(dtype).removeprefix("torch.")
    return Precision.of(np.dtype(name)) if "float" in name or "complex" in name else None


def count_of(x: Any) -> int:
    return math.prod(getattr(x, "shape", ()))


def _rounding_error(xp: Any, x: Any, epsilon: float, stretch: float) -> Any:
    """Amplified. By Veltkamp's splitting: adding a large multiple of a number drops its low bits."""
    epsilon = max(epsilon, 2 * FLOAT64.epsilon)  # A float64 reference rounds as much as its kernel does.
    scaled = x * stretch
    large = scaled * (epsilon / FLOAT64.epsilon)
    error = (((large + scaled) - large) - scaled) * (AMPLIFICATION / stretch)
    return error if math.isfinite(float(error.sum())) else xp.where(xp.isfinite(error), error, 0.0)
