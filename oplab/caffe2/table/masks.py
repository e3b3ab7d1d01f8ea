"""Dropping rows by a mask, and filling part of each row."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab import ops
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import Caffe2Error, Fixed, Made, Tensor, Wired, axis_in, gradient_op, reshaped, row, stop
from oplab.caffe2.wiring import dense, gradient_name

_TRIANGLES = {"upper": np.greater, "upperdiag": np.greater_equal, "lower": np.less, "lowerdiag": np.less_equal}
_MODES = ("sequence", "window", *_TRIANGLES)


def _kept(mask: Tensor, rows: Sequence[int]) -> Tensor:
    if mask.dtype != bool or mask.ndim != 1 or mask.shape != tuple(rows):
        raise Caffe2Error(f"the mask is {mask.dtype}{list(mask.shape)}; pass a vector with a bool for each row")
    return ops.flatnonzero(mask)


@row(gradient=Wired("BooleanMaskGradient", "I1 GO0", "GI0"))
def BooleanMask(x: Tensor, mask: Fixed) -> tuple[Tensor, Tensor]:
    kept = _kept(mask, x.shape[:1])
    return ops.gather(x, kept), kept


@row()
def BooleanMaskGradient(mask: Fixed, grad: Tensor) -> Tensor:
    return ops.segment_sum(grad, _kept(mask, mask.shape), mask.size)


@row(gradient=stop)
def BooleanMaskLengths(lengths: Fixed, mask: Fixed) -> Tensor:
    return ops.cast(ops.segment_reduce(ops.cast(mask, "float64"), lengths), str(lengths.dtype))


def _mask_again(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    name = gradient_name(op.input[0])
    made = gradient_op(op, op.type, [dense(grads[0]), *op.input[1:]], [name], grad=True)
    return [made], [name, *[None for _ in op.input[1:]]]


@row(gradient=_mask_again)
def SequenceMask(
    x: Tensor,
    places: Fixed | None = None,
    *,
    mode: str,
    axis: int = 1,
    batch: int | None = None,
    repeat_from_axis: int | None = None,
    radius: int = 10,
    fill_val: float = -math.inf,
    grad: bool = False,
) -> Tensor:
    """Rows are the axes after `batch` and before `axis`; columns are those from there to `repeat_from_axis`."""
    if mode not in _MODES:
        raise Caffe2Error(f"mode is {mode!r}; pass one of {', '.join(_MODES)}")
    first = 0 if batch is None else axis_in(x, batch, "batch") + 1
    middle = axis_in(x, axis)
    last = x.ndim if repeat_from_axis is None else axis_in(x, repeat_from_axis, "repeat_from_axis")
    if not first <= middle <= last:
        raise Caffe2Error(f"batch, axis and repeat_from_axis are {batch}, {axis}, {repeat_from_axis}; order them")

    def counting(start: int, end: int) -> np.ndarray:
        return np.arange(math.prod(x.shape[start:end])).reshape(*x.shape[start:end], *[1] * (x.ndim - end))

    rows, columns = counting(first, middle), counting(middle, last)
    if mode in _TRIANGLES:
        masked = _TRIANGLES[mode](columns, rows)
    elif places is None or places.size != rows.size:
        raise Caffe2Error(f"mode {mode!r} needs a second input; pass {rows.size} integers, one for each row")
    else:
        offsets = ops.subtract(columns, reshaped(places, rows.shape))
        masked = offsets >= 0 if mode == "sequence" else ops.abs(offsets) > radius
    return ops.where(masked, 0 if grad else fill_val, x)
