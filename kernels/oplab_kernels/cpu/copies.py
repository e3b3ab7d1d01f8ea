"""Copies that may repeat their source. They go by the size of an element, so four compilations serve every dtype."""

from __future__ import annotations

import functools
import math

import numpy as np

from oplab_kernels.cpu.launch import as_bytes, loop
from oplab_kernels.cpu.memory import append_bytes, flush
from oplab_kernels.cpu.threads import BYTES_PER_THREAD, spread

_SHORTEST_RUN = 32


@loop
def _copy(first: int, last: int, source: np.ndarray, target: np.ndarray, streaming: bool) -> None:
    append_bytes(target, first, source, first, last - first, streaming)
    flush()


def copy_bytes(source: np.ndarray, target: np.ndarray, streaming: bool = False) -> None:
    """Between flat arrays of bytes that do not overlap."""
    if target.size < 2 * BYTES_PER_THREAD and not streaming:
        target[:] = source
    else:
        spread(_copy, target.size, target.size, source, target, streaming)


@loop
def _repeat(first: int, last: int, x: np.ndarray, out: np.ndarray, times: int, width: int) -> None:
    """Each run of `width` elements of `x` comes so many `times`."""
    while first < last:
        run, column = divmod(first, width)
        start, source = np.uint64(first), np.uint64(run // times * width + column)
        count = min(last - first, width - column if width > 1 else times - run % times)
        if width > 1:
            for i in range(np.uint64(count)):
                out[start + i] = x[source + i]
        else:
            value = x[source]
            for i in range(np.uint64(count)):
                out[start + i] = value
        first += count


@functools.lru_cache(256)
def _pattern(own: tuple[int, ...], shape: tuple[int, ...]) -> tuple[int, int] | None:
    """`times` and `width`, if the axes along which `own` is broadcast are neighbours."""
    own = (1,) * (len(shape) - len(own)) + own
    axes = [axis for axis, sizes in enumerate(zip(own, shape, strict=False)) if sizes[0] != sizes[1]]
    if not axes or len(own) > len(shape) or math.prod(own[axes[0] : axes[-1] + 1]) != 1:
        return None
    times, width = math.prod(shape[axes[0] : axes[-1] + 1]), math.prod(shape[axes[-1] + 1 :])
    return (times, width) if (width if width > 1 else times) >= _SHORTEST_RUN else None


def broadcast(x: np.ndarray, out: np.ndarray) -> bool:
    """Fills a large `out` with `x`. False if these two are better left to NumPy."""
    if out.nbytes < 2 * BYTES_PER_THREAD or x.dtype != out.dtype or x.dtype.hasobject:
        return False
    if not (x.flags.c_contiguous and out.flags.c_contiguous) or np.may_share_memory(x, out):
        return False
    if x.shape == out.shape:
        copy_bytes(as_bytes(x), as_bytes(out))
    elif x.itemsize in (1, 2, 4, 8) and (pattern := _pattern(x.shape, out.shape)):
        cell = f"u{x.itemsize}"
        spread(_repeat, out.size, out.nbytes, x.ravel().view(cell), out.ravel().view(cell), *pattern)
    else:
        return False
    return True
