"""CPU kernels, a module per family. A module is imported on first use, because importing Numba takes a second."""

import importlib.util
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not name.isidentifier() or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
