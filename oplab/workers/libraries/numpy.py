"""Random states, and C libraries that are called through ctypes."""

from __future__ import annotations

import ctypes
import random
from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import numpy as np

from oplab.workers.libraries.protocol import Library

_CTYPES_POINTER: Any = vars(ctypes)["_Pointer"]
_CTYPES_FUNCTION: Any = vars(ctypes)["_CFuncPtr"]


class NumPy(Library):
    def reduce(self, value: Any) -> Any:
        """A C library is opened again, and its functions get the same declarations."""
        if isinstance(value, ctypes.CDLL):
            declared = {name: each for name, each in vars(value).items() if isinstance(each, _CTYPES_FUNCTION)}
            return type(value), (value._name,), declared
        if isinstance(value, _CTYPES_FUNCTION) and isinstance(library := (value._objects or {}).get("0"), ctypes.CDLL):
            declarations = {name: getattr(value, name) for name in ("argtypes", "restype", "errcheck")}
            return _c_function, (type(library), library._name, value.__name__, declarations)
        if isinstance(value, type) and issubclass(value, _CTYPES_POINTER) and hasattr(value, "_type_"):
            return ctypes.POINTER, (value._type_,)
        if isinstance(value, type) and value.__name__.startswith("ndpointer_"):
            return np.ctypeslib.ndpointer, tuple(getattr(value, f"_{x}_") for x in ("dtype", "ndim", "shape", "flags"))
        return NotImplemented

    def setup(self, functions: Collection[Any], names: Collection[str]) -> list[Callable[[], Any]]:
        return [partial(_seed, random.getstate(), np.random.get_state())]  # noqa: NPY002


def _c_function(kind: type[ctypes.CDLL], library: str, name: str, declarations: dict[str, Any]) -> Any:
    function = kind(library)[name]
    for attribute, declared in declarations.items():
        if declared is not None or attribute == "restype":
            setattr(function, attribute, declared)
    return function


def _seed(python: Any, numpy: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
