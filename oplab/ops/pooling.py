"""Pooling over one to three spatial axes: `x` is `[n, channels, *space]`."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu
from oplab_kernels.windows import Window

from oplab.errors import InputError
from oplab.inputs import choice, floats
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.rules import FLOATS, Array, Gradients, Tensor, allocatable, flag, require_float, require_shape
from oplab.ops.selection import add_along_axis
from oplab.ops.windows import Sizes, covered, covered_positions, per_axis, positions, uncovered, windows_of
from oplab.types import TensorType, format_shape

__all__ = ["avg_pool", "max_pool"]


def _windows(x: Any, kernel_size: Any, stride: Any, padding: Any, dilation: Any = 1, **others: Any) -> list[Window]:
    taps = per_axis("kernel_size", kernel_size, x.ndim - 2)
    return windows_of(taps, taps if stride is None else stride, padding, dilation)


def _pooled(x: TensorType, ceil_mode: Any, count_include_pad: Any = True, **attrs: Any) -> TensorType:
    require_float("x", x)
    if not 3 <= x.ndim <= 5:
        raise InputError(f"x has shape {format_shape(x.shape)}; pass [n, channels] and then 1 to 3 spatial axes")
    flag("count_include_pad", count_include_pad)
    counts = positions(x, windows := _windows(x, **attrs), flag("ceil_mode", ceil_mode))
    for size, window in zip(x.shape[2:], windows, strict=True):
        if (margin := max(window.before, window.after)) >= window.span:
            raise InputError(f"padding is {margin}, which would fill a window; pass less than its span, {window.span}")
        if window.before and size is not None and size < window.dilation:
            raise InputError(f"dilation is {window.dilation}, so a window could step over an axis of {size}; pass less")
    return allocatable(x.dtype, x.shape[:2] + counts)


def _fitting(rows: int, columns: int) -> Any:
    return lambda h, w: (min(rows, h), min(columns, w))


def _pair(sizes: Sizes) -> tuple[int, ...]:
    return per_axis("kernel_size", sizes, 2)


def _dilated_where_it_fits(h: int, w: int, kernel_size: Sizes) -> tuple[int, ...]:
    rows, columns = _pair(kernel_size)
    return 1 + (h >= 2 * rows), 1 + (w >= 2 * columns) + (w >= 3 * columns)


# Checks draw what PyTorch's 2-D pooling accepts, with a pair for each attribute.
_LIMITS = {"n": range(4), "channels": range(1, 18), "h": range(1, 70), "w": range(1, 140)}
_SLIDING = {
    "kernel_size": choice(_fitting(2, 2), _fitting(3, 3), _fitting(2, 3), _fitting(5, 1)),
    "stride": choice((1, 1), (2, 2), (1, 2), (3, 2)),
    "padding": choice(
        (0, 0),
        lambda kernel_size: tuple(taps // 2 for taps in _pair(kernel_size)),
        lambda kernel_size: (0, _pair(kernel_size)[1] // 2),
    ),
    "ceil_mode": choice(False, True),
}
_MAX = {**_SLIDING, "dilation": choice((1, 1), _dilated_where_it_fits)}
_AVERAGE = {**_SLIDING, "count_include_pad": choice(True, False)}
_IMAGES = floats("n channels h w", dtype=FLOATS, sizes=_LIMITS)
_ANY_IMAGES = floats("n channels h w", dtype=FLOATS, sizes=_LIMITS, nonfinite=True)


@op(_ANY_IMAGES, attrs=_MAX)
def max_pool(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Any = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """The largest element of each window, or NaN if it has one. `x` is `[n, channels]` and 1 to 3 spatial axes.

    An attribute is a number, or one for each spatial axis; an axis's `padding` may be a pair `(before, after)`.
    `stride` defaults to `kernel_size`. As in PyTorch, and unlike in `max`, the first of tied maxima gets the gradient.

    >>> ops.max_pool(np.float32([[[-1, -3, -2, -5, -4]]]), 2, padding=[(1, 0)])
    array([[[-1., -2., -4.]]], dtype=float32)
    """
    return covered(x, _windows(x, kernel_size, stride, padding, dilation), -np.inf, ceil_mode).max(-1)


max_pool.shape(_pooled)
max_pool.kernel("cpu")(lambda x, out, **attrs: cpu.pooling.max_pool(x, out, _windows(x, **attrs)))


@max_pool.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], **attrs: Any) -> Gradients:
    return (add_along_axis(grad, max_pool_positions(inputs[0], **attrs), inputs[0], None),)


@op(_ANY_IMAGES, attrs=_MAX)
def max_pool_positions(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Any = 0,
    dilation: Sizes = 1,
    ceil_mode: bool = False,
) -> Array:
    """Where in all of `x`, in C order, each window has its first maximum, or else its last NaN."""
    windows = _windows(x, kernel_size, stride, padding, dilation)
    values, places = covered(x, windows, -np.inf, ceil_mode), covered_positions(x, windows, ceil_mode)
    last_nan = np.where(np.isnan(values), places, -1).max(-1)
    is_best = (values == values.max(-1, keepdims=True)) & (places >= 0)
    return np.where(last_nan >= 0, last_nan, np.where(is_best, places, x.size).min(-1))


max_pool_positions.shape(lambda x, **attrs: TensorType("int64", _pooled(x, **attrs).shape))


@max_pool_positions.kernel("cpu")
def _(x: Array, out: Array, **attrs: Any) -> None:
    cpu.pooling.max_pool(x, np.empty(out.shape, x.dtype), _windows(x, **attrs), out)


def _divisors(like: Array, windows: list[Window], ceil_mode: bool, count_include_pad: bool) -> Array:
    counted = np.ones((1, 1, *like.shape[2:]), bool)
    if count_include_pad:
        counted = np.pad(counted, [(0, 0), (0, 0), *((each.before, each.after) for each in windows)], "edge")
    sliding = [window._replace(before=0, after=0) for window in windows] if count_include_pad else windows
    counts = [window.count(size, ceil_mode) for size, window in zip(like.shape[2:], windows, strict=True)]
    return covered(counted, sliding, False, ceil_mode).sum(-1)[(..., *map(slice, counts))]


@op(_IMAGES, attrs=_AVERAGE)
def avg_pool(
    x: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The mean of each window. Shapes and attributes are as in `max_pool`.

    As in PyTorch, the padding counts as zeros by default; in ONNX and Caffe2 it is left out of the mean. The part of a
    window that `ceil_mode` lets overhang the padding never counts.

    >>> ops.avg_pool(np.float32([[[2, 4, 6]]]), 2, padding=1, count_include_pad=False)
    array([[[2., 5.]]], dtype=float32)
    """
    windows = _windows(x, kernel_size, stride, padding)
    totals = covered(x, windows, 0, ceil_mode).sum(-1)
    return (totals / _divisors(x, windows, ceil_mode, count_include_pad)).astype(x.dtype)


