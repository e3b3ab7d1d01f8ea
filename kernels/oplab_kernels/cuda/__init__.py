"""CUDA kernels, a module per family, and a simulator to run them on. A module is imported on first use."""

import importlib.util
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_") or not name.isidentifier() or not importlib.util.find_spec(f"{__name__}.{name}"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f"{__name__}.{name}")
