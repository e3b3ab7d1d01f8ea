"""Taking part of an axis, turning one round, and extending one."""

# mypy: disable-error-code=has-type
from __future__ import annotations

import builtins
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import axis, choice, floats, number
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    allocatable,
    axes_of,
    axis_of,
    one_of,
    replaced,
    require_data,
    require_float,
    require_kind,
    require_shape,
    whole,
    wholes,
)
from oplab.ops.shapes import data, require_storable
from oplab.types import TensorType

__all__ = ["flip", "pad", "slice"]


def _index(rank: int, start: Any, stop: Any, step: int, axis: int) -> tuple[builtins.slice, ...]:
    return (*[np.s_[:]] * (axis % rank), np.s_[start:stop:step])


@op(
    data("n ..."),
    attrs={"start": choice(None, 1, -2, 9), "stop": choice(None, -1, 3), "step": choice(1, 2, -1, -3), "axis": axis()},
)
def slice(x: Array, start: int | None = None, stop: int | None = None, step: int = 1, axis: int = 0) -> Array:
    """`x[start:stop:step]` along an axis, by Python's rules.

    >>> ops.slice(np.arange(5), 1, -1)
    array([1, 2, 3])
    """
    return x[_index(x.ndim, start, stop, step, axis)].copy()


@slice.shape
def _sliced(x: TensorType, start: Any, stop: Any, step: Any, axis: Any) -> TensorType:
    require_data("x", x)
    axis = axis_of(axis, x.ndim)
    start, stop = (None if end is None else whole(name, end) for name, end in (("start", start), ("stop", stop)))
    if not whole("step", step):
        raise InputError("step is 0; pass 1 for every element, or a negative step to go backwards")
    size = x.shape[axis]
    return TensorType(x.dtype, replaced(x.shape, axis, size and len(range(size)[start : stop : int(step)])))


slice.kernel("cpu")(lambda x, out, **where: cpu.elementwise.copy(x[_index(x.ndim, **where)], out))
slice.gradient(lambda grad, out, inputs, **where: (unslice(grad, inputs[0], **where),))


