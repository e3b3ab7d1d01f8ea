"""Reductions and running sums along axes, and sums into the rows that indices name."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab_kernels.cpu.launch import around, as_int64, loop, narrow, quietly, spread, summing_loop, wide_output, widened
from oplab_kernels.cpu.primitives import row_maximum
from oplab_kernels.scalars import ONE, Real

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


@loop
def _extreme_rows(first: int, last: int, x: np.ndarray, out: np.ndarray, sign: Real) -> None:
    for row in range(first, last):
        has_nan = False
        for i in range(x.shape[1]):
            has_nan |= x[row, i] != x[row, i]
        out[row] = np.nan if has_nan else sign * row_maximum(x, row, sign)


@loop
def _extreme_columns(first: int, last: int, x: np.ndarray, out: np.ndarray, sign: Real) -> None:
    _, size, inner = x.shape
    bands = (inner + _COLUMNS - 1) // _COLUMNS
    for item in range(first, last):
        block, left = item // bands, item % bands * _COLUMNS
        columns = range(np.uint64(left), np.uint64(min(left + _COLUMNS, inner)))
        for column in columns:
            out[block, column] = x[block, 0, column]
        for i in range(1, size):
            for column in columns:
                value, best = x[block, i, column], out[block, column]
                out[block, column] = value if (sign * value > sign * best) | (value != value) else best


def _fold(by_rows: Any, by_columns: Any, x: np.ndarray, out: np.ndarray, axes: tuple[int, ...], number: Real) -> None:
    """Runs whichever loop suits, with the ascending `axes` of `x` merged into one."""
    size = math.prod(x.shape[axis] for axis in axes)
    if axes and axes[-1] - axes[0] < len(axes):
        outer, inner = math.prod(x.shape[: axes[0]]), math.prod(x.shape[axes[-1] + 1 :])
    else:
        x, outer, inner = np.moveaxis(x, axes, range(-len(axes), 0)), out.size, 1
    x, result = widened(x), wide_output(out)
    if inner == 1:
        spread(by_rows, outer, x.nbytes, x.reshape(outer, size), result.reshape(outer), number)
    else:
        operands = x.reshape(outer, size, inner), result.reshape(outer, inner)
        spread(by_columns, outer * math.ceil(inner / _COLUMNS), x.nbytes, *operands, number)
    narrow(result, out)


def _fold_integers(ufunc: np.ufunc, x: np.ndarray, out: np.ndarray, axes: tuple[int, ...]) -> None:
    ufunc.reduce(x, axes, out.dtype, out.reshape([size for axis, size in enumerate(x.shape) if axis not in axes]))


def total(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...], average: bool = False) -> None:
    """The sum, or the mean. Floats are added up in float64."""
    if x.dtype.kind in "biu":
        _fold_integers(np.add, x, out, axes)
    else:
        _fold(_sum_rows, _sum_columns, x, out, axes, float(math.prod(x.shape[axis] for axis in axes) if average else 1))


def extreme(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...], largest: bool) -> None:
    if x.dtype.kind in "biu":
        _fold_integers(np.maximum if largest else np.minimum, x, out, axes)
    else:
        _fold(_extreme_rows, _extreme_columns, x, out, axes, ONE if largest else -ONE)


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
