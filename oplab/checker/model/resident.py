"""A large float array that stays where it is, on its device or in its tensor."""

from __future__ import annotations

import math
import os
import tempfile
import weakref
from collections.abc import Callable
from functools import cached_property, partial
from typing import Any

import numpy as np

from oplab.layout import Layout, pieces


class Resident:
    """`values` are its backend's array, in any layout. `layout` is the one that the kernel is to get."""

    def __init__(
        self, backend: Any, shape: tuple[int, ...], dtype: np.dtype, layout: Layout, make: Callable[[], Any] | None
    ) -> None:
        self.backend, self.shape, self.dtype, self.layout, self._make = backend, shape, dtype, layout, make
        self.ndim, self.size, self.itemsize = len(shape), math.prod(shape), dtype.itemsize

    @classmethod
    def of(cls, backend: Any, values: Any) -> Resident:
        result = cls(backend, tuple(values.shape), backend.dtype_of(values), backend.layout_of(values), None)
        result.values = values
        return result

    @cached_property
    def values(self) -> Any:
        assert self._make
        return self._make()

    @property
    def model(self) -> np.ndarray:
        """An array with its dtype and layout, whose elements must never be read."""
        strides = [stride * self.dtype.itemsize for stride in self.layout.strides]
        start = np.empty(self.layout.offset + 1, self.dtype)[self.layout.offset :]
        return np.lib.stride_tricks.as_strided(start, self.shape, strides, writeable=False)

    def corner(self, shape: tuple[int, ...]) -> np.ndarray:
        """Its first elements along each axis, on the host."""
        return np.array(self.backend.fetch(self.values[tuple(map(slice, shape))]))

    def sample(self, count: int) -> np.ndarray:
        """About so many elements, in whole rows if those are shorter."""
        index = next(pieces(self.shape, count))
        return np.array(self.backend.fetch(self.values[index]))

    def on_host(self) -> np.ndarray:
        values = self.backend.fetch(self.values)
        return values if values is self.values and Layout.of(values) == self.layout else self.layout.place(values)

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle would be copied several times on its way to a worker, so given values go by a file."""
        make = self._make or partial(_read, self.backend, self._file, self.shape, self.dtype)
        return Resident, (self.backend, self.shape, self.dtype, self.layout, make)

    @cached_property
    def _file(self) -> str:
        descriptor, path = tempfile.mkstemp(prefix="oplab-array-")
        weakref.finalize(self, _remove, path, os.getpid())
        with open(descriptor, "wb") as file:
            for index in pieces(self.shape, self.backend.chunk):
                file.write(np.ascontiguousarray(self.backend.fetch(self.values[index])).view(np.uint8).data)
        return path


def model_of(array: Any) -> np.ndarray:
    """For a caller that asks only about an array's layout."""
    return array.model if isinstance(array, Resident) else array


def _read(backend: Any, path: str, shape: tuple[int, ...], dtype: np.dtype) -> Any:
    return backend.native(np.asarray(np.memmap(path, np.uint8, "c")).view(dtype).reshape(shape))


def _remove(path: str, owner: int) -> None:
    if os.getpid() == owner:
        os.remove(path)
