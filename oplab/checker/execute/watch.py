"""Says which call is running and when it counts as a hang, in memory that another process can read after a crash."""

from __future__ import annotations

import contextlib
import ctypes
import re
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterable, Iterator
from enum import IntEnum
from typing import Any, TypeVar

import numpy as np

from oplab.checker.backends.walk import is_installed

T = TypeVar("T")

FIRST_CALL_SECONDS, LATER_CALL_SECONDS = 60.0, 30.0
"""With no `timeout=`, the least that a call gets. The first may have to set things up."""
MARGIN = 10
"""A call also gets this many times what earlier calls suggest, and the reference this many times the kernel's limit."""
_UNMEASURED_SECONDS_PER_ELEMENT = 1e-5
"""About what a loop in plain Python takes."""
_COMPILING_SECONDS = 900.0
_AFTER_COMPILING_SECONDS = 2.0
"""Loading a library holds the interpreter's lock, so it cannot be seen while it lasts."""
_SAMPLE_SECONDS = 0.05
_COMPILERS = re.compile(r"compiler(_lock)?\.py$|(convert_frame|compile_fx|codecache|cpp_extension|mlir|nvvm)\.py$")


class Stage(IntEnum):
    NONE = 0
    REFERENCE = 1
    VARIANT = 2
    """The kernel on other values, before the example."""
    FORWARD = 3
    BACKWARD = 4
    PROBE = 5
    """The kernel or its backward beside the example, for a judge."""


class Status(ctypes.Structure):
    _fields_ = (
        ("example", ctypes.c_int64),  # the number of the proposal
        ("size", ctypes.c_int64),
        ("stage", ctypes.c_int64),
        ("limit", ctypes.c_double),
        ("deadline", ctypes.c_double),  # on the monotonic clock, which processes share; 0 between calls
        ("slowest", ctypes.c_double),  # of the kernel's calls that returned
    )


class Watch:
    def __init__(self, status: Status | None = None, on_call: Callable[[], None] = lambda: None) -> None:
        self.status, self.on_call = status or Status(), on_call
        self.timeout: float | None = None
        self._largest: dict[Stage, tuple[int, float]] = {}
        """By stage: the size of the largest call, and the seconds that the latest of that size took."""
        self._called = self._started = 0.0
        self.elements_run = 0
        """The input sizes of all calls, added up: a measure of work that does not depend on the clock."""

    def reset(self) -> None:
        self._largest.clear()
        self.status.slowest = 0

    def call(self, stage: Stage, size: int, function: Callable[..., T], *arguments: Any) -> T:
        """A crash after a kernel's call is still that call's, as a stray write may show only later."""
        status, before = self.status, self.status.stage
        self.elements_run += size
        self.on_call()
        status.stage, status.size, status.limit = stage, size, self._limit(stage, size)
        self._called = self._started = time.monotonic()
        status.deadline = self._started + status.limit
        try:
            return function(*arguments)
        finally:
            self._called = status.deadline = 0
            seconds = time.monotonic() - self._started
            if size >= self._largest.get(stage, (0,))[0]:
                self._largest[stage] = max(size, 1), seconds
            if stage is Stage.REFERENCE:
                status.stage = before
            elif seconds > status.slowest:
                status.slowest = seconds

    def _limit(self, stage: Stage, size: int) -> float:
        if self.timeout is not None:
            return max(MARGIN * self.timeout, LATER_CALL_SECONDS) if stage is Stage.REFERENCE else self.timeout
        if stage in self._largest:
            largest, seconds = self._largest[stage]
            limit = max(LATER_CALL_SECONDS, MARGIN * seconds * size / largest, MARGIN * self.status.slowest)
        else:
            limit = max(
                FIRST_CALL_SECONDS, MARGIN * _UNMEASURED_SECONDS_PER_ELEMENT * size, MARGIN * self.status.slowest
            )
        return limit * MARGIN if stage is Stage.REFERENCE else limit

    def discount_compiling(self) -> None:
        """Runs for ever beside the main thread, and starts a call's clock again while it imports or compiles."""
        main = threading.main_thread().ident or 0
        while True:
            time.sleep(_SAMPLE_SECONDS)
            called, now = self._called, time.monotonic()
            if called and _SAMPLE_SECONDS < now - called < _COMPILING_SECONDS:
                files = [frame.f_code.co_filename for frame, _ in traceback.walk_stack(sys._current_frames()[main])]
                if is_compiling(files) and self._called == called:
                    self._started = now
                    self.status.deadline = now + self.status.limit + _AFTER_COMPILING_SECONDS


def is_compiling(files: Iterable[str]) -> bool:
    """Given the files of a stack."""
    return any(
        file.startswith("<frozen importlib") or (_COMPILERS.search(file) and is_installed(file)) for file in files
    )


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Overflow and the like are what is being looked for, so they are findings here, not warnings."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield
