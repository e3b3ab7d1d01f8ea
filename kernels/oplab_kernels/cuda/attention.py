"""Fused attention. Scores exist only a tile at a time, in shared memory, in the backward pass too.

A block takes a tile of queries and goes through the keys. For each query it keeps the largest score so far, the sum of
`exp(score - largest)`, and the sum of the values with those weights. When the largest grows, both sums are scaled down
to match: the online softmax. The backward pass works each tile of weights out again from those two numbers.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, movement, reductions
from oplab_kernels.cuda.arrays import Array, empty, flat, view
from oplab_kernels.cuda.launch import device_function
from oplab_kernels.cuda.storage import optional, storage_of, stored, working_type
from oplab_kernels.cuda.tiles import (
    CELLS,
    PATCH,
    SIDE,
    STAGED,
    Digit,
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

Scoring = tuple[Operand, Operand, Operand, bool, Any]
"""The queries, the keys, the mask, whether it is causal, and the scale."""


def _side(kind: Any) -> int:
    """A full tile of float64 would not fit the shared memory."""
    return SIDE // 2 if kind is np.float64 else SIDE


def _pitch(kind: Any) -> int:
    """Of the tile of weights. It is odd, so that the rows start in different banks."""
    return _side(kind) * PATCH + 1


@functools.cache
def _scorer(dtype: np.dtype, mask_dtype: np.dtype) -> Any:
    kind, load_mask, is_boolean = working_type(dtype), storage_of(mask_dtype).load, mask_dtype.kind == "b"
    add_product, pitch = tile_product(dtype, dtype), _pitch(kind)

    @device_function
    def score(scoring: Scoring, tile: Any, staged: Array, patch: Array, scores: Array) -> None:
        """Each thread puts its own cells of the tile in `scores`, with -inf where the query may not look."""
        (query, key, (mask, where), is_causal, scale), (_, top, left) = scoring, tile
        clear(patch)
        add_product(query, key, tile, 0, query[1].depth, staged, patch)
        places = patch_places(where, tile)
        for cell in range(CELLS):
            i, j = cell_of(cell)
            if top + i < where.lines and left + j < where.depth:
                value = patch[cell] * scale
                if mask.size:
                    entry = load_mask(mask, offset_of(places, cell))
                    value = (value if entry else kind(-math.inf)) if is_boolean else value + kind(entry)
                scores[np.uint64(i * pitch + j)] = kind(-math.inf) if is_causal and left + j > top + i else value

    return score


@functools.cache
def _forward_kernel(dtype: np.dtype, mask_dtype: np.dtype, out_dtype: np.dtype) -> Any:
    kind, store, score = working_type(dtype), storage_of(out_dtype).store, _scorer(dtype, mask_dtype)
    add_weighted, most, pitch = tile_product(np.dtype(kind), dtype), _side(kind) * PATCH, _pitch(kind)
    cells = most * pitch

    @device_function
    def update(row: Array, largest: Any, total: Any) -> tuple[Any, Any, Any]:
        """Turns scores into weights. Gives the new largest and total, and the factor for the earlier weights."""
        new = largest
        for j in range(row.size):
            new = max(new, row[j])
        shift, added = new if new > kind(-math.inf) else kind(0), kind(0)
        for j in range(row.size):
            row[j] = weight = math.exp(row[j] - shift)
            added += weight
        factor = math.exp(largest - shift)
        return new, total * factor + added, factor

    @cuda.jit
    def attention(tiles: Tiles, scoring: Scoring, inner: Layout, value: Operand, out: Array, statistics: Array) -> None:
        staged, weights = cuda.shared.array(STAGED, kind, alignment=16), cuda.shared.array(cells, kind)
        running = cuda.shared.array((3, most), kind)
        largest, totals, factors = running[0], running[1], running[2]
        patch, sums = cuda.local.array(CELLS, kind), cuda.local.array(CELLS, kind)
        queries, keys, width, size = scoring[0][1].lines, value[1].depth, value[1].lines, tiles.side * PATCH
        for number in range(cuda.blockIdx.x, tiles.total, cuda.gridDim.x):
            batch, top, left = tile_of(tiles, number)
            rows, seen = min(size, queries - top), min(keys, top + size) if scoring[3] else keys
            own_rows = range(cuda.threadIdx.y * tiles.side + cuda.threadIdx.x, rows, tiles.side * tiles.side)
            for i in own_rows:
                largest[i], totals[i] = -math.inf, 0
            clear(sums)
            for first in range(0, seen, size):
                stop = min(first + size, seen)
                score(scoring, (batch, top, first), staged, patch, weights)
                cuda.syncthreads()
                for i in own_rows:
                    row = weights[i * pitch : i * pitch + stop - first]
                    largest[i], totals[i], factors[i] = update(row, largest[i], totals[i])
                cuda.syncthreads()
                for cell in range(CELLS):
                    i, j = cell_of(cell)
                    if i < rows:
                        sums[cell] *= factors[i]
                add_weighted((weights, inner), value, (batch, top, left), first, stop, staged, sums)
            for cell in range(CELLS):
                i, j = cell_of(cell)
                if i < rows and left + j < width:
                    at, is_blind = batch * queries + top + i, totals[i] == kind(0)  # It may see no key at all.
                    total = kind(1) if is_blind else totals[i]
                    store(out, at * width + left + j, sums[cell] / total)
                    if statistics.size and left + j == 0:
                        statistics[2 * at], statistics[2 * at + 1] = kind(0) if is_blind else largest[i], total
            cuda.syncthreads()  # The next tile writes over the totals.

    return attention


class _Pass(NamedTuple):
    """Each gradient is a tile of weights, or of the gradient of the scores, times one of the operands."""

    is_by_key: bool
    """Whether a block keeps its keys and goes through the queries, or the other way round."""
    is_through_softmax: bool
    """Whether the tile is the gradient of the scores."""


@functools.cache
def _backward_kernel(dtype: np.dtype, mask_dtype: np.dtype, out_dtype: np.dtype) -> Any:
    kind, store, score = working_type(dtype), storage_of(out_dtype).store, _scorer(dtype, mask_dtype)
    add_product, add_weighted = tile_product(dtype, dtype), tile_product(np.dtype(kind), dtype)
    pitch, cells = _pitch(kind), _side(kind) * PATCH * _pitch(kind)

    @cuda.jit
    def attention_backward(
        tiles: Tiles, scoring: Scoring, inner: Layout, pass_: _Pass, saved: Any, factor: Operand, outputs: Any
    ) -> None:
        (grad, value, statistics, means), (out, by_mask), where = saved, outputs, scoring[2][1]
        staged, weights = cuda.shared.array(STAGED, kind, alignment=16), cuda.shared.array(cells, kind)
        patch, sums = cuda.local.array(CELLS, kind), cuda.local.array(CELLS, kind)
        queries, keys, width, size = where.lines, where.depth, factor[1].lines, tiles.side * PATCH
        for number in range(cuda.blockIdx.x, tiles.total, cuda.gridDim.x):
            batch, top, left = tile_of(tiles, number)
            start, stop = 0, factor[1].depth
            if scoring[3]:
                start, stop = (top, stop) if pass_.is_by_key else (start, min(stop, top + size))
            clear(sums)
            for first in range(start, stop, size):
                tile = (batch, first, top) if pass_.is_by_key else (batch, top, first)
                score(scoring, tile, staged, patch, weights)
                row, rows, columns = batch * queries + tile[1], queries - tile[1], keys - tile[2]
                for cell in range(CELLS):
                    i, j = cell_of(cell)
                    if i < rows and j < columns:
                        own, at = np.uint64(i * pitch + j), 2 * (row + i)
                        weights[own] = math.exp(weights[own] - statistics[at]) / statistics[at + 1]
                if pass_.is_through_softmax:
                    clear(patch)
                    add_product(grad, value, tile, 0, grad[1].depth, staged, patch)
                    places = patch_places(where, tile)
                    for cell in range(CELLS):
                        i, j = cell_of(cell)
                        if i < rows and j < columns:
                            own = np.uint64(i * pitch + j)
                            weights[own] *= patch[cell] - means[row + i]
                            if by_mask.size and left == 0:
                                cuda.atomic.add(by_mask, offset_of(places, cell), weights[own])
                cuda.syncthreads()
                add_weighted((weights, inner), factor, (batch, top, left), first, min(first + size, stop), staged, sums)
            scale = scoring[4] if pass_.is_through_softmax else kind(1)
            for cell in range(CELLS):
                i, j = cell_of(cell)
                if top + i < inner.lines and left + j < width:
                    store(out, (batch * inner.lines + top + i) * width + left + j, sums[cell] * scale)

    return attention_backward


class _Problem:
    """What the launches of one call share. The leading axes of each operand broadcast to `batch`, or divide it."""

    def __init__(
        self, query: Array, key: Array, mask: Array | None, batch: tuple[int, ...], is_causal: bool, scale: float
    ) -> None:
        self.batch, self.kind = batch, working_type(query.dtype)
        self.queries, self.keys, self.depth = query.shape[-2], key.shape[-2], query.shape[-1]
        self.dtypes = query.dtype, np.dtype(bool) if mask is None else mask.dtype
        where = Layout.of_matrices(() if mask is None else mask.shape, (*batch, self.queries, self.keys))
        with np.errstate(over="ignore"):
            settings = bool(is_causal), self.kind(scale)
        self.scoring = self.rows(query), self.rows(key), (optional(mask, bool), where), *settings

    def rows(self, x: Array) -> Operand:
        return stored(x), Layout.of_matrices(x.shape, (*self.batch, *x.shape[-2:]))

    def columns(self, x: Array) -> Operand:
        array, layout = self.rows(x)
        return array, layout.transposed()

    def launch(self, kernel: Any, is_by_key: bool, width: int, *arguments: Any) -> None:
        own, others = (self.keys, self.queries) if is_by_key else (self.queries, self.keys)
        tiles = Tiles.of(math.prod(self.batch), own, max(width, 1), max(others, self.depth), _side(self.kind))
        # The tile of weights is an operand too. Its first digits, which count whole tiles, lead nowhere.
        line, k = ((Digit(1, 0), Digit(tiles.side * PATCH, step)) for step in (_pitch(self.kind), 1))
        inner = Layout.of((Digit(1, 0),), *((k, line) if is_by_key else (line, k)))._replace(lines=own, depth=others)
        over_tiles(kernel, tiles, self.scoring, inner, *arguments)

    def attend(self, value: Array, out: Array, statistics: Array | None = None) -> None:
        arguments = self.columns(value), stored(out), optional(statistics, self.kind)
        self.launch(_forward_kernel(*self.dtypes, out.dtype), False, out.shape[-1], *arguments)


def attention(
    query: Array, key: Array, value: Array, mask: Array | None, out: Array, is_causal: bool, scale: float
) -> None:
    if out.size and key.shape[-2]:
        _Problem(query, key, mask, out.shape[:-2], is_causal, scale).attend(value, out)
    else:
        movement.fill(out, 0)


def attention_backward(
    grad: Array, inputs: Sequence[Array], outputs: Sequence[Array], is_causal: bool, scale: float
) -> None:
    """Fills the gradients of the queries, the keys and the values, and of the mask if there is a fourth output."""
    query, key, value, mask = inputs
    if not grad.size or not key.shape[-2]:
        for out in outputs:
            movement.fill(out, 0)
        return
    problem = _Problem(query, key, mask, grad.shape[:-2], is_causal, scale)
    # Softmax's gradient needs each query's weighted mean of `grad @ value.T`, and that is `grad` dot the output.
    result, means = empty(grad.shape, problem.kind), empty(grad.shape[:-1], problem.kind)
    problem.attend(value, result, statistics := empty((means.size, 2), problem.kind))
    elementwise.apply("multiply", products := empty(grad.shape, problem.kind), [result, grad])
    reductions.fold("add", products, means, (grad.ndim - 1,))
    saved = problem.rows(grad), problem.rows(value), flat(statistics), flat(means)

    movement.fill(by_mask := empty((mask.size if len(outputs) > 3 else 0,), problem.kind), 0)
    passes = (_Pass(False, True), key), (_Pass(True, True), query), (_Pass(True, False), grad)
    for out, (pass_, factor) in zip(outputs, passes, strict=False):
        shape = (*problem.batch, *out.shape[-2:])
        whole = out if out.size == math.prod(shape) else empty(shape, problem.kind)
        targets = stored(whole), optional(None if pass_.is_by_key else by_mask, problem.kind)
        arguments = pass_, saved, problem.columns(factor), targets
        problem.launch(_backward_kernel(*problem.dtypes, whole.dtype), pass_.is_by_key, shape[-1], *arguments)
        if whole is not out:
            _add_up_shared(whole, out)
    for out in outputs[3:]:
        elementwise.cast(by_mask, out)


def _add_up_shared(whole: Array, out: Array) -> None:
    """Over the entries of the batch that shared an entry of `out`."""
    own = (1,) * (whole.ndim - out.ndim) + out.shape
    sizes = [each for size, all_ in zip(own[:-2], whole.shape, strict=False) for each in (size, all_ // size)]
    repeats = tuple(axis for axis in range(1, len(sizes), 2) if sizes[axis] > 1)
    reductions.fold("add", view(whole, (*sizes, math.prod(own[-2:]))), out, repeats)
