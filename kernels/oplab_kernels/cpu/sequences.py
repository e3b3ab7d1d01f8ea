"""Kernels on batches of sequences, and the search for repeated elements."""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu.launch import as_bytes, as_int64, loop, offsets_of, quietly, widened
from oplab_kernels.cpu.memory import AHEAD, append_bytes, flush, prefetch, prefetch_row, streams
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import scramble


@loop
def _reverse(
    first: int, last: int, x: np.ndarray, lengths: np.ndarray, out: np.ndarray, width: int, streaming: bool
) -> None:
    batch = lengths.size
    for step in range(first, last):
        for entry in range(batch):
            later = entry + AHEAD
            if later < batch:
                source = lengths[later] - 1 - step if step < lengths[later] else step
                prefetch_row(x, (source * batch + later) * width, width)
            source = lengths[entry] - 1 - step if step < lengths[entry] else step
            append_bytes(out, (step * batch + entry) * width, x, (source * batch + entry) * width, width, streaming)
    flush()


def reverse_packed_segs(x: np.ndarray, lengths: np.ndarray, out: np.ndarray) -> None:
    if out.size:
        width = x.shape[2] * x.itemsize
        spread(_reverse, len(x), x.nbytes, as_bytes(x), as_int64(lengths), as_bytes(out), width, streams(out, width))


@loop
def _exchange(
    first: int, last: int, rows: np.ndarray, offsets: np.ndarray, batch: np.ndarray, step: int, packing: bool
) -> None:
    """Copies between segments that follow each other and segments that start `step` bytes apart."""
    for segment in range(first, last):
        start, count = offsets[segment], offsets[segment + 1] - offsets[segment]
        if packing:
            append_bytes(batch, segment * step, rows, start, count, False)
        else:
            append_bytes(rows, start, batch, segment * step, count, False)


def exchange_segments(rows: np.ndarray, lengths: np.ndarray, batch: np.ndarray, packing: bool) -> None:
    """Copies the segments of `rows` to the starts of the entries of `batch`, or back."""
    if rows.size:
        offsets, step = offsets_of(lengths) * (rows.nbytes // len(rows)), batch.nbytes // len(batch)
        spread(_exchange, len(batch), rows.nbytes, as_bytes(rows), offsets, as_bytes(batch), step, packing)


_BATCH = 32
"""Keys are hashed this many at a time, so that their slots are on the way from memory together."""


@loop
def _mark_repeats(keys: np.ndarray, table: np.ndarray, repeated: np.ndarray) -> None:
    """A key is a row of words. `table` is open-addressed, and holds one more than the position of a first sighting."""
    wrap = np.uint64(table.size - 1)
    slots = np.empty(_BATCH, np.uint64)
    for i in range(len(keys)):
        if i % _BATCH == 0:
            for later in range(i, min(i + _BATCH, len(keys))):
                slot = np.uint64(0)
                for word in range(keys.shape[1]):
                    slot = scramble(slot + keys[later, word])
                slots[later - i] = slot & wrap
                prefetch(table, slot & wrap)
        slot = slots[i % _BATCH]
        while table[slot] and not repeated[i]:
            same = True
            for word in range(keys.shape[1]):
                same &= keys[table[slot] - 1, word] == keys[i, word]
            repeated[i] = same
            slot = (slot + np.uint64(1)) & wrap
        if not repeated[i]:
            table[slot] = i + 1


def find_duplicate_elements(x: np.ndarray) -> np.ndarray:
    is_float = x.dtype.kind in "fV"
    if is_float:
        x = quietly(np.add, widened(x), 0.0, dtype=np.float64)  # Adding 0 turns -0.0 into 0.0.
    elif x.dtype.kind in "SU":
        characters = -(-x.itemsize // 8) * (8 if x.dtype.kind == "S" else 2)
        x = x.astype(f"{x.dtype.kind}{characters}", copy=False)
    else:
        x = as_int64(x)
    keys = as_bytes(x).view(np.uint64).reshape(x.size, x.itemsize // 8)
    repeated = np.zeros(x.size, bool)
    _mark_repeats(
        keys, np.zeros(1 << (x.size * 3 // 2).bit_length(), np.uint32 if x.size < 2**32 else np.int64), repeated
    )
    return np.flatnonzero(repeated & (x == x) if is_float else repeated)
