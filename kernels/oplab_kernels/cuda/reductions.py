"""Reductions and running sums along axes. Without atomics, a result is the same every time."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement
from oplab_kernels.cuda.arrays import Array, download, empty, flat, view
from oplab_kernels.cuda.launch import (
    THREADS,
    WARP,
    Lines,
    device_function,
    over_elements,
    over_lines,
    piece_of,
    places_of,
    turns,
)
from oplab_kernels.cuda.storage import chain_type, storage_of, stored, working_type


def across_lanes(name: str, kind: Any) -> Any:
    """A device function that gives each lane of a piece the named combination of all their values.

    Each caller needs its own: if a kernel reaches one by two routes, Numba defines its shared array twice.
    """
    combine, shuffled = functions.named(name), np.int64 if kind is np.uint64 else kind  # Numba shuffles no unsigned.

    @device_function
    def across(value: Any, lines: Lines) -> Any:
        shared, thread = cuda.shared.array(THREADS, kind), np.int64(cuda.threadIdx.x)
        reach, width, warp = lines.gap, lines.gap * lines.lanes, (1 << min(cuda.blockDim.x, WARP)) - 1
        while reach < min(width, WARP):  # Within a warp, lanes swap registers with ones ever further off.
            value = combine(value, kind(cuda.shfl_xor_sync(warp, shuffled(value), reach)))
            reach *= 2
        if reach < width:  # Then each reads every warp's result, and all in one order.
            shared[thread] = value
            cuda.syncthreads()
            first = (thread & -width) + (thread & (reach - 1))
            value, other = shared[first], first + reach
            while other < first + width:
                value, other = combine(value, shared[other]), other + reach
            cuda.syncthreads()  # The next call writes over it.
        return value

    return across


def over_piece(name: str, dtype: np.dtype, kind: Any) -> Any:
    """A device function that gives each lane the named combination of a piece's elements."""
    combine, across, neutral = functions.named(name), across_lanes(name, kind), _neutral(name, kind)
    load = storage_of(dtype).load

    @device_function
    def reduce(x: Array, places: range, lines: Lines) -> Any:
        value = kind(neutral)
        for at in places:
            value = combine(value, kind(load(x, at)))
        return across(value, lines)

    return reduce


def _neutral(name: str, kind: Any) -> Any:
    low, high = (np.iinfo(kind).min, np.iinfo(kind).max) if np.dtype(kind).kind in "iu" else (-np.inf, np.inf)
    return kind({"add": 0, "maximum": low, "minimum": high}[name])


def as_lines(x: Array, axes: tuple[int, ...]) -> tuple[Array, tuple[int, int, int]]:
    """`x` as it is `stored`, and the shape in which the ascending `axes` are its middle one."""
    size = math.prod(x.shape[axis] for axis in axes)
    if axes and axes[-1] - axes[0] < len(axes):
        return stored(x), (math.prod(x.shape[: axes[0]]), size, math.prod(x.shape[axes[-1] + 1 :]))
    moved = empty((x.size,), x.dtype)
    movement.rearrange(x, lambda model: np.moveaxis(model, axes, range(-len(axes), 0)), moved)
    return stored(moved), (math.prod(size for axis, size in enumerate(x.shape) if axis not in axes), size, 1)


