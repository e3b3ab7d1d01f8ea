"""The floats of 16 bits, as loops see them: one number's conversions, and which arrays are passed as bits."""

from __future__ import annotations

import platform
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from oplab_kernels.cpu.lanes import BITS_OF, compiled_as
from oplab_kernels.cpu.primitives import inlined

LEAST_PACKED = 1 << 16
"""Elements."""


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


# Without the instructions for float16, LLVM would call a library that Numba does not link.
_HAS_FLOAT16 = "+f16c" in cpu_target.target_context.codegen().magic_tuple()[2] or platform.machine() in (
    "arm64",
    "aarch64",
)
_BITS_OF = {floats: bits for floats, bits in BITS_OF.items() if _HAS_FLOAT16 or floats != np.float16}


def has_instructions(dtype: Any) -> bool:
    return np.dtype(dtype) in _BITS_OF


def is_packed(array: np.ndarray) -> bool:
    """Whether loops take it as bits. A small one is widened first, which spares compiling each loop again."""
    return array.size >= LEAST_PACKED and array.dtype in _BITS_OF


def bits_of(array: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(array).view(_BITS_OF[array.dtype])
