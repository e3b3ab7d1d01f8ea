"""Looking up rows of a table, and reducing them in bags."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab.autodiff import vjp
from oplab.errors import InputError
from oplab.inputs import choice, floats, optional
from oplab.inputs.matching import require_indices, require_lengths
from oplab.operators import SparseGradient, op
from oplab.operators.registry import ops
from oplab.ops.composing import as_dtype_of, widened
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    one_of,
    require_float,
    require_kind,
    require_rank,
    require_same_dtype,
    require_shape,
    require_vector,
)
from oplab.types import TensorType, format_shape

__all__ = ["embedding_bag"]

_MODES = ("mean", "sum", "max")


def _bag_lengths(indices: Array, lengths: Array | None) -> Array:
    return np.full(len(indices), indices.shape[1]) if lengths is None else lengths


@op(
    described.indices("n", below="rows"),
    floats("rows d", dtype=FLOATS),
    described.lengths("bags", total="n"),
    optional(floats("n", dtype=FLOATS, low=-10, high=10)),
    attrs={"mode": choice(*_MODES)},
    sizes={"bags": range(140)},
)
def embedding_bag(
    indices: Array,
    weight: Array,
    lengths: Array | None = None,
    per_sample_weights: Array | None = None,
    mode: str = "mean",
) -> Array:
    """The `"mean"`, `"sum"` or `"max"` of the rows of `weight` in each bag of indices. An empty bag gives zeros.

    `lengths` cuts the indices into bags, where PyTorch takes offsets; without it, each row of a matrix of indices is a
    bag. `per_sample_weights` scale the rows first, in any mode. The gradient of `weight` is a `SparseGradient`, and
    ties for a maximum share it equally.

    >>> ops.embedding_bag(np.int64([0, 2, 1]), np.float32([[1], [10], [100]]), np.int32([2, 0, 1]), mode="sum")
    array([[101.],
           [  0.],
           [ 10.]], dtype=float32)
    """
    rows = weight[indices.ravel()]
    rows = rows if per_sample_weights is None else rows * per_sample_weights.reshape(-1, 1)
    return ops.segment_reduce.definition(rows, _bag_lengths(indices, lengths), mode)


@embedding_bag.shape
def _(
    indices: TensorType,
    weight: TensorType,
    lengths: TensorType | None,
    per_sample_weights: TensorType | None,
    mode: Any,
) -> TensorType:
    require_kind("indices", indices, "integer")
    require_float("weight", weight)
    require_rank("weight", weight, 2)
    require_same_dtype(weight=weight, per_sample_weights=per_sample_weights)
    one_of("mode", mode, _MODES)
    if indices.ndim != (2 if lengths is None else 1):
        raise InputError(
            f"indices has shape {format_shape(indices.shape)}; pass a vector with lengths, or a matrix alone"
        )
    if lengths is not None:
        require_vector("lengths", lengths)
    if per_sample_weights is not None:
        require_shape("per_sample_weights", per_sample_weights, indices.shape, "one for each index")
    return TensorType(weight.dtype, ((indices if lengths is None else lengths).shape[0], weight.shape[1]))


@embedding_bag.validate
def _(indices: Array, weight: Array, lengths: Array | None, per_sample_weights: Array | None) -> None:
    require_indices("indices", indices, len(weight))
    if lengths is not None:
        try:
            require_lengths("lengths", lengths, indices.size)
        except InputError as error:
            raise InputError(f"{error} (for offsets, pass np.diff(offsets, append=len(indices)))") from None


@embedding_bag.kernel("cpu")
def _(
    indices: Array, weight: Array, lengths: Array | None, per_sample_weights: Array | None, out: Array, mode: str
) -> None:
    cpu.embeddings.embedding_bag(indices, weight, _bag_lengths(indices, lengths), per_sample_weights, out, mode)


@embedding_bag.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], mode: str) -> Gradients:
    indices, weight, lengths, given = inputs
    if lengths is None:
        indices, lengths = ops.flatten(indices), ops.sum(ops.ones_like(indices), 1)
    scales = None if given is None else ops.expand_dims(ops.flatten(widened(given)), 1)
    rows = widened(ops.gather(weight, indices)) if mode == "max" or given is not None else None
    grad = widened(grad)
    if mode == "max":
        scaled = rows if given is None else ops.multiply(rows, scales)
        (by_rows,) = vjp(lambda x: ops.segment_reduce(x, lengths, "max"), scaled)[1](grad)
    else:
        if mode == "mean":
            grad = ops.divide(grad, ops.expand_dims(ops.maximum(as_dtype_of(lengths, grad), 1), 1))
        by_rows = ops.repeat_rows(grad, lengths)
    if given is None:
        return None, SparseGradient(indices, as_dtype_of(by_rows, weight)), None, None
    by_scales = as_dtype_of(ops.reshape_like(ops.sum(ops.multiply(by_rows, rows), 1), given), given)
    return None, SparseGradient(indices, as_dtype_of(ops.multiply(by_rows, scales), weight)), None, by_scales