@functools.cache
def _fold_kernel(name: str, dtype: np.dtype, kind: Any, out_dtype: np.dtype) -> Any:
    reduce, store = over_piece(name, dtype, kind), storage_of(out_dtype).store

    @cuda.jit
    def fold(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            number, lane, _, _ = piece = piece_of(lines, turn)
            result = reduce(x, places_of(lines, piece), lines)
            if lane == 0 and number < lines.total:
                store(out, number, result)

    return fold


def fold(name: str, x: Array, out: Array, axes: tuple[int, ...]) -> None:
    """Reduces by "add", "maximum" or "minimum". Long lines go in two steps: their pieces first."""
    dtype, kind, (x, (outer, size, inner)) = x.dtype, working_type(x.dtype), as_lines(x, axes)
    lines = Lines.of(outer, size, inner, may_cut=True)
    if lines.pieces > 1:
        over_lines(_fold_kernel(name, dtype, kind, np.dtype(kind)), lines, x, x := empty((lines.total,), kind))
        dtype, lines = x.dtype, Lines.of(outer, lines.pieces, inner)
    over_lines(_fold_kernel(name, dtype, kind, out.dtype), lines, x, stored(out))


def mean(x: Array, out: Array, axes: tuple[int, ...]) -> None:
    fold("add", x, sums := empty(out.shape, working_type(x.dtype)), axes)
    elementwise.apply("divide", out, [sums], [math.prod(x.shape[axis] for axis in axes)])


@functools.cache
def _locate_kernel(name: str, dtype: np.dtype) -> Any:
    kind, load, _ = storage_of(dtype)
    extreme, earliest = over_piece(name, dtype, kind), across_lanes("minimum", np.int64)

    @cuda.jit
    def locate(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            number, lane, first, length = piece = piece_of(lines, turn)
            best, found = extreme(x, places_of(lines, piece), lines), length
            for i in range(lane, length, lines.lanes):
                value = load(x, first + i * lines.inner)
                if value == best or value != value:
                    found = min(found, i)
            found = earliest(found, lines)
            if lane == 0 and number < lines.total:
                out[number] = found

    return locate


def locate(name: str, x: Array, out: Array, axes: tuple[int, ...]) -> None:
    """The position of the first "maximum" or "minimum", or of the first NaN."""
    values, shape = as_lines(x, axes)
    over_lines(_locate_kernel(name, x.dtype), Lines.of(*shape), values, flat(out))


@functools.cache
def _scan_kernel(dtype: np.dtype, out_dtype: np.dtype) -> Any:
    kind, load, store = chain_type(dtype), storage_of(dtype).load, storage_of(out_dtype).store

    @cuda.jit
    def scan(lines: Lines, x: Array, carries: Array, out: Array) -> None:
        """`carries` has the running sum of the pieces' totals."""
        shared, thread = cuda.shared.array(THREADS, kind), cuda.threadIdx.x
        for turn in turns(lines):
            piece, lane, first, length = piece_of(lines, turn)
            carry = carries[piece - lines.inner] if length and piece // lines.inner % lines.pieces else kind(0)
            for start in range(0, lines.span, lines.lanes):
                at, is_inside = first + (start + lane) * lines.inner, start + lane < length
                shared[thread] = value = kind(load(x, at)) if is_inside else kind(0)
                reach = 1
                while reach < lines.lanes:
                    cuda.syncthreads()
                    if lane >= reach:
                        value += shared[thread - reach * lines.gap]
                    cuda.syncthreads()
                    shared[thread] = value
                    reach *= 2
                if is_inside:
                    store(out, at, carry + value)
                cuda.syncthreads()
                carry += shared[thread + (lines.lanes - 1 - lane) * lines.gap]
                cuda.syncthreads()

    return scan


def cumsum(x: Array, out: Array, axis: int) -> None:
    dtype, kind = x.dtype, chain_type(x.dtype)
    x, (outer, size, inner) = as_lines(view(x, out.shape), (axis % out.ndim,))
    lines = Lines.of(outer, size, inner, may_cut=True)
    carries = empty((outer, lines.pieces, inner), kind)
    if lines.pieces > 1:
        over_lines(_fold_kernel("add", dtype, kind, carries.dtype), lines, x, totals := empty((lines.total,), kind))
        cumsum(totals, carries, 1)
    over_lines(_scan_kernel(dtype, out.dtype), lines, x, flat(carries), stored(out))


@cuda.jit
def _list_positions(mask: Array, ranks: Array, out: Array) -> None:
    for i in range(cuda.grid(1), mask.size, cuda.gridsize(1)):
        if mask[i]:
            out[ranks[i] - 1] = i


def flatnonzero(x: Array) -> Array:
    mask, ranks = flat(elementwise.converted(x, np.bool_)), empty((x.size,), np.int64)
    cumsum(mask, ranks, 0)
    out = empty((int(download(ranks[x.size - 1 :])[0]) if x.size else 0,), np.int64)
    over_elements(_list_positions, x.size, mask, ranks, out)
    return out
