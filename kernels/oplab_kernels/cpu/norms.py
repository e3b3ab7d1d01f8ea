"""Layer, RMS and group norm. Statistics are taken in float64.

`x` is a matrix with a row for each set of values that is normalised together, and the parameters are
`[groups, channels]`: the rows take the groups in turn. A channel is one column, or else a run of them, and then the
loops also get the data with a row for each run.
"""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu.lanes import LANES, Vector, across, add, first_lane, load, store, vector_of, working
from oplab_kernels.cpu.launch import loadable, loop, narrow, quietly, storable, widened, working_dtype
from oplab_kernels.cpu.memory import prefetch
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.threads import spread

Array = np.ndarray
Grouping = tuple[int, int, int]
"""The number of groups, of channels in a group, and of consecutive values in a channel."""
_BANDS = 16
_LEAST_BAND = 64


@inlined
def _statistics(x: Array, row: int, eps: float, centered: bool, upcoming: Array) -> tuple[float, float]:
    """What to subtract, and what to multiply by. Meanwhile the same row of `upcoming` is prefetched.

    The sums are taken around a guess at the mean. For float32, any element will do, as float64 has digits to spare.
    """
    size, guess = x.shape[1], np.float64(first_lane(load(x, row, 0, 0)) if centered else 0)
    if centered and x.itemsize == 8:
        total = vector_of(0, np.float64)
        for at in range(0, size, LANES):
            total += load(x, row, at, 0)
        guess = across(add, total) / size
    total, squares = vector_of(0, np.float64), vector_of(0, np.float64)
    for at in range(0, size, LANES):
        prefetch(upcoming, row * size + at)
        deviation = vector_of(load(x, row, at, guess), np.float64) - guess
        total += deviation
        squares += deviation * deviation
    shift = across(add, total) * (1 / size) if centered else 0.0
    return guess + shift, 1 / np.sqrt(abs(across(add, squares) * (1 / size) - shift * shift) + eps)


@inlined
def _normal(x: Array, row: int, at: int, mean: float, scale: float) -> Vector:
    """The mean is subtracted in two parts. Rounded once, it would shift the whole row, and sums would show it."""
    rounded = working(x)(mean)
    return (load(x, row, at, rounded) - rounded) * scale + (rounded - mean) * scale


@loop
def _by_column(
    first: int, last: int, x: Array, weight: Array, bias: Array, out: Array, eps: float, centered: bool
) -> None:
    groups, size = weight.shape
    for row in range(first, last):
        (mean, scale), group = _statistics(x, row, eps, centered, out), row % groups
        for at in range(0, size, LANES):
            prefetch(x, (row + 1) * size + at)
            normal = _normal(x, row, at, mean, scale)
            store(out, row, at, normal * load(weight, group, at, 0) + load(bias, group, at, 0))


@loop
def _by_run(first: int, last: int, x: Array, runs: Array, weight: Array, bias: Array, out: Array, eps: float) -> None:
    (groups, channels), size = weight.shape, runs.shape[1]
    for row in range(first, last):
        mean, scale = _statistics(x, row, eps, True, out)
        for channel in range(channels):
            run, factor, shift = row * channels + channel, weight[row % groups, channel], bias[row % groups, channel]
            for at in range(0, size, LANES):
                prefetch(x, (run + channels) * size + at)
                store(out, run, at, _normal(runs, run, at, mean, scale) * factor + shift)


def _parameter(given: Array | None, absent: float, grouping: Grouping, x: Array) -> Array:
    shape = grouping[:2]
    return np.full(shape, absent, working_dtype(x.dtype)) if given is None else widened(given).reshape(shape)


def norm(
    x: Array, weight: Array | None, bias: Array | None, out: Array, grouping: Grouping, eps: float, centered: bool
) -> None:
    """Only a norm by columns can be other than `centered`."""
    if not out.size:
        return
    _, channels, run = grouping
    rows, result = loadable(x).reshape(-1, channels * run), storable(out)
    parameters = _parameter(weight, 1, grouping, x), _parameter(bias, 0, grouping, x)
    if run == 1:
        operands = rows, *parameters, result.reshape(rows.shape)
        spread(_by_column, len(rows), 4 * rows.size, *operands, float(eps), bool(centered))
    else:
        runs = rows.reshape(-1, run)
        spread(_by_run, len(rows), 4 * rows.size, rows, runs, *parameters, result.reshape(runs.shape), float(eps))
    narrow(result, out)


# Each band of rows has sums of its own for the parameters, so that they do not depend on the number of threads.
# `sums` is `[bands, 2 * groups, channels]`, with the weight's rows before the bias's.


