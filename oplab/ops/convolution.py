"""2-D convolution. It and its two gradients are the three sides of one product, so each differentiates the others."""

# mypy: disable-error-code=has-type
from __future__ import annotations

import math
from typing import Any

import numpy as np
from oplab_kernels import cpu
from oplab_kernels.windows import Window

from oplab.errors import InputError
from oplab.inputs import choice, floats, optional
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
    whole,
)
from oplab.ops.windows import Sizes, covered, positions, uncovered, windows_of
from oplab.types import TensorType, format_shape, sizes_agree

__all__ = ["conv2d"]


def _windows(weight: Any, stride: Any, padding: Any, dilation: Any, **others: Any) -> list[Window]:
    return windows_of(weight.shape[2:], stride, padding, dilation)


def _by_group(x: Array, axis: int, groups: int) -> Array:
    return x.reshape(*x.shape[:axis], groups, x.shape[axis] // groups, *x.shape[axis + 1 :])


def _contract(subscripts: str, first: Array, second: Array) -> Array:
    """In the subscripts: sample n, group g, input i and output o in a group, position h w, and tap t."""
    return np.einsum(subscripts, first, second, optimize=first.size + second.size > 4096)


def _filters(weight: Array, groups: int) -> Array:
    return _by_group(weight.reshape(*weight.shape[:2], math.prod(weight.shape[2:])), 0, groups)


def _factor(dims: str) -> Any:
    return floats(dims, dtype=FLOATS, low=-100, high=100)


def _count(axis: int) -> Any:
    def count(h: int, w: int, kernel_h: int, kernel_w: int, stride: Any, padding: Any, dilation: Any) -> int:
        return windows_of((kernel_h, kernel_w), stride, padding, dilation)[axis].count((h, w)[axis])

    return count


_X, _WEIGHT = _factor("n in_channels h w"), _factor("out_channels in_per_group kernel_h kernel_w")
_GRAD = _factor("n out_channels out_h out_w")
_ATTRS = {
    "stride": choice((1, 1), (2, 2), (1, 2), (3, 1)),
    "padding": choice((0, 0), (1, 1), (0, 2), (3, 1)),
    "dilation": choice(
        (1, 1),
        lambda h, w, kernel_h, kernel_w: (1 + (h >= 2 * kernel_h), 1 + (w >= 2 * kernel_w) + (w >= 3 * kernel_w)),
    ),
    "groups": choice(1, lambda in_channels, out_channels: math.gcd(in_channels, out_channels)),
}
_SIZES = {
    "n": range(4),
    "in_channels": range(1, 35),
    "out_channels": range(1, 35),
    "in_per_group": lambda in_channels, groups: in_channels // groups,
    "h": range(3, 35),
    "w": range(3, 68),
    "kernel_h": range(1, 4),
    "kernel_w": range(1, 6),
}
_WITH_OUTPUT = {**_SIZES, "out_h": _count(0), "out_w": _count(1)}


@op(_X, _WEIGHT, optional(_factor("out_channels")), attrs=_ATTRS, sizes=_SIZES)
def conv2d(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    stride: Sizes = 1,
    padding: Any = 0,
    dilation: Sizes = 1,
    groups: int = 1,
) -> Array:
    """The convolution of PyTorch and other network libraries, which does not flip `weight`.

    `x` is `[n, in_channels, h, w]`, and `weight` is `[out_channels, in_channels / groups, kernel_h, kernel_w]`.
    `stride`, `padding` and `dilation` are a number or one for each axis; an axis's padding may be `(before, after)`.

    >>> ops.conv2d(np.float32([[[[1, 2, 4]]]]), np.float32([[[[-1, 1]]]]), padding=(0, 1))
    array([[[[ 1.,  1.,  2., -4.]]]], dtype=float32)
    """
    patches = covered(x, _windows(weight, stride, padding, dilation), 0)
    out = _contract("ngihwt,goit->ngohw", _by_group(patches, 1, groups), _filters(weight, groups))
    out = out.reshape(len(x), len(weight), *patches.shape[2:4])
    return out if bias is None else out + bias[:, None, None]


@conv2d.shape
def _convolved(x: TensorType, weight: TensorType, bias: TensorType | None, groups: Any, **attrs: Any) -> TensorType:
    require_float("x", x)
    require_same_dtype(x=x, weight=weight, bias=bias)
    require_rank("x", x, 4)
    require_rank("weight", weight, 4)
    (outputs, per_group, *taps), groups = weight.shape, whole("groups", groups, 1)
    if groups > 2**31 or (outputs or 0) % groups or (x.shape[1] or 0) % groups:
        raise InputError(f"groups is {groups}; it must divide the {x.shape[1]} input and {outputs} output channels")
    if not sizes_agree(x.shape[1], per_group and per_group * groups):
        raise InputError(
            f"x ({x}) has {x.shape[1]} channels, but weight ({weight}) takes {per_group} in each of {groups} group(s); "
            "pass x as [n, channels, h, w] and weight as [outputs, channels / groups, h, w]"
        )
    if 0 in taps:
        raise InputError(f"weight has shape {format_shape(weight.shape)}; pass a kernel of at least 1 by 1")
    if bias is not None:
        require_shape("bias", bias, (outputs,), "a value for each output channel")
    known = TensorType(
        x.dtype, (*x.shape[:2], *(count and size for count, size in zip(taps, x.shape[2:], strict=True)))
    )
    counts = positions(known, windows_of([count or 1 for count in taps], **attrs))
    return allocatable(x.dtype, (x.shape[0], outputs, *counts))


@conv2d.kernel("cpu")
def _(x: Array, weight: Array, bias: Array | None, out: Array, **attrs: Any) -> None:
    cpu.convolution.conv2d(x, weight, bias, out, _windows(weight, **attrs), int(attrs["groups"]))


@conv2d.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    x, weight, bias = inputs
    by_bias = None if bias is None else ops.sum(grad, (0, 2, 3))
    return conv2d_input_gradient(grad, weight, x, **attrs), conv2d_weight_gradient(grad, x, weight, **attrs), by_bias


@op(_GRAD, _WEIGHT, _X, attrs=_ATTRS, sizes=_WITH_OUTPUT)
def conv2d_input_gradient(
    grad: Array, weight: Array, like: Array, stride: Sizes = 1, padding: Any = 0, dilation: Sizes = 1, groups: int = 1
) -> Array:
    """The gradient of `conv2d`'s input, which has the shape of `like`."""
    taps = _contract("ngohw,goit->ngihwt", _by_group(grad, 1, groups), _filters(weight, groups))
    return uncovered(taps.reshape(*like.shape[:2], *taps.shape[3:]), like, _windows(weight, stride, padding, dilation))


@op(_GRAD, _X, _WEIGHT, attrs=_ATTRS, sizes=_WITH_OUTPUT)
def conv2d_weight_gradient(
    grad: Array, x: Array, like: Array, stride: Sizes = 1, padding: Any = 0, dilation: Sizes = 1, groups: int = 1
) -> Array:
    """The gradient of `conv2d`'s weight, which has the shape of `like`."""
    patches = _by_group(covered(x, _windows(like, stride, padding, dilation), 0), 1, groups)
    return _contract("ngohw,ngihwt->goit", _by_group(grad, 1, groups), patches).reshape(like.shape)


def _require_gradient(grad: TensorType, x: TensorType, weight: TensorType, **attrs: Any) -> None:
    require_shape("grad", grad, _convolved(x, weight, None, **attrs).shape, "as the convolution is")
    require_same_dtype(x=x, grad=grad)


@conv2d_input_gradient.shape
def _(grad: TensorType, weight: TensorType, like: TensorType, **attrs: Any) -> TensorType:
    _require_gradient(grad, like, weight, **attrs)
    return like


@conv2d_weight_gradient.shape
def _(grad: TensorType, x: TensorType, like: TensorType, **attrs: Any) -> TensorType:
    _require_gradient(grad, x, like, **attrs)
    return like


@conv2d_input_gradient.kernel("cpu")
def _(grad: Array, weight: Array, like: Array, out: Array, **attrs: Any) -> None:
    cpu.convolution.input_gradient(grad, weight, out, _windows(weight, **attrs), int(attrs["groups"]))


@conv2d_weight_gradient.kernel("cpu")
def _(grad: Array, x: Array, like: Array, out: Array, **attrs: Any) -> None:
    cpu.convolution.weight_gradient(grad, x, out, _windows(like, **attrs), int(attrs["groups"]))


@conv2d_input_gradient.gradient
def _(outer: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    grad, weight, _ = inputs
    return conv2d(outer, weight, **attrs), conv2d_weight_gradient(grad, outer, weight, **attrs), None


@conv2d_weight_gradient.gradient
def _(outer: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    grad, x, _ = inputs
    return conv2d(x, outer, **attrs), conv2d_input_gradient(grad, outer, x, **attrs), None
