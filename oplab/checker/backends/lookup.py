"""Finds the backend of an array. Each is imported only once one of its arrays appears."""

from __future__ import annotations

from typing import Any

import array_api_compat

from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.protocol import Backend


def backend_of(value: Any) -> Backend:
    if array_api_compat.is_torch_array(value):
        from oplab.checker.backends.pytorch.backend import Torch

        return Torch()
    if array_api_compat.is_jax_array(value):
        from oplab.checker.backends.jax.backend import Jax

        return Jax()
    return NUMPY
