"""An element that dies away as its inputs grow may keep only the absolute accuracy that it had before.

Every framework computes such tails by cancellation, as `1 + erf(x)` or `y * (1 - y)`. One that is small because its
inputs are small, or that falls as a power of them, is no tail.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from oplab.checker.judge.comparison import magnitude, widened
from oplab.checker.judge.ensemble import Ensemble
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.model import constants
from oplab.types import is_inexact

Sizes = Callable[[Oracle, Arrays], list[np.ndarray] | None]
_HALVING = 2.0137
"""Not quite two, which would take round numbers onto kinks."""


def values(oracle: Oracle, arrays: Arrays) -> list[np.ndarray] | None:
    outputs = oracle.value if arrays is oracle.example.arrays else oracle(arrays)
    return outputs and [abs(widened(each)) if is_inexact(each.dtype) else np.zeros(each.shape) for each in outputs]


def sensitivities(oracle: Oracle, arrays: Arrays, with_upstream: bool) -> list[np.ndarray] | None:
    """What a relative move of the inputs does to a gradient. Where that dies away, the gradient nears a limit, and a
    backward that works from a saved output, as `exp(x - logsumexp)` does, still has that output's rounding."""
    assert oracle.jittered
    share = oracle.precision.epsilon**0.5
    try:
        still = oracle.jittered(arrays, (0, 0), 0)
        changes, largest = [np.zeros(each.shape) for each in still], [share**0.25] * len(still)
        for seed in range(constants.MOVES):
            for at, moved in enumerate(oracle.jittered(arrays, (share, share * with_upstream), seed)):
                np.maximum(changes[at], abs(moved - still[at]), out=changes[at])
                largest[at] = max(largest[at], magnitude(moved))
    except Exception:
        return None
    # A change as large as the gradient is a kink's.
    return [np.where(each <= share**0.25 * most, each / share, 0) for each, most in zip(changes, largest, strict=True)]


def size_before_tail(
    ensemble: Ensemble, suspects: Sequence[np.ndarray], here: list[np.ndarray], sizes: Sizes, growth: float
) -> list[np.ndarray]:
    """For each element in a tail, the size that it died away from; for the others, zero."""
    oracle, floats = ensemble.oracle, ensemble.example.float_positions
    found = [np.zeros(mask.shape) for mask in suspects]
    # A gate may have died away in one input, and be multiplied by another.
    for only in [None, *floats] if 1 < len(floats) <= 4 else [None]:
        ladder = [here]
        while len(ladder) <= constants.TAIL_HALVINGS:
            if (halved := sizes(oracle, ensemble.with_floats(lambda x: x / _HALVING ** len(ladder), only))) is None:  # noqa: B023
                break
            ladder.append(halved)
            if not any(
                np.any(mask & ~(half < growth * whole))
                for mask, whole, half in zip(suspects, here, ladder[1], strict=True)
            ):
                break
        else:
            for at, (whole, half, quarter, *further) in enumerate(zip(*ladder, strict=True)):
                is_tail = ~(half < growth * whole) & ~(half / whole < constants.TAIL_STEEPENING * quarter / half)
                # Per unit of input, as a gate multiplies the input by what has died away.
                before = np.max([size * 2**n for n, size in enumerate([half, quarter, *further], 1)], axis=0)
                found[at] = np.maximum(found[at], np.where(is_tail & np.isfinite(before), before, 0))
    return found
