"""The named choices that make up a recipe. Earlier options are simpler, which is what Hypothesis shrinks towards."""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Callable, Mapping, Sequence
from itertools import accumulate
from typing import TypeVar

T = TypeVar("T")
WIDEST_DRAW = 100
"""Into a wider range Hypothesis mixes constants from whatever modules are imported, and the same seed would then give
different examples in a notebook and in a test."""


class Choices:
    """Draws each choice once, and remembers it by its label."""

    def __init__(self, draw: Callable[[int], int] | None = None) -> None:
        """`draw(count)` gives a number below `count`. Without it, every new choice is the first option."""
        self.draw = draw
        self.made: dict[str, tuple[int, int]] = {}
        """By label: the option that was taken, and how many there were."""

    def below(self, label: str, count: int) -> int:
        """If the count has changed since, as an attribute's does with a size, the choice keeps its place in it."""
        if count <= 1:
            return 0
        if label not in self.made:
            if self.draw is None:
                return 0
            taken = self.draw(min(count, WIDEST_DRAW))
            if count > WIDEST_DRAW:  # a coarse place, so that the ends come up often, and then a fine one
                step, rest = (count - 1) / (WIDEST_DRAW - 1), count - 1 - taken * (count - 1) // (WIDEST_DRAW - 1)
                taken = count - 1 - max(rest - self.draw(min(int(step) + 1, WIDEST_DRAW)), 0)
            self.made[label] = taken, count
        taken, before = self.made[label]
        return taken * (count - 1) // (before - 1)

    def pick(self, label: str, options: Sequence[T]) -> T:
        return options[self.below(label, len(options))]

    def weighted(self, label: str, weights: Mapping[T, int]) -> T:
        if len(weights) == 1:
            return next(iter(weights))
        ends = list(accumulate(weights.values()))
        return list(weights)[bisect_right(ends, self.below(label, ends[-1]))]

    def seed(self) -> int:
        return self.below("seed", WIDEST_DRAW**2)
