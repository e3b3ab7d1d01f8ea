"""Activations. Those that may run in place take their gradient from the output."""

from __future__ import annotations

import math

from oplab import ops
from oplab.caffe2.table import Caffe2Error, Derived, Tensor, Wired, axis_in, channel_axis, reshaped, row
from oplab.ops.activations import relu_backward

_SELU_ALPHA, _SELU_SCALE = 1.6732632423543772, 1.0507009873554805


def _from_output(kind: str) -> Wired:
    return Wired(kind, "O0 GO0", "GI0")


@row(inplace=[0], gradient=_from_output("ReluGradient"))
def Relu(x: Tensor) -> Tensor:
    return ops.relu(x)


@row(inplace=[1])
def ReluGradient(y: Tensor, grad: Tensor) -> Tensor:
    return relu_backward(grad, y)


@row(inplace=[0], gradient=_from_output("ReluNGradient"))
def ReluN(x: Tensor, *, n: float = 6.0) -> Tensor:
    if not n > 0:
        raise Caffe2Error(f"n is {n}; pass a positive number")
    return ops.minimum(ops.relu(x), n)


@row(inplace=[1])
def ReluNGradient(y: Tensor, grad: Tensor, *, n: float = 6.0) -> Tensor:
    return ops.where(y < n, relu_backward(grad, y), 0)


@row(inplace=[0], gradient=_from_output("LeakyReluGradient"))
def LeakyRelu(x: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.leaky_relu(x, alpha)


@row(inplace=[1])
def LeakyReluGradient(y: Tensor, grad: Tensor, *, alpha: float = 0.01) -> Tensor:
    return ops.where(y < 0, grad * alpha, grad)


@row(inplace=[0], gradient=_from_output("EluGradient"))
def Elu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.elu(x, alpha)


@row(inplace=[1])
def EluGradient(y: Tensor, grad: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.where(y < 0, grad * (y + alpha), grad)


@row(gradient=Derived("GeluGradient", "GO0 I0", "GI0"))
def Gelu(x: Tensor, *, fast_gelu: bool = False) -> Tensor:
    return ops.gelu(x, "tanh" if fast_gelu else "none")


@row(gradient=Derived("MishGradient", "I0 O0 GO0", "GI0"))
def Mish(x: Tensor) -> Tensor:
    return ops.mish(x)


@row(inplace=[0], gradient=Derived("PReluGradient", "O0 GO0 I0 I1", "GI0 GI1"))
def PRelu(x: Tensor, slopes: Tensor, *, order: str = "NCHW") -> Tensor:
    axis = channel_axis(x, order)
    channels, after = x.shape[axis], x.ndim - 1 - axis
    if slopes.size not in (1, channels):
        raise Caffe2Error(f"there are {slopes.size} slopes for {channels} channels; pass one, or one for each")
    return ops.prelu(x, reshaped(slopes, (slopes.size, *[1] * after)))


@row(inplace=[0], gradient=_from_output("SeluGradient"))
def Selu(x: Tensor, *, alpha: float = _SELU_ALPHA, scale: float = _SELU_SCALE) -> Tensor:
    if not (alpha >= 0 and scale > 0):
        raise Caffe2Error(f"alpha is {alpha} and scale is {scale}; pass a positive scale, and no negative alpha")
    return ops.selu(x, alpha, scale)


@row(inplace=[1])
def SeluGradient(y: Tensor, grad: Tensor, *, alpha: float = _SELU_ALPHA, scale: float = _SELU_SCALE) -> Tensor:
    return grad * ops.where(y > 0, scale, y + alpha * scale)


@row(inplace=[0], gradient=_from_output("ThresholdedReluGradient"))
def ThresholdedRelu(x: Tensor, *, alpha: float = 1.0) -> Tensor:
    return ops.threshold(x, alpha)


@row(inplace=[1])
def ThresholdedReluGradient(y: Tensor, grad: Tensor) -> Tensor:
    return ops.where(ops.equal(y, 0), 0, grad)


@row(inplace=[0], gradient=_from_output("SigmoidGradient"))
def Sigmoid(x: Tensor) -> Tensor:
    return ops.sigmoid(x)


@row(inplace=[1])
def SigmoidGradient(y: Tensor, grad: Tensor) -> Tensor:
    return grad * y * (1 - y)


@row(inplace=[0], gradient=_from_output("HardSigmoidGradient"))
def HardSigmoid(x: Tensor, *, alpha: float = 0.2, beta: float = 0.5) -> Tensor:
    return ops.hard_sigmoid(x, alpha, beta)


@row(inplace=[1])
def HardSigmoidGradient(y: Tensor, grad: Tensor, *, alpha: float = 0.2) -> Tensor:
    return ClipGradient(y, grad * alpha, min=0.0, max=1.0)


@row(inplace=[0], gradient=_from_output("TanhGradient"))
def Tanh(x: Tensor) -> Tensor:
    return ops.tanh(x)


@row(inplace=[1])
def TanhGradient(y: Tensor, grad: Tensor) -> Tensor:
    return grad * (1 - y * y)


@row(inplace=[0], gradient=_from_output("SoftplusGradient"))
def Softplus(x: Tensor) -> Tensor:
    return ops.softplus(x)


@row(inplace=[1])
def SoftplusGradient(y: Tensor, grad: Tensor) -> Tensor:
    return grad * -ops.expm1(-y)


@row(inplace=[0], gradient=_from_output("ClipGradient"))
def Clip(x: Tensor, *, min: float | None = None, max: float | None = None) -> Tensor:
    return ops.clip(x, min, max)


@row(inplace=[1])
def ClipGradient(y: Tensor, grad: Tensor, *, min: float = -math.inf, max: float = math.inf) -> Tensor:
    return ops.where((y > min) & (y < max), grad, 0)


@row(inplace=[0], gradient=Derived("SoftsignGradient", "I0 GO0", "GI0"))
def Softsign(x: Tensor) -> Tensor:
    return ops.softsign(x)


@row(gradient=Derived("SwishGradient", "I0 O0 GO0", "GI0"))
def Swish(x: Tensor) -> Tensor:
    return ops.silu(x)


@row()
def Glu(x: Tensor, *, dim: int = -1) -> Tensor:
    value, gate = ops.split(x, 2, axis_in(x, dim, "dim"))
    return value * ops.sigmoid(gate)
