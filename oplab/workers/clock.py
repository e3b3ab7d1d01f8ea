"""Which call a worker is in and when its time is up, in memory that the caller can read even after a crash."""

from __future__ import annotations

import ctypes
import re
import sys
import threading
import time
import traceback
from collections.abc import Iterable

from oplab.workers.walk import is_installed

_COMPILING_SECONDS = 900.0
_AFTER_COMPILING_SECONDS = 2.0
"""Loading a library holds the interpreter's lock, so it cannot be seen while it lasts."""
_SAMPLE_SECONDS = 0.05
_COMPILERS = re.compile(r"compiler(_lock)?\.py$|(convert_frame|compile_fx|codecache|cpp_extension|mlir|nvvm)\.py$")


class Status(ctypes.Structure):
    _fields_ = (
        ("example", ctypes.c_int64),  # these three are the job's to define
        ("size", ctypes.c_int64),
        ("stage", ctypes.c_int64),
        ("limit", ctypes.c_double),
        ("deadline", ctypes.c_double),  # on the monotonic clock, which processes share; 0 between calls
        ("slowest", ctypes.c_double),
        ("is_spoiled", ctypes.c_bool),  # by an error after which the process is of no use
    )


class Clock:
    def __init__(self, status: Status | None = None) -> None:
        self.status = status or Status()
        self._called = self._started = 0.0

    def start(self, limit: float) -> None:
        self._called = self._started = time.monotonic()
        self.status.limit, self.status.deadline = limit, self._started + limit

    def stop(self) -> float:
        """The seconds since the call started, or last imported or compiled."""
        self._called = self.status.deadline = 0
        return time.monotonic() - self._started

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
