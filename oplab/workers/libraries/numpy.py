"""Random states, and C libraries that are called through ctypes."""

from __future__ import annotations

import random
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from oplab.workers import c_libraries
from oplab.workers.libraries.protocol import Library


class NumPy(Library):
    def reduce(self, value: Any) -> Any:
        return c_libraries.reduce(value)

    def random_state(self) -> list[Callable[[], Any]]:
        return [partial(_seed, random.getstate(), np.random.get_state())]  # noqa: NPY002


def _seed(python: Any, numpy: Any) -> None:
    random.setstate(python)
    np.random.set_state(numpy)  # noqa: NPY002
