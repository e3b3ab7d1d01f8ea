"""2-D convolution as matrix products: a few images at a time are unfolded into a column for each output position."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import loop, narrow, quietly, wide_output, widened
from oplab_kernels.cpu.threads import spread
from oplab_kernels.windows import Window

_UNFOLDED_BYTES = 1 << 21


def _reach(size: int, count: int, window: Window) -> np.ndarray:
    """A row for each tap: the positions from and up to which it is inside the axis, where it is first, and its step."""
    offsets = np.arange(window.taps) * window.dilation - window.before
    start, stop = (np.clip(-((offsets - edge) // window.stride), 0, count) for edge in (0, size))
    first = np.maximum(offsets + start * window.stride, 0)
    return np.stack([start, stop, first, np.full_like(start, window.stride)], 1).astype(np.uint64)


@loop
def _unfold(first: int, last: int, planes: np.ndarray, columns: np.ndarray, high: np.ndarray, wide: np.ndarray) -> None:
    """Copies planes to `[plane, tap, tap, h, w]`. The padding's cells are not touched."""
    for plane in range(first, last):
        for i in range(len(high)):
            for j in range(len(wide)):
                start, count, left, step = wide[j, 0], wide[j, 1] - wide[j, 0], wide[j, 2], wide[j, 3]
                for h in range(high[i, 0], high[i, 1]):
                    line = high[i, 2] + (h - high[i, 0]) * high[i, 3]
                    for w in range(count):
                        columns[plane, i, j, h, start + w] = planes[plane, line, left + w * step]


@loop
def _fold(first: int, last: int, planes: np.ndarray, columns: np.ndarray, high: np.ndarray, wide: np.ndarray) -> None:
    """Adds them back. It is a loop of its own, as Numba refuses read-only planes even in a branch that never runs."""
    for plane in range(first, last):
        for i in range(len(high)):
            for j in range(len(wide)):
                start, count, left, step = wide[j, 0], wide[j, 1] - wide[j, 0], wide[j, 2], wide[j, 3]
                for h in range(high[i, 0], high[i, 1]):
                    line = high[i, 2] + (h - high[i, 0]) * high[i, 3]
                    for w in range(count):
                        planes[plane, line, left + w * step] += columns[plane, i, j, h, start + w]


def _in_batches(
    images: np.ndarray, convolved: np.ndarray, windows: Sequence[Window], groups: int, folding: bool = False
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """A batch's unfolded `images`, and its part of `convolved`, as `[n, groups, rows, positions]`.

    If `folding`, the caller fills the former, which is then added to `images`.
    """
    (count, channels, *space), counts = images.shape, convolved.shape[2:]
    cell, positions = (*(window.taps for window in windows), *counts), counts[0] * counts[1]
    batch = min(max(_UNFOLDED_BYTES // (channels * math.prod(cell) * images.itemsize), 1), count)
    columns, reaches = np.zeros((batch * channels, *cell), images.dtype), list(map(_reach, space, counts, windows))
    for start in range(0, count, batch):
        size = min(batch, count - start)
        planes, unfolded = images[start : start + size].reshape(-1, *space), columns[: size * channels]
        if not folding:
            spread(_unfold, len(planes), unfolded.nbytes // 4, planes, unfolded, *reaches)
        part = convolved[start : start + size]
        yield unfolded.reshape(size, groups, -1, positions), part.reshape(size, groups, -1, positions)
        if folding:
            spread(_fold, len(planes), unfolded.nbytes // 4, planes, unfolded, *reaches)


def _filters(weight: np.ndarray, groups: int) -> np.ndarray:
    return widened(weight).reshape(groups, len(weight) // groups, -1)


def conv2d(
    x: np.ndarray, weight: np.ndarray, bias: np.ndarray | None, out: np.ndarray, windows: Sequence[Window], groups: int
) -> None:
    result = wide_output(out)
    if x.size and out.size:
        filters = _filters(weight, groups)
        for columns, part in _in_batches(widened(x), result, windows, groups):
            quietly(np.matmul, filters, columns, part)
    else:
        result.fill(0)
    if bias is not None:
        elementwise.apply_ufunc(np.add, result, result, widened(bias)[:, None, None])
    narrow(result, out)


def input_gradient(
    grad: np.ndarray, weight: np.ndarray, out: np.ndarray, windows: Sequence[Window], groups: int
) -> None:
    result = wide_output(out)
    result.fill(0)
    if grad.size and out.size:
        filters = _filters(weight, groups).swapaxes(1, 2)
        for columns, part in _in_batches(result, widened(grad), windows, groups, folding=True):
            quietly(np.matmul, filters, part, columns)
    narrow(result, out)


def weight_gradient(grad: np.ndarray, x: np.ndarray, out: np.ndarray, windows: Sequence[Window], groups: int) -> None:
    total = np.zeros(out.shape)
    if grad.size and out.size:
        with np.errstate(all="ignore"):
            for columns, part in _in_batches(widened(x), widened(grad), windows, groups):
                # An image at a time where the products would outgrow the columns.
                step = max(columns.size // out.size, 1)
                for at in range(0, len(part), step):
                    products = part[at : at + step] @ columns[at : at + step].swapaxes(2, 3)
                    total += products.sum(0).reshape(out.shape)
    narrow(total, out)
