"""Operators on batches of sequences and on lists of rows."""

# mypy: disable-error-code=has-type
from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab.errors import InputError
from oplab.inputs import arrays, choice, indices, integers, strings
from oplab.inputs.matching import require_indices, require_lengths
from oplab.operators import SparseGradient, op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    INTEGERS,
    NUMBERS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    require_data,
    require_number,
    require_rank,
    require_shape,
    require_vector,
    whole,
)
from oplab.ops.shapes import data, require_storable
from oplab.types import TensorType

__all__ = ["find_duplicate_elements", "pack_segments", "remove_data_blocks", "reverse_packed_segs", "unpack_segments"]

_STEPS = integers("batch", dtype=INTEGERS, low=0, high=lambda time: time)


def _require_steps(lengths: Array, time: int, what: str = "x has") -> None:
    if lengths.size and (lengths.min() < 0 or lengths.max() > time):
        at = np.argmax((lengths < 0) | (lengths > time))
        raise InputError(f"lengths[{at}] is {lengths[at]}, and {what} {time} steps; pass lengths in [0, {time}]")


@op(data("time batch features"), _STEPS)
def reverse_packed_segs(x: Array, lengths: Array) -> Array:
    """`x`, of shape `[time, batch, features]`, with the first `lengths[b]` steps of each batch entry `b` reversed.

    >>> ops.reverse_packed_segs(np.int32([1, 2, 3]).reshape(3, 1, 1), np.int32([2])).ravel()
    array([2, 1, 3], dtype=int32)
    """
    out = x.copy()
    for entry, length in enumerate(lengths):
        out[:length, entry] = x[:length, entry][::-1]
    return out


@reverse_packed_segs.shape
def _(x: TensorType, lengths: TensorType) -> TensorType:
    require_data("x", x)
    require_rank("x", x, 3)
    require_vector("lengths", lengths)
    require_shape("lengths", lengths, x.shape[1:2], "one for each batch entry of x")
    return x


reverse_packed_segs.validate(lambda x, lengths: _require_steps(lengths, len(x)))
reverse_packed_segs.kernel("cpu")(lambda x, lengths, out: cpu.sequences.reverse_packed_segs(x, lengths, out))
reverse_packed_segs.gradient(lambda grad, out, inputs: (reverse_packed_segs(grad, inputs[1]), None))


@op(
    data("n ...", rank=range(1, 4)),
    described.lengths("batch", total="n", dtype=INTEGERS, sizes={"batch": range(33)}),
    attrs={"max_length": choice(None, lambda n: n), "fill_value": choice(0, 1)},
)
def pack_segments(x: Array, lengths: Array, max_length: int | None = None, fill_value: float = 0) -> Array:
    """The segments of the rows of `x` as a batch, each filled up to `max_length` steps or to the longest.

    >>> ops.pack_segments(np.int32([1, 2, 3]), np.int32([1, 2]))
    array([[1, 0],
           [2, 3]], dtype=int32)
    """
    steps = _longest(lengths, max_length)
    out = np.full_like(x, _filler(x, fill_value), shape=(len(lengths), steps, *x.shape[1:]), order="C")
    out[np.arange(steps) < lengths[:, None]] = x
    return out


def _longest(lengths: Array, max_length: int | None) -> int:
    return int(lengths.max(initial=0) if max_length is None else max_length)


def _filler(x: Array, fill_value: float) -> Array:
    return np.asarray(fill_value) if fill_value else np.zeros((), x.dtype)  # Strings are filled with "", not "0".


@pack_segments.shape
def _(x: TensorType, lengths: TensorType, max_length: Any, fill_value: Any) -> TensorType:
    require_data("x", x)
    require_rank("x", x, 1, or_more=True)
    require_vector("lengths", lengths)
    require_storable("fill_value", fill_value, x.dtype)
    steps = None if max_length is None else whole("max_length", max_length, 0)
    return allocatable(x.dtype, (lengths.shape[0], steps, *x.shape[1:]))


@pack_segments.sizing
def _(x: Array, lengths: Array, max_length: int | None) -> TensorType:
    require_lengths("lengths", lengths, len(x))
    _require_steps(lengths, _longest(lengths, max_length), "max_length allows")
    return allocatable(x.dtype, (len(lengths), _longest(lengths, max_length), *x.shape[1:]))


@pack_segments.kernel("cpu")
def _(x: Array, lengths: Array, out: Array, fill_value: float) -> None:
    cpu.elementwise.copy(_filler(x, fill_value), out)
    cpu.sequences.exchange_segments(x, lengths, out, packing=True)


