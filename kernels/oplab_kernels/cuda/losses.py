"""Cross entropy, straight from the logits: the log-softmax is never stored."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, reductions
from oplab_kernels.cuda.arrays import Array, empty, flat
from oplab_kernels.cuda.launch import Lines, device_function, over_lines, piece_of, places_of, turns
from oplab_kernels.cuda.movement import guarded
from oplab_kernels.cuda.reductions import across_lanes, as_lines
from oplab_kernels.cuda.softmax import denominator
from oplab_kernels.cuda.storage import optional, storage_of, stored, working_type


@functools.cache
def _forward_kernel(dtype: np.dtype, target_dtype: np.dtype) -> Any:
    (kind, load, _), load_target = storage_of(dtype), storage_of(target_dtype).load
    sum_of_powers, add_up, has_classes = denominator(dtype), across_lanes("add", kind), target_dtype.kind in "iu"

    @device_function
    def weight_of(weight: Array, class_: int) -> Any:
        return load(weight, class_) if weight.size else kind(1)

    @cuda.jit
    def cross_entropy(
        lines: Lines, x: Array, target: Array, weight: Array, losses: Array, shares: Array, settings: Any
    ) -> None:
        """The target keeps `trust` of its probability, and each class gets `floor` more. A mean divides by `shares`."""
        ignored, trust, floor = settings
        for turn in turns(lines):
            sample, lane, first, length = piece = piece_of(lines, turn)
            top, total = sum_of_powers(x, places_of(lines, piece), lines)
            log_total, loss, share = math.log(total), kind(0), kind(1)
            if not has_classes or floor > kind(0):
                for class_ in range(lane, length, lines.lanes):
                    at = first + class_ * lines.inner
                    probability = floor if has_classes else kind(load_target(target, at)) * trust + floor
                    loss -= (load(x, at) - top - log_total) * probability * weight_of(weight, class_)
                loss = add_up(loss, lines)
            if lane == 0 and length:
                if has_classes:
                    class_ = guarded(target, sample, length)
                    share = weight_of(weight, class_)
                    loss -= (load(x, first + class_ * lines.inner) - top - log_total) * share * trust
                    if np.int64(load_target(target, sample)) == ignored:
                        loss, share = kind(0), kind(0)
                losses[sample], shares[sample] = loss, share

    return cross_entropy


def cross_entropy(
    x: Array,
    target: Array,
    weight: Array | None,
    out: Array,
    axis: int,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> None:
    kind, (logits, shape) = working_type(x.dtype), as_lines(x, (axis,))
    lines = Lines.of(*shape)
    losses, shares = (empty((lines.total,), kind) for _ in range(2))
    settings = int(ignore_index), kind(1 - label_smoothing), kind(label_smoothing / lines.size)
    arrays = logits, stored(target), optional(weight, x.dtype), losses, shares
    over_lines(_forward_kernel(x.dtype, target.dtype), lines, *arrays, settings)
    if reduction == "mean":
        totals = empty((), kind), empty((), kind)
        for terms, total in zip((losses, shares), totals, strict=True):
            reductions.fold("add", terms, total, (0,))
        elementwise.apply("divide", out, totals)
    elif reduction == "sum":
        reductions.fold("add", losses, out, (0,))
    else:
        elementwise.cast(losses, out)


@functools.cache
def _backward_kernel(dtype: np.dtype, scale_dtype: np.dtype) -> Any:
    (kind, load, store), load_scale, sum_of_powers = storage_of(dtype), storage_of(scale_dtype).load, denominator(dtype)

    @cuda.jit
    def cross_entropy_backward(lines: Lines, scale: Array, x: Array, target: Array, out: Array) -> None:
        for turn in turns(lines):
            sample, _, first, length = piece = piece_of(lines, turn)
            places = places_of(lines, piece)
            top, total = sum_of_powers(x, places, lines)
            if length:
                chosen = first + guarded(target, sample, length) * lines.inner
                share, factor = kind(1) / total, kind(load_scale(scale, sample))
                for at in places:
                    probability = math.exp(load(x, at) - top) * share
                    store(out, at, (probability - kind(1) if at == chosen else probability) * factor)

    return cross_entropy_backward


def cross_entropy_backward(scale: Array, x: Array, target: Array, out: Array, axis: int) -> None:
    logits, shape = as_lines(x, (axis,))
    over_lines(
        _backward_kernel(x.dtype, scale.dtype), Lines.of(*shape), stored(scale), logits, flat(target), stored(out)
    )
