"""The logarithm of softmax."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.inputs import axis, floats
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.composing import gradient_through
from oplab.ops.rules import FLOATS, Array, axis_of, require_float, require_same_dtype, require_shape
from oplab.types import TensorType

__all__ = ["log_softmax"]


@op(floats("... d", dtype=FLOATS), attrs={"axis": axis()})
def log_softmax(x: Array, axis: int = -1) -> Array:
    """`log(softmax(x))`, which stays finite where the probability itself rounds to 0.

    As in PyTorch, a row with NaN, +inf or only -inf is all NaN.

    >>> ops.log_softmax(np.float32([1000, 0, -np.inf]))
    array([    0., -1000.,   -inf], dtype=float32)
    """
    shifted = x - x.max(axis, keepdims=True, initial=-np.inf)
    return shifted - np.log(np.exp(shifted).sum(axis, keepdims=True))


@log_softmax.shape
def _(x: TensorType, axis: Any) -> TensorType:
    require_float("x", x)
    axis_of(axis, x.ndim)
    return x


log_softmax.kernel("cpu")(lambda x, out, axis: cpu.softmax.log_softmax(x, out, axis))
log_softmax.gradient(lambda grad, y, inputs, axis: (log_softmax_backward(grad, y, axis),))


@op(
    floats("... d", dtype=FLOATS, low=-10, high=10),
    floats("... d", dtype=FLOATS, low=-100, high=0),
    attrs={"axis": axis()},
)
def log_softmax_backward(grad: Array, y: Array, axis: int = -1) -> Array:
    """The gradient of log_softmax's input, from that of its output `y`."""
    return grad - np.exp(y) * grad.sum(axis, keepdims=True)


@log_softmax_backward.shape
def _(grad: TensorType, y: TensorType, axis: Any) -> TensorType:
    require_float("y", y)
    require_same_dtype(y=y, grad=grad)
    require_shape("grad", grad, y.shape, "as y is")
    axis_of(axis, y.ndim)
    return y


log_softmax_backward.kernel("cpu")(lambda grad, y, out, axis: cpu.softmax.log_softmax_backward(grad, y, out, axis))
log_softmax_backward.gradient(gradient_through(log_softmax_backward.definition))
