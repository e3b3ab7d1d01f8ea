"""Scaling to unit length. Lengths are taken in float64."""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu.lanes import LANES, across, add, larger, load, sign, store, vector_of
from oplab_kernels.cpu.launch import loop
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.rows import along_rows, inner_product


@inlined
def _length(x: np.ndarray, row: int, euclidean: bool) -> float:
    if euclidean:
        return np.sqrt(inner_product(x, x, row))
    total = vector_of(0, np.float64)
    for at in range(0, x.shape[1], LANES):
        values = load(x, row, at, 0)
        total += larger(0 - values, values)
    return across(add, total)


@loop
def _normalize(first: int, last: int, x: np.ndarray, out: np.ndarray, euclidean: bool, eps: float) -> None:
    for row in range(first, last):
        divisor = larger(eps, _length(x, row, euclidean))
        for at in range(0, x.shape[1], LANES):
            store(out, row, at, load(x, row, at, 0) / divisor)


def normalize(x: np.ndarray, out: np.ndarray, p: float, axis: int, eps: float) -> None:
    along_rows(_normalize, axis, out, [x], bool(p == 2), float(eps))


@loop
def _normalize_backward(
    first: int, last: int, grad: np.ndarray, x: np.ndarray, out: np.ndarray, euclidean: bool, eps: float
) -> None:
    for row in range(first, last):
        length = _length(x, row, euclidean)
        scale = 1 / larger(eps, length)
        along = 0.0 if length < eps else inner_product(grad, x, row) * scale * (scale if euclidean else 1.0)
        for at in range(0, x.shape[1], LANES):
            values = vector_of(load(x, row, at, 0), np.float64)
            slopes = values if euclidean else sign(values)
            store(out, row, at, (load(grad, row, at, 0) - slopes * along) * scale)


def normalize_backward(grad: np.ndarray, x: np.ndarray, out: np.ndarray, p: float, axis: int, eps: float) -> None:
    along_rows(_normalize_backward, axis, out, [grad, x], bool(p == 2), float(eps))
