"""The named memory layouts, and how a layout carries over to an array of another shape."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from oplab.errors import DefinitionError
from oplab.layout import Layout


def with_strides(values: np.ndarray, strides: Sequence[int], offset: int = 0) -> np.ndarray:
    """A copy of `values` with these strides, starting `offset` past an aligned address. Both count elements.

    >>> with_strides(np.float32([1, 2, 3]), (-2,)).strides
    (-8,)
    """
    values = np.asarray(values)
    if len(strides) != values.ndim:
        raise DefinitionError(f"with_strides: shape {values.shape} needs {values.ndim} strides, got {tuple(strides)}")
    return Layout(tuple(strides), offset).place(values)


def _layout(shape: tuple[int, ...], order: Sequence[int], steps: Sequence[int], offset: int = 0) -> Layout:
    """Axes in `order` from the slowest to the fastest; a step is 1, 2 to leave gaps, negative to reverse, or 0."""
    strides, extent = [0] * len(shape), 1
    for axis in reversed(order):
        strides[axis] = extent * steps[axis]
        extent *= max(shape[axis] * abs(steps[axis]), 1)
    return Layout(tuple(strides), offset)


def arrange(values: np.ndarray, name: str, variant: int = 0) -> np.ndarray:
    """`values` in a named layout. `variant` picks the axis. Broadcasting repeats one slice along it."""
    if name == "C" or not values.ndim or not values.size:
        return np.asarray(values, order="C")
    return named_layout(values.shape, name, variant).place(values)


def named_layout(shape: tuple[int, ...], name: str, variant: int = 0) -> Layout:
    rank = len(shape)
    order, steps, axis = list(range(rank)), [1] * rank, (rank - 1 - variant) % rank
    if name == "F":
        order.reverse()
    elif name == "transposed":
        order[axis - 1], order[axis] = order[axis], order[axis - 1]
    elif name == "broadcast" and variant % 3 == 2:
        steps = [0] * rank
    elif name not in ("C", "offset"):
        steps[axis] = {"strided": 2, "reversed": -1, "broadcast": 0}[name]
    return _layout(shape, order, steps, offset=int(name == "offset"))


def _steps(array: np.ndarray) -> tuple[list[int], list[int]]:
    strides = Layout.of(array).strides
    order = sorted(range(array.ndim), key=lambda axis: (-abs(strides[axis]), array.shape[axis] == 1))
    steps, extent = [1] * array.ndim, 1
    for axis in reversed(order):
        if array.shape[axis] > 1:
            steps[axis] = int(np.sign(strides[axis])) * (2 if abs(strides[axis]) > extent else 1)
            extent = max(extent, abs(strides[axis]) * array.shape[axis])
    return order, steps


def arrange_like(values: np.ndarray, model: np.ndarray) -> np.ndarray:
    """`values`, in the dtype of `model` and laid out in its manner."""
    values = np.asarray(values, model.dtype)
    if values.ndim != model.ndim or layout_name(model) == "C":
        return np.asarray(values, order="C")
    return _layout(values.shape, *_steps(model), Layout.of(model).offset).place(values)


def layout_name(array: np.ndarray) -> str:
    if array.flags.c_contiguous:
        return "offset" if Layout.of(array).offset else "C"
    if array.flags.f_contiguous:
        return "F"
    _, steps = _steps(array)
    if 0 in steps:
        return "broadcast"
    return "reversed" if min(steps) < 0 else "strided" if max(steps) > 1 else "transposed"
