"""Reshaping, transposing, joining and splitting."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate

import numpy as np

from oplab import ops
from oplab.caffe2.messages import arguments_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import Caffe2Error, Fixed, Known, Made, Tensor, Wired, gradient_op, row
from oplab.caffe2.wiring import dense, gradient_name

_CHANNEL_AXES = {"NCHW": 1, "NHWC": 3}
_JOIN_GRADIENTS = Wired("Concat", "GO*", "GI0 _")


def _sizes(name: str, given: np.ndarray) -> list[int]:
    if given.ndim != 1 or given.dtype.kind not in "iu":
        raise Caffe2Error(f"{name} is {given.dtype}{list(given.shape)}; pass a vector of integers")
    return given.tolist()


def _one_way(name: str, as_input: np.ndarray | None, as_argument: Sequence[int] | None) -> list[int] | None:
    if as_input is None:
        return None if as_argument is None else list(as_argument)
    if as_argument is not None:
        raise Caffe2Error(f"{name} is both an input and an argument; pass it one way")
    return _sizes(name, as_input)


@row(inplace=[0], gradient=Wired("Reshape", "GO0 O1", "GI0 _", inherit=False))
def Reshape(x: Tensor, new_shape: Known | None = None, *, shape: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
    """A size of 0 keeps that of `x`, unless `x` is empty: then 0 and -1 both mean 0."""
    sizes = _one_way("shape", new_shape, shape)
    if sizes is None:
        raise Caffe2Error("there is no new shape; pass shape=[...], or a second input")
    if x.size:
        sizes = [x.shape[axis] if size == 0 and axis < x.ndim else size for axis, size in enumerate(sizes)]
    elif sizes.count(-1) == 1:
        sizes[sizes.index(-1)] = 0
    return ops.reshape(x, tuple(sizes)), np.array(x.shape, "int64" if new_shape is None else new_shape.dtype)


@row(gradient=None)
def Shape(x: Fixed, *, axes: Sequence[int] = ()) -> Tensor:
    shape = np.array(x.shape, "int64")
    return ops.gather(shape, np.array(axes)) if axes else shape


@row(gradient=None)
def LengthsToShape(lengths: Known) -> Tensor:
    distinct = set(_sizes("lengths", lengths))
    if len(distinct) != 1:
        raise Caffe2Error(f"there are {len(distinct)} different lengths; pass at least one, and all equal")
    return np.array([len(lengths), *distinct], "int32")


def _transpose_back(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    axes, name = arguments_of(op).get("axes"), gradient_name(op.input[0])
    return [gradient_op(op, "Transpose", [dense(grads[0])], [name], axes=np.argsort(axes) if axes else None)], [name]


@row(gradient=_transpose_back)
def Transpose(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    if min(axes, default=0) < 0:
        raise Caffe2Error(f"axes is {axes}; count them from the front")
    return ops.transpose(x, tuple(axes) or None)


def _axis(axis: int | None, order: str | None) -> int:
    if order not in (None, *(_CHANNEL_AXES if axis is None else ())):
        raise Caffe2Error(f"order is {order!r} and axis is {axis}; pass an axis, or else 'NCHW' or 'NHWC'")
    return _CHANNEL_AXES[order or "NCHW"] if axis is None else axis


@row(gradient=Wired("Split", "GO0 O1", "GI*"))
def Concat(
    first: Tensor, *rest: Tensor, axis: int | None = None, order: str | None = None, add_axis: bool = False
) -> tuple[Tensor, Tensor]:
    parts, axis = [first, *rest], _axis(axis, order)
    if add_axis:
        return ops.stack(parts, axis), np.ones(len(parts), "int32")
    return ops.concatenate(parts, axis), np.array([part.shape[axis] for part in parts], "int32")


def _length(x: Tensor, axis: int) -> int:
    if not -x.ndim <= axis < x.ndim:
        raise Caffe2Error(f"axis is {axis}, but the shape is {list(x.shape)}; name one of its axes")
    return x.shape[axis]


def _cut(x: Tensor, sizes: Sequence[int], axis: int, count: int) -> list[Tensor]:
    if len(sizes) != count or sum(sizes) != _length(x, axis) or min(sizes) < 0:
        raise Caffe2Error(f"the parts have the sizes {sizes}; pass {count} that add up to {x.shape[axis]}")
    return ops.split(x, tuple(accumulate(sizes[:-1])), axis)


@row(gradient=_JOIN_GRADIENTS)
def Split(
    x: Tensor,
    sizes: Known | None = None,
    *,
    output_count: int,
    split: Sequence[int] | None = None,
    axis: int | None = None,
    order: str | None = None,
    add_axis: bool = False,
) -> list[Tensor]:
    axis = _axis(axis, order)
    equal = [_length(x, axis) // output_count] * output_count
    parts = _cut(x, _one_way("split", sizes, split or None) or equal, axis, output_count)
    return [ops.squeeze(part, axis) for part in parts] if add_axis else parts


@row(gradient=_JOIN_GRADIENTS)
def SplitByLengths(
    x: Tensor,
    lengths: Known,
    *,
    output_count: int,
    axis: int | None = None,
    order: str | None = None,
    use_scaling_lengths: bool = False,
) -> list[Tensor]:
    """Each output takes an equal number of consecutive lengths."""
    axis, each = _axis(axis, order), _sizes("lengths", lengths)
    if len(each) % output_count or min(each, default=0) < 0:
        raise Caffe2Error(f"the lengths are {each}; pass a multiple of {output_count} of them, none negative")
    scale = _length(x, axis) // sum(each) if use_scaling_lengths and sum(each) else 1
    group = len(each) // output_count
    sizes = (scale * np.reshape(each, (output_count, group)).sum(1, int)).tolist()
    return _cut(x, sizes, axis, output_count)
