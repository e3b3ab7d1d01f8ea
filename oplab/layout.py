"""Where an array's elements lie in memory, so that a copy can keep it."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

ALIGNMENT = 16
"""Bytes. Fresh arrays start on such a boundary, so a kernel may come to rely on it."""


@dataclass(frozen=True)
class Layout:
    """Strides, and how far past an aligned address the first element lies. Both count elements, not bytes."""

    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def of(cls, array: np.ndarray) -> Layout:
        width = array.itemsize
        if not array.size or not width or any(stride % width for stride in array.strides):
            return cls.contiguous(array.shape)
        offset = 0 if ALIGNMENT % width else array.ctypes.data % ALIGNMENT // width
        return cls(tuple(stride // width for stride in array.strides), offset)

    @classmethod
    def contiguous(cls, shape: tuple[int, ...]) -> Layout:
        return cls(tuple(math.prod(max(size, 1) for size in shape[axis + 1 :]) for axis in range(len(shape))))

    def span(self, shape: tuple[int, ...]) -> int:
        """The number of elements from the lowest address to the highest."""
        return 0 if 0 in shape else 1 + sum(abs(s) * (n - 1) for s, n in zip(self.strides, shape, strict=True))

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, margin: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """An uninitialised array in this layout, and the flat buffer that holds it with `margin` elements each side."""
        width = dtype.itemsize
        below = 0 if 0 in shape else sum(-s * (n - 1) for s, n in zip(self.strides, shape, strict=True) if s < 0)
        per_block = 1 if ALIGNMENT % width else ALIGNMENT // width
        first = margin + below
        first += (self.offset - first) % per_block
        buffer = np.empty(first - below + self.span(shape) + margin, dtype)
        strides = tuple(stride * width for stride in self.strides)
        return np.ndarray(shape, dtype, buffer.view(np.uint8), first * width, strides), buffer

    def place(self, values: np.ndarray) -> np.ndarray:
        """A copy of `values` in this layout. Along a stride of 0, the values must be equal."""
        array, buffer = self.allocate(values.shape, values.dtype)
        buffer.view(np.uint8).fill(0)
        array[...] = values
        return array


def owner_of(array: np.ndarray) -> np.ndarray:
    """The array that `array` is a view of, or else itself."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return array
