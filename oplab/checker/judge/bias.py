"""The test for a common error: a factor of 1.01 is invisible in one bfloat16 element, and plain in a thousand."""

from __future__ import annotations

import numpy as np

from oplab.checker.judge.comparison import widened
from oplab.checker.model.constants import COMMON_MARGIN, UNUSUAL_SHARE

SLOPE, OFFSET = 0, 1


class Bias:
    """Fits a slope and an offset to the errors of one array, each element weighed by its allowance."""

    def __init__(self, expected: np.ndarray, fixed: np.ndarray, spread: np.ndarray, judged: np.ndarray) -> None:
        # Where the noise is as large as the value, errors no longer average out.
        self.judged = np.flatnonzero(judged & np.isfinite(expected) & (spread < abs(expected)))
        # What elements in a tail may have in common would hide what the others may not.
        shares = fixed.reshape(-1)[self.judged] / abs(self._picked(expected))
        if shares.size:
            self.judged = self.judged[shares <= UNUSUAL_SHARE * np.partition(shares, at := shares.size // 4)[at]]
        fixed, spread = fixed.reshape(-1)[self.judged], spread.reshape(-1)[self.judged]
        self.expected, self.allowed = self._picked(expected), fixed + spread
        self.patterns = np.stack([self.expected / self.allowed, np.ones(self.judged.size)])
        self.fixed = abs(self.patterns) @ (fixed / self.allowed)
        self.noise = np.sqrt(abs(self.patterns) ** 2 @ (spread / self.allowed) ** 2)
        """What independent errors add up to. Runs raise it, where elements share a rounded value."""

    def _picked(self, array: np.ndarray) -> np.ndarray:
        return widened(array.reshape(-1)[self.judged])

    def of(self, result: np.ndarray) -> np.ndarray:
        shares = np.nan_to_num((self._picked(result) - self.expected) / self.allowed, posinf=0, neginf=0)
        return np.asarray(self.patterns.conj() @ (shares / np.maximum(abs(shares) / 2, 1)))

    def add_run(self, result: np.ndarray) -> None:
        self.noise = np.maximum(self.noise, COMMON_MARGIN * abs(self.of(result)))

    @property
    def limits(self) -> np.ndarray:
        return np.asarray(np.hypot(self.fixed, self.noise))

    @property
    def units(self) -> np.ndarray:
        """What `of` gives for a slope of 1, and for an offset of 1."""
        return np.array([np.sum(abs(self.patterns[SLOPE]) ** 2), np.sum(1 / self.allowed)])
