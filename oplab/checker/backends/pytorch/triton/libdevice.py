"""The usual functions of libdevice, which Triton's interpreter lacks."""

from __future__ import annotations

import math
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
import triton.language as tl
from triton.language.extra import libdevice
from triton.language.extra.cuda import libdevice as for_cuda
from triton.runtime import interpreter

_SAME_NAMES = "abs cbrt ceil copysign cos cosh exp exp2 expm1 floor fmod hypot log log10 log1p log2 rint sin sinh sqrt"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{name: getattr(np, name) for name in (*_SAME_NAMES.split(), "tan", "tanh", "trunc")},
    **{name: getattr(np, f"arc{name[1:]}") for name in ("acos", "acosh", "asin", "asinh", "atan", "atan2", "atanh")},
    **{name: np.vectorize(getattr(math, name), otypes=[float]) for name in ("erf", "erfc")},
    "nearbyint": np.rint,
    "pow": np.power,
    "round": lambda x: np.trunc(x + np.copysign(0.5, x)),
    "rsqrt": lambda x: 1 / np.sqrt(x),
}


def is_from_libdevice(value: Any) -> bool:
    return isinstance(value, FunctionType) and value.__module__.endswith("libdevice")


@cache
def stand_in(name: str) -> Callable[..., Any]:
    def function(*operands: Any) -> Any:
        if name not in _FUNCTIONS:
            raise NotImplementedError(f"it has no libdevice.{name}")
        tensors = [interpreter.interpreter_semantic.to_tensor(each) for each in operands]
        first, shaped = tensors[0].handle, max(tensors, key=lambda each: each.handle.data.size)
        values = _FUNCTIONS[name](*(each.handle.data.astype(np.float64) for each in tensors))
        kind = tl.block_type(first.dtype, list(values.shape)) if shaped.type.is_block() else first.dtype
        return tl.tensor(interpreter.TensorHandle(values.astype(first.data.dtype), first.dtype), kind)

    return function


STAND_INS = {
    module: {name: stand_in(name) for name, value in vars(module).items() if is_from_libdevice(value)}
    for module in (libdevice, for_cuda)
}
