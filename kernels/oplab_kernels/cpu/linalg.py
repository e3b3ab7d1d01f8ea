"""Matrix products. BLAS does the work."""

from __future__ import annotations

import math

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import narrow, quietly, wide_output, working_dtype


def _operand(array: np.ndarray) -> np.ndarray:
    """Not made contiguous, because BLAS reads a transposed matrix where it lies."""
    return array.astype(working_dtype(array.dtype), copy=False)


def matmul(a: np.ndarray, b: np.ndarray, out: np.ndarray) -> None:
    result = wide_output(out)
    quietly(np.matmul, _operand(a), _operand(b), result)
    narrow(result, out)


def linear(x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, out: np.ndarray, relu: bool = False) -> None:
    rows, (outputs, inputs) = math.prod(x.shape[:-1]), weight.shape
    result = wide_output(out)
    quietly(np.matmul, _operand(x).reshape(rows, inputs), _operand(weight).T, result.reshape(rows, outputs))
    if bias is not None:
        elementwise.apply_ufunc(np.add, result, result, _operand(bias))
    if relu:
        elementwise.apply_ufunc(np.maximum, result, result, 0)
    narrow(result, out)
