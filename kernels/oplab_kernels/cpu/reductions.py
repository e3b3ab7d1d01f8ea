"""Reductions and running sums along axes, and sums into the rows that indices name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.folds import fold
from oplab_kernels.cpu.lanes import LANES
from oplab_kernels.cpu.launch import around, as_int64, loadable, loop, narrow, wide_output, widened
from oplab_kernels.cpu.memory import AHEAD, prefetch
from oplab_kernels.cpu.threads import spread

_LEAST_COUNTED = 1 << 14
_PIECES = 16
_LEAST_PIECE = 1 << 20
"""A few long runs are cut into pieces, for threads to share. The cuts depend on the shape alone, and so do the sums."""


def _fold(reduce: str, x: np.ndarray, out: np.ndarray, axes: tuple[int, ...]) -> None:
    """With the ascending `axes` of `x` merged into one."""
    size = math.prod([x.shape[axis] for axis in axes])
    if axes and axes[-1] - axes[0] < len(axes):
        outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    else:
        x, outer, inner = np.moveaxis(x, axes, range(-len(axes), 0)), out.size, 1
    if not x.size:
        out.fill(np.nan if reduce == "mean" else 0)
        return
    rows, result = loadable(x).reshape(outer * size, inner), wide_output(out)
    pieces = min(_PIECES // outer, 4 * rows.size // outer // _LEAST_PIECE, size // 64)
    if pieces < 2:
        fold(reduce, rows, np.arange(0, len(rows) + 1, size), result.reshape(outer, inner))
    else:
        parts, totals = np.empty((outer * pieces, inner)), np.empty((outer, inner))
        each = "sum" if reduce == "mean" else reduce
        fold(each, rows, np.arange(len(parts) + 1) * size // pieces, parts)
        fold(each, parts, np.arange(0, len(parts) + 1, pieces), totals)
        result = (totals / size if reduce == "mean" else totals).reshape(out.shape)
    narrow(result, out)


def _fold_integers(ufunc: np.ufunc, x: np.ndarray, out: np.ndarray, axes: tuple[int, ...]) -> None:
    ufunc.reduce(x, axes, out.dtype, out.reshape([size for axis, size in enumerate(x.shape) if axis not in axes]))


@loop
def _count(first: int, last: int, flags: np.ndarray, out: np.ndarray) -> None:
    """NumPy would cast each flag to an integer first."""
    _, size, inner = flags.shape
    for block in range(first, last):
        if inner == 1:
            count, line = 0, flags[block].reshape(size)
            for i in range(size):
                count += line[i]
            out[block, 0] = count
            continue
        for column in range(inner):
            out[block, column] = 0
        for i in range(size):
            for column in range(inner):
                out[block, column] += flags[block, i, column]


def total(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...], average: bool = False) -> None:
    """The sum, or the mean. Floats are added up in float64, but for a few at a time."""
    if x.dtype == bool and x.size >= _LEAST_COUNTED and axes and axes[-1] - axes[0] < len(axes):
        outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
        flags = np.ascontiguousarray(x).reshape(outer, -1, inner)
        spread(_count, outer, x.nbytes, flags, out.reshape(outer, inner))
    elif x.dtype.kind in "biu":
        _fold_integers(np.add, x, out, axes)
    else:
        _fold("mean" if average else "sum", x, out, axes)


def extreme(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...], largest: bool) -> None:
    if x.dtype.kind in "biu":
        _fold_integers(np.maximum if largest else np.minimum, x, out, axes)
    else:
        _fold("max" if largest else "min", x, out, axes)


@loop
def _scatter_add(first: int, last: int, indices: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Each thread owns a range of the target rows, so there are no races and sums keep their order."""
    _, size, width = out.shape
    for block in range(out.shape[0]):
        for i in range(indices.size):
            row, later = indices[i], indices[min(i + AHEAD, indices.size - 1)]
            if first <= later < last:
                for column in range(0, min(width, 8 * LANES), LANES):
                    prefetch(out, (block * size + later) * width + column)
            if first <= row < last:
                for column in range(width):
                    out[block, np.uint64(row), column] += values[block, i, column]


def scatter_add(x: np.ndarray, indices: np.ndarray, values: np.ndarray, out: np.ndarray, axis: int) -> None:
    outer, size, inner = around(x.shape, axis)
    result = wide_output(out)
    elementwise.copy(x, result)
    if values.size:
        rows = widened(values).reshape(outer, indices.size, inner)
        spread(_scatter_add, size, rows.nbytes, as_int64(indices), rows, result.reshape(outer, size, inner))
    narrow(result, out)


def locate(search: Callable[..., Any], x: np.ndarray, out: np.ndarray, axis: int | None, keepdims: bool) -> None:
    """`np.argmax` or `np.argmin`, which are vectorised for all but the 16-bit floats."""
    search(widened(x), axis, out, keepdims=bool(keepdims))


@loop
def _cumsum(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    _, size, inner = x.shape
    totals = np.empty(inner)
    for block in range(first, last):
        if inner == 1:
            total = 0.0
            for i in range(size):
                total += x[block, i, 0]
                out[block, i, 0] = total
            continue
        for column in range(inner):
            totals[column] = 0.0
        for i in range(size):
            for column in range(inner):
                totals[column] += x[block, i, column]
                out[block, i, column] = totals[column]


def cumsum(x: np.ndarray, out: np.ndarray, axis: int) -> None:
    if x.dtype.kind in "biu":
        np.add.accumulate(x, axis, out.dtype, out)
    elif out.size:
        shape, result = around(x.shape, axis), wide_output(out)
        spread(_cumsum, shape[0], result.nbytes, widened(x).reshape(shape), result.reshape(shape))
        narrow(result, out)
