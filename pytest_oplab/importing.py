"""Waits for somebody else to import a module."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Sequence
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from types import ModuleType


@contextlib.contextmanager
def once_imported(name: str, then: Callable[[], None]) -> Iterator[None]:
    """Calls `then` as soon as the module has been imported, which may be now, later in the block, or never."""
    if name in sys.modules:
        then()
        yield
        return
    sys.meta_path.insert(0, watcher := _Watcher(name, then))
    try:
        yield
    finally:
        with contextlib.suppress(ValueError):
            sys.meta_path.remove(watcher)


class _Watcher:
    def __init__(self, name: str, then: Callable[[], None]) -> None:
        self.name, self.then = name, then

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.name:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Notifier(spec.loader, self.then)
        return spec


class _Notifier(Loader):
    def __init__(self, loader: Loader, then: Callable[[], None]) -> None:
        self.loader, self.then = loader, then

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        self.then()
