"""Log-softmax, and the cross entropies."""

from __future__ import annotations

import numpy as np
from numba.extending import register_jitable

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import around, as_int64, loop, narrow, quietly, spread, summing_loop, wide_output, widened, working_dtype
from oplab_kernels.cpu.primitives import row_maximum
from oplab_kernels.cpu.softmax import along_rows, softmax
from oplab_kernels.scalars import ONE, ZERO, Real, exp, softplus

_BLOCK = 2048
_LONG_ROW = 256
_LEAST_COLUMNS = 16
_EVERY_CLASS = np.empty(0, np.int64)


@register_jitable(forceinline=True, fastmath=False)
def _less(x: Real, top: Real, log_total: Real) -> Real:
    """In this order, even in a loop that may reorder: a large `top` would swallow `log_total`."""
    return (x - top) - log_total


@summing_loop
def _rows(first: int, last: int, x: np.ndarray, classes: np.ndarray, out: np.ndarray) -> None:
    """Whole rows or, given a class for each row, a column of just those elements.

    Short rows are taken in blocks, so that `exp` gets a long vector however short a row is.
    """
    size = x.shape[1]
    height = _BLOCK // size if size < _LONG_ROW else 1
    tops, logs, powers = np.empty(height, x.dtype), np.empty(height, x.dtype), np.empty(_BLOCK, x.dtype)
    for start in range(first, last, height):
        count = min(height, last - start)
        for offset in range(count):
            tops[offset] = row_maximum(x, start + offset, ONE)
        if size < _LONG_ROW:
            for offset in range(count):
                row, base, top = start + offset, np.uint64(offset * size), tops[offset]
                for at in range(np.uint64(size)):
                    powers[base + at] = x[row, at] - top
            for i in range(count * size):
                powers[i] = exp(powers[i])
            for offset in range(count):
                part, base = ZERO, np.uint64(offset * size)
                for at in range(np.uint64(size)):
                    part += powers[base + at]
                logs[offset] = np.log(part)
        else:
            top, total = tops[0], 0.0
            for left in range(0, size, _BLOCK):
                part = ZERO  # Vector sums are in the data's own dtype, and so are kept short.
                for at in range(np.uint64(left), np.uint64(min(left + _BLOCK, size))):
                    part += exp(x[start, at] - top)
                total += part
            logs[0] = np.log(total)
        for offset in range(count):
            row, top, log_total = start + offset, tops[offset], logs[offset]
            if classes.size:
                out[row, 0] = _less(x[row, classes[row]], top, log_total)
            else:
                for i in range(size):
                    out[row, i] = _less(x[row, i], top, log_total)


@loop
def _columns(first: int, last: int, x: np.ndarray, classes: np.ndarray, out: np.ndarray) -> None:
    """`_rows` along the middle of three axes, with the last as the vector."""
    _, size, inner = x.shape
    tops, logs, totals = np.empty(inner, x.dtype), np.empty(inner, x.dtype), np.empty(inner)
    for block in range(first, last):
        for column in range(inner):
            tops[column], totals[column] = -np.inf, 0.0
        for i in range(size):
            for column in range(inner):
                tops[column] = max(tops[column], x[block, i, column])
        for i in range(size):
            for column in range(inner):
                totals[column] += exp(x[block, i, column] - tops[column])
        for column in range(inner):
            logs[column] = np.log(x.dtype.type(totals[column]))
        if classes.size:
            for column in range(inner):
                out[block, 0, column] = _less(x[block, classes[block * inner + column], column], tops[column], logs[column])
            continue
        for i in range(size):
            for column in range(inner):
                out[block, i, column] = _less(x[block, i, column], tops[column], logs[column])


def log_softmax(x: np.ndarray, out: np.ndarray, axis: int) -> None:
    shape = around(x.shape, axis)
    if shape[2] < _LEAST_COLUMNS:
        along_rows(lambda first, last, x, out: _rows(first, last, x, _EVERY_CLASS, out), axis, out, x)
    else:
        result = wide_output(out)
        spread(_columns, shape[0], result.nbytes, widened(x).reshape(shape), _EVERY_CLASS, result.reshape(shape))
        narrow(result, out)


