"""Layer, RMS and group norm. A backward kernel works the statistics out again, so nothing is saved for it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import choice, floats, optional
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.composing import gradient_through
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    flag,
    real,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
    whole,
    wholes,
)
from oplab.types import Shape, TensorType, format_shape, shapes_agree

__all__ = ["group_norm", "layer_norm", "rms_norm"]

Sizes = int | tuple[int, ...] | None
_EPS = choice(1e-5, 1e-6, 1e-3, 0.25)


def _small(dims: str) -> Any:
    return floats(dims, dtype=FLOATS, low=-10, high=10)


def _standardised(x: Tensor, axes: tuple[int, ...], eps: float, centered: bool = True) -> tuple[Tensor, Tensor]:
    """The normalised values, and the factor that made them. Like `_by_x`, it serves arrays and traced values."""
    deviations = x - x.mean(axes, keepdims=True) if centered else x
    scale = 1 / np.sqrt((deviations * deviations).mean(axes, keepdims=True) + float(eps))
    return deviations * scale, scale


def _by_x(grad: Tensor, normal: Tensor, scale: Tensor, axes: tuple[int, ...], centered: bool = True) -> Tensor:
    """The gradient of `_standardised`."""
    level = grad - grad.mean(axes, keepdims=True) if centered else grad
    return (level - normal * (grad * normal).mean(axes, keepdims=True)) * scale


def _times(x: Tensor, weight: Tensor) -> Tensor:
    return x if weight is None else x * weight


def _require_operands(x: TensorType, shape: Shape, reason: str, eps: Any, **parameters: TensorType | None) -> None:
    require_same_dtype(x=x, **parameters)
    for name, parameter in parameters.items():
        if parameter is not None:
            require_shape(name, parameter, shape, f"a value for each {reason} of x ({x})")
    real("eps", eps, 0)


def _backward_types(grad: TensorType, x: TensorType, shape: Shape) -> tuple[TensorType, ...]:
    require_same_dtype(x=x, grad=grad)
    require_shape("grad", grad, x.shape, "as x is")
    return x, TensorType(x.dtype, shape), TensorType(x.dtype, shape)


def _of_those_given(gradients: Gradients, inputs: tuple[Tensor, ...]) -> Gradients:
    return tuple(None if x is None else gradient for gradient, x in zip(gradients, inputs, strict=False))


# Over the last axes


def _last_axes(normalized_shape: Sizes) -> tuple[int, ...]:
    return tuple(range(-1 if normalized_shape is None else -np.size(normalized_shape), 0))


def _as_one_group(x: Array, normalized_shape: Sizes) -> tuple[int, int, int]:
    return 1, math.prod(x.shape[_last_axes(normalized_shape)[0] :]), 1


_ROWS, _PER_COLUMN = floats("n d", dtype=FLOATS), optional(_small("d"))


@op(_ROWS, _PER_COLUMN, _PER_COLUMN, attrs={"eps": _EPS})
def layer_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, eps: float = 1e-5, normalized_shape: Sizes = None
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias`, with the mean and biased variance of the last axis.

    `normalized_shape` gives the sizes of the last axes, to normalise over several. PyTorch needs it, and has it second.

    >>> ops.layer_norm(np.float32([[1, 3], [5, 5]]), bias=np.float32([0, 10])).round(3)
    array([[-1., 11.],
           [ 0., 10.]], dtype=float32)
    """
    scaled = _times(_standardised(x, _last_axes(normalized_shape), eps)[0], weight)
    return scaled if bias is None else scaled + bias


