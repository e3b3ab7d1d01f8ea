"""Repeating an array, and summing the repeats away again."""

# mypy: disable-error-code=has-type
from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.inputs import choice, floats
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    require_broadcasts,
    require_data,
    require_float,
    wholes,
)
from oplab.ops.shapes import data
from oplab.types import Shape, TensorType

__all__ = ["broadcast_like", "broadcast_to", "sum_like", "tile"]


@op(data("*dims", broadcastable=True), attrs={"shape": choice(lambda dims: dims, lambda dims: (2, *dims))})
def broadcast_to(x: Array, shape: tuple[int, ...]) -> Array:
    """`x` repeated along new leading axes and axes of size 1, to fill `shape`.

    >>> ops.broadcast_to(np.int32([1, 2]), (2, 2))
    array([[1, 2],
           [1, 2]], dtype=int32)
    """
    return np.broadcast_to(x, shape).copy()


@broadcast_to.shape
def _(x: TensorType, shape: Any) -> TensorType:
    require_data("x", x)
    require_broadcasts("x", x.shape, wholes("shape", shape, 0))
    return allocatable(x.dtype, wholes("shape", shape))


@op(data("...", broadcastable=True), data("..."))
def broadcast_like(x: Array, like: Array) -> Array:
    """`x` broadcast to the shape of `like`, whose values are not read.

    >>> ops.broadcast_like(np.int32(7), np.empty(2))
    array([7, 7], dtype=int32)
    """
    return np.broadcast_to(x, like.shape).copy()


@broadcast_like.shape
def _(x: TensorType, like: TensorType) -> TensorType:
    require_data("x", x)
    require_broadcasts("x", x.shape, like.shape)
    return TensorType(x.dtype, like.shape)


broadcast_to.kernel("cpu")(lambda x, out: cpu.elementwise.copy(x, out))
broadcast_like.kernel("cpu")(lambda x, like, out: cpu.elementwise.copy(x, out))
broadcast_to.gradient(lambda grad, out, inputs: (sum_like(grad, inputs[0]),))
broadcast_like.gradient(lambda grad, out, inputs: (sum_like(grad, inputs[0]), None))


@op(floats("...", dtype=FLOATS), floats("...", dtype=FLOATS, broadcastable=True))
def sum_like(x: Array, like: Array) -> Array:
    """`x` summed down to the shape of `like`, whose values are not read: the gradient of broadcasting.

    >>> ops.sum_like(np.ones((2, 3)), np.empty(3))
    array([2., 2., 2.])
    """
    return x.sum(_repeated_axes(x, like)).reshape(like.shape)


def _repeated_axes(x: Array, like: Array) -> tuple[int, ...]:
    padded = (1,) * (x.ndim - like.ndim) + like.shape
    return tuple(axis for axis, size in enumerate(padded) if size == 1)


@sum_like.shape
def _(x: TensorType, like: TensorType) -> TensorType:
    require_float("x", x)
    require_broadcasts("like", like.shape, x.shape)
    return TensorType(x.dtype, like.shape)


@sum_like.kernel("cpu")
def _(x: Array, like: Array, out: Array) -> None:
    cpu.reductions.total(x, out, _repeated_axes(x, like))


@sum_like.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor]) -> Gradients:
    return broadcast_like(grad, inputs[0]), None


@op(data("..."), attrs={"reps": choice(2, (1, 3), (2, 1, 2), (0, 1), ())})
def tile(x: Array, reps: int | tuple[int, ...]) -> Array:
    """`x` repeated `reps` times along each axis. As in NumPy, the shorter of the two gains leading ones.

    >>> ops.tile(np.int32([1, 2]), (2, 2))
    array([[1, 2, 1, 2],
           [1, 2, 1, 2]], dtype=int32)
    """
    return np.tile(x, reps)


def _tiling(shape: Shape, reps: Any) -> list[tuple[int, Any]]:
    """The count and the size of the tiles along each axis of the result."""
    counts = wholes("reps", reps, 0)
    return list(zip((1,) * (len(shape) - len(counts)) + counts, (1,) * (len(counts) - len(shape)) + shape, strict=True))


@tile.shape
def _(x: TensorType, reps: Any) -> TensorType:
    require_data("x", x)
    return allocatable(x.dtype, tuple(None if size is None else n * size for n, size in _tiling(x.shape, reps)))


@tile.kernel("cpu")
def _(x: Array, out: Array, reps: Any) -> None:
    if out.size:
        tiling = _tiling(x.shape, reps)
        one = x.reshape([each for _, size in tiling for each in (1, size)])
        cpu.elementwise.copy(one, out.reshape([each for pair in tiling for each in pair]))


@tile.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], reps: Any) -> Gradients:
    tiling = _tiling(inputs[0].shape, reps)
    if any(count == 0 for count, _ in tiling):
        return (ops.zeros_like(inputs[0]),)
    tiled = [axis for axis, (count, _) in enumerate(tiling) if count > 1]
    for axis in reversed(tiled):
        grad = ops.unflatten(grad, axis, (tiling[axis][0], -1))
    # One sum, so that no part of it is rounded to 16 bits.
    total = ops.sum(grad, tuple(axis + before for before, axis in enumerate(tiled))) if tiled else grad
    return (ops.reshape_like(total, inputs[0]),)
