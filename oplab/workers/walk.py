"""What a function reaches through its globals, its closure and the attributes of modules, without calling it."""

from __future__ import annotations

import functools
import os
import sys
import sysconfig
from collections.abc import Callable, Hashable, Iterator
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_STANDARD_LIBRARY = tuple({sysconfig.get_path(name) + os.sep for name in ("stdlib", "platstdlib")})
CORE_LIBRARIES = {"oplab", "oplab_kernels", "pytest_oplab", "numpy", "numba", "torch", "jax", "jaxlib", "triton"}
"""These count as libraries wherever they are installed."""
_CALLERS_OF_KERNELS = ("oplab.ops", "oplab_kernels")
_LARGEST_TABLE = 256


def is_users(module_name: str | None) -> bool:
    """Whether the module is the user's own code, and not part of Python or of an installed library."""
    package = (module_name or "__main__").partition(".")[0]
    module = sys.modules.get(package)
    if package == "__main__" or module is None:
        return package not in CORE_LIBRARIES and package not in sys.stdlib_module_names
    known = getattr(module, "__dict__", {})
    place = known.get("__file__") or next(iter(known.get("__path__") or ()), None)
    if place is None:
        return known.get("__spec__") is None
    return package not in CORE_LIBRARIES and not is_installed(str(place))


@functools.cache
def is_installed(path: str) -> bool:
    return path.startswith(_STANDARD_LIBRARY) or not {"site-packages", "dist-packages"}.isdisjoint(path.split(os.sep))


def home_of(function: FunctionType) -> str:
    """The module whose globals it uses. A wrapper's `__module__` is that of what it wraps."""
    return str(function.__globals__.get("__name__", function.__module__))


def names_in(code: CodeType) -> frozenset[str]:
    """The globals and attributes that the code looks up, and the modules that it imports."""
    return frozenset(code.co_names).union(*(names_in(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _is_followed(module_name: str | None) -> bool:
    return is_users(module_name) or str(module_name).startswith(_CALLERS_OF_KERNELS)


def uses(value: Any, names: frozenset[str]) -> tuple[dict[Hashable, Any], frozenset[str]]:
    """What calling `value` may use, by name or position, and the attributes that may be looked up on those in turn."""
    found: dict[Any, Any] = {}
    if isinstance(value, FunctionType) and _is_followed(value.__module__):
        names |= (own := names_in(value.__code__))
        found = {name: value.__globals__[name] for name in sorted(own) if name in value.__globals__}
        found |= {at: cell.cell_contents for at, cell in enumerate(value.__closure__ or ()) if cell != CellType()}
        found[()] = value.__defaults__
    elif isinstance(value, ModuleType):
        found = {
            name: vars(value)[name] for name in sorted(names) if name in vars(value) and _is_followed(value.__name__)
        }
    elif isinstance(value, functools.partial):
        found = dict(enumerate([value.func, *value.args])) | value.keywords
    elif isinstance(value, MethodType):
        found = dict(enumerate([value.__self__, value.__func__]))
    elif isinstance(value, dict | list | tuple) and len(value) <= _LARGEST_TABLE:
        found = dict(value if isinstance(value, dict) else enumerate(value))
    elif isinstance(value, type) and is_users(value.__module__):
        found = {name: getattr(each, "__func__", each) for name, each in vars(value).items()}
    elif is_users(type(value).__module__):
        found = {**vars(type(value)), **getattr(value, "__dict__", {})}
    elif isinstance(value, FunctionType) or str(type(value).__module__).startswith(("functools", "numba.")):
        found = {"__wrapped__": getattr(value, "__wrapped__", None)}
    return found, names


def reached(root: Any) -> Iterator[Any]:
    """`root`, and all that it uses at any depth."""
    pending, seen = [(root, frozenset[str]())], {}
    while pending:
        value, names = pending.pop()
        if (key := _key(value, names)) not in seen:
            seen[key] = value
            yield value
            found, names = uses(value, names if isinstance(value, ModuleType) else frozenset())
            pending += [(each, names) for each in found.values()]


def rebuilt(root: Any, replace: Callable[[Any, Callable[[Any], Any]], Any]) -> Any:
    """A copy of `root` in which `replace(value, rebuild)` stands for each value. What it leaves alone is not copied."""
    done: dict[Hashable, tuple[Any, Any]] = {}

    def rebuild(value: Any, names: frozenset[str] = frozenset()) -> Any:
        if (key := _key(value, names)) not in done:
            done[key] = value, value  # stands in while a function reaches itself
            new = replace(value, rebuild)
            if new is value and isinstance(value, FunctionType | ModuleType | functools.partial):
                found, names = uses(value, names if isinstance(value, ModuleType) else frozenset())
                changed = {at: other for at, each in found.items() if (other := rebuild(each, names)) is not each}
                new = _copy(value, changed) if changed.keys() - {"__wrapped__"} else value
            done[key] = value, new
        return done[key][1]

    return rebuild(root)


def _key(value: Any, names: frozenset[str]) -> Hashable:
    return id(value), names if isinstance(value, ModuleType) else None


def _copy(value: Any, changed: dict[Any, Any]) -> Any:
    named = {name: each for name, each in changed.items() if isinstance(name, str)}
    if isinstance(value, functools.partial):
        function, *arguments = (changed.get(at, each) for at, each in enumerate([value.func, *value.args]))
        return functools.partial(function, *arguments, **value.keywords | named)
    if isinstance(value, ModuleType):
        module = ModuleType(value.__name__)
        vars(module).update(vars(value), **named)
        return module
    cells = tuple(CellType(changed[at]) if at in changed else cell for at, cell in enumerate(value.__closure__ or ()))
    copy = FunctionType(value.__code__, value.__globals__ | named, value.__name__, value.__defaults__, cells)
    copy.__kwdefaults__ = value.__kwdefaults__
    return copy
