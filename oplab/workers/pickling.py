"""Pickles for another process of ours. They keep strides, and hold the user's own code by value."""

from __future__ import annotations

import functools
import io
import marshal
import pickle
import pkgutil
import sys
import threading
from collections.abc import Sequence
from dataclasses import dataclass
from types import CodeType, FunctionType, ModuleType
from typing import IO, Any

import cloudpickle
import numpy as np
from hypothesis import strategies

from oplab.layout import Layout
from oplab.operators import Operator, registry
from oplab.workers import libraries, mirrors
from oplab.workers.refusals import LeftBehind, Unsendable
from oplab.workers.walk import home_of, is_users

_REGISTERING = threading.Lock()
_TEST_RUNNERS = ("_pytest.fixtures.", "_pytest.mark.", "unittest.case._Outcome")
_CACHED_FUNCTION = type(functools.cache(len))


@dataclass(frozen=True)
class _Globals:
    module: ModuleType

    def __reduce__(self) -> tuple[Any, ...]:
        if is_users(self.module.__name__):
            return mirrors.namespace, mirrors.description(self.module)
        return vars, (self.module,)


class Pickler(cloudpickle.Pickler):
    def __init__(self, file: IO[bytes], known: dict[int, Any] | None = None) -> None:
        """`known` gives the reduction of certain objects, by their ids."""
        super().__init__(file)
        self.known, self.libraries = known or {}, libraries.loaded()
        self.seen: list[Any] = []
        """Every object so far, but for plain data."""

    def reducer_override(self, value: Any) -> Any:
        if id(value) in self.known:
            return self.known[id(value)]
        self.seen.append(value)
        if type(value) is np.ndarray:
            if value.dtype.hasobject or (layout := Layout.of(value)) == Layout.contiguous(value.shape):
                return NotImplemented
            return Layout.place, (layout, value.copy())
        if isinstance(value, CodeType):  # cloudpickle drops the name of its file.
            return marshal.loads, (marshal.dumps(value, 2),)  # Later versions give other bytes from call to call.
        if isinstance(value, strategies.SearchStrategy):  # Only the caller draws.
            return strategies.nothing, ()
        if isinstance(value, Operator) and value.built_in:
            return registry.lookup, (value.key,)
        if callable(value) and not isinstance(value, type) and (name := _library_name(value)):
            return NotImplemented if isinstance(value, FunctionType) else (pkgutil.resolve_name, (name,))
        for library in self.libraries.values():
            if (reduced := library.reduce(value)) is not NotImplemented:
                return reduced
        if isinstance(value, ModuleType) and is_users(value.__name__) and sys.modules.get(value.__name__) is value:
            if mirrors.is_extension(value):
                return mirrors.extension, (value.__name__, value.__file__)
            return mirrors.mirror, mirrors.description(value)
        if isinstance(value, _CACHED_FUNCTION):
            return _cached, (value.__wrapped__, value.cache_parameters())
        if isinstance(value, functools.cached_property):
            return functools.cached_property, (value.func,), {"attrname": value.attrname}
        if f"{type(value).__module__}.{type(value).__name__}".startswith(_TEST_RUNNERS):
            self.seen.pop()
            return LeftBehind, (type(value).__name__, {"param": value.param} if "param" in vars(value) else {})
        if isinstance(value, FunctionType):
            return self._function(value)
        return self._by_value(value) if isinstance(value, type) else NotImplemented

    def _function(self, function: FunctionType) -> Any:
        """Its globals are those of its module in the worker: a mirror of the user's, or a library's own."""
        if "registry" in vars(function) and home_of(function) == "functools":
            return _single_dispatch, (dict(vars(function)["registry"]),)
        home = sys.modules.get(home_of(function))
        if home is None or vars(home) is not function.__globals__:
            return self._by_value(function)
        self.globals_ref.setdefault(id(function.__globals__), _Globals(home))
        if (reduced := self._by_value(function)) is not NotImplemented and not is_users(home.__name__):
            reduced[2][1].update(__globals__={}, _cloudpickle_submodules=[])
        return reduced

    def _by_value(self, value: Any) -> Any:
        module = sys.modules.get(value.__module__) if is_users(value.__module__) else None
        with _REGISTERING:  # cloudpickle's list is global, and the user's own pickles must not change.
            if (
                not module
                or mirrors.is_extension(module)
                or module.__name__ in cloudpickle.list_registry_pickle_by_value()
            ):
                return super().reducer_override(value)
            cloudpickle.register_pickle_by_value(module)
            try:
                return super().reducer_override(value)
            finally:
                cloudpickle.unregister_pickle_by_value(module)


def _library_name(value: Any) -> str | None:
    module, name = getattr(value, "__module__", None), getattr(value, "__name__", None)
    if not (isinstance(module, str) and isinstance(name, str)) or is_users(module):
        return None
    return f"{module}:{name}" if getattr(sys.modules.get(module), "__dict__", {}).get(name) is value else None


def _single_dispatch(registry: dict[type, Any]) -> Any:
    function = functools.singledispatch(registry[object])
    for kind, implementation in registry.items():
        function.register(kind, implementation)
    return function


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


class Shared:
    """Objects that both processes have. Messages refer to them by number, so each side keeps its own."""

    def __init__(self, objects: Sequence[Any]) -> None:
        self.objects = objects
        self._known = {id(each): (_shared, (number,)) for number, each in enumerate(objects) if each is not _shared}

    def dumps(self, message: Any) -> bytes:
        file = io.BytesIO()
        try:
            Pickler(file, self._known).dump(message)
        except Exception as error:
            raise Unsendable(f"{type(error).__name__}: {error}") from error
        return file.getvalue()

    def loads(self, data: bytes) -> Any:
        return _Unpickler(data, self.objects).load()


def _shared(number: int) -> Any:
    raise pickle.UnpicklingError("this message is for Shared.loads")


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, objects: Sequence[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self.objects = objects

    def find_class(self, module: str, name: str) -> Any:
        return self.objects.__getitem__ if (module, name) == (__name__, "_shared") else super().find_class(module, name)
