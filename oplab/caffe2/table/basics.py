"""Fills, copies and sums: what checks and gradient operators are made of."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from oplab import ops
from oplab.caffe2.errors import UnsupportedError, unsupported
from oplab.caffe2.messages import dtype_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef, TensorProto
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import Caffe2Error, Fixed, Made, Tensor, Wired, reshaped, row, stop


def _filled_shape(like: Tensor | None, shape: Sequence[int], extra: Sequence[int], as_shape: bool) -> tuple[int, ...]:
    if as_shape:
        raise UnsupportedError(unsupported("input_as_shape"))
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
    return ops.broadcast_to(scalar, sizes) if like is None or extra_shape else ops.broadcast_like(scalar, like)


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


@row(gradient=Wired("CopyOnDeviceLike", "GO0 I0", "GI0"))
@row("EnsureCPUOutput", gradient=stop)
def Copy(x: Tensor) -> Tensor:
    return ops.identity(x)


@row()
def CopyOnDeviceLike(x: Tensor, like: Fixed) -> Tensor:
    return ops.identity(x)


@row(inplace=[0], gradient=stop)
def StopGradient(x: Tensor) -> Tensor:
    return ops.stop_gradient(x)


@row(inplace=[0], gradient=Wired("Scale", "GO0", "GI0"))
def Scale(x: Tensor, *, scale: float = 1.0) -> Tensor:
    return ops.multiply(x, scale)


def _pass_on(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    return [], [grads[0]] * len(op.input)


@row(inplace=[0], gradient=_pass_on)
def Sum(first: Tensor, *rest: Tensor) -> Tensor:
    if len(shapes := {x.shape for x in (first, *rest)}) > 1:
        raise Caffe2Error(f"the inputs have the shapes {sorted(shapes)}; pass one shape, or use Add")
    return functools.reduce(ops.add, rest, first)


@row(inplace=[0], gradient=None)
def ScatterWeightedSum(x: Tensor, weight: Tensor, indices: Fixed, *updates: Tensor) -> Tensor:
    """Each listed row is scaled by `weight` once for every time it is listed, and then gains the weighted updates."""
    if not updates or len(updates) % 2:
        raise Caffe2Error("after the indices come pairs of an update and its weight")
    rows = reshaped(indices, [indices.size])
    listed = ops.scatter_add(np.zeros(x.shape[:1], x.dtype), rows, np.ones(rows.shape, x.dtype))
    x = x * reshaped(ops.power(reshaped(weight, ()), listed), (*listed.shape, *[1] * (x.ndim - 1)))
    for update, factor in zip(updates[::2], updates[1::2], strict=True):
        x = ops.scatter_add(x, rows, reshaped(update, (*rows.shape, *x.shape[1:])) * reshaped(factor, ()))
    return x
