"""Other builds of a user's Numba kernels: serial with bounds checks, or plain Python.

A kernel is often a Python launcher around compiled loops, so a function is rebuilt together with whatever it reaches
through its globals, its closure and the attributes of modules.
"""

from __future__ import annotations

import functools
import sys
import sysconfig
import types
import weakref
from collections.abc import Callable, Iterator
from typing import Any

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_CALLERS_OF_KERNELS = ("oplab.ops", "oplab_kernels")
_checked_builds: weakref.WeakKeyDictionary[Any, tuple[tuple[int, ...], Any]] = weakref.WeakKeyDictionary()


def is_dispatcher(value: Any) -> bool:
    numba = sys.modules.get("numba.core.registry")
    return numba is not None and isinstance(value, numba.CPUDispatcher)


def is_refusal(error: BaseException) -> bool:
    """Whether Numba would not compile for these argument types, or has no signature for them."""
    errors = sys.modules.get("numba.core.errors")
    if errors is None:
        return False
    if isinstance(error, errors.NumbaError | errors.UnsupportedBytecodeError):
        return True
    if isinstance(error, TypeError):
        return str(error).startswith("No matching definition")
    return isinstance(error, NotImplementedError) and "float16" in str(error)


def bounds_checked(function: Callable[..., Any]) -> Callable[..., Any] | None:
    """`function` with its Numba kernels serial and bounds-checked; `None` if it reaches none.

    Numba's own `boundscheck=True` misses overruns in parallel loops, which is why this build is serial.
    """
    rebuilt = _Rebuilder(_compile_checked).rebuild(function)
    return None if rebuilt is function else rebuilt


def interpreted(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function` with its Numba kernels as plain Python."""
    return _Rebuilder(lambda dispatcher, python: python).rebuild(function)


def _compile_checked(dispatcher: Any, python: Callable[..., Any]) -> Any:
    import numba

    # A notebook may have redefined a helper since the last check.
    reached = tuple(id(value) for value in _reached(dispatcher.py_func).values())
    cached = _checked_builds.get(dispatcher)
    if cached is None or cached[0] != reached:
        options = {
            key: dispatcher.targetoptions[key] for key in ("error_model", "fastmath") if key in dispatcher.targetoptions
        }
        if dispatcher.targetoptions.get("parallel"):
            options["error_model"] = "numpy"  # as in parallel loops, where dividing by zero does not raise
        build = numba.jit(
            boundscheck=True,
            locals=dispatcher.locals,
            forceobj=not dispatcher.targetoptions.get("nopython", True),
            **options,
        )
        cached = _checked_builds[dispatcher] = (reached, build(python))
    return cached[1]


def _names(code: types.CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _reached(function: types.FunctionType) -> dict[str, Any]:
    return {name: function.__globals__[name] for name in _names(function.__code__) if name in function.__globals__}


def _may_call_kernels(module_name: str, file: str | None) -> bool:
    if module_name.startswith(_CALLERS_OF_KERNELS):
        return True
    return not (module_name.partition(".")[0] == "oplab" or file is None or file.startswith(_LIBRARIES))


class _Rebuilder:
    def __init__(self, build: Callable[[Any, Callable[..., Any]], Any]) -> None:
        self.build = build
        self.done: dict[Any, tuple[Any, Any]] = {}

    def rebuild(self, value: Any, names: frozenset[str] = frozenset()) -> Any:
        """`value` itself, if it reaches no kernel. `names` are the attributes that the caller may look up."""
        key = (id(value), names if isinstance(value, types.ModuleType) else None)
        if key not in self.done:
            self.done[key] = (value, value)  # stands in while a function reaches itself
            self.done[key] = (value, self._rebuild(value, names))
        return self.done[key][1]

    def _rebuild(self, value: Any, names: frozenset[str]) -> Any:
        if is_dispatcher(value):
            return self.build(value, self._function(value.py_func))
        if isinstance(value, types.FunctionType):
            wanted = _may_call_kernels(value.__module__ or "", value.__code__.co_filename)
            return self._function(value) if wanted else value
        if isinstance(value, functools.partial):
            parts = [value.func, *value.args]
            rebuilt = [self.rebuild(part) for part in parts]
            return value if _same(parts, rebuilt) else functools.partial(rebuilt[0], *rebuilt[1:], **value.keywords)
        if isinstance(value, types.ModuleType) and _may_call_kernels(value.__name__, vars(value).get("__file__")):
            return self._module(value, names)
        return value

    def _module(self, module: types.ModuleType, names: frozenset[str]) -> Any:
        found = {name: vars(module)[name] for name in names if name in vars(module)}
        rebuilt = {name: self.rebuild(value, names) for name, value in found.items()}
        if _same(found.values(), rebuilt.values()):
            return module
        copy = types.ModuleType(module.__name__)
        vars(copy).update(vars(module), **rebuilt)
        return copy

    def _function(self, function: types.FunctionType) -> Any:
        names, reached = frozenset(_names(function.__code__)), _reached(function)
        rebuilt = {name: self.rebuild(value, names) for name, value in reached.items()}
        cells = function.__closure__ or ()
        new_cells = tuple(self._cell(cell, names) for cell in cells)
        if _same(reached.values(), rebuilt.values()) and _same(cells, new_cells):
            return function
        copy = types.FunctionType(
            function.__code__, function.__globals__ | rebuilt, function.__name__, function.__defaults__, new_cells
        )
        copy.__kwdefaults__ = function.__kwdefaults__
        return copy

    def _cell(self, cell: types.CellType, names: frozenset[str]) -> types.CellType:
        try:
            contents = cell.cell_contents
        except ValueError:  # not assigned yet
            return cell
        rebuilt = self.rebuild(contents, names)
        return cell if rebuilt is contents else types.CellType(rebuilt)


def _same(first: Any, second: Any) -> bool:
    return all(a is b for a, b in zip(first, second, strict=True))
