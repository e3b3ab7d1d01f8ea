"""What the families share: the dtypes that they are described with, and the tests that shape rules are made of."""

from __future__ import annotations

import math
from collections.abc import Iterable
from numbers import Real
from typing import Any

import numpy as np

from oplab.errors import DTypeError, InputError
from oplab.types import FLOAT_DTYPES, Shape, TensorType, format_shape, kind_of, shapes_agree, sizes_agree

Array = np.ndarray
Tensor = Any
"""An array or a traced value."""
Gradients = tuple[Any, ...]

FLOATS = FLOAT_DTYPES
INTEGERS = (np.dtype("int64"), np.dtype("int32"))
NUMBERS = FLOATS + INTEGERS
DATA = (*NUMBERS, np.dtype("bool"))

_MAX_RANK = 32
_MAX_BYTES = 2**56


def require_kind(name: str, x: TensorType, *kinds: str) -> None:
    if kind_of(x.dtype) not in kinds or not x.dtype.isnative:
        raise DTypeError(f"{name} is {x.dtype}; pass an array of {' or '.join(kinds)} dtype")


def require_float(name: str, x: TensorType) -> None:
    require_kind(name, x, "float")


def require_number(name: str, x: TensorType) -> None:
    require_kind(name, x, "float", "integer")


def require_data(name: str, x: TensorType) -> None:
    """For operators that only move elements, which may be anything that is stored in the array itself."""
    if x.dtype.kind not in "SU":
        require_kind(name, x, "float", "integer", "boolean", "string")


def require_same_dtype(**tensors: TensorType | None) -> None:
    (first_name, first), *others = [(name, x) for name, x in tensors.items() if x is not None]
    for name, x in others:
        if x.dtype != first.dtype:
            raise DTypeError(f"{name} is {x.dtype}, but {first_name} is {first.dtype}; cast one to the other")


def require_rank(name: str, x: TensorType, rank: int, *, or_more: bool = False) -> None:
    if x.ndim < rank or (x.ndim > rank and not or_more):
        wanted = f"{'at least ' if or_more else ''}{rank} ax{'i' if rank == 1 else 'e'}s"
        raise InputError(f"{name} has shape {format_shape(x.shape)}; pass an array with {wanted}")


def require_shape(name: str, x: TensorType, shape: Shape, reason: str) -> None:
    if not shapes_agree(x.shape, shape):
        raise InputError(f"{name} has shape {format_shape(x.shape)}; it must be {format_shape(shape)}, {reason}")


def require_vector(name: str, x: TensorType) -> None:
    """For lengths, and other lists of positions."""
    require_kind(name, x, "integer")
    require_rank(name, x, 1)


def whole(name: str, value: Any, least: int | None = None) -> int:
    if not isinstance(value, int | np.integer) or isinstance(value, bool) or not -(2**63) < value < 2**63:
        raise InputError(f"{name} is {value!r}; pass a whole number that fits 64 bits")
    if least is not None and value < least:
        raise InputError(f"{name} is {value}; pass {least} or more")
    return int(value)


def wholes(name: str, value: Any, least: int | None = None) -> tuple[int, ...]:
    """One whole number or a sequence of them, as a tuple."""
    if isinstance(value, list | tuple | range) or (isinstance(value, np.ndarray) and value.ndim):
        return tuple(whole(f"{name}[{position}]", entry, least) for position, entry in enumerate(value))
    return (whole(name, value, least),)


def real(name: str, value: Any, low: float = -math.inf, high: float = math.inf) -> float:
    if not isinstance(value, Real) or not low <= value <= high:  # type: ignore[operator]
        limits = "" if (low, high) == (-math.inf, math.inf) else f" in [{low}, {high}]"
        raise InputError(f"{name} is {value!r}; pass a number{limits}")
    return float(whole(name, value) if type(value) is int else value)


def flag(name: str, value: Any) -> bool:
    if not isinstance(value, int | np.integer | np.bool_) or value not in (0, 1):
        raise InputError(f"{name} is {value!r}; pass True or False")
    return bool(value)


def one_of(name: str, value: Any, options: Iterable[str]) -> str:
    if not isinstance(value, str) or value not in options:
        raise InputError(f"{name} is {value!r}; pass {' or '.join(map(repr, options))}")
    return value


def axis_of(axis: Any, rank: int, name: str = "axis") -> int:
    """`axis`, counted from the front."""
    if not -rank <= whole(name, axis) < rank:
        fix = f"pass one in [{-rank}, {rank})" if rank else "pass an array with at least 1 axis"
        raise InputError(f"{name} is {axis}, but the rank is {rank}; {fix}")
    return int(axis) % rank


def axes_of(axis: Any, rank: int, name: str = "axis") -> tuple[int, ...]:
    """One axis, several, or all of them for `None`: counted from the front, and ascending."""
    if axis is None:
        return tuple(range(rank))
    if type(axis) is int:
        return (axis_of(axis, rank, name),)
    axes = sorted(axis_of(each, rank, name) for each in wholes(name, axis))
    if len(set(axes)) < len(axes):
        raise InputError(f"{name} is {axis!r}, which names an axis twice; name each once")
    return tuple(axes)


def broadcast(**shapes: Shape) -> Shape:
    """The shape that all of these broadcast to."""
    result: Shape = ()
    for shape in shapes.values():
        if shape == result or not result:
            result = shape
            continue
        rank = max(len(shape), len(result))
        pairs = list(zip((1,) * (rank - len(result)) + result, (1,) * (rank - len(shape)) + shape, strict=True))
        if any(a != b and a not in (1, None) and b not in (1, None) for a, b in pairs):
            listed = " and ".join(f"{name} {format_shape(each)}" for name, each in shapes.items())
            raise InputError(f"{listed} do not broadcast; from the last axis back, sizes must be equal or 1")
        result = tuple(b if a == 1 or (a is None and b != 1) else a for a, b in pairs)
    return result


def require_broadcasts(name: str, shape: Shape, target: Shape) -> None:
    pairs = zip(shape[::-1], target[::-1], strict=False)
    if len(shape) > len(target) or not all(size == 1 or sizes_agree(size, wanted) for size, wanted in pairs):
        raise InputError(
            f"{name} has shape {format_shape(shape)}, which does not broadcast to {format_shape(target)}; "
            "from the last axis back, each size must be the same or 1"
        )


def product(sizes: Iterable[int | None]) -> int | None:
    return TensorType(bool, tuple(sizes)).size


def total(sizes: Iterable[int | None]) -> int | None:
    sizes = list(sizes)
    return None if None in sizes else sum(sizes)  # type: ignore[arg-type]


def replaced(shape: Shape, axis: int, *sizes: int | None) -> Shape:
    """`shape`, with `sizes` in place of one axis."""
    return (*shape[:axis], *sizes, *shape[axis + 1 :])


def allocatable(dtype: np.dtype, shape: Shape) -> TensorType:
    """The type of an output whose shape comes from attributes or data, and so might be absurd."""
    if len(shape) > _MAX_RANK or math.prod(size or 1 for size in shape) * dtype.itemsize > _MAX_BYTES:
        raise InputError(f"the result would have shape {format_shape(shape)}, which is too large; ask for less")
    return TensorType(dtype, shape)
