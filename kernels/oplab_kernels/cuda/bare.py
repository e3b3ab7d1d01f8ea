"""What a kernel's code says about how it must be launched."""

from __future__ import annotations

import dis
from collections.abc import Iterator
from itertools import pairwise
from types import FunctionType
from typing import Any

import numpy as np

_NEUTRAL = {"add": 0, "sub": 0, "or_": 0, "xor": 0, "inc": 0, "and_": -1}
_EXTREMES = {"max": 0, "nanmax": 0, "min": 1, "nanmin": 1}


def functions_of(kernel: Any, seen: set[FunctionType] | None = None) -> Iterator[FunctionType]:
    """The kernel's Python function, and those of the device functions that it reaches."""
    seen = set() if seen is None else seen
    function = getattr(kernel, "py_func", None)
    if isinstance(function, FunctionType) and function not in seen:
        seen.add(function)
        yield function
        cells = [cell.cell_contents for cell in function.__closure__ or ()]
        for value in [*map(function.__globals__.get, function.__code__.co_names), *cells]:
            yield from functions_of(value, seen)


def names_of(kernel: Any) -> set[str]:
    return {name for function in functions_of(kernel) for name in function.__code__.co_names}


def accumulators(kernel: Any, outputs: list[str]) -> dict[str, str]:
    """The outputs that the kernel adds into atomically, or the like, with the name of the operation."""
    found: dict[str, str] = {}
    for function in functions_of(kernel):
        steps = _loaded(function)
        for owner, operation, target in zip(steps, steps[1:], steps[2:], strict=False):
            if owner == "atomic" and operation in _NEUTRAL.keys() | _EXTREMES.keys():
                name = target[0] if isinstance(target, tuple) else target
                # A device function has its own names for things, so its target may be any output.
                for each in {name} & set(outputs) if function is kernel.py_func else outputs:
                    found.setdefault(each, operation)
    return found


def starting_value(operation: str, dtype: Any) -> Any:
    """What an atomic operation leaves no trace of."""
    if operation in _NEUTRAL:
        return _NEUTRAL[operation]
    limits = (np.iinfo(dtype).min, np.iinfo(dtype).max) if np.dtype(dtype).kind in "iu" else (-np.inf, np.inf)
    return limits[_EXTREMES[operation]]


def grid_rank(kernel: Any) -> int:
    """The largest `n` in a call of `cuda.grid(n)`."""
    calls = (pair for function in functions_of(kernel) for pair in pairwise(_loaded(function)))
    return max((rank for name, rank in calls if name == "grid" and isinstance(rank, int)), default=1)


def _loaded(function: FunctionType) -> list[Any]:
    return [step.argval for step in dis.get_instructions(function) if step.opname.startswith("LOAD")]
