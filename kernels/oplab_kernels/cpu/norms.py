"""Layer, RMS and group norm, and scaling to unit length. Statistics are taken in float64.

The three norms share their loops. `x` is a matrix with a row for each set of values that is normalised together, and
the parameters are `[groups, channels]`: the rows take the groups in turn, and each is cut into a run for each channel.
"""

from __future__ import annotations

from functools import partial

import numpy as np
from numba.extending import register_jitable

from oplab_kernels.cpu.launch import narrow, quietly, spread, summing_loop, wide_output, widened, working_dtype
from oplab_kernels.cpu.softmax import along_rows
from oplab_kernels.scalars import ZERO

_BANDS = 16
_LEAST_BAND = 64
_inlined = register_jitable(forceinline=True, error_model="numpy", fastmath={"contract", "reassoc"})


@_inlined
def _statistics(x: np.ndarray, row: int, eps: float, centered: bool) -> tuple[float, float]:
    """What to subtract, and what to multiply by.

    The sums are taken around a guess at the mean. For float32, any element will do, as float64 has digits to spare.
    """
    size, guess, total, squares = x.shape[1], 0.0, 0.0, 0.0
    if centered and x.itemsize == 4:
        guess = x[row, 0]
    elif centered:
        for i in range(size):
            guess += x[row, i]
        guess /= size
    for i in range(size):
        deviation = x[row, i] - guess
        total += deviation
        squares += deviation * deviation
    shift = total / size if centered else 0.0
    return guess + shift, 1 / np.sqrt(abs(squares / size - shift * shift) + eps)


@summing_loop
def _norm(
    first: int,
    last: int,
    x: np.ndarray,
    weight: np.ndarray,
    bias: np.ndarray,
    out: np.ndarray,
    eps: float,
    centered: bool,
) -> None:
    (groups, channels), real = weight.shape, x.dtype.type
    run = x.shape[1] // channels
    for row in range(first, last):
        wide_mean, wide_scale = _statistics(x, row, eps, centered)
        mean, scale, group = real(wide_mean), real(wide_scale), row % groups
        if run == 1:
            for i in range(channels):
                out[row, i] = (x[row, i] - mean) * scale * weight[group, i] + bias[group, i]
            continue
        for channel in range(channels):
            factor, shift = scale * weight[group, channel], bias[group, channel]
            for at in range(np.uint64(channel * run), np.uint64(channel * run + run)):
                out[row, at] = (x[row, at] - mean) * factor + shift


def _parameter(given: np.ndarray | None, absent: float, shape: tuple[int, int], x: np.ndarray) -> np.ndarray:
    return np.full(shape, absent, working_dtype(x.dtype)) if given is None else widened(given).reshape(shape)


def norm(
    x: np.ndarray,
    weight: np.ndarray | None,
    bias: np.ndarray | None,
    out: np.ndarray,
    grouping: tuple[int, int, int],
    eps: float,
    centered: bool,
) -> None:
    """`grouping` is the number of groups, of channels in a group, and of consecutive values in a channel."""
    if not out.size:
        return
    groups, channels, run = grouping
    rows, result = widened(x).reshape(-1, channels * run), wide_output(out)
    parameters = _parameter(weight, 1, (groups, channels), x), _parameter(bias, 0, (groups, channels), x)
    spread(_norm, len(rows), rows.nbytes, rows, *parameters, result.reshape(rows.shape), float(eps), bool(centered))
    narrow(result, out)


