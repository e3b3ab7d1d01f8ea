"""Times calls against each other."""

from __future__ import annotations

import math
import time
import timeit
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

Call = Callable[[], object]

_SAMPLES = 15
_LEAST_SAMPLES = 3


@dataclass(frozen=True)
class Timing:
    """The seconds that one call took, in each sample."""

    samples: tuple[float, ...]

    @property
    def best(self) -> float:
        return min(self.samples)

    @property
    def median(self) -> float:
        return float(np.median(self.samples))

    @property
    def quartiles(self) -> tuple[float, float]:
        low, high = np.quantile(self.samples, (0.25, 0.75))
        return float(low), float(high)

    @property
    def spread(self) -> float:
        """Half the distance between the quartiles, as a share of the median."""
        low, high = self.quartiles
        return (high - low) / (2 * self.median)


def race(calls: Mapping[str, Call], seconds: float, pause: float = 0) -> dict[str, Timing]:
    """Gives each call about `seconds`, after a warm-up. They take turns, so that a busy spell slows them all alike.

    OpenMP's threads spin for some milliseconds after a call. A `pause` before each turn keeps them out of the next.
    """
    timers, plans = {name: timeit.Timer(call) for name, call in calls.items()}, {}
    for name, timer in timers.items():
        timer.timeit(1)  # This call compiles, and touches fresh memory.
        once = max(timer.timeit(1), 1e-7)
        plans[name] = max(_LEAST_SAMPLES, min(_SAMPLES, int(seconds / once))), math.ceil(seconds / _SAMPLES / once)
    samples: dict[str, list[float]] = {name: [] for name in calls}
    for turn in range(_SAMPLES):
        for name, (turns, number) in plans.items():
            if turn < turns:
                time.sleep(pause)
                if turns == _SAMPLES:
                    timers[name].timeit(1)  # The last contender's data is in the caches, not this one's.
                samples[name].append(timers[name].timeit(number) / number)
    return {name: Timing(tuple(each)) for name, each in samples.items()}


def format_seconds(seconds: float) -> str:
    """Three digits, and the unit that suits.

    >>> format_seconds(0.01234), format_seconds(0.0009999), format_seconds(2e-6)
    ('12.3 ms', '1.00 ms', '2.00 µs')
    """
    return format_scaled(seconds * 1e9, ("ns", "µs", "ms", "s"))


def format_scaled(value: float, units: tuple[str, ...]) -> str:
    """`value` is in the first of the `units`, and each is a thousand of the last."""
    value = float(f"{value:.3g}")
    step = min(int(math.log10(max(value, 1))) // 3, len(units) - 1)
    value /= 1000**step
    return f"{value:.{(value < 100) + (value < 10)}f} {units[step]}"
