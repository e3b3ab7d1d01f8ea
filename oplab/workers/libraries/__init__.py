"""A `Library` for each one that needs it. Each is imported only once its library has been."""

from __future__ import annotations

import functools
import importlib
import sys

from oplab.workers.libraries.protocol import Library

_CLASSES = {"numpy": "NumPy", "numba": "Numba", "torch": "Torch", "jax": "Jax", "triton": "Triton"}


@functools.cache
def library(name: str) -> Library:
    return getattr(importlib.import_module(f"{__name__}.{name}"), _CLASSES[name])()


def loaded() -> dict[str, Library]:
    return {name: library(name) for name in _CLASSES if sys.modules.get(name)}
