"""Reductions over segments of rows. An empty segment gives zeros."""

from __future__ import annotations

import math

import numpy as np

from oplab_kernels.cpu.folds import IN_ORDER, fold
from oplab_kernels.cpu.launch import as_int64, loadable, loop, narrow, offsets_of, wide_output


def by_lengths(x: np.ndarray, lengths: np.ndarray, out: np.ndarray, reduce: str, order: np.ndarray = IN_ORDER) -> None:
    """Reduces consecutive runs of the rows of `x`, or of the rows that `order` names, by "sum", "mean" or "max"."""
    width, result = math.prod(x.shape[1:]), wide_output(out)
    rows = loadable(x).reshape(len(x), width)
    fold(reduce, rows, offsets_of(lengths), result.reshape(len(out), width), as_int64(order))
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