@op(_ROWS, _PER_COLUMN, attrs={"eps": _EPS})
def rms_norm(x: Array, weight: Array | None = None, eps: float = 1e-6, normalized_shape: Sizes = None) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight`, over the last axis or the last axes of `normalized_shape`.

    `eps` is inside the root, and its default is the same for every dtype, where PyTorch's is the dtype's epsilon.
    The factor is `weight` itself, not `1 + weight`.

    >>> ops.rms_norm(np.float32([[1, -7]]), np.float32([10, 1])).round(3)
    array([[ 2. , -1.4]], dtype=float32)
    """
    return _times(_standardised(x, _last_axes(normalized_shape), eps, centered=False)[0], weight)


def _features(x: TensorType, eps: Any, normalized_shape: Any, **parameters: TensorType | None) -> Shape:
    require_float("x", x)
    require_rank("x", x, 1, or_more=True)
    if (weight := parameters["weight"]) is not None and weight.dtype.kind in "iu":
        raise InputError(f"weight is {weight}; pass floats, and give sizes by name, as in normalized_shape=(64,)")
    shape = x.shape[-1:] if normalized_shape is None else wholes("normalized_shape", normalized_shape, 0)
    if not shape or not shapes_agree(shape, x.shape[-len(shape) :]):
        raise InputError(
            f"normalized_shape is {format_shape(shape)}, but x has shape {format_shape(x.shape)}; "
            "pass the sizes of one or more of its last axes"
        )
    _require_operands(x, shape, "feature", eps, **parameters)
    return shape


@layer_norm.shape
@rms_norm.shape
def _(
    x: TensorType, weight: TensorType | None, bias: TensorType | None = None, *, eps: Any, normalized_shape: Any
) -> TensorType:
    _features(x, eps, normalized_shape, weight=weight, bias=bias)
    return x


@layer_norm.kernel("cpu")
def _(x: Array, weight: Array | None, bias: Array | None, out: Array, eps: float, normalized_shape: Sizes) -> None:
    cpu.norms.norm(x, weight, bias, out, _as_one_group(x, normalized_shape), eps, centered=True)


@rms_norm.kernel("cpu")
def _(x: Array, weight: Array | None, out: Array, eps: float, normalized_shape: Sizes) -> None:
    cpu.norms.norm(x, weight, None, out, _as_one_group(x, normalized_shape), eps, centered=False)


@layer_norm.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    return _of_those_given(layer_norm_backward(grad, *inputs[:2], **attrs), inputs)


@rms_norm.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    return _of_those_given(layer_norm_backward(grad, *inputs, **attrs, centered=False), inputs)


@op(_small("n d"), _ROWS, _PER_COLUMN, attrs={"eps": _EPS, "centered": choice(True, False)})
def layer_norm_backward(
    grad: Array,
    x: Array,
    weight: Array | None = None,
    eps: float = 1e-5,
    normalized_shape: Sizes = None,
    centered: bool = True,
) -> tuple[Array, Array, Array]:
    """The gradients of `x`, the weight and the bias. Unless `centered`, they are those of `rms_norm`."""
    axes = _last_axes(normalized_shape)
    leading = tuple(range(x.ndim - len(axes)))
    normal, scale = _standardised(x, axes, eps, centered)
    return _by_x(_times(grad, weight), normal, scale, axes, centered), (grad * normal).sum(leading), grad.sum(leading)


@layer_norm_backward.shape
def _(
    grad: TensorType, x: TensorType, weight: TensorType | None, eps: Any, normalized_shape: Any, centered: Any
) -> tuple[TensorType, ...]:
    flag("centered", centered)
    return _backward_types(grad, x, _features(x, eps, normalized_shape, weight=weight))


@layer_norm_backward.kernel("cpu")
def _(grad: Array, x: Array, weight: Array | None, by_x: Array, by_weight: Array, by_bias: Array, **attrs: Any) -> None:
    grouping = _as_one_group(x, attrs["normalized_shape"])
    cpu.norms.norm_backward(grad, x, weight, (by_x, by_weight, by_bias), grouping, attrs["eps"], attrs["centered"])


layer_norm_backward.gradient(gradient_through(layer_norm_backward.definition))

# Over groups of channels

_IMAGES, _PER_CHANNEL = floats("n channels h w", dtype=FLOATS), optional(_small("channels"))
_GROUPS = {
    "num_groups": choice(
        1,
        lambda channels: math.gcd(channels, 2),
        lambda channels: math.gcd(channels, 3),
        lambda channels: channels or 1,
    ),
    "eps": _EPS,
}


def _by_channel(parameter: Tensor, x: Tensor) -> Tensor:
    return None if parameter is None else parameter[(..., *[None] * (x.ndim - 2))]


@op(_IMAGES, _PER_CHANNEL, _PER_CHANNEL, attrs=_GROUPS)
def group_norm(
    x: Array, weight: Array | None = None, bias: Array | None = None, *, num_groups: int, eps: float = 1e-5
) -> Array:
    """`layer_norm` over each group of consecutive channels of each sample, with a weight and a bias for each channel.

    `x` is `[n, channels, ...]`. `num_groups` is given by name, where PyTorch has it second.

    >>> ops.group_norm(np.float32([[1, 3, 0, 50]]), num_groups=2).round(3)
    array([[-1.,  1., -1.,  1.]], dtype=float32)
    """
    groups = x.reshape(len(x), num_groups, math.prod(x.shape[1:]) // num_groups)
    scaled = _times(_standardised(groups, (2,), eps)[0].reshape(x.shape), _by_channel(weight, x))
    return scaled if bias is None else scaled + _by_channel(bias, x)


@group_norm.shape
def _grouped(
    x: TensorType, weight: TensorType | None, bias: TensorType | None, num_groups: Any, eps: Any
) -> TensorType:
    require_float("x", x)
    require_rank("x", x, 2, or_more=True)
    if (x.shape[1] or 0) % whole("num_groups", num_groups, 1):
        raise InputError(f"num_groups is {num_groups}, but x has {x.shape[1]} channels; pass a divisor of that")
    _require_operands(x, x.shape[1:2], "channel", eps, weight=weight, bias=bias)
    return x


def _grouping(x: Array, num_groups: int) -> tuple[int, int, int]:
    return int(num_groups), x.shape[1] // int(num_groups), math.prod(x.shape[2:])


@group_norm.kernel("cpu")
def _(x: Array, weight: Array | None, bias: Array | None, out: Array, num_groups: int, eps: float) -> None:
    cpu.norms.norm(x, weight, bias, out, _grouping(x, num_groups), eps, centered=True)


@group_norm.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    return _of_those_given(group_norm_backward(grad, *inputs[:2], **attrs), inputs)


def _group_gradients(grad: Tensor, x: Tensor, weight: Tensor, eps: float, divide: Any, join: Any) -> Gradients:
    """`divide` gives the groups an axis of their own, and `join` undoes that."""
    within, others = tuple(range(2, x.ndim + 1)), (0, *range(2, x.ndim))
    normal, scale = _standardised(divide(x), within, eps)
    by_x = _by_x(divide(_times(grad, _by_channel(weight, x))), normal, scale, within)
    return join(by_x), (grad * join(normal)).sum(others), grad.sum(others)


@op(_small("n channels h w"), _IMAGES, _PER_CHANNEL, attrs=_GROUPS)
def group_norm_backward(
    grad: Array, x: Array, weight: Array | None = None, *, num_groups: int, eps: float = 1e-5
) -> tuple[Array, Array, Array]:
    """The gradients of `x`, the weight and the bias."""
    return _group_gradients(
        grad, x, weight, eps, lambda z: ops.unflatten.definition(z, 1, (num_groups, -1)), lambda z: z.reshape(x.shape)
    )


@group_norm_backward.shape
def _(grad: TensorType, x: TensorType, weight: TensorType | None, num_groups: Any, eps: Any) -> tuple[TensorType, ...]:
    return _backward_types(grad, x, _grouped(x, weight, None, num_groups, eps).shape[1:2])


@group_norm_backward.kernel("cpu")
def _(grad: Array, x: Array, weight: Array | None, by_x: Array, by_weight: Array, by_bias: Array, **attrs: Any) -> None:
    grouping = _grouping(x, attrs["num_groups"])
    cpu.norms.norm_backward(grad, x, weight, (by_x, by_weight, by_bias), grouping, attrs["eps"], centered=True)


@group_norm_backward.gradient
@gradient_through
def _(grad: Tensor, x: Tensor, weight: Tensor, num_groups: int, eps: float) -> Gradients:
    return _group_gradients(
        grad, x, weight, eps, lambda z: ops.unflatten(z, 1, (num_groups, -1)), lambda z: ops.flatten(z, 1, 2)
    )
