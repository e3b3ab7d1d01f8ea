"""Device arrays: made, viewed and copied. All are C-contiguous, and move as bytes, so that any dtype will do."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np
from numba import cuda

Array = Any
"""Numba's `DeviceNDArray`, or the simulator's stand-in."""


def is_simulated(array: Array) -> bool:
    simulator = sys.modules.get("oplab_kernels.cuda.simulator")
    return simulator is not None and isinstance(array, simulator.SimulatedArray)


def strides_of(shape: tuple[int, ...], itemsize: int = 1) -> tuple[int, ...]:
    return tuple(itemsize * math.prod(size or 1 for size in shape[axis + 1 :]) for axis in range(len(shape)))


def view(array: Array, shape: tuple[int, ...], dtype: Any = None) -> Array:
    """The same memory in another shape or dtype. Numba's own `reshape` and `view` refuse empty and 0-d arrays."""
    dtype = np.dtype(dtype or array.dtype)
    if is_simulated(array):
        return type(array)(array.values.reshape(-1, copy=False).view(dtype).reshape(shape))
    return type(array)(shape, strides_of(shape, dtype.itemsize), dtype, gpu_data=array.gpu_data)


def flat(array: Array, dtype: Any = None) -> Array:
    dtype = np.dtype(dtype or array.dtype)
    return view(array, (array.nbytes // dtype.itemsize,), dtype)


def address_of(array: Array) -> int:
    return array.values.ctypes.data if is_simulated(array) else array.device_ctypes_pointer.value or 0


def empty(shape: tuple[int, ...], dtype: Any) -> Array:
    return view(cuda.device_array(math.prod(shape), np.dtype(dtype)), shape)


def upload(values: np.ndarray) -> Array:
    array = empty(values.shape, values.dtype)
    flat(array, np.uint8).copy_to_device(values.ravel().view(np.uint8))
    return array


def download(array: Array) -> np.ndarray:
    values = np.empty(array.shape, array.dtype)
    if values.size:
        flat(array, np.uint8).copy_to_host(values.reshape(-1).view(np.uint8))
    return values


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each segment starts, and where the last one ends."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])
