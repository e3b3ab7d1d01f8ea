"""JAX's settings, and those of its functions that do not pickle."""

from __future__ import annotations

from collections.abc import Callable, Collection
from functools import partial
from typing import Any

import jax

from oplab.workers.libraries.protocol import Library


class Jax(Library):
    def reduce(self, value: Any) -> Any:
        if isinstance(value, jax.custom_vjp):  # its __new__ wants the function, which pickle does not pass
            return object.__new__, (type(value),), vars(value)
        return NotImplemented

    def is_compiled(self, value: Any) -> bool:
        return type(value).__name__ == "PjitFunction"

    def setup(self, functions: Collection[Any], names: Collection[str]) -> list[Callable[[], Any]]:
        return [partial(_configure, dict(jax.config.values))]


def _configure(wanted: dict[str, Any]) -> None:
    for name, value in jax.config.values.items():
        if wanted.get(name, value) != value:
            jax.config.update(name, wanted[name])
