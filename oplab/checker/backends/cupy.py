"""CuPy as a backend. It has no derivative, and a reference's steps are not followed."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import cupy
import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.protocol import Backend, map_arrays
from oplab.checker.model.failure import NotTried
from oplab.layout import ALIGNMENT, Layout, block_of


class CuPy(Backend):
    name = "cupy"
    chunk = 1 << 22
    has_own_derivative = False
    xp = property(lambda self: cupy)

    def __init__(self, device: Any = None) -> None:
        self.device = device or f"cuda:{cupy.cuda.Device().id}"

    @property
    def _device(self) -> Any:
        return cupy.cuda.Device(int(self.device.partition(":")[2] or 0))

    @contextlib.contextmanager
    def placed(self, inputs: Any, noise: Noise | None = None) -> Iterator[Any]:
        copies = []

        def place(array: np.ndarray) -> Any:
            if array.dtype.kind == "S":
                raise NotTried(f"CuPy has no dtype for {array.dtype}")
            if not array.size:
                return cupy.empty(array.shape, array.dtype)
            memory, first = block_of(array)
            copies.append((memory, copy := cupy.asarray(memory)))
            return _view(copy, first, array.shape, Layout.of(array))

        with self._device as device:
            yield map_arrays(place, inputs)
            device.synchronize()
        for memory, copy in copies:
            copy.get(out=memory)

    def fetch(self, value: Any) -> Any:
        return value.get() if isinstance(value, cupy.ndarray) else value

    def native(self, array: np.ndarray) -> Any:
        with self._device:
            return cupy.asarray(array)

    def layout_of(self, array: Any) -> Layout:
        width = array.itemsize
        return Layout(tuple(stride // width for stride in array.strides), array.data.ptr % ALIGNMENT // width)

    def allocate(self, layout: Layout, shape: tuple[int, ...], dtype: np.dtype, margin: int = 0) -> tuple[Any, Any]:
        _, first, length = layout.extent(shape, dtype.itemsize, margin)
        with self._device:
            buffer = cupy.empty(length, dtype)
        return _view(buffer, first, shape, layout), buffer

    def span(self, array: Any) -> range:
        return range(*cupy.byte_bounds(array)) if isinstance(array, cupy.ndarray) and array.size else range(0)


def _view(buffer: Any, first: int, shape: tuple[int, ...], layout: Layout) -> Any:
    width = buffer.itemsize
    return cupy.ndarray(shape, buffer.dtype, buffer.data + first * width, tuple(s * width for s in layout.strides))
