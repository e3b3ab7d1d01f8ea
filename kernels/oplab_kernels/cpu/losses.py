"""Log-softmax, and the cross entropies."""

from __future__ import annotations

from functools import partial

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import around, as_int64, loop, narrow, quietly, spread, summing_loop, wide_output, widened
from oplab_kernels.cpu.primitives import row_maximum
from oplab_kernels.cpu.softmax import along_rows, softmax
from oplab_kernels.scalars import ONE, ZERO, Real, exp, softplus

_BLOCK = 2048
_LONG_ROW = 128
_LEAST_COLUMNS = 16
_CACHED = 1 << 16


@summing_loop
def _log_softmax(first: int, last: int, x: np.ndarray, classes: np.ndarray, out: np.ndarray) -> None:
    """Whole rows or, given a class for each row, a column of just those elements.

    Short rows are taken in blocks, so that `exp` gets a long vector however short a row is.
    """
    size = x.shape[1]
    height = _BLOCK // size if size < _LONG_ROW else 1
    tops, powers = np.empty(height, x.dtype), np.empty(_BLOCK, x.dtype)
    for start in range(first, last, height):
        count = min(height, last - start)
        for offset in range(count):
            tops[offset] = row_maximum(x, start + offset, ONE)
        if size < _LONG_ROW:
            for offset in range(count):
                for i in range(size):
                    powers[np.uint64(offset * size + i)] = x[start + offset, i] - tops[offset]
            for i in range(count * size):
                powers[i] = exp(powers[i])
        for offset in range(count):
            row, top, total = start + offset, tops[offset], 0.0
            if size < _LONG_ROW:
                for at in range(np.uint64(offset * size), np.uint64(offset * size + size)):
                    total += powers[at]
            else:
                for left in range(0, size, _BLOCK):
                    part = ZERO  # Vector sums are in the data's own dtype, and so are kept short.
                    for at in range(np.uint64(left), np.uint64(min(left + _BLOCK, size))):
                        part += exp(x[row, at] - top)
                    total += part
            _subtract(x, row, top, np.log(x.dtype.type(total)), classes, out)


@loop
def _subtract(x: np.ndarray, row: int, top: Real, log_total: Real, classes: np.ndarray, out: np.ndarray) -> None:
    """A loop of its own, whose order is kept: a large `top` would swallow `log_total`."""
    if classes.size:
        out[row, 0] = (x[row, classes[row]] - top) - log_total
    else:
        for i in range(x.shape[1]):
            out[row, i] = (x[row, i] - top) - log_total


_EVERY_CLASS = np.empty(0, np.int64)


def _log_softmax_rows(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    _log_softmax(first, last, x, _EVERY_CLASS, out)


def _log_softmax_columns(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    """Along the middle of three axes, where NumPy's loops over the last are already vectors."""
    height = max(_CACHED // x[0].size, 1)
    for start in range(first, last, height):
        block = np.s_[start : min(start + height, last)]
        np.subtract(x[block], x[block].max(1, keepdims=True), out=out[block])
        out[block] -= np.log(np.exp(out[block]).sum(1, np.float64, keepdims=True)).astype(out.dtype)


def log_softmax(x: np.ndarray, out: np.ndarray, axis: int) -> None:
    shape = around(x.shape, axis)
    if shape[2] < _LEAST_COLUMNS or not out.size:
        along_rows(_log_softmax_rows, axis, out, x)
    else:
        result = wide_output(out)
        operands = widened(x).reshape(shape), result.reshape(shape)
        spread(partial(quietly, _log_softmax_columns), shape[0], result.nbytes, *operands)
        narrow(result, out)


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
            for i in range(size):
                wide += grad[row, i]
            total = out.dtype.type(wide)
            for i in range(size):
                out[row, i] = grad[row, i] - out[row, i] * total


def log_softmax_backward(grad: np.ndarray, y: np.ndarray, out: np.ndarray, axis: int) -> None:
    along_rows(_log_softmax_backward, axis, out, grad, y)


def log_likelihoods(x: np.ndarray, classes: np.ndarray, axis: int) -> np.ndarray:
    """The log-softmax of each sample at its class, in the working dtype. The other classes' are never stored."""
    rows = widened(np.moveaxis(x, axis, -1)).reshape(classes.size, x.shape[axis])
    picked = np.empty((classes.size, 1), rows.dtype)
    spread(_log_softmax, classes.size, rows.nbytes, rows, as_int64(classes), picked)
    return picked.reshape(classes.shape)


def cross_entropy_backward(scale: np.ndarray, x: np.ndarray, classes: np.ndarray, out: np.ndarray, axis: int) -> None:
    result = wide_output(out)
    softmax(x, result, axis)
    outer, size, inner = around(x.shape, axis)
    samples = np.arange(outer)[:, None], as_int64(classes).reshape(outer, inner), np.arange(inner)
    result.reshape(outer, size, inner)[samples] -= 1
    factors = quietly(np.expand_dims(scale, axis).astype, result.dtype)
    elementwise.apply_ufunc(np.multiply, result, result, factors)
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
