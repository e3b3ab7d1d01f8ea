"""A function that the judges may call around an example: the reference or, failing that, the kernel itself."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.judge.comparison import widened
from oplab.checker.model.example import Example
from oplab.checker.model.precision import Precision
from oplab.types import is_inexact

Arrays = Sequence[np.ndarray]
Widening = Callable[[np.dtype], np.dtype]
"""From the dtype of an input to the one that a function gets it in."""
Shares = tuple[float, float]
"""How far the inputs move, and how far the upstream gradient does."""


class Function(Protocol):
    def __call__(
        self, arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None
    ) -> list[np.ndarray]: ...


@dataclass
class Oracle:
    example: Example
    function: Function
    value: list[np.ndarray]
    """The outputs at the example."""
    precision: Precision
    """What it computes in, as far as is known."""
    is_reference: bool = True
    """Whether it can be asked for noise and for other dtypes."""
    is_fused: bool = False
    """Whether it defines one operator, so that its steps are not what a 16-bit kernel stores."""
    jittered: Callable[[Arrays, Shares, int], list[np.ndarray]] | None = None
    """For a derivative: the same with its arguments moved at random, given a seed."""
    chosen: Mapping[int, Any] = field(default_factory=dict)
    """The indices that its selections give, where the kernel's choice among ties was taken over."""

    def __call__(
        self, arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None
    ) -> list[np.ndarray] | None:
        """The outputs at other arrays; `None` if it refuses them, or if the shapes come out differently."""
        try:
            outputs = self.function(arrays, noise, widening)
        except Exception:
            return None
        return outputs if [each.shape for each in outputs] == [each.shape for each in self.value] else None

    def seen_through(self, pick: Callable[[Arrays], list[np.ndarray]]) -> Oracle:
        """The same for a part of the outputs, which takes less memory."""

        def picked(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
            return pick(self.function(arrays, noise, widening))

        def jittered(arrays: Arrays, shares: Shares, seed: int) -> list[np.ndarray]:
            assert self.jittered
            return pick(self.jittered(arrays, shares, seed))

        return replace(self, function=picked, value=pick(self.value), jittered=self.jittered and jittered)

    def centred_on(self, centres: Arrays) -> Oracle:
        """With other outputs at the example, from which its own stray as they did from these."""

        def shifted(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
            triples = zip(self.function(arrays, noise, widening), self.value, centres, strict=True)
            return [_shifted(*each) for each in triples]

        return replace(self, function=shifted, value=list(centres))


def _shifted(output: np.ndarray, own: np.ndarray, centre: np.ndarray) -> np.ndarray:
    if not is_inexact(centre.dtype):
        return np.where(output == own, centre, output)
    return np.where(np.isfinite(own), widened(output) - widened(own) + widened(centre), centre)


def opaque(example: Example, function: Callable[[Arrays], list[np.ndarray]], value: list[np.ndarray]) -> Oracle:
    """For the kernel, which runs only as it is."""

    def call(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
        return function(arrays)

    return Oracle(example, call, value, Precision.coarsest([*example.arrays, *value]), is_reference=False)
