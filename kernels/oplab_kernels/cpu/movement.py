"""Kernels that only move data. They work on bytes, so one compiled loop serves every dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab_kernels.cpu.launch import around, as_bytes, as_int64, loop, spread
from oplab_kernels.cpu.primitives import copy_bytes

_BAND_BYTES = 1 << 20


@loop
def _copy_rows(
    rows: int, width: int, target: np.ndarray, at: int, target_step: int, source: np.ndarray, start: int, step: int
) -> None:
    for row in range(rows):
        copy_bytes(target, at + row * target_step, source, start + row * step, width)


def _exchange(first: int, last: int, rows: int, whole: np.ndarray, parts: list[np.ndarray], joining: bool) -> None:
    """Copies between a matrix of bytes and the parts that lie side by side in it.

    The range counts rows, or bytes if there is one row. Rows go in bands that stay in the cache until every part has
    had its turn.
    """
    step = whole.size // rows
    if rows == 1:
        bands, left, right = [(0, 1)], first, last
    else:
        height = max(_BAND_BYTES // step, 1)
        bands, left, right = [(top, min(height, last - top)) for top in range(first, last, height)], 0, step
    for top, height in bands:
        column = 0
        for part in parts:
            width = part.size // rows
            start, stop = max(column, left), min(column + width, right)
            if start < stop:
                in_whole, in_part = (whole, top * step + start, step), (part, top * width + start - column, width)
                _copy_rows(height, stop - start, *(in_whole + in_part if joining else in_part + in_whole))
            column += width


def _exchange_along(axis: int, whole: np.ndarray, parts: Sequence[np.ndarray], joining: bool) -> None:
    if whole.size:
        rows = math.prod(whole.shape[:axis])
        count = whole.nbytes if rows == 1 else rows
        spread(_exchange, count, whole.nbytes, rows, as_bytes(whole), list(map(as_bytes, parts)), joining)


def concatenate(parts: Sequence[np.ndarray], out: np.ndarray, axis: int) -> None:
    """Joins along `axis` of `out`. The parts' own shapes are not read, so they may lack axes of size 1."""
    _exchange_along(axis, out, parts, joining=True)


def split(x: np.ndarray, parts: Sequence[np.ndarray], axis: int) -> None:
    """The inverse of `concatenate`."""
    _exchange_along(axis, x, parts, joining=False)


@loop
def _gather(first: int, last: int, x: np.ndarray, indices: np.ndarray, out: np.ndarray, size: int, width: int) -> None:
    block, position = divmod(first, indices.size)
    for row in range(first, last):
        copy_bytes(out, row * width, x, (block * size + indices[position]) * width, width)
        position += 1
        if position == indices.size:
            block, position = block + 1, 0


def gather(x: np.ndarray, indices: np.ndarray, out: np.ndarray, axis: int) -> None:
    if out.size:
        outer, size, inner = around(x.shape, axis)
        operands = as_bytes(x), as_int64(indices), as_bytes(out)
        spread(_gather, outer * indices.size, out.nbytes, *operands, size, inner * x.itemsize)
