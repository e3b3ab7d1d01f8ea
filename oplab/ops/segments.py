"""Reductions over segments of rows, which are given by their lengths or by an id for each row."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab.errors import InputError
from oplab.inputs import choice, floats, integers
from oplab.inputs.matching import require_indices, require_lengths
from oplab.operators import Operator, op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    FLOATS,
    INTEGERS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    one_of,
    require_data,
    require_float,
    require_rank,
    require_shape,
    require_vector,
    whole,
)
from oplab.ops.shapes import data
from oplab.types import TensorType

__all__ = ["repeat_rows", "segment_max", "segment_mean", "segment_reduce", "segment_sum"]

_REDUCERS: dict[str, Any] = {"sum": np.sum, "mean": np.mean, "max": np.max}
_ROWS = floats("n ...", dtype=FLOATS, rank=range(1, 4))


def _reduce_each(x: Array, segments: list[Array], reduce: str) -> Array:
    out = np.zeros_like(x, shape=(len(segments), *x.shape[1:]), order="C")
    for position, rows in enumerate(segments):
        if len(rows):
            out[position] = _REDUCERS[reduce](rows, axis=0)
    return out


def _require_rows(x: TensorType) -> None:
    require_float("x", x)
    require_rank("x", x, 1, or_more=True)


def _gradient(
    reduce: str,
    grad: Tensor,
    out: Tensor,
    x: Tensor,
    expand: Callable[[Tensor], Tensor],
    add_up: Callable[[Tensor], Tensor],
) -> Tensor:
    """`expand` gives each row its segment's value, and `add_up` is its transpose."""
    if reduce == "sum":
        return expand(grad)
    if reduce == "max":
        counted = chosen = ops.equal(x, expand(out))
    else:
        counted = ops.expand_dims(ops.ones_like(ops.arange_like(x)), tuple(range(1, len(x.shape))))
    counts = ops.maximum(add_up(ops.cast(counted, "float64")), 1)
    shares = expand(ops.cast(ops.divide(grad, counts), str(grad.dtype)))
    return ops.where(chosen, shares, 0) if reduce == "max" else shares


@op(_ROWS, described.lengths("segments", total="n", dtype=INTEGERS), attrs={"reduce": choice(*_REDUCERS)})
def segment_reduce(x: Array, lengths: Array, reduce: str = "sum") -> Array:
    """The `"sum"`, `"mean"` or `"max"` of each run of `lengths[i]` rows.

    An empty segment gives zeros, where PyTorch gives NaN or -inf. Ties for the maximum share the gradient equally.

    >>> ops.segment_reduce(np.float32([1, 2, 4]), np.int32([2, 0, 1]), "mean")
    array([1.5, 0. , 4. ], dtype=float32)
    """
    return _reduce_each(x, np.split(x, np.cumsum(lengths))[:-1], reduce)


@segment_reduce.shape
def _(x: TensorType, lengths: TensorType, reduce: Any) -> TensorType:
    _require_rows(x)
    require_vector("lengths", lengths)
    one_of("reduce", reduce, _REDUCERS)
    return TensorType(x.dtype, lengths.shape + x.shape[1:])


segment_reduce.validate(lambda x, lengths: require_lengths("lengths", lengths, len(x)))
segment_reduce.kernel("cpu")(lambda x, lengths, out, reduce: cpu.segments.by_lengths(x, lengths, out, reduce))


@segment_reduce.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor], reduce: str) -> Gradients:
    x, lengths = inputs
    return _gradient(
        reduce, grad, out, x, lambda z: repeat_rows(z, lengths), lambda z: segment_reduce(z, lengths)
    ), None


@op(data("n ...", rank=range(1, 4)), integers("n", dtype=INTEGERS, low=0, high=4))
def repeat_rows(x: Array, lengths: Array) -> Array:
    """Row `i` of `x`, `lengths[i]` times: NumPy's `repeat` along axis 0, and the transpose of a segment sum.

    >>> ops.repeat_rows(np.int32([7, 8, 9]), np.int32([2, 0, 1]))
    array([7, 7, 9], dtype=int32)
    """
    return np.repeat(x, lengths, 0)


@repeat_rows.shape
def _(x: TensorType, lengths: TensorType) -> TensorType:
    require_data("x", x)
    require_rank("x", x, 1, or_more=True)
    require_vector("lengths", lengths)
    require_shape("lengths", lengths, x.shape[:1], "one for each row of x")
    return TensorType(x.dtype, (None, *x.shape[1:]))


@repeat_rows.sizing
def _(x: Array, lengths: Array) -> TensorType:
    allocatable(np.dtype("int64"), (int(lengths.max(initial=0)), len(lengths)))  # So the sum cannot overflow.
    require_lengths("lengths", lengths, rows := int(lengths.sum()))
    return allocatable(x.dtype, (rows, *x.shape[1:]))


@repeat_rows.kernel("cpu")
def _(x: Array, lengths: Array, out: Array) -> None:
    if out.size:
        cpu.movement.gather(x, np.repeat(np.arange(len(x)), lengths.astype(np.int64)), out, 0)


repeat_rows.gradient(lambda grad, out, inputs: (segment_reduce(grad, inputs[1]), None))


def _segment_count(ids: Array, num_segments: int | None) -> int:
    return num_segments if num_segments is not None else int(ids.max()) + 1 if ids.size else 0


def _by_ids(reduce: str, example: str) -> Operator:
    def definition(x: Array, ids: Array, num_segments: int | None = None) -> Array:
        return _reduce_each(x, [x[ids == each] for each in range(_segment_count(ids, num_segments))], reduce)

    definition.__doc__ = f"""The {reduce} of the rows of `x` that have each id, in any order. An unused id gives zeros.

    `num_segments` defaults to one more than the largest id.

    >>> ops.segment_{reduce}(np.float32([1, 2, 4]), np.int64([2, 0, 2])).tolist()
    {example}
    """
    operator = op(
        _ROWS,
        described.indices("n", below="segments", dtype=INTEGERS),
        attrs={"num_segments": choice(None, lambda segments: segments)},
        sizes={"segments": range(1, 70)},
        name=f"segment_{reduce}",
    )(definition)

    @operator.shape
    def _(x: TensorType, ids: TensorType, num_segments: Any) -> TensorType:
        _require_rows(x)
        require_vector("ids", ids)
        require_shape("ids", ids, x.shape[:1], "one for each row of x")
        count = None if num_segments is None else whole("num_segments", num_segments, 0)
        return allocatable(x.dtype, (count, *x.shape[1:]))

    @operator.sizing
    def _(x: Array, ids: Array, num_segments: int | None) -> TensorType:
        if ids.size and ids.min() < 0:
            raise InputError(f"ids holds {ids.min()}; pass ids of 0 or more")
        require_indices("ids", ids, count := _segment_count(ids, num_segments))
        return allocatable(x.dtype, (int(count), *x.shape[1:]))

    @operator.gradient
    def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor], num_segments: int | None) -> Gradients:
        x, ids = inputs
        by_x = _gradient(
            reduce, grad, out, x, lambda z: ops.gather(z, ids), lambda z: segment_sum(z, ids, num_segments)
        )
        return by_x, None

    operator.kernel("cpu")(lambda x, ids, out: cpu.segments.by_ids(x, ids, out, reduce))
    return operator


segment_sum = _by_ids("sum", "[2.0, 0.0, 5.0]")
segment_mean = _by_ids("mean", "[2.0, 0.0, 2.5]")
segment_max = _by_ids("max", "[2.0, 0.0, 4.0]")
