"""Softmax, and its backward pass."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab_kernels.cpu import primitives  # noqa: F401  (it makes `exp` callable from loops)
from oplab_kernels.cpu.launch import loop, narrow, spread, summing_loop, wide_output, widened
from oplab_kernels.scalars import exp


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


@loop
def _softmax(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, last):
        top = x[row, 0]
        for i in range(x.shape[1]):
            top = max(top, x[row, i])
        total = 0.0
        for i in range(x.shape[1]):
            out[row, i] = exp(x[row, i] - top)
            total += out[row, i]
        for i in range(x.shape[1]):
            out[row, i] /= total


def softmax(x: np.ndarray, out: np.ndarray, axis: int) -> None:
    along_rows(_softmax, axis, out, x)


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
