"""The cross entropies."""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import (
    around,
    as_int64,
    loadable,
    loop,
    narrow,
    quietly,
    storable,
    wide_output,
    widened,
    working_dtype,
)
from oplab_kernels.cpu.rows import add_powers, row_maximum, spare_row, store_scaled
from oplab_kernels.cpu.softmax import softmax
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import ONE, ZERO, softplus


@loop
def _backward_rows(
    first: int, last: int, scale: np.ndarray, x: np.ndarray, classes: np.ndarray, out: np.ndarray
) -> None:
    powers, top = spare_row(x), row_maximum(x, first) if first < last else ZERO
    for row in range(first, last):
        total, top = add_powers(x, row, top, powers), row_maximum(x, min(row + 1, last - 1))
        powers[0, classes[row]] -= total
        store_scaled(out, row, powers, scale[row] / total)


def cross_entropy_backward(scale: np.ndarray, x: np.ndarray, classes: np.ndarray, out: np.ndarray, axis: int) -> None:
    outer, size, inner = around(x.shape, axis)
    scale, classes = quietly(np.array, scale, working_dtype(out.dtype), order="C").ravel(), as_int64(classes)
    if inner == 1:
        rows, result = loadable(x).reshape(outer, size), storable(out)
        spread(_backward_rows, outer, 4 * x.size, scale, rows, classes, result.reshape(outer, size))
    else:
        result = wide_output(out)
        softmax(x, result, axis)
        blocks = result.reshape(outer, size, inner)
        blocks[np.arange(outer)[:, None], classes.reshape(outer, inner), np.arange(inner)] -= 1
        elementwise.apply_ufunc(np.multiply, blocks, blocks, scale.reshape(outer, 1, inner))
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
