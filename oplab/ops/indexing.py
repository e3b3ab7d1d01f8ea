"""Reading and adding at the positions that an array of indices names."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab.inputs.matching import require_indices
from oplab.operators import SparseGradient, op
from oplab.operators.registry import ops
from oplab.ops.joining import AFTER_LEAD
from oplab.ops.rules import (
    INTEGERS,
    NUMBERS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    axis_of,
    replaced,
    require_data,
    require_kind,
    require_number,
    require_same_dtype,
    require_shape,
)
from oplab.ops.shapes import data
from oplab.types import BFLOAT16, TensorType

__all__ = ["arange_like", "flatnonzero", "gather", "isin", "scatter_add"]

_INDICES = described.indices("*picks", below="n", dtype=INTEGERS, rank=range(3))


@op(data("*lead n *rest", rank=range(1, 4)), _INDICES, attrs={"axis": AFTER_LEAD})
def gather(x: Array, indices: Array, axis: int = 0) -> Array:
    """The slices of `x` at `indices` along an axis: NumPy's `take`, without negative indices.

    Along axis 0 the gradient is a `SparseGradient`.

    >>> ops.gather(np.float32([[1, 2], [3, 4]]), np.int64([1, 1, 0]))
    array([[3., 4.],
           [3., 4.],
           [1., 2.]], dtype=float32)
    """
    return np.take(x, indices, axis)


@gather.shape
def _gathered(x: TensorType, indices: TensorType, axis: Any) -> TensorType:
    require_data("x", x)
    require_kind("indices", indices, "integer")
    return allocatable(x.dtype, replaced(x.shape, axis_of(axis, x.ndim), *indices.shape))


@gather.kernel("cpu")
def _(x: Array, indices: Array, out: Array, axis: int) -> None:
    cpu.movement.gather(x, indices, out, axis)


@gather.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor], axis: int) -> Gradients:
    x, indices = inputs
    if axis % len(x.shape):
        return scatter_add(ops.zeros_like(x), indices, grad, axis), None
    if (rank := len(indices.shape)) != 1:
        indices, grad = ops.flatten(indices), ops.flatten(grad, 0, rank - 1) if rank else ops.expand_dims(grad, 0)
    return SparseGradient(indices, grad), None


@op(
    described.arrays("*lead n *rest", dtype=NUMBERS, rank=range(1, 4)),
    _INDICES,
    described.arrays("*lead *picks *rest", dtype=NUMBERS, rank=range(5)),
    attrs={"axis": AFTER_LEAD},
)
def scatter_add(x: Array, indices: Array, values: Array, axis: int = 0) -> Array:
    """`x`, with each slice of `values` added at its index: the transpose of `gather`, and PyTorch's `index_add`.

    >>> ops.scatter_add(np.zeros(3), np.int64([2, 0, 2]), np.float64([1, 2, 3]))
    array([2., 0., 4.])
    """
    out = x.copy()
    np.add.at(out, (*[slice(None)] * (axis % x.ndim), indices), values)  # type: ignore[arg-type]
    return out


@scatter_add.shape
def _(x: TensorType, indices: TensorType, values: TensorType, axis: Any) -> TensorType:
    require_number("x", x)
    require_same_dtype(x=x, values=values)
    require_shape("values", values, _gathered(x, indices, axis).shape, "a slice of x for each index")
    return x


@gather.validate
@scatter_add.validate
def _(x: Array, indices: Array, *values: Array, axis: int) -> None:
    require_indices("indices", indices, x.shape[axis])


@scatter_add.kernel("cpu")
def _(x: Array, indices: Array, values: Array, out: Array, axis: int) -> None:
    cpu.reductions.scatter_add(x, indices, values, out, axis)


@scatter_add.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], axis: int) -> Gradients:
    return grad, None, gather(grad, inputs[1], axis)


@op(described.booleans("..."))
def flatnonzero(x: Array) -> Array:
    """The positions, in C order, of the elements that are not zero. With `gather`, it selects by a mask.

    >>> ops.flatnonzero(np.bool_([0, 1, 0, 1]))
    array([1, 3])
    """
    return np.flatnonzero(x)


@flatnonzero.shape
def _(x: TensorType) -> TensorType:
    require_kind("x", x, "boolean", "integer", "float")
    return TensorType("int64", [None])


@op(data("..."), data("n"))
def isin(x: Array, values: Array) -> Array:
    """Whether each element of `x` equals one of `values`.

    >>> ops.isin(np.int32([1, 2, 3]), np.int32([3, 1]))
    array([ True, False,  True])
    """
    if x.dtype == BFLOAT16:  # NumPy sorts to compare, and does not sort bfloat16's NaN to the end.
        x, values = x.astype("float32"), values.astype("float32")
    return np.isin(x, values)


@isin.shape
def _(x: TensorType, values: TensorType) -> TensorType:
    require_data("x", x)
    if not x.dtype.kind == values.dtype.kind in "SU":
        require_same_dtype(x=x, values=values)
    return TensorType(bool, x.shape)


@op(data("n ..."), attrs={"axis": described.axis()})
def arange_like(like: Array, axis: int = 0) -> Array:
    """Every index of an axis of `like`, whose values are not read.

    >>> ops.arange_like(np.empty((2, 3)), axis=1)
    array([0, 1, 2])
    """
    return np.arange(like.shape[axis], dtype=np.int64)


arange_like.shape(lambda like, axis: TensorType("int64", [like.shape[axis_of(axis, like.ndim)]]))
