"""A kernel as a Python function for one launch. The user's own objects are not changed.

With the compiler's types it computes what the compiled one would. Without them it follows NumPy's rules. That is
for the catalogue's kernels, which spell their conversions out, and for debugging one that does not compile.
"""

from __future__ import annotations

import functools
import math
from types import BuiltinFunctionType, CellType, CodeType, FunctionType, ModuleType
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda.simulator import arithmetic
from oplab_kernels.cuda.simulator.intrinsics import Intrinsics
from oplab_kernels.cuda.simulator.memory import FromEnd
from oplab_kernels.cuda.simulator.typed import Typed


def _constant(value: Any) -> Any:
    """To Numba a literal is 64 bits wide, so a sum that starts at 0 or 0.0 is taken in float64."""
    if type(value) is float:
        return np.float64(value)
    if type(value) is int and value <= 0:
        return FromEnd(value) if value else np.int64(0)
    if type(value) is tuple:
        return tuple(map(_constant, value))
    return _with_constants(value) if isinstance(value, CodeType) else value


def _with_constants(code: CodeType) -> CodeType:
    return code.replace(co_consts=tuple(map(_constant, code.co_consts)))


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that the code looks up."""
    return set(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


@functools.cache
def _imported_by_name() -> dict[int, tuple[Any, str]]:
    """For `from math import exp` and the like: where each object comes from, by its id."""
    modules = [module for module in (math, cuda, getattr(cuda, "libdevice", None)) if module]
    return {
        id(value): (module, name)
        for module in modules
        for name, value in vars(module).items()
        if callable(value) and not hasattr(value, "bitwidth")
    }


class _Module:
    def __init__(self, module: ModuleType, translator: Translator) -> None:
        self._module, self._translator = module, translator

    def __getattr__(self, name: str) -> Any:
        value = vars(self)[name] = self._translator.translate(getattr(self._module, name))
        return value


class Translator:
    def __init__(self, intrinsics: Intrinsics) -> None:
        self._modules = {"math": arithmetic.MATH, "numba.cuda": intrinsics, "numba.cuda.cg": intrinsics.cg}
        self._modules["numba.cuda.libdevice"] = arithmetic.LIBDEVICE
        self._functions: dict[FunctionType, FunctionType] = {}
        self._typed: dict[Typed, FunctionType] = {}
        self.names: set[str] = set()
        """All that the translated functions look up."""

    def translate(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return self._modules.get(value.__name__) or _Module(value, self)
        if isinstance(value, BuiltinFunctionType) and value.__module__ == "builtins":
            return arithmetic.BUILTINS.get(value.__name__, value)
        if origin := _imported_by_name().get(id(value)):
            return getattr(self.translate(origin[0]), origin[1])
        function = getattr(value, "py_func", value)
        if isinstance(function, FunctionType):
            return self._functions.get(function) or self._function(function)
        return _constant(value)

    def with_types(self, form: Typed) -> FunctionType:
        if form not in self._typed:
            scope = dict(self.translate(form.function).__globals__)
            scope |= {name: self.translate(value) for name, value in form.captured.items()}
            scope |= {name: self.with_types(x) if isinstance(x, Typed) else x for name, x in form.helpers.items()}
            self._typed[form] = FunctionType(form.code, scope)
        return self._typed[form]

    def _function(self, function: FunctionType) -> FunctionType:
        scope: dict[str, Any] = {"__name__": function.__module__, **arithmetic.BUILTINS}
        cells = tuple(CellType() for _ in function.__closure__ or ())
        code = _with_constants(function.__code__)
        copy = self._functions[function] = FunctionType(code, scope, None, _constant(function.__defaults__), cells)
        self.names |= (names := names_in(code))
        scope.update({name: self.translate(function.__globals__[name]) for name in names & function.__globals__.keys()})
        for cell, original in zip(cells, function.__closure__ or (), strict=True):
            cell.cell_contents = self.translate(original.cell_contents)
        return copy
