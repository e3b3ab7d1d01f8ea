"""Finds backends. Each is imported only once its library has been."""

from __future__ import annotations

import functools
import sys
from typing import Any

import array_api_compat

from oplab.checker.backends.numpy import NUMPY, Numba
from oplab.checker.backends.protocol import Backend

LIBRARIES = ("numpy", "numba", "torch", "jax")


@functools.cache
def backend_for(library: str) -> Backend:
    if library == "torch":
        from oplab.checker.backends.pytorch.backend import Torch

        return Torch()
    if library == "jax":
        from oplab.checker.backends.jax import Jax

        return Jax()
    return Numba() if library == "numba" else NUMPY


def loaded() -> dict[str, Backend]:
    return {library: backend_for(library) for library in LIBRARIES if sys.modules.get(library)}


def to_host(value: Any) -> Any:
    """A framework's array as NumPy's; anything else as it is."""
    if array_api_compat.is_torch_array(value):
        return backend_for("torch").fetch(value)
    return backend_for("jax").fetch(value) if array_api_compat.is_jax_array(value) else value
