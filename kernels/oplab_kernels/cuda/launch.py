"""Launch shapes. Every kernel strides over its items with 64-bit offsets, so any grid gives the same result."""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

from numba import cuda

THREADS = 256
WARP = 32
PER_THREAD = 4
"""How many elements a thread should have, so that it can keep that many loads on their way at once."""
_BLOCKS_PER_MULTIPROCESSOR = 16
_FULL_GRID = 128

device_function = cuda.jit(device=True)


def most_blocks() -> int:
    return _BLOCKS_PER_MULTIPROCESSOR * cuda.get_current_device().MULTIPROCESSOR_COUNT


def _power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _threads_along(size: int) -> int:
    """How many neighbouring threads share a run of `size` neighbouring elements."""
    return min(max(_power_of_two(-(-size // PER_THREAD)), WARP), _power_of_two(size), THREADS)


def launch(kernel: Any, grid: tuple[int, ...], block: tuple[int, ...], *arguments: Any) -> None:
    if math.prod(grid) < _FULL_GRID:
        with warnings.catch_warnings(action="ignore"):  # Numba warns that a small grid leaves the GPU idle.
            configured = kernel[grid, block]
    else:
        configured = kernel[grid, block]
    configured(*arguments)


def over_rows(kernel: Any, rows: int, width: int, *arguments: Any) -> None:
    """For a kernel whose x axis strides along a row, which coalesces, and whose y axis strides over the rows."""
    if rows and width:
        across, limit = _threads_along(width), most_blocks()
        down = min(THREADS // across, _power_of_two(rows))
        columns = min(-(-width // (across * PER_THREAD)), limit)
        launch(kernel, (columns, min(-(-rows // down), limit // columns)), (across, down), *arguments)


def over_elements(kernel: Any, count: int, *arguments: Any) -> None:
    over_rows(kernel, 1, count, *arguments)


class Lines(NamedTuple):
    """How blocks share out the lines along the middle axis of `[outer, size, inner]`, each cut into `pieces`.

    A piece has `lanes` threads, `gap` apart in their block: side by side if the elements are, and else interleaved with
    those of the next lines, so that a warp reads neighbouring addresses either way.
    """

    total: int
    size: int
    inner: int
    pieces: int
    span: int
    lanes: int
    gap: int
    per_block: int

    @classmethod
    def of(cls, outer: int, size: int, inner: int, *, may_cut: bool = False) -> Lines:
        columns = min(_power_of_two(inner), WARP)
        lanes = _threads_along(size) if inner == 1 else min(_power_of_two(size // PER_THREAD), THREADS // columns)
        # A few long lines would leave most of the GPU idle.
        room = most_blocks() * THREADS // (lanes * max(outer * inner, 1))
        span = max(-(-size // max(room, 1)), lanes * PER_THREAD) if may_cut else max(size, 1)
        pieces = max(-(-size // span), 1)
        total = outer * pieces * inner
        per_block = min(THREADS // lanes, _power_of_two(total))
        return cls(total, size, inner, pieces, min(span, size), lanes, 1 if inner == 1 else per_block, per_block)


def over_lines(kernel: Any, lines: Lines, *arguments: Any) -> None:
    if lines.total:
        blocks = min(-(-lines.total // lines.per_block), most_blocks())
        launch(kernel, (blocks,), (lines.per_block * lines.lanes,), lines, *arguments)


@device_function
def turns(lines: Lines) -> range:
    """The same for a whole block, so that all of its threads reach each barrier."""
    return range(cuda.blockIdx.x * lines.per_block, lines.total, cuda.gridDim.x * lines.per_block)


@device_function
def piece_of(lines: Lines, turn: int) -> tuple[int, int, int, int]:
    """This thread's piece, its lane, the offset of the piece's first element, and its length: 0 past the last piece."""
    thread = cuda.threadIdx.x
    piece = turn + thread // (lines.gap * lines.lanes) * lines.gap + thread % lines.gap
    row = piece // lines.inner
    skipped = row % lines.pieces * lines.span
    first = (row // lines.pieces * lines.size + skipped) * lines.inner + piece % lines.inner
    length = min(lines.span, lines.size - skipped) if piece < lines.total else 0
    return piece, thread // lines.gap % lines.lanes, first, length
