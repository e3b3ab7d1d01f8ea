"""Reductions over chosen axes, over the first or the last few, and over everything; and picking the largest."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from oplab import ops
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import (
    Caffe2Error,
    Derived,
    Fixed,
    Made,
    Tensor,
    Wired,
    axis_in,
    integer,
    integers,
    pull_back,
    reshaped,
    root,
    row,
    to_ties,
    vector,
)

Reducer = Callable[..., Tensor]


def _sum(x: Tensor, *axes: Any) -> Tensor:
    """Integers keep their dtype."""
    total = ops.sum(x, *axes)
    return total if total.dtype == x.dtype else ops.cast(total, str(x.dtype))


def _mean(x: Tensor, *axes: Any) -> Tensor:
    """That of no elements is 0."""
    return (ops.mean if x.size else _sum)(x, *axes)


def _axes(x: Tensor, axes: Sequence[int]) -> tuple[int, ...]:
    return tuple(sorted({axis_in(x, axis) for axis in axes or range(x.ndim)}))


def _kept(y: Tensor, x: Tensor, axes: Sequence[int]) -> Tensor:
    return reshaped(y, [1 if axis in axes else size for axis, size in enumerate(x.shape)])


def _add_over_axes(kind: str, reducer: Reducer, has_ties: bool = False) -> None:
    @row(kind, gradient=(Wired if has_ties else Derived)(f"{kind}Gradient", "GO0 I0 O0", "GI0"))
    def reduction(x: Tensor, *, axes: Sequence[int] = (), keepdims: bool = True) -> Tensor:
        return reducer(x, _axes(x, axes), keepdims)

    def gradient(grad: Tensor, x: Fixed, y: Fixed, *, axes: Sequence[int] = ()) -> Tensor:
        return to_ties(x, _kept(y, x, _axes(x, axes)), _kept(grad, x, _axes(x, axes)))

    if has_ties:
        row(f"{kind}Gradient")(gradient)


_add_over_axes("ReduceSum", _sum)
_add_over_axes("ReduceMean", _mean)
_add_over_axes("ReduceL1", lambda x, *axes: _sum(ops.abs(x), *axes))
_add_over_axes("ReduceL2", lambda x, *axes: root(ops.sum(ops.square(x), *axes)))
_add_over_axes("ReduceMax", ops.max, has_ties=True)
_add_over_axes("ReduceMin", ops.min, has_ties=True)


@row(gradient=Derived("MomentsGradient", "GO0 GO1 I0 O0", "GI0"))
def Moments(x: Tensor, *, axes: Sequence[int] = (), keepdims: bool = True) -> tuple[Tensor, Tensor]:
    mean = _mean(x, chosen := _axes(x, axes), keepdims)
    return mean, _mean(ops.square(x - _kept(mean, x, chosen)), chosen, keepdims)


# The first or the last axes

_AT_END: dict[str, Reducer] = {"Sum": _sum, "Mean": _mean, "Max": ops.max}


def _end_axes(end: str, x: Tensor, count: int) -> tuple[int, ...]:
    if not 0 <= count <= x.ndim:
        raise Caffe2Error(f"num_reduce_dim is {count}, but the shape is {list(x.shape)}; pass 0 to {x.ndim}")
    return tuple(range(count) if end == "Front" else range(x.ndim - count, x.ndim))


def _within(x: Tensor, axes: tuple[int, ...], lengths: Tensor) -> Tensor:
    """Which elements count, where each result reduces only as many as its length."""
    if len(axes) != 1:
        raise Caffe2Error(f"num_reduce_dim is {len(axes)}; with lengths, pass 1")
    (axis,), results = axes, math.prod(size for at, size in enumerate(x.shape) if at not in axes)
    if lengths.shape != (results,):
        raise Caffe2Error(f"the lengths have the shape {list(lengths.shape)}; pass one for each of {results} results")
    counted = ops.pack_segments(ops.repeat_rows(np.ones(results, bool), lengths), lengths, x.shape[axis])
    return reshaped(counted if axis else ops.transpose(counted), x.shape)


def _at_end(end: str, reduce: str, x: Tensor, lengths: Tensor | None, count: int) -> Tensor:
    axes = _end_axes(end, x, count)
    if lengths is None:
        return _AT_END[reduce](x, axes)
    counted = _within(x, axes, lengths)
    if reduce == "Max":
        return ops.max(ops.where(counted, x, -np.inf), axes)
    total = _sum(ops.where(counted, x, 0), axes)
    return total if reduce == "Sum" else total / ops.cast(reshaped(lengths, total.shape), str(x.dtype))


def _add_at_end(end: str, reduce: str) -> None:
    kind = f"Reduce{end}{reduce}"

    def wiring(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
        reads = "GO0 I0" + " O0" * (reduce == "Max") + " I1" * (len(op.input) > 1)
        return Wired(f"{kind}Gradient", reads, "GI0")(op, grads)

    @row(kind, gradient=wiring)
    def reduction(x: Tensor, lengths: Fixed | None = None, *, num_reduce_dim: int = 1) -> Tensor:
        return _at_end(end, reduce, x, lengths, num_reduce_dim)

    def of_max(grad: Tensor, x: Fixed, y: Fixed, lengths: Fixed | None = None, *, num_reduce_dim: int = 1) -> Tensor:
        axes = _end_axes(end, x, num_reduce_dim)
        shares = to_ties(x, _kept(y, x, axes), _kept(grad, x, axes))
        return shares if lengths is None else ops.where(_within(x, axes, lengths), shares, 0)

    def of_linear(grad: Tensor, like: Fixed, lengths: Fixed | None = None, *, num_reduce_dim: int = 1) -> Tensor:
        """Older nets pass the input's shape in its place."""
        if like.ndim == 1 and like.dtype == np.int64:
            like = np.zeros(integers("the shape", like), grad.dtype)
        return pull_back(partial(_at_end, end, reduce), [like, lengths, num_reduce_dim], {0: grad})[0]

    row(f"{kind}Gradient")(of_max if reduce == "Max" else of_linear)


