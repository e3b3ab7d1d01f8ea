"""An object, packed for a worker with all that it needs to behave there as it would here."""

from __future__ import annotations

import io
import linecache
import pickle
import secrets
import sys
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, ModuleType
from typing import IO, Any

import numpy as np

from oplab.layout import owner_of
from oplab.workers import libraries, mirrors, patches
from oplab.workers.pickling import Pickler, Shared
from oplab.workers.refusals import Unsendable
from oplab.workers.walk import home_of, is_users, names_in, uses

_DYNAMIC = {"getattr", "globals", "vars", "import_module", "__import__", "modules"}
Setup = list[Callable[[], Any]]


@dataclass(frozen=True)
class Parcel:
    data: bytes
    libraries: tuple[str, ...]
    """Those that it uses, which a supervisor can import ahead."""
    has_compiled: bool
    """Whether a worker that has just had the same data should keep what it loaded then."""
    token: str = field(default_factory=secrets.token_hex)

    def unpack(self) -> tuple[Any, Setup, Shared]:
        unpickler = pickle.Unpickler(io.BytesIO(self.data))
        for call in unpickler.load():  # before the content, which may compile as it is loaded
            call()
        content = unpickler.load()
        return content, unpickler.load(), Shared(unpickler.load())


class Packing:
    """Pickles the content, sees what that reaches, and does so again with what it needs, until nothing is added."""

    def __init__(self, content: Any, *, with_random_state: bool = True) -> None:
        self.content, self._with_random_state = content, with_random_state
        self.imported: list[str] = []
        """The globals that do not pickle, by dotted name. A worker takes them from a fresh run of their file."""
        self._known: dict[int, Any] = {}

    def pack(self) -> tuple[Parcel, Shared]:
        needs = None
        while True:
            if pickler := self._dump(file := io.BytesIO(), needs):
                found, known = _Needs(pickler.seen), len(self._known)
                self._keep_views(pickler.seen)
                if needs and found.key == needs.key and len(self._known) == known:
                    break
                needs = found
        shared = list(pickler.seen)
        pickler.dump(shared)
        has_compiled = any(each.is_compiled(value) for each in needs.libraries.values() for value in shared)
        return Parcel(file.getvalue(), tuple(needs.libraries), has_compiled), Shared(shared)

    def _dump(self, file: IO[bytes], needs: _Needs | None) -> Pickler | None:
        """`None` if it failed in a way that has since been mended."""
        pickler = Pickler(file, self._known)
        try:
            for part in (
                (needs.before(), self.content, needs.after(self._with_random_state)) if needs else (self.content,)
            ):
                pickler.dump(part)
        except Unsendable:
            raise
        except Exception as error:
            if not self._import_what_fails(found := _Needs(pickler.seen)):
                first_line = str(error).partition("\n")[0]
                raise Unsendable(f"{self._what_fails(found)} cannot be pickled ({first_line})") from error
            return None
        return pickler

    def _import_what_fails(self, needs: _Needs) -> bool:
        homes = {*needs.modules, *(sys.modules.get(home_of(each)) for each in needs.functions)}
        before = len(self._known)
        for module in homes:
            if module and module.__name__ != "__main__" and (path := vars(module).get("__file__")):
                for name in needs.names & vars(module).keys():
                    value = vars(module)[name]
                    if not isinstance(value, FunctionType | type | ModuleType) and not self._pickles(value):
                        self.imported.append(f"{module.__name__}.{name}")
                        self._known[id(value)] = mirrors.from_file, (module.__name__, path, name)
        return len(self._known) > before

    def _what_fails(self, needs: _Needs) -> str:
        for function in reversed(needs.functions):
            for where, value in uses(function, frozenset())[0].items():
                if where != () and not isinstance(value, FunctionType) and not self._pickles(value):
                    name = function.__code__.co_freevars[where] if isinstance(where, int) else where
                    return f"{name}, which {function.__name__} uses,"
        return "it"

    def _keep_views(self, seen: list[Any]) -> None:
        """Arrays that share memory here do so there."""
        by_owner = defaultdict(list)
        for array in (each for each in seen if type(each) is np.ndarray and each.size):
            by_owner[id(owner_of(array))].append(array)
        for array in (array for arrays in by_owner.values() if len(arrays) > 1 for array in arrays):
            if (owner := owner_of(array)) is not array and owner.flags.forc and not owner.dtype.hasobject:
                offset = array.ctypes.data - owner.ctypes.data
                self._known[id(array)] = _view, (owner, array.shape, array.dtype, offset, array.strides)

    def _pickles(self, value: Any) -> bool:
        try:
            Pickler(io.BytesIO(), self._known).dump(value)
        except Exception:
            return False
        return True


