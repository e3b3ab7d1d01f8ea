"""JAX's functions as contenders. They are timed as they are given: jitted, or not."""

from __future__ import annotations

import functools
from typing import Any

import jax

from oplab.checker.model.example import Example
from oplab.errors import DefinitionError
from oplab.nesting import leaves, with_leaves
from oplab.operators.kernel import Hook
from oplab.timing.arrays import Outputs
from oplab.timing.clock import Call
from oplab.timing.frameworks import Framework
from oplab.types import is_float


class Jax(Framework):
    def __init__(self, hook: Hook, outputs: Outputs | None = None, backward: Hook | None = None) -> None:
        super().__init__(hook, outputs, backward)
        device = self.backend.device or jax.default_backend()
        self.device = "cpu" if device.startswith("cpu") else device

    def wait(self, results: Any) -> None:
        jax.block_until_ready(results)

    def copier(self, source: Any, target: Any) -> Call:
        return functools.partial(jax.jit(jax.numpy.copy), source)

    def bound(self, arguments: tuple[Any, ...], example: Example) -> Call:
        return _in_64_bits_if_needed(super().bound(arguments, example), example)

    def forward(self, example: Example) -> Call:
        (call := self.awaited(self.bound(arguments := self.arguments(example), example)))()
        if any(isinstance(each, jax.Array) and each.is_deleted() for each in leaves(arguments)):
            raise DefinitionError(
                f"benchmark: {self.adapter.__name__} donates an argument, so it cannot be called twice on the same "
                "arrays; jit it without donate_argnums"
            )
        return call

    def own_backward(self, example: Example, with_forward: bool) -> Call | None:
        flat = leaves(arguments := self.arguments(example))
        if not (wanted := self.adapter.wanted(arguments, self.attrs(example))):
            return None

        def float_outputs(*chosen: Any) -> list[Any]:
            given = dict(zip(wanted, chosen, strict=True))
            call = self.bound(with_leaves(arguments, [given.get(at, each) for at, each in enumerate(flat)]), example)
            return [each for each in jax.tree.leaves(call()) if is_float(jax.numpy.result_type(each))]

        forward = _in_64_bits_if_needed(
            functools.partial(jax.vjp, float_outputs, *map(flat.__getitem__, wanted)), example
        )
        outputs, pullback = forward()
        upstream = list(map(self.upstream, outputs))
        call = (lambda: forward()[1](upstream)) if with_forward else functools.partial(pullback, upstream)
        return self.awaited(_in_64_bits_if_needed(call, example)) if outputs else None


def _in_64_bits_if_needed(call: Any, example: Example) -> Any:
    if jax.config.jax_enable_x64 or all(each.dtype != "float64" for each in example.arrays):
        return call

    def widened() -> Any:
        with jax.enable_x64(True):
            return call()

    return widened
