"""What `oplab demo` checks."""

import numba
import numpy as np


def softmax_numpy(x: np.ndarray) -> np.ndarray:
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


@numba.njit(error_model="numpy")
def softmax(x: np.ndarray, y: np.ndarray) -> None:
    for i in range(x.shape[0]):
        total = 0.0
        for j in range(x.shape[1]):
            y[i, j] = np.exp(x[i, j])
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total


@numba.njit(error_model="numpy")
def repaired_softmax(x: np.ndarray, y: np.ndarray) -> None:
    for i in range(x.shape[0]):
        top, total = x[i, 0], 0.0
        for j in range(x.shape[1]):
            top = max(top, x[i, j])
        for j in range(x.shape[1]):
            y[i, j] = np.exp(x[i, j] - top)
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total