class _Needs:
    """What the objects of a pickle rely on without holding it."""

    def __init__(self, seen: list[Any]) -> None:
        self.seen = seen
        self.functions = [each for each in seen if isinstance(each, FunctionType) and is_users(home_of(each))]
        code = [each.__code__ for each in self.functions]
        self.names = frozenset[str]().union(*map(names_in, code))
        if self.names & _DYNAMIC:  # Then a string may be a name too.
            self.names |= {each for one in code for each in one.co_consts if isinstance(each, str)}
        packages = {each.__globals__.get("__package__") for each in self.functions} - {None, ""}
        imports = {*self.names, *(f"{package}.{name}" for package in packages for name in self.names)}
        imports |= {name.rsplit(".", n)[0] for name in imports & sys.modules.keys() for n in range(name.count(".") + 1)}
        imports |= {each.__name__ for each in seen if isinstance(each, ModuleType)}
        imports |= {home_of(each) for each in self.functions if "globals" in each.__code__.co_names}
        self.modules = [sys.modules[name] for name in sorted(imports) if sys.modules.get(name) and is_users(name)]
        used = {name.partition(".")[0] for name in (*imports, *(str(_module_of(each)) for each in seen))}
        self.libraries = {
            name: each for name, each in libraries.loaded().items() if name in {"numpy", *used} or f"{name}lib" in used
        }
        self.key = self.names, len(self.functions), len(self.modules), len(self.libraries)

    def before(self) -> Setup:
        own = {name for name in sys.modules.copy() if "." not in name and is_users(name)}
        compiled = [
            each
            for name, each in sys.modules.copy().items()
            if name.partition(".")[0] in own and each and mirrors.is_extension(each)
        ]
        # A notebook's cells are in no file. Tracebacks want their text, and so do compilers that read it.
        files = dict.fromkeys(each.__code__.co_filename for each in self.functions)
        sources = {file: entry for file in files if (entry := linecache.cache.get(file)) and entry[1:2] == (None,)}
        calls: Setup = [partial(_keep_sources, sources, compiled)]
        for module in self.modules:
            if not mirrors.is_extension(module):
                wanted = sorted(name for name in self.names & vars(module).keys() if not name.startswith("__"))
                calls.append(partial(_fill, module, {name: vars(module)[name] for name in wanted}))
        return calls

    def after(self, with_random_state: bool) -> Setup:
        settings = [call for each in self.libraries.values() for call in each.setup(self.functions, self.names)]
        settings += [call for each in self.libraries.values() if with_random_state for call in each.random_state()]
        return [*patches.comparisons(self.seen, self.names), *settings]


def _module_of(value: Any) -> Any:
    return (value if isinstance(value, FunctionType | type) else type(value)).__module__


def _keep_sources(sources: dict[str, Any], compiled: list[ModuleType]) -> None:
    """Unpickling the `compiled` modules has loaded them, and so registered what they define."""
    linecache.cache.update(sources)


def _view(owner: np.ndarray, shape: tuple[int, ...], dtype: np.dtype, offset: int, strides: Any) -> np.ndarray:
    return np.ndarray(shape, dtype, owner.reshape(-1, order="A").view(np.uint8), offset, strides)


def _fill(module: ModuleType, attributes: dict[str, Any]) -> None:
    vars(module).update(attributes)
