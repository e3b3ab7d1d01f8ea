"""Records which call is running, and decides when it counts as a hang."""

from __future__ import annotations

import contextlib
import math
import time
import warnings
from collections.abc import Callable, Iterator
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from oplab.checker.backends.errors import is_oplabs, is_sticky, is_the_machines
from oplab.checker.model.failure import Fault, NotTried, Obstructed, OutOfTime
from oplab.workers.clock import Clock

T = TypeVar("T")

FIRST_CALL_SECONDS, LATER_CALL_SECONDS = 60.0, 30.0
"""With no `timeout=`, the least that a call gets. The first may have to set things up."""
MARGIN = 10
"""A call also gets this many times what earlier calls suggest, and the reference this many times the kernel's limit."""
_UNMEASURED_SECONDS_PER_ELEMENT = 1e-5
"""About what a loop in plain Python takes."""
_OVERHEAD = 20_000
"""What any call costs, in elements."""


class Stage(IntEnum):
    NONE = 0
    REFERENCE = 1
    VARIANT = 2
    """The kernel on other values, before the example."""
    FORWARD = 3
    BACKWARD = 4
    PROBE = 5
    """The kernel or its backward beside the example, for a judge."""


class Watch:
    def __init__(self, clock: Clock | None = None, on_call: Callable[[], None] = lambda: None) -> None:
        self.clock, self.on_call = clock or Clock(), on_call
        self.status = self.clock.status
        self.timeout: float | None = None
        self.deadline = math.inf
        """No call starts after it."""
        self.fastest = math.inf
        """The seconds of the kernel's fastest call, since this was last reset."""
        self.spoiled_by = ""
        """The reference's error that left the device of no further use, if there was one."""
        self.elements_run = 0
        """The input sizes of all calls and their overhead, added up: a measure of work that needs no clock."""
        self._largest: dict[Stage, tuple[int, float]] = {}
        """By stage: the size of the largest call, and the seconds that the latest of that size took."""

    def call(self, stage: Stage, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """A crash after a kernel's call is still that call's, as a stray write may show only later."""
        status, before = self.status, self.status.stage
        if time.monotonic() > self.deadline:
            raise OutOfTime
        self.elements_run += size + _OVERHEAD
        self.on_call()
        status.stage, status.size = stage, size
        self.clock.start(self._limit(stage, size))
        try:
            return function(*arguments)
        except Exception as error:
            first_line = str(error).strip().partition("\n")[0]
            if is_sticky(error):
                status.is_spoiled, self.spoiled_by = True, first_line if stage is Stage.REFERENCE else ""
            elif not isinstance(error, Fault | NotTried) and (is_the_machines(error) or is_oplabs(error)):
                who = "the machine refused" if is_the_machines(error) else "oplab itself failed"
                raise Obstructed(f"{who}, with {type(error).__name__}: {first_line}") from error
            raise
        finally:
            seconds = self.clock.stop()
            if stage is Stage.FORWARD:
                self.fastest = min(self.fastest, seconds)
            if size >= self._largest.get(stage, (0,))[0]:
                self._largest[stage] = max(size, 1), seconds
            if stage is Stage.REFERENCE:
                status.stage = before
            elif seconds > status.slowest:
                status.slowest = seconds

    def _limit(self, stage: Stage, size: int) -> float:
        if self.timeout is not None:
            return max(MARGIN * self.timeout, LATER_CALL_SECONDS) if stage is Stage.REFERENCE else self.timeout
        least = LATER_CALL_SECONDS if stage in self._largest else FIRST_CALL_SECONDS
        largest, seconds = self._largest.get(stage, (1, _UNMEASURED_SECONDS_PER_ELEMENT))
        limit = max(least, MARGIN * seconds * size / largest, MARGIN * self.status.slowest)
        return limit * MARGIN if stage is Stage.REFERENCE else limit


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Overflow and the like are what is being looked for, so they are findings here, not warnings."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield
