"""Joining arrays along an axis, and cutting them apart."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import choice, lists
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.rules import (
    Array,
    Gradients,
    Tensor,
    allocatable,
    axis_of,
    replaced,
    require_data,
    require_same_dtype,
    require_shape,
    total,
    whole,
    wholes,
)
from oplab.ops.shapes import data
from oplab.types import Shape, TensorType, format_shape, shapes_agree

__all__ = ["concatenate", "split", "split_like", "stack"]

AFTER_LEAD = choice(lambda lead: len(lead), lambda rest: -1 - len(rest))
"""Describes the axis between the groups `*lead` and `*rest`, counted from either end."""
_MAX_SECTIONS = 1 << 20


def require_joinable(arrays: Sequence[TensorType], name: str = "arrays") -> None:
    if not arrays:
        raise InputError(f"{name} is empty; pass at least one array")
    require_data(f"{name}[0]", arrays[0])
    require_same_dtype(**{f"{name}[{position}]": x for position, x in enumerate(arrays)})


def joined_shape(shapes: Sequence[Shape], axis: int, name: str = "arrays") -> Shape:
    common = replaced(shapes[0], axis, None)
    for position, shape in enumerate(shapes):
        if len(shape) != len(common) or not shapes_agree(shape, common):
            raise InputError(
                f"{name}[{position}] joins as {format_shape(shape)}, and {name}[0] as {format_shape(shapes[0])}; "
                f"they must agree on every axis but {axis}"
            )
        common = replaced(tuple(b if a is None else a for a, b in zip(common, shape, strict=True)), axis, None)
    return replaced(common, axis, total(shape[axis] for shape in shapes))


@op(lists(data("*lead _ *rest", rank=range(1, 5))), attrs={"axis": AFTER_LEAD})
def concatenate(arrays: list[Array], axis: int = 0) -> Array:
    """The arrays, which have one dtype, joined along an axis that they already have.

    >>> ops.concatenate([np.int32([1, 2]), np.int32([3])])
    array([1, 2, 3], dtype=int32)
    """
    return np.concatenate(arrays, axis)


@concatenate.shape
def _(arrays: list[TensorType], axis: Any) -> TensorType:
    require_joinable(arrays)
    return TensorType(arrays[0].dtype, joined_shape([x.shape for x in arrays], axis_of(axis, arrays[0].ndim)))


@concatenate.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[list[Tensor]], axis: int) -> Gradients:
    return (split_like(grad, inputs[0], axis),)


@op(lists(data("*lead *rest", rank=range(4))), attrs={"axis": AFTER_LEAD})
def stack(arrays: list[Array], axis: int = 0) -> Array:
    """The arrays, which have one dtype and shape, joined along a new axis.

    >>> ops.stack([np.int32([1, 2]), np.int32([3, 4])], axis=1)
    array([[1, 3],
           [2, 4]], dtype=int32)
    """
    return np.stack(arrays, axis)


@stack.shape
def _(arrays: list[TensorType], axis: Any) -> TensorType:
    require_joinable(arrays)
    axis = axis_of(axis, arrays[0].ndim + 1)
    for position, x in enumerate(arrays):
        require_shape(f"arrays[{position}]", x, arrays[0].shape, "as arrays[0] is")
    return allocatable(arrays[0].dtype, joined_shape([(*x.shape[:axis], 1, *x.shape[axis:]) for x in arrays], axis))


@stack.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[list[Tensor]], axis: int) -> Gradients:
    return ([ops.squeeze(part, axis) for part in split(grad, len(inputs[0]), axis)],)


@concatenate.kernel("cpu")
@stack.kernel("cpu")
def _(arrays: list[Array], out: Array, axis: int) -> None:
    cpu.joining.concatenate(arrays, out, axis)


@op(
    data("*lead n *rest", rank=range(1, 5)),
    attrs={
        "indices_or_sections": choice(
            1, lambda n: (n // 2,), lambda n: (0, n // 3, n), lambda n: 3 if n % 3 == 0 else 1
        ),
        "axis": AFTER_LEAD,
    },
)
def split(x: Array, indices_or_sections: int | tuple[int, ...], axis: int = 0) -> list[Array]:
    """`x` cut, as in NumPy, into a number of equal parts or at ascending positions.

    >>> ops.split(np.arange(5), (1, 3))
    [array([0]), array([1, 2]), array([3, 4])]
    """
    return np.split(x, indices_or_sections, axis)


@split.shape
def _(x: TensorType, indices_or_sections: Any, axis: Any) -> list[TensorType]:
    require_data("x", x)
    axis = axis_of(axis, x.ndim)
    size, sizes = x.shape[axis], list[int | None]()
    if isinstance(indices_or_sections, int | np.integer):
        sections = whole("indices_or_sections", indices_or_sections, 1)
        if (size or 0) % sections or sections > max(size or 0, _MAX_SECTIONS):
            raise InputError(f"an axis of size {size} has no {sections} equal parts; pass the positions to cut at")
        sizes += [None if size is None else size // sections] * sections
    else:
        cuts = (0, *wholes("indices_or_sections", indices_or_sections, 0))
        sizes += [stop - start for start, stop in pairwise(cuts)]
        sizes += [None if size is None else size - cuts[-1]]
        if any((each or 0) < 0 for each in sizes):
            raise InputError(f"indices_or_sections is {list(cuts[1:])}; pass ascending positions up to {size}")
    return [TensorType(x.dtype, replaced(x.shape, axis, each)) for each in sizes]


@split.kernel("cpu")
def _(x: Array, parts: list[Array], axis: int) -> None:
    cpu.joining.split(x, parts, axis)


@op(
    data("*lead n *rest", rank=range(1, 5)),
    lists(data("*lead part *rest"), count=2),
    attrs={"axis": AFTER_LEAD},
    sizes={"n": lambda part: 2 * part},
)
def split_like(x: Array, like: list[Array], axis: int = 0) -> list[Array]:
    """`x` cut into the shapes of `like`, whose values are not read: the inverse of `concatenate`.

    >>> ops.split_like(np.arange(3), [np.empty(1), np.empty(2)])
    [array([0]), array([1, 2])]
    """
    return np.split(x, list(accumulate(part.shape[axis] for part in like[:-1])), axis)


@split_like.shape
def _(x: TensorType, like: list[TensorType], axis: Any) -> list[TensorType]:
    require_data("x", x)
    require_joinable(like, "like")
    whole_shape = joined_shape([part.shape for part in like], axis_of(axis, like[0].ndim), "like")
    require_shape("x", x, whole_shape, "as like is when joined")
    return [TensorType(x.dtype, part.shape) for part in like]


@split_like.kernel("cpu")
def _(x: Array, like: list[Array], parts: list[Array], axis: int) -> None:
    cpu.joining.split(x, parts, axis)


@split.gradient
@split_like.gradient
def _(grad: list[Tensor], out: list[Tensor], inputs: tuple[Any, ...], axis: int) -> Gradients:
    return (concatenate(list(grad), axis), *[[None] * len(like) for like in inputs[1:]])