pack_segments.gradient(lambda grad, out, inputs: (unpack_segments(grad, inputs[1]), None))


@op(data("batch time ...", rank=range(2, 5)), _STEPS)
def unpack_segments(x: Array, lengths: Array) -> Array:
    """The first `lengths[b]` steps of each batch entry `b`, one after the other: the inverse of `pack_segments`.

    >>> ops.unpack_segments(np.int32([[1, 0], [2, 3]]), np.int32([1, 2]))
    array([1, 2, 3], dtype=int32)
    """
    return x[np.arange(x.shape[1]) < lengths[:, None]]


@unpack_segments.shape
def _(x: TensorType, lengths: TensorType) -> TensorType:
    require_data("x", x)
    require_rank("x", x, 2, or_more=True)
    require_vector("lengths", lengths)
    require_shape("lengths", lengths, x.shape[:1], "one for each batch entry of x")
    return TensorType(x.dtype, (None, *x.shape[2:]))


@unpack_segments.sizing
def _(x: Array, lengths: Array) -> TensorType:
    _require_steps(lengths, x.shape[1])
    return TensorType(x.dtype, (int(lengths.sum()), *x.shape[2:]))


@unpack_segments.kernel("cpu")
def _(x: Array, lengths: Array, out: Array) -> None:
    cpu.sequences.exchange_segments(out, lengths, x, packing=False)


@unpack_segments.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor]) -> Gradients:
    x, lengths = inputs
    used = ops.less(ops.arange_like(x, 1), ops.expand_dims(lengths, 1))
    return ops.reshape_like(ops.scatter_add(ops.flatten(ops.zeros_like(x), 0, 1), ops.flatnonzero(used), grad), x), None


_ROWS = indices("k", below="n", dtype=INTEGERS)


@op(data("n ..."), _ROWS)
def remove_data_blocks(x: Array, indices: Array) -> Array:
    """`x` without the listed rows, which may repeat and come in any order. Empty indices may have any dtype.

    >>> ops.remove_data_blocks(np.int32([10, 11, 12]), np.int64([2, 0, 2]))
    array([11], dtype=int32)
    """
    return np.delete(x, indices, 0) if indices.size else x.copy()


remove_data_blocks.also(strings("n ..."), _ROWS)


@remove_data_blocks.shape
def _(x: TensorType, indices: TensorType) -> TensorType:
    require_data("x", x)
    if indices.size == 0:
        return x
    require_rank("x", x, 1, or_more=True)
    require_vector("indices", indices)
    return TensorType(x.dtype, (None, *x.shape[1:]))


def _stays(rows: int, indices: Array) -> Array:
    stays = np.ones(rows, bool)
    if indices.size:
        require_indices("indices", indices, rows)
        stays[indices] = False
    return stays


@remove_data_blocks.sizing
def _(x: Array, indices: Array) -> TensorType:
    if not indices.size:
        return TensorType.of(x)
    return TensorType(x.dtype, (int(np.count_nonzero(_stays(len(x), indices))), *x.shape[1:]))


@remove_data_blocks.kernel("cpu")
def _(x: Array, indices: Array, out: Array) -> None:
    if indices.size:
        cpu.movement.gather(x, np.flatnonzero(_stays(len(x), indices)), out, 0)
    else:
        cpu.elementwise.copy(x, out)


@remove_data_blocks.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor]) -> Gradients:
    x, indices = inputs
    if 0 in indices.shape:
        return grad, None
    return SparseGradient(remove_data_blocks(ops.arange_like(x), indices), grad), None


@op(arrays("n", dtype=NUMBERS, nonfinite=True))
def find_duplicate_elements(x: Array) -> Array:
    """The positions of the numbers or strings that equal an earlier one. NaN equals nothing, and -0.0 equals 0.0.

    >>> ops.find_duplicate_elements(np.int32([3, 1, 3, 3, 1, 2]))
    array([2, 3, 4])
    """
    firsts: dict[Any, int] = {}
    return np.array([at for at, value in enumerate(x.tolist()) if firsts.setdefault(value, at) != at], np.int64)


find_duplicate_elements.also(strings("n", width=11))


@find_duplicate_elements.shape
def _(x: TensorType) -> TensorType:
    if x.dtype.kind not in "SU":
        require_number("x", x)
    require_rank("x", x, 1)
    return TensorType("int64", [None])


# It returns its result, because to size the output first would be to do the search twice.
find_duplicate_elements.kernel("cpu")(lambda x: cpu.sequences.find_duplicate_elements(x))
