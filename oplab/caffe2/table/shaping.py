"""Shapes, and the same elements reshaped, transposed, repeated or sliced."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab import ops
from oplab.caffe2.messages import arguments_of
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
    elements,
    gradient_op,
    integer,
    integers,
    reshaped,
    row,
    stop,
    vector,
)
from oplab.caffe2.wiring import dense, gradient_name


def one_way(name: str, as_input: Tensor | None, as_argument: Sequence[int] | None) -> list[int] | None:
    if as_input is None:
        return None if as_argument is None else list(as_argument)
    if as_argument is not None:
        raise Caffe2Error(f"{name} is both an input and an argument; pass it one way")
    return integers(name, as_input)


@row(inplace=[0], gradient=Wired("Reshape", "GO0 O1", "GI0 _", inherit=False))
def Reshape(x: Tensor, new_shape: Fixed | None = None, *, shape: Sequence[int] | None = None) -> tuple[Tensor, Tensor]:
    """A size of 0 keeps that of `x`, unless `x` is empty: then 0 and -1 both mean 0."""
    sizes = one_way("shape", new_shape, shape)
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
def LengthsToShape(lengths: Fixed) -> Tensor:
    distinct = set(integers("lengths", lengths))
    if len(distinct) != 1:
        raise Caffe2Error(f"there are {len(distinct)} different lengths; pass at least one, and all equal")
    return np.array([lengths.size, *distinct], "int32")


def _transpose_back(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    axes, name = arguments_of(op).get("axes"), gradient_name(op.input[0])
    return [gradient_op(op, "Transpose", [dense(grads[0])], [name], axes=np.argsort(axes) if axes else None)], [name]


@row(gradient=_transpose_back)
def Transpose(x: Tensor, *, axes: Sequence[int] = ()) -> Tensor:
    if min(axes, default=0) < 0:
        raise Caffe2Error(f"axes is {axes}; count them from the front")
    return ops.transpose(x, tuple(axes) or None)


@row(gradient=stop)
def Size(x: Fixed) -> Tensor:
    return np.array(x.size, "int64")


@row(gradient=stop)
def Range(first: Fixed, second: Fixed | None = None, third: Fixed | None = None) -> Tensor:
    """The inputs are those of Python's `range`."""
    given = [elements(each) for each in (first, second, third) if each is not None]
    if any(each.size != 1 or each.dtype.kind not in "iuf" or not np.isfinite(each) for each in given):
        raise Caffe2Error(f"the inputs are {', '.join(map(str, given))}; pass one finite number in each")
    if third is not None and not given[2]:
        raise Caffe2Error("Step size cannot be 0; pass a positive or a negative one")
    return np.arange(*(each.item() for each in given)).astype(first.dtype)


@row()
def ResizeLike(x: Tensor, like: Fixed) -> Tensor:
    return ops.reshape_like(x, like)


@row(gradient=Wired("ResizeLike", "GO0 I0", "GI0"))
def Flatten(x: Tensor, *, axis: int = 1) -> Tensor:
    if not -x.ndim <= axis <= x.ndim:
        raise Caffe2Error(f"axis is {axis}, but the shape is {list(x.shape)}; pass 0 to {x.ndim}")
    return reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


@row(gradient=Wired("ResizeLike", "GO0 I0", "GI0"))
def FlattenToVec(x: Tensor) -> Tensor:
    return vector(x)


@row(inplace=[0], gradient=Wired("Squeeze", "GO0", "GI0"))
def ExpandDims(x: Tensor, *, dims: Sequence[int]) -> Tensor:
    return ops.expand_dims(x, tuple(set(dims)))


@row(inplace=[0], gradient=Wired("ExpandDims", "GO0", "GI0"))
def Squeeze(x: Tensor, *, dims: Sequence[int]) -> Tensor:
    return ops.squeeze(x, tuple(set(dims)))


@row(inplace=[0], gradient=Wired("MergeDim", "GO0", "GI0", inherit=False))
def PrependDim(x: Tensor, *, dim_size: int) -> Tensor:
    return ops.unflatten(x, 0, (dim_size, -1))


@row(inplace=[0])
def MergeDim(x: Tensor) -> Tensor:
    return ops.flatten(x, 0, 1)


@row(gradient=Wired("ExpandGradient", "GO0 I0", "GI0"))
def Expand(x: Tensor, shape: Fixed) -> Tensor:
    """Both broadcast, and a size of -1 counts as 1."""
    sizes = [1 if size == -1 else size for size in integers("the shape", shape)]
    try:
        return ops.broadcast_to(x, np.broadcast_shapes(x.shape, tuple(sizes)))
    except ValueError:
        raise Caffe2Error(f"the shapes {list(x.shape)} and {sizes} do not broadcast; make them agree") from None


@row()
def ExpandGradient(grad: Tensor, like: Fixed) -> Tensor:
    return ops.sum_like(grad, like)


def _tiling(x: Tensor, count: Tensor | None, along: Tensor | None, tiles: int, axis: int) -> tuple[int, int]:
    tiles = tiles if count is None else integer("tiles", count)
    if tiles < 1:
        raise Caffe2Error(f"tiles is {tiles}; pass at least 1")
    return tiles, axis_in(x, axis if along is None else integer("axis", along))


def _untile(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    return Wired("TileGradient", " ".join(["GO0", "I1", "I2"][: len(op.input)]), "GI0")(op, grads)


@row(gradient=_untile)
def Tile(x: Tensor, count: Fixed | None = None, along: Fixed | None = None, *, tiles: int = 1, axis: int = 0) -> Tensor:
    tiles, axis = _tiling(x, count, along, tiles, axis)
    return ops.tile(x, (tiles, *[1] * (x.ndim - 1 - axis)))


@row()
def TileGradient(
    grad: Tensor, count: Fixed | None = None, along: Fixed | None = None, *, tiles: int = 1, axis: int = 0
) -> Tensor:
    tiles, axis = _tiling(grad, count, along, tiles, axis)
    return ops.sum(ops.unflatten(grad, axis, (tiles, grad.shape[axis] // tiles)), axis)


@row()
def NumpyTile(x: Tensor, repeats: Fixed) -> Tensor:
    if repeats.shape != (x.ndim,):
        raise Caffe2Error(f"the repeats have the shape {list(repeats.shape)}; pass one for each of the {x.ndim} axes")
    return ops.tile(x, tuple(integers("repeats", repeats)))


@row(gradient=Derived("SliceGradient", "I* GO0", "GI0"))
def Slice(
    x: Tensor,
    first: Fixed | None = None,
    last: Fixed | None = None,
    *,
    starts: Sequence[int] | None = None,
    ends: Sequence[int] | None = None,
) -> Tensor:
    """A negative position counts from one past the end, so that -1 is the end."""
    starts, ends = one_way("starts", first, starts), one_way("ends", last, ends)
    if starts is None or ends is None or not len(starts) == len(ends) <= x.ndim:
        raise Caffe2Error(f"starts is {starts} and ends is {ends}; pass as many of each, and at most {x.ndim}")
    for axis, (size, *given) in enumerate(zip(x.shape, starts, ends, strict=False)):
        start, end = (min(each if each >= 0 else size + 1 + each, size) for each in given)
        if size and not 0 <= start <= end:
            raise Caffe2Error(f"{given} is no part of axis {axis}, of size {size}; pass a start and a later end")
        x = x if end - start == size or not size else ops.slice(x, start, end, 1, axis)
    return x
