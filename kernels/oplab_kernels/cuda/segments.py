"""Reductions over segments of rows, which may be looked up in a table first. An empty segment gives zeros."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement, reductions
from oplab_kernels.cuda.arrays import Array, download, empty, flat, upload
from oplab_kernels.cuda.launch import over_rows
from oplab_kernels.cuda.movement import guarded, own_rows
from oplab_kernels.cuda.storage import chain_type, optional, storage_of, stored


@functools.cache
def _kernel_for(name: str, dtype: np.dtype) -> Any:
    (_, load, store), combine = storage_of(dtype), functions.named(name)
    kind = chain_type(dtype) if name == "add" else storage_of(dtype).kind

    @cuda.jit
    def reduce_segments(x: Array, order: Array, scales: Array, ends: Array, out: Array, shape: Any, mean: bool) -> None:
        rows, width = shape
        for segment in own_rows(ends.size):
            start, stop = ends[segment - 1] if segment else 0, ends[segment]
            for column in range(cuda.grid(1), width, cuda.gridsize(1)):
                result = kind(0)
                for position in range(start, stop):
                    value = load(x, guarded(order, position, rows) * width + column)
                    value = value * load(scales, position) if scales.size else value
                    result = combine(result, kind(value)) if position > start else kind(value)
                store(out, segment * width + column, result / kind(stop - start) if mean and stop > start else result)

    return reduce_segments


def embedding_bag(order: Array, x: Array, lengths: Array | None, scales: Array | None, out: Array, reduce: str) -> None:
    """Reduces runs of the rows that `order` names by "sum", "mean" or "max". Without lengths, it has a row for each."""
    if lengths is None:
        movement.fill(lengths := empty(order.shape[:1], np.int64), order.shape[1])
    reductions.cumsum(elementwise.converted(lengths, np.int64), ends := empty(lengths.shape, np.int64), 0)
    kernel, width = _kernel_for("maximum" if reduce == "max" else "add", x.dtype), math.prod(x.shape[1:])
    arrays = stored(x), flat(order), optional(scales, x.dtype), ends, stored(out)
    over_rows(kernel, ends.size, width, *arrays, (x.shape[0], width), reduce == "mean")


def by_lengths(x: Array, lengths: Array, out: Array, reduce: str) -> None:
    movement.arange(order := empty(x.shape[:1], np.int64))
    embedding_bag(order, x, lengths, None, out, reduce)


def by_ids(x: Array, ids: Array, out: Array, reduce: str) -> None:
    """The rows are put in order on the host, so that no atomics are needed and the result is the same every time."""
    values = download(ids).astype(np.int64)
    order, lengths = np.argsort(values, kind="stable"), np.bincount(values, minlength=out.shape[0])
    embedding_bag(upload(order), x, upload(lengths), None, out, reduce)
