"""The tiled product that matmul, convolution and attention share: `out[i, j] = sum over k of a[i, k] * b[j, k]`.

A square block of threads works on a tile of `out`, and each thread keeps a 4 by 4 patch of it in registers. For a few
values of `k` at a time, the block copies its lines of `a` and `b` to shared memory. So an element that comes from
global memory is used 64 times, and one from shared memory 4 times.

The operands are never rearranged. A `Layout` says where `[batch, line, k]` lies in an array, which covers transposes,
broadcasting, and the windows of a convolution.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from oplab_kernels.cuda import movement
from oplab_kernels.cuda.arrays import Array, strides_of
from oplab_kernels.cuda.launch import device_function, divide, launch, most_blocks, power_of_two
from oplab_kernels.cuda.storage import storage_of

SIDE = 16
"""The most threads along a block's edge."""
PATCH = 4
CELLS = PATCH * PATCH
_PITCH = (SIDE + 1) * PATCH
"""Of a row of shared memory. The padding spreads a column over the banks, and keeps patches aligned."""
_HALF = SIDE * _PITCH
STAGED = 2 * _HALF
"""The size of the shared array, which has the lines of `a` and then those of `b`."""


class Digit(NamedTuple):
    """An index is written in digits, as `(sample, y, x)`. One more of this digit is `step` elements further on."""

    size: int
    step: int
    down: int = 0
    across: int = 0
    """With `down`: how far that is in an image, for a layout that has padding around one."""


Digits = tuple[Digit, ...]
Place = tuple[int, int, int]
"""An offset, and the row and column in the image."""


