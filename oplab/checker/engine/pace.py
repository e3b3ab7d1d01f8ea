"""How large a drawn example may be, by what the kernel's calls have cost."""

from __future__ import annotations

import math

from oplab.checker.backends.protocol import Launches
from oplab.checker.execute.watch import Watch

_CALL_SECONDS = 0.25
_SHARE_OF_BUDGET = 1 / 50
_SLOW = 1 / 8
"""Calls under this share of the limit say nothing, so that a fast kernel's examples never depend on the clock."""
_DRAWN_ACCESSES, _MOST_ACCESSES, _ALL_ACCESSES = 120, 20_000, 60_000
"""Loads and stores in Triton's interpreter: for one call on a drawn example, for any call, and for a whole search."""


class Pace:
    def __init__(self, watch: Watch, launches: Launches | None) -> None:
        self.watch, self.launches = watch, launches
        self.call_seconds = _CALL_SECONDS
        self.most_elements = math.inf
        self._overhead = math.inf

    def keep_to(self, deadline: float, budget: float | None = None) -> None:
        """`budget` is all the time that the search has."""
        self.watch.deadline = deadline
        if self.launches:
            self.launches.deadline = deadline
        if budget is not None:
            self.call_seconds = min(_CALL_SECONDS, budget * _SHARE_OF_BUDGET)

    def start(self, may_be_cut: bool) -> None:
        self.watch.fastest = math.inf
        if self.launches:
            is_spent = self.launches.accesses > _ALL_ACCESSES
            self.launches.most_accesses = _DRAWN_ACCESSES if may_be_cut or is_spent else _MOST_ACCESSES

    def finish(self, size: int) -> None:
        seconds, self._overhead = self.watch.fastest, min(self._overhead, self.watch.fastest)
        if self.launches:
            self.launches.most_accesses = math.inf
        is_counted = self.launches is not None and self.launches.is_interpreted
        if not is_counted and _SLOW * self.call_seconds < seconds - self._overhead < math.inf:
            affordable = size * self.call_seconds / (seconds - self._overhead)
            self.most_elements = 2 ** max(math.floor(math.log2(max(affordable, 1))), 4)
