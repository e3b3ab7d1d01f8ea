"""Reductions and running sums along axes, through shared memory. Without atomics, a result is the same every time."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement
from oplab_kernels.cuda.arrays import Array, download, empty, flat, view
from oplab_kernels.cuda.elementwise import widened, working_type, writing
from oplab_kernels.cuda.launch import THREADS, Lines, device_function, over_elements, over_lines, piece_of, turns


def across_lanes(name: str, kind: Any) -> Any:
    """A device function that gives each lane of a piece the named combination of all their values.

    Each caller needs its own: if a kernel reaches one by two routes, Numba defines its shared array twice.
    """
    combine = functions.named(name)

    @device_function
    def across(value: Any, lane: int, lines: Lines) -> Any:
        shared, thread = cuda.shared.array(THREADS, kind), cuda.threadIdx.x
        shared[thread] = value
        cuda.syncthreads()
        half = lines.lanes // 2
        while half:
            if lane < half:
                shared[thread] = combine(shared[thread], shared[thread + half * lines.gap])
            cuda.syncthreads()
            half //= 2
        result = shared[thread - lane * lines.gap]
        cuda.syncthreads()  # The next call writes over it.
        return result

    return across


@functools.cache
def over_piece(name: str, kind: Any) -> Any:
    """A device function that gives each lane the named combination of a piece's elements."""
    combine, across, neutral = functions.named(name), across_lanes(name, kind), _neutral(name, kind)

    @device_function
    def reduce(x: Array, first: int, length: int, lane: int, lines: Lines) -> Any:
        value = kind(neutral)
        for i in range(lane, length, lines.lanes):
            value = combine(value, kind(x[first + i * lines.inner]))
        return across(value, lane, lines)

    return reduce


def _neutral(name: str, kind: Any) -> Any:
    low, high = (np.iinfo(kind).min, np.iinfo(kind).max) if np.dtype(kind).kind in "iu" else (-np.inf, np.inf)
    return kind({"add": 0, "maximum": low, "minimum": high}[name])


def _accumulator(name: str, dtype: np.dtype) -> Any:
    """As on the CPU, floats are added up in float64."""
    return np.float64 if name == "add" and dtype.kind not in "biu" else working_type(dtype)


def as_lines(x: Array, axes: tuple[int, ...]) -> tuple[Array, tuple[int, int, int]]:
    """`x`, flat and readable, and the shape in which the ascending `axes` are its middle one."""
    x, size = widened(x), math.prod(x.shape[axis] for axis in axes)
    if axes and axes[-1] - axes[0] < len(axes):
        return flat(x), (math.prod(x.shape[: axes[0]]), size, math.prod(x.shape[axes[-1] + 1 :]))
    moved = empty((x.size,), x.dtype)
    movement.rearrange(x, lambda model: np.moveaxis(model, axes, range(-len(axes), 0)), moved)
    return moved, (math.prod(size for axis, size in enumerate(x.shape) if axis not in axes), size, 1)


@functools.cache
def _fold_kernel(name: str, kind: Any) -> Any:
    reduce = over_piece(name, kind)

    @cuda.jit
    def fold(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            piece, lane, first, length = piece_of(lines, turn)
            result = reduce(x, first, length, lane, lines)
            if lane == 0 and piece < lines.total:
                out[piece] = result

    return fold


def fold(name: str, x: Array, out: Array, axes: tuple[int, ...]) -> None:
    """Reduces by "add", "maximum" or "minimum". Long lines go in two steps: their pieces first."""
    kind = _accumulator(name, x.dtype)
    kernel, (x, (outer, size, inner)) = _fold_kernel(name, kind), as_lines(x, axes)
    lines = Lines.of(outer, size, inner, may_cut=True)
    if lines.pieces > 1:
        over_lines(kernel, lines, x, x := empty((lines.total,), kind))
        lines = Lines.of(outer, lines.pieces, inner)
    with writing(out) as result:
        over_lines(kernel, lines, x, result)


def mean(x: Array, out: Array, axes: tuple[int, ...]) -> None:
    fold("add", x, sums := empty(out.shape, np.float64), axes)
    elementwise.apply("divide", out, [sums], [math.prod(x.shape[axis] for axis in axes)], [sums.dtype])


@functools.cache
def _locate_kernel(name: str, kind: Any) -> Any:
    extreme, earliest = over_piece(name, kind), across_lanes("minimum", np.int64)

    @cuda.jit
    def locate(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            piece, lane, first, length = piece_of(lines, turn)
            best, found = extreme(x, first, length, lane, lines), length
            for i in range(lane, length, lines.lanes):
                value = kind(x[first + i * lines.inner])
                if value == best or value != value:
                    found = min(found, i)
            found = earliest(found, lane, lines)
            if lane == 0 and piece < lines.total:
                out[piece] = found

    return locate


def locate(name: str, x: Array, out: Array, axes: tuple[int, ...]) -> None:
    """The position of the first "maximum" or "minimum", or of the first NaN."""
    x, shape = as_lines(x, axes)
    over_lines(_locate_kernel(name, working_type(x.dtype)), Lines.of(*shape), x, flat(out))


@functools.cache
def _scan_kernel(kind: Any) -> Any:
    @cuda.jit
    def scan(lines: Lines, x: Array, carries: Array, out: Array) -> None:
        """`carries` has the running sum of the pieces' totals."""
        shared, thread = cuda.shared.array(THREADS, kind), cuda.threadIdx.x
        for turn in turns(lines):
            piece, lane, first, length = piece_of(lines, turn)
            carry = carries[piece - lines.inner] if length and piece // lines.inner % lines.pieces else kind(0)
            for start in range(0, lines.span, lines.lanes):
                at, is_inside = first + (start + lane) * lines.inner, start + lane < length
                shared[thread] = value = kind(x[at]) if is_inside else kind(0)
                reach = 1
                while reach < lines.lanes:
                    cuda.syncthreads()
                    if lane >= reach:
                        value += shared[thread - reach * lines.gap]
                    cuda.syncthreads()
                    shared[thread] = value
                    reach *= 2
                if is_inside:
                    out[at] = carry + value
                cuda.syncthreads()
                carry += shared[thread + (lines.lanes - 1 - lane) * lines.gap]
                cuda.syncthreads()

    return scan


def cumsum(x: Array, out: Array, axis: int) -> None:
    kind = _accumulator("add", x.dtype)
    x, (outer, size, inner) = as_lines(view(x, out.shape), (axis % out.ndim,))
    lines = Lines.of(outer, size, inner, may_cut=True)
    carries = empty((outer, lines.pieces, inner), kind)
    if lines.pieces > 1:
        over_lines(_fold_kernel("add", kind), lines, x, totals := empty((lines.total,), kind))
        cumsum(totals, carries, 1)
    with writing(out) as result:
        over_lines(_scan_kernel(kind), lines, x, flat(carries), result)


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