@loop
def _backward_by_column(
    first: int, last: int, grad: Array, x: Array, weight: Array, out: Array, sums: Array, eps: float, centered: bool
) -> None:
    (groups, size), recent = weight.shape, np.empty(sums.shape[1:], working(x))
    recent.fill(0)
    for band in range(first, last):
        start, stop = len(x) * band // len(sums), len(x) * (band + 1) // len(sums)
        upcoming, due = _statistics(x, start, eps, centered, grad), start + _LEAST_BAND * groups
        for row in range(start, stop):
            # A row ahead, so that the processor has other work while it waits for a root.
            (mean, scale), group = upcoming, row % groups if groups > 1 else 0
            upcoming = _statistics(x, min(row + 1, stop - 1), eps, centered, grad)
            levels, slopes = vector_of(0, working(x)), vector_of(0, working(x))
            for at in range(0, size, LANES):
                prefetch(out, row * size + at)
                plain, factor = load(grad, row, at, 0), load(weight, group, at, 0)
                aligned = plain * _normal(x, row, at, mean, scale)
                store(recent, group, at, load(recent, group, at, 0) + aligned)
                store(recent, groups + group, at, load(recent, groups + group, at, 0) + plain)
                levels += plain * factor
                slopes += aligned * factor
            level, slope = across(add, levels) * (1 / size) if centered else 0.0, across(add, slopes) * (1 / size)
            for at in range(0, size, LANES):
                prefetch(x, (row + 2) * size + at)
                weighted = load(grad, row, at, 0) * load(weight, group, at, 0)
                store(out, row, at, (weighted - level - _normal(x, row, at, mean, scale) * slope) * scale)
            # Sums in the data's own dtype are quicker, and so are used, but kept short.
            if row == min(stop - 1, due):
                due += _LEAST_BAND * groups
                for each in range(2 * groups):
                    for i in range(size):
                        sums[band, each, i] += recent[each, i]
                        recent[each, i] = 0


@loop
def _backward_by_run(
    first: int, last: int, grad: Array, x: Array, runs: Array, weight: Array, out: Array, sums: Array, eps: float
) -> None:
    (groups, channels), size = weight.shape, runs.shape[1]
    for band in range(first, last):
        for row in range(len(x) * band // len(sums), len(x) * (band + 1) // len(sums)):
            (mean, scale), group, level, slope = _statistics(x, row, eps, True, grad), row % groups, 0.0, 0.0
            for channel in range(channels):
                run = row * channels + channel
                plains, aligneds = vector_of(0, working(x)), vector_of(0, working(x))
                for at in range(0, size, LANES):
                    prefetch(out, run * size + at)
                    plains += load(grad, run, at, 0)
                    aligneds += load(grad, run, at, 0) * _normal(runs, run, at, mean, scale)
                plain, aligned = across(add, plains), across(add, aligneds)
                sums[band, group, channel] += aligned
                sums[band, groups + group, channel] += plain
                level += plain * weight[group, channel]
                slope += aligned * weight[group, channel]
            level, slope = level / x.shape[1], slope / x.shape[1]
            for channel in range(channels):
                run, factor = row * channels + channel, weight[group, channel]
                for at in range(0, size, LANES):
                    prefetch(x, (run + channels) * size + at)
                    weighted = load(grad, run, at, 0) * factor
                    store(out, run, at, (weighted - level - _normal(runs, run, at, mean, scale) * slope) * scale)


def norm_backward(
    grad: Array,
    x: Array,
    weight: Array | None,
    outputs: tuple[Array, Array, Array],
    grouping: Grouping,
    eps: float,
    centered: bool,
) -> None:
    """Fills the gradients of `x`, of the weight and of the bias."""
    by_x, *by_parameters = outputs
    if not x.size:
        for out in by_parameters:
            out.fill(0)
        return
    groups, channels, run = grouping
    rows, result = loadable(x).reshape(-1, channels * run), storable(by_x)
    grad, runs, target = (each.reshape(-1, run if run > 1 else channels) for each in (loadable(grad), rows, result))
    bands = min(_BANDS, len(rows), max(len(rows) * run // (groups * _LEAST_BAND), 1))
    sums = np.zeros((bands, 2 * groups, channels))
    rest = _parameter(weight, 1, grouping, x), target, sums, float(eps)
    if run == 1:
        spread(_backward_by_column, bands, 8 * rows.size, grad, rows, *rest, bool(centered))
    else:
        spread(_backward_by_run, bands, 8 * rows.size, grad, rows, runs, *rest)
    narrow(result, by_x)
    for out, total in zip(by_parameters, quietly(np.add.reduce, sums).reshape(2, -1), strict=True):
        narrow(total.reshape(out.shape), out)
