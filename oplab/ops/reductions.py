"""Reductions over axes. `axis` is one axis, a tuple of them, or `None` for all."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import arrays, axis, choice, floats
from oplab.operators import Operator, op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    DATA,
    FLOATS,
    NUMBERS,
    Array,
    Gradients,
    Tensor,
    axes_of,
    axis_of,
    flag,
    require_float,
    require_kind,
    require_shape,
)
from oplab.types import Shape, TensorType, format_shape, is_float

__all__ = ["argmax", "argmin", "cumsum", "logsumexp", "max", "mean", "min", "sum"]

Axes = int | tuple[int, ...] | None
_KEEPDIMS = choice(False, True)
_SEVERAL = choice(None, lambda dims: tuple(range(0, len(dims), 2)), lambda dims: tuple(range(-len(dims), 0))[1:])


def reduced_shape(shape: Shape, axis: Any, keepdims: Any) -> Shape:
    axes, keepdims = axes_of(axis, len(shape)), flag("keepdims", keepdims)
    return tuple(1 if at in axes else size for at, size in enumerate(shape) if keepdims or at not in axes)


def require_elements(x: TensorType, axis: Any) -> None:
    if any(x.shape[position] == 0 for position in axes_of(axis, x.ndim)):
        raise InputError(f"x has shape {format_shape(x.shape)}, so there is nothing to choose from along axis={axis}")


def reduction(dtypes: tuple[np.dtype, ...], *, nonfinite: bool = False) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an operator of `definition(x, axis, keepdims)`, described over one axis and over several."""

    def define(definition: Callable[..., Any]) -> Operator:
        x = arrays("n ...", dtype=dtypes, nonfinite=nonfinite)
        operator = op(x, attrs={"axis": axis(), "keepdims": _KEEPDIMS})(definition)
        operator.also(
            arrays("*dims", dtype=dtypes, nonfinite=nonfinite), attrs={"axis": _SEVERAL, "keepdims": _KEEPDIMS}
        )
        return operator

    return define


def summed_dtype(x: TensorType) -> np.dtype:
    require_kind("x", x, "float", "integer", "boolean")
    return x.dtype if is_float(x.dtype) else np.dtype("uint64" if x.dtype.kind == "u" else "int64")


@reduction(DATA)
def sum(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The sum. Integers and booleans are added up in 64 bits.

    >>> ops.sum(np.float32([[1, 2], [3, 4]]), axis=0)
    array([4., 6.], dtype=float32)
    """
    return np.sum(x, axis, keepdims=keepdims)


@sum.shape
def _(x: TensorType, axis: Any, keepdims: Any) -> TensorType:
    return TensorType(summed_dtype(x), reduced_shape(x.shape, axis, keepdims))


@sum.kernel("cpu")
def _(x: Array, out: Array, axis: Axes) -> None:
    cpu.reductions.total(x, out, axes_of(axis, x.ndim))


@sum.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], axis: Axes, keepdims: bool) -> Gradients:
    return (unreduce(grad, inputs[0], axis, keepdims),)


@reduction(FLOATS)
def mean(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The mean of floats. That of no elements is NaN.

    >>> ops.mean(np.float32([[1, 2], [3, 4]]), axis=1)
    array([1.5, 3.5], dtype=float32)
    """
    return np.sum(x, axis, keepdims=keepdims) / _count(x, axis)


def _count(x: Array, axis: Axes) -> int:
    return math.prod(x.shape[position] for position in axes_of(axis, x.ndim))


@mean.shape
def _float_reduced(x: TensorType, axis: Any, keepdims: Any) -> TensorType:
    require_float("x", x)
    return TensorType(x.dtype, reduced_shape(x.shape, axis, keepdims))


@mean.kernel("cpu")
def _(x: Array, out: Array, axis: Axes) -> None:
    cpu.reductions.total(x, out, axes_of(axis, x.ndim), average=True)


@mean.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], axis: Axes, keepdims: bool) -> Gradients:
    return (unreduce(grad, inputs[0], axis, keepdims, average=True),)


@op(
    floats("*lead *rest", dtype=FLOATS),
    floats("*lead n *rest", dtype=FLOATS),
    attrs={"axis": lambda lead: len(lead), "average": choice(False, True)},
)
def unreduce(x: Array, like: Array, axis: Axes = None, keepdims: bool = False, average: bool = False) -> Array:
    """`x` repeated along the axes that a reduction of `like` took away: the transpose of `sum`, or of `mean`."""
    kept = x.reshape(reduced_shape(like.shape, axis, True))  # type: ignore[arg-type]
    return np.broadcast_to(kept, like.shape) / (_count(like, axis) if average else 1)


@unreduce.shape
def _(x: TensorType, like: TensorType, axis: Any, keepdims: Any, average: Any) -> TensorType:
    require_float("x", x)
    flag("average", average)
    require_shape("x", x, reduced_shape(like.shape, axis, keepdims), "as like is when reduced")
    return TensorType(x.dtype, like.shape)


@unreduce.kernel("cpu")
def _(x: Array, like: Array, out: Array, axis: Axes, average: bool) -> None:
    kept = x.reshape(reduced_shape(like.shape, axis, True))  # type: ignore[arg-type]
    cpu.elementwise.copy(kept / np.float64(_count(like, axis)) if average and out.size else kept, out)


@unreduce.gradient
def _(grad: Tensor, out: Tensor, inputs: Any, axis: Axes, keepdims: bool, average: bool) -> Gradients:
    if not average:
        return sum(grad, axis, keepdims), None
    has_elements = ops.greater(sum(ops.ones_like(grad), axis, keepdims), 0)
    return ops.where(has_elements, mean(grad, axis, keepdims), 0), None


