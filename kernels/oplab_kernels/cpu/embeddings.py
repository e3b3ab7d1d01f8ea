"""Bags of rows from a table, which may be far larger than what is looked up in it."""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu import elementwise, segments
from oplab_kernels.cpu.halves import is_packed
from oplab_kernels.cpu.launch import as_int64, widened, working_dtype


def embedding_bag(
    indices: np.ndarray, table: np.ndarray, lengths: np.ndarray, scales: np.ndarray | None, out: np.ndarray, mode: str
) -> None:
    if scales is None and table.flags.c_contiguous and (is_packed(table) or table.dtype == working_dtype(table.dtype)):
        segments.by_lengths(table, lengths, out, mode, indices)
        return
    rows = widened(table[as_int64(indices)])
    if scales is not None:
        elementwise.apply_ufunc(np.multiply, rows, rows, widened(scales).reshape(-1, 1))
    segments.by_lengths(rows, lengths, out, mode)
