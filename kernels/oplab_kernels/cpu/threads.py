"""Shares a loop's items among threads.

A loop is an ordinary serial function over a range of items, compiled without the GIL. Unlike `parallel=True`, handing
it ranges needs no second compilation, survives a fork, and is safe from several Python threads at once.

Waking a thread takes as long as a loop over a megabyte. So after a job a helper watches for the next for a millisecond
before it sleeps, and the caller watches for the helpers to end. A compiled loop reaches a helper that is watching by
the `board`. Python functions, such as those that call NumPy, go by a queue.
"""

from __future__ import annotations

import os
import threading
from collections.abc import Callable
from itertools import pairwise
from queue import SimpleQueue
from typing import Any

import numba
import numpy as np

from oplab_kernels.cpu import board

COUNT: int = numba.config.NUMBA_NUM_THREADS
BYTES_PER_THREAD = 1 << 17
"""The least work that is worth handing over by the board."""
_DEARER_BY_QUEUE = 4
_BYTES_PER_RANGE = 1 << 21
_RANGES_PER_THREAD = 4
_board, _NO_BOARD = board.empty(), board.empty()


class _Helper:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job | None] = SimpleQueue()
        self.posted, self.is_asleep = np.zeros(1, np.int64), True
        board.watch(_NO_BOARD, self.posted, 1)  # So it compiles here, where no fork or exit cuts it short.
        threading.Thread(target=self._serve, name="oplab", daemon=True).start()

    def post(self, job: _Job | None) -> None:
        """`None` only wakes it."""
        self.is_asleep = False
        self.jobs.put(job)
        self.posted[0] += 1

    def _serve(self) -> None:
        while True:
            if job := self.jobs.get():
                job.help()
            if self.jobs.empty():
                board.watch(_board, self.posted, int(self.posted[0]))
                self.is_asleep = self.jobs.empty()


class _Job:
    """Each thread takes the next range when it is free, so one that wakes late or shares its core holds up little."""

    def __init__(self, work: Callable[..., Any], bounds: list[int], arguments: tuple[Any, ...]) -> None:
        self.work, self.arguments = work, arguments
        self.ranges = iter(list(pairwise(bounds)))
        self.helping: list[threading.Lock] = []
        self.ended = np.zeros(1, np.int64)
        self.errors: list[BaseException] = []

    def take_ranges(self) -> None:
        for first, last in self.ranges:
            self.work(first, last, *self.arguments)

    def help(self) -> None:
        with (busy := threading.Lock()):
            self.helping.append(busy)  # Before it takes a range, so that the caller knows to wait.
            try:
                self.take_ranges()
            except BaseException as error:
                self.errors.append(error)
        self.ended[0] += 1

    def finish(self) -> None:
        """No helper touches the arrays after this, not even if the caller's own part was interrupted."""
        list(self.ranges)
        for busy in self.helping:
            if busy.locked():
                board.watch(_NO_BOARD, self.ended, int(self.ended[0]))
            with busy:
                pass
        self.arguments = ()
        if self.errors:
            raise self.errors[0]


_helpers: list[_Helper] = []


def _start_afresh() -> None:
    _helpers.clear()
    _board.fill(0)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)


def spread(work: Callable[..., Any], count: int, nbytes: int, *arguments: Any) -> None:
    """Calls `work(first, last, *arguments)` on ranges that cover `count` items, which amount to `nbytes`."""
    posting = getattr(work, "posting", None)
    least = BYTES_PER_THREAD if posting else BYTES_PER_THREAD * _DEARER_BY_QUEUE
    if nbytes < 2 * least or (parts := min(COUNT, count, nbytes // least)) < 2:
        work(0, count, *arguments)
        return
    pieces = min(parts * min(_RANGES_PER_THREAD, nbytes // (parts * _BYTES_PER_RANGE) or 1), count)
    while len(_helpers) < parts - 1:
        _helpers.append(_Helper())
    if posting:
        for helper in _helpers[: parts - 1]:
            if helper.is_asleep:
                helper.post(None)
        posting()(_board, count, pieces, *arguments)
        return
    job = _Job(work, [count * piece // pieces for piece in range(pieces + 1)], arguments)
    try:
        for helper in _helpers[: parts - 1]:
            helper.post(job)
        job.take_ranges()
    finally:
        job.finish()
