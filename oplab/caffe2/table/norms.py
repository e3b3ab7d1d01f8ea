"""Normalisations, which also give the statistics that Caffe2 saves for their gradients."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from oplab import ops
from oplab.caffe2.messages import arguments_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import (
    Caffe2Error,
    Derived,
    Fixed,
    Made,
    Tensor,
    Wired,
    as_matrix,
    axis_in,
    channel_axis,
    pull_back,
    reshaped,
    row,
    vector,
)
from oplab.caffe2.table.images import in_order
from oplab.caffe2.table.reductions import Moments


@row(gradient=Derived("NormalizeGradient", "I0 GO0", "GI0"))
def Normalize(x: Tensor, *, axis: int = -1) -> Tensor:
    return ops.normalize(x, 2.0, axis)


@row()
def NormalizeL1(x: Tensor, *, axis: int = -1) -> Tensor:
    total = ops.sum(ops.abs(x), axis, keepdims=True)
    return x / ops.where(ops.equal(total, 0), 1, total)


@row(gradient=Derived("GroupNormGradient", "GO0 I0 I1 I2 O1 O2", "GI0 GI1 GI2"))
def GroupNorm(
    x: Tensor, scale: Tensor, bias: Tensor, *, group: int = 32, epsilon: float = 1e-5, order: str = "NCHW"
) -> tuple[Tensor, Tensor, Tensor]:
    x, back = in_order(x, order)
    y = ops.group_norm(x, vector(scale), vector(bias), num_groups=group, eps=epsilon)
    groups = ops.unflatten(x, 1, (group, x.shape[1] // group))
    mean, variance = Moments(groups, axes=range(2, groups.ndim), keepdims=False)
    return back(y), mean, ops.rsqrt(variance + epsilon)


@row(inplace=[0])
def InstanceNorm(
    x: Tensor, scale: Tensor, bias: Tensor, *, epsilon: float = 1e-5, order: str = "NCHW"
) -> tuple[Tensor, Tensor, Tensor]:
    return GroupNorm(x, scale, bias, group=x.shape[channel_axis(x, order)], epsilon=epsilon, order=order)


def _layer_norm_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    return Wired("LayerNormGradient", "GO0 O0 O1 O2 I0" + " I1" * (len(op.input) > 1), "GI*")(op, grads)


@row(gradient=_layer_norm_gradient)
def LayerNorm(
    x: Tensor,
    scale: Tensor | None = None,
    bias: Tensor | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
    elementwise_affine: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    if (scale is None, bias is None) != (not elementwise_affine,) * 2:
        raise Caffe2Error("pass a scale and a bias with elementwise_affine=True, or none of the three")
    rows, kept = as_matrix(x, axis), (*x.shape[:axis], 1)
    y = ops.layer_norm(rows, *map(vector, [scale, bias] * elementwise_affine), eps=epsilon)
    mean, variance = Moments(rows, axes=[1])
    return reshaped(y, x.shape), reshaped(mean, kept), reshaped(ops.sqrt(variance + epsilon), kept)


@row()
def LayerNormGradient(
    grad: Tensor,
    y: Fixed,
    mean: Fixed,
    deviation: Fixed,
    x: Tensor,
    scale: Tensor | None = None,
    *,
    axis: int = 1,
    epsilon: float = 1e-5,
) -> list[Tensor]:
    inputs = [x] if scale is None else [x, scale, ops.zeros_like(scale)]
    forward = partial(LayerNorm, axis=axis, epsilon=epsilon, elementwise_affine=scale is not None)
    return pull_back(forward, inputs, {0: grad}, range(len(inputs)))


@row()
def RMSNorm(x: Tensor, scale: Tensor, bias: Tensor, *, axis: int = 1, eps: float = 0.0) -> tuple[Tensor, Tensor]:
    rows = as_matrix(x, axis)
    y = ops.rms_norm(rows, vector(scale), eps) + reshaped(bias, [scale.size])
    return reshaped(y, x.shape), reshaped(ops.rsqrt(ops.mean(ops.square(rows), 1) + eps), x.shape[:axis])


def _per_channel(values: Tensor, x: Tensor, order: str) -> Tensor:
    axis = channel_axis(x, order)
    return reshaped(values, (x.shape[axis], *[1] * (x.ndim - 1 - axis)))


def _affine_channel_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    sides = ("GO0 I0 I1", "GI*") if arguments_of(op).get("is_learnable") else ("GO0 I1", "GI0")
    return Wired("AffineChannelGradient", *sides)(op, grads)


@row(inplace=[0], gradient=_affine_channel_gradient)
def AffineChannel(x: Tensor, scale: Tensor, bias: Tensor, *, order: str = "NCHW") -> Tensor:
    return x * _per_channel(scale, x, order) + _per_channel(bias, x, order)


@row(inplace=[0])
def AffineChannelGradient(grad: Tensor, first: Tensor, second: Tensor | None = None, *, order: str = "NCHW") -> Tensor:
    """After the gradient come `x` and the scale, or the scale alone if it is not learned."""
    if second is None:
        return grad * _per_channel(first, grad, order)
    return pull_back(partial(AffineChannel, order=order), [first, second, second], {0: grad}, [0, 1, 2])


@row(gradient=Wired("ElementwiseLinearGradient", "GO0 I0 I1", "GI*"))
def ElementwiseLinear(x: Tensor, scale: Tensor, bias: Tensor, *, axis: int = 1) -> Tensor:
    shape = x.shape[axis_in(x, axis) :]
    return x * reshaped(scale, shape) + reshaped(bias, shape)


@row()
def ElementwiseLinearGradient(grad: Tensor, x: Tensor, scale: Tensor, *, axis: int = 1) -> list[Tensor]:
    return pull_back(partial(ElementwiseLinear, axis=axis), [x, scale, scale], {0: grad}, [0, 1, 2])


def _batch_moments(x: Tensor, order: str) -> tuple[Tensor, Tensor]:
    return Moments(x, axes=[axis for axis in range(x.ndim) if axis != channel_axis(x, order)], keepdims=False)


def _batch_norm(x: Tensor, scale: Tensor, bias: Tensor, *moments: Tensor, epsilon: float, order: str) -> Tensor:
    mean, variance = moments or _batch_moments(x, order)
    return AffineChannel(x - _per_channel(mean, x, order), scale * ops.rsqrt(variance + epsilon), bias, order=order)


def _batch_norm_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    moments = "I3 I4" if arguments_of(op).get("is_test") else "O3 O4"
    return Wired("SpatialBNGradient", f"I0 I1 GO0 {moments}", "GI0 GI1 GI2")(op, grads)


@row(inplace=True, gradient=_batch_norm_gradient)
def SpatialBN(
    x: Tensor,
    scale: Tensor,
    bias: Tensor,
    mean: Fixed,
    variance: Fixed,
    *,
    is_test: bool,
    epsilon: float = 1e-5,
    momentum: float = 0.9,
    order: str = "NCHW",
) -> list[Tensor]:
    """In training it also gives the new running mean and variance, and the batch's mean and inverse deviation."""
    own_mean, own_variance = (mean, variance) if is_test else _batch_moments(x, order)
    y = _batch_norm(x, scale, bias, own_mean, own_variance, epsilon=epsilon, order=order)
    if is_test:
        return [y]
    if not x.size:
        return [y, mean, variance, ops.zeros_like(mean), ops.zeros_like(mean)]
    count = x.size // scale.size
    unbiased = own_variance * (count / max(count - 1, 1))
    running = [old * momentum + new * (1 - momentum) for old, new in ((mean, own_mean), (variance, unbiased))]
    return [y, *running, own_mean, ops.rsqrt(own_variance + epsilon)]


@row(inplace=[2])
def SpatialBNGradient(
    x: Tensor,
    scale: Tensor,
    grad: Tensor,
    mean: Fixed,
    spread: Fixed,
    *,
    is_test: bool = False,
    epsilon: float = 1e-5,
    order: str = "NCHW",
) -> list[Tensor]:
    inputs = [x, scale, ops.zeros_like(scale), *[mean, spread] * is_test]
    return pull_back(partial(_batch_norm, epsilon=epsilon, order=order), inputs, {0: grad}, [0, 1, 2])
