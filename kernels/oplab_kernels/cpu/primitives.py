"""What loops call and Numba lacks: `memcpy`, prefetching, and float32 maths that vectorises.

Importing this module also lets loops call the functions of `oplab_kernels.scalars`.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, overload, register_jitable, type_callable

from oplab_kernels import scalars
from oplab_kernels.scalars import HALF, ONE, TWO, ZERO, Real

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


def prefetch(array: np.ndarray, at: int | np.integer) -> None:
    """A hint that an element of a flat array is about to be read. Any position is harmless."""


@type_callable(prefetch)
def _type_prefetch(context: Any) -> Any:
    return lambda array, at: types.none


@lower_builtin(prefetch, types.Array, types.Integer)
def _lower_prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    address = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    for_reading, in_every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [address, for_reading, in_every_cache, as_data])
    return context.get_dummy_value()


AHEAD = 8
"""How many scattered rows ahead of its reads a loop prefetches."""


@register_jitable(**_INLINED)
def prefetch_row(data: np.ndarray, start: int, count: int) -> None:
    """Prefetches the start of a run of bytes. The processor notices a longer one by itself."""
    for offset in range(0, min(count, 512), 64):
        prefetch(data, start + offset)


def row_maximum(x: np.ndarray, row: int, sign: Real) -> Real:
    """The largest value in `sign` times a row of a matrix. A NaN may be returned or passed over."""
    return (sign * x[row]).max()


@overload(row_maximum, jit_options=_INLINED, strict=False)
def _compile_row_maximum(x: Any, row: Any, sign: Any) -> Any:
    # LLVM vectorises a float maximum only if promised that there is no NaN, so compare integers that sort as floats do.
    real: Any = np.dtype(x.dtype.name).type
    whole: Any = np.dtype(f"int{x.dtype.bitwidth}").type
    lowest, magnitude = np.iinfo(whole).min, np.iinfo(whole).max

    def compiled(x: np.ndarray, row: int, sign: Real) -> Real:
        top = whole(lowest)
        for i in range(x.shape[1]):
            bits = real(sign * x[row, i]).view(whole)
            top = max(top, whole(bits ^ magnitude) if bits < 0 else bits)
        return whole(top ^ magnitude if top < 0 else top).view(real)

    return compiled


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
    square = r * r  # Terms go in pairs, which a processor can work on side by side.
    tail = (f32(1 / 24) + r * f32(1 / 120)) + square * (f32(1 / 720) + r * f32(1 / 5040))
    return r + square * ((HALF + r * f32(1 / 6)) + square * tail)


def _exp32(x: Real) -> Real:
    x = f32(-104) if x < f32(-104) else x
    x = f32(89) if x > f32(89) else x
    k = (x * f32(1 / math.log(2)) + _ROUNDER) - _ROUNDER
    near_one = ONE + _expm1_near_zero((x - k * _LN2_HIGH) - k * _LN2_LOW)
    # 2 ** k in two factors, as it may itself be too large or too small for float32 when the result is not.
    half = k * HALF + _ROUNDER
    return near_one * _power_of_two(half) * _power_of_two((k - (half - _ROUNDER)) + _ROUNDER)


def _expm1_32(x: Real) -> Real:
    near, far = _expm1_near_zero(x), scalars.exp(x) - ONE
    return near if abs(x) < f32(math.log(2) / 2) else far


@intrinsic
def _polynomial(typing_context: Any, x: Any, coefficients: Any) -> Any:
    """Horner's rule over a tuple, highest power first. It is unrolled, because only an innermost loop vectorises."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value, *rest = cgutils.unpack_tuple(builder, arguments[1])
        for coefficient in rest:
            value = builder.fadd(builder.fmul(value, arguments[0], flags=["contract"]), coefficient, flags=["contract"])
        return value

    return types.float32(types.float32, coefficients), generate


_ATANH_SERIES = tuple(f32(2 / (2 * n + 1)) for n in range(6, -1, -1))
_ERF_SERIES = tuple(f32(2 / math.sqrt(math.pi) * (-1) ** n / math.factorial(n) / (2 * n + 1)) for n in range(6, -1, -1))
# A least-squares fit of erfc(z) * exp(z * z) / t in powers of t - 1/2, with t = 2 / (2 + z), for z up to 10.6.
_ERFC_FIT = tuple(map(f32, (0.0117695849, -0.0672506538, 0.0462877961, 0.0973010321, -0.102919961,
                            -0.1720199, 0.145741118, 0.558943025, 0.68716096, 0.510791357)))  # fmt: skip


def _log1p_of_fraction32(x: Real) -> Real:
    s = x / (TWO + x)
    return s * _polynomial(s * s, _ATANH_SERIES)


def _erfc32(x: Real) -> Real:
    t = TWO / (TWO + abs(x))
    tail = t * _polynomial(t - HALF, _ERFC_FIT) * scalars.exp(-x * x)
    return TWO - tail if x < ZERO else tail


def _erf32(x: Real) -> Real:
    near, far = x * _polynomial(x * x, _ERF_SERIES), math.copysign(ONE - scalars.erfc(abs(x)), x)
    return near if abs(x) < f32(0.625) else far


_FLOAT32_VERSIONS: dict[Any, Callable[..., Any]] = {
    scalars.exp: _exp32,
    scalars.expm1: _expm1_32,
    scalars.log1p_of_fraction: _log1p_of_fraction32,
    scalars.erf: _erf32,
    scalars.erfc: _erfc32,
}


def _register(function: Callable[..., Any]) -> None:
    if fast := _FLOAT32_VERSIONS.get(function):
        overload(function, jit_options=_INLINED, strict=False)(lambda x: fast if x == types.float32 else function)
    else:
        register_jitable(**_INLINED)(function)


for _function in set(filter(inspect.isfunction, vars(scalars).values())):
    _register(_function)
