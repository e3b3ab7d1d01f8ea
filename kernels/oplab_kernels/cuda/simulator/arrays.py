"""Device arrays as host code sees them."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab_kernels.cuda.simulator.simulation import Refused, Unsupported


def require_contiguous(array: np.ndarray) -> np.ndarray:
    core = array[(*[slice(None) if stride else slice(1) for stride in array.strides], ...)]
    if not (core.flags.c_contiguous or core.flags.f_contiguous):
        raise Refused("Numba copies only contiguous arrays to or from a GPU")
    return array


def _plain(index: Any) -> Any:
    for entry in index if type(index) is tuple else (index,):
        if isinstance(entry, bool) or not isinstance(entry, int | np.integer | slice):
            raise Unsupported(
                f"it indexes a device array by {type(entry).__name__}, and Numba takes numbers and slices"
            )
    return index


class SimulatedArray:
    """Stands for Numba's `DeviceNDArray`, and allows no more than that does. `values` is the device's memory."""

    def __init__(self, values: np.ndarray) -> None:
        self.values = values
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.size, self.ndim, self.nbytes = values.size, values.ndim, values.nbytes

    def __len__(self) -> int:
        return len(self.values)

    def __getitem__(self, index: Any) -> Any:
        part = self.values[_plain(index)]
        return SimulatedArray(part) if isinstance(part, np.ndarray) else part

    def __setitem__(self, index: Any, value: Any) -> None:
        self.values[_plain(index)] = value

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.array(self.values, dtype)

    def copy_to_host(self, ary: np.ndarray | None = None, stream: Any = 0) -> np.ndarray:
        if ary is None:
            return np.array(self.values)
        SimulatedArray(ary).copy_to_device(self)
        return ary

    def copy_to_device(self, ary: Any, stream: Any = 0) -> None:
        source = require_contiguous(ary.values if isinstance(ary, SimulatedArray) else ary)
        if source.dtype != self.dtype or source.squeeze().shape != self.values.squeeze().shape:
            raise ValueError(f"cannot copy {source.dtype}{list(source.shape)} into {self.dtype}{list(self.shape)}")
        require_contiguous(self.values)[...] = source.reshape(self.shape)

    def reshape(self, *shape: Any, order: Any = "C") -> SimulatedArray:
        try:
            return SimulatedArray(self.values.reshape(*shape, order=order, copy=False))
        except ValueError as error:
            if self.values.flags.c_contiguous:
                raise
            raise Refused("Numba cannot reshape a device array if that takes a copy") from error

    def ravel(self, order: Any = "C", stream: Any = 0) -> SimulatedArray:
        return self.reshape(-1, order=order)

    def view(self, dtype: Any) -> SimulatedArray:
        return SimulatedArray(self.values.view(dtype))

    def transpose(self) -> SimulatedArray:
        if self.ndim != 2:
            raise Refused("Numba transposes only a device array of two axes")
        return SimulatedArray(self.values.T.copy())

    T = property(transpose)

    def is_c_contiguous(self) -> bool:
        return self.values.flags.c_contiguous

    def is_f_contiguous(self) -> bool:
        return self.values.flags.f_contiguous
