"""Launch shapes. Every kernel strides over its items with 64-bit offsets, so any grid gives the same result."""

from __future__ import annotations

import math
import warnings
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

THREADS = 256
WARP = 32
PER_THREAD = 4
"""How many elements a thread should have, so that it can keep that many loads on their way at once."""
_BLOCKS_PER_MULTIPROCESSOR = 16
_FULL_GRID = 128

device_function = cuda.jit(device=True, forceinline=True)
"""A real call would pass its tuples and local arrays through memory."""


def most_blocks() -> int:
    return _BLOCKS_PER_MULTIPROCESSOR * cuda.get_current_device().MULTIPROCESSOR_COUNT


def power_of_two(at_least: int) -> int:
    return 1 << max(at_least - 1, 0).bit_length()


def _threads_along(size: int) -> int:
    """How many neighbouring threads share a run of `size` neighbouring elements."""
    return min(max(power_of_two(-(-size // PER_THREAD)), WARP), power_of_two(size), THREADS)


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
        down = min(THREADS // across, power_of_two(rows))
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
        columns = min(power_of_two(inner), WARP)
        lanes = _threads_along(size) if inner == 1 else min(power_of_two(size // PER_THREAD), THREADS // columns)
        # A few long lines would leave most of the GPU idle.
        room = most_blocks() * THREADS // (lanes * max(outer * inner, 1))
        span = max(-(-size // max(room, 1)), lanes * PER_THREAD) if may_cut else max(size, 1)
        pieces = max(-(-size // span), 1)
        total = outer * pieces * inner
        per_block = min(THREADS // lanes, power_of_two(total))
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
def divide(number: int, divisor: int) -> tuple[Any, Any]:
    """`divmod` for numbers that are not negative, without the code that rounds negative ones down."""
    quotient = np.int64(np.uint64(number) // np.uint64(divisor))
    return quotient, number - quotient * divisor


@device_function
def piece_of(lines: Lines, turn: int) -> tuple[int, int, int, int]:
    """This thread's piece, its lane, the offset of the piece's first element, and its length: 0 past the last piece."""
    rest, column = divide(cuda.threadIdx.x, lines.gap)
    group, lane = divide(rest, lines.lanes)
    piece = turn + group * lines.gap + column
    row, inner = divide(piece, lines.inner)
    outer, part = divide(row, lines.pieces)
    skipped = part * lines.span
    length = min(lines.span, lines.size - skipped) if piece < lines.total else 0
    return piece, lane, (outer * lines.size + skipped) * lines.inner + inner, length


@device_function
def places_of(lines: Lines, piece: tuple[int, int, int, int]) -> range:
    """The offsets of this thread's elements."""
    _, lane, first, length = piece
    return range(first + lane * lines.inner, first + length * lines.inner, lines.lanes * lines.inner)
