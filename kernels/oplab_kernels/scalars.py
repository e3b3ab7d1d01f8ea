"""What elementwise operators do to one element, as plain Python that every device's template compiles.

A function is named after its operator, and takes the operator's inputs and then its attributes. Constants are
float32, or are cast with `type(x)`, because a Python float would make Numba compute in float64.
"""

import math
from typing import Any

import numpy as np

Real = Any
ZERO, HALF, ONE, TWO = np.float32([0, 0.5, 1, 2])


# A device may replace these with versions that suit it.


def exp(x: Real) -> Real:
    return np.exp(x)


def expm1(x: Real) -> Real:
    return np.expm1(x)


def log1p_of_fraction(x: Real) -> Real:
    """`log(1 + x)` for x in [0, 1]."""
    return np.log1p(x)


def erf(x: Real) -> Real:
    return math.erf(x)


def erfc(x: Real) -> Real:
    return math.erfc(x)


def relu(x: Real) -> Real:
    return ZERO if x < ZERO else x


def relu_backward(grad: Real, x: Real) -> Real:
    return ZERO if x <= ZERO else grad


def where(condition: bool, x: Real, y: Real) -> Real:
    return x if condition else y
