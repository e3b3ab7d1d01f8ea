"""Arithmetic and logic on several tensors, with NumPy's broadcasting or Caffe2's older kind."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import TypedDict, Unpack

import numpy as np

from oplab import ops
from oplab.caffe2.rows import GradientMaker
from oplab.caffe2.table import (
    Caffe2Error,
    Derived,
    Fixed,
    Tensor,
    Wired,
    pull_back,
    require_alike,
    reshaped,
    row,
    to_ties,
)

Binary = Callable[[Tensor, Tensor], Tensor]


class Alignment(TypedDict, total=False):
    """With `broadcast`, the second input stands against the first from `axis` on, or against its end."""

    broadcast: bool
    axis: int
    axis_str: str
    order: str


def _aligned_shape(a: Tensor, b: Tensor, alignment: Alignment) -> tuple[int, ...]:
    axis, letter, order = alignment.get("axis", -1), alignment.get("axis_str"), alignment.get("order", "NCHW")
    if not alignment.get("broadcast"):
        if axis != -1 or letter:
            raise Caffe2Error("axis and axis_str need broadcast=1; pass it, or leave them out")
        return b.shape
    if letter:
        if axis != -1 or letter not in list(order):
            raise Caffe2Error(f"axis_str is {letter!r} and axis is {axis}; pass an axis, or one letter of {order!r}")
        axis = order.index(letter)
    if b.size == 1:
        return b.shape if b.ndim <= a.ndim else ()
    start = a.ndim - b.ndim if axis == -1 else axis
    faced = a.shape[start : start + b.ndim]
    if start < 0 or len(faced) < b.ndim or any(size not in (1, at) for size, at in zip(b.shape, faced, strict=True)):
        raise Caffe2Error(f"the shape {list(b.shape)} does not fit {list(a.shape)} from axis {start}; make them agree")
    return *b.shape, *[1] * (a.ndim - start - b.ndim)


def _combined(function: Binary, a: Tensor, b: Tensor, alignment: Alignment, overwritten: Sequence[int] = ()) -> Tensor:
    if a.dtype != b.dtype:
        raise Caffe2Error(f"the inputs are {a.dtype} and {b.dtype}; cast one to the other's dtype")
    result = function(a, reshaped(b, _aligned_shape(a, b, alignment)))
    if any((a, b)[at].shape != result.shape for at in overwritten):
        raise Caffe2Error(f"the result has the shape {list(result.shape)}; write it in place only over that shape")
    return result


def _add_binary(
    kind: str, function: Binary, gradient: GradientMaker | None = None, inplace: Sequence[int] = ()
) -> None:
    @row(kind, gradient=gradient, inplace=inplace)
    def binary(a: Tensor, b: Tensor, *, overwritten: Sequence[int], **alignment: Unpack[Alignment]) -> Tensor:
        return _combined(function, a, b, alignment, overwritten)


def _add_linear(kind: str, function: Binary) -> None:
    _add_binary(kind, function, Wired(f"{kind}Gradient", "GO0 L0 L1", "GI0 GI1"), [0, 1])

    @row(f"{kind}Gradient", inplace=True)
    def gradient(grad: Tensor, a: Fixed, b: Fixed, **alignment: Unpack[Alignment]) -> list[Tensor]:
        return pull_back(lambda a, b: _combined(function, a, b, alignment), [a, b], {0: grad}, [0, 1])


def _divide(a: Tensor, b: Tensor) -> Tensor:
    """Integers are rounded towards 0, as in C."""
    if a.dtype.kind not in "iu":
        return ops.divide(a, b)
    quotient = ops.floor_divide(a, b)
    return ops.where((quotient < 0) & ops.not_equal(quotient * b, a), quotient + 1, quotient)


_add_linear("Add", ops.add)
_add_linear("Sub", ops.subtract)
_add_binary("Mul", ops.multiply, Derived("MulGradient", "GO0 I0 I1", "GI0 GI1"), [0, 1])
_add_binary("Div", _divide, Wired("DivGradient", "GO0 L0 I1 O0", "GI0 GI1"), [0])
for _kind, _name in {"EQ": "equal", "NE": "not_equal", "LT": "less", "LE": "less_equal"}.items():
    _add_binary(_kind, getattr(ops, _name))
_add_binary("GT", ops.greater)
_add_binary("GE", ops.greater_equal)
for _name in ("and", "or", "xor"):
    _add_binary(_name.title(), getattr(ops, f"logical_{_name}"), inplace=[0])
    _add_binary(f"Bitwise{_name.title()}", getattr(ops, f"bitwise_{_name}"), inplace=[0])


@row(inplace=True)
def DivGradient(
    first: Tensor, second: Tensor, third: Tensor, fourth: Tensor | None = None, **alignment: Unpack[Alignment]
) -> tuple[Tensor, Tensor]:
    """For `c = a / b`, it takes the gradient, `a`, `b` and `c`; or in older nets `b`, `c` and the gradient."""
    grad, a, b, c = (third, second, first, second) if fourth is None else (first, second, third, fourth)
    divisor = reshaped(b, _aligned_shape(a, b, alignment))
    shares = grad / divisor
    return ops.sum_like(shares, a), reshaped(ops.sum_like(-shares * c, divisor), b.shape)


@row(inplace=[0, 1])
def Pow(x: Tensor, y: Tensor | None = None, *, exponent: float | None = None, **alignment: Unpack[Alignment]) -> Tensor:
    if (y is None) == (exponent is None):
        raise Caffe2Error("pass the exponent one way: as a second input, or as exponent=...")
    return ops.power(x, exponent) if y is None else _combined(ops.power, x, y, alignment)


@row(inplace=[0], gradient=None)
def Mod(x: Tensor, *, divisor: int, sign_follow_divisor: bool = False) -> Tensor:
    if x.dtype.kind not in "iu" or not 0 < abs(divisor) <= np.iinfo(x.dtype).max:
        raise Caffe2Error(f"x is {x.dtype} and divisor is {divisor}; pass integers, and a divisor like them but 0")
    return x - (ops.floor_divide if sign_follow_divisor else _divide)(x, divisor) * divisor


@row(gradient=None)
def SumReduceLike(a: Tensor, b: Fixed, **alignment: Unpack[Alignment]) -> Tensor:
    shape = _aligned_shape(a, b, alignment | {"broadcast": True})
    return reshaped(ops.sum_like(a, reshaped(b, shape)), b.shape)


@row()
def Where(condition: Fixed, x: Tensor, y: Tensor, *, broadcast_on_rows: bool = False) -> Tensor:
    require_alike(x, y)
    if condition.shape != (wanted := x.shape[:1] if broadcast_on_rows else x.shape):
        raise Caffe2Error(f"the condition has the shape {list(condition.shape)}; pass {list(wanted)}")
    return ops.where(reshaped(condition, (*wanted, *[1] * (x.ndim - len(wanted)))), x, y)


@row(gradient=None)
def IsMemberOf(x: Fixed, *, value: Sequence[int] = ()) -> Tensor:
    return ops.isin(ops.cast(x, "int64") if x.dtype.kind in "biu" else x, np.array(value, "int64"))


def _add_extreme(kind: str, function: Binary) -> None:
    @row(kind, inplace=[0], gradient=Wired(f"{kind}Gradient", "O0 GO0 I*", "GI*"))
    def extreme(first: Tensor, *rest: Tensor) -> Tensor:
        require_alike(first, *rest)
        return functools.reduce(function, rest, first)

    @row(f"{kind}Gradient")
    def gradient(y: Fixed, grad: Tensor, *inputs: Fixed) -> list[Tensor]:
        return [to_ties(x, y, grad) for x in inputs]


_add_extreme("Max", ops.maximum)
_add_extreme("Min", ops.minimum)


@row(inplace=[0], gradient=Wired("MeanGradient", "GO0", "GI*"))
def Mean(first: Tensor, *rest: Tensor) -> Tensor:
    require_alike(first, *rest)
    return functools.reduce(ops.add, rest, first) / (len(rest) + 1)


@row(inplace=[0])
def MeanGradient(grad: Tensor, *, output_count: int) -> list[Tensor]:
    return [grad / output_count] * output_count


@row(inplace=[0])
def WeightedSum(first: Tensor, weight: Tensor, *rest: Tensor) -> Tensor:
    if len(rest) % 2:
        raise Caffe2Error(f"there are {len(rest) + 2} inputs; pass pairs of a tensor and its weight")
    require_alike(first, *rest[::2])
    pairs = zip((first, *rest[::2]), (weight, *rest[1::2]), strict=True)
    return functools.reduce(ops.add, [x * reshaped(factor, ()) for x, factor in pairs])
