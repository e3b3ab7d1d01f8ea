"""Triton's kernels hold locks and compiled code, so a worker makes them again from their Python functions."""

from __future__ import annotations

import copy
import inspect
import re
from types import ModuleType
from typing import Any

from triton.runtime import jit
from triton.runtime.autotuner import Autotuner
from triton.runtime.interpreter import InterpretedFunction

from oplab.workers.libraries.protocol import Library

_OPTIONS = ("version", "do_not_specialize", "do_not_specialize_on_alignment", "debug", "noinline", "launch_metadata")


class Triton(Library):
    def reduce(self, value: Any) -> Any:
        if isinstance(value, Autotuner):  # Without what it has measured.
            fresh = copy.copy(value)
            fresh.cache, fresh.nargs, fresh.restore_copies = {}, None, {}
            vars(fresh).pop("do_bench", None)
            return object.__new__, (type(value),), vars(fresh)
        if not isinstance(value, jit.JITCallable | InterpretedFunction):
            return NotImplemented
        options = getattr(value, "kwargs", None) or {
            name: getattr(value, name) for name in _OPTIONS if hasattr(value, name)
        }
        # Triton reads the source, annotations included, and so needs globals that the code itself never looks up.
        named = {name: value.fn.__globals__.get(name) for name in re.findall(r"\w+", inspect.getsource(value.fn))}
        needed = {name: each for name, each in named.items() if isinstance(each, ModuleType) or _is_tritons(each)}
        return _remade, (type(value), value.fn, options, needed)

    def is_compiled(self, value: Any) -> bool:
        return isinstance(value, jit.JITFunction)


def _is_tritons(value: Any) -> bool:
    return str(getattr(value, "__module__", "")).startswith("triton.language")


def _remade(kind: type, function: Any, options: dict[str, Any], needed: dict[str, Any]) -> Any:
    function.__globals__.update(needed)
    return kind(function, **options)
