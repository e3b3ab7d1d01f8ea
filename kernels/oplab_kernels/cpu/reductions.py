"""Reductions and running sums along axes, and sums into the rows that indices name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab_kernels.cpu.launch import around, as_int64, loop, narrow, quietly, spread, summing_loop, wide_output, widened

_COLUMNS = 2048
"""How many running sums a loop keeps at once: few enough to stay in the nearest cache."""


@summing_loop
def _sum_rows(first: int, last: int, x: np.ndarray, out: np.ndarray, divisor: float) -> None:
    for row in range(first, last):
        total = 0.0
        for i in range(x.shape[1]):
            total += x[row, i]
        out[row] = total / divisor


@loop
def _sum_columns(first: int, last: int, x: np.ndarray, out: np.ndarray, divisor: float) -> None:
    _, size, inner = x.shape
    bands = (inner + _COLUMNS - 1) // _COLUMNS
    totals = np.empty(_COLUMNS)
    for item in range(first, last):
        block, left = item // bands, np.uint64(item % bands * _COLUMNS)
        width = min(np.uint64(_COLUMNS), np.uint64(inner) - left)
        for column in range(width):
            totals[column] = 0.0
        for i in range(size):
            for column in range(width):
                totals[column] += x[block, i, left + column]
        for column in range(width):
            out[block, left + column] = totals[column] / divisor


def total(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...], average: bool = False) -> None:
    """The sum, or the mean, over ascending `axes`. Floats are added up in float64."""
    if x.dtype.kind in "biu":
        np.add.reduce(x, axes, out.dtype, out.reshape([n for axis, n in enumerate(x.shape) if axis not in axes]))
        return
    size = math.prod(x.shape[axis] for axis in axes)
    if axes and axes[-1] - axes[0] < len(axes):
        outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    else:
        x, outer, inner = np.moveaxis(x, axes, range(-len(axes), 0)), out.size, 1
    x, result, divisor = widened(x), wide_output(out), float(size if average else 1)
    if inner == 1:
        spread(_sum_rows, outer, x.nbytes, x.reshape(outer, size), result.reshape(outer), divisor)
    else:
        operands = x.reshape(outer, size, inner), result.reshape(outer, inner)
        spread(_sum_columns, outer * math.ceil(inner / _COLUMNS), x.nbytes, *operands, divisor)
    narrow(result, out)


@loop
def _scatter_add(first: int, last: int, indices: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """Each thread owns a range of the target rows, so there are no races and sums keep their order."""
    for block in range(out.shape[0]):
        for i in range(indices.size):
            row = indices[i]
            if first <= row < last:
                for column in range(out.shape[2]):
                    out[block, row, column] += values[block, i, column]


def scatter_add(x: np.ndarray, indices: np.ndarray, values: np.ndarray, out: np.ndarray, axis: int) -> None:
    outer, size, inner = around(x.shape, axis)
    result = wide_output(out)
    quietly(np.copyto, result, x)
    if values.size:
        rows = widened(values).reshape(outer, indices.size, inner)
        spread(_scatter_add, size, rows.nbytes, as_int64(indices), rows, result.reshape(outer, size, inner))
    narrow(result, out)


def reduce(ufunc: np.ufunc, x: np.ndarray, out: np.ndarray, axes: tuple[int, ...]) -> None:
    """A reduction whose NumPy loop is already vectorised, with the first axis that stays shared out among threads."""
    kept = [axis for axis in range(x.ndim) if axis not in axes]
    result = out.reshape([x.shape[axis] for axis in kept])
    if not kept:
        quietly(ufunc.reduce, x, axes, None, result)
        return

    def on_range(first: int, last: int) -> None:
        quietly(ufunc.reduce, x[(*[slice(None)] * kept[0], slice(first, last))], axes, None, result[first:last])

    spread(on_range, len(result), x.nbytes)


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
