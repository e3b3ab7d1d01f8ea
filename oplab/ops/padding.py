"""Padding around segments: `lengths` cuts the rows of `x` into consecutive segments, or they are all one."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab import inputs as described
from oplab.errors import InputError
from oplab.inputs import arrays, choice, number, optional
from oplab.inputs.matching import require_lengths
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    NUMBERS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    require_data,
    require_number,
    require_rank,
    require_same_dtype,
    require_shape,
    require_vector,
    whole,
)
from oplab.ops.shapes import data
from oplab.types import TensorType

__all__ = ["add_padding", "gather_padding", "remove_padding"]

_WIDTHS = {"padding_width": number(0, 3), "end_padding_width": choice(None, 0, 1, 2)}
_LENGTH_DTYPES = ("int32", "int64")


def _widths(padding_width: Any, end_padding_width: Any) -> tuple[int, int]:
    before = whole("padding_width", padding_width, 0)
    return before, before if end_padding_width is None else whole("end_padding_width", end_padding_width, 0)


_PADDED_LENGTHS = described.lengths(
    "segments",
    total="n",
    dtype=_LENGTH_DTYPES,
    least=lambda padding_width, end_padding_width: sum(_widths(padding_width, end_padding_width)),
)


def _or_one_segment(x: Array, lengths: Array | None) -> Array:
    return np.array([len(x)], np.int32 if len(x) < 2**31 else np.int64) if lengths is None else lengths


def _segments(x: Array, lengths: Array | None) -> list[Array]:
    lengths = _or_one_segment(x, lengths)
    return [x[end - length : end] for end, length in zip(np.cumsum(lengths), lengths, strict=True)]


def _resized(x: TensorType, lengths: TensorType | None, growth: int) -> tuple[TensorType, TensorType]:
    """The types of `x` and `lengths` once every segment has grown by `growth` rows."""
    require_data("x", x)
    require_rank("x", x, 1, or_more=True)
    lengths = lengths or TensorType("int32", (1,))
    require_vector("lengths", lengths)
    rows, segments = x.shape[0], lengths.shape[0]
    if rows is None or segments is None:
        return TensorType(x.dtype, (None, *x.shape[1:])), lengths
    if rows + segments * growth < 0:
        raise InputError(
            f"x has {rows} rows, too few for {segments} lengths with {-growth} rows of padding each; "
            "pass the padding_width and end_padding_width that it was padded with"
        )
    return allocatable(x.dtype, (rows + segments * growth, *x.shape[1:])), lengths


def _require_fits(longest: int, lengths: Array | None) -> None:
    dtype = np.dtype("int32") if lengths is None else lengths.dtype
    if longest > np.iinfo(dtype).max:
        raise InputError(f"a segment would have {longest} rows, which {dtype} cannot hold; pass lengths as int64")


@op(
    data("n ..."),
    optional(described.lengths("segments", total="n", dtype=_LENGTH_DTYPES)),
    optional(data("...")),
    optional(data("...")),
    attrs=_WIDTHS,
)
def add_padding(
    x: Array,
    lengths: Array | None = None,
    start_pad: Array | None = None,
    end_pad: Array | None = None,
    padding_width: int = 1,
    end_padding_width: int | None = None,
) -> tuple[Array, Array]:
    """`x` with rows added before and after each segment, and the new lengths.

    A pad is one row. `start_pad` defaults to zeros; `end_pad` and `end_padding_width` default to those of the start.

    >>> ops.add_padding(np.float32([1, 2, 3]), np.int32([1, 2]))
    (array([0., 1., 0., 0., 2., 3., 0.], dtype=float32), array([3, 4], dtype=int32))
    """
    before, after = _widths(padding_width, end_padding_width)
    start, end = _pads(x, start_pad, end_pad)
    head, tail = np.repeat(start[None], before, 0), np.repeat(end[None], after, 0)
    parts = [part for segment in _segments(x, lengths) for part in (head, segment, tail)]
    return np.concatenate([x[:0], *parts]), _or_one_segment(x, lengths) + (before + after)


def _pads(x: Array, start_pad: Array | None, end_pad: Array | None) -> tuple[Array, Array]:
    start = np.zeros(x.shape[1:], x.dtype) if start_pad is None else start_pad
    return start, start if end_pad is None else end_pad


@add_padding.shape
def _(x: TensorType, lengths: Any, start_pad: Any, end_pad: Any, **widths: Any) -> tuple[TensorType, TensorType]:
    types = _resized(x, lengths, sum(_widths(**widths)))
    require_same_dtype(x=x, start_pad=start_pad, end_pad=end_pad)
    for name, pad in (("start_pad", start_pad), ("end_pad", end_pad)):
        if pad is not None:
            require_shape(name, pad, x.shape[1:], "as a row of x is")
    return types


@add_padding.validate
def _(x: Array, lengths: Array | None, *pads: Any, **widths: Any) -> None:
    each = _or_one_segment(x, lengths)
    require_lengths("lengths", each, len(x))
    _require_fits(int(each.max(initial=0)) + sum(_widths(**widths)), lengths)


@add_padding.kernel("cpu")
def _(x: Array, lengths: Any, start_pad: Any, end_pad: Any, out: Array, lengths_out: Array, **widths: Any) -> None:
    before, after = _widths(**widths)
    lengths = _or_one_segment(x, lengths)
    cpu.padding.add_padding(x, lengths, *_pads(x, start_pad, end_pad), out, before, after)
    np.add(lengths, before + after, out=lengths_out)


@add_padding.gradient
def _(grad: Gradients, output: tuple[Tensor, Tensor], inputs: tuple[Tensor, ...], **widths: Any) -> Gradients:
    _, _, start_pad, end_pad = inputs
    by_x, by_start, by_end = remove_padding(grad[0], output[1], **widths)[0], None, None
    if start_pad is not None or end_pad is not None:
        by_start, by_end = gather_padding(grad[0], output[1], **widths)
    if start_pad is not None and end_pad is None:
        by_start, by_end = ops.add(by_start, by_end), None
    return by_x, None, None if start_pad is None else by_start, by_end


@op(data("n ..."), optional(_PADDED_LENGTHS), attrs=_WIDTHS)
def remove_padding(
    x: Array, lengths: Array | None = None, padding_width: int = 1, end_padding_width: int | None = None
) -> tuple[Array, Array]:
    """`x` without the first and last rows of each segment, and the new lengths: the inverse of `add_padding`.

    >>> ops.remove_padding(np.float32([0, 1, 0, 0, 2, 3, 0]), np.int32([3, 4]))
    (array([1., 2., 3.], dtype=float32), array([1, 2], dtype=int32))
    """
    before, after = _widths(padding_width, end_padding_width)
    parts = [segment[before : len(segment) - after] for segment in _segments(x, lengths)]
    return np.concatenate([x[:0], *parts]), _or_one_segment(x, lengths) - (before + after)


@remove_padding.shape
def _(x: TensorType, lengths: TensorType | None, **widths: Any) -> tuple[TensorType, TensorType]:
    return _resized(x, lengths, -sum(_widths(**widths)))


@remove_padding.kernel("cpu")
def _(x: Array, lengths: Array | None, out: Array, lengths_out: Array, **widths: Any) -> None:
    before, after = _widths(**widths)
    lengths = _or_one_segment(x, lengths)
    cpu.padding.remove_padding(x, lengths, out, before, after)
    np.subtract(lengths, before + after, out=lengths_out)


@remove_padding.gradient
def _(grad: Gradients, output: tuple[Tensor, Tensor], inputs: tuple[Tensor, ...], **widths: Any) -> Gradients:
    return add_padding(grad[0], output[1], **widths)[0], None


@op(arrays("n ...", dtype=NUMBERS), optional(_PADDED_LENGTHS), attrs=_WIDTHS)
def gather_padding(
    x: Array, lengths: Array | None = None, padding_width: int = 1, end_padding_width: int | None = None
) -> tuple[Array, Array]:
    """The sum of the rows that pad the starts of the segments, and the sum of those that pad their ends.

    >>> ops.gather_padding(np.float32([[1], [0], [10], [2], [20]]), np.int32([3, 2]))
    (array([3.], dtype=float32), array([30.], dtype=float32))
    """
    before, after = _widths(padding_width, end_padding_width)
    segments = _segments(x, lengths)
    starts = np.concatenate([x[:0], *[segment[:before] for segment in segments]])
    ends = np.concatenate([x[:0], *[segment[len(segment) - after :] for segment in segments]])
    return starts.sum(0, x.dtype), ends.sum(0, x.dtype)


@gather_padding.shape
def _(x: TensorType, lengths: TensorType | None, **widths: Any) -> tuple[TensorType, TensorType]:
    require_number("x", x)
    _resized(x, lengths, -sum(_widths(**widths)))
    return (TensorType(x.dtype, x.shape[1:]),) * 2


@remove_padding.validate
@gather_padding.validate
def _(x: Array, lengths: Array | None, **widths: Any) -> None:
    padding = sum(_widths(**widths))
    require_lengths("lengths", _or_one_segment(x, lengths), len(x), least=padding)
    _require_fits(len(x) if lengths is None else padding, lengths)


@gather_padding.kernel("cpu")
def _(x: Array, lengths: Array | None, start_sum: Array, end_sum: Array, **widths: Any) -> None:
    cpu.padding.gather_padding(x, _or_one_segment(x, lengths), start_sum, end_sum, *_widths(**widths))


@gather_padding.gradient
def _(grad: Gradients, output: Any, inputs: tuple[Tensor, Tensor], **widths: Any) -> Gradients:
    x, lengths = inputs
    return add_padding(*remove_padding(ops.zeros_like(x), lengths, **widths), *grad, **widths)[0], None
