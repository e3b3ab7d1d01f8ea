"""NumPy's larger functions, written out in smaller ones, so that they allow what their formulas allow.

One that returns `NotImplemented` for its arguments runs as a single opaque step.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple


def _reduction(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None, **options: ufunc.reduce(a, axis, dtype, **options)


def _running(ufunc: np.ufunc) -> Callable[..., Any]:
    return lambda a, axis=None, dtype=None: ufunc.accumulate(a.ravel() if axis is None else a, axis or 0, dtype)


def _count(a: Any, axis: Any) -> int:
    return int(a.size if axis is None else math.prod(a.shape[each] for each in normalize_axis_tuple(axis, a.ndim)))


def _mean(a: Any, axis: Any = None, dtype: Any = None, *, keepdims: bool = False) -> Any:
    return np.sum(a, axis, dtype=dtype, keepdims=keepdims) / _count(a, axis)


def _variance(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    squares = np.square(abs(a - _mean(a, axis, dtype, keepdims=True)))
    return np.sum(squares, axis, keepdims=keepdims) / max(_count(a, axis) - ddof, 0)


def _deviation(a: Any, axis: Any = None, dtype: Any = None, *, ddof: float = 0, keepdims: bool = False) -> Any:
    return np.sqrt(_variance(a, axis, dtype, ddof=ddof, keepdims=keepdims))


def _clip(a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None) -> Any:
    low, high = a_min if min is None else min, a_max if max is None else max
    a = a if low is None else np.maximum(a, low)
    return a.copy() if high is None else np.minimum(a, high)


def _round(a: Any, decimals: int = 0) -> Any:
    return np.rint(a * 10.0**decimals) / 10.0**decimals if decimals else np.rint(a)


def _difference(a: Any, n: int = 1, axis: int = -1) -> Any:
    a = np.moveaxis(a, axis, 0)
    for _ in range(n):
        a = a[1:] - a[:-1]
    return np.moveaxis(a, 0, axis)


def _norm(x: Any, ord: Any = None, axis: Any = None, keepdims: bool = False) -> Any:
    is_vector = x.ndim == 1 or isinstance(axis, int)
    if ord in (None, "fro") or (ord == 2 and is_vector):
        return np.sqrt(np.sum(np.square(abs(x)), axis, keepdims=keepdims))
    return np.sum(abs(x), axis, keepdims=keepdims) if ord == 1 and is_vector else NotImplemented


def _tensordot(a: Any, b: Any, axes: Any = 2) -> Any:
    left, right = (range(-axes, 0), range(axes)) if isinstance(axes, int) else axes
    left, right = normalize_axis_tuple(left, np.ndim(a)), normalize_axis_tuple(right, np.ndim(b))
    a, b = np.moveaxis(a, left, range(-len(left), 0)), np.moveaxis(b, right, range(len(right)))
    rows, inner, columns = a.shape[: a.ndim - len(left)], math.prod(b.shape[: len(right)]), b.shape[len(right) :]
    return (a.reshape(math.prod(rows), inner) @ b.reshape(inner, math.prod(columns))).reshape(rows + columns)


def _dot(a: Any, b: Any) -> Any:
    return a * b if not (np.ndim(a) and np.ndim(b)) else _tensordot(a, b, (-1, -min(np.ndim(b), 2)))


def _polynomial(p: Any, x: Any) -> Any:
    total = np.zeros_like(x)
    for coefficient in p:
        total = total * x + coefficient
    return total


def _cross(a: Any, b: Any) -> Any:
    return np.roll(a, -1, -1) * np.roll(b, 1, -1) - np.roll(a, 1, -1) * np.roll(b, -1, -1)


COMPOSITES: dict[Any, Callable[..., Any]] = {
    np.sum: _reduction(np.add),
    np.prod: _reduction(np.multiply),
    **dict.fromkeys((np.max, np.amax), _reduction(np.maximum)),
    **dict.fromkeys((np.min, np.amin), _reduction(np.minimum)),
    np.cumsum: _running(np.add),
    np.cumprod: _running(np.multiply),
    np.mean: _mean,
    np.var: _variance,
    np.std: _deviation,
    np.clip: _clip,
    **dict.fromkeys((np.round, np.around), _round),
    np.diff: _difference,
    np.linalg.norm: _norm,
    np.tensordot: _tensordot,
    np.dot: _dot,
    np.outer: lambda a, b: np.ravel(a)[:, None] * np.ravel(b),
    np.polyval: _polynomial,
    np.cross: _cross,
    np.astype: lambda x, dtype, copy=True: x.astype(dtype),
    np.real: lambda x: NotImplemented if x.dtype.kind == "c" else x,
}
