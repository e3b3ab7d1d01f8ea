"""NumPy's stack family. Each member raises its arrays to a least rank, and then concatenates them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.inputs import choice, floats, lists
from oplab.operators import Operator, op
from oplab.operators.registry import ops
from oplab.ops.joining import joined_shape, require_joinable
from oplab.ops.rules import FLOATS, Array, Gradients, Tensor, one_of, require_data, require_shape
from oplab.ops.shapes import data
from oplab.types import Shape, TensorType

__all__ = ["column_stack", "dstack", "hstack", "row_stack", "vstack"]

_AS_ROWS = (0, lambda shape: (1, 1, *shape)[-2:] if len(shape) < 2 else shape)
_STACKINGS: dict[str, tuple[int, Callable[[Shape], Shape]]] = {
    "hstack": (1, lambda shape: shape or (1,)),
    "vstack": _AS_ROWS,
    "row_stack": _AS_ROWS,
    "column_stack": (1, lambda shape: (*shape, 1, 1)[:2] if len(shape) < 2 else shape),
    "dstack": (2, lambda shape: (1, *shape, 1, 1)[:3] if len(shape) < 2 else (*shape, 1)[: max(len(shape), 3)]),
}
"""The axis that each joins along (or the last, if there is no such axis), and the shape that an array joins as."""


def _stacked(stacking: str, arrays: Sequence[Any], name: str = "arrays") -> tuple[Shape, int]:
    """The result's shape, and the axis along which the arrays lie in it."""
    axis, raised = _STACKINGS[stacking]
    shapes = [raised(x.shape) for x in arrays]
    axis = min(axis, len(shapes[0]) - 1)
    return joined_shape(shapes, axis, name), axis


def _stacking(usual: str, *others: str) -> Callable[[Callable[..., Any]], Operator]:
    """Makes a member of the family. It is described by the dims of its `usual` arrays, and by `others` of low rank."""

    def define(definition: Callable[..., Any]) -> Operator:
        operator = op(lists(data(usual)))(definition)
        name = operator.name
        for dims in others:
            operator.also(lists(data(dims)))

        @operator.shape
        def _(arrays: list[TensorType]) -> TensorType:
            require_joinable(arrays)
            return TensorType(arrays[0].dtype, _stacked(name, arrays)[0])

        @operator.kernel("cpu")
        def _(arrays: list[Array], out: Array) -> None:
            cpu.joining.concatenate(arrays, out, min(_STACKINGS[name][0], out.ndim - 1))

        operator.gradient(lambda grad, out, inputs: (unstack_like(grad, inputs[0], name),))
        return operator

    return define


@_stacking("n _ ...", "_", "")
def hstack(arrays: list[Array]) -> Array:
    """The arrays joined along axis 1, or end to end if they are vectors or scalars.

    >>> ops.hstack([np.int32(1), np.int32([2, 3])])
    array([1, 2, 3], dtype=int32)
    """
    return np.hstack(arrays)


@_stacking("_ n ...", "n", "")
def vstack(arrays: list[Array]) -> Array:
    """The arrays joined along axis 0. A vector counts as one row.

    >>> ops.vstack([np.int32([1, 2]), np.int32([[3, 4]])])
    array([[1, 2],
           [3, 4]], dtype=int32)
    """
    return np.vstack(arrays)


@_stacking("_ n ...", "n", "")
def row_stack(arrays: list[Array]) -> Array:
    """Another name for `vstack`.

    >>> ops.row_stack([np.int32([1, 2]), np.int32([3, 4])]).shape
    (2, 2)
    """
    return np.vstack(arrays)


@_stacking("n _ ...", "n", "")
def column_stack(arrays: list[Array]) -> Array:
    """The arrays joined along axis 1. A vector counts as one column.

    >>> ops.column_stack([np.int32([1, 2]), np.int32([[3], [4]])])
    array([[1, 3],
           [2, 4]], dtype=int32)
    """
    return np.column_stack(arrays)


@_stacking("n m _ ...", "n m", "n", "")
def dstack(arrays: list[Array]) -> Array:
    """The arrays joined along axis 2. A matrix counts as `[n, m, 1]`, and a vector as `[1, n, 1]`.

    >>> ops.dstack([np.int32([1, 2]), np.int32([3, 4])])
    array([[[1, 3],
            [2, 4]]], dtype=int32)
    """
    return np.dstack(arrays)


@op(
    floats("2 n", dtype=FLOATS),
    lists(floats("n", dtype=FLOATS), count=2),
    attrs={"stacking": choice("vstack", "row_stack")},
)
def unstack_like(x: Array, like: list[Array], stacking: str) -> list[Array]:
    """`x` cut into the shapes of `like`, whose values are not read: the inverse of the operator named `stacking`."""
    axis = _stacked(stacking, like)[1]
    ends = np.cumsum([_STACKINGS[stacking][1](part.shape)[axis] for part in like])
    return [piece.reshape(part.shape) for piece, part in zip(np.split(x, ends[:-1], axis), like, strict=True)]


unstack_like.also(floats("n m 3"), lists(floats("n m"), count=3), attrs={"stacking": "dstack"})


@unstack_like.shape
def _(x: TensorType, like: list[TensorType], stacking: Any) -> list[TensorType]:
    require_data("x", x)
    require_joinable(like, "like")
    shape, _ = _stacked(one_of("stacking", stacking, _STACKINGS), like, "like")
    require_shape("x", x, shape, f"as {stacking}(like) is")
    return [TensorType(x.dtype, part.shape) for part in like]


@unstack_like.kernel("cpu")
def _(x: Array, like: list[Array], parts: list[Array], stacking: str) -> None:
    cpu.joining.split(x, parts, min(_STACKINGS[stacking][0], x.ndim - 1))


@unstack_like.gradient
def _(grad: list[Tensor], out: list[Tensor], inputs: tuple[Any, ...], stacking: str) -> Gradients:
    return getattr(ops, stacking)(list(grad)), [None] * len(grad)
