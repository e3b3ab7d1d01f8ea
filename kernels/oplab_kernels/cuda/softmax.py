"""Softmax, its backward pass, and the log of its denominator, along any axis and without a transpose."""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda.arrays import Array
from oplab_kernels.cuda.elementwise import working_type, writing
from oplab_kernels.cuda.launch import Lines, device_function, over_lines, piece_of, turns
from oplab_kernels.cuda.reductions import across_lanes, as_lines, over_piece


@functools.cache
def _kernels_for(kind: Any) -> SimpleNamespace:
    largest, add_up = over_piece("maximum", kind), across_lanes("add", np.float64)

    @device_function
    def sum_of_powers(x: Array, shift: Any, first: int, length: int, lane: int, lines: Lines) -> Any:
        total = 0.0
        for i in range(lane, length, lines.lanes):
            total += math.exp(kind(x[first + i * lines.inner]) - shift)
        return add_up(total, lane, lines)

    @cuda.jit
    def softmax(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            _, lane, first, length = piece_of(lines, turn)
            top = largest(x, first, length, lane, lines)
            scale = kind(1.0 / sum_of_powers(x, top, first, length, lane, lines))
            for i in range(lane, length, lines.lanes):
                at = first + i * lines.inner
                out[at] = math.exp(kind(x[at]) - top) * scale

    @cuda.jit
    def softmax_backward(lines: Lines, grad: Array, y: Array, out: Array) -> None:
        for turn in turns(lines):
            _, lane, first, length = piece_of(lines, turn)
            places = range(first + lane * lines.inner, first + length * lines.inner, lines.lanes * lines.inner)
            inner = 0.0
            for at in places:
                inner += np.float64(grad[at]) * np.float64(y[at])
            inner = add_up(inner, lane, lines)
            for at in places:
                out[at] = (np.float64(grad[at]) - inner) * np.float64(y[at])

    @cuda.jit
    def logsumexp(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            piece, lane, first, length = piece_of(lines, turn)
            top = largest(x, first, length, lane, lines)
            shift = top if math.isfinite(top) else kind(0)
            total = sum_of_powers(x, shift, first, length, lane, lines)
            if lane == 0 and piece < lines.total:
                out[piece] = shift + math.log(total)

    return SimpleNamespace(softmax=softmax, softmax_backward=softmax_backward, logsumexp=logsumexp)


def along(name: str, axes: tuple[int, ...], out: Array, *operands: Array) -> None:
    """Runs "softmax" or "softmax_backward" along one axis, or "logsumexp" along several."""
    arrays, shapes = zip(*[as_lines(operand, axes) for operand in operands], strict=True)
    with writing(out) as result:
        over_lines(getattr(_kernels_for(working_type(out.dtype)), name), Lines.of(*shapes[0]), *arrays, result)
