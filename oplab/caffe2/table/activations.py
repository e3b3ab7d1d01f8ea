"""Activations. Those that may run in place take their gradient from the output."""

from __future__ import annotations

from oplab import ops
from oplab.caffe2.table import Caffe2Error, Derived, Tensor, Wired, reshaped, row
from oplab.ops.activations import relu_backward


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
    if order not in ("NCHW", "NHWC") or x.ndim < 2:
        raise Caffe2Error(f"x has shape {list(x.shape)} in the order {order!r}; pass channels, in 'NCHW' or 'NHWC'")
    channels, after = (x.shape[1], x.ndim - 2) if order == "NCHW" else (x.shape[-1], 0)
    if slopes.size not in (1, channels):
        raise Caffe2Error(f"there are {slopes.size} slopes for {channels} channels; pass one, or one for each")
    return ops.prelu(x, reshaped(slopes, (slopes.size, *[1] * after)))