for _end in ("Front", "Back"):
    for _reduce in _AT_END:
        _add_at_end(_end, _reduce)


def _add_batch_max(kind: str, axis: int) -> None:
    @row(kind, gradient=Wired(f"{kind}Gradient", "I0 O0 GO0", "GI0"))
    def reduction(x: Tensor) -> Tensor:
        if x.ndim != 3:
            raise Caffe2Error(f"the shape is {list(x.shape)}; pass a batch of matrices")
        return ops.max(x, axis)

    @row(f"{kind}Gradient")
    def gradient(x: Fixed, y: Fixed, grad: Tensor) -> Tensor:
        return to_ties(x, _kept(y, x, [axis]), _kept(grad, x, [axis]))


_add_batch_max("ColwiseMax", 1)
_add_batch_max("RowwiseMax", 2)


# Everything


@row("SumElementsInt", gradient=None)
@row(gradient=Derived("SumElementsGradient", "I0 GO0", "GI0"))
def SumElements(x: Tensor, *, average: bool = False) -> Tensor:
    return _mean(x) if average else _sum(x)


@row()
def SumSqrElements(x: Tensor, *, average: bool = False) -> Tensor:
    return SumElements(ops.square(x), average=average)


@row(gradient=Derived("AveragedLossGradient", "I0 GO0", "GI0"))
def AveragedLoss(x: Tensor) -> Tensor:
    return SumElements(x, average=True)


@row(gradient=Derived("LpNormGradient", "I0 GO0", "GI0"))
def LpNorm(x: Tensor, *, p: int = 2, average: bool = False) -> Tensor:
    """No root is taken."""
    if p not in (1, 2):
        raise Caffe2Error(f"p is {p}; pass 1 or 2")
    return reshaped(SumElements(ops.abs(x) if p == 1 else ops.square(x), average=average), [1])


# Positions


def _add_position(kind: str, function: Reducer) -> None:
    @row(kind, gradient=None)
    def position(x: Fixed, *, axis: int = -1, keepdims: bool = True) -> Tensor:
        return function(x, axis, keepdims)


_add_position("ArgMax", ops.argmax)
_add_position("ArgMin", ops.argmin)


@row(gradient=Wired("TopKGradient", "GO0 O1 I0", "GI0"))
def TopK(x: Tensor, count: Fixed | None = None, *, k: int = -1, axis: int = -1) -> tuple[Tensor, Tensor, Tensor]:
    """Past the end of the axis, the values are 0 and the positions -1. The third output counts through all of `x`."""
    k = k if count is None else integer("k", count)
    if k < 1:
        raise Caffe2Error(f"k is {k}; pass at least 1")
    axis = axis_in(x, axis)
    found = min(k, x.shape[axis])
    values, positions = ops.top_k(x, found, axis)
    outer, inner = math.prod(x.shape[:axis]), math.prod(x.shape[axis + 1 :])
    starts = np.arange(outer)[:, None] * (x.shape[axis] * inner) + np.arange(inner)
    flat = positions * inner + _kept(starts, x, [axis])
    margins = [(0, (k - found) * (each == axis)) for each in range(x.ndim)]
    if found < k:
        values, positions, flat = (
            ops.pad(each, margins, constant_values=fill) for each, fill in ((values, 0), (positions, -1), (flat, -1))
        )
    return values, positions, vector(flat)


@row()
def TopKGradient(grad: Tensor, positions: Fixed, x: Fixed, *, axis: int = -1) -> list[Tensor]:
    grad, positions = (ops.slice(each, 0, x.shape[axis_in(x, axis)], 1, axis) for each in (grad, positions))
    return pull_back(partial(ops.take_along_axis, axis=axis), [x, positions], {0: grad})
