"""Softmax, its logarithm, the logarithm of its denominator, and their backward passes.

A row is read from memory once, and then from the cache. While `exp` keeps the processor busy, the next is prefetched.
"""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu.lanes import LANES, across, add, first_lane, larger, load, store, vector_of, working
from oplab_kernels.cpu.launch import around, as_int64, loadable, loop, narrow, wide_output, widened, working_dtype
from oplab_kernels.cpu.memory import prefetch
from oplab_kernels.cpu.rows import add_powers, along_rows, inner_product, row_maximum, spare_row, store_scaled
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import ZERO, decay, exp

_EVERY_CLASS = np.empty(0, np.int64)
_LEAST_COLUMNS = 16


@loop
def _softmax_rows(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    powers, upcoming = spare_row(x), row_maximum(x, first) if first < last else ZERO
    for row in range(first, last):
        share, upcoming = 1 / add_powers(x, row, upcoming, powers), row_maximum(x, min(row + 1, last - 1))
        store_scaled(out, row, powers, share)


@loop
def _log_softmax_rows(first: int, last: int, x: np.ndarray, out: np.ndarray, classes: np.ndarray) -> None:
    """Whole rows or, given a class for each row, a column of just those elements."""
    upcoming = row_maximum(x, first) if first < last else ZERO
    for row in range(first, last):
        total = add_powers(x, row, top := upcoming, None)
        upcoming, log_total = row_maximum(x, min(row + 1, last - 1)), np.log(working(x)(total))
        # `top` comes off first: were it large, it would swallow `log_total`.
        if classes.size:
            out[row, 0] = (first_lane(load(x, row, classes[row], 0)) - top) - log_total
        else:
            for at in range(0, x.shape[1], LANES):
                store(out, row, at, (load(x, row, at, 0) - top) - log_total)


@loop
def _columns(first: int, last: int, x: np.ndarray, classes: np.ndarray, out: np.ndarray, logarithm: bool) -> None:
    """Either of the two above, down blocks of consecutive rows."""
    size, inner = x.shape[1:]
    tops, totals = np.empty(inner, x.dtype), np.empty(inner)
    ends = np.empty(inner, x.dtype)
    for block in range(first, last):
        for column in range(inner):
            tops[column], totals[column] = -np.inf, 0.0
        for i in range(size):
            for column in range(inner):
                tops[column] = larger(x[block, i, column], tops[column])
        for i in range(size):
            for column in range(inner):
                power = decay(x[block, i, column] - tops[column])
                totals[column] += power
                if not logarithm:
                    out[block, i, column] = power
        for column in range(inner):
            ends[column] = np.log(x.dtype.type(totals[column])) if logarithm else 1 / totals[column]
        for column in range(inner if classes.size else 0):
            out[block, 0, column] = (x[block, classes[block * inner + column], column] - tops[column]) - ends[column]
        for i in range(0 if classes.size else size):
            for column in range(inner):
                if logarithm:
                    out[block, i, column] = (x[block, i, column] - tops[column]) - ends[column]
                else:
                    out[block, i, column] *= ends[column]


def softmax(x: np.ndarray, out: np.ndarray, axis: int, logarithm: bool = False) -> None:
    shape = around(x.shape, axis)
    if shape[2] >= _LEAST_COLUMNS:
        result = wide_output(out)
        operands = widened(x).reshape(shape), _EVERY_CLASS, result.reshape(shape)
        spread(_columns, shape[0], result.nbytes, *operands, logarithm)
        narrow(result, out)
    elif logarithm:
        along_rows(_log_softmax_rows, axis, out, [x], _EVERY_CLASS)
    else:
        along_rows(_softmax_rows, axis, out, [x])


def log_softmax(x: np.ndarray, out: np.ndarray, axis: int) -> None:
    softmax(x, out, axis, logarithm=True)


def log_likelihoods(x: np.ndarray, classes: np.ndarray, axis: int) -> np.ndarray:
    """The log-softmax of each sample at its class, in the working dtype. The other classes' are never stored."""
    (outer, size, inner), picked = around(x.shape, axis), np.empty(classes.shape, working_dtype(x.dtype))
    if inner < _LEAST_COLUMNS:
        rows = loadable(x.reshape(outer, size, inner).swapaxes(1, 2)).reshape(-1, size)
        spread(_log_softmax_rows, len(rows), 4 * rows.size, rows, picked.reshape(-1, 1), as_int64(classes))
    else:
        blocks = widened(x).reshape(outer, size, inner)
        spread(_columns, outer, blocks.nbytes, blocks, as_int64(classes), picked.reshape(outer, 1, inner), True)
    return picked


@loop
def _logsumexp(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, last):
        top = row_maximum(x, row)
        if np.isfinite(top):
            out[row] = top + np.log(add_powers(x, row, top, None))
        else:
            out[row] = top
            for value in x[row]:
                out[row] = value if np.isnan(value) else out[row]


def logsumexp(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...]) -> None:
    rows = widened(np.moveaxis(x, axes, range(-len(axes), 0))).reshape(out.size, x.size // max(out.size, 1))
    result = wide_output(out)
    spread(_logsumexp, out.size, rows.nbytes, rows, result.reshape(-1))
    narrow(result, out)


@loop
def _softmax_backward(first: int, last: int, grad: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    size, upcoming = y.shape[1], inner_product(grad, y, first) if first < last else 0.0
    for row in range(first, last):
        inner, upcoming = upcoming, inner_product(grad, y, min(row + 1, last - 1))
        for at in range(0, size, LANES):
            prefetch(grad, (row + 2) * size + at)
            prefetch(y, (row + 2) * size + at)
            store(out, row, at, (load(grad, row, at, 0) - inner) * load(y, row, at, 0))


def softmax_backward(grad: np.ndarray, y: np.ndarray, out: np.ndarray, axis: int) -> None:
    along_rows(_softmax_backward, axis, out, [grad, y])


@loop
def _log_softmax_backward(first: int, last: int, grad: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    size = y.shape[1]
    for row in range(first, last):
        sums = vector_of(0, np.float64)
        for at in range(0, size, LANES):
            sums += load(grad, row, at, 0)
        total = across(add, sums)
        for at in range(0, size, LANES):
            prefetch(grad, (row + 1) * size + at)
            store(out, row, at, load(grad, row, at, 0) - exp(load(y, row, at, 0)) * total)


def log_softmax_backward(grad: np.ndarray, y: np.ndarray, out: np.ndarray, axis: int) -> None:
    along_rows(_log_softmax_backward, axis, out, [grad, y])
