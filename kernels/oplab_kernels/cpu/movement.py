"""Gathers and transposes. They work on bytes, so one compiled loop serves every dtype."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import around, as_bytes, as_int64, loop
from oplab_kernels.cpu.memory import AHEAD, append_bytes, copy_cells, flush, prefetch_row, streams
from oplab_kernels.cpu.threads import spread

_TILE_BYTES = 1 << 14
_LEAST_SIDE = 8


@loop
def _gather(
    first: int, last: int, x: np.ndarray, indices: np.ndarray, out: np.ndarray, size: int, width: int, streaming: bool
) -> None:
    """Consecutive indices make one copy."""
    block, position = divmod(first, indices.size)
    row = first
    while row < last:
        index, count, most = indices[position], 1, min(indices.size - position, last - row)
        while count < most and indices[position + count] == index + count:
            count += 1
        if width >= 64 and position + AHEAD < indices.size:
            prefetch_row(x, (block * size + indices[position + AHEAD]) * width, width)
        append_bytes(out, row * width, x, (block * size + index) * width, count * width, streaming)
        row, position = row + count, position + count
        if position == indices.size:
            block, position = block + 1, 0
    flush()


def gather(x: np.ndarray, indices: np.ndarray, out: np.ndarray, axis: int) -> None:
    if out.size:
        outer, size, inner = around(x.shape, axis)
        operands, width = (as_bytes(x), as_int64(indices), as_bytes(out)), inner * x.itemsize
        spread(_gather, outer * indices.size, out.nbytes, *operands, size, width, streams(out, width))


@loop
def _swap(
    first: int, last: int, x: np.ndarray, out: np.ndarray, rows: int, columns: int, width: int, side: int
) -> None:
    """Transposes a batch of matrices of `width`-byte cells. An item is a square tile.

    It goes through a buffer, because rows that are a power of two apart would push each other out of the cache.
    """
    across, down, buffer = -(-columns // side), -(-rows // side), np.empty(side * side * width, np.uint8)
    for item in range(first, last):
        base, left, top = item // (across * down) * rows * columns, item // down % across * side, item % down * side
        height, length = min(side, rows - top), min(side, columns - left) * width
        copy_cells(buffer, 0, length, x, (base + top * columns + left) * width, columns * width, length, height)
        for column in range(length // width):
            at = (base + (left + column) * rows + top) * width
            prefetch_row(out, at + height * width, height * width)
            copy_cells(out, at, width, buffer, column * width, length, width, height)


def transpose(x: np.ndarray, out: np.ndarray, order: list[int]) -> None:
    """Tiles the usual case, of small cells and two neighbouring runs of axes that swap. NumPy does the rest."""
    moved = [position for position, axis in enumerate(order) if axis != position]
    if moved and out.size and x.flags.c_contiguous:
        start, middle, stop = moved[0], order[moved[0]], moved[-1] + 1
        if order[start:stop] == [*range(middle, stop), *range(start, middle)]:
            batch, rows, columns, cell = (
                math.prod(x.shape[a:b]) for a, b in pairwise((0, start, middle, stop, x.ndim))
            )
            width = cell * x.itemsize
            if (side := math.isqrt(_TILE_BYTES // width)) >= _LEAST_SIDE and min(rows, columns) >= _LEAST_SIDE:
                tiles = batch * math.ceil(rows / side) * math.ceil(columns / side)
                spread(_swap, tiles, x.nbytes, as_bytes(x), as_bytes(out), rows, columns, width, side)
                return
    elementwise.copy(x.transpose(order), out)
