"""Between float32 and the floats of 16 bits. NumPy and ml_dtypes convert an element at a time, on one thread."""

from __future__ import annotations

import platform
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from oplab_kernels.cpu.cache import cached
from oplab_kernels.cpu.lanes import compiled_as
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.threads import spread

_LEAST = 1 << 12
"""Elements. For fewer, a call of a loop takes longer than NumPy."""


def _extend(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.fpext(builder.bitcast(arguments[0], ir.HalfType()), ir.FloatType())


def _round(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return builder.bitcast(builder.fptrunc(arguments[0], ir.HalfType()), ir.IntType(16))


@compiled_as(lambda bits: types.float32, _extend)
def from_float16(bits: Any) -> Any:
    return np.float32(np.uint16(bits).view(np.float16))


@compiled_as(lambda x: types.uint16, _round)
def to_float16(x: Any) -> Any:
    return np.float16(x).view(np.uint16)


@inlined
def from_bfloat16(bits: Any) -> Any:
    return np.uint32(np.uint32(bits) << 16).view(np.float32)


@inlined
def nearest_bfloat16(x: Any) -> Any:
    """As a float32, and even at a tie. A NaN stays one if its low bits are zeros, as after arithmetic on bfloat16."""
    whole = np.float32(x).view(np.uint32)
    return np.uint32((whole + 0x7FFF + (whole >> 16 & 1)) & 0xFFFF0000).view(np.float32)


@inlined
def to_bfloat16(x: Any) -> Any:
    rounded = nearest_bfloat16(x) if x == x else np.uint32(np.float32(x).view(np.uint32) | 0x400000).view(np.float32)
    return np.uint16(np.float32(rounded).view(np.uint32) >> 16)


@cached
@numba.njit(nogil=True)
def _widen_float16(first: int, last: int, bits: np.ndarray, out: np.ndarray) -> None:
    for i in range(np.uint64(first), np.uint64(last)):
        out[i] = from_float16(bits[i])


@cached
@numba.njit(nogil=True)
def _narrow_float16(first: int, last: int, x: np.ndarray, bits: np.ndarray) -> None:
    for i in range(np.uint64(first), np.uint64(last)):
        bits[i] = to_float16(x[i])


@cached
@numba.njit(nogil=True)
def _widen_bfloat16(first: int, last: int, bits: np.ndarray, out: np.ndarray) -> None:
    for i in range(np.uint64(first), np.uint64(last)):
        out[i] = from_bfloat16(bits[i])


@cached
@numba.njit(nogil=True)
def _narrow_bfloat16(first: int, last: int, x: np.ndarray, bits: np.ndarray) -> None:
    for i in range(np.uint64(first), np.uint64(last)):
        bits[i] = to_bfloat16(x[i])


_LOOPS = {"bfloat16": (_widen_bfloat16, _narrow_bfloat16)}
# Without the instructions, LLVM would call a library that Numba does not link.
if "+f16c" in cpu_target.target_context.codegen().magic_tuple()[2] or platform.machine() in ("arm64", "aarch64"):
    _LOOPS["float16"] = _widen_float16, _narrow_float16


def has_instructions(name: str) -> bool:
    return name in _LOOPS


def convert(x: np.ndarray, out: np.ndarray) -> bool:
    """Fills `out`, which is as large as `x`. False if there is no loop for these two."""
    if out.size < _LEAST or x.itemsize + out.itemsize != 6 or not (x.flags.c_contiguous and out.flags.c_contiguous):
        return False
    narrow, wide = (x, out) if (is_widening := x.itemsize == 2) else (out, x)
    loops = _LOOPS.get(narrow.dtype.type.__name__)
    if not loops or wide.dtype != np.float32 or not (narrow.dtype.isnative and x.flags.aligned):
        return False
    bits, wide = narrow.reshape(-1).view(np.uint16), wide.reshape(-1)
    spread(loops[not is_widening], wide.size, wide.nbytes // 2, *((bits, wide) if is_widening else (wide, bits)))
    return True
