"""Max and average pooling. The loops see planes of three spatial axes, some of which may have size 1."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oplab_kernels.cpu.launch import loop, narrow, wide_output, widened
from oplab_kernels.cpu.threads import spread
from oplab_kernels.windows import Window

Extents = tuple[np.ndarray, np.ndarray, np.ndarray]
"""For each axis, a row for each position of the window: its first tap inside the axis, how many are, and a divisor."""
_SINGLE = Window(1, 1, 0, 0)


def _extents(size: int, count: int, window: Window, count_padding: bool) -> np.ndarray:
    starts = window.starts(count)
    first = np.where(starts < 0, starts % window.dilation, starts)
    inside = -((first - np.minimum(starts + window.span, size)) // window.dilation)
    divisors = np.minimum(window.taps, size + window.after - starts) if count_padding else inside
    return np.stack([first, inside, divisors], 1).astype(np.uint64)


def _planes(array: np.ndarray) -> np.ndarray:
    return array.reshape(-1, *(1, 1, *array.shape[2:])[-3:])


def _all_extents(x: np.ndarray, pooled: np.ndarray, windows: Sequence[Window], count_padding: bool = False) -> tuple:
    axes = zip(x.shape[1:], pooled.shape[1:], (_SINGLE, _SINGLE, *windows)[-3:], strict=True)
    return tuple(_extents(*axis, count_padding) for axis in axes)


@loop
def _max(
    first: int, last: int, x: np.ndarray, out: np.ndarray, places: np.ndarray, extents: Extents, steps: np.ndarray
) -> None:
    """Fills `places` too, unless it is empty. As in PyTorch, the first maximum wins, or else the last NaN."""
    (deep, high, wide), flat = extents, x.ravel()
    depth, height, width = np.uint64(x.shape[1]), np.uint64(x.shape[2]), np.uint64(x.shape[3])
    for plane in range(np.uint64(first), np.uint64(last)):
        for d in range(len(deep)):
            for h in range(len(high)):
                corner = ((plane * depth + deep[d, 0]) * height + high[h, 0]) * width
                for w in range(len(wide)):
                    place = corner + wide[w, 0]
                    best = flat[place]
                    for i in range(deep[d, 1]):
                        for j in range(high[h, 1]):
                            line = corner + (i * steps[0] * height + j * steps[1]) * width + wide[w, 0]
                            for k in range(wide[w, 1]):
                                at = line + k * steps[2]
                                value = flat[at]
                                wins = (value > best) | (value != value)
                                best = value if wins else best
                                place = at if wins else place
                    out[plane, d, h, w] = best
                    if places.size:
                        places[plane, d, h, w] = place


_NO_PLACES = np.empty((0, 0, 0, 0), np.int64)


def max_pool(x: np.ndarray, out: np.ndarray, windows: Sequence[Window], places: np.ndarray | None = None) -> None:
    """`places` gets the position of each maximum in all of `x`, in C order."""
    if not out.size:
        return
    planes, result = _planes(widened(x)), wide_output(out)
    steps = np.array([1, 1, *(window.dilation for window in windows)][-3:], np.uint64)
    outputs = _planes(result), _NO_PLACES if places is None else _planes(places)
    spread(_max, len(planes), 4 * planes.nbytes, planes, *outputs, _all_extents(planes, outputs[0], windows), steps)
    narrow(result, out)


@loop
def _average(first: int, last: int, x: np.ndarray, out: np.ndarray, extents: Extents) -> None:
    """Adds up the lines under a row of windows, which is vector work, and then each window's part of the sum."""
    (deep, high, wide), totals = extents, np.empty(x.shape[3])
    for plane in range(first, last):
        for d in range(len(deep)):
            for h in range(len(high)):
                for k in range(totals.size):
                    totals[k] = 0.0
                for i in range(deep[d, 0], deep[d, 0] + deep[d, 1]):
                    for j in range(high[h, 0], high[h, 0] + high[h, 1]):
                        for k in range(totals.size):
                            totals[k] += x[plane, i, j, k]
                lines = np.float64(deep[d, 2]) * high[h, 2]
                for w in range(len(wide)):
                    total = 0.0
                    for at in range(wide[w, 0], wide[w, 0] + wide[w, 1]):
                        total += totals[at]
                    out[plane, d, h, w] = total / (lines * wide[w, 2])


def avg_pool(x: np.ndarray, out: np.ndarray, windows: Sequence[Window], count_padding: bool) -> None:
    if out.size:
        planes, result = _planes(widened(x)), wide_output(out)
        extents = _all_extents(planes, _planes(result), windows, count_padding)
        spread(_average, len(planes), 2 * planes.nbytes, planes, _planes(result), extents)
        narrow(result, out)


@loop
def _average_backward(first: int, last: int, grad: np.ndarray, out: np.ndarray, extents: Extents) -> None:
    """The steps of `_average`, backwards. `out` starts as zeros."""
    (deep, high, wide), totals = extents, np.empty(out.shape[3])
    for plane in range(first, last):
        for d in range(len(deep)):
            for h in range(len(high)):
                for k in range(totals.size):
                    totals[k] = 0.0
                lines = np.float64(deep[d, 2]) * high[h, 2]
                for w in range(len(wide)):
                    share = grad[plane, d, h, w] / (lines * wide[w, 2])
                    for at in range(wide[w, 0], wide[w, 0] + wide[w, 1]):
                        totals[at] += share
                for i in range(deep[d, 0], deep[d, 0] + deep[d, 1]):
                    for j in range(high[h, 0], high[h, 0] + high[h, 1]):
                        for k in range(totals.size):
                            out[plane, i, j, k] += totals[k]


def avg_pool_backward(grad: np.ndarray, out: np.ndarray, windows: Sequence[Window], count_padding: bool) -> None:
    if out.size:
        planes, result = _planes(widened(grad)), wide_output(out)
        result.fill(0)
        extents = _all_extents(_planes(result), planes, windows, count_padding)
        spread(_average_backward, len(planes), 2 * result.nbytes, planes, _planes(result), extents)
        narrow(result, out)
