"""The sum, maximum or minimum of each run of rows. Reductions along axes and over segments are both made of these."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab_kernels.cpu.lanes import (
    LANES,
    Vector,
    across,
    add,
    keep_first,
    load,
    load_whole,
    maximum,
    minimum,
    store,
    vector_of,
    working,
)
from oplab_kernels.cpu.launch import loop
from oplab_kernels.cpu.memory import prefetch
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import Real

IN_ORDER = np.empty(0, np.int64)
_BAND = 2048
"""How many running results a loop keeps at once: few enough to stay in the nearest cache."""
_STRIP, _HEIGHT = 4 * LANES, 16
"""A tile of this many columns and rows is folded in registers."""


@inlined
def _strip(x: np.ndarray, row: int, at: int) -> tuple[Vector, ...]:
    """Four vectors, which a processor can work on side by side."""
    if at + _STRIP <= x.shape[1]:
        a, b = load_whole(x, row, at), load_whole(x, row, at + LANES)
        return a, b, load_whole(x, row, at + 2 * LANES), load_whole(x, row, at + 3 * LANES)
    return (
        load(x, row, at, 0),
        load(x, row, at + LANES, 0),
        load(x, row, at + 2 * LANES, 0),
        load(x, row, at + 3 * LANES, 0),
    )


def _loops_for(combine: Callable[..., Any]) -> tuple[Any, Any]:
    def elements(
        first: int, last: int, x: np.ndarray, offsets: np.ndarray, out: np.ndarray, start: Real, average: bool
    ) -> None:
        """For rows of one element, which lie end to end in the one row of `x`."""
        for run in range(first, last):
            begin, end = offsets[run], offsets[run + 1]
            result = vector_of(start, type(start))
            tail = end - (end - begin) % _STRIP
            for at in range(begin, tail, _STRIP):
                a, b, c, d = _strip(x, 0, at)
                result = combine(combine(combine(a, b), combine(c, d)), result)
            for at in range(tail, end, LANES):
                result = combine(keep_first(end - at, load(x, 0, at, start), start), result)
            total = across(combine, result)
            out[run, 0] = 0 if begin == end else total / (end - begin) if average else total

    def rows(
        first: int,
        last: int,
        x: np.ndarray,
        order: np.ndarray,
        offsets: np.ndarray,
        out: np.ndarray,
        start: Real,
        average: bool,
    ) -> None:
        """An item is a band of the columns of a run."""
        width = x.shape[1]
        bands, results = (width + _BAND - 1) // _BAND, np.empty((1, _BAND), type(start))
        for item in range(first, last):
            run, left = item // bands, item % bands * _BAND
            begin, end, count = offsets[run], offsets[run + 1], min(_BAND, width - left)
            for at in range(0, count, LANES):
                store(results, 0, at, vector_of(start if begin < end else 0, results.dtype))
            for top in range(begin, end, _HEIGHT):
                for at in range(0, count, _STRIP):
                    a = b = c = d = vector_of(start, working(x))
                    for position in range(top, min(top + _HEIGHT, end)):
                        row, later = position, position + _HEIGHT
                        if order.size:
                            row, later = order[np.uint64(row)], order[np.uint64(min(later, order.size - 1))]
                        for ahead in range(0, _STRIP + 1, LANES):
                            prefetch(x, later * width + left + at + ahead)
                        e, f, g, h = _strip(x, row, left + at)
                        a, b, c, d = combine(e, a), combine(f, b), combine(g, c), combine(h, d)
                    for offset, result in enumerate((a, b, c, d)):
                        place = at + offset * LANES
                        store(results, 0, place, combine(result, load(results, 0, place, 0)))
            scale = 1 / (end - begin) if average and begin < end else 1.0
            for at in range(0, count, LANES):
                store(out, run, left + at, load(results, 0, at, 0) * scale)

    for template in (elements, rows):
        template.__qualname__ = f"{combine.__name__}_{template.__name__}"  # A cache file and a symbol of its own.
    return loop(elements), loop(rows)


_sum_elements, _sum_rows = _loops_for(add)
_max_elements, _max_rows = _loops_for(maximum)
_min_elements, _min_rows = _loops_for(minimum)


def fold(reduce: str, x: np.ndarray, offsets: np.ndarray, out: np.ndarray, order: np.ndarray = IN_ORDER) -> None:
    """Row `i` of `out` is made of the rows from `offsets[i]` to `offsets[i + 1]`, of `x` or of `x[order]`.

    Both are contiguous matrices. After 16 terms at most, a sum goes on in float64. An empty run gives zeros.
    """
    if reduce == "max":
        elements, rows, start = _max_elements, _max_rows, working(x)(-np.inf)
    elif reduce == "min":
        elements, rows, start = _min_elements, _min_rows, working(x)(np.inf)
    else:
        elements, rows, start = _sum_elements, _sum_rows, np.float64(0)
    width, settings = x.shape[1], (start, reduce == "mean")
    nbytes = int(offsets[-1]) * width * x.itemsize
    if width == 1 and not order.size:
        spread(elements, len(out), nbytes, x.reshape(1, -1), offsets, out, *settings)
    else:
        spread(rows, len(out) * math.ceil(width / _BAND), nbytes, x, order, offsets, out, *settings)
