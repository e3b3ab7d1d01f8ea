"""Kernels that only move data. They work on bytes, so one compiled loop serves every dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import pairwise, zip_longest

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import around, as_bytes, as_int64, loop, spread
from oplab_kernels.cpu.primitives import copy_bytes

_BAND_BYTES = 1 << 20
_TILE = 16


@loop
def _exchange_pair(
    first: int, last: int, rows: int, whole: np.ndarray, column: int, a: np.ndarray, b: np.ndarray, joining: bool
) -> None:
    """Two parts at once, which halves the passes over `whole`."""
    step, a_width, b_width = whole.size // rows, a.size // rows, b.size // rows
    for row in range(first, last):
        at = row * step + column
        if joining:
            copy_bytes(whole, at, a, row * a_width, a_width)
            copy_bytes(whole, at + a_width, b, row * b_width, b_width)
        else:
            copy_bytes(a, row * a_width, whole, at, a_width)
            copy_bytes(b, row * b_width, whole, at + a_width, b_width)


def _exchange_rows(first: int, last: int, rows: int, whole: np.ndarray, parts: list[np.ndarray], joining: bool) -> None:
    """For parts that lie side by side. Rows go in bands that stay in the cache until every part has had its turn."""
    height = max(_BAND_BYTES * rows // whole.size, 1) if len(parts) > 2 else rows
    for top in range(first, last, height):
        column = 0
        for a, b in zip_longest(parts[::2], parts[1::2], fillvalue=parts[-1][:0]):
            _exchange_pair(top, min(top + height, last), rows, whole, column, a, b, joining)
            column += (a.size + b.size) // rows


def _exchange_bytes(first: int, last: int, whole: np.ndarray, parts: list[np.ndarray], joining: bool) -> None:
    """For parts that lie end to end."""
    at = 0
    for part in parts:
        start, stop = max(at, first), min(at + part.size, last)
        if start < stop and joining:
            copy_bytes(whole, start, part, start - at, stop - start)
        elif start < stop:
            copy_bytes(part, start - at, whole, start, stop - start)
        at += part.size


def _exchange_along(axis: int, whole: np.ndarray, parts: Sequence[np.ndarray], joining: bool) -> None:
    if not whole.size:
        return
    rows, operands = math.prod(whole.shape[:axis]), (as_bytes(whole), list(map(as_bytes, parts)), joining)
    if rows == 1:
        spread(_exchange_bytes, whole.nbytes, whole.nbytes, *operands)
    else:
        spread(_exchange_rows, rows, whole.nbytes, rows, *operands)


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


@loop
def _swap(first: int, last: int, x: np.ndarray, out: np.ndarray, rows: int, columns: int, width: int) -> None:
    """Transposes a batch of matrices of `width`-byte cells, a strip of columns at a time and in square tiles."""
    strips = (columns + _TILE - 1) // _TILE
    for item in range(first, last):
        base, left = item // strips * rows * columns, item % strips * _TILE
        for top in range(0, rows, _TILE):
            for column in range(left, min(left + _TILE, columns)):
                for row in range(top, min(top + _TILE, rows)):
                    copy_bytes(
                        out, (base + column * rows + row) * width, x, (base + row * columns + column) * width, width
                    )


def transpose(x: np.ndarray, out: np.ndarray, order: list[int]) -> None:
    """Tiles the usual case, in which two neighbouring runs of axes change places. NumPy does the rest."""
    moved = [position for position, axis in enumerate(order) if axis != position]
    if moved and out.size and x.flags.c_contiguous:
        start, middle, stop = moved[0], order[moved[0]], moved[-1] + 1
        if order[start:stop] == [*range(middle, stop), *range(start, middle)]:
            batch, rows, columns, cell = (
                math.prod(x.shape[a:b]) for a, b in pairwise((0, start, middle, stop, x.ndim))
            )
            operands = as_bytes(x), as_bytes(out), rows, columns, cell * x.itemsize
            spread(_swap, batch * math.ceil(columns / _TILE), x.nbytes, *operands)
            return
    elementwise.copy(x.transpose(order), out)
