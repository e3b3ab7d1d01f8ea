"""Functions of one float: exponentials, roots, trigonometry and rounding."""

# mypy: disable-error-code=has-type
from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab.operators import Operator
from oplab.operators.registry import ops
from oplab.ops.elementwise import by_element, elementwise, reals
from oplab.ops.rules import Array, Tensor

__all__ = ["cbrt", "ceil", "cos", "erf", "exp", "expm1", "floor", "log", "log1p", "reciprocal", "round", "rsqrt"]
__all__ += ["arccos", "arcsin", "arctan", "cosh", "sin", "sinh", "sqrt", "tan"]


def _function(
    ufunc: np.ufunc,
    meaning: str,
    example: dict[float, float],
    gradient: Callable[..., Any],
    name: str = "",
    **values: Any,
) -> Operator:
    """An operator that NumPy has as a ufunc, with `example` mapping inputs to results."""
    name = name or ufunc.__name__

    def definition(x: Array) -> Array:
        return ufunc(x)

    results = [float(result) for result in example.values()]
    definition.__doc__ = f"{meaning}.\n\n>>> ops.{name}(np.float64({list(example)})).round(3).tolist()\n{results}\n"
    return elementwise(reals(**values), ufunc=ufunc, gradient=gradient, name=name)(definition)


def _flat(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.zeros_like(grad)


exp = _function(np.exp, "`e ** x`", {0: 1, 1: 2.718}, lambda grad, y, x: ops.multiply(grad, y), low=-100, high=10)
expm1 = _function(
    np.expm1, "`exp(x) - 1`, accurate near 0", {0: 0, 1: 1.718}, lambda grad, y, x: ops.multiply(grad, exp(x)), high=10
)
log = _function(np.log, "The natural logarithm", {1: 0, 2: 0.693}, lambda grad, y, x: ops.divide(grad, x), low=1e-3)
log1p = _function(
    np.log1p,
    "`log(1 + x)`, accurate near 0",
    {0: 0, 1: 0.693},
    lambda grad, y, x: ops.divide(grad, ops.add(x, 1)),
    low=-0.99,
)
sqrt = _function(np.sqrt, "The square root", {4: 2}, lambda grad, y, x: ops.divide(grad, ops.add(y, y)), low=1e-3)
cbrt = _function(
    np.cbrt, "The cube root", {-8: -2}, lambda grad, y, x: ops.divide(grad, ops.multiply(ops.square(y), 3)), low=1e-3
)
reciprocal = _function(
    np.reciprocal,
    "`1 / x`",
    {4: 0.25},
    lambda grad, y, x: ops.negative(ops.multiply(ops.multiply(grad, y), y)),
    low=1e-2,
)
cbrt.also(reals(high=-1e-3))
reciprocal.also(reals(high=-1e-2))
sin = _function(np.sin, "The sine, of radians", {0: 0, 1: 0.841}, lambda grad, y, x: ops.multiply(grad, cos(x)))
cos = _function(
    np.cos, "The cosine, of radians", {0: 1, 1: 0.54}, lambda grad, y, x: ops.negative(ops.multiply(grad, sin(x)))
)
tan = _function(
    np.tan,
    "The tangent, of radians",
    {1: 1.557},
    lambda grad, y, x: ops.multiply(grad, ops.add(ops.square(y), 1)),
    low=-1.5,
    high=1.5,
)


def _arcsin_gradient(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.divide(grad, sqrt(ops.multiply(ops.subtract(1, x), ops.add(1, x))))


arcsin = _function(np.arcsin, "The inverse sine", {0.5: 0.524}, _arcsin_gradient, low=-0.99, high=0.99)
arccos = _function(
    np.arccos,
    "The inverse cosine",
    {0.5: 1.047},
    lambda *each: ops.negative(_arcsin_gradient(*each)),
    low=-0.99,
    high=0.99,
)
arctan = _function(
    np.arctan,
    "The inverse tangent",
    {1: 0.785},
    lambda grad, y, x: ops.divide(grad, ops.add(ops.square(x), 1)),
    low=-100,
    high=100,
)
sinh = _function(
    np.sinh, "The hyperbolic sine", {1: 1.175}, lambda grad, y, x: ops.multiply(grad, cosh(x)), low=-8, high=8
)
cosh = _function(
    np.cosh, "The hyperbolic cosine", {1: 1.543}, lambda grad, y, x: ops.multiply(grad, sinh(x)), low=-8, high=8
)
floor = _function(np.floor, "The nearest whole number that is not larger", {-1.5: -2, 1.5: 1}, _flat, nonfinite=True)
ceil = _function(np.ceil, "The nearest whole number that is not smaller", {-1.5: -1, 1.5: 2}, _flat, nonfinite=True)
round = _function(np.rint, "The nearest whole number, even at a tie", {1.5: 2, 2.5: 2}, _flat, "round", nonfinite=True)


@elementwise(reals(low=1e-3), gradient=lambda grad, y, x: ops.divide(ops.multiply(ops.multiply(grad, -0.5), y), x))
def rsqrt(x: Array) -> Array:
    """`1 / sqrt(x)`.

    >>> ops.rsqrt(np.float32([4, 0]))
    array([0.5, inf], dtype=float32)
    """
    return 1 / np.sqrt(x)


def _erf_gradient(grad: Tensor, y: Tensor, x: Tensor) -> Tensor:
    return ops.multiply(grad, ops.multiply(exp(ops.negative(ops.square(x))), 2 / math.sqrt(math.pi)))


@elementwise(reals(nonfinite=True), gradient=_erf_gradient)
def erf(x: Array) -> Array:
    """The error function.

    >>> ops.erf(np.float64([0, 1])).round(3)
    array([0.   , 0.843])
    """
    return by_element(math.erf, x)
