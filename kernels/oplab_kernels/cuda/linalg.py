"""Matrix products, in tiles. The sums are float32 or wider, and use no tensor cores."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import functions, reductions
from oplab_kernels.cuda.arrays import Array, empty
from oplab_kernels.cuda.launch import divide, most_blocks
from oplab_kernels.cuda.storage import optional, storage_of, stored, working_type
from oplab_kernels.cuda.tiles import (
    CELLS,
    STAGED,
    Layout,
    Operand,
    Tiles,
    cell_of,
    clear,
    offset_of,
    over_tiles,
    patch_places,
    tile_of,
    tile_product,
)

_LEAST_SPAN = 256
"""Of `k`. A shorter piece would cost more to add up than it saves."""
_relu = functions.named("relu")


@functools.cache
def _kernel_for(dtype: np.dtype, out_dtype: np.dtype, has_padding: bool, relu: bool) -> Any:
    (kind, load, _), store = storage_of(dtype), storage_of(out_dtype).store
    add_product = tile_product(dtype, dtype, has_padding)

    @cuda.jit
    def product(tiles: Tiles, a: Operand, b: Operand, bias: Operand, out: Operand, pieces: int, span: int) -> None:
        staged, patch = cuda.shared.array(STAGED, kind, alignment=16), cuda.local.array(CELLS, kind)
        for number in range(cuda.blockIdx.x, tiles.total, cuda.gridDim.x):
            entry, top, left = tile_of(tiles, number)
            batch, piece = divide(entry, pieces)
            tile, start = (batch, top, left), piece * span
            clear(patch)
            add_product(a, b, tile, start, min(start + span, a[1].depth), staged, patch)
            base, rows, columns = piece * divide(out[0].size, pieces)[0], a[1].lines - top, b[1].lines - left
            if bias[0].size and piece == 0:
                places = patch_places(bias[1], tile)
                for cell in range(CELLS):
                    i, j = cell_of(cell)
                    if i < rows and j < columns:
                        patch[cell] += load(bias[0], offset_of(places, cell))
            places = patch_places(out[1], tile)
            for cell in range(CELLS):
                i, j = cell_of(cell)
                if i < rows and j < columns:
                    store(out[0], base + offset_of(places, cell), _relu(patch[cell]) if relu else patch[cell])

    return product


def multiply(
    a: Operand, b: Operand, out: Operand, bias: Operand | None = None, *, has_padding: bool = False, relu: bool = False
) -> None:
    """`out[i, j] = bias[i, j] + sum over k of a[i, k] * b[j, k]`. Only `b` may have padding."""
    (result, where), depth, dtype = out, a[1].depth, a[0].dtype
    batches = math.prod(digit.size for digit in where.batch)
    tiles = Tiles.of(batches, where.lines, where.depth, depth)
    if not tiles.total:
        return
    # A few long sums, as for the gradient of a weight, would leave most of the GPU idle, so they are cut into pieces.
    may_cut = not relu and batches * where.lines * where.depth == result.size
    pieces = max(min(most_blocks() // (4 * tiles.total), depth // _LEAST_SPAN), 1) if may_cut else 1
    sums = empty((pieces, result.size), working_type(dtype)) if pieces > 1 else result
    offsets, layout = bias or (None, where)
    operands = (stored(a[0]), a[1]), (stored(b[0]), b[1]), (optional(offsets, dtype), layout), (stored(sums), where)
    kernel = _kernel_for(dtype, sums.dtype, has_padding, relu)
    over_tiles(kernel, tiles._replace(total=tiles.total * pieces), *operands, pieces, -(-depth // pieces))
    if pieces > 1:
        reductions.fold("add", sums, result, (0,))


def matmul(a: Array, b: Array, out: Array) -> None:
    left, right = a.shape if a.ndim > 1 else (1, *a.shape), b.shape if b.ndim > 1 else (*b.shape, 1)
    if len(right) == 2:  # One tall product fills its tiles better than many short ones.
        left = math.prod(left[:-1]), left[-1]
    batch = np.broadcast_shapes(left[:-2], right[:-2])
    first, second = (Layout.of_matrices(shape, (*batch, *shape[-2:])) for shape in (left, right))
    shape = (*batch, left[-2], right[-1])
    multiply((a, first), (b, second.transposed()), (out, Layout.of_matrices(shape, shape)))


def linear(x: Array, weight: Array, bias: Array | None, out: Array, relu: bool = False) -> None:
    rows, (outputs, features) = math.prod(x.shape[:-1]), weight.shape
    shapes = (rows, features), weight.shape, (rows, outputs)
    first, second, result = (Layout.of_matrices(shape, shape) for shape in shapes)
    multiply((x, first), (weight, second), (out, result), (bias, Layout.of_matrices((outputs,), shapes[2])), relu=relu)