def log_likelihoods(x: np.ndarray, classes: np.ndarray, axis: int) -> np.ndarray:
    """The log-softmax of each sample at its class, in the working dtype. The other classes' are never stored."""
    (outer, size, inner), picked = around(x.shape, axis), np.empty(classes.shape, working_dtype(x.dtype))
    if inner < _LEAST_COLUMNS:
        rows = widened(x.reshape(outer, size, inner).swapaxes(1, 2)).reshape(-1, size)
        spread(_rows, len(rows), rows.nbytes, rows, as_int64(classes), picked.reshape(-1, 1))
    else:
        blocks = widened(x).reshape(outer, size, inner)
        spread(_columns, outer, blocks.nbytes, blocks, as_int64(classes), picked.reshape(outer, 1, inner))
    return picked


@summing_loop
def _log_softmax_backward(first: int, last: int, grad: np.ndarray, y: np.ndarray, out: np.ndarray) -> None:
    """Rows are taken in blocks, so that `exp` gets a long vector however short a row is."""
    size, logs, powers = y.shape[1], y.ravel(), out.ravel()
    height = max(_BLOCK // size, 1)
    for start in range(first, last, height):
        stop = min(start + height, last)
        for at in range(np.uint64(start * size), np.uint64(stop * size)):
            powers[at] = exp(logs[at])
        for row in range(start, stop):
            wide = 0.0
            for left in range(0, size, _BLOCK):
                part = ZERO
                for at in range(np.uint64(left), np.uint64(min(left + _BLOCK, size))):
                    part += grad[row, at]
                wide += part
            total = out.dtype.type(wide)
            for i in range(size):
                out[row, i] = grad[row, i] - out[row, i] * total


def log_softmax_backward(grad: np.ndarray, y: np.ndarray, out: np.ndarray, axis: int) -> None:
    along_rows(_log_softmax_backward, axis, out, grad, y)


@loop
def _less_one_and_scaled(first: int, last: int, scale: np.ndarray, classes: np.ndarray, out: np.ndarray) -> None:
    _, size, inner = out.shape
    flat = out.ravel()
    for block in range(first, last):
        for column in range(inner):
            out[block, classes[block, column], column] -= ONE
        if inner == 1:
            factor = scale[block, 0]
            for at in range(np.uint64(block * size), np.uint64(block * size + size)):
                flat[at] *= factor
            continue
        for i in range(size):
            for column in range(inner):
                out[block, i, column] *= scale[block, column]


def cross_entropy_backward(scale: np.ndarray, x: np.ndarray, classes: np.ndarray, out: np.ndarray, axis: int) -> None:
    result, (outer, size, inner) = wide_output(out), around(x.shape, axis)
    softmax(x, result, axis)
    by_sample = quietly(np.array, scale, result.dtype, order="C"), as_int64(classes)
    operands = *(each.reshape(outer, inner) for each in by_sample), result.reshape(outer, size, inner)
    spread(_less_one_and_scaled, outer, result.nbytes, *operands)
    narrow(result, out)


@loop
def _logistic_losses(
    first: int, last: int, x: np.ndarray, target: np.ndarray, positive: np.ndarray, out: np.ndarray
) -> None:
    for i in range(np.uint64(first), np.uint64(last)):
        out[i] = (ONE - target[i]) * softplus(x[i]) + positive[i] * softplus(-x[i])


def logistic_losses(
    x: np.ndarray, target: np.ndarray, weight: np.ndarray | None, pos_weight: np.ndarray | None
) -> np.ndarray:
    """Each element's binary cross entropy, in the working dtype."""
    x, target = widened(x), widened(target)
    positive = target if pos_weight is None else quietly(np.multiply, target, widened(pos_weight))
    losses = np.empty_like(x)
    spread(_logistic_losses, x.size, x.nbytes, x.ravel(), target.ravel(), positive.ravel(), losses.ravel())
    if weight is not None:
        elementwise.apply_ufunc(np.multiply, losses, losses, widened(weight))
    return losses
