"""A C function from ctypes as a kernel: it gets each array's address."""

from __future__ import annotations

import ctypes
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from oplab.errors import DefinitionError


def is_c_function(value: Any) -> bool:
    return isinstance(value, ctypes._CFuncPtr)  # type: ignore[attr-defined]


class CFunction:
    """`launch` gives the C arguments, from the inputs and outputs. Without it they are passed as they come."""

    def __init__(self, function: Any, launch: Callable[..., Any] | None, returns: bool) -> None:
        self.function, self.launch, self.returns = function, launch, returns
        self.__name__ = getattr(function, "__name__", "the C function")
        if launch is not None and not callable(launch):
            raise DefinitionError(
                f"{self.__name__}: launch is {launch!r}; give a function that returns the C arguments, "
                "as in launch=lambda x, out: (x, out, x.size)"
            )
        if launch:
            self.__signature__ = inspect.signature(launch)

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        given = tuple(self.launch(*arguments, **attrs)) if self.launch else (*arguments, *attrs.values())
        types = self.function.argtypes or [None] * len(given)
        if len(types) != len(given):
            raise TypeError(f"it has {len(types)} argtypes and got {len(given)} arguments; give them with launch=")
        result = self.function(*map(_for_c, given, types))
        return result if self.returns else None


def _for_c(value: Any, declared: Any) -> Any:
    if isinstance(value, np.ndarray):  # NumPy's own `ndpointer` takes the array, and checks it.
        return value if hasattr(declared, "_dtype_") else value.ctypes.data_as(declared or ctypes.c_void_p)
    if declared is None and isinstance(value, float):
        raise TypeError(f"{value} may be a float or a double; set the function's argtypes")
    return ctypes.c_ssize_t(value) if declared is None and type(value) is int else value