class Layout(NamedTuple):
    batch: Digits
    line: Digits
    k: Digits
    lines: int
    depth: int
    """The number of values of `k`."""
    is_k_dense: bool
    """Whether neighbours in memory differ in `k` rather than in their line."""
    origin: Place
    image: tuple[int, int]

    @classmethod
    def of(
        cls, batch: Digits, line: Digits, k: Digits, origin: Place = (0, 0, 0), image: tuple[int, int] = (1, 1)
    ) -> Layout:
        lines, depth = (math.prod(digit.size for digit in digits) for digits in (line, k))
        return cls(batch, line, k, lines, depth, abs(k[-1].step) <= abs(line[-1].step), origin, image)

    @classmethod
    def of_matrices(cls, shape: Sequence[int], whole: Sequence[int]) -> Layout:
        """Of an array in C order, broadcast to `whole`. Where one of its axes only divides that, its entries repeat."""
        shape = (1,) * (len(whole) - len(shape)) + tuple(shape)
        steps = [step if size > 1 else 0 for size, step in zip(shape, strides_of(shape), strict=True)]
        sizes = [each for size, all_ in zip(shape[:-2], whole, strict=False) for each in (size, all_ // max(size, 1))]
        sizes, (moves,) = movement.merged(sizes, [[each for step in steps[:-2] for each in (step, 0)]])
        spare = (Digit(1, 0),) * (2 - len(sizes))  # Each number of digits is compiled anew.
        batch = spare + tuple(map(Digit, sizes, moves))
        return cls.of(batch, (Digit(whole[-2], steps[-2]),), (Digit(whole[-1], steps[-1]),))

    def transposed(self) -> Layout:
        return Layout.of(self.batch, self.k, self.line, self.origin, self.image)


Operand = tuple[Array, Layout]


class Tiles(NamedTuple):
    """How blocks share out a batch of results."""

    total: int
    down: int
    across: int
    side: int

    @classmethod
    def of(cls, batches: int, rows: int, columns: int, depth: int, most: int = SIDE) -> Tiles:
        side = min(power_of_two(-(-max(rows, columns, depth) // PATCH)), most)
        down, across = (-(-size // (side * PATCH)) for size in (rows, columns))
        return cls(batches * down * across, down, across, side)


def over_tiles(kernel: Any, tiles: Tiles, *arguments: Any) -> None:
    if tiles.total:
        launch(kernel, (min(tiles.total, most_blocks()),), (tiles.side, tiles.side), tiles, *arguments)


@device_function
def tile_of(tiles: Tiles, number: int) -> tuple[int, int, int]:
    """Its batch, its first row and its first column."""
    rest, across = divide(number, tiles.across)
    batch, down = divide(rest, tiles.down)
    return batch, down * tiles.side * PATCH, across * tiles.side * PATCH


@device_function
def cell_of(cell: int) -> tuple[int, int]:
    """Where a cell of this thread's patch is in the tile. Patches interleave, so that a warp's stores coalesce."""
    side = cuda.blockDim.x
    return cuda.threadIdx.y + cell // PATCH * side, cuda.threadIdx.x + cell % PATCH * side


@device_function
def moved(place: Place, digits: Digits, index: int) -> Place:
    offset, y, x = place
    for at in range(len(digits) - 1, -1, -1):
        digit = digits[at]
        index, count = divide(index, digit.size) if at else (index, index)
        offset, y, x = offset + count * digit.step, y + count * digit.down, x + count * digit.across
    return offset, y, x


@device_function
def _spaced(start: Place, digits: Digits, first: int) -> tuple[Place, ...]:
    """The places of the four indices that a thread has along an edge of a tile."""
    side = cuda.blockDim.x
    one, two = moved(start, digits, first), moved(start, digits, first + side)
    return one, two, moved(start, digits, first + 2 * side), moved(start, digits, first + 3 * side)


@device_function
def patch_places(layout: Layout, tile: tuple[int, int, int]) -> tuple[Any, Any]:
    """Those of the rows and the columns of this thread's patch, in an array that has the shape of the result.

    With these divisions outside it, a loop over the cells is small enough to be unrolled. Otherwise the patch would
    be indexed at run time, which moves it from registers to local memory.
    """
    batch, top, left = tile
    rows = _spaced(moved(layout.origin, layout.batch, batch), layout.line, top + cuda.threadIdx.y)
    return rows, _spaced((0, 0, 0), layout.k, left + cuda.threadIdx.x)


@device_function
def offset_of(places: tuple[Any, Any], cell: int) -> int:
    return places[0][cell // PATCH][0] + places[1][cell % PATCH][0]


@device_function
def clear(patch: Array) -> None:
    for cell in range(CELLS):
        patch[cell] = 0


@device_function
def _share(layout: Layout, batch: int, first: int) -> tuple[Any, ...]:
    """What this thread copies: its `k`, its slot, and four lines. Neighbouring threads read neighbouring addresses."""
    x, y = np.int64(cuda.threadIdx.x), np.int64(cuda.threadIdx.y)
    k, slot = (x, y) if layout.is_k_dense else (y, x)
    return k, slot, first + slot, _spaced(moved(layout.origin, layout.batch, batch), layout.line, first + slot)


@functools.cache
def _stager(dtype: np.dtype, has_padding: bool) -> Any:
    kind, load, _ = storage_of(dtype)

    @device_function
    def stage(operand: Operand, share: Any, start: int, stop: int, staged: Array, base: int) -> None:
        (array, layout), (k, slot, line, places) = operand, share
        if start + k < stop:
            (step, down, across), values = moved((0, 0, 0), layout.k, start + k), cuda.local.array(PATCH, kind)
            for i in range(PATCH):
                offset, y, x = places[i]
                is_inside = line + i * cuda.blockDim.x < layout.lines
                if has_padding:
                    is_inside &= (0 <= y + down < layout.image[0]) & (0 <= x + across < layout.image[1])
                values[i] = load(array, offset + step) if is_inside else kind(0)
            for i in range(PATCH):  # With no load between them, these become one store.
                staged[np.uint64(base + k * _PITCH + slot * PATCH + i)] = values[i]

    return stage


@device_function
def _four(staged: Array, at: int) -> tuple[Any, ...]:
    return staged[np.uint64(at)], staged[np.uint64(at + 1)], staged[np.uint64(at + 2)], staged[np.uint64(at + 3)]


@device_function
def _multiply(staged: Array, k: int, patch: Array) -> None:
    rows = _four(staged, k * _PITCH + cuda.threadIdx.y * PATCH)
    columns = _four(staged, _HALF + k * _PITCH + cuda.threadIdx.x * PATCH)
    for i in range(PATCH):
        for j in range(PATCH):
            patch[i * PATCH + j] += rows[i] * columns[j]


@functools.cache
def tile_product(a_dtype: np.dtype, b_dtype: np.dtype, b_has_padding: bool = False) -> Any:
    """A device function that adds the terms of a tile, from `k = start` to `stop`, to each thread's patch."""
    stage_a, stage_b = _stager(a_dtype, False), _stager(b_dtype, b_has_padding)

    @device_function
    def add_product(a: Operand, b: Operand, tile: Any, start: int, stop: int, staged: Array, patch: Array) -> None:
        (batch, top, left), side = tile, cuda.blockDim.x
        of_a, of_b = _share(a[1], batch, top), _share(b[1], batch, left)
        has_cells = top + cuda.threadIdx.y < a[1].lines and left + cuda.threadIdx.x < b[1].lines
        for first in range(start, stop, side):
            stage_a(a, of_a, first, stop, staged, 0)
            stage_b(b, of_b, first, stop, staged, _HALF)
            cuda.syncthreads()
            depth = min(side, stop - first) if has_cells else 0
            for k in range(0, depth - 3, 4):  # The compiler does not unroll this by itself.
                _multiply(staged, k, patch)
                _multiply(staged, k + 1, patch)
                _multiply(staged, k + 2, patch)
                _multiply(staged, k + 3, patch)
            for k in range(depth & -4, depth):
                _multiply(staged, k, patch)
            cuda.syncthreads()

    return add_product