@summing_loop
def _norm_backward(
    first: int,
    last: int,
    grad: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray,
    out: np.ndarray,
    by_weight: np.ndarray,
    by_bias: np.ndarray,
    eps: float,
    centered: bool,
) -> None:
    """Each band of rows has sums of its own for the parameters, so they do not depend on the number of threads."""
    (rows, size), (bands, groups, channels), real = x.shape, by_weight.shape, x.dtype.type
    run, recent_weight, recent_bias = size // channels, np.zeros_like(weight), np.zeros_like(weight)
    for band in range(first, last):
        start, stop = rows * band // bands, rows * (band + 1) // bands
        for row in range(start, stop):
            wide_mean, wide_scale = _statistics(x, row, eps, centered)
            mean, scale, group, level, slope = real(wide_mean), real(wide_scale), row % groups, ZERO, ZERO
            if run == 1:
                for i in range(size):
                    plain = grad[row, i]
                    aligned = plain * ((x[row, i] - mean) * scale)
                    recent_bias[group, i] += plain
                    recent_weight[group, i] += aligned
                    level += plain * weight[group, i]
                    slope += aligned * weight[group, i]
            else:
                for channel in range(channels):
                    plain = aligned = ZERO
                    for at in range(np.uint64(channel * run), np.uint64(channel * run + run)):
                        plain += grad[row, at]
                        aligned += grad[row, at] * ((x[row, at] - mean) * scale)
                    recent_bias[group, channel] += plain
                    recent_weight[group, channel] += aligned
                    level += plain * weight[group, channel]
                    slope += aligned * weight[group, channel]
            level, slope = level / real(size) if centered else ZERO, slope * scale / real(size)
            if run == 1:
                for i in range(size):
                    out[row, i] = (grad[row, i] * weight[group, i] - level - (x[row, i] - mean) * slope) * scale
            else:
                for channel in range(channels):
                    factor = weight[group, channel]
                    for at in range(np.uint64(channel * run), np.uint64(channel * run + run)):
                        out[row, at] = (grad[row, at] * factor - level - (x[row, at] - mean) * slope) * scale
            # Sums in the data's own dtype are quicker, and so are used, but kept short.
            if row == stop - 1 or (row + 1) % (_LEAST_BAND * groups) == 0:
                for each in range(groups):
                    for i in range(channels):
                        by_weight[band, each, i] += recent_weight[each, i]
                        by_bias[band, each, i] += recent_bias[each, i]
                        recent_weight[each, i] = recent_bias[each, i] = ZERO


def norm_backward(
    grad: np.ndarray,
    x: np.ndarray,
    weight: np.ndarray | None,
    outputs: tuple[np.ndarray, np.ndarray, np.ndarray],
    grouping: tuple[int, int, int],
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
    grad, rows, result = (each.reshape(-1, channels * run) for each in (widened(grad), widened(x), wide_output(by_x)))
    bands = min(_BANDS, len(rows), max(len(rows) * run // (groups * _LEAST_BAND), 1))
    sums = np.zeros((2, bands, groups, channels))
    operands = grad, rows, _parameter(weight, 1, (groups, channels), x), result, *sums
    spread(_norm_backward, bands, 2 * rows.nbytes, *operands, float(eps), bool(centered))
    if result.dtype != by_x.dtype:
        narrow(result.reshape(x.shape), by_x)
    for out, total in zip(by_parameters, quietly(np.add.reduce, sums, 1), strict=True):
        narrow(total.reshape(out.shape), out)


@_inlined
def _length(x: np.ndarray, row: int, euclidean: bool) -> float:
    total = 0.0
    if euclidean:
        for i in range(x.shape[1]):
            total += np.float64(x[row, i]) * x[row, i]
        return np.sqrt(total)
    for i in range(x.shape[1]):
        total += abs(x[row, i])
    return total


@summing_loop
def _normalize(euclidean: bool, eps: float, first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    for row in range(first, last):
        length = _length(x, row, euclidean)
        divisor = x.dtype.type(eps if length < eps else length)
        for i in range(x.shape[1]):
            out[row, i] = x[row, i] / divisor


def normalize(x: np.ndarray, out: np.ndarray, p: float, axis: int, eps: float) -> None:
    along_rows(partial(_normalize, bool(p == 2), float(eps)), axis, out, x)


@summing_loop
def _normalize_backward(
    euclidean: bool, eps: float, first: int, last: int, grad: np.ndarray, x: np.ndarray, out: np.ndarray
) -> None:
    for row in range(first, last):
        length, along = _length(x, row, euclidean), 0.0
        for i in range(x.shape[1]):
            along += np.float64(grad[row, i]) * x[row, i]
        scale = 1 / (eps if length < eps else length)
        along = 0.0 if length < eps else along * scale * (scale if euclidean else 1.0)
        for i in range(x.shape[1]):
            out[row, i] = (grad[row, i] - along * (x[row, i] if euclidean else np.sign(x[row, i]))) * scale


def normalize_backward(grad: np.ndarray, x: np.ndarray, out: np.ndarray, p: float, axis: int, eps: float) -> None:
    along_rows(partial(_normalize_backward, bool(p == 2), float(eps)), axis, out, grad, x)