@reduction(NUMBERS, nonfinite=True)
def max(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The largest element, or NaN if there is one. Ties share the gradient equally.

    >>> ops.max(np.float32([[1, 5], [3, 4]]), axis=1)
    array([5., 4.], dtype=float32)
    """
    return np.max(x, axis, keepdims=keepdims)


@reduction(NUMBERS, nonfinite=True)
def min(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """The smallest element, or NaN if there is one. Ties share the gradient equally.

    >>> ops.min(np.float32([[1, 5], [3, 4]]), axis=1)
    array([1., 3.], dtype=float32)
    """
    return np.min(x, axis, keepdims=keepdims)


@max.shape
@min.shape
def _extreme(x: TensorType, axis: Any, keepdims: Any) -> TensorType:
    require_kind("x", x, "float", "integer", "boolean")
    require_elements(x, axis)
    return TensorType(x.dtype, reduced_shape(x.shape, axis, keepdims))


@max.kernel("cpu")
def _(x: Array, out: Array, axis: Axes) -> None:
    cpu.reductions.extreme(x, out, axes_of(axis, x.ndim), largest=True)


@min.kernel("cpu")
def _(x: Array, out: Array, axis: Axes) -> None:
    cpu.reductions.extreme(x, out, axes_of(axis, x.ndim), largest=False)


@max.gradient
@min.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], axis: Axes, keepdims: bool) -> Gradients:
    (x,) = inputs
    axes = axes_of(axis, len(x.shape))

    def kept(each: Tensor) -> Tensor:
        return each if keepdims or not each.shape else ops.expand_dims(each, axes)

    chosen = ops.equal(x, kept(out))
    share = ops.divide(grad, ops.cast(sum(chosen, axis, keepdims), str(grad.dtype)))
    return (ops.where(chosen, kept(share), 0),)


@reduction(FLOATS, nonfinite=True)
def logsumexp(x: Array, axis: Axes = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))`, without overflow.

    >>> ops.logsumexp(np.float32([[1000, 0], [2, -np.inf]]), axis=1)
    array([1000.,    2.], dtype=float32)
    """
    top = np.max(x, axis, keepdims=True, initial=-np.inf)
    shift = np.where(np.isfinite(top), top, 0)
    result = shift + np.log(np.exp(x - shift).sum(axis, keepdims=True))
    return result if keepdims else np.squeeze(result, axes_of(axis, x.ndim))


logsumexp.shape(_float_reduced)


@logsumexp.kernel("cpu")
def _(x: Array, out: Array, axis: Axes) -> None:
    cpu.softmax.logsumexp(x, out, axes_of(axis, x.ndim))


@logsumexp.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], axis: Axes, keepdims: bool) -> Gradients:
    (x,) = inputs
    if len(axes := axes_of(axis, len(x.shape))) == 1:
        weights = ops.softmax(x, axes[0])
    else:
        # Dividing by their sum, which is 1 but for rounding, cancels the rounding of a large `out`.
        powers = ops.exp(ops.subtract(x, unreduce(out, x, axis, keepdims)))
        weights = ops.divide(powers, sum(powers, axis, True))
    return (ops.multiply(unreduce(grad, x, axis, keepdims), weights),)


_ORDERED = arrays("n ...", dtype=NUMBERS, nonfinite=True)


@op(_ORDERED, attrs={"axis": axis(), "keepdims": _KEEPDIMS})
def argmax(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first largest element, or of the first NaN. With no axis, it counts in C order.

    >>> ops.argmax(np.float32([[1, 5, 5], [3, 2, 1]]), axis=1)
    array([1, 0])
    """
    return np.argmax(x, axis, keepdims=keepdims)


@op(_ORDERED, attrs={"axis": axis(), "keepdims": _KEEPDIMS})
def argmin(x: Array, axis: int | None = None, keepdims: bool = False) -> Array:
    """The position of the first smallest element, or of the first NaN. With no axis, it counts in C order.

    >>> ops.argmin(np.float32([[1, 5, 1], [3, 2, 1]]), axis=1)
    array([0, 2])
    """
    return np.argmin(x, axis, keepdims=keepdims)


@argmax.shape
@argmin.shape
def _(x: TensorType, axis: Any, keepdims: Any) -> TensorType:
    if axis is not None:
        axis_of(axis, x.ndim)
    return TensorType("int64", _extreme(x, axis, keepdims).shape)


argmax.kernel("cpu")(lambda x, out, axis, keepdims: cpu.reductions.locate(np.argmax, x, out, axis, keepdims))
argmin.kernel("cpu")(lambda x, out, axis, keepdims: cpu.reductions.locate(np.argmin, x, out, axis, keepdims))


@op(arrays("n ...", dtype=DATA), attrs={"axis": axis()})
def cumsum(x: Array, axis: int | None = None) -> Array:
    """The running sum along an axis, or over all elements in C order. Integers are added up in 64 bits.

    >>> ops.cumsum(np.float32([1, 2, 3]))
    array([1., 3., 6.], dtype=float32)
    """
    return np.cumsum(x, axis)


for _operator in (argmax, argmin, cumsum):
    _operator.also(arrays("...", dtype=NUMBERS))


@cumsum.shape
def _(x: TensorType, axis: Any) -> TensorType:
    if axis is not None:
        axis_of(axis, x.ndim)
    return TensorType(summed_dtype(x), [x.size] if axis is None else x.shape)


@cumsum.kernel("cpu")
def _(x: Array, out: Array, axis: int | None) -> None:
    cpu.reductions.cumsum(x.reshape(out.shape), out, axis or 0)


@cumsum.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], axis: int | None) -> Gradients:
    backwards = ops.flip(cumsum(ops.flip(grad, axis), axis), axis)
    return (ops.reshape_like(backwards, inputs[0]) if axis is None else backwards,)
