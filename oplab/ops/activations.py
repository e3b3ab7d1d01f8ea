"""Activation functions, with PyTorch's meanings. Each backward pass is one fused kernel."""

# mypy: disable-error-code=has-type
from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from oplab_kernels.scalars import GELU_CUBIC, GELU_LINEAR, NORMAL_PEAK, SATURATED

from oplab.inputs import choice, floats, number
from oplab.operators import Operator
from oplab.operators.registry import ops
from oplab.ops.elementwise import by_element, elementwise, operand, reals
from oplab.ops.rules import FLOATS, Array, Gradients, Tensor

__all__ = ["elu", "gelu", "hard_sigmoid", "leaky_relu", "mish", "prelu", "relu", "selu", "sigmoid", "silu"]
__all__ += ["softplus", "softsign", "tanh", "threshold"]


def activation(
    slope: Callable[..., Array],
    bend: Callable[..., Tensor] | None = None,
    *,
    outputs: tuple[float, float] | None = None,
    ufunc: np.ufunc | None = None,
    nonfinite: bool = True,
    **attrs: Any,
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an activation, and the operator `<name>_backward` that its gradient rule calls.

    `slope` is the derivative in NumPy, and `bend` is the derivative of that in `oplab.ops`. Both are functions of the
    input, or of the output if its range is given as `outputs`.
    """

    def define(definition: Callable[..., Any]) -> Operator:
        def backward(grad: Array, x: Array, **attrs: Any) -> Array:
            return grad * slope(x, **attrs)

        def second_order(outer: Tensor, _: Tensor, grad: Tensor, x: Tensor, **attrs: Any) -> Gradients:
            wide = ops.cast(x, "float32") if x.dtype.itemsize == 2 else x
            by_x = bend and ops.multiply(outer, ops.multiply(grad, bend(wide, **attrs)))
            return backward_op(outer, x, **attrs), by_x

        def first_order(grad: Tensor, y: Tensor, x: Tensor, **attrs: Any) -> Tensor:
            return backward_op(grad, y if outputs else x, **attrs)

        name, own = definition.__name__, inspect.signature(definition).parameters
        parameters = [own["x"].replace(name="grad"), own["x"].replace(name="y" if outputs else "x")]
        backward.__signature__ = inspect.Signature(parameters + [own[key] for key in attrs])  # type: ignore[attr-defined]
        backward.__doc__ = f"`grad` times the slope of `{name}`, given its {'output' if outputs else 'input'}."
        point = floats("...", dtype=FLOATS, low=outputs[0], high=outputs[1]) if outputs else reals()
        backward_op = elementwise(reals(), point, gradient=second_order, attrs=attrs, name=f"{name}_backward")(backward)
        return elementwise(reals(nonfinite=nonfinite), ufunc=ufunc, gradient=first_order, attrs=attrs)(definition)

    return define


@elementwise(reals(nonfinite=True), gradient=lambda grad, y, x: relu_backward(grad, y))
def relu(x: Array) -> Array:
    """`max(x, 0)`. NaN stays, and the gradient at 0 is 0.

    >>> ops.relu(np.float32([-1, 2]))
    array([0., 2.], dtype=float32)
    """
    return np.maximum(x, 0)


@elementwise(reals(), reals(), gradient=lambda outer, _, grad, y: (relu_backward(outer, y), None))
def relu_backward(grad: Array, y: Array) -> Array:
    """`grad` where `y` is positive, and 0 elsewhere, even if `grad` is infinite there."""
    return np.where(y <= 0, 0, grad)


@activation(lambda x, negative_slope: np.where(x > 0, 1, negative_slope), negative_slope=number(-1.0, 2.0))
def leaky_relu(x: Array, negative_slope: float = 0.01) -> Array:
    """`x` where it is positive, and `negative_slope * x` elsewhere.

    >>> ops.leaky_relu(np.float32([-2, 2]), 0.25)
    array([-0.5,  2. ], dtype=float32)
    """
    return np.where(x > 0, x, negative_slope * x)


def _prelu_gradient(grad: Tensor, y: Tensor, x: Tensor, weight: Tensor) -> Gradients:
    return ops.where(ops.greater(x, 0), grad, ops.multiply(grad, weight)), ops.multiply(grad, ops.minimum(x, 0))


@elementwise(operand(FLOATS), operand(FLOATS), gradient=_prelu_gradient)
def prelu(x: Array, weight: Array) -> Array:
    """`leaky_relu` with learned slopes. `weight` broadcasts as in NumPy, where PyTorch lines it up with axis 1.

    >>> ops.prelu(np.float32([[-2, -2]]), np.float32([0.5, 0.25]))
    array([[-1. , -0.5]], dtype=float32)
    """
    return np.where(x > 0, x, weight * x)


@elementwise(
    reals(nonfinite=True),
    gradient=lambda grad, y, x, threshold, value: ops.where(ops.less_equal(x, threshold), 0, grad),
    attrs={"threshold": choice(0.0, 1.0, -0.5), "value": choice(0.0, -2.0)},
)
def threshold(x: Array, threshold: float = 0.0, value: float = 0.0) -> Array:
    """`x` where it is above `threshold`, and `value` elsewhere.

    >>> ops.threshold(np.float32([1, 2]), 1)
    array([0., 2.], dtype=float32)
    """
    return np.where(x <= threshold, value, x)


def _elu_slope(x: Array, alpha: float, scale: float = 1) -> Array:
    return scale * np.where(x > 0, 1, alpha * np.exp(np.minimum(x, 0)))


def _elu_bend(x: Tensor, alpha: float, scale: float = 1) -> Tensor:
    return ops.where(ops.greater(x, 0), 0, ops.multiply(ops.exp(ops.minimum(x, 0)), scale * alpha))


@activation(_elu_slope, _elu_bend, alpha=number(0.0, 2.0))
def elu(x: Array, alpha: float = 1.0) -> Array:
    """`x` where it is positive, and `alpha * (exp(x) - 1)` elsewhere.

    >>> ops.elu(np.float32([-np.inf, 2]))
    array([-1.,  2.], dtype=float32)
    """
    return np.where(x > 0, x, alpha * np.expm1(np.minimum(x, 0)))


@activation(_elu_slope, _elu_bend, alpha=number(0.5, 2.0), scale=number(0.5, 2.0))
def selu(x: Array, alpha: float = 1.6732632423543772, scale: float = 1.0507009873554805) -> Array:
    """`scale * elu(x, alpha)`. The defaults keep a mean of 0 and a variance of 1.

    >>> ops.selu(np.float64([-np.inf, 1])).round(3)
    array([-1.758,  1.051])
    """
    return scale * elu.definition(x, alpha)


@activation(lambda y: y * (1 - y), lambda y: ops.subtract(1, ops.add(y, y)), outputs=(0, 1))
def sigmoid(x: Array) -> Array:
    """`1 / (1 + exp(-x))`.

    >>> ops.sigmoid(np.float32([-1000, 0, 1000]))
    array([0. , 0.5, 1. ], dtype=float32)
    """
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


_logistic = sigmoid.definition


def _sigmoid_slope(x: Tensor) -> Tensor:
    return ops.multiply(sigmoid(x), sigmoid(ops.negative(x)))


@activation(
    lambda x, alpha, beta: np.where((alpha * x + beta > 0) & (alpha * x + beta < 1), alpha, 0),
    alpha=choice(0.25, 2.0, -0.5),
    beta=choice(0.5, 0.0),
)
def hard_sigmoid(x: Array, alpha: float = 1 / 6, beta: float = 0.5) -> Array:
    """`clip(alpha * x + beta, 0, 1)`. The default slope is PyTorch's; ONNX and Caffe2 use 0.2.

    >>> ops.hard_sigmoid(np.float32([-4, 0, 4]))
    array([0. , 0.5, 1. ], dtype=float32)
    """
    return np.clip(alpha * x + beta, 0, 1)


@activation(lambda y: (1 - y) * (1 + y), lambda y: ops.multiply(y, -2), outputs=(-1, 1), ufunc=np.tanh)
def tanh(x: Array) -> Array:
    """The hyperbolic tangent.

    >>> ops.tanh(np.float32([-1000, 0]))
    array([-1.,  0.], dtype=float32)
    """
    return np.tanh(x)


def _softsign_bend(x: Tensor) -> Tensor:
    return ops.multiply(ops.multiply(ops.sign(x), -2), ops.power(ops.add(ops.abs(x), 1), -3))


@activation(lambda x: (1 + np.abs(x)) ** -2, _softsign_bend, nonfinite=False)
def softsign(x: Array) -> Array:
    """`x / (1 + abs(x))`.

    >>> ops.softsign(np.float32([-1, 3]))
    array([-0.5 ,  0.75], dtype=float32)
    """
    return x / (1 + np.abs(x))


@activation(_logistic, _sigmoid_slope)
def softplus(x: Array) -> Array:
    """`log(1 + exp(x))`, accurate for every `x`, where PyTorch switches to `x` itself above 20.

    >>> ops.softplus(np.float32([-1000, 1000]))
    array([   0., 1000.], dtype=float32)
    """
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


def _gated_bend(x: Tensor, gate_slope: Tensor, log_rate: Tensor) -> Tensor:
    """The second derivative of `x * gate(x)`, where `log_rate` is the derivative of `log(gate_slope)`."""
    return ops.multiply(gate_slope, ops.add(ops.multiply(x, log_rate), 2))


@activation(
    lambda x: _logistic(x) * (1 + x * _logistic(-x)),
    lambda x: _gated_bend(x, _sigmoid_slope(x), tanh(ops.multiply(x, -0.5))),
    nonfinite=False,
)
def silu(x: Array) -> Array:
    """`x * sigmoid(x)`, also called swish.

    >>> ops.silu(np.float64([0, 1])).round(3)
    array([0.   , 0.731])
    """
    return x * _logistic(x)


def _mish_slope(x: Array) -> Array:
    soft = softplus.definition(x)
    return np.tanh(soft) + x * _logistic(x) * 4 * _logistic(2 * soft) * _logistic(-2 * soft)


def _mish_bend(x: Tensor) -> Tensor:
    soft, rise = softplus(x), sigmoid(x)
    gate_slope = ops.multiply(ops.multiply(_sigmoid_slope(ops.add(soft, soft)), 4), rise)
    return _gated_bend(
        x, gate_slope, ops.subtract(sigmoid(ops.negative(x)), ops.multiply(ops.add(rise, rise), tanh(soft)))
    )


@activation(_mish_slope, _mish_bend, nonfinite=False)
def mish(x: Array) -> Array:
    """`x * tanh(softplus(x))`.

    >>> ops.mish(np.float64([0, 1])).round(3)
    array([0.   , 0.865])
    """
    return x * np.tanh(softplus.definition(x))


def _gelu_gate(x: Array, approximate: str) -> Array:
    if approximate == "tanh":
        return _logistic(GELU_LINEAR * x + GELU_CUBIC * x**3)
    return by_element(math.erfc, -x / math.sqrt(2)) / 2


def _gelu_slope(x: Array, approximate: str) -> Array:
    gate = _gelu_gate(x, approximate)
    if approximate == "tanh":
        return gate + x * gate * _gelu_gate(-x, approximate) * (GELU_LINEAR + 3 * GELU_CUBIC * x**2)
    return gate + x * NORMAL_PEAK * np.exp(-(x**2) / 2)


def _gelu_bend(x: Tensor, approximate: str) -> Tensor:
    x = ops.clip(x, -float(SATURATED), float(SATURATED))
    square = ops.square(x)
    if approximate == "none":
        return _gated_bend(x, ops.multiply(ops.exp(ops.multiply(square, -0.5)), NORMAL_PEAK), ops.negative(x))
    inner = ops.multiply(x, ops.add(ops.multiply(square, GELU_CUBIC), GELU_LINEAR))
    rate = ops.add(ops.multiply(square, 3 * GELU_CUBIC), GELU_LINEAR)
    log_rate = ops.add(
        ops.multiply(rate, tanh(ops.multiply(inner, -0.5))), ops.divide(ops.multiply(x, 6 * GELU_CUBIC), rate)
    )
    return _gated_bend(x, ops.multiply(_sigmoid_slope(inner), rate), log_rate)


@activation(_gelu_slope, _gelu_bend, nonfinite=False, approximate=choice("none", "tanh"))
def gelu(x: Array, approximate: str = "none") -> Array:
    """`x` times the normal distribution function of `x`, or its `"tanh"` approximation (which is JAX's default).

    >>> ops.gelu(np.float64([1])).round(4), ops.gelu(np.float64([1]), "tanh").round(4)
    (array([0.8413]), array([0.8412]))
    """
    return x * _gelu_gate(x, approximate)
