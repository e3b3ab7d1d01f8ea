"""NumPy's `pad`, written straight into the output, and its transpose."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import quietly, working_dtype

Margins = Sequence[tuple[int, int]]


def _inside(padded: np.ndarray, margins: Margins) -> np.ndarray:
    ranges: list[Any] = [
        slice(before, size - after) for size, (before, after) in zip(padded.shape, margins, strict=True)
    ]
    return padded[(*ranges, ...)]


def _borders(padded: np.ndarray, margins: Margins, mode: Any) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """For each axis: a view that has it first, the positions in its margins, and the positions that they copy."""
    for axis, (before, after) in enumerate(margins):
        size = padded.shape[axis]
        border = np.r_[:before, size - after : size]
        sources = np.pad(np.arange(before, size - after), (before, after), mode)[border]
        yield np.moveaxis(padded, axis, 0), border, sources


def pad(x: np.ndarray, out: np.ndarray, margins: Margins, mode: str, constant: float) -> None:
    if not out.size:
        return
    elementwise.copy(x, _inside(out, margins))
    # A corner is filled once for each of its axes, and is right after the last.
    for rows, border, sources in _borders(out, margins, mode):
        rows[border] = quietly(np.asarray(constant).astype, out.dtype) if mode == "constant" else rows[sources]


def unpad(x: np.ndarray, out: np.ndarray, margins: Margins, mode: str) -> None:
    if mode != "constant" and out.size:
        x = x.astype(working_dtype(x.dtype))
        for rows, border, sources in _borders(x, margins, mode):
            quietly(np.add.at, rows, sources, rows[border])
    elementwise.copy(_inside(x, margins), out)
