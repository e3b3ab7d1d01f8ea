"""Kernels on segments and batches of sequences, and the search for repeated elements.

Lengths come back to the host to be validated, so where each run of rows goes is worked out there too.
"""

from __future__ import annotations

import math

import numpy as np
from numba import cuda

from oplab_kernels.cuda import elementwise, functions, movement, reductions
from oplab_kernels.cuda.arrays import Array, download, empty, flat, offsets_of, upload
from oplab_kernels.cuda.launch import over_elements, over_rows
from oplab_kernels.cuda.movement import as_words, copy_run, copy_runs, own_rows

_scramble = functions.named("scramble")
_VACANT = -1


def _row_bytes(x: Array) -> int:
    return math.prod(x.shape[1:]) * x.dtype.itemsize


def _lengths(x: Array, lengths: Array) -> np.ndarray:
    return np.array(x.shape[:1]) if lengths is None else download(lengths).astype(np.int64)


def _rows_from(starts: np.ndarray, count: int) -> np.ndarray:
    return (starts[:, None] + np.arange(count)).ravel()


def add_padding(
    x: Array, lengths: Array, start_pad: Array, end_pad: Array, outputs: tuple[Array, Array], before: int, after: int
) -> None:
    (out, lengths_out), counts, width = outputs, _lengths(x, lengths), _row_bytes(x)
    padded = offsets_of(counts + before + after)
    if start_pad is None:
        movement.fill(start_pad := empty(x.shape[1:], x.dtype), 0)
    copy_runs(x, out, width, offsets_of(counts)[:-1], padded[:-1] + before, counts)
    if before:
        copy_runs(start_pad, out, width, 0, _rows_from(padded[:-1], before), 1)
    if after:
        copy_runs(start_pad if end_pad is None else end_pad, out, width, 0, _rows_from(padded[1:] - after, after), 1)
    movement.copy(upload((counts + before + after).astype(lengths_out.dtype)), lengths_out)


def remove_padding(x: Array, lengths: Array, outputs: tuple[Array, Array], before: int, after: int) -> None:
    (out, lengths_out), counts = outputs, _lengths(x, lengths)
    kept = counts - before - after
    copy_runs(x, out, _row_bytes(x), offsets_of(counts)[:-1] + before, offsets_of(kept)[:-1], kept)
    movement.copy(upload(kept.astype(lengths_out.dtype)), lengths_out)


def gather_padding(x: Array, lengths: Array, outputs: tuple[Array, Array], before: int, after: int) -> None:
    offsets = offsets_of(_lengths(x, lengths))
    for out, rows in zip(
        outputs, (_rows_from(offsets[:-1], before), _rows_from(offsets[1:] - after, after)), strict=True
    ):
        movement.gather(x, upload(rows), padding := empty((len(rows), *x.shape[1:]), x.dtype))
        reductions.fold("add", padding, out, (0,))


def exchange_segments(rows: Array, lengths: Array, batch: Array, packing: bool) -> None:
    """Copies the segments of `rows` to the starts of the entries of `batch`, or back."""
    counts = _lengths(rows, lengths)
    in_rows, in_batch = offsets_of(counts)[:-1], np.arange(len(counts)) * batch.shape[1]
    if packing:
        copy_runs(rows, batch, _row_bytes(rows), in_rows, in_batch, counts)
    else:
        copy_runs(batch, rows, _row_bytes(rows), in_batch, in_rows, counts)


def repeat_rows(x: Array, lengths: Array, out: Array) -> None:
    if out.size:
        movement.gather(x, upload(np.repeat(np.arange(x.shape[0]), _lengths(x, lengths))), out)


@cuda.jit
def _reverse(x: Array, lengths: Array, out: Array, rows: int, width: int) -> None:
    for row in own_rows(rows):
        step, entry = row // lengths.size, row % lengths.size
        length = np.int64(lengths[entry])
        source = length - 1 - step if step < length else step
        copy_run(x, (source * lengths.size + entry) * width, out, row * width, width)


def reverse_packed_segs(x: Array, lengths: Array, out: Array) -> None:
    if out.size:
        rows = x.shape[0] * x.shape[1]
        _, (source, target) = as_words(x.nbytes // rows, x, out)
        over_rows(_reverse, rows, target.size // rows, source, lengths, target, rows, target.size // rows)


@cuda.jit
def _strike_out(indices: Array, stays: Array) -> None:
    for i in range(cuda.grid(1), indices.size, cuda.gridsize(1)):
        stays[indices[i]] = False  # Threads with the same index write the same value.


def remove_data_blocks(x: Array, indices: Array, out: Array) -> None:
    if not indices.size:
        movement.copy(x, out)
        return
    movement.fill(stays := empty(x.shape[:1], np.bool_), True)
    over_elements(_strike_out, indices.size, indices, stays)
    movement.gather(x, reductions.flatnonzero(stays), out)


@cuda.jit
def _enter(keys: Array, table: Array, slots: Array) -> None:
    """`table` is open-addressed. Each key's slot ends up with the position at which the key first occurs."""
    wrap = table.size - 1
    for i in range(cuda.grid(1), keys.size, cuda.gridsize(1)):
        slot = np.int64(_scramble(keys[i]) & np.uint64(wrap))
        holder = cuda.atomic.cas(table, slot, _VACANT, i)
        while holder != _VACANT and keys[holder] != keys[i]:
            slot = (slot + 1) & wrap
            holder = cuda.atomic.cas(table, slot, _VACANT, i)
        if holder > i:
            cuda.atomic.min(table, slot, i)
        slots[i] = slot


@cuda.jit
def _mark_repeats(values: Array, table: Array, slots: Array, repeated: Array) -> None:
    for i in range(cuda.grid(1), values.size, cuda.gridsize(1)):
        repeated[i] = table[slots[i]] != i and values[i] == values[i]


def find_duplicate_elements(x: Array) -> Array:
    values = empty(x.shape, np.int64 if x.dtype.kind in "iu" else np.float64)
    elementwise.apply("add", values, [x], [0])  # Adding 0 turns -0.0 into 0.0.
    movement.fill(table := empty((1 << (x.size * 3 // 2).bit_length(),), np.int64), _VACANT)
    slots, repeated = empty(x.shape, np.int64), empty(x.shape, np.bool_)
    over_elements(_enter, x.size, flat(values, np.uint64), table, slots)
    over_elements(_mark_repeats, x.size, values, table, slots, repeated)
    return reductions.flatnonzero(repeated)
