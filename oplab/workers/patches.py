"""Notices libraries that were changed in the caller's process, as a worker would import them unchanged."""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Collection
from functools import partial
from types import FunctionType, ModuleType
from typing import Any

from oplab.graph import Graph
from oplab.operators import Operator, registry
from oplab.operators.kernel import Hook
from oplab.workers.refusals import Unsendable
from oplab.workers.walk import CORE_LIBRARIES, is_users

_CONSTANT = re.compile(r"[A-Z][A-Z0-9_]*$")
"""A private name in capitals is as often a cache."""


def comparisons(seen: Collection[Any], names: Collection[str]) -> list[Callable[[], None]]:
    """Calls that raise in a worker, if a library's module or class that the code uses differs from the caller's."""
    modules = [each for each in seen if isinstance(each, ModuleType) and not is_users(each.__name__)]
    if any(isinstance(each, Operator | Graph) for each in seen) or {"oplab", "oplab.ops"} & set(map(_name, modules)):
        _require_plain_catalogue()
    for module in modules:  # The list grows.
        inner = (vars(module).get(name) for name in names)
        modules += [each for each in inner if isinstance(each, ModuleType) and each not in modules]
    code = [each for each in seen if isinstance(each, FunctionType | type) and not is_users(each.__module__)]
    homes = [sys.modules.get(each.__module__) for each in code]
    classes = [base for each in code if isinstance(each, type) for base in each.__mro__]
    holders = {_name(each): each for each in [*modules, *homes, *classes] if each is not None}
    watched = {name: _watched(name, holder, names) for name, holder in holders.items()}
    return [partial(_require_same, name, traits) for name, traits in watched.items() if traits]


def _name(holder: Any) -> str:
    return holder.__name__ if isinstance(holder, ModuleType) else f"{holder.__module__}:{holder.__name__}"


def _watched(name: str, holder: Any, names: Collection[str]) -> dict[str, str]:
    """The traits of functions from other packages, and of constants, which is what patches leave."""
    package, own = name.partition(":")[0].partition(".")[0], dict(vars(holder))
    if package in sys.stdlib_module_names:  # Test runners and notebooks patch Python's own modules all the time.
        own = {} if package == "builtins" else {each: own[each] for each in own.keys() & names}
    has_constants = package not in CORE_LIBRARIES and package not in sys.stdlib_module_names
    kept = [each for each, value in own.items() if callable(value) or (has_constants and _CONSTANT.match(each))]
    return {each: trait for each in kept if (trait := _trait(own[each])) != f"code from {package}"}


def _trait(value: Any) -> str:
    """A constant's value; or the package that made something, whatever name it has taken from what it wraps."""
    if type(value) in (bool, int, float, str):
        return repr(value)
    made_in = value.__globals__.get("__name__") if type(value) is FunctionType else None
    return (
        f"code from {str(made_in or (value if isinstance(value, type) else type(value)).__module__).partition('.')[0]}"
    )


def _require_same(name: str, traits: dict[str, str]) -> None:
    module, _, inner = name.partition(":")
    holder = sys.modules.get(module)
    here = getattr(getattr(holder, inner, None) if inner else holder, "__dict__", {})
    for attribute, trait in traits.items():
        if attribute in here and _trait(here[attribute]) != trait:
            raise Unsendable(f"{name.replace(':', '.')}.{attribute} has been replaced with {trait}")


def _require_plain_catalogue() -> None:
    for operator in registry.catalogue():
        hooks = [*(kernel.hook for kernel in operator.kernels.values()), *vars(operator).values()]
        modules = {getattr(each.function, "__module__", "oplab") for each in hooks if isinstance(each, Hook)}
        if any(map(is_users, modules)):
            raise Unsendable(f"a part of oplab.ops.{operator.name} has been replaced")
