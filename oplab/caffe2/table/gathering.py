"""Picking rows by index, from floats or from rows of bytes with their own scale and offset."""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial

import numpy as np

from oplab import ops
from oplab.caffe2.messages import arguments_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import (
    Caffe2Error,
    Fixed,
    GradientSlice,
    Made,
    Tensor,
    Wired,
    axis_in,
    elements,
    gradient_op,
    pull_back,
    reshaped,
    row,
    vector,
)
from oplab.caffe2.wiring import dense, gradient_name

_BATCH_GRADIENT = Wired("BatchGatherGradient", "I0 I1 GO0", "GI0")
_FUSED_BYTES = 8
"""After the elements of a fused row come its scale and its offset, as float32."""


def _gather_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    arguments = arguments_of(op)
    if arguments.get("axis", 0):
        return _BATCH_GRADIENT(op, grads)
    if arguments.get("dense_gradient"):
        name = gradient_name(op.input[0])
        return [gradient_op(op, "SparseToDense", [op.input[1], dense(grads[0]), op.input[0]], [name])], [name, None]
    return [], [GradientSlice(op.input[1], dense(grads[0])), None]


@row(gradient=_gather_gradient)
def Gather(
    x: Tensor, indices: Fixed, *, axis: int = 0, match_outer: bool = False, wrap_indices: bool | None = None
) -> Tensor:
    """With `match_outer`, each position of the axes before `axis` has indices of its own."""
    axis_in(x, axis)
    if not x.shape[0] and not axis:
        return x
    outer, size, inner = x.shape[:axis], x.shape[axis], x.shape[axis:][1:]
    if axis == 0 if wrap_indices is None else wrap_indices:
        indices = ops.where(indices < 0, indices + size, indices)
    if not (match_outer and outer):
        return ops.gather(x, indices, axis)
    if indices.shape[: len(outer)] != outer:
        raise Caffe2Error(f"the indices have the shape {list(indices.shape)}; with match_outer, start it with {outer}")
    count = math.prod(outer)
    starts = (np.arange(count) * size).reshape(*outer, *[1] * (indices.ndim - len(outer)))
    checked = ops.gather(np.arange(size), indices)  # An index past the end would land in the next position's rows.
    return ops.gather(reshaped(x, (count * size, *inner)), checked + starts)


@row(gradient=_BATCH_GRADIENT)
def BatchGather(x: Tensor, indices: Fixed, *, match_outer: bool = False) -> Tensor:
    return Gather(x, indices, axis=1, match_outer=match_outer)


@row()
def BatchGatherGradient(
    x: Tensor, indices: Fixed, grad: Tensor, *, axis: int = 1, match_outer: bool = False, wrap_indices: bool = False
) -> list[Tensor]:
    forward = partial(Gather, axis=axis, match_outer=match_outer, wrap_indices=wrap_indices)
    return pull_back(forward, [x, indices], {0: grad})


@row(gradient=Wired("Gather", "GO0 I0", "GI1", inherit=False))
def SparseToDense(indices: Fixed, values: Tensor, like: Fixed | None = None, *, output_first_dim: int = 0) -> Tensor:
    """With neither `like` nor `output_first_dim`, the largest index is the last row."""
    if like is not None and not like.ndim:
        raise Caffe2Error("the third input is a scalar; pass one that has the output's rows")
    rows = reshaped(values, (indices.size, *values.shape[indices.ndim :]))
    count = (output_first_dim or None) if like is None else like.shape[0]
    if values.dtype.kind != "f":  # The catalogue's segment sums are for floats.
        count = int(elements(indices).max(initial=-1)) + 1 if count is None else count
        return ops.scatter_add(np.zeros((count, *rows.shape[1:]), rows.dtype), vector(indices), rows)
    return ops.segment_sum(rows, vector(indices), count)


@row(gradient=None)
def FloatToFused8BitRowwiseQuantized(x: Tensor) -> Tensor:
    if x.dtype != np.float32:
        raise Caffe2Error(f"the input is {x.dtype}; cast it to float32")
    low = ops.min(x, -1, keepdims=True)
    span = ops.max(x, -1, keepdims=True) - low
    levels = ops.round((x - low) * (255 / (span + 1e-8)))
    return ops.concatenate([ops.cast(levels, "uint8"), ops.bitcast(span / 255, "uint8"), ops.bitcast(low, "uint8")], -1)


@row(gradient=None)
def Fused8BitRowwiseQuantizedToFloat(x: Tensor) -> Tensor:
    if x.dtype != np.uint8 or not x.ndim or x.shape[-1] < _FUSED_BYTES:
        raise Caffe2Error(f"the input is {x.dtype}{list(x.shape)}; pass uint8 rows of at least {_FUSED_BYTES} bytes")
    levels, scale, low = ops.split(x, (x.shape[-1] - _FUSED_BYTES, x.shape[-1] - _FUSED_BYTES // 2), -1)
    return ops.cast(levels, "float32") * ops.bitcast(scale, "float32") + ops.bitcast(low, "float32")


@row(gradient=None)
def GatherFused8BitRowwise(x: Tensor, indices: Fixed) -> Tensor:
    if x.ndim != 2 or indices.ndim != 1:
        raise Caffe2Error(f"the shapes are {list(x.shape)} and {list(indices.shape)}; pass a matrix and a vector")
    return Fused8BitRowwiseQuantizedToFloat(ops.gather(x, indices))
