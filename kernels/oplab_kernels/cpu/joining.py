"""Concatenation, and its inverse. They work on bytes, so one compiled loop serves every dtype."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab_kernels.cpu.copies import copy_bytes
from oplab_kernels.cpu.launch import as_bytes, loop
from oplab_kernels.cpu.memory import append_bytes, copy_cells, flush, streams
from oplab_kernels.cpu.threads import spread

Bytes = np.ndarray
_BAND_BYTES = 1 << 19
_INNER_BAND_BYTES = 1 << 14
_AT_ONCE = 4
"""How many parts a loop takes. Empty ones make up the number, so that it is not compiled again for each list."""
_INTERLEAVED_BYTES = 1 << 18
"""From here on, it is worth a compilation for each number and width of columns."""


def _exchange_bytes(whole: Bytes, parts: list[Bytes], joining: bool) -> None:
    """For parts that lie end to end."""
    at, streaming = 0, streams(whole)
    for part in parts:
        span = whole[at : (at := at + part.size)]
        copy_bytes(part, span, streaming) if joining else copy_bytes(span, part)


# Parts that lie side by side


@loop
def _exchange_some(
    first: int, last: int, rows: int, whole: Bytes, column: int, parts: tuple[Bytes, ...], joining: bool
) -> None:
    step = whole.size // rows
    height = max(_INNER_BAND_BYTES // step, 1)
    for top in range(first, last, height):
        at, count = top * step + column, min(height, last - top)
        for part in parts:
            width = part.size // rows
            if width and joining:
                copy_cells(whole, at, step, part, top * width, width, width, count)
            elif width:
                copy_cells(part, top * width, width, whole, at, step, width, count)
            at += width


def _exchange_rows(first: int, last: int, rows: int, whole: Bytes, parts: list[Bytes], joining: bool) -> None:
    """Rows go in bands that stay in the cache until every part has had its turn."""
    height = max(_BAND_BYTES * rows // whole.size, 1)
    for top in range(first, last, height):
        column = 0
        for start in range(0, len(parts), _AT_ONCE):
            some = tuple(parts[start : start + _AT_ONCE])
            _exchange_some(top, min(top + height, last), rows, whole, column, some, joining)
            column += sum(map(len, some)) // rows


@loop
def _stream_rows(first: int, last: int, rows: int, whole: Bytes, a: Bytes, b: Bytes, c: Bytes, d: Bytes) -> None:
    wa, wb, wc, wd = a.size // rows, b.size // rows, c.size // rows, d.size // rows
    for row in range(first, last):
        at = row * (wa + wb + wc + wd)
        append_bytes(whole, at, a, row * wa, wa, True)
        append_bytes(whole, at + wa, b, row * wb, wb, True)
        if wc + wd:
            append_bytes(whole, at + wa + wb, c, row * wc, wc, True)
            append_bytes(whole, at + wa + wb + wc, d, row * wd, wd, True)
    flush()


@loop
def _interleave(first: int, last: int, out: np.ndarray, columns: tuple[np.ndarray, ...]) -> None:
    """The tuple's length is part of its type, which lets LLVM turn this into vector shuffles."""
    for row in range(np.uint64(first), np.uint64(last)):
        for position in range(len(columns)):
            out[row * np.uint64(len(columns)) + np.uint64(position)] = columns[position][row]


@loop
def _separate(first: int, last: int, x: np.ndarray, columns: tuple[np.ndarray, ...]) -> None:
    for row in range(np.uint64(first), np.uint64(last)):
        for position in range(len(columns)):
            columns[position][row] = x[row * np.uint64(len(columns)) + np.uint64(position)]


def _exchange_along(axis: int, array: np.ndarray, arrays: Sequence[np.ndarray], joining: bool) -> None:
    if not array.size:
        return
    rows, whole, parts = math.prod(array.shape[:axis]), as_bytes(array), list(map(as_bytes, arrays))
    if rows == 1:
        _exchange_bytes(whole, parts, joining)
        return
    if not all(part.flags.writeable for part in parts):
        for part in parts:
            part.setflags(write=False)  # To Numba that is another type, and a tuple has only one.
    padded = parts + [parts[0][:0]] * (-len(parts) % _AT_ONCE)
    if len(parts) <= _AT_ONCE and whole.size >= _INTERLEAVED_BYTES:
        widths = {part.size // rows for part in parts}
        if widths in ({1}, {2}, {4}, {8}):
            cell = f"u{widths.pop()}"
            spread(
                _interleave if joining else _separate,
                rows,
                whole.size,
                whole.view(cell),
                tuple(part.view(cell) for part in parts),
            )
            return
        if joining and streams(whole, math.gcd(*widths)):
            spread(_stream_rows, rows, whole.size, rows, whole, *padded)
            return
    if len(padded) == _AT_ONCE:
        spread(_exchange_some, rows, whole.size, rows, whole, 0, tuple(padded), joining)
    else:
        spread(_exchange_rows, rows, whole.size, rows, whole, padded, joining)


def concatenate(parts: Sequence[np.ndarray], out: np.ndarray, axis: int) -> None:
    """Joins along `axis` of `out`. The parts' own shapes are not read, so they may lack axes of size 1."""
    _exchange_along(axis, out, parts, joining=True)


def split(x: np.ndarray, parts: Sequence[np.ndarray], axis: int) -> None:
    """The inverse of `concatenate`."""
    _exchange_along(axis, x, parts, joining=False)
