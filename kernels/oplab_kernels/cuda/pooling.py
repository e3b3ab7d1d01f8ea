"""Max and average pooling, with a thread for each result. Kernels see three spatial axes, some perhaps of size 1."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
from numba import cuda

from oplab_kernels.cuda.arrays import Array
from oplab_kernels.cuda.launch import device_function, divide, over_elements
from oplab_kernels.cuda.storage import optional, storage_of, stored
from oplab_kernels.windows import Window


class _Axis(NamedTuple):
    size: int
    positions: int
    span: int
    stride: int
    before: int
    after: int
    dilation: int


_Axes = tuple[_Axis, _Axis, _Axis]


def _axes(x: Array, pooled: Array, windows: Sequence[Window]) -> tuple[_Axis, ...]:
    given = zip(x.shape[2:], pooled.shape[2:], windows, strict=True)
    axes = [
        _Axis(size, count, each.span, each.stride, each.before, each.after, each.dilation)
        for size, count, each in given
    ]
    return (_Axis(1, 1, 1, 1, 0, 0, 1),) * (3 - len(axes)) + tuple(axes)


@device_function
def _coordinates(i: int, depth: int, height: int, width: int) -> tuple[int, int, int, int]:
    i, x = divide(i, width)
    i, y = divide(i, height)
    plane, z = divide(i, depth)
    return plane, z, y, x


@device_function
def _taps(axis: _Axis, position: int) -> range:
    """Those of a window that fall inside the axis."""
    start = position * axis.stride - axis.before
    return range(start if start >= 0 else start % axis.dilation, min(start + axis.span, axis.size), axis.dilation)


@device_function
def _counted(axis: _Axis, position: int, count_padding: bool) -> int:
    """What a window's mean divides by. An average has no dilation."""
    start = position * axis.stride - axis.before
    return (
        min(axis.span, axis.size + axis.after - start)
        if count_padding
        else min(start + axis.span, axis.size) - max(start, 0)
    )


@device_function
def _covering(axis: _Axis, at: int) -> range:
    """The positions of the windows over an element."""
    padded = at + axis.before
    first = divide(padded - axis.span, axis.stride)[0] + 1 if padded >= axis.span else 0
    return range(first, min(divide(padded, axis.stride)[0] + 1, axis.positions))


@functools.cache
def _kernels_for(dtype: np.dtype) -> SimpleNamespace:
    kind, load, store = storage_of(dtype)

    @cuda.jit
    def max_pool(axes: _Axes, x: Array, out: Array, places: Array) -> None:
        """Fills whichever is not empty. As in PyTorch, the first maximum wins, or else the last NaN."""
        deep, high, wide = axes
        for i in range(cuda.grid(1), max(out.size, places.size), cuda.gridsize(1)):
            plane, d, h, w = _coordinates(i, deep.positions, high.positions, wide.positions)
            best, place, rows, columns = kind(0), -1, _taps(high, h), _taps(wide, w)
            for z in _taps(deep, d):
                for y in rows:
                    line = ((plane * deep.size + z) * high.size + y) * wide.size
                    for column in columns:
                        value = load(x, line + column)
                        if place < 0 or value > best or value != value:
                            best, place = value, line + column
            if out.size:
                store(out, i, best)
            else:
                places[i] = place

    @cuda.jit
    def avg_pool(axes: _Axes, x: Array, out: Array, count_padding: bool) -> None:
        deep, high, wide = axes
        for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            plane, d, h, w = _coordinates(i, deep.positions, high.positions, wide.positions)
            total, rows, columns = kind(0), _taps(high, h), _taps(wide, w)
            for z in _taps(deep, d):
                for y in rows:
                    line, part = ((plane * deep.size + z) * high.size + y) * wide.size, kind(0)
                    for column in columns:
                        part += load(x, line + column)
                    total += part
            lines = kind(_counted(deep, d, count_padding)) * kind(_counted(high, h, count_padding))
            store(out, i, total / (lines * kind(_counted(wide, w, count_padding))))

    @cuda.jit
    def avg_pool_backward(axes: _Axes, grad: Array, out: Array, count_padding: bool) -> None:
        """Each element collects from the windows over it, which takes no atomics."""
        deep, high, wide = axes
        for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
            plane, z, y, x = _coordinates(i, deep.size, high.size, wide.size)
            total, rows, columns = kind(0), _covering(high, y), _covering(wide, x)
            for d in _covering(deep, z):
                for h in rows:
                    line = ((plane * deep.positions + d) * high.positions + h) * wide.positions
                    lines = kind(_counted(deep, d, count_padding)) * kind(_counted(high, h, count_padding))
                    for w in columns:
                        total += load(grad, line + w) / (lines * kind(_counted(wide, w, count_padding)))
            store(out, i, total)

    return SimpleNamespace(maximum=max_pool, average=avg_pool, backward=avg_pool_backward)


def max_pool(x: Array, out: Array, windows: Sequence[Window]) -> None:
    """An `out` of integers gets the position of each maximum in all of `x`, in C order."""
    values, places = (None, out) if out.dtype.kind == "i" else (out, None)
    outputs = optional(values, x.dtype), optional(places, np.int64)
    over_elements(_kernels_for(x.dtype).maximum, out.size, _axes(x, out, windows), stored(x), *outputs)


def avg_pool(x: Array, out: Array, windows: Sequence[Window], count_padding: bool) -> None:
    kernel = _kernels_for(x.dtype).average
    over_elements(kernel, out.size, _axes(x, out, windows), stored(x), stored(out), bool(count_padding))


def avg_pool_backward(grad: Array, out: Array, windows: Sequence[Window], count_padding: bool) -> None:
    kernel = _kernels_for(grad.dtype).backward
    over_elements(kernel, out.size, _axes(out, grad, windows), stored(grad), stored(out), bool(count_padding))
