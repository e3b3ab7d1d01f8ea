"""Fills, copies and sums: what checks and gradient operators are made of."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oplab import ops
from oplab.caffe2.errors import UnsupportedError, unsupported
from oplab.caffe2.messages import arguments_of, dtype_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef, TensorProto
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import (
    Caffe2Error,
    Fixed,
    Made,
    Tensor,
    Wired,
    elements,
    generic,
    integers,
    require_alike,
    reshaped,
    row,
    stop,
    vector,
)
from oplab.caffe2.wiring import dense, gradient_name, gradient_op


def _filled_shape(like: Tensor | None, shape: Sequence[int], extra: Sequence[int], as_shape: bool) -> tuple[int, ...]:
    if as_shape:
        if like is None or shape:
            raise Caffe2Error("with input_as_shape, pass the shape as an input, and not as an argument")
        return *integers("the shape", like), *extra
    if (shape and like is not None) or (extra and like is None):
        raise Caffe2Error("pass shape with no input, or extra_shape with one")
    return tuple(shape) if like is None else (*like.shape, *extra)


@row(inplace=[0], gradient=stop)
def ConstantFill(
    like: Fixed | None = None,
    *,
    value: Any = None,
    dtype: int | None = None,
    shape: Sequence[int] = (),
    extra_shape: Sequence[int] = (),
    input_as_shape: bool = False,
) -> Tensor:
    if not isinstance(value, int | float | None):
        raise UnsupportedError(unsupported(f"the value {value!r}, which is not a number,"))
    usual = TensorProto.INT64 if isinstance(value, int) else TensorProto.FLOAT
    scalar = np.array(value or 0).astype(dtype_of(usual if dtype is None else dtype))
    sizes = _filled_shape(like, shape, extra_shape, input_as_shape)
    return ops.broadcast_to(scalar, sizes) if like is None or sizes != like.shape else ops.broadcast_like(scalar, like)


def _add_given_fill(kind: str, data_type: int) -> None:
    @row(kind, inplace=[0], gradient=stop)
    def fill(
        like: Fixed | None = None,
        *,
        values: Any,
        dtype: int = data_type,
        shape: Sequence[int] = (),
        extra_shape: Sequence[int] = (),
        input_as_shape: bool = False,
    ) -> Tensor:
        sizes = _filled_shape(like, shape, extra_shape, input_as_shape)
        if np.size(values) != math.prod(sizes):
            raise Caffe2Error(f"there are {np.size(values)} values for the shape {list(sizes)}; make them agree")
        return reshaped(np.array(values).astype(dtype_of(dtype)), sizes)


GIVEN_FILLS: dict[int, str] = {
    TensorProto.FLOAT: "GivenTensorFill",
    TensorProto.DOUBLE: "GivenTensorDoubleFill",
    TensorProto.BOOL: "GivenTensorBoolFill",
    TensorProto.INT16: "GivenTensorInt16Fill",
    TensorProto.INT32: "GivenTensorIntFill",
    TensorProto.INT64: "GivenTensorInt64Fill",
    TensorProto.STRING: "GivenTensorStringFill",
}
for _data_type, _kind in GIVEN_FILLS.items():
    _add_given_fill(_kind, _data_type)


def _pass_on(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    return [], [grads[0]] * len(op.input)


@row(gradient=Wired("CopyOnDeviceLike", "GO0 I0", "GI0"))
@row("EnsureCPUOutput", gradient=stop)
@row("Alias", gradient=_pass_on)
def Copy(x: Tensor) -> Tensor:
    return ops.identity(x)


@row()
def CopyOnDeviceLike(x: Tensor, like: Fixed) -> Tensor:
    return ops.identity(x)


@row(inplace=[0], gradient=stop)
def StopGradient(x: Tensor) -> Tensor:
    return ops.stop_gradient(x)


@row(inplace=[0], gradient=Wired("Negative", "GO0", "GI0"))
def NegateGradient(x: Tensor) -> Tensor:
    return ops.identity(x)


@row(inplace=[0], gradient=Wired("NanCheck", "GO0", "GI0"))
def NanCheck(x: Tensor, *others: Fixed) -> Tensor:
    if x.dtype.kind == "f" and len(found := np.argwhere(~np.isfinite(values := elements(x)))):
        raise Caffe2Error(f"the input has {values[tuple(found[0])]} at {found[0].tolist()}")
    return ops.identity(x)


def _cast_back(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    given, name = arguments_of(op), gradient_name(op.input[0])
    if not given.keys() >= {"to", "from_type"}:
        return generic(op, grads)
    back = gradient_op(op, "Cast", [dense(grads[0])], [name], False, to=given["from_type"], from_type=given["to"])
    return [back], [name]


@row(gradient=_cast_back)
def Cast(x: Tensor, *, to: Any = TensorProto.FLOAT) -> Tensor:
    """`to` is a data type, or its name."""
    name = str(to, errors="replace").upper() if isinstance(to, bytes) else None
    if not (isinstance(to, int) or name in TensorProto.DataType.keys()):  # noqa: SIM118  (it is not a dict)
        raise Caffe2Error(f"to is {to!r}; pass one of core.DataType, or its name")
    dtype = dtype_of(TensorProto.DataType.Value(name) if name else to)
    if dtype.kind != "S":
        return ops.cast(x, str(dtype))
    values = elements(x)
    return np.char.mod(b"%f" if values.dtype.kind == "f" else b"%d", values).astype("S")


@row(inplace=[0], gradient=Wired("Scale", "GO0", "GI0"))
def Scale(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return ops.multiply(x, scale)


@row(inplace=[0], gradient=_pass_on)
def Sum(first: Tensor, *rest: Tensor) -> Tensor:
    require_alike(first, *rest)
    return functools.reduce(ops.add, rest, first)


@row(inplace=[0], gradient=None)
def ScatterWeightedSum(x: Tensor, weight: Tensor, indices: Fixed, *updates: Tensor) -> Tensor:
    """Each listed row is scaled by `weight` once for every time it is listed, and then gains the weighted updates."""
    if not updates or len(updates) % 2:
        raise Caffe2Error("after the indices come pairs of an update and its weight")
    rows = vector(indices)
    listed = ops.scatter_add(np.zeros(x.shape[:1], x.dtype), rows, np.ones(rows.shape, x.dtype))
    x = x * reshaped(ops.power(reshaped(weight, ()), listed), (*listed.shape, *[1] * (x.ndim - 1)))
    for update, factor in zip(updates[::2], updates[1::2], strict=True):
        x = ops.scatter_add(x, rows, reshaped(update, (*rows.shape, *x.shape[1:])) * reshaped(factor, ()))
    return x
