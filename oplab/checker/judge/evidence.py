"""What the passing examples of a check were worth."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from oplab.checker.model.constants import SAMPLE
from oplab.checker.model.margins import Margin

_ENOUGH = 3
_PERSISTENCE = 30
_TELLING = 256
"""Elements that make a picture worth looking at."""
_MOST_MARGINS = 4


@dataclass
class Measured:
    """The finest resolution among some examples."""

    resolution: float = math.inf
    limit: float = 1.0
    """From where on it would be coarse, in that example's arithmetic."""
    count: int = 0

    @property
    def is_coarse(self) -> bool:
        return self.count > 0 and self.resolution > self.limit

    @property
    def is_settled(self) -> bool:
        return self.count >= (_PERSISTENCE if self.is_coarse else _ENOUGH)

    def add(self, other: Measured) -> None:
        if other.count and (not self.count or other._rank < self._rank):
            self.resolution, self.limit = other.resolution, other.limit
        self.count += other.count

    @property
    def _rank(self) -> tuple[bool, float]:
        return self.is_coarse, self.resolution


@dataclass
class Evidence:
    """For one part: the forward, the backward or the second derivative."""

    matters: bool = True
    """False for the trials of shrinking and explaining, which need not measure anything."""
    judged: int = 0
    skipped: Counter[str] = field(default_factory=Counter)
    models: set[str] = field(default_factory=set)
    """How rounding was measured: `steps`, `opaque` or `differences`."""
    ordinary: Measured = field(default_factory=Measured)
    others: Measured = field(default_factory=Measured)
    """They count only if no ordinary example gave anything but zeros."""
    was_far: bool = False
    """Whether a result that passed was further from the reference than a fine resolution would allow."""
    reached: float = 0.0
    """The largest share of its allowance that an error took, where a resolution was measured."""
    is_ordinary: bool = True
    """Of the example being judged."""
    margins: list[Margin] = field(default_factory=list)
    """Of one example: those of its results that came nearest to failing."""
    margins_size: int = 0
    """The number of elements in that example's results."""

    @property
    def measured(self) -> Measured:
        return self.ordinary if self.ordinary.count else self.others

    @property
    def wants_resolution(self) -> bool:
        """Measuring it costs several runs, so stop once a few examples agree that it is fine."""
        if self.is_ordinary:
            return self.matters and not self.ordinary.is_settled
        return self.matters and not self.ordinary.count and not self.others.is_settled

    def wants_margins(self, size: int) -> bool:
        """The examples that settle the resolution are often tiny, so one larger one is measured for its picture."""
        return self.matters and self.is_ordinary and self.margins_size < _TELLING <= size <= SAMPLE

    def keeps_margins(self, size: int) -> bool:
        return self.is_ordinary and self.margins_size < min(size, _TELLING)

    def record_margins(self, margins: list[Margin], size: int) -> None:
        nearest = sorted(range(len(margins)), key=lambda at: -margins[at]["worst"])[:_MOST_MARGINS]
        self.margins, self.margins_size = [margins[at] for at in sorted(nearest)], size

    def record_resolution(self, resolution: float, limit: float, is_measured: bool = True) -> None:
        (self.ordinary if self.is_ordinary and is_measured else self.others).add(Measured(resolution, limit, 1))

    def continued(self) -> Evidence:
        """An empty one, which measures nothing that this one has settled."""
        ordinary, others = Measured(**vars(self.ordinary)), Measured(**vars(self.others))
        return Evidence(ordinary=ordinary, others=others, margins_size=self.margins_size)

    def as_data(self) -> dict[str, Any]:
        measured = {"ordinary": vars(self.ordinary), "others": vars(self.others)}
        return {
            "judged": self.judged,
            "skipped": self.skipped,
            "models": sorted(self.models),
            "was_far": self.was_far,
            "margins": self.margins,
            "margins_size": self.margins_size,
        } | measured

    def absorb(self, other: Mapping[str, Any]) -> None:
        self.judged += other["judged"]
        self.skipped.update(other["skipped"])
        self.models.update(other["models"])
        self.was_far |= other["was_far"]
        if other.get("margins") and self.keeps_margins(other["margins_size"]):
            self.record_margins(other["margins"], other["margins_size"])
        for name in ("ordinary", "others"):
            own, theirs = getattr(self, name), Measured(**other[name])
            count = max(own.count, theirs.count)  # Theirs may have continued from ours.
            own.add(theirs)
            own.count = count