avg_pool.shape(_pooled)


@avg_pool.kernel("cpu")
def _(x: Array, out: Array, **attrs: Any) -> None:
    cpu.pooling.avg_pool(x, out, _windows(x, **attrs), attrs["count_include_pad"])


avg_pool.gradient(lambda grad, out, inputs, **attrs: (avg_pool_backward(grad, inputs[0], **attrs),))


def _count(axis: int) -> Any:
    def count(h: int, w: int, kernel_size: Any, stride: Any, padding: Any, ceil_mode: bool) -> int:
        return windows_of(_pair(kernel_size), stride or kernel_size, padding)[axis].count((h, w)[axis], ceil_mode)

    return count


@op(
    floats("n channels out_h out_w", dtype=FLOATS, sizes={"out_h": _count(0), "out_w": _count(1)}),
    _IMAGES,
    attrs=_AVERAGE,
)
def avg_pool_backward(
    grad: Array,
    like: Array,
    kernel_size: Sizes,
    stride: Sizes | None = None,
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
) -> Array:
    """The transpose of `avg_pool`, whose input had the shape of `like`."""
    windows = _windows(like, kernel_size, stride, padding)
    shares = grad / _divisors(like, windows, ceil_mode, count_include_pad)
    return uncovered(shares[..., None], like, windows, ceil_mode).astype(grad.dtype)


@avg_pool_backward.shape
def _(grad: TensorType, like: TensorType, **attrs: Any) -> TensorType:
    require_float("grad", grad)
    require_shape("grad", grad, _pooled(like, **attrs).shape, "as like is when pooled")
    return TensorType(grad.dtype, like.shape)


@avg_pool_backward.kernel("cpu")
def _(grad: Array, like: Array, out: Array, **attrs: Any) -> None:
    cpu.pooling.avg_pool_backward(grad, out, _windows(like, **attrs), attrs["count_include_pad"])


avg_pool_backward.gradient(lambda grad, out, inputs, **attrs: (avg_pool(grad, **attrs), None))
