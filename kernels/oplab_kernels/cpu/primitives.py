"""What loops call and Numba lacks: `memcpy`, and float32 maths that vectorises.

Importing this module also lets loops call the functions of `oplab_kernels.scalars`.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, register_jitable, type_callable

from oplab_kernels import scalars
from oplab_kernels.scalars import HALF, ONE, Real

_INLINED = {"forceinline": True, "error_model": "numpy", "fastmath": {"contract"}}
f32 = np.float32


def copy_bytes(target: np.ndarray, at: int, source: np.ndarray, start: int, count: int) -> None:
    """Copies between flat byte arrays. Compiled, it is `memcpy`: a slice assignment is several times slower."""
    target[at : at + count] = source[start : start + count]


@type_callable(copy_bytes)
def _type_copy_bytes(context: Any) -> Any:
    return lambda target, at, source, start, count: types.none


@lower_builtin(copy_bytes, types.Array, types.int64, types.Array, types.int64, types.int64)
def _lower_copy_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    count = arguments[4]
    pointers = []
    for position in (0, 2):
        array = context.make_array(signature.args[position])(context, builder, arguments[position])
        offset = arguments[position + 1]
        if context.enable_boundscheck:
            for end in (offset, builder.add(offset, count)):
                with builder.if_then(builder.icmp_unsigned(">", end, array.nitems), likely=False):
                    context.call_conv.return_user_exc(builder, IndexError, ("copy is out of bounds",))
        pointers.append(builder.gep(array.data, [offset]))
    # A copy of a constant size is one move, where a call would cost more than the single element that it copies.
    general, done = builder.append_basic_block("copy.any"), builder.append_basic_block("copy.done")
    switch = builder.switch(count, general)
    for size in (1, 2, 4, 8, None):
        block = builder.append_basic_block(f"copy.{size}") if size else general
        if size:
            switch.add_case(count.type(size), block)
        builder.position_at_end(block)
        cgutils.raw_memcpy(builder, *pointers, count.type(size) if size else count, 1)
        builder.branch(done)
    builder.position_at_end(done)
    return context.get_dummy_value()


@intrinsic
def _power_of_two(typing_context: Any, shifted: Any) -> Any:
    """2 ** k as float32, where the low bits of `shifted` hold k + 127."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        bits = builder.bitcast(arguments[0], cgutils.int32_t)
        return builder.bitcast(builder.shl(bits, cgutils.int32_t(23)), arguments[0].type)

    return types.float32(types.float32), generate


_ROUNDER = f32(1.5 * 2**23 + 127)  # Adding it rounds to a whole number, and leaves that, biased, in the low bits.
_LN2_HIGH = f32(355 / 512)  # Few bits, so that whole multiples are exact.
_LN2_LOW = f32(math.log(2) - 355 / 512)


@register_jitable(**_INLINED)
def _expm1_near_zero(r: Real) -> Real:
    """Taylor's series, within half an ulp for |r| <= ln(2) / 2."""
    tail = f32(1 / 24) + r * (f32(1 / 120) + r * (f32(1 / 720) + r * f32(1 / 5040)))
    return r + r * r * (HALF + r * (f32(1 / 6) + r * tail))


def _exp32(x: Real) -> Real:
    x = f32(-104) if x < f32(-104) else x
    x = f32(89) if x > f32(89) else x
    k = (x * f32(1 / math.log(2)) + _ROUNDER) - _ROUNDER
    near_one = ONE + _expm1_near_zero((x - k * _LN2_HIGH) - k * _LN2_LOW)
    # 2 ** k in two factors, as it may itself be too large or too small for float32 when the result is not.
    half = k * HALF + _ROUNDER
    return near_one * _power_of_two(half) * _power_of_two((k - (half - _ROUNDER)) + _ROUNDER)


_FLOAT32_VERSIONS: dict[Any, Callable[..., Any]] = {scalars.exp: _exp32}


def _register(function: Callable[..., Any]) -> None:
    if fast := _FLOAT32_VERSIONS.get(function):
        overload(function, jit_options=_INLINED, strict=False)(lambda x: fast if x == types.float32 else function)
    else:
        register_jitable(**_INLINED)(function)


for _, _function in inspect.getmembers(scalars, inspect.isfunction):
    _register(_function)
