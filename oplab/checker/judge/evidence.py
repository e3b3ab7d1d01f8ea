"""What the passing examples of a check were worth."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

_ENOUGH = 6
_PERSISTENCE = 60
_FINE = 1e-3


@dataclass
class Evidence:
    """For one part: the forward or the backward."""

    matters: bool = True
    """False for the trials of shrinking and explaining, which need not measure anything."""
    judged: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    nonzero: bool = False
    """Whether the right result was ever anything but zeros."""
    resolution: float = math.inf
    measured: int = 0

    @property
    def wants_resolution(self) -> bool:
        """Measuring it costs the full tolerance, so stop once a few examples agree that it is fine."""
        unsettled = self.resolution >= 1 or (self.resolution > _FINE and self.measured < _PERSISTENCE)
        return self.matters and (self.measured < _ENOUGH or unsettled)

    def record_resolution(self, resolution: float) -> None:
        self.measured += 1
        self.resolution = min(self.resolution, resolution)

    def absorb(self, other: Mapping[str, Any]) -> None:
        self.judged += other["judged"]
        self.skipped.update(other["skipped"])
        self.nonzero |= other["nonzero"]
        self.resolution = min(self.resolution, other["resolution"])

    def measure_sparingly(self) -> None:
        """From now on, only as much as it takes to show that zeros would not pass."""
        self.measured = max(self.measured, _PERSISTENCE)

    @property
    def zeros_would_pass(self) -> bool:
        return self.nonzero and self.resolution >= 1
