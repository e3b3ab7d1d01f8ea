"""Softmax and its relatives."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.inputs import axis, floats
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.rules import FLOATS, Array, Gradients, Tensor, axis_of, require_float, require_same_dtype, require_shape
from oplab.types import TensorType

__all__ = ["softmax"]


@op(floats("... d", dtype=FLOATS), attrs={"axis": axis()})
def softmax(x: Array, axis: int = -1) -> Array:
    """`exp(x)`, scaled to add up to 1 along an axis. As in PyTorch, a row with NaN, +inf or only -inf is all NaN.

    >>> ops.softmax(np.float32([[1000, 1000], [0, -np.inf]]))
    array([[0.5, 0.5],
           [1. , 0. ]], dtype=float32)
    """
    powers = np.exp(x - x.max(axis, keepdims=True, initial=-np.inf))
    return powers / powers.sum(axis, keepdims=True)


@softmax.shape
def _(x: TensorType, axis: Any) -> TensorType:
    require_float("x", x)
    axis_of(axis, x.ndim)
    return x


@softmax.kernel("cpu")
def _(x: Array, out: Array, axis: int) -> None:
    cpu.softmax.softmax(x, out, axis)


@softmax.gradient
def _(grad: Tensor, y: Tensor, inputs: tuple[Tensor], axis: int) -> Gradients:
    return (softmax_backward(grad, y, axis),)


@op(
    floats("... d", dtype=FLOATS, low=-10, high=10),
    floats("... d", dtype=FLOATS, low=0, high=1),
    attrs={"axis": axis()},
)
def softmax_backward(grad: Array, y: Array, axis: int = -1) -> Array:
    """The gradient of softmax's input, from that of its output `y`."""
    return y * (grad - (grad * y).sum(axis, keepdims=True))


@softmax_backward.shape
def _(grad: TensorType, y: TensorType, axis: Any) -> TensorType:
    require_float("y", y)
    require_same_dtype(y=y, grad=grad)
    require_shape("grad", grad, y.shape, "as y is")
    axis_of(axis, y.ndim)
    return y


@softmax_backward.kernel("cpu")
def _(grad: Array, y: Array, out: Array, axis: int) -> None:
    cpu.softmax.softmax_backward(grad, y, out, axis)


@softmax_backward.gradient
def _(outer: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor], axis: int) -> Gradients:
    grad, y = inputs
    grad_mean, outer_mean = (ops.sum(ops.multiply(each, y), axis, keepdims=True) for each in (grad, outer))
    by_y = ops.subtract(ops.multiply(outer, ops.subtract(grad, grad_mean)), ops.multiply(grad, outer_mean))
    return softmax_backward(outer, y, axis), by_y
