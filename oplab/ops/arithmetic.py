"""Arithmetic, with NumPy's broadcasting and promotion."""

# mypy: disable-error-code=has-type
from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import arrays, choice, floats, integers
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.elementwise import elementwise, operand, unbroadcast
from oplab.ops.rules import (
    DATA,
    FLOATS,
    INTEGERS,
    NUMBERS,
    Array,
    Gradients,
    Tensor,
    real,
    require_kind,
    require_number,
)
from oplab.types import TensorType, as_dtype, is_float

__all__ = ["abs", "add", "cast", "clip", "divide", "maximum", "minimum", "multiply", "negative", "power", "sign"]
__all__ += ["floor_divide", "square", "subtract"]

_ONE = arrays("...", dtype=NUMBERS, nonfinite=True)
_EACH = operand(NUMBERS, nonfinite=True)


@elementwise(_EACH, _EACH, ufunc=np.add, gradient=lambda grad, out, x, y: (grad, grad))
def add(x: Array, y: Array) -> Array:
    """`x + y`.

    >>> ops.add(np.float32([[1], [2]]), np.float32([10, 20]))
    array([[11., 21.],
           [12., 22.]], dtype=float32)
    """
    return x + y


@elementwise(_EACH, _EACH, ufunc=np.subtract, gradient=lambda grad, out, x, y: (grad, negative(grad)))
def subtract(x: Array, y: Array) -> Array:
    """`x - y`.

    >>> ops.subtract(np.float32([1, 2]), 1)
    array([0., 1.], dtype=float32)
    """
    return x - y


@elementwise(_EACH, _EACH, ufunc=np.multiply, gradient=lambda grad, out, x, y: (multiply(grad, y), multiply(grad, x)))
def multiply(x: Array, y: Array) -> Array:
    """`x * y`.

    >>> ops.multiply(np.float32([1, 2]), 3)
    array([3., 6.], dtype=float32)
    """
    return x * y


