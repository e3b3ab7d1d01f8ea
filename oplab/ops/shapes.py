"""Operators that give the same elements another shape or order. Each returns a new array, never a view."""

from __future__ import annotations

import itertools
import math
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import arrays, choice, number
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.rules import (
    DATA,
    Array,
    Gradients,
    Tensor,
    allocatable,
    axes_of,
    axis_of,
    product,
    real,
    replaced,
    require_data,
    require_kind,
    wholes,
)
from oplab.types import TensorType, format_shape, sizes_agree

__all__ = ["expand_dims", "flatten", "full_like", "identity", "ones_like", "reshape", "reshape_like", "squeeze"]
__all__ += ["stop_gradient", "transpose", "unflatten", "zeros_like"]


def data(dims: str, **shaping: Any) -> Any:
    """Describes an operand that is only moved."""
    return arrays(dims, dtype=DATA, nonfinite=True, **shaping)


def _copy_in_order(x: Array, out: Array) -> None:
    cpu.elementwise.copy(x, out.reshape(x.shape))


def _reshape_back(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...]) -> Gradients:
    return (reshape_like(grad, inputs[0]), *[None] * (len(inputs) - 1))


def _same_type(x: TensorType) -> TensorType:
    require_data("x", x)
    return x


@op(data("..."))
def identity(x: Array) -> Array:
    """A copy of `x`.

    >>> ops.identity(np.int32([1, 2]))
    array([1, 2], dtype=int32)
    """
    return x.copy()


@op(data("..."))
def stop_gradient(x: Array) -> Array:
    """A copy of `x` that differentiation treats as a constant.

    >>> ops.stop_gradient(np.float32([1, 2]))
    array([1., 2.], dtype=float32)
    """
    return x.copy()


identity.gradient(lambda grad, out, inputs: (grad,))
stop_gradient.gradient(lambda grad, out, inputs: (None,))
for _operator in (identity, stop_gradient):
    _operator.shape(_same_type)
    _operator.kernel("cpu")(_copy_in_order)


@op(data("*lead a b"), attrs={"shape": choice(lambda lead, a, b: (b, *lead, a), lambda a: (-1, max(a, 1)), -1)})
def reshape(x: Array, shape: int | tuple[int, ...]) -> Array:
    """The elements of `x`, in C order, in another shape. One size may be -1, for whatever is left.

    >>> ops.reshape(np.arange(6), (2, -1))
    array([[0, 1, 2],
           [3, 4, 5]])
    """
    return x.reshape(shape)


@reshape.shape
def _reshaped(x: TensorType, shape: Any) -> TensorType:
    require_data("x", x)
    sizes = wholes("shape", shape, -1)
    if sizes.count(-1) > 1:
        raise InputError(f"shape is {format_shape(sizes)}; only one size may be -1")
    given, free = math.prod(size for size in sizes if size != -1), -1 in sizes
    if not (given and not (x.size or 0) % given if free else sizes_agree(x.size, given)):
        raise InputError(f"{x} does not fill shape {format_shape(sizes)}; keep the number of elements")
    left = x.size // given if free and x.size is not None else None
    return allocatable(x.dtype, tuple(left if size == -1 else size for size in sizes))


@op(data("*lead a b"), data("b *lead a"))
def reshape_like(x: Array, like: Array) -> Array:
    """`x` in the shape of `like`, whose values are not read.

    >>> ops.reshape_like(np.arange(2), np.empty((1, 2)))
    array([[0, 1]])
    """
    return x.reshape(like.shape)


@reshape_like.shape
def _(x: TensorType, like: TensorType) -> TensorType:
    require_data("x", x)
    if not sizes_agree(x.size, like.size):
        raise InputError(f"x has {x.size} elements, but like has {like.size}; make them agree")
    return TensorType(x.dtype, like.shape)


reshape_like.kernel("cpu")(lambda x, like, out: _copy_in_order(x, out))
reshape_like.gradient(_reshape_back)


@op(data("*lead n *rest"), attrs={"start_axis": lambda lead: len(lead), "end_axis": choice(-1, lambda lead: len(lead))})
def flatten(x: Array, start_axis: int = 0, end_axis: int = -1) -> Array:
    """`x` with the axes from `start_axis` to `end_axis`, both included, merged into one.

    >>> ops.flatten(np.zeros((2, 3, 4)), 1).shape
    (2, 12)
    """
    return x.reshape(_flattened(TensorType.of(x), start_axis, end_axis).shape)  # type: ignore[arg-type]


@flatten.shape
def _flattened(x: TensorType, start_axis: Any, end_axis: Any) -> TensorType:
    require_data("x", x)
    shape = x.shape or (1,)
    start, end = axis_of(start_axis, len(shape), "start_axis"), axis_of(end_axis, len(shape), "end_axis")
    if start > end:
        raise InputError(f"start_axis {start_axis} comes after end_axis {end_axis}; swap them")
    return TensorType(x.dtype, (*shape[:start], product(shape[start : end + 1]), *shape[end + 1 :]))


@op(
    data("*lead n *rest"),
    attrs={"axis": lambda lead: len(lead), "sizes": choice(lambda a, b: (a, b), lambda a: (a, -1))},
    sizes={"a": range(1, 5), "b": range(7), "n": lambda a, b: a * b},
)
def unflatten(x: Array, axis: int, sizes: tuple[int, ...]) -> Array:
    """`x` with one axis divided into several. One of the sizes may be -1, for whatever is left.

    >>> ops.unflatten(np.zeros((2, 12)), 1, (3, -1)).shape
    (2, 3, 4)
    """
    return x.reshape(_unflattened(TensorType.of(x), axis, sizes).shape)  # type: ignore[arg-type]


