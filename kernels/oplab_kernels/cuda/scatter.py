"""Sums into the places that indices name. They use atomics, so where indices repeat, rounding may vary between runs."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, movement
from oplab_kernels.cuda.arrays import Array, empty, flat
from oplab_kernels.cuda.launch import divide, over_elements, over_rows
from oplab_kernels.cuda.movement import along_axis, around, guarded, own_rows
from oplab_kernels.cuda.storage import storage_of, stored, working_type


@functools.cache
def _kernels_for(dtype: np.dtype) -> tuple[Any, Any]:
    load = storage_of(dtype).load

    @cuda.jit
    def add_rows(indices: Array, values: Array, out: Array, rows: int, size: int, width: int) -> None:
        for row in own_rows(rows):
            outer, pick = divide(row, indices.size)
            target = outer * size + guarded(indices, pick, size)
            for column in range(cuda.grid(1), width, cuda.gridsize(1)):
                cuda.atomic.add(out, target * width + column, load(values, row * width + column))

    @cuda.jit
    def add_elements(indices: Array, values: Array, out: Array, axis: Any) -> None:
        for i in range(cuda.grid(1), indices.size, cuda.gridsize(1)):
            cuda.atomic.add(out, along_axis(indices, i, axis), load(values, i))

    return add_rows, add_elements


def _summing(out: Array, add: Callable[[Array], None]) -> None:
    """A narrow `out` would round after each term, so its sums are kept in the working type."""
    kind = working_type(out.dtype)
    add(sums := out if out.dtype == kind else empty(out.shape, kind))
    if sums is not out:
        elementwise.cast(sums, out)


def scatter_add(x: Array, indices: Array, values: Array, out: Array, axis: int) -> None:
    def add(sums: Array) -> None:
        elementwise.cast(x, sums)
        if values.size:
            rows = math.prod(x.shape[:axis]) * indices.size
            operands, width = (flat(indices), stored(values), flat(sums)), values.size // rows
            over_rows(_kernels_for(x.dtype)[0], rows, width, *operands, rows, x.shape[axis], width)

    _summing(out, add)


def add_along_axis(values: Array, indices: Array, out: Array, axis: int | None) -> None:
    def add(sums: Array) -> None:
        movement.fill(sums, 0)
        operands = flat(indices), stored(values), flat(sums), around(out, indices, axis)
        over_elements(_kernels_for(values.dtype)[1], indices.size, *operands)

    _summing(out, add)
