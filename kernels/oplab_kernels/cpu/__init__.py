"""CPU kernels, a module per family. A module is imported on first use, because importing Numba takes a second."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
