"""How loops are compiled, given plain operands, and spread over threads.

A loop is an ordinary serial function over a range of items, compiled once and without the GIL. A large call hands
ranges to a thread pool. Unlike `parallel=True`, that needs no second compilation, survives a fork, and may be entered
from several Python threads at once.
"""

from __future__ import annotations

import contextvars
import math
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from itertools import pairwise
from pathlib import Path
from typing import Any

import numba
import numpy as np

from oplab_kernels.cpu.cache import cached

THREADS: int = numba.config.NUMBA_NUM_THREADS
BYTES_PER_THREAD = 1 << 20
"""Waking a thread takes about as long as moving half this much."""
_RANGES_PER_THREAD = 4

# Numba notices edits to a loop's own file only, so the helpers that loops inline are made part of each cache's name.
_HELPERS = ("../scalars.py", "lanes.py", "memory.py", "primitives.py", "rows.py")
_STAMP = zlib.crc32(b"".join((Path(__file__).parent / helper).read_bytes() for helper in _HELPERS))

_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


def loop(function: Callable[..., Any]) -> Any:
    """Compiles on first use, and caches on disk. NaN and infinity keep their meaning."""
    function.__qualname__ += f"_{_STAMP:08x}"
    return cached(numba.njit(nogil=True, error_model="numpy")(function))


def quietly(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls NumPy without its warnings about inf and NaN, which compiled loops do not give either."""
    return _QUIET.copy().run(function, *arguments, **keywords)


def spread(work: Callable[..., Any], count: int, nbytes: int, *arguments: Any) -> None:
    """Calls `work(first, last, *arguments)` on ranges that cover `count` items, which amount to `nbytes`."""
    if nbytes < 2 * BYTES_PER_THREAD or (parts := min(THREADS, count, nbytes // BYTES_PER_THREAD)) < 2:
        work(0, count, *arguments)
        return
    # Each thread takes the next range when it is free, so one that wakes late or shares its core holds up little.
    pieces = min(_RANGES_PER_THREAD * parts, count, nbytes // BYTES_PER_THREAD)
    ranges = iter(list(pairwise(count * piece // pieces for piece in range(pieces + 1))))

    def take_ranges() -> None:
        for first, last in ranges:
            work(first, last, *arguments)

    helpers = []
    try:
        for _ in range(parts - 1):
            helpers.append(_pool.submit(take_ranges))
        take_ranges()
    finally:
        wait(started := [helper for helper in helpers if not helper.cancel()])
    for helper in started:
        helper.result()


def _start_pool() -> None:
    global _pool
    _pool = ThreadPoolExecutor(max(THREADS - 1, 1), thread_name_prefix="oplab")


_pool: ThreadPoolExecutor
_start_pool()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_pool)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The elements in C order, as flat bytes: a view if the array is contiguous."""
    return array.ravel().view(np.uint8)


def as_int64(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64, copy=False).ravel()


def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype to compute in. Numba has no 16-bit floats on the CPU, and sums in them would be poor."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype.newbyteorder("=")


def widened(array: np.ndarray) -> np.ndarray:
    """`array`, contiguous and in its working dtype."""
    return np.asarray(array, working_dtype(array.dtype), order="C")


def wide_output(out: np.ndarray) -> np.ndarray:
    """Where to compute `out`: in itself, or in a wider array to pass to `narrow` afterwards."""
    dtype = working_dtype(out.dtype)
    return out if dtype == out.dtype else np.empty(out.shape, dtype)


def narrow(result: np.ndarray, out: np.ndarray) -> None:
    if result is not out:
        quietly(np.copyto, out, result, "unsafe")


def around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    """The shape as three axes: everything before `axis`, the axis, and everything after it."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each segment starts, and where the last one ends."""
    offsets = np.zeros(lengths.size + 1, np.int64)
    np.add.accumulate(as_int64(lengths), out=offsets[1:])
    return offsets
