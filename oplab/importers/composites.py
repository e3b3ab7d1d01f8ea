"""What both frameworks have as one operator, and the catalogue as several."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oplab import ops
from oplab.importers.building import require
from oplab.ops.composing import as_dtype_of, widened
from oplab.ops.rules import Tensor


def cast(x: Tensor, dtype: Any) -> Tensor:
    return x if x.dtype == dtype else ops.cast(x, str(np.dtype(dtype)))


def scaled(x: Tensor, factor: float) -> Tensor:
    """In float32 at least, so that the factor is not rounded to 16 bits."""
    return x if factor == 1 else as_dtype_of(ops.multiply(widened(x), factor), x)


def per_channel(vector: Tensor, x: Tensor) -> Tensor:
    """Lined up with axis 1 of `x`."""
    return vector if x.ndim <= 2 else ops.reshape(vector, (-1, *[1] * (x.ndim - 2)))


def batch_norm(x: Tensor, weight: Tensor, bias: Tensor, mean: Tensor, variance: Tensor, eps: float) -> Tensor:
    """With given statistics."""
    factor = ops.rsqrt(ops.add(widened(variance), eps))
    factor = factor if weight is None else ops.multiply(factor, widened(weight))
    result = ops.multiply(ops.subtract(widened(x), per_channel(widened(mean), x)), per_channel(factor, x))
    return as_dtype_of(result if bias is None else ops.add(result, per_channel(widened(bias), x)), x)


def convolution(
    x: Tensor, weight: Tensor, bias: Tensor, stride: Sequence[int], padding: Any, dilation: Sequence[int], groups: int
) -> Tensor:
    """Over one or two spatial axes."""
    if x.ndim == weight.ndim == 3:
        rows = (ops.expand_dims(each, 2) for each in (x, weight))
        return ops.squeeze(convolution(*rows, bias, (1, *stride), (0, *padding), (1, *dilation), groups), 2)  # type: ignore[call-arg]
    return ops.conv2d(x, weight, bias, tuple(stride), tuple(padding), tuple(dilation), groups)


def hard_swish(x: Tensor) -> Tensor:
    return ops.multiply(x, ops.hard_sigmoid(x))


def triangle(x: Tensor, diagonal: int, upper: bool) -> Tensor:
    """The mask is made of nodes, since the sizes may be a file's word."""
    require(x.ndim >= 2 and abs(diagonal) < 2**62)
    offsets = ops.subtract(ops.arange_like(x, -1), ops.expand_dims(ops.arange_like(x, -2), 1))
    keeps = (ops.greater_equal if upper else ops.less_equal)(offsets, diagonal)
    return ops.where(keeps, x, np.zeros((), x.dtype))
