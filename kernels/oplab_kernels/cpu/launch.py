"""How loops are compiled, and given plain operands."""

from __future__ import annotations

import contextvars
import functools
import math
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
import numpy as np

from oplab_kernels.cpu import board, buffers, halves
from oplab_kernels.cpu.cache import cached
from oplab_kernels.cpu.lanes import LANES, load, store
from oplab_kernels.cpu.threads import spread

# Numba notices edits to a loop's own file only, so the helpers that loops inline are made part of each cache's name.
_HELPERS = ("../scalars.py", "halves.py", "interleaving.py", "lanes.py", "memory.py", "primitives.py", "rows.py")
_STAMP = zlib.crc32(b"".join((Path(__file__).parent / helper).read_bytes() for helper in _HELPERS))

_LEAST_CONVERTED = 1 << 12
"""Elements. For fewer, a call of a loop takes longer than NumPy."""
_QUIET = contextvars.Context()
_QUIET.run(np.seterr, all="ignore")


def loop(function: Callable[..., Any]) -> Any:
    """Compiles on first use, and caches on disk. NaN and infinity keep their meaning."""
    function.__qualname__ += f"_{_STAMP:08x}"
    compiled = cached(numba.njit(nogil=True, error_model="numpy", no_cfunc_wrapper=True)(function))
    if not numba.config.DISABLE_JIT:
        compiled.posting = functools.cache(functools.partial(board.posting, compiled))
    return compiled


def quietly(function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
    """Calls NumPy without its warnings about inf and NaN, which compiled loops do not give either."""
    return _QUIET.copy().run(function, *arguments, **keywords)


def as_bytes(array: np.ndarray) -> np.ndarray:
    """The elements in C order, as flat bytes: a view if the array is contiguous."""
    return array.ravel().view(np.uint8)


def as_int64(array: np.ndarray) -> np.ndarray:
    return array.astype(np.int64, copy=False).ravel()


@functools.cache
def working_dtype(dtype: np.dtype) -> np.dtype:
    """The dtype to compute in. Numba has no 16-bit floats on the CPU, and sums in them would be poor."""
    return np.dtype(np.float32) if dtype.itemsize == 2 and dtype.kind not in "iu" else dtype.newbyteorder("=")


@loop
def _convert(first: int, last: int, x: np.ndarray, out: np.ndarray) -> None:
    for at in range(first * LANES, last * LANES, LANES):
        store(out, 0, at, load(x, 0, at, 0))


def convert(x: np.ndarray, out: np.ndarray) -> bool:
    """Between float32 and 16 bits, which NumPy does an element at a time. False if these two are not such a pair."""
    half, single = (x, out) if x.itemsize == 2 else (out, x)
    if out.size < _LEAST_CONVERTED or single.dtype != np.float32 or not halves.has_instructions(half.dtype):
        return False
    if not (x.shape == out.shape and x.flags.c_contiguous and out.flags.c_contiguous):
        return False
    rows = [(halves.bits_of(each) if each is half else each).reshape(1, -1) for each in (x, out)]
    spread(_convert, -(-out.size // LANES), half.nbytes, *rows)
    return True


def widened(array: np.ndarray) -> np.ndarray:
    """`array`, contiguous and in its working dtype."""
    dtype = working_dtype(array.dtype)
    if array.itemsize == 2 and convert(array, wide := buffers.empty(array.shape, dtype)):
        return wide
    return np.asarray(array, dtype, order="C")


def wide_output(out: np.ndarray) -> np.ndarray:
    """Where to compute `out`: in itself, or in a wider array to pass to `narrow` afterwards."""
    dtype = working_dtype(out.dtype)
    return out if dtype == out.dtype else buffers.empty(out.shape, dtype)


def loadable(array: np.ndarray) -> np.ndarray:
    """`widened`, for a loop that reads by `lanes.load`, and so needs no copy of 16 bits."""
    return halves.bits_of(array) if array.itemsize == 2 and halves.is_packed(array) else widened(array)


def storable(out: np.ndarray) -> np.ndarray:
    """`wide_output`, for a loop that writes by `lanes.store`."""
    return halves.bits_of(out) if out.itemsize == 2 and halves.is_packed(out) else wide_output(out)


def narrow(result: np.ndarray, out: np.ndarray) -> None:
    is_there = result is out or (result.dtype.kind in "iu" and halves.is_packed(out))
    if not is_there and not convert(result, out):
        quietly(np.copyto, out, result, "unsafe")


def around(shape: tuple[int, ...], axis: int) -> tuple[int, int, int]:
    """The shape as three axes: everything before `axis`, the axis, and everything after it."""
    axis %= len(shape)
    return math.prod(shape[:axis]), shape[axis], math.prod(shape[axis + 1 :])


def offsets_of(lengths: np.ndarray) -> np.ndarray:
    """Where each segment starts, and where the last one ends."""
    offsets = np.zeros(lengths.size + 1, np.int64)
    np.add.accumulate(as_int64(lengths), out=offsets[1:])
    return offsets
