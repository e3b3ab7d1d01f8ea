"""Makes `caffe2.x` another name for `oplab.caffe2.x`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Sequence
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType

from oplab.caffe2.errors import Caffe2Error, missing_names, unsupported

_PACKAGES = ("caffe2.proto", "caffe2.python")


class _Aliases(MetaPathFinder, Loader):
    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        # `from caffe2.python import x` asks for x under the package's own name, which starts with `oplab.`.
        alias = name.removeprefix("oplab.")
        if name in _PACKAGES:
            return ModuleSpec(name, self)
        is_inside = alias.startswith(tuple(f"{package}." for package in _PACKAGES))
        if name.startswith("caffe2.") or is_inside:
            if not is_inside or PathFinder.find_spec(name, path) is None:
                raise ModuleNotFoundError(unsupported(alias))
            return ModuleSpec(name, self) if name == alias else None
        return None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = importlib.import_module(f"oplab.{module.__name__}")


_FINDER = _Aliases()


def is_installed() -> bool:
    return _FINDER in sys.meta_path


def install() -> None:
    """Makes `import caffe2...` resolve to the facade, for the rest of this process."""
    if is_installed():
        return
    if "caffe2" in sys.modules:
        raise Caffe2Error(f"{sys.modules['caffe2']!r} is already imported; call oplab.caffe2.install() before that")
    package = sys.modules["caffe2"] = ModuleType("caffe2", "Caffe2's Python interface, served by oplab.")
    vars(package).update(
        __path__=[], __spec__=ModuleSpec("caffe2", None, is_package=True), __getattr__=missing_names("caffe2")
    )
    sys.meta_path.insert(0, _FINDER)
