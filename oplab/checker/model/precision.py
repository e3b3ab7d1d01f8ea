"""How finely a dtype computes, and how much error the user allows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from oplab.checker.model.constants import NARROW_ULPS, WIDE_ULPS
from oplab.types import BFLOAT16, is_inexact


@dataclass(frozen=True)
class Precision:
    """A floating-point format. A complex dtype has that of its parts."""

    name: str
    epsilon: float
    """The spacing at 1."""
    tiny: float
    """The smallest normal number."""
    largest: float
    has_infinity: bool = True

    @staticmethod
    @cache
    def of(dtype: np.dtype) -> Precision:
        info = ml_dtypes.finfo(dtype)
        has_infinity = bool(np.isinf(np.array(np.inf).astype(dtype)))
        return Precision(str(info.dtype), float(info.eps), float(info.tiny), float(info.max), has_infinity)

    @staticmethod
    def coarsest(arrays: Iterable[np.ndarray]) -> Precision:
        """Among the arrays that round; float64 if there are none."""
        return _coarsest(Precision.of(array.dtype) for array in arrays if is_inexact(array.dtype))

    @property
    def is_storage_only(self) -> bool:
        """Nothing computes in 8 bits."""
        return self.epsilon > Precision.of(BFLOAT16).epsilon

    @property
    def usual_error(self) -> float:
        """The relative error that a few operations in it leave."""
        return self.epsilon * (WIDE_ULPS if self.epsilon <= FLOAT32.epsilon else NARROW_ULPS)

    @property
    def underflow(self) -> float:
        """The spacing at zero. With an exponent of 8 bits or more, hardware may flush subnormal numbers."""
        return self.tiny if self.tiny <= FLOAT32.tiny else self.tiny * self.epsilon


def _coarsest(precisions: Iterable[Precision]) -> Precision:
    return max([*precisions, FLOAT64], key=lambda precision: precision.epsilon)


FLOAT64, FLOAT32, FLOAT16 = (Precision.of(np.dtype(name)) for name in ("float64", "float32", "float16"))
TF32 = replace(FLOAT32, name="tf32", epsilon=FLOAT16.epsilon)


@dataclass(frozen=True)
class Arithmetic:
    """How a sound kernel may compute. A field that is float64 says nothing."""

    steps: Precision = FLOAT64
    """What the result of each operation is rounded to."""
    sums: Precision = FLOAT64
    """What sums are accumulated in, and functions evaluated in."""
    matmul: Precision = FLOAT64
    """What the operands of a matrix product are cut to."""
    convolution: Precision = FLOAT64

    def on(self, arrays: Iterable[np.ndarray]) -> Arithmetic:
        """This, or what the dtypes of a call's inputs and outputs imply, whichever is coarser."""
        found = (Precision.of(array.dtype) for array in arrays if is_inexact(array.dtype))
        steps = _coarsest([self.steps, *(FLOAT32 if each.is_storage_only else each for each in found)])
        if steps == FLOAT64:
            return Arithmetic(steps, self.sums)  # tensor cores leave float64 alone
        return replace(self, steps=steps, sums=_coarsest([self.sums, FLOAT32]))

    def with_coarser(self, other: Arithmetic) -> Arithmetic:
        return Arithmetic(*map(_coarsest, zip(vars(self).values(), vars(other).values(), strict=True)))

    @property
    def epsilon(self) -> float:
        """Of its coarsest part."""
        return _coarsest(vars(self).values()).epsilon


DECLARED = {
    "tf32": Arithmetic(matmul=TF32, convolution=TF32),
    "float16": Arithmetic(FLOAT16, FLOAT16),
    "bfloat16": Arithmetic(Precision.of(BFLOAT16), Precision.of(BFLOAT16)),
}
"""What `precision=` may say, from the finest."""


@dataclass(frozen=True)
class Tolerance:
    """`rtol=` and `atol=`. If neither is given, the judges allow what rounding explains."""

    rtol: float | None = None
    atol: float | None = None

    @property
    def is_given(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def at(self, expected: Any) -> Any:
        return (self.atol or 0.0) + (self.rtol or 0.0) * abs(expected)
