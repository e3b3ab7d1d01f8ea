"""Arrays that other code has made on the device."""

from __future__ import annotations

from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import movement
from oplab_kernels.cuda.arrays import Array, empty, is_simulated, strides_of, upload, view


def adopt(interface: dict[str, Any], owner: Any, dtype: np.dtype) -> Array:
    """What a `__cuda_array_interface__` describes: the same memory if it is in C order, and otherwise a copy."""
    shape, width = tuple(map(int, interface["shape"])), dtype.itemsize
    if 0 in shape:
        return empty(shape, dtype)
    steps = [stride // width for stride in interface.get("strides") or strides_of(shape, width)]
    reaches = [step * (size - 1) for step, size in zip(steps, shape, strict=True)]
    below, span = -sum(reach for reach in reaches if reach < 0), 1 + sum(map(abs, reaches))
    # Numba waits for the producer's stream here, and keeps the owner alive.
    memory = cuda.from_cuda_array_interface(
        {
            **interface,
            **{"shape": (span,), "strides": None, "typestr": f"<u{width}"},
            "data": (interface["data"][0] - below * width, False),
        },
        owner,
    )
    if all(size == 1 or step == own for size, step, own in zip(shape, steps, strides_of(shape), strict=True)):
        return view(memory, shape, dtype)
    movement.walk(memory, below, shape, steps, dense := empty(shape, dtype))
    return dense


def contiguous(array: Array) -> Array:
    """A device array that a kernel has returned, in C order."""
    if array.strides == strides_of(array.shape, array.dtype.itemsize):
        return array
    if is_simulated(array):
        return upload(array.values)
    return adopt({**array.__cuda_array_interface__, "strides": array.strides}, array, array.dtype)
