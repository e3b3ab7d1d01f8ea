"""Dropout. An element's bits depend only on the seed and its position, so the mask is the same as the CPU's."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement
from oplab_kernels.cuda.arrays import Array, flat
from oplab_kernels.cuda.launch import device_function, over_elements
from oplab_kernels.cuda.storage import optional, storage_of, stored, working_type
from oplab_kernels.scalars import Real

_random_bits, _scale_kept = functions.named("random_bits"), functions.named("scale_kept")


@functools.cache
def _kernel_for(dtype: np.dtype) -> Any:
    _, load, store = storage_of(dtype)

    @device_function
    def drop(value: Real, i: int, out: Array, mask: Array, numbers: tuple[Real, Real, Real]) -> None:
        seed, cutoff, scale = numbers
        mask[i] = kept = _random_bits(seed, np.uint64(i)) >= cutoff
        store(out, i, _scale_kept(value, kept, scale))

    @cuda.jit
    def dropout(x: Array, seed: Array, out: Array, mask: Array, cutoff: Real, scale: Real) -> None:
        i, step = cuda.grid(1), cuda.gridsize(1)
        numbers = np.uint64(seed[0]) if seed.size else np.uint64(0), cutoff, scale
        while i + 3 * step < x.size:
            # Four loads at a time hide the wait for memory.
            for value in load(x, i), load(x, i + step), load(x, i + 2 * step), load(x, i + 3 * step):
                drop(value, i, out, mask, numbers)
                i += step
        for j in range(i, x.size, step):
            drop(load(x, j), j, out, mask, numbers)

    return dropout


def dropout(x: Array, seed: Array | None, out: Array, mask: Array, ratio: float) -> None:
    if ratio == 1:
        movement.fill(out, 0)
        movement.fill(mask, False)
        return
    numbers = np.uint64(math.ceil(ratio * 2**53)), working_type(x.dtype)(1 / (1 - ratio))
    over_elements(_kernel_for(x.dtype), x.size, stored(x), optional(seed, np.int64), stored(out), flat(mask), *numbers)


def dropout_backward(grad: Array, mask: Array, out: Array, ratio: float) -> None:
    if ratio == 1:
        movement.fill(out, 0)
    else:
        elementwise.apply("scale_kept", out, (grad, mask), (1 / (1 - ratio),))
