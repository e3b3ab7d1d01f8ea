"""What elementwise operators do to one element: `oplab_kernels.scalars`, and NumPy's ufuncs, which CUDA lacks."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda
from numba.cuda import libdevice

from oplab_kernels import scalars
from oplab_kernels.cuda.launch import device_function
from oplab_kernels.scalars import ONE, Real

_FROM_MATH = "ceil cos cosh erf erfc exp expm1 floor isfinite isnan log log1p sin sinh sqrt tan tanh"
_FROM_OPERATOR = {
    **{"add": "add", "subtract": "sub", "multiply": "mul", "divide": "truediv", "floor_divide": "floordiv"},
    **{"equal": "eq", "not_equal": "ne", "less": "lt", "less_equal": "le", "greater": "gt", "greater_equal": "ge"},
    **{"bitwise_and": "and_", "bitwise_or": "or_", "bitwise_xor": "xor"},
}


def _unary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x: function(x)


def _binary(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda x, y: function(x, y)


def _sign(x: Real) -> Real:
    return type(x)(1) if x > 0 else -type(x)(1) if x < 0 else abs(x)


_OWN: dict[str, Callable[..., Any]] = {
    **{name: _unary(getattr(math, name)) for name in _FROM_MATH.split()},
    **{f"arc{name}": _unary(getattr(math, f"a{name}")) for name in ("cos", "sin", "tan")},
    **{name: _binary(getattr(operator, symbol)) for name, symbol in _FROM_OPERATOR.items()},
    "absolute": lambda x: abs(x),
    "cbrt": lambda x: cuda.cbrt(x),
    "clip": lambda x, low, high: low if x < low else high if x > high else x,
    "identity": lambda x: x,
    "invert": lambda x: ~x,
    "log1p_of_fraction": _unary(math.log1p),
    "logical_and": lambda x, y: x != 0 and y != 0,
    "logical_not": lambda x: x == 0,
    "logical_or": lambda x, y: x != 0 or y != 0,
    "logical_xor": lambda x, y: (x != 0) != (y != 0),
    "maximum": lambda x, y: x if x > y or x != x else y,
    "minimum": lambda x, y: x if x < y or x != x else y,
    "negative": lambda x: -x,
    "power": _binary(math.pow),
    "reciprocal": lambda x: ONE / x,
    "rint": lambda x: libdevice.rintf(x) if isinstance(x, np.float32) else libdevice.rint(np.float64(x)),
    "rsqrt": lambda x: ONE / math.sqrt(x),
    "sign": _sign,
    "square": lambda x: x * x,
    "whole_power": lambda x, y: x**y,
}


@functools.cache
def named(name: str) -> Any:
    """As a device function, which calls the device's versions of the others."""
    function: Any = _OWN.get(name) or getattr(scalars, name)
    scope = dict(function.__globals__)
    if name not in _OWN:
        scope |= {each: named(each) for each in function.__code__.co_names if isinstance(scope.get(each), FunctionType)}
    copy = FunctionType(function.__code__, scope, name, None, function.__closure__)
    copy.__qualname__ = name
    return device_function(copy)
