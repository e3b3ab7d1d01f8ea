"""Kernels that add, remove and add up the rows around each segment."""

from __future__ import annotations

import math

import numpy as np

from oplab_kernels.cpu.launch import as_bytes, loop, narrow, offsets_of, quietly, wide_output, widened
from oplab_kernels.cpu.memory import append_bytes, flush, prefetch, streams
from oplab_kernels.cpu.threads import spread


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
    streaming: bool,
) -> None:
    width = start_pad.size
    for segment in range(first, last):
        start, length = offsets[segment], offsets[segment + 1] - offsets[segment]
        body = start + segment * (before + after) + before
        for row in range(body - before, body):
            append_bytes(out, row * width, start_pad, 0, width, streaming)
        append_bytes(out, body * width, x, start * width, length * width, streaming)
        for row in range(body + length, body + length + after):
            append_bytes(out, row * width, end_pad, 0, width, streaming)
    flush()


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
        spread(_add_padding, lengths.size, out.nbytes, *operands, before, after, streams(out, start_pad.nbytes))


@loop
def _remove_padding(
    first: int,
    last: int,
    x: np.ndarray,
    offsets: np.ndarray,
    out: np.ndarray,
    width: int,
    before: int,
    after: int,
    streaming: bool,
) -> None:
    for segment in range(first, last):
        start, length = offsets[segment], offsets[segment + 1] - offsets[segment] - before - after
        at = (start - segment * (before + after)) * width
        append_bytes(out, at, x, (start + before) * width, length * width, streaming)
    flush()


def remove_padding(x: np.ndarray, lengths: np.ndarray, out: np.ndarray, before: int, after: int) -> None:
    if out.size:
        operands, width = (as_bytes(x), offsets_of(lengths), as_bytes(out)), x.nbytes // len(x)
        spread(_remove_padding, lengths.size, out.nbytes, *operands, width, before, after, streams(out, width))


@loop
def _sum_strips(first: int, last: int, x: np.ndarray, starts: np.ndarray, sums: np.ndarray) -> None:
    """Row `group` of `sums` adds up the strips of flat `x` that begin at that group's share of `starts`."""
    groups, width = sums.shape
    for group in range(first, last):
        for segment in range(starts.size * group // groups, starts.size * (group + 1) // groups):
            if segment + 1 < starts.size:
                for offset in range(0, min(width, 512), 16):
                    prefetch(x, starts[segment + 1] + offset)
            start = np.uint64(starts[segment])
            for i in range(np.uint64(width)):
                sums[group, i] += x[start + i]


_SEGMENTS_PER_GROUP = 256
"""Partial sums are grouped by the data and not by thread, so that the result is the same for any thread count."""


def gather_padding(
    x: np.ndarray, lengths: np.ndarray, start_sum: np.ndarray, end_sum: np.ndarray, before: int, after: int
) -> None:
    if not start_sum.size:
        return
    flat, offsets, width = widened(x).ravel(), offsets_of(lengths), start_sum.size
    groups = math.ceil(lengths.size / _SEGMENTS_PER_GROUP)
    for out, starts, count in ((start_sum, offsets[:-1], before), (end_sum, offsets[1:] - after, after)):
        sums = np.zeros((groups, count * width if groups else 0), flat.dtype)
        spread(_sum_strips, groups, lengths.size * count * out.nbytes, flat, starts * width, sums)
        result = wide_output(out)
        quietly(np.add.reduce, sums.reshape(-1, width), 0, flat.dtype, result.reshape(-1))
        narrow(result, out)