@op(
    floats("half ...", dtype=FLOATS),
    floats("n ...", dtype=FLOATS),
    attrs={"step": choice(2, -2)},
    sizes={"half": lambda n: (n + 1) // 2},
)
def unslice(
    x: Array, like: Array, start: int | None = None, stop: int | None = None, step: int = 1, axis: int = 0
) -> Array:
    """Zeros in the shape of `like`, with `x` as one slice of them: the transpose of `slice`."""
    out = np.zeros_like(x, shape=like.shape, order="C")
    out[_index(x.ndim, start, stop, step, axis)] = x
    return out


@unslice.shape
def _(x: TensorType, like: TensorType, **where: Any) -> TensorType:
    require_float("x", x)
    require_shape("x", x, _sliced(like, **where).shape, "as that slice of like is")
    return TensorType(x.dtype, like.shape)


@unslice.kernel("cpu")
def _(x: Array, like: Array, out: Array, **where: Any) -> None:
    out.fill(0)
    cpu.elementwise.copy(x, out[_index(x.ndim, **where)])


unslice.gradient(lambda grad, out, inputs, **where: (slice(grad, **where), None))


@op(data("n ..."), attrs={"axis": axis()})
def flip(x: Array, axis: int | tuple[int, ...] | None = None) -> Array:
    """`x` in reverse order along these axes, or along all.

    >>> ops.flip(np.arange(3))
    array([2, 1, 0])
    """
    return np.copy(np.flip(x, axis))


flip.also(data("..."))


@flip.shape
def _(x: TensorType, axis: Any) -> TensorType:
    require_data("x", x)
    axes_of(axis, x.ndim)
    return x


flip.kernel("cpu")(lambda x, out, axis: cpu.elementwise.copy(np.flip(x, axes_of(axis, x.ndim)), out))
flip.gradient(lambda grad, out, inputs, axis: (flip(grad, axis),))

_MODES = ("constant", "edge", "reflect", "wrap")


def _margins(pad_width: Any, rank: int) -> list[tuple[int, int]]:
    """How much goes before and after each axis."""
    nested = isinstance(pad_width, list | tuple | np.ndarray) and np.ndim(np.asarray(pad_width, object)) == 2
    pairs = [wholes("pad_width", pair, 0) for pair in (pad_width if nested else [pad_width])]
    if len(pairs) not in (1, rank) or any(len(pair) not in (1, 2) for pair in pairs):
        raise InputError(f"pad_width is {pad_width!r}; pass a number, (before, after), or {rank} such pairs")
    return [(pair[0], pair[-1]) for pair in pairs * (rank if len(pairs) == 1 else 1)]


@op(
    data("*dims", rank=range(1, 4)),
    attrs={
        "pad_width": choice(1, (0, 3), lambda dims: tuple((at, 2 - at) for at in range(len(dims)))),
        "mode": choice(*_MODES),
        "constant_values": number(0, 1),
    },
)
def pad(x: Array, pad_width: Any, mode: str = "constant", constant_values: float = 0) -> Array:
    """`x` extended along its axes, as in NumPy, in the mode `"constant"`, `"edge"`, `"reflect"` or `"wrap"`.

    `pad_width` is a number, a pair `(before, after)`, or a pair for each axis, first axis first (unlike PyTorch).

    >>> ops.pad(np.int32([1, 2, 3]), (2, 1), "reflect")
    array([3, 2, 1, 2, 3, 2], dtype=int32)
    """
    return np.pad(x, pad_width, mode, **{"constant_values": constant_values} if mode == "constant" else {})  # type: ignore[call-overload]


def _resized(x: TensorType, pad_width: Any, mode: Any, direction: int) -> TensorType:
    require_kind("x", x, "float", "integer", "boolean")
    one_of("mode", mode, _MODES)
    shape: list[int | None] = []
    for size, margins in zip(x.shape, _margins(pad_width, x.ndim), strict=True):
        shape.append(None if size is None else size + direction * sum(margins))
        if size is not None and (inner := min(size, shape[-1] or 0)) < (mode != "constant" and any(margins)):
            raise InputError(f"an axis would have {inner} elements inside its padding, too few for mode {mode!r}")
    return allocatable(x.dtype, tuple(shape))


@pad.shape
def _(x: TensorType, pad_width: Any, mode: Any, constant_values: Any) -> TensorType:
    require_storable("constant_values", constant_values, x.dtype)
    return _resized(x, pad_width, mode, 1)


@pad.kernel("cpu")
def _(x: Array, out: Array, pad_width: Any, mode: str, constant_values: float) -> None:
    cpu.margins.pad(x, out, _margins(pad_width, x.ndim), mode, constant_values)


pad.gradient(lambda grad, out, inputs, pad_width, mode: (unpad(grad, pad_width, mode),))


@op(
    floats("n m", dtype=FLOATS, sizes={"n": range(4, 70), "m": range(4, 70)}),
    attrs={"pad_width": choice(1, (0, 3)), "mode": choice(*_MODES)},
)
def unpad(x: Array, pad_width: Any, mode: str = "constant") -> Array:
    """`x` without its margins, each element of which is added to the one that it copied: the transpose of `pad`."""
    for position, (before, after) in enumerate(_margins(pad_width, x.ndim)):
        x, size = np.moveaxis(x, position, 0), x.shape[position] - before - after
        inner = x[before : before + size].copy()
        if mode != "constant":
            inner.fill(0)
            np.add.at(inner, np.pad(np.arange(size), (before, after), mode), x)  # type: ignore[call-overload]
        x = np.moveaxis(inner, 0, position)
    return x


@unpad.shape
def _(x: TensorType, pad_width: Any, mode: Any) -> TensorType:
    require_float("x", x)
    return _resized(x, pad_width, mode, -1)


@unpad.kernel("cpu")
def _(x: Array, out: Array, pad_width: Any, mode: str) -> None:
    cpu.margins.unpad(x, out, _margins(pad_width, x.ndim), mode)


@unpad.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor], pad_width: Any, mode: str) -> Gradients:
    return (pad(grad, pad_width, mode),)
