"""Choosing elements along an axis, with a choice of its own for each position on the other axes."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab.errors import InputError
from oplab.inputs import arrays, choice, floats, number
from oplab.inputs.matching import require_indices
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.rules import (
    FLOATS,
    INTEGERS,
    NUMBERS,
    Array,
    Gradients,
    Tensor,
    axis_of,
    flag,
    replaced,
    require_data,
    require_float,
    require_kind,
    require_number,
    require_rank,
    require_shape,
    whole,
)
from oplab.ops.shapes import data
from oplab.types import BFLOAT16, TensorType, is_float

__all__ = ["take_along_axis", "top_k"]


def _choices(n: int, d: int, axis: int) -> int:
    return (n, d)[axis]


@op(
    arrays("n d", dtype=NUMBERS, nonfinite=True),
    attrs={
        "k": number(lambda n, d, axis: min(_choices(n, d, axis), 1), _choices),
        "axis": choice(-1, 1, 0),
        "largest": choice(True, False),
    },
)
def top_k(x: Array, k: int, axis: int = -1, largest: bool = True) -> tuple[Array, Array]:
    """The `k` largest (or smallest) elements along an axis, best first, and their positions: PyTorch's `topk`.

    NaN counts as larger than any number. Of equal elements the earlier comes first, where PyTorch promises no order.

    >>> ops.top_k(np.float32([1, 5, 2, 5]), 3)
    (array([5., 5., 2.], dtype=float32), array([1, 3, 2]))
    """
    keys = x.astype("float32") if x.dtype == BFLOAT16 else x  # NumPy does not sort bfloat16's NaN to the end.
    if largest:
        order = x.shape[axis] - 1 - np.flip(np.argsort(np.flip(keys, axis), axis, stable=True), axis)
    else:
        order = np.argsort(keys, axis, stable=True)
    indices = np.take(order, np.arange(k), axis)
    return np.take_along_axis(x, indices, axis), indices


@top_k.shape
def _(x: TensorType, k: Any, axis: Any, largest: Any) -> tuple[TensorType, TensorType]:
    require_number("x", x)
    flag("largest", largest)
    axis, k = axis_of(axis, x.ndim), whole("k", k, 0)
    if (size := x.shape[axis]) is not None and k > size:
        raise InputError(f"k is {k}, but axis {axis} of x ({x}) has {size} elements; pass that or less")
    return TensorType(x.dtype, replaced(x.shape, axis, k)), TensorType("int64", replaced(x.shape, axis, k))


@top_k.kernel("cpu")
def _(x: Array, values: Array, indices: Array, k: int, axis: int, largest: bool) -> None:
    if is_float(x.dtype):
        cpu.selection.top_k(x, values, indices, axis, largest)
    else:
        values[...], indices[...] = top_k.definition(x, k, axis, largest)


@top_k.gradient
def _(grad: Gradients, output: tuple[Tensor, Tensor], inputs: tuple[Tensor], axis: int) -> Gradients:
    return (None if grad[0] is None else add_along_axis(grad[0], output[1], inputs[0], axis),)


_PICKS = described.indices("*lead picks *rest", below="n", dtype=INTEGERS, rank=range(1, 4))
_AFTER_LEAD = {"axis": lambda lead: len(lead)}


@op(data("*lead n *rest", rank=range(1, 4)), _PICKS, attrs=_AFTER_LEAD)
def take_along_axis(x: Array, indices: Array, axis: int | None = -1) -> Array:
    """The element of `x` at each index along an axis, as in NumPy; PyTorch's `gather`. The other axes do not broadcast.

    With `axis=None` the indices, which may have any shape, count through all of `x` in C order.

    >>> ops.take_along_axis(np.float32([[1, 2], [3, 4]]), np.int64([[1], [0]]))
    array([[2.],
           [3.]], dtype=float32)
    """
    positions = indices.astype(np.int64)
    return np.take(x, positions) if axis is None else np.take_along_axis(x, positions, axis)


@take_along_axis.shape
def _taken(x: TensorType, indices: TensorType, axis: Any) -> TensorType:
    require_data("x", x)
    require_kind("indices", indices, "integer")
    if axis is not None:
        axis = axis_of(axis, x.ndim)
        require_rank("indices", indices, x.ndim)
        require_shape("indices", indices, replaced(x.shape, axis, indices.shape[axis]), f"as x is but on axis {axis}")
    return TensorType(x.dtype, indices.shape)


@take_along_axis.validate
def _require_positions(x: Array, indices: Array, axis: int | None) -> None:
    require_indices("indices", indices, x.size if axis is None else x.shape[axis])


@take_along_axis.kernel("cpu")
def _(x: Array, indices: Array, out: Array, axis: int | None) -> None:
    cpu.movement.gather(x.reshape(-1), cpu.selection.flat_positions(indices, x.shape, axis), out.reshape(-1), 0)


take_along_axis.gradient(lambda grad, out, inputs, axis: (add_along_axis(grad, inputs[1], inputs[0], axis), None))


@op(
    floats("*lead picks *rest", dtype=FLOATS, rank=range(1, 4)),
    _PICKS,
    floats("*lead n *rest", dtype=FLOATS, rank=range(1, 4)),
    attrs=_AFTER_LEAD,
)
def add_along_axis(values: Array, indices: Array, like: Array, axis: int | None = -1) -> Array:
    """Zeros in the shape of `like`, with each value added at its index: the transpose of `take_along_axis`."""
    out = np.zeros_like(values, shape=like.size)
    np.add.at(out, take_along_axis.definition(np.arange(like.size).reshape(like.shape), indices, axis), values)
    return out.reshape(like.shape)


@add_along_axis.shape
def _(values: TensorType, indices: TensorType, like: TensorType, axis: Any) -> TensorType:
    require_float("values", values)
    require_shape("values", values, _taken(like, indices, axis).shape, "one for each index")
    return TensorType(values.dtype, like.shape)


add_along_axis.validate(lambda values, indices, like, axis: _require_positions(like, indices, axis))


@add_along_axis.kernel("cpu")
def _(values: Array, indices: Array, like: Array, out: Array, axis: int | None) -> None:
    zeros, positions = (
        np.broadcast_to(out.dtype.type(0), out.size),
        cpu.selection.flat_positions(indices, out.shape, axis),
    )
    cpu.reductions.scatter_add(zeros, positions, values, out.reshape(-1), 0)


add_along_axis.gradient(lambda grad, out, inputs, axis: (take_along_axis(grad, inputs[1], axis), None, None))