@unflatten.shape
def _unflattened(x: TensorType, axis: Any, sizes: Any) -> TensorType:
    axis = axis_of(axis, x.ndim)
    parts = _reshaped(TensorType(x.dtype, [x.shape[axis]]), sizes).shape
    return allocatable(x.dtype, replaced(x.shape, axis, *parts))


@op(data("*lead *rest"), attrs={"axis": choice(lambda lead: len(lead), -1, (0, -1))})
def expand_dims(x: Array, axis: int | tuple[int, ...]) -> Array:
    """`x` with new axes of size 1, at these positions of the result.

    >>> ops.expand_dims(np.zeros(3), (0, -1)).shape
    (1, 3, 1)
    """
    return np.expand_dims(x, axis)


@expand_dims.shape
def _(x: TensorType, axis: Any) -> TensorType:
    require_data("x", x)
    rank = x.ndim + len(wholes("axis", axis))
    new, old = axes_of(axis, rank), iter(x.shape)
    return allocatable(x.dtype, tuple(1 if position in new else next(old) for position in range(rank)))


@op(data("*lead 1 *rest"), attrs={"axis": choice(lambda lead: len(lead), None)})
def squeeze(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """`x` without these axes of size 1, or without all such axes.

    >>> ops.squeeze(np.zeros((1, 3, 1)), 0).shape
    (3, 1)
    """
    return np.squeeze(x, axis)


@squeeze.shape
def _(x: TensorType, axis: Any) -> TensorType:
    require_data("x", x)
    if axis is None and None in x.shape:
        raise InputError(f"x is {x}, so which sizes are 1 is not known; pass axis")
    axes = [position for position in axes_of(axis, x.ndim) if axis is not None or x.shape[position] == 1]
    if not all(sizes_agree(x.shape[position], 1) for position in axes):
        raise InputError(f"axis is {axis}, but x has shape {format_shape(x.shape)}; name only axes of size 1")
    return TensorType(x.dtype, [size for position, size in enumerate(x.shape) if position not in axes])


for _operator in (reshape, flatten, unflatten, expand_dims, squeeze):
    _operator.kernel("cpu")(_copy_in_order)
    _operator.gradient(_reshape_back)


def _nth_order(dims: tuple[int, ...], turn: int) -> tuple[int, ...]:
    orders = list(itertools.permutations(range(len(dims))))
    return orders[turn % len(orders)]


@op(data("*dims", rank=range(5)), attrs={"axes": choice(None, _nth_order)}, sizes={"turn": range(24)})
def transpose(x: Array, axes: tuple[int, ...] | None = None) -> Array:
    """`x` with its axes in the given order, or reversed.

    >>> ops.transpose(np.zeros((2, 3, 4)), (0, 2, 1)).shape
    (2, 4, 3)
    """
    return np.transpose(x, axes)


@transpose.shape
def _(x: TensorType, axes: Any) -> TensorType:
    require_data("x", x)
    if len(axes_of(axes, x.ndim, "axes")) != x.ndim:
        raise InputError(f"axes is {axes!r}, but x has shape {format_shape(x.shape)}; name each axis once")
    return TensorType(x.dtype, x.shape[::-1] if axes is None else [x.shape[axis] for axis in wholes("axes", axes)])


@transpose.kernel("cpu")
def _(x: Array, out: Array, axes: Any) -> None:
    order = range(x.ndim)[::-1] if axes is None else [axis % x.ndim for axis in wholes("axes", axes)]
    cpu.movement.transpose(x, out, list(order))


@transpose.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], axes: Any) -> Gradients:
    order = None if axes is None else [axis % len(grad.shape) for axis in wholes("axes", axes)]
    return (transpose(grad, order and tuple(map(order.index, range(len(order))))),)


def _filled_type(like: TensorType) -> TensorType:
    require_kind("like", like, "float", "integer", "boolean")
    return like


@op(data("..."))
def zeros_like(like: Array) -> Array:
    """Zeros in the shape and dtype of `like`, whose values are not read.

    >>> ops.zeros_like(np.float32([4, 5]))
    array([0., 0.], dtype=float32)
    """
    return np.zeros(like.shape, like.dtype)


@op(data("..."))
def ones_like(like: Array) -> Array:
    """Ones in the shape and dtype of `like`, whose values are not read.

    >>> ops.ones_like(np.int32([4, 5]))
    array([1, 1], dtype=int32)
    """
    return np.ones(like.shape, like.dtype)


@op(data("..."), attrs={"fill_value": number(-3, 3)})
def full_like(like: Array, fill_value: float) -> Array:
    """`fill_value` in the shape and dtype of `like`, whose values are not read.

    >>> ops.full_like(np.float32([4, 5]), 0.5)
    array([0.5, 0.5], dtype=float32)
    """
    return np.full(like.shape, fill_value, like.dtype)


def require_storable(name: str, value: Any, dtype: np.dtype) -> None:
    if dtype.kind in "iu":
        real(name, value, np.iinfo(dtype).min, np.iinfo(dtype).max)
    elif not (isinstance(value, float) and math.isnan(value)):
        real(name, value)


@full_like.shape
def _(like: TensorType, fill_value: Any) -> TensorType:
    require_storable("fill_value", fill_value, like.dtype)
    return _filled_type(like)


zeros_like.shape(_filled_type)
ones_like.shape(_filled_type)
zeros_like.kernel("cpu")(lambda like, out: out.fill(0))
ones_like.kernel("cpu")(lambda like, out: out.fill(1))
full_like.kernel("cpu")(lambda like, out, fill_value: cpu.elementwise.copy(np.asarray(fill_value), out))
for _operator in (zeros_like, ones_like, full_like):
    _operator.gradient(lambda grad, out, inputs: (None,))
