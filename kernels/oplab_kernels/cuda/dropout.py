"""Dropout. An element's bits depend only on the seed and its position, so the mask is the same as the CPU's."""

from __future__ import annotations

import math

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement
from oplab_kernels.cuda.arrays import Array, flat
from oplab_kernels.cuda.launch import device_function, over_elements
from oplab_kernels.scalars import Real

_random_bits, _scale_kept = functions.named("random_bits"), functions.named("scale_kept")


@device_function
def _drop(value: Real, i: int, out: Array, mask: Array, numbers: tuple[Real, Real, Real]) -> None:
    seed, cutoff, scale = numbers
    mask[i] = kept = _random_bits(seed, np.uint64(i)) >= cutoff
    out[i] = _scale_kept(type(scale)(value), kept, scale)


@cuda.jit
def _dropout(x: Array, out: Array, mask: Array, numbers: tuple[Real, Real, Real]) -> None:
    i, step = cuda.grid(1), cuda.gridsize(1)
    while i + 3 * step < x.size:
        values = x[i], x[i + step], x[i + 2 * step], x[i + 3 * step]  # Four loads at a time hide the wait for memory.
        for value in values:
            _drop(value, i, out, mask, numbers)
            i += step
    for j in range(i, x.size, step):
        _drop(x[j], j, out, mask, numbers)


def dropout(x: Array, out: Array, mask: Array, ratio: float, seed: int) -> None:
    if ratio == 1:
        movement.fill(out, 0)
        movement.fill(mask, False)
        return
    scale = elementwise.working_type(x.dtype)(1 / (1 - ratio))
    numbers = np.uint64(seed % 2**64), np.uint64(math.ceil(ratio * 2**53)), scale
    with elementwise.writing(out) as result:
        over_elements(_dropout, x.size, flat(elementwise.widened(x)), result, flat(mask), numbers)


def dropout_backward(grad: Array, mask: Array, out: Array, ratio: float) -> None:
    if ratio == 1:
        movement.fill(out, 0)
    else:
        elementwise.apply("scale_kept", out, (grad, mask), (1 / (1 - ratio),))
