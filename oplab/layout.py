"""Where an array's elements lie in memory, so that a copy can keep it."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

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

    def extent(self, shape: tuple[int, ...], width: int, margin: int = 0) -> tuple[int, int, int]:
        """In a flat buffer with `margin` elements each side: the lowest element, the first one, and its length."""
        below = 0 if 0 in shape else sum(-s * (n - 1) for s, n in zip(self.strides, shape, strict=True) if s < 0)
        per_block = 1 if ALIGNMENT % width else ALIGNMENT // width
        first = margin + below
        first += (self.offset - first) % per_block
        return first - below, first, first - below + self.span(shape) + margin

    def allocate(self, shape: tuple[int, ...], dtype: np.dtype, margin: int = 0) -> tuple[np.ndarray, np.ndarray]:
        """An uninitialised array in this layout, and the flat buffer that holds it with `margin` elements each side."""
        width = dtype.itemsize
        _, first, length = self.extent(shape, width, margin)
        buffer = np.empty(length, dtype)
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


def block_of(array: np.ndarray) -> tuple[np.ndarray, int]:
    """The flat, writable block that holds the array, and where its first element is. If it has none, a copy's."""
    owner, width = owner_of(array), array.itemsize
    first, misaligned = divmod(array.ctypes.data - owner.ctypes.data, width)
    is_whole = not (misaligned or owner.nbytes % width or any(stride % width for stride in array.strides))
    if is_whole and array.flags.writeable and array.flags.aligned and owner.flags.forc:
        return owner.reshape(-1, order="A").view(array.dtype), first
    return block_of(Layout.of(array).place(array))


def pieces(shape: tuple[int, ...], most: int) -> Iterator[tuple[Any, ...]]:
    """Indices of views that make up an array in C order, each of `most` elements or fewer."""
    if math.prod(shape) <= most:
        yield (...,)
    elif (step := most // math.prod(shape[1:])) > 0:
        yield from ((slice(start, start + step),) for start in range(0, shape[0], step))
    else:
        yield from ((row, *rest) for row in range(shape[0]) for rest in pieces(shape[1:], most))
