"""Reading and adding at the positions that an array of indices names."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab import ops
from oplab.inputs.matching import require_indices
from oplab.operators import SparseGradient, op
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
from oplab.types import TensorType

__all__ = ["gather", "scatter_add"]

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
