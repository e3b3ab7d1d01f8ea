"""Numba's compiled functions, and what is registered for them."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

import numba
import numpy as np
from numba.core.typing.templates import builtin_registry

from oplab.workers.libraries.protocol import Library
from oplab.workers.refusals import Unsendable
from oplab.workers.walk import reached


class Numba(Library):
    def reduce(self, value: Any) -> Any:
        """Numba would pickle the function by itself, and its helpers by name."""
        if not hasattr(type(value), "_reduce_states"):
            return NotImplemented
        _require_current(value)
        states = value._reduce_states()
        if "uuid" in states:  # A worker keeps what it compiled under this, with the globals as they were then.
            states["uuid"] = f"{states['uuid']}-{hash(tuple(map(_as_compiled, reached(value))))}"
        return _rebuild, (value._reduce_class(), states)

    def setup(self, functions: Collection[Any], names: Collection[str]) -> list[Callable[[], Any]]:
        """`overload` and `register_jitable` write into Numba's registry, not into the function."""
        sent = set(map(id, functions))
        overloads = [each for each in builtin_registry.functions if id(getattr(each, "key", None)) in sent]
        return [
            partial(_overload, each.key, each._overload_func, each._jit_options, each._strict)
            for each in overloads
            if hasattr(each, "_overload_func")
        ]

    def warm_up(self) -> None:
        numba.njit("float32[:](float32[:])")(lambda x: x + x)  # The first compile in a process takes a second more.


def _require_current(dispatcher: Any) -> None:
    """Numba freezes globals as it compiles. A worker would take today's, and check other code than runs here."""
    scope = getattr(getattr(dispatcher, "py_func", None), "__globals__", {})
    for compiled in getattr(dispatcher, "overloads", {}).values():
        blocks = getattr(getattr(compiled, "type_annotation", None), "blocks", {})
        for statement in (each for block in blocks.values() for each in block.body):
            if type(frozen := getattr(statement, "value", None)).__name__ == "Global":
                name, then = frozen.name, frozen.value  # type: ignore[union-attr]
                if (now := scope.get(name, then)) is not then and not (
                    isinstance(now, numbers.Number | tuple | str) and repr(now) == repr(then)
                ):
                    raise Unsendable(f"{dispatcher.__name__} was compiled with an earlier {name}; define it again")


def _as_compiled(value: Any) -> Hashable:
    if isinstance(value, np.ndarray):
        return value.tobytes()
    return repr(value) if isinstance(value, numbers.Number | str | type) else getattr(value, "__code__", None)


def _rebuild(kind: Any, states: dict[str, Any]) -> Any:
    return kind._rebuild(**states)


def _overload(function: Any, implementation: Any, options: dict[str, Any], strict: bool) -> None:
    numba.extending.overload(function, options, strict)(implementation)
