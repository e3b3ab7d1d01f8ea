"""Numbers as Numba's types hold them. An integer is Python's, kept within its range, and a float is NumPy's."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.cuda import types

Cast = Callable[[Any], Any]


def _shift_count(count: int) -> int:
    return count if 0 <= count < 64 else 64  # A GPU clamps it.


def _whole_power(base: int, exponent: int) -> int:
    return pow(base, exponent, 1 << 64) if exponent >= 0 else base**-exponent if abs(base) == 1 else 0


ON_INTEGERS: dict[Any, Callable[..., Any]] = {
    operator.floordiv: lambda a, b: a // b if b else 0,
    operator.mod: lambda a, b: a % b if b else 0,
    operator.truediv: lambda a, b: np.float64(a) / b,
    operator.pow: _whole_power,
    operator.lshift: lambda a, b: a << _shift_count(b),
    operator.rshift: lambda a, b: a >> _shift_count(b),
}
"""Where Python would raise, or give another kind of number."""
BY_WIDTH: dict[str, Callable[..., int]] = {
    "popc": lambda x, bits: (x % (1 << bits)).bit_count(),
    "clz": lambda x, bits: bits - (x % (1 << bits)).bit_length(),
    "brev": lambda x, bits: int(f"{x % (1 << bits):0{bits}b}"[::-1], 2),
}


def bare(kind: Any) -> Any:
    """Without what a type says of the value, or of its being left out."""
    return types.unliteral(kind.type if isinstance(kind, types.Optional) else kind)


@functools.cache
def cast_to(kind: Any) -> Cast | None:
    """`None` for a type that holds no number of its own."""
    if isinstance(kind, types.Optional):
        inner: Any = cast_to(kind.type)
        return inner and (lambda x: None if x is None else inner(x))
    if isinstance(kind := bare(kind), types.BaseTuple):
        casts = [cast_to(each) or (lambda x: x) for each in kind]
        return lambda values: getattr(values, "_make", tuple)([f(x) for f, x in zip(casts, values, strict=True)])
    if isinstance(kind, types.Boolean):
        return bool
    if isinstance(kind, types.Integer):
        return functools.partial(_to_integer, kind.minval, kind.maxval)
    return np.dtype(kind.name).type if isinstance(kind, types.Float | types.Complex) else None


def _to_integer(least: int, most: int, x: Any) -> int:
    """An integer wraps. A float is clamped, as by PTX's `cvt`, which also says what a NaN gives."""
    if isinstance(x, float | np.floating):
        half = (most - least + 1) // 2
        if math.isnan(x):
            return 0 if half < 1 << 63 and not isinstance(x, float) else least or half
        return int(min(max(float(x), least), most))
    x = int(x)
    return x if least <= x <= most else (x - least) % (most - least + 1) + least
