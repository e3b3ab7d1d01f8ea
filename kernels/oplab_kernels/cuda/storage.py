"""How kernels read and write each dtype. 16-bit floats are stored as they are, and become float32 in a register."""

from __future__ import annotations

import functools
from typing import Any, NamedTuple

import numpy as np

from oplab_kernels.cuda.arrays import Array, empty, flat
from oplab_kernels.cuda.launch import device_function


class Storage(NamedTuple):
    kind: Any
    """The type to compute in."""
    load: Any
    """The device function `load(array, i)`, which gives a `kind`."""
    store: Any
    """The device function `store(array, i, value)`, which rounds."""


def working_type(dtype: np.dtype) -> Any:
    if dtype.kind in "biu":
        return np.uint64 if dtype == np.uint64 else np.int64
    return np.float64 if dtype == np.float64 else np.float32


def chain_type(dtype: np.dtype) -> Any:
    """The type for a sum that is taken one term after another, however many, and so needs digits to spare."""
    return np.float64 if dtype == np.float32 else working_type(dtype)


def stored_type(dtype: np.dtype) -> Any:
    """Numba's own bfloat16 would call a library for each element."""
    return np.uint16 if dtype.name == "bfloat16" else dtype.type


def stored(array: Array) -> Array:
    """The flat array that `load` and `store` take."""
    return flat(array, stored_type(array.dtype))


def optional(array: Array | None, dtype: Any) -> Array:
    """`stored`, or an empty array for one that was left out, so that one compiled kernel serves both calls."""
    return stored(empty((0,), dtype) if array is None else array)


# Indices are made unsigned, or Numba would test each one for counting from the end.


@device_function
def _load_bfloat16(bits: Array, i: int) -> Any:
    """A bfloat16 is the upper half of a float32."""
    return np.uint32(bits[np.uint64(i)] << 16).view(np.float32)


@device_function
def _store_bfloat16(bits: Array, i: int, value: Any) -> None:
    """Rounds to the nearest, and to even. The carry of that could turn a NaN into a number."""
    whole = np.int64(np.float32(value).view(np.uint32))
    bits[np.uint64(i)] = (whole + 0x7FFF + (whole >> 16 & 1)) >> 16 if value == value else 0x7FC0


@device_function
def _store(array: Array, i: int, value: Any) -> None:
    array[np.uint64(i)] = value


@functools.cache
def _loader(kind: Any) -> Any:
    @device_function
    def load(array: Array, i: int) -> Any:
        return kind(array[np.uint64(i)])

    return load


def storage_of(dtype: Any) -> Storage:
    kind = working_type(dtype := np.dtype(dtype))
    if dtype.name == "bfloat16":
        return Storage(kind, _load_bfloat16, _store_bfloat16)
    return Storage(kind, _loader(kind), _store)
