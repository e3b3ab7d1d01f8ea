"""CUDA kernels, a module per family, and a simulator to run them on. A module is imported on first use."""

import importlib
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return importlib.import_module(f"{__name__}.{name}")
