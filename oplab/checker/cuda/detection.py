"""Whether a plain function launches CUDA kernels, which has to be known before it is called."""

from __future__ import annotations

import functools
import sys
import sysconfig
from collections.abc import Iterable
from types import CellType, CodeType, FunctionType, MethodType, ModuleType
from typing import Any

_LIBRARIES = tuple({sysconfig.get_path(name) for name in ("stdlib", "platstdlib", "purelib", "platlib")})
_LARGEST_TABLE = 256


def reaches_cuda(function: Any) -> bool:
    if "numba.cuda" not in sys.modules:
        return False
    names: set[str] = set()
    pending, seen = [function], {}
    while pending:
        value = pending.pop()
        if value is sys.modules["numba.cuda"] or str(type(value).__module__).startswith("numba.cuda."):
            return True
        if id(value) not in seen:
            seen[id(value)] = value
            pending += _neighbours(value, names)
    return False


def _is_users(module_name: str | None) -> bool:
    file = getattr(sys.modules.get(module_name or ""), "__file__", None) or ""
    return not file.startswith(_LIBRARIES) and (module_name or "").partition(".")[0] not in ("oplab", "builtins")


def _names(code: CodeType) -> set[str]:
    return set(code.co_names).union(*(_names(inner) for inner in code.co_consts if isinstance(inner, CodeType)))


def _neighbours(value: Any, names: set[str]) -> Iterable[Any]:
    """What calling `value` may use. `names` gathers the attributes that the code seen so far looks up."""
    if isinstance(value, FunctionType):
        cells = [cell.cell_contents for cell in value.__closure__ or () if cell != CellType()]  # Not the empty ones.
        if not _is_users(value.__module__):
            return [getattr(value, "__wrapped__", None)]
        names |= (own := _names(value.__code__))
        imported = [sys.modules["numba.cuda"]] * ("numba.cuda" in own or {"numba", "cuda"} <= own)
        return [*map(value.__globals__.get, own), *cells, *(value.__defaults__ or ()), *imported]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, MethodType):
        return [value.__self__, value.__func__]
    if isinstance(value, dict | list | tuple):
        return () if len(value) > _LARGEST_TABLE else value.values() if isinstance(value, dict) else value
    if isinstance(value, ModuleType):
        return [vars(value).get(name) for name in names] if _is_users(value.__name__) else ()
    if _is_users(type(value).__module__):
        return [*vars(type(value)).values(), *getattr(value, "__dict__", {}).values()]
    return [getattr(value, "__wrapped__", None)] if type(value).__module__ == "functools" else ()
