"""Reductions over segments of rows. An empty segment gives zeros."""

from __future__ import annotations

import math

import numpy as np

from oplab_kernels.cpu.launch import as_int64, loop, narrow, offsets_of, spread, wide_output, widened


@loop
def _sum(
    first: int, last: int, x: np.ndarray, order: np.ndarray, offsets: np.ndarray, out: np.ndarray, average: bool
) -> None:
    totals = np.empty(x.shape[1])
    for segment in range(first, last):
        start, stop = offsets[segment], offsets[segment + 1]
        for column in range(totals.size):
            totals[column] = 0.0
        for position in range(start, stop):
            row = order[position] if order.size else position
            for column in range(totals.size):
                totals[column] += x[row, column]
        scale = 1 / (stop - start) if average and stop > start else 1.0
        for column in range(totals.size):
            out[segment, column] = totals[column] * scale


@loop
def _max(first: int, last: int, x: np.ndarray, order: np.ndarray, offsets: np.ndarray, out: np.ndarray) -> None:
    for segment in range(first, last):
        start, stop = offsets[segment], offsets[segment + 1]
        for column in range(x.shape[1]):
            out[segment, column] = -np.inf if stop > start else 0.0
        for position in range(start, stop):
            row = order[position] if order.size else position
            for column in range(x.shape[1]):
                value, top = x[row, column], out[segment, column]
                out[segment, column] = value if (value > top) | (value != value) else top


_IN_ORDER = np.empty(0, np.int64)


def by_lengths(x: np.ndarray, lengths: np.ndarray, out: np.ndarray, reduce: str, order: np.ndarray = _IN_ORDER) -> None:
    """Reduces consecutive runs of the rows of `x`, or of the rows that `order` names, by "sum", "mean" or "max"."""
    width, result, offsets = math.prod(x.shape[1:]), wide_output(out), offsets_of(lengths)
    operands = widened(x).reshape(len(x), width), as_int64(order), offsets, result.reshape(len(out), width)
    nbytes = int(offsets[-1]) * width * result.itemsize
    if reduce == "max":
        spread(_max, len(out), nbytes, *operands)
    else:
        spread(_sum, len(out), nbytes, *operands, reduce == "mean")
    narrow(result, out)


@loop
def _group(ids: np.ndarray, next_place: np.ndarray, order: np.ndarray) -> None:
    """A counting sort: rows of one segment come together, and keep their order."""
    for row in range(ids.size):
        order[next_place[ids[row]]] = row
        next_place[ids[row]] += 1


def by_ids(x: np.ndarray, ids: np.ndarray, out: np.ndarray, reduce: str) -> None:
    ids = as_int64(ids)
    lengths, order = np.bincount(ids, minlength=len(out)), np.empty(ids.size, np.int64)
    _group(ids, offsets_of(lengths), order)
    by_lengths(x, lengths, out, reduce, order)
