"""Softmax, its logarithm, the logarithm of its denominator, and their backward passes, along any axis."""

from __future__ import annotations

import functools
import math
from types import SimpleNamespace
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, movement
from oplab_kernels.cuda.arrays import Array, empty
from oplab_kernels.cuda.launch import Lines, device_function, divide, over_lines, piece_of, places_of, turns
from oplab_kernels.cuda.reductions import across_lanes, as_lines, over_piece
from oplab_kernels.cuda.storage import storage_of, stored, working_type


@functools.cache
def denominator(dtype: np.dtype, shifts_by_infinity: bool = True) -> Any:
    """A device function that gives each lane a line's largest element, and the sum of `exp(x - largest)`."""
    kind, load, _ = storage_of(dtype)
    largest, add_up = over_piece("maximum", dtype, kind), across_lanes("add", kind)

    @device_function
    def sum_of_powers(x: Array, places: range, lines: Lines) -> tuple[Any, Any]:
        top, total = largest(x, places, lines), kind(0)
        top = top if shifts_by_infinity or math.isfinite(top) else kind(0)
        for at in places:
            total += math.exp(load(x, at) - top)
        return top, add_up(total, lines)

    return sum_of_powers


@functools.cache
def _kernels_for(dtype: np.dtype, out_dtype: np.dtype) -> SimpleNamespace:
    (kind, load, _), store = storage_of(dtype), storage_of(out_dtype).store
    sum_of_powers, sum_of_any_powers, add_up = denominator(dtype), denominator(dtype, False), across_lanes("add", kind)

    @cuda.jit
    def softmax(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            places = places_of(lines, piece_of(lines, turn))
            top, total = sum_of_powers(x, places, lines)
            scale = kind(1) / total
            for at in places:
                store(out, at, math.exp(load(x, at) - top) * scale)

    @cuda.jit
    def log_softmax(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            places = places_of(lines, piece_of(lines, turn))
            top, total = sum_of_powers(x, places, lines)
            log_total = math.log(total)
            for at in places:
                store(out, at, load(x, at) - top - log_total)  # Were `top` large, it would swallow `log_total`.

    @cuda.jit
    def logsumexp(lines: Lines, x: Array, out: Array) -> None:
        for turn in turns(lines):
            line, lane, _, _ = piece = piece_of(lines, turn)
            top, total = sum_of_any_powers(x, places_of(lines, piece), lines)
            if lane == 0 and line < lines.total:
                store(out, line, top + math.log(total))

    @cuda.jit
    def masked_softmax(lines: Lines, x: Array, out: Array, queries: int, is_causal: bool) -> None:
        for turn in turns(lines):
            line, lane, first, length = piece_of(lines, turn)
            seen = min(length, divide(line, queries)[1] + 1) if is_causal else length
            top, total = sum_of_any_powers(x, places_of(lines, (line, lane, first, seen)), lines)
            # A query that sees no key gets zeros, and one with a score of +inf only NaN.
            scale = kind(1) if total == kind(0) else kind(1) / total if math.isfinite(total) else kind(math.nan)
            for i in range(lane, length, lines.lanes):
                store(out, first + i, (math.exp(load(x, first + i) - top) if i < seen else kind(0)) * scale)

    @cuda.jit
    def softmax_backward(lines: Lines, grad: Array, y: Array, out: Array) -> None:
        for turn in turns(lines):
            places, inner = places_of(lines, piece_of(lines, turn)), kind(0)
            for at in places:
                inner += load(grad, at) * load(y, at)
            inner = add_up(inner, lines)
            for at in places:
                store(out, at, (load(grad, at) - inner) * load(y, at))

    @cuda.jit
    def log_softmax_backward(lines: Lines, grad: Array, y: Array, out: Array) -> None:
        for turn in turns(lines):
            places, total = places_of(lines, piece_of(lines, turn)), kind(0)
            for at in places:
                total += load(grad, at)
            total = add_up(total, lines)
            for at in places:
                store(out, at, load(grad, at) - math.exp(load(y, at)) * total)

    kernels = softmax, log_softmax, logsumexp, masked_softmax, softmax_backward, log_softmax_backward
    return SimpleNamespace(**{kernel.__name__: kernel for kernel in kernels})


def along(name: str, axes: tuple[int, ...], out: Array, *operands: Array) -> None:
    """Runs the named kernel along one axis, or "logsumexp" along several."""
    arrays, shapes = zip(*[as_lines(operand, axes) for operand in operands], strict=True)
    over_lines(getattr(_kernels_for(out.dtype, out.dtype), name), Lines.of(*shapes[0]), *arrays, stored(out))


def masked_softmax(scores: Array, mask: Array | None, out: Array, is_causal: bool) -> None:
    """Only attention's second derivative takes this, and builds the scores."""
    if not out.size:
        return
    if mask is not None:
        given, scores = scores, empty(scores.shape, working_type(scores.dtype))
        if mask.dtype == bool:
            movement.fill(hidden := empty((), given.dtype), -math.inf)
            elementwise.apply("where", scores, [mask, given, hidden])
        else:
            elementwise.apply("add", scores, [given, mask])
    kernel, (queries, keys) = _kernels_for(scores.dtype, out.dtype).masked_softmax, out.shape[-2:]
    over_lines(kernel, Lines.of(out.size // keys, keys, 1), stored(scores), stored(out), queries, bool(is_causal))
