"""oplab's own operators as a backend, for their second derivatives."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from oplab.autodiff import vjp
from oplab.checker.backends.noise import Noise
from oplab.checker.backends.protocol import Backend
from oplab.nesting import leaves, with_leaves
from oplab.types import is_float


class Operators(Backend):
    def pullback(
        self, function: Callable[..., list[Any]], inputs: tuple[Any, ...], wanted: Sequence[int], upstream: list[Any]
    ) -> list[Any]:
        flat = leaves(inputs)

        def float_outputs(*chosen: Any) -> tuple[Any, ...]:
            replaced = dict(zip(wanted, chosen, strict=True))
            arguments = with_leaves(inputs, (replaced.get(position, leaf) for position, leaf in enumerate(flat)))
            return tuple(each for each in function(*arguments) if is_float(each.dtype))

        return list(vjp(float_outputs, *(flat[position] for position in wanted))[1](tuple(upstream)))

    def differentiate(
        self,
        function: Callable[..., list[Any]],
        inputs: tuple[Any, ...],
        wanted: Sequence[int],
        upstream: list[Any],
        noise: Noise | None = None,
    ) -> list[Any]:
        return self.pullback(function, inputs, wanted, upstream)
