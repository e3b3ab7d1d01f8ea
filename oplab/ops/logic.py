"""Comparisons, logic, bitwise operations, and choosing by a mask."""

# mypy: disable-error-code=has-type
from __future__ import annotations

from typing import Any

import numpy as np

from oplab.inputs import arrays, booleans
from oplab.operators import Operator
from oplab.operators.registry import ops
from oplab.ops.elementwise import elementwise, operand, reals
from oplab.ops.rules import DATA, INTEGERS, Array

__all__ = ["bitwise_and", "bitwise_not", "bitwise_or", "bitwise_xor", "equal", "greater", "greater_equal", "isfinite"]
__all__ += ["isnan", "less", "less_equal", "logical_and", "logical_not", "logical_or", "logical_xor", "not_equal"]
__all__ += ["where"]

_VALUES = operand(DATA, nonfinite=True)
_MASK = booleans("...", broadcastable=True)
_BITS = operand((*INTEGERS, "uint8", "bool"))


def _pairwise(ufunc: np.ufunc, each: Any, meaning: str, arguments: str, result: str) -> Operator:
    def definition(x: Array, y: Array) -> Array:
        return ufunc(x, y)

    definition.__doc__ = f"{meaning}.\n\n>>> ops.{ufunc.__name__}({arguments}).tolist()\n{result}\n"
    return elementwise(each, each, ufunc=ufunc, name=ufunc.__name__)(definition)


_NUMBERS = "np.float32([1, 2, 3, np.nan]), 2"
equal = _pairwise(np.equal, _VALUES, "`x == y`", _NUMBERS, "[False, True, False, False]")
not_equal = _pairwise(np.not_equal, _VALUES, "`x != y`", _NUMBERS, "[True, False, True, True]")
less = _pairwise(np.less, _VALUES, "`x < y`", _NUMBERS, "[True, False, False, False]")
less_equal = _pairwise(np.less_equal, _VALUES, "`x <= y`", _NUMBERS, "[True, True, False, False]")
greater = _pairwise(np.greater, _VALUES, "`x > y`", _NUMBERS, "[False, False, True, False]")
greater_equal = _pairwise(np.greater_equal, _VALUES, "`x >= y`", _NUMBERS, "[False, True, True, False]")

_TRUTHS = "np.bool_([0, 1, 1]), np.bool_([0, 0, 1])"
logical_and = _pairwise(np.logical_and, _MASK, "Whether both are true", _TRUTHS, "[False, False, True]")
logical_or = _pairwise(np.logical_or, _MASK, "Whether either is true", _TRUTHS, "[False, True, True]")
logical_xor = _pairwise(np.logical_xor, _MASK, "Whether just one is true", _TRUTHS, "[False, True, False]")

bitwise_and = _pairwise(np.bitwise_and, _BITS, "`x & y`", "np.int32([5, 6]), 3", "[1, 2]")
bitwise_or = _pairwise(np.bitwise_or, _BITS, "`x | y`", "np.int32([5, 6]), 3", "[7, 7]")
bitwise_xor = _pairwise(np.bitwise_xor, _BITS, "`x ^ y`", "np.int32([5, 6]), 3", "[6, 5]")


@elementwise(booleans("..."), ufunc=np.logical_not)
def logical_not(x: Array) -> Array:
    """Whether `x` is false.

    >>> ops.logical_not(np.bool_([0, 1]))
    array([ True, False])
    """
    return np.logical_not(x)


@elementwise(arrays("...", dtype=_BITS.dtypes), ufunc=np.invert)
def bitwise_not(x: Array) -> Array:
    """`~x`.

    >>> ops.bitwise_not(np.uint8([0, 254]))
    array([255,   1], dtype=uint8)
    """
    return ~x


@elementwise(reals(nonfinite=True), ufunc=np.isnan)
def isnan(x: Array) -> Array:
    """Whether `x` is NaN.

    >>> ops.isnan(np.float32([1, np.inf, np.nan]))
    array([False, False,  True])
    """
    return np.isnan(x)


@elementwise(reals(nonfinite=True), ufunc=np.isfinite)
def isfinite(x: Array) -> Array:
    """Whether `x` is neither infinite nor NaN.

    >>> ops.isfinite(np.float32([1, np.inf, np.nan]))
    array([ True, False, False])
    """
    return np.isfinite(x)


@elementwise(
    _MASK,
    _VALUES,
    _VALUES,
    gradient=lambda grad, out, condition, x, y: (None, ops.where(condition, grad, 0), ops.where(condition, 0, grad)),
)
def where(condition: Array, x: Array, y: Array) -> Array:
    """`x` where `condition` holds, and `y` elsewhere.

    >>> ops.where(np.bool_([1, 0]), np.float32([1, 2]), -1)
    array([ 1., -1.], dtype=float32)
    """
    return np.where(condition, x, y)
