"""Shares a loop's items among threads.

A loop is an ordinary serial function over a range of items, compiled without the GIL. Unlike `parallel=True`, handing
it ranges needs no second compilation, survives a fork, and is safe from several Python threads at once.

Waking a thread takes as long as a loop over a megabyte. So after a job a helper watches for the next for a millisecond
before it sleeps, and the caller watches for the helpers to end.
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
from numba import types

from oplab_kernels.cpu.cache import cached
from oplab_kernels.cpu.lanes import compiled_as

COUNT: int = numba.config.NUMBA_NUM_THREADS
BYTES_PER_THREAD = 1 << 17
"""The least work that is worth handing over."""
_BYTES_PER_RANGE = 1 << 21
_RANGES_PER_THREAD = 4
_POLLS, _POLLS_FOR_THE_GIL = 1 << 21, 1 << 13
"""About a millisecond, and a few microseconds."""


def _reread(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    cell = context.make_array(signature.args[0])(context, builder, arguments[0])
    return builder.load_atomic(cell.data, "acquire", 8, typ=context.get_value_type(types.int64))


@compiled_as(lambda cell: types.int64, _reread)
def reread(cell: np.ndarray) -> int:
    """A load that the compiler does not take out of a loop."""
    return int(cell[0])


@cached
@numba.njit(nogil=True)
def _watch(cell: np.ndarray, old: int) -> None:
    """Until another thread changes the cell. That one holds the GIL a little longer, and to ask for it is to sleep."""
    for _ in range(_POLLS):
        if reread(cell) != old:
            for _ in range(_POLLS_FOR_THE_GIL):
                reread(cell)
            return


class _Helper:
    def __init__(self) -> None:
        self.jobs: SimpleQueue[_Job] = SimpleQueue()
        self.posted = np.zeros(1, np.int64)
        threading.Thread(target=self._serve, name="oplab", daemon=True).start()

    def post(self, job: _Job) -> None:
        self.jobs.put(job)
        self.posted[0] += 1

    def _serve(self) -> None:
        while True:
            self.jobs.get().help()
            if self.jobs.empty():
                _watch(self.posted, int(self.posted[0]))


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
                _watch(self.ended, int(self.ended[0]))
            with busy:
                pass
        self.arguments = ()
        if self.errors:
            raise self.errors[0]


_helpers: list[_Helper] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_helpers.clear)


def spread(work: Callable[..., Any], count: int, nbytes: int, *arguments: Any) -> None:
    """Calls `work(first, last, *arguments)` on ranges that cover `count` items, which amount to `nbytes`."""
    if nbytes < 2 * BYTES_PER_THREAD or (parts := min(COUNT, count, nbytes // BYTES_PER_THREAD)) < 2:
        work(0, count, *arguments)
        return
    pieces = min(parts * min(_RANGES_PER_THREAD, nbytes // (parts * _BYTES_PER_RANGE) or 1), count)
    job = _Job(work, [count * piece // pieces for piece in range(pieces + 1)], arguments)
    while len(_helpers) < parts - 1:
        _watch(job.ended, 1)  # It compiles here, and not in a thread that a fork or an exit may cut short.
        _helpers.append(_Helper())
    try:
        for helper in _helpers[: parts - 1]:
            helper.post(job)
        job.take_ranges()
    finally:
        job.finish()
