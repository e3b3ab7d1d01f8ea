"""Joining and splitting."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from oplab import ops
from oplab.caffe2.table import Caffe2Error, Fixed, Tensor, Wired, axis_in, integers, row
from oplab.caffe2.table.shaping import one_way

_CHANNEL_AXES = {"NCHW": 1, "NHWC": 3}
_JOIN_GRADIENTS = Wired("Concat", "GO*", "GI0 _")


def _axis(axis: int | None, order: str | None) -> int:
    if order not in (None, *(_CHANNEL_AXES if axis is None else ())):
        raise Caffe2Error(f"order is {order!r} and axis is {axis}; pass an axis, or else 'NCHW' or 'NHWC'")
    return _CHANNEL_AXES[order or "NCHW"] if axis is None else axis


@row(gradient=Wired("Split", "GO0 O1", "GI*"))
def Concat(
    first: Tensor, *rest: Tensor, axis: int | None = None, order: str | None = None, add_axis: bool = False
) -> tuple[Tensor, Tensor]:
    """Here and in `Split`, `add_axis` counts only beside `axis`."""
    parts = [first, *rest]
    if add_axis and axis is not None:
        return ops.stack(parts, _axis(axis, order)), np.ones(len(parts), "int32")
    axis = _axis(axis, order)
    return ops.concatenate(parts, axis), np.array([part.shape[axis] for part in parts], "int32")


def _cut(x: Tensor, sizes: Sequence[int], axis: int, count: int) -> list[Tensor]:
    if len(sizes) != count or sum(sizes) != x.shape[axis_in(x, axis)] or min(sizes) < 0:
        raise Caffe2Error(f"the parts have the sizes {sizes}; pass {count} that add up to {x.shape[axis]}")
    return ops.split(x, tuple(accumulate(sizes[:-1])), axis)


@row(gradient=_JOIN_GRADIENTS)
def Split(
    x: Tensor,
    sizes: Fixed | None = None,
    *,
    output_count: int,
    split: Sequence[int] | None = None,
    axis: int | None = None,
    order: str | None = None,
    add_axis: bool = False,
) -> list[Tensor]:
    add_axis, axis = add_axis and axis is not None, _axis(axis, order)
    equal = [x.shape[axis_in(x, axis)] // output_count] * output_count
    parts = _cut(x, one_way("split", sizes, split or None) or equal, axis, output_count)
    return [ops.squeeze(part, axis) for part in parts] if add_axis else parts


@row(gradient=_JOIN_GRADIENTS)
def SplitByLengths(
    x: Tensor,
    lengths: Fixed,
    *,
    output_count: int,
    axis: int | None = None,
    order: str | None = None,
    use_scaling_lengths: bool = False,
) -> list[Tensor]:
    """Each output takes an equal number of consecutive lengths."""
    axis, each = _axis(axis, order), integers("lengths", lengths)
    if len(each) % output_count or min(each, default=0) < 0:
        raise Caffe2Error(f"the lengths are {each}; pass a multiple of {output_count} of them, none negative")
    total = sum(each)
    scale = x.shape[axis_in(x, axis)] // total if use_scaling_lengths and total else 1
    group = len(each) // output_count
    sizes = (scale * np.reshape(each, (output_count, group)).sum(1, int)).tolist()
    return _cut(x, sizes, axis, output_count)
