"""Activation functions."""

from __future__ import annotations

import numpy as np

from oplab.ops.elementwise import elementwise, reals
from oplab.ops.rules import Array

__all__ = ["relu"]


@elementwise(reals(nonfinite=True), gradient=lambda grad, y, x: relu_backward(grad, y))
def relu(x: Array) -> Array:
    """`max(x, 0)`. NaN stays, and the gradient at 0 is 0.

    >>> ops.relu(np.float32([-1, 2]))
    array([0., 2.], dtype=float32)
    """
    return np.maximum(x, 0)


@elementwise(reals(), reals(), gradient=lambda outer, _, grad, x: (relu_backward(outer, x), None))
def relu_backward(grad: Array, x: Array) -> Array:
    """`grad` where `x` is positive, and 0 elsewhere."""
    return np.where(x <= 0, 0, grad)
