"""Kernels that add, remove and add up the rows around each segment."""

from __future__ import annotations

import math

import numpy as np

from oplab_kernels.cpu.launch import as_bytes, loop, narrow, offsets_of, quietly, spread, wide_output, widened
from oplab_kernels.cpu.primitives import copy_bytes


@loop
def _add_padding(
    first: int,
    last: int,
    x: np.ndarray,
    offsets: np.ndarray,
    start_pad: np.ndarray,
    end_pad: np.ndarray,
    out: np.ndarray,
    before: int,
    after: int,
) -> None:
    width = start_pad.size
    for segment in range(first, last):
        start, length = offsets[segment], offsets[segment + 1] - offsets[segment]
        body = start + segment * (before + after) + before
        for row in range(body - before, body):
            copy_bytes(out, row * width, start_pad, 0, width)
        copy_bytes(out, body * width, x, start * width, length * width)
        for row in range(body + length, body + length + after):
            copy_bytes(out, row * width, end_pad, 0, width)


def add_padding(
    x: np.ndarray,
    lengths: np.ndarray,
    start_pad: np.ndarray,
    end_pad: np.ndarray,
    out: np.ndarray,
    before: int,
    after: int,
) -> None:
    if out.size:
        operands = as_bytes(x), offsets_of(lengths), as_bytes(start_pad), as_bytes(end_pad), as_bytes(out)
        spread(_add_padding, lengths.size, out.nbytes, *operands, before, after)


@loop
def _remove_padding(
    first: int, last: int, x: np.ndarray, offsets: np.ndarray, out: np.ndarray, width: int, before: int, after: int
) -> None:
    for segment in range(first, last):
        start, length = offsets[segment], offsets[segment + 1] - offsets[segment] - before - after
        copy_bytes(out, (start - segment * (before + after)) * width, x, (start + before) * width, length * width)


def remove_padding(x: np.ndarray, lengths: np.ndarray, out: np.ndarray, before: int, after: int) -> None:
    if out.size:
        operands = as_bytes(x), offsets_of(lengths), as_bytes(out)
        spread(_remove_padding, lengths.size, out.nbytes, *operands, x.nbytes // len(x), before, after)


@loop
def _sum_rows(first: int, last: int, x: np.ndarray, starts: np.ndarray, count: int, sums: np.ndarray) -> None:
    """Row `group` of `sums` gets the `count` rows from each start in that share of `starts`."""
    groups = len(sums)
    for group in range(first, last):
        for segment in range(starts.size * group // groups, starts.size * (group + 1) // groups):
            for row in range(count):
                for column in range(x.shape[1]):
                    sums[group, column] += x[np.uint64(starts[segment] + row), column]


_SEGMENTS_PER_GROUP = 256
"""Partial sums are grouped by the data and not by thread, so that the result is the same for any thread count."""


def gather_padding(
    x: np.ndarray, lengths: np.ndarray, start_sum: np.ndarray, end_sum: np.ndarray, before: int, after: int
) -> None:
    if not start_sum.size:
        return
    rows = widened(x).reshape(len(x), math.prod(x.shape[1:]))
    offsets = offsets_of(lengths)
    groups = lengths.size // _SEGMENTS_PER_GROUP + 1
    for out, starts, count in ((start_sum, offsets[:-1], before), (end_sum, offsets[1:] - after, after)):
        sums = np.zeros((groups, out.size), rows.dtype)
        spread(_sum_rows, groups, lengths.size * count * out.nbytes, rows, starts, count, sums)
        result = wide_output(out)
        quietly(np.add.reduce, sums, 0, rows.dtype, result.reshape(-1))
        narrow(result, out)
