"""Layer and RMS norm. The lanes of a row read it from memory once, and then from the cache."""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import movement, reductions
from oplab_kernels.cuda.arrays import Array, empty, flat
from oplab_kernels.cuda.launch import Lines, device_function, divide, over_lines, piece_of, turns
from oplab_kernels.cuda.reductions import across_lanes
from oplab_kernels.cuda.storage import optional, storage_of, stored, working_type

Statistics = tuple[Any, Any, Any]
"""A row's mean in two parts, and the factor. Rounded to one number, a large mean would shift the whole row."""


@device_function
def _normal(value: Any, statistics: Statistics) -> Any:
    rough, rest, scale = statistics
    return (value - rough - rest) * scale


@functools.cache
def _kernels_for(dtype: np.dtype) -> SimpleNamespace:
    kind, load, store = storage_of(dtype)
    add_moments, add_up = across_lanes("add", kind), across_lanes("add", kind)

    @device_function
    def statistics_of(x: Array, first: int, columns: range, lines: Lines, eps: Any, centered: bool) -> Statistics:
        """Squares are taken around the mean, as `mean(x * x) - mean(x) ** 2` would cancel."""
        count, rough, rest, squares = kind(lines.size), kind(0), kind(0), kind(0)
        if centered:
            for i in columns:
                rough += load(x, first + i)
            rough = add_moments(rough, lines) / count
        for i in columns:
            deviation = load(x, first + i) - rough
            rest += deviation
            squares += deviation * deviation
        rest = add_moments(rest, lines) / count if centered else kind(0)
        return rough, rest, kind(1) / math.sqrt(abs(add_moments(squares, lines) / count - rest * rest) + eps)

    @device_function
    def weighted(value: Any, weight: Array, i: int) -> Any:
        return value * load(weight, i) if weight.size else value

    @cuda.jit
    def norm(lines: Lines, x: Array, weight: Array, bias: Array, out: Array, eps: Any, centered: bool) -> None:
        for turn in turns(lines):
            _, lane, first, length = piece_of(lines, turn)
            columns = range(lane, length, lines.lanes)
            statistics = statistics_of(x, first, columns, lines, eps, centered)
            for i in columns:
                value = weighted(_normal(load(x, first + i), statistics), weight, i)
                store(out, first + i, value + load(bias, i) if bias.size else value)

    @cuda.jit
    def norm_backward(
        lines: Lines, grad: Array, x: Array, weight: Array, out: Array, saved: Array, eps: Any, centered: bool
    ) -> None:
        for turn in turns(lines):
            row, lane, first, length = piece_of(lines, turn)
            columns = range(lane, length, lines.lanes)
            statistics, level, slope = statistics_of(x, first, columns, lines, eps, centered), kind(0), kind(0)
            for i in columns:
                by_normal = weighted(load(grad, first + i), weight, i)
                level += by_normal
                slope += by_normal * _normal(load(x, first + i), statistics)
            level = add_up(level, lines) / kind(lines.size) if centered else kind(0)
            slope = add_up(slope, lines) / kind(lines.size)
            for i in columns:
                by_normal, normal = weighted(load(grad, first + i), weight, i), _normal(load(x, first + i), statistics)
                store(out, first + i, (by_normal - level - normal * slope) * statistics[2])
            if lane == 0 and length:
                saved[3 * row], saved[3 * row + 1], saved[3 * row + 2] = statistics

    @cuda.jit
    def norm_parameters(lines: Lines, grad: Array, x: Array, saved: Array, by_weight: Array, by_bias: Array) -> None:
        """Adds down pieces of the columns."""
        for turn in turns(lines):
            piece, lane, first, length = piece_of(lines, turn)
            top, aligned, plain = divide(first, lines.inner)[0], kind(0), kind(0)
            for i in range(lane, length, lines.lanes):
                at, row = first + i * lines.inner, 3 * (top + i)
                aligned += load(grad, at) * _normal(load(x, at), (saved[row], saved[row + 1], saved[row + 2]))
                plain += load(grad, at)
            aligned, plain = add_up(aligned, lines), add_up(plain, lines)
            if lane == 0 and length:
                by_weight[piece], by_bias[piece] = aligned, plain

    return SimpleNamespace(forward=norm, backward=norm_backward, parameters=norm_parameters)


def _settings(x: Array, eps: float, centered: bool) -> tuple[Any, bool]:
    with np.errstate(over="ignore"):
        return working_type(x.dtype)(eps), bool(centered)


def norm(x: Array, weight: Array | None, bias: Array | None, out: Array, size: int, eps: float, centered: bool) -> None:
    """Over each run of `size` elements."""
    if x.size:
        arrays = stored(x), optional(weight, x.dtype), optional(bias, x.dtype), stored(out)
        over_lines(
            _kernels_for(x.dtype).forward, Lines.of(x.size // size, size, 1), *arrays, *_settings(x, eps, centered)
        )


def norm_backward(
    grad: Array, x: Array, weight: Array | None, outputs: tuple[Array, Array, Array], eps: float, centered: bool
) -> None:
    """Fills the gradients of `x`, of the weight and of the bias."""
    by_x, *by_parameters = outputs
    if not x.size:
        for out in by_parameters:
            movement.fill(out, 0)
        return
    kernels, kind, size = _kernels_for(x.dtype), working_type(x.dtype), by_parameters[0].size
    rows, columns = Lines.of(x.size // size, size, 1), Lines.of(1, x.size // size, size, may_cut=True)
    saved, sums = empty((3 * rows.total,), kind), [empty((columns.pieces, size), kind) for _ in by_parameters]
    arrays = stored(grad), stored(x), optional(weight, x.dtype), stored(by_x), saved
    over_lines(kernels.backward, rows, *arrays, *_settings(x, eps, centered))
    over_lines(kernels.parameters, columns, stored(grad), stored(x), saved, *map(flat, sums))
    for pieces, out in zip(sums, by_parameters, strict=True):
        reductions.fold("add", pieces, out, (0,))
