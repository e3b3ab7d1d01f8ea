"""The largest elements along an axis, and adding at positions along one."""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu.launch import around, as_int64, loop, narrow, widened
from oplab_kernels.cpu.threads import spread

_MAGNITUDE = np.iinfo(np.int64).max


@loop
def _sink(keys: np.ndarray, places: np.ndarray, count: int, at: int, key: int, place: int) -> None:
    """Puts an entry at or below `at`, in a heap that has the worst on top: the lowest key, and of those the last."""
    while 2 * at + 1 < count:
        child = 2 * at + 1
        other = min(child + 1, count - 1)
        child += (keys[other] < keys[child]) | ((keys[other] == keys[child]) & (places[other] > places[child]))
        if key < keys[child] or (key == keys[child] and place > places[child]):
            break
        keys[at], places[at], at = keys[child], places[child], child
    keys[at], places[at] = key, place


@loop
def _top_k(first: int, last: int, x: np.ndarray, out: np.ndarray, flip: int) -> None:
    size, k = x.shape[1], out.shape[1]
    every, keys, places = np.empty(size, np.int64), np.empty(k, np.int64), np.empty(k, np.int64)
    for row in range(first, last):
        for i in range(size):
            # Integers that sort as the floats do, with NaN on top. Adding 0.0 makes -0.0 equal to it.
            bits = np.float64(x[row, i] + 0.0).view(np.int64)
            every[i] = (_MAGNITUDE if x[row, i] != x[row, i] else bits ^ _MAGNITUDE if bits < 0 else bits) ^ flip
        for i in range(k - 1, -1, -1):
            _sink(keys, places, k, i, every[i], i)
        worst, top = keys[0], np.int64(0)
        for at in range(np.uint64(k), np.uint64(size)):
            if every[at] > worst:
                _sink(keys, places, k, top, every[at], np.int64(at))
                worst = keys[0]
        for i in range(k - 1, -1, -1):
            out[row, i] = places[0]
            _sink(keys, places, i, top, keys[i], places[i])


def top_k(x: np.ndarray, values: np.ndarray, indices: np.ndarray, axis: int, largest: bool) -> None:
    """For floats."""
    if not values.size:
        return
    rows, target = widened(x.swapaxes(axis, -1)).reshape(-1, x.shape[axis]), indices.swapaxes(axis, -1)
    found = target if target.flags.c_contiguous else np.empty(target.shape, np.int64)
    spread(_top_k, len(rows), 2 * rows.nbytes, rows, found.reshape(len(rows), -1), 0 if largest else -1)
    narrow(found, target)
    values[...] = np.take_along_axis(x, indices, axis)


def flat_positions(indices: np.ndarray, shape: tuple[int, ...], axis: int | None) -> np.ndarray:
    """Where indices along an axis lie in the whole array, in C order."""
    if axis is None or not indices.size:
        return as_int64(indices)
    outer, size, inner = around(shape, axis)
    starts = np.arange(outer)[:, None, None] * (size * inner) + np.arange(inner)
    return (as_int64(indices).reshape(outer, -1, inner) * inner + starts).ravel()
