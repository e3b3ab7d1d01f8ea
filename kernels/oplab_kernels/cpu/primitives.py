"""Float32 maths that vectorises, which Numba lacks.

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
from numba.extending import intrinsic, overload, register_jitable

from oplab_kernels import scalars
from oplab_kernels.cpu.lanes import VectorType, larger, library_exp, power_of_two, smaller
from oplab_kernels.scalars import HALF, ONE, TWO, ZERO, Real

_INLINED = {"forceinline": True, "error_model": "numpy", "fastmath": {"contract"}}
inlined = register_jitable(**_INLINED)
"""Decorates a helper of loops."""
f32 = np.float32


_ROUNDER = f32(1.5 * 2**23 + 127)  # Adding it rounds to a whole number, and leaves that, biased, in the low bits.
_LN2_HIGH = f32(355 / 512)  # Few bits, so that whole multiples are exact.
_LN2_LOW = f32(math.log(2) - 355 / 512)


@inlined
def _expm1_near_zero(r: Real) -> Real:
    """Taylor's series, within half an ulp for |r| <= ln(2) / 2."""
    square = r * r  # Terms go in pairs, which a processor can work on side by side.
    tail = (f32(1 / 24) + r * f32(1 / 120)) + square * (f32(1 / 720) + r * f32(1 / 5040))
    return r + square * ((HALF + r * f32(1 / 6)) + square * tail)


def _exp32(x: Real) -> Real:
    """Of a number or a vector."""
    # At -176 a factor below is exactly 0, so -inf does not go through subnormal numbers, which are slow.
    x = smaller(f32(89), larger(f32(-176), x))
    k = (x * f32(1 / math.log(2)) + _ROUNDER) - _ROUNDER
    near_one = ONE + _expm1_near_zero((x - k * _LN2_HIGH) - k * _LN2_LOW)
    # 2 ** k in two factors, as it may itself be too large or too small for float32 when the result is not.
    half = k * HALF + _ROUNDER
    return near_one * power_of_two(half) * power_of_two((k - (half - _ROUNDER)) + _ROUNDER)


def _decay32(x: Real) -> Real:
    """With no overflow to fear, one factor can be a constant. At the limit the other is exactly 0."""
    x = larger(f32(-253 * math.log(2)), x)
    shifted = x * f32(1 / math.log(2)) + f32(_ROUNDER + 126)
    k = shifted - f32(_ROUNDER + 126)
    power = power_of_two(shifted)
    return (power + power * _expm1_near_zero((x - k * _LN2_HIGH) - k * _LN2_LOW)) * f32(2.0**-126)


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
    tail = t * _polynomial(t - HALF, _ERFC_FIT) * scalars.decay(-x * x)
    return TWO - tail if x < ZERO else tail


def _erf32(x: Real) -> Real:
    near, far = x * _polynomial(x * x, _ERF_SERIES), math.copysign(ONE - scalars.erfc(abs(x)), x)
    return near if abs(x) < f32(0.625) else far


_FLOAT32_VERSIONS: dict[Any, Callable[..., Any]] = {
    scalars.exp: _exp32,
    scalars.decay: _decay32,
    scalars.expm1: _expm1_32,
    scalars.log1p_of_fraction: _log1p_of_fraction32,
    scalars.erf: _erf32,
    scalars.erfc: _erfc32,
}


def _register(function: Callable[..., Any]) -> None:
    if fast := _FLOAT32_VERSIONS.get(function):
        versions = {types.float32: fast}
        if function in (scalars.exp, scalars.decay):
            versions |= {VectorType(types.float32): fast, VectorType(types.float64): lambda x: library_exp(x)}
        overload(function, jit_options=_INLINED, strict=False)(lambda x: versions.get(x, function))
    else:
        inlined(function)


for _function in set(filter(inspect.isfunction, vars(scalars).values())):
    _register(_function)
