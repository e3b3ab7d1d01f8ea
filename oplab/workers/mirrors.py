"""The user's modules, as a worker has them: not imported, but filled with what the caller's hold now.

Importing them would run their top level again, and would miss a patch, a reload or an edit since.
"""

from __future__ import annotations

import functools
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

_mirrors: dict[str, ModuleType] = {}
"""One object for each name, for good: PyTorch's compiler remembers modules."""


def description(module: ModuleType) -> tuple[Any, ...]:
    """The arguments of `mirror`."""
    own = vars(module)
    dunders: dict[str, Any] = {name: own[name] for name in ("__file__", "__package__") if name in own}
    dunders |= {"__path__": list(own["__path__"])} if "__path__" in own else {}
    return module.__name__, dunders, [] if module.__name__ == "__main__" else [name for name in own if name[:2] != "__"]


def mirror(name: str, dunders: dict[str, Any], attributes: list[str]) -> ModuleType:
    """Those of the `attributes` that are not sent come from a fresh run of the module's file, if they are looked up."""

    def missing(attribute: str) -> Any:
        if attribute in attributes and dunders.get("__file__"):
            return from_file(name, dunders["__file__"], attribute)
        raise AttributeError(f"module {name!r} has no attribute {attribute!r}")

    module = sys.modules[name] = _mirrors.setdefault(name, ModuleType(name))
    vars(module).update(dunders, __getattr__=missing, __spec__=importlib.machinery.ModuleSpec(name, None))
    return module


def namespace(*described: Any) -> dict[str, Any]:
    return vars(mirror(*described))


def from_file(name: str, file: str, attribute: str) -> Any:
    return getattr(_fresh.get(name) or _run_file(name, file), attribute)


_fresh: dict[str, ModuleType] = {}


def _run_file(name: str, file: str) -> ModuleType:
    spec = importlib.util.spec_from_file_location(name, file)
    assert spec is not None
    assert spec.loader is not None
    module = _fresh[name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


@functools.cache
def extension(name: str, file: str) -> ModuleType:
    """A compiled module, which may have been built in a folder that is not on the path."""
    if name not in sys.modules:
        sys.modules[name] = _run_file(name, file)
        del _fresh[name]
    return sys.modules[name]


def is_extension(module: Any) -> bool:
    return str(vars(module).get("__file__")).endswith(tuple(importlib.machinery.EXTENSION_SUFFIXES))


def is_mirror(module: ModuleType) -> bool:
    return _mirrors.get(module.__name__) is module


def has_run_files() -> bool:
    return bool(_fresh)


def empty_all() -> None:
    """Before another check. Dunder names stay, as compilers keep things of theirs under such."""
    for name, module in _mirrors.items():
        for attribute in [each for each in vars(module) if not each.startswith("__")]:
            delattr(module, attribute)
        if name != "__main__":
            sys.modules.pop(name, None)
