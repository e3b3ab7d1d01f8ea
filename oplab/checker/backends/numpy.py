"""Plain functions of NumPy arrays, which may call Numba's compiled loops or C."""

from __future__ import annotations

import ctypes
import numbers
import random
import sys
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends.protocol import Backend
from oplab.checker.backends.walk import reached
from oplab.checker.model.failure import NotTried

_CTYPES_POINTER: Any = vars(ctypes)["_Pointer"]
_CTYPES_FUNCTION: Any = vars(ctypes)["_CFuncPtr"]


class NumPy(Backend):
    def refusal(self, error: Exception) -> NotTried | None:
        """Numba would not compile for these argument types, or has no signature for them."""
        errors = sys.modules.get("numba.core.errors")
        is_refusal = errors is not None and (
            isinstance(error, errors.NumbaError | errors.UnsupportedBytecodeError)
            or (isinstance(error, TypeError) and str(error).startswith("No matching definition"))
            or (isinstance(error, NotImplementedError) and "float16" in str(error))
        )
        return NotTried(error) if is_refusal else None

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


class Numba(NumPy):
    """The same arrays. It adds what Numba needs in a worker."""

    def reduce(self, value: Any) -> Any:
        """Numba would pickle the function by itself, and its helpers by name."""
        if not hasattr(type(value), "_reduce_states"):
            return NotImplemented
        states = value._reduce_states()
        if "uuid" in states:  # A worker keeps what it compiled under this, with the globals as they were then.
            states["uuid"] = f"{states['uuid']}-{hash(tuple(map(_as_compiled, reached(value))))}"
        return _rebuild, (value._reduce_class(), states)

    def setup(self, functions: Collection[Any], names: Collection[str]) -> list[Callable[[], Any]]:
        """`overload` and `register_jitable` write into Numba's registry, not into the function."""
        from numba.core.typing.templates import builtin_registry

        sent = set(map(id, functions))
        overloads = [each for each in builtin_registry.functions if id(getattr(each, "key", None)) in sent]
        return [
            partial(_overload, each.key, each._overload_func, each._jit_options, each._strict)
            for each in overloads
            if hasattr(each, "_overload_func")
        ]

    def warm_up(self) -> None:
        import numba

        numba.njit("float32[:](float32[:])")(lambda x: x + x)  # The first compile in a process takes a second more.


NUMPY = NumPy()


def _c_function(kind: type[ctypes.CDLL], library: str, name: str, declarations: dict[str, Any]) -> Any:
    function = kind(library)[name]
    for attribute, declared in declarations.items():
        if declared is not None or attribute == "restype":
            setattr(function, attribute, declared)
    return function


def _as_compiled(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value) if isinstance(value, numbers.Number | str | type) else getattr(value, "__code__", None)


def _rebuild(kind: Any, states: dict[str, Any]) -> Any:
    return kind._rebuild(**states)


def _seed(python: Any, numpy: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002


def _overload(function: Any, implementation: Any, options: dict[str, Any], strict: bool) -> None:
    from numba.extending import overload

    overload(function, options, strict)(implementation)
