"""An array that shows each operation of a NumPy reference to a `Trace`."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

import numpy as np
from numpy.lib.mixins import NDArrayOperatorsMixin

from oplab.types import is_inexact

_VIEWS = frozenset({"reshape", "transpose", "ravel", "flatten", "squeeze", "swapaxes", "copy", "diagonal"})
_FUNCTION_NAMES = """all any argmax argmin argsort clip conj conjugate cumprod cumsum dot max mean min nonzero prod
repeat round searchsorted std sum take trace var"""
_FUNCTIONS = frozenset(_FUNCTION_NAMES.split())


class Trace(Protocol):
    def ufunc(self, ufunc: np.ufunc, method: str, inputs: tuple[Any, ...], options: dict[str, Any]) -> Any: ...

    def function(self, function: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any: ...

    def move(self, function: Any, *arguments: Any, **options: Any) -> Any: ...

    def assign(self, target: Traced, index: Any, source: Any) -> None: ...

    def cast(self, x: Traced, dtype: Any) -> Any: ...

    def lose_sight(self) -> None: ...


class Traced(NDArrayOperatorsMixin):
    """Not a subclass of `ndarray`, from which `np.asarray` would take the values unnoticed.

    On a tape, `data` is complex: each value, and the number of its element. So NumPy itself keeps track of every
    index, view and selection.
    """

    __slots__ = ("data", "dtype", "trace")

    def __init__(self, trace: Trace, data: Any, dtype: np.dtype) -> None:
        self.trace, self.data, self.dtype = trace, data, dtype

    @property
    def is_numbered(self) -> bool:
        return bool(self.data.dtype.kind == "c" and self.dtype.kind != "c")

    @property
    def values(self) -> Any:
        """On a tape a copy, as the reference may overwrite what a derivative needs."""
        return np.array(self.data.real, self.dtype, order="K") if self.is_numbered else self.data

    shape = property(lambda self: self.data.shape)
    ndim = property(lambda self: self.data.ndim)
    size = property(lambda self: self.data.size)
    itemsize = property(lambda self: self.dtype.itemsize)
    T = property(lambda self: self.transpose())
    mT = property(lambda self: self.swapaxes(-1, -2))
    real = property(lambda self: np.real(self))
    imag = property(lambda self: np.imag(self))

    def __array_ufunc__(self, ufunc: np.ufunc, method: str, *inputs: Any, **options: Any) -> Any:
        return self.trace.ufunc(ufunc, method, inputs, options)

    def __array_function__(self, function: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
        return self.trace.function(function, arguments, options)

    def __getattr__(self, name: str) -> Any:
        if name in _VIEWS:
            return partial(self.trace.move, lambda x, *more, **options: getattr(x, name)(*more, **options), self)
        if name in _FUNCTIONS:
            return partial(getattr(np, name), self)
        raise AttributeError(name)

    def astype(self, dtype: Any, **options: Any) -> Any:
        return self.trace.cast(self, dtype)

    def fill(self, value: Any) -> None:
        self[...] = value

    def __getitem__(self, index: Any) -> Any:
        return self.trace.move(lambda x: x[plain(index)], self)

    def __setitem__(self, index: Any, source: Any) -> None:
        self.trace.assign(self, plain(index), source)

    def __len__(self) -> int:
        return len(self.data)

    def __iter__(self) -> Iterator[Any]:
        return (self[row] for row in range(len(self)))

    def __bool__(self) -> bool:
        return bool(self.values)

    def __int__(self) -> int:
        return int(self.values)

    def __index__(self) -> int:
        return int(self.values.__index__())

    # From here on, values leave, and what is done with them goes unseen.

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        if is_inexact(self.dtype):
            self.trace.lose_sight()
        return np.array(self.values, dtype, copy=copy or None)

    def __float__(self) -> float:
        return float(np.asarray(self))

    def item(self, *index: Any) -> Any:
        return np.asarray(self).item(*index)

    def tolist(self) -> Any:
        return np.asarray(self).tolist()


def plain(nested: Any) -> Any:
    """With values in place of traced arrays."""
    if isinstance(nested, Traced):
        return nested.values
    return type(nested)(map(plain, nested)) if type(nested) in (list, tuple) else nested
