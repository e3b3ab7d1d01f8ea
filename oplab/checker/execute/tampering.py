"""Notices a kernel that replaces a part of the reference, or of the comparison, and puts that back."""

from __future__ import annotations

import contextlib
import sys
from types import FunctionType, ModuleType
from typing import Any

from oplab.checker.model.failure import Fault
from oplab.workers.walk import home_of, is_users, names_in, reached

_JUDGES = ("oplab.checker.judge", "oplab.checker.engine", "oplab.checker.model.constants")
_LIBRARIES = ("numpy", "torch", "torch.nn.functional", "jax.numpy", "jax.nn", "math")
_ABSENT = object()


class Tampering:
    """It is no sandbox: code that shares a process can always get round it. `oplab grade` shares none."""

    def __init__(self, reference: Any) -> None:
        used = list(reached(reference))
        functions = [each for each in used if isinstance(each, FunctionType) and is_users(home_of(each))]
        self._names = frozenset[str]().union({"forward"}, *(names_in(each.__code__) for each in functions))
        self._code = [(each, each.__code__) for each in functions]
        judges = [module for name, module in list(sys.modules.items()) if name.startswith(_JUDGES)]
        judges += [x for module in judges for x in vars(module).values() if _is_class_of(x, module.__name__)]
        owners = [*map(sys.modules.get, _LIBRARIES), getattr(sys.modules.get("torch"), "Tensor", None)]
        owners += [sys.modules.get(home_of(each)) for each in functions]
        owners += [each for each in used if isinstance(each, ModuleType)]
        owners += [kind for each in used if hasattr(type(each), "forward") for kind in (each, type(each))]
        self._judges = set(map(id, judges))
        self._watched = {id(each): (each, dict(vars(each))) for each in (*judges, *owners) if each is not None}

    def require_none(self) -> None:
        replaced = [f"the code of {each.__name__}" for each, code in self._code if each.__code__ is not code]
        for function, code in self._code if replaced else ():
            function.__code__ = code
        for owner, before in self._watched.values():
            with contextlib.suppress(Exception):  # An array that has changed does not compare to a boolean.
                if vars(owner) == before:
                    continue
            for name, now in list(vars(owner).items()):
                if now is not (old := before.get(name, _ABSENT)) and self._matters(owner, name, old, now):
                    delattr(owner, name) if old is _ABSENT else setattr(owner, name, old)
                    replaced.append(f"{getattr(owner, '__name__', type(owner).__name__)}.{name}")
            before.update(vars(owner))
        if replaced:
            raise Fault("patched", f"replaced {replaced[0]}, which the reference or the comparison relies on")

    def _matters(self, owner: Any, name: str, old: Any, now: Any) -> bool:
        """Libraries rebind their own names as they load, and a user's globals may hold state."""
        if id(owner) in self._judges:
            return old is not _ABSENT and (callable(old) or name.isupper())
        is_library = not is_users(owner.__name__ if isinstance(owner, ModuleType) else getattr(owner, "__module__", ""))
        was_code = (
            callable(old) or isinstance(old, ModuleType) or (old is _ABSENT and not isinstance(owner, ModuleType))
        )
        if not was_code or not (callable(now) or isinstance(old, ModuleType)):
            return False
        home = home_of(now) if isinstance(now, FunctionType) else type(now).__module__
        is_foreign = is_users(home) or home == "unittest.mock"
        is_wrapper = getattr(now, "__wrapped__", None) is old and not is_foreign
        return (is_library and is_foreign) or (name in self._names and not is_wrapper)


def _is_class_of(value: Any, module: str) -> bool:
    return isinstance(value, type) and value.__module__ == module
