"""Maths as a GPU does it: float32 stays float32, and nothing raises."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from oplab_kernels.cuda.simulator.casts import BY_WIDTH

_NUMPY_NAMES = {"pow": "power", "atan2": "arctan2", "nearbyint": "rint"}
_NUMPY_NAMES |= {f"a{name}": f"arc{name}" for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh")}
_PYTHON_ONLY = ("erf", "erfc", "gamma", "lgamma")
_NOT_FLOAT_TO_FLOAT = ("isnan", "isinf", "isfinite", "frexp", "ldexp", "modf", "gcd", "lcm", "remainder")


def _real(x: Any) -> Any:
    return x if isinstance(x, np.floating) else np.float64(x)


def _rounded(function: Callable[..., Any]) -> Callable[..., Any]:
    """Computes in float64, and rounds to the operands' type."""

    def apply(*operands: Any) -> Any:
        kind: Any = type(_real(operands[0]) if len(operands) == 1 else sum(map(_real, operands)))
        try:
            return kind(function(*map(float, operands)))
        except OverflowError:
            return kind(math.inf)

    return apply


def _math() -> dict[str, Any]:
    names: dict[str, Any] = {}
    for name, value in vars(math).items():
        ufunc = getattr(np, _NUMPY_NAMES.get(name, name), None)
        if isinstance(value, float):
            names[name] = np.float64(value)
        elif name in _PYTHON_ONLY:
            names[name] = _rounded(value)
        elif isinstance(ufunc, np.ufunc) and name not in _NOT_FLOAT_TO_FLOAT:
            names[name] = _rounded(ufunc)
        elif not name.startswith("_"):
            names[name] = value
    return names


def _extreme(choose: Callable[..., Any]) -> Callable[..., Any]:
    """`min` or `max`. As in CUDA, floats are promoted to one type, and a NaN is passed over."""

    def of_two(a: Any, b: Any) -> Any:
        if type(a) is int and type(b) is int:
            return choose(a, b)
        chosen = b if a != a else a if b != b else choose(a, b)
        kinds = {type(a), type(b)}
        return np.float64(chosen) if len(kinds) > 1 and kinds & {float, np.float64, np.float32} else chosen

    return lambda *values: functools.reduce(of_two, values if len(values) > 1 else values[0])


def _round(x: Any, digits: int | None = None) -> Any:
    return np.rint(x).astype(np.int64) if digits is None else np.round(x, digits)


MATH = SimpleNamespace(**_math())
BUILTINS = {"min": _extreme(min), "max": _extreme(max), "round": _round, "float": _real}
CUDA_FUNCTIONS: dict[str, Any] = {
    "cbrt": _rounded(np.cbrt),
    "fma": _rounded(lambda a, b, c: a * b + c),
    "selp": lambda condition, a, b: a if condition else b,
    "ffs": lambda x: (int(x) & -int(x)).bit_length(),
    **{name: functools.partial(function, bits=64) for name, function in BY_WIDTH.items()},
    **dict.fromkeys(("ldca", "ldcg", "ldcs", "ldlu", "ldcv"), lambda array, index: array[index]),
    **dict.fromkeys(("stcg", "stcs", "stwb", "stwt"), lambda array, index, value: array.__setitem__(index, value)),
}


def _libdevice() -> dict[str, Any]:
    doubles = {name: function for name, function in vars(MATH).items() if callable(function)}
    doubles |= {name: _rounded(getattr(np, name)) for name in ("rint", "fmax", "fmin", "cbrt")}
    doubles["rsqrt"] = _rounded(lambda x: 1 / np.sqrt(x))

    def taking(kind: Any, function: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *operands: function(*map(kind, operands))

    singles = {f"{name}f": taking(np.float32, function) for name, function in doubles.items()}
    fast = {f"fast_{name}": function for name, function in singles.items()}
    return {name: taking(np.float64, function) for name, function in doubles.items()} | singles | fast


LIBDEVICE = SimpleNamespace(**_libdevice())
CUDA_FUNCTIONS["libdevice"] = LIBDEVICE
