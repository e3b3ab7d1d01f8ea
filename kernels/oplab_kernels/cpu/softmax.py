"""Softmax, its backward pass, and the log of its denominator."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab_kernels.cpu.launch import around, loop, narrow, spread, summing_loop, wide_output, widened
from oplab_kernels.cpu.primitives import row_maximum
from oplab_kernels.scalars import ONE, ZERO, exp


def along_rows(work: Any, axis: int, out: np.ndarray, *operands: np.ndarray) -> None:
    """Runs `work(first, last, *operands, out)` on matrices whose rows lie along `axis`."""
    if not out.size:
        return
    size = out.shape[axis]
    matrices = [widened(operand.swapaxes(axis, -1)).reshape(-1, size) for operand in operands]
    target = out.swapaxes(axis, -1)
    result = wide_output(target) if target.flags.c_contiguous else np.empty(target.shape, matrices[0].dtype)
    spread(work, out.size // size, result.nbytes, *matrices, result.reshape(-1, size))
    narrow(result, target)


_BLOCK = 2048
_LONG_ROW = 256


@summing_loop
def _softmax_short_rows(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    """Takes the rows in blocks, so that `exp` gets a long vector however short a row is."""
    size, flat = x.shape[1], out.ravel()
    for start in range(first, last, _BLOCK // size):
        stop = min(start + _BLOCK // size, last)
        for row in range(start, stop):
            top = row_maximum(x, row, ONE)
            for i in range(size):
                out[row, i] = x[row, i] - top
        for at in range(np.uint64(start * size), np.uint64(stop * size)):
            flat[at] = exp(flat[at])
        for row in range(start, stop):
            total = ZERO
            for i in range(size):
                total += out[row, i]
            for i in range(size):
                out[row, i] *= ONE / total


@summing_loop
def _softmax_long_rows(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    size = x.shape[1]
    for row in range(first, last):
        top, total = row_maximum(x, row, ONE), np.float64(0)
        for left in range(0, size, _BLOCK):
            part = ZERO  # Vector sums are in the data's own dtype, and so are kept short.
            for i in range(np.uint64(left), np.uint64(min(left + _BLOCK, size))):
                out[row, i] = power = exp(x[row, i] - top)
                part += power
            total += part
        scale = out.dtype.type(1 / total)
        for i in range(size):
            out[row, i] *= scale


_LEAST_COLUMNS = 16


@loop
def _softmax_columns(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    """Along the middle of three axes, with the last as the vector."""
    _, size, inner = x.shape
    tops, totals = np.empty(inner, x.dtype), np.empty(inner)
    for block in range(first, last):
        for column in range(inner):
            tops[column], totals[column] = -np.inf, 0.0
        for i in range(size):
            for column in range(inner):
                tops[column] = max(tops[column], x[block, i, column])
        for i in range(size):
            for column in range(inner):
                out[block, i, column] = power = exp(x[block, i, column] - tops[column])
                totals[column] += power
        for column in range(inner):
            tops[column] = 1 / totals[column]
        for i in range(size):
            for column in range(inner):
                out[block, i, column] *= tops[column]


def softmax(x: np.ndarray, out: np.ndarray, axis: int) -> None:
    shape = around(x.shape, axis)
    if shape[2] < _LEAST_COLUMNS:
        along_rows(_softmax_short_rows if shape[1] < _LONG_ROW else _softmax_long_rows, axis, out, x)
    else:
        result = wide_output(out)
        spread(_softmax_columns, shape[0], result.nbytes, widened(x).reshape(shape), result.reshape(shape))
        narrow(result, out)


@summing_loop
def _softmax_backward(first: int, last: int, grad: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, last):
        inner = 0.0
        for i in range(y.shape[1]):
            inner += np.float64(grad[row, i]) * y[row, i]
        for i in range(y.shape[1]):
            out[row, i] = (grad[row, i] - inner) * y[row, i]


def softmax_backward(grad: np.ndarray, y: np.ndarray, out: np.ndarray, axis: int) -> None:
    along_rows(_softmax_backward, axis, out, grad, y)


@summing_loop
def _logsumexp(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, last):
        top = row_maximum(x, row, ONE)
        shift = top if np.isfinite(top) else ZERO
        total = 0.0
        for i in range(x.shape[1]):
            total += exp(x[row, i] - shift)
        out[row] = shift + np.log(total)


def logsumexp(x: np.ndarray, out: np.ndarray, axes: tuple[int, ...]) -> None:
    rows = widened(np.moveaxis(x, axes, range(-len(axes), 0))).reshape(out.size, x.size // max(out.size, 1))
    result = wide_output(out)
    spread(_logsumexp, out.size, rows.nbytes, rows, result.reshape(-1))
    narrow(result, out)
