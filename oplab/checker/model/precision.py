"""How finely a dtype computes, and how much error the user allows."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from typing import Any

import ml_dtypes
import numpy as np

from oplab.types import is_float


@dataclass(frozen=True)
class Precision:
    """A floating-point format."""

    dtype: np.dtype
    epsilon: float
    """The spacing at 1."""
    tiny: float
    """The smallest normal number."""
    largest: float

    @staticmethod
    @cache
    def of(dtype: np.dtype) -> Precision:
        info = ml_dtypes.finfo(dtype)
        return Precision(dtype, float(info.eps), float(info.tiny), float(info.max))

    @staticmethod
    def coarsest(arrays: Iterable[np.ndarray]) -> Precision:
        """Among the float arrays; float64 if there are none."""
        found = [Precision.of(array.dtype) for array in arrays if is_float(array.dtype)]
        return max(found, key=lambda precision: precision.epsilon, default=FLOAT64)


FLOAT64 = Precision.of(np.dtype("float64"))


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
