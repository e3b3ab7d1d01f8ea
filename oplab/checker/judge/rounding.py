"""How large an error rounding can explain, element by element. `docs/verdicts.md` gives the reasons.

The unit is what moving every input by an ulp does to an output, plus an ulp of the output's scale. So a badly
conditioned input excuses an error, and an unstable formula on a benign input does not.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.generate.patterns import ordinary
from oplab.checker.judge.comparison import distance, magnitude
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.types import is_float

NEAR_ULPS = 16
"""A kernel's own rounding may carry an input this far, and so across a jump or a pole."""
LARGE = 1 << 17
_SINGLE = float(np.finfo(np.float32).eps)


def ulps_allowed(epsilon: float, terms: Any = 1) -> Any:
    """How many units a sound kernel may be off, where `terms` values feed an element."""
    # Errors grow as the root of the count, but adding equal terms one by one rounds the same way each time.
    summed = np.maximum(16 * np.sqrt(terms), terms / 4)
    # 16-bit kernels are expected to accumulate in float32.
    return summed if epsilon <= _SINGLE else 8 + summed * _SINGLE / epsilon


class Rounding:
    """Starts as a cheap lower bound. Each further measurement can only raise it."""

    def __init__(
        self, oracle: Oracle, epsilon: float, rng: np.random.Generator, watched: Callable[[Any], Any] | None = None
    ) -> None:
        """`watched` picks the elements of interest from a list of outputs, where that is not all of them."""
        self.oracle, self.example, self.epsilon, self.rng = oracle, oracle.example, epsilon, rng
        self.watched = watched or (lambda outputs: outputs)
        self.values: list[np.ndarray] = self.watched(oracle.value)
        self.scales = [magnitude(value) for value in oracle.value]
        self.sensitivities: list[Any] = [0.0] * len(self.values)
        """Infinite where a near move makes an integer change, or a float stop or start being finite."""
        self.terms: list[Any] = [1] * len(self.values)

    def unit(self, output: int) -> Any:
        return self.sensitivities[output] + self.epsilon * self.scales[output]

    def tolerance(self, output: int) -> Any:
        return ulps_allowed(self.epsilon, self.terms[output]) * self.unit(output)

    def measurements(self, rounds: int = 3) -> Iterator[None]:
        """Pauses after each, from the cheapest on. Later rounds make it unlikely that the random moves all miss."""
        steps: list[Callable[[], None]] = [self.count_terms]
        if self.example.float_positions:
            steps = [
                self.measure_ordinary_scale,
                partial(self.measure_sensitivity, 1, NEAR_ULPS),
                self.count_terms,
                partial(self.measure_sensitivity, 4 * NEAR_ULPS),
            ]
            # Each element is another chance of that, so more of them take more rounds.
            rounds += self.example.size.bit_length() // 4 if rounds > 1 else 0
            steps += [partial(self.measure_sensitivity, 1)] * (rounds - 1 if self.example.size < LARGE else 0)
        yield
        for step in steps:
            step()
            yield

    def measure(self, rounds: int = 1) -> Rounding:
        for _ in self.measurements(rounds):
            pass
        return self

    def measure_sensitivity(self, first_ulps: float, last_ulps: float = np.inf) -> None:
        """One ulp alone is not enough: an output may be flat at the example and steep close by."""
        ulps = first_ulps
        while ulps <= last_ulps and ulps * self.epsilon <= 2:
            for outputs in self.moved_by(ulps * self.epsilon):
                for position, (moved, value) in enumerate(zip(outputs, self.values, strict=True)):
                    change = distance(moved, value)
                    if ulps > NEAR_ULPS:
                        change = np.minimum(change, self.scales[position], out=change)
                    change /= ulps
                    self.sensitivities[position] = np.maximum(change, self.sensitivities[position], out=change)
            ulps *= 4

    def moved_by(self, relative: float) -> Iterator[list[np.ndarray]]:
        """The outputs with every float moved by up to this share of itself, one way and then the other."""
        shares = {p: self._shares(self.example.arrays[p].shape) for p in self.example.float_positions}
        for step in (relative, -relative):
            outputs = self.oracle(self._replaced(lambda p, step=step: self._moved(p, shares[p], step)))  # type: ignore[misc]
            if outputs is not None:
                outputs = self.watched(outputs)
                yield outputs

    def _shares(self, shape: tuple[int, ...]) -> np.ndarray:
        shares = self.rng.random(shape, np.float32) - np.float32(0.5)
        return np.asarray(shares + np.copysign(np.float32(0.5), shares))

    def _moved(self, position: int, shares: np.ndarray, step: float) -> np.ndarray:
        array = self.example.arrays[position]
        moved = np.asarray(np.multiply(shares, step, dtype=np.float64))
        moved += 1
        moved *= array
        finite = np.isfinite(array)
        np.clip(moved, *self.example.roles[position].reach, out=moved, where=finite)
        np.copyto(moved, array, where=~finite, casting="unsafe")
        return moved

    def _replaced(self, make: Callable[[int], np.ndarray]) -> Arrays:
        return [make(p) if is_float(array.dtype) else array for p, array in enumerate(self.example.arrays)]

    def _ordinary(self, position: int) -> np.ndarray:
        return ordinary(self.rng, self.example.arrays[position].shape, self.example.roles[position])

    def measure_ordinary_scale(self) -> None:
        """An output that happens to be small here was still computed from numbers of its usual size."""
        for _ in range(4 if self.example.size < 16 else 1):
            for position, output in enumerate(self.oracle(self._replaced(self._ordinary)) or ()):
                self.scales[position] = max(self.scales[position], magnitude(output))

    def count_terms(self) -> None:
        """An element that many values feed changes whichever part of the inputs is moved."""
        arrays = self.example.arrays
        longest = max((size for array in arrays for size in array.shape), default=1)
        if longest <= 1 or not any(is_float(value.dtype) for value in self.values):
            return
        few: list[Any] = [False] * len(self.values)
        if self.example.float_positions:
            few = self._fed_by_few() or few
        largest = max(array.size for array in arrays)
        # A batch of images may be reduced over several axes at once, as in a group norm.
        longest = max([longest, *(math.prod(array.shape[1:]) for array in arrays if array.ndim >= 4)])
        counts = [max(longest, largest // max(value.size, 1)) for value in self.oracle.value]
        self.terms = [np.where(mask, 1, count) for mask, count in zip(few, counts, strict=True)]

    def _fed_by_few(self) -> list[Any] | None:
        point = self._replaced(lambda position: self._ordinary(position).astype(np.float32))
        nudge = np.float32(max(1 / 64, 8 * self.epsilon))

        def outputs_moving(share: float) -> list[np.ndarray] | None:
            def move(position: int) -> np.ndarray:
                chosen = self.rng.random(point[position].shape, np.float32) < share
                moved = point[position] * (1 + self._shares(point[position].shape) * nudge * chosen)
                return np.asarray(np.clip(moved, *self.example.roles[position].reach))

            outputs = self.oracle(self._replaced(move))
            return None if outputs is None else self.watched(outputs)

        results = [outputs_moving(share) for share in (0, 1, 0.5, 0.5, 0.5, 0.2, 0.2)]
        if any(result is None for result in results):
            return None
        return [
            (base != whole) & np.any([half == base for half in halves], axis=0)
            for base, whole, *halves in zip(*results, strict=True)
        ]