def _divide_gradient(grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Gradients:
    if out.dtype == np.float16:  # where `grad / y` may underflow, though its product with `out` does not
        wide = _divide_gradient(*(cast(each, "float32") for each in (grad, out, x, y)))
        return tuple(cast(each, "float16") for each in wide)
    scaled = divide(grad, y)
    return scaled, negative(multiply(scaled, out))


def _within(low: float, high: float) -> Any:
    return floats("...", dtype=FLOATS, low=low, high=high, broadcastable=True)


@elementwise(operand(NUMBERS), operand(NUMBERS), ufunc=np.divide, gradient=_divide_gradient)
def divide(x: Array, y: Array) -> Array:
    """`x / y`. Integers give float64.

    >>> ops.divide(np.float32([1, 3]), 2)
    array([0.5, 1.5], dtype=float32)
    """
    return x / y


def _wholes(**values: Any) -> Any:
    return integers("...", dtype=INTEGERS, broadcastable=True, **values)


@elementwise(_wholes(), _wholes(low=1, high=100), ufunc=np.floor_divide)
def floor_divide(x: Array, y: Array) -> Array:
    """`x // y` for integers, rounded down. A divisor of 0 is refused.

    >>> ops.floor_divide(np.int32([7, -7]), 2)
    array([ 3, -4], dtype=int32)
    """
    return x // y


floor_divide.also(_wholes(), _wholes(low=-100, high=-1))


@floor_divide.validate
def _(x: Array, y: Array) -> None:
    if not y.all():
        raise InputError("y holds 0, and an integer cannot be divided by it; cast to a float dtype, and use divide")


def _power_gradient(grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Gradients:
    x, y = (each if each.dtype == out.dtype else cast(each, str(out.dtype)) for each in (x, y))
    # Where y or x is 0, the slope is 0, and the plain formulas would give 0 * inf.
    lowered = ops.where(ops.equal(y, 0), y, subtract(y, 1))
    logarithm = ops.log(ops.where(ops.equal(x, 0), 1, x))
    return multiply(grad, multiply(y, power(x, lowered))), multiply(grad, multiply(out, logarithm))


@elementwise(_within(0.01, 100), _within(-4, 4), ufunc=np.power, gradient=_power_gradient)
def power(x: Array, y: Array) -> Array:
    """`x ** y`. An integer has no negative integer power.

    >>> ops.power(np.float32([2, 3]), 2)
    array([4., 9.], dtype=float32)
    """
    return np.power(x, y)


_WHOLE_EXPONENT = integers("...", dtype="int8", low=0, high=4, broadcastable=True)
power.also(_within(-100, 100), _WHOLE_EXPONENT)
power.also(integers("...", dtype=INTEGERS, low=-100, high=100), _WHOLE_EXPONENT)


@power.validate
def _(x: Array, y: Array) -> None:
    if y.dtype.kind == "i" and not is_float(x.dtype) and y.size and y.min() < 0:
        raise InputError(f"y holds {y.min()}, and an integer has no negative power; cast x to a float dtype")


@elementwise(_ONE, ufunc=np.negative, gradient=lambda grad, out, x: negative(grad))
def negative(x: Array) -> Array:
    """`-x`.

    >>> ops.negative(np.int32([1, -2]))
    array([-1,  2], dtype=int32)
    """
    return -x


@elementwise(_ONE, ufunc=np.abs, gradient=lambda grad, out, x: multiply(grad, sign(x)))
def abs(x: Array) -> Array:
    """The absolute value. The gradient at 0 is 0.

    >>> ops.abs(np.float32([-1, 2]))
    array([1., 2.], dtype=float32)
    """
    return np.abs(x)


@elementwise(_ONE, ufunc=np.sign, gradient=lambda grad, out, x: ops.zeros_like(grad))
def sign(x: Array) -> Array:
    """-1, 0 or 1, and NaN for NaN.

    >>> ops.sign(np.float32([-5, 0, 2]))
    array([-1.,  0.,  1.], dtype=float32)
    """
    return np.sign(x)


@elementwise(_ONE, ufunc=np.square, gradient=lambda grad, out, x: multiply(multiply(grad, x), 2))
def square(x: Array) -> Array:
    """`x * x`.

    >>> ops.square(np.float32([-3, 2]))
    array([9., 4.], dtype=float32)
    """
    return np.square(x)


def _chosen_gradient(grad: Tensor, out: Tensor, x: Tensor, y: Tensor) -> Gradients:
    share = ops.where(ops.equal(x, y), multiply(grad, 0.5), grad)
    return ops.where(ops.equal(x, out), share, 0), ops.where(ops.equal(y, out), share, 0)


@elementwise(_EACH, _EACH, ufunc=np.maximum, gradient=_chosen_gradient)
def maximum(x: Array, y: Array) -> Array:
    """The larger of the two, or NaN if either is. A tie shares the gradient equally.

    >>> ops.maximum(np.float32([1, 5, np.nan]), 2)
    array([ 2.,  5., nan], dtype=float32)
    """
    return np.maximum(x, y)


@elementwise(_EACH, _EACH, ufunc=np.minimum, gradient=_chosen_gradient)
def minimum(x: Array, y: Array) -> Array:
    """The smaller of the two, or NaN if either is. A tie shares the gradient equally.

    >>> ops.minimum(np.float32([1, 5]), 2)
    array([1., 2.], dtype=float32)
    """
    return np.minimum(x, y)


@op(_ONE, attrs={"min": choice(None, -1, 0), "max": choice(None, 0, 1, 6)})
def clip(x: Array, min: float | None = None, max: float | None = None) -> Array:
    """`x`, held within `[min, max]`. NaN stays. As in PyTorch, the gradient passes at the bounds, unless they meet.

    >>> ops.clip(np.float32([-2, 0.5, 7]), 0, 6)
    array([0. , 0.5, 6. ], dtype=float32)
    """
    return np.clip(x, *_bounds(x.dtype, min, max))


def _bounds(dtype: np.dtype, low: Any, high: Any) -> list[Array]:
    limits = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    bounds = [limit if bound is None else bound for bound, limit in zip((low, high), limits, strict=True)]
    with np.errstate(over="ignore"):
        return [np.asarray(min(max(bound, limits[0]), limits[1]), dtype) for bound in bounds]


@clip.shape
def _(x: TensorType, min: Any, max: Any) -> TensorType:
    require_number("x", x)
    for name, bound in (("min", min), ("max", max)):
        if bound is not None and real(name, bound) % 1 > 0 and not is_float(x.dtype):
            raise InputError(f"{name} is {bound}, but x is {x.dtype}; pass a whole number, or cast x")
    if min is not None and max is not None and min > max:
        raise InputError(f"min is {min} and max is {max}; put the lower bound first")
    return x


@clip.kernel("cpu")
def _(x: Array, out: Array, min: Any, max: Any) -> None:
    cpu.elementwise.apply_ufunc(np.clip, out, x, *_bounds(x.dtype, min, max))


@clip.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], min: Any, max: Any) -> Gradients:
    is_constant = min is not None and min == max
    return (ops.zeros_like(grad) if is_constant else ops.where(ops.equal(inputs[0], out), grad, 0),)


@op(arrays("...", dtype=DATA), attrs={"dtype": choice(*map(str, DATA))})
def cast(x: Array, dtype: Any) -> Array:
    """`x` in another dtype, as by NumPy's `astype`. Floats become integers by truncation.

    >>> ops.cast(np.float32([1.7, -1.7]), "int32")
    array([ 1, -1], dtype=int32)
    """
    return x.astype(dtype)


@cast.shape
def _(x: TensorType, dtype: Any) -> TensorType:
    if not isinstance(dtype, str | type | np.dtype):
        raise InputError(f"dtype is {dtype!r}; pass a name such as 'float32'")
    result = TensorType(as_dtype(dtype), x.shape)
    require_kind("x", x, "float", "integer", "boolean")
    require_kind("the result", result, "float", "integer", "boolean")
    return result


@cast.kernel("cpu")
def _(x: Array, out: Array) -> None:
    cpu.elementwise.copy(x, out)


@cast.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor]) -> Gradients:
    return (unbroadcast(grad, inputs[0]),)
