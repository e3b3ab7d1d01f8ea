"""Functions of one number. Those that may run in place take their gradient from the output."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from oplab import ops
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient, GradientMaker
from oplab.caffe2.table import Caffe2Error, Derived, Made, Tensor, Wired, generic, gradient_op, row
from oplab.caffe2.wiring import dense, gradient_name


def _sqrt_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    halved = gradient_op(op, "Scale", [dense(grads[0])], [gradient_name(op.input[0])], scale=0.5)
    made, results = Wired("Div", "GI0 O0", "GI0")(op, grads)
    return [halved, *made], results


def _add(kind: str, function: Callable[[Tensor], Tensor], gradient: GradientMaker | None, inplace: bool) -> None:
    row(kind, gradient=gradient, inplace=[0] * inplace)(lambda x: function(x))


_FROM_INPUT: dict[str, tuple[Callable[[Tensor], Tensor], str]] = {
    "Abs": (ops.abs, "I0 GO0"),
    "Acos": (ops.arccos, "I0 GO0"),
    "Asin": (ops.arcsin, "I0 GO0"),
    "Atan": (ops.arctan, "I0 GO0"),
    "Cos": (ops.cos, "I0 GO0"),
    "Cosh": (ops.cosh, "GO0 I0"),
    "Cube": (lambda x: ops.square(x) * x, "GO0 I0"),
    "Erf": (ops.erf, "I0 GO0"),
    "Log1p": (ops.log1p, "I0 GO0"),
    "Sin": (ops.sin, "I0 GO0"),
    "Sinh": (ops.sinh, "GO0 I0"),
    "Tan": (ops.tan, "I0 GO0"),
}
for _kind, (_function, _reads) in _FROM_INPUT.items():
    _add(_kind, _function, Derived(f"{_kind}Gradient", _reads, "GI0"), inplace=False)

_add("Cbrt", ops.cbrt, Wired("CbrtGradient", "GO0 O0", "GI0"), inplace=True)
_add("Ceil", ops.ceil, None, inplace=True)
_add("Exp", ops.exp, Wired("Mul", "O0 GO0", "GI0"), inplace=True)
_add("Floor", ops.floor, None, inplace=True)
_add("IsNaN", lambda x: ops.cast(ops.isnan(x), "uint8"), None, inplace=False)
_add("Log", ops.log, Wired("Div", "GO0 I0", "GI0"), inplace=True)
_add("Negative", ops.negative, Wired("Negative", "GO0", "GI0"), inplace=True)
_add("Not", ops.logical_not, None, inplace=False)
_add("Reciprocal", ops.reciprocal, Wired("ReciprocalGradient", "O0 GO0", "GI0"), inplace=True)
_add("Rsqrt", ops.rsqrt, Wired("RsqrtGradient", "GO0 O0", "GI0"), inplace=True)
_add("Sign", ops.sign, None, inplace=False)
_add("Sqr", ops.square, generic, inplace=True)
_add("Sqrt", ops.sqrt, _sqrt_gradient, inplace=True)


@row(inplace=[0])
def CbrtGradient(grad: Tensor, y: Tensor) -> Tensor:
    return grad / (3 * y * y)


@row(inplace=[1])
def ReciprocalGradient(y: Tensor, grad: Tensor) -> Tensor:
    return -grad * y * y


@row(inplace=[0])
def RsqrtGradient(grad: Tensor, y: Tensor) -> Tensor:
    return -0.5 * grad * y * y * y


@row(inplace=[0], gradient=Derived("LogitGradient", "I0 GO0", "GI0"))
def Logit(x: Tensor, *, eps: float = 1e-6) -> Tensor:
    if not 0 < eps < 0.5:
        raise Caffe2Error(f"eps is {eps}; pass a number between 0 and 0.5")
    held = ops.clip(x, eps, 1 - eps)
    return ops.log(held / (1 - held))


@row(inplace=[0], gradient=None)
def ReplaceNaN(x: Tensor, *, value: float = 0.0) -> Tensor:
    return ops.where(ops.isnan(x), value, x)
