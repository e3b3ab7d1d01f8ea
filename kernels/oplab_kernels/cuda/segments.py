"""Reductions over segments of rows, and sums into the rows that indices name. An empty segment gives zeros."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement
from oplab_kernels.cuda.arrays import Array, download, empty, flat, offsets_of, upload
from oplab_kernels.cuda.launch import over_rows
from oplab_kernels.cuda.movement import own_rows


@functools.cache
def _kernel_for(name: str) -> Any:
    combine = functions.named(name)

    @cuda.jit
    def reduce_segments(x: Array, order: Array, offsets: Array, out: Array, width: int, average: bool) -> None:
        for segment in own_rows(offsets.size - 1):
            start, stop = offsets[segment], offsets[segment + 1]
            for column in range(cuda.grid(1), width, cuda.gridsize(1)):
                result = 0.0
                for position in range(start, stop):
                    value = np.float64(x[order[position] * width + column])
                    result = combine(result, value) if position > start else value
                out[segment * width + column] = result / (stop - start) if average and stop > start else result

    return reduce_segments


def _reduce(x: Array, order: Array, lengths: np.ndarray, out: Array, reduce: str) -> None:
    kernel, width = _kernel_for("maximum" if reduce == "max" else "add"), math.prod(x.shape[1:])
    operands = flat(elementwise.widened(x)), order, upload(offsets_of(lengths))
    with elementwise.writing(out) as result:
        over_rows(kernel, len(lengths), width, *operands, result, width, reduce == "mean")


def by_lengths(x: Array, lengths: Array, out: Array, reduce: str) -> None:
    """Reduces consecutive runs of rows by "sum", "mean" or "max"."""
    movement.arange(order := empty(x.shape[:1], np.int64))
    _reduce(x, order, download(lengths), out, reduce)


def by_ids(x: Array, ids: Array, out: Array, reduce: str) -> None:
    """The rows are put in order on the host, so that no atomics are needed and the result is the same every time."""
    values = download(ids).astype(np.int64)
    _reduce(x, upload(np.argsort(values, kind="stable")), np.bincount(values, minlength=out.shape[0]), out, reduce)


@cuda.jit
def _scatter_add(indices: Array, values: Array, out: Array, rows: int, size: int, width: int) -> None:
    for row in own_rows(rows):
        target = row // indices.size * size + np.int64(indices[row % indices.size])
        for column in range(cuda.grid(1), width, cuda.gridsize(1)):
            cuda.atomic.add(out, target * width + column, values[row * width + column])


def scatter_add(x: Array, indices: Array, values: Array, out: Array, axis: int) -> None:
    """With atomics: where indices repeat, the rounding of floats may differ from run to run."""
    kind = elementwise.working_type(x.dtype)
    result = out if out.dtype == kind else empty(out.shape, kind)
    elementwise.cast(x, result)
    if values.size:
        rows = math.prod(x.shape[:axis]) * indices.size
        operands = flat(indices), flat(elementwise.converted(values, kind)), flat(result)
        over_rows(_scatter_add, rows, values.size // rows, *operands, rows, x.shape[axis], values.size // rows)
    if result is not out:
        elementwise.cast(result, out)
