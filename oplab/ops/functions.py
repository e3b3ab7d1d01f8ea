"""Functions of one float: exponentials, roots, trigonometry and rounding."""

from __future__ import annotations

import numpy as np

from oplab import ops
from oplab.ops.elementwise import elementwise, reals
from oplab.ops.rules import Array

__all__ = ["log"]


@elementwise(reals(low=1e-3), ufunc=np.log, gradient=lambda grad, y, x: ops.divide(grad, x))
def log(x: Array) -> Array:
    """The natural logarithm.

    >>> ops.log(np.float32([1, 0]))
    array([  0., -inf], dtype=float32)
    """
    return np.log(x)
