"""Lengths in other forms; and segments picked, repeated, or packed into a batch."""

from __future__ import annotations

import numpy as np

from oplab import ops
from oplab.caffe2.table import Caffe2Error, Fixed, Tensor, Wired, row, stop


def _starts(lengths: Tensor) -> Tensor:
    if lengths.ndim != 1 or lengths.dtype.kind not in "iu":
        raise Caffe2Error(f"the lengths are {lengths.dtype}{list(lengths.shape)}; pass a vector of integers")
    return ops.cumsum(lengths, 0) - lengths


def positions_in_segments(lengths: Tensor) -> Tensor:
    starts = ops.repeat_rows(_starts(lengths), lengths)
    return ops.arange_like(starts) - starts


@row(gradient=stop)
def LengthsRangeFill(lengths: Fixed) -> Tensor:
    return ops.cast(positions_in_segments(lengths), "int32")


@row(gradient=None)
def LengthsToRanges(lengths: Fixed) -> Tensor:
    return ops.stack([ops.cast(each, "int32") for each in (_starts(lengths), lengths)], 1)


@row(gradient=None)
def LengthsToOffsets(lengths: Fixed, *, include_last_offset: bool = False) -> Tensor:
    starts = _starts(lengths)
    return ops.cast(ops.hstack([starts, ops.sum(lengths)]) if include_last_offset else starts, "int32")


@row(gradient=None)
def LengthsToSegmentIds(lengths: Fixed) -> Tensor:
    return ops.repeat_rows(np.arange(lengths.size, dtype="int32"), lengths)


@row(gradient=None)
def LengthsToWeights(lengths: Fixed, *, power: float = 0.5) -> Tensor:
    return ops.repeat_rows(ops.power(ops.cast(lengths, "float32"), -power), lengths)


@row(gradient=None)
def SegmentIdsToLengths(ids: Fixed, like: Fixed | None = None) -> Tensor:
    if like is not None and not like.ndim:
        raise Caffe2Error("the second input is a scalar; pass one that has a row for each segment")
    return ops.cast(ops.segment_sum(np.ones(ids.size), ids, None if like is None else len(like)), "int32")


@row(gradient=Wired("LengthsSum", "GO0 I1", "GI0"))
def LengthsTile(x: Tensor, lengths: Fixed) -> Tensor:
    return ops.repeat_rows(x, lengths)


@row()
def LengthsGather(x: Tensor, lengths: Fixed, indices: Fixed) -> Tensor:
    starts, chosen = ops.gather(_starts(lengths), indices), ops.gather(lengths, indices)
    return ops.gather(x, ops.repeat_rows(starts, chosen) + positions_in_segments(chosen))


@row(gradient=stop)
def LengthsPad(x: Tensor, lengths: Fixed, *, target_length: int, padding_value: float = -1.0) -> Tensor:
    return ops.flatten(ops.pack_segments(x, lengths, target_length, padding_value), 0, 1)


@row()
def PackSegments(
    lengths: Fixed, x: Tensor, *, max_length: int = -1, pad_minf: bool = False, return_presence_mask: bool = False
) -> list[Tensor]:
    """A segment that is longer than `max_length` is cut."""
    if max_length >= 0:
        x = ops.remove_data_blocks(x, ops.flatnonzero(positions_in_segments(lengths) >= max_length))
        lengths = ops.minimum(lengths, max_length)
    if pad_minf and x.dtype.kind != "f":
        raise Caffe2Error(f"{x.dtype} has no infinity; pass floats, or leave out pad_minf")
    packed = ops.pack_segments(x, lengths, None if max_length < 0 else max_length, -np.inf if pad_minf else 0)
    return [packed, ops.arange_like(packed, 1) < ops.expand_dims(lengths, 1)][: 1 + return_presence_mask]


@row()
def UnpackSegments(lengths: Fixed, x: Tensor, *, max_length: int = -1) -> Tensor:
    if max_length >= 0 and x.shape[1:2] != (max_length,):
        raise Caffe2Error(f"max_length is {max_length}, but the shape is {list(x.shape)}; pass the size of axis 1")
    return ops.unpack_segments(x, lengths if max_length < 0 else ops.minimum(lengths, max_length))
