"""Turns the bytes that Hypothesis draws into decisions. Smaller bytes mean simpler decisions, so they shrink well.

One block of bytes is drawn, not one value per decision: Hypothesis mixes constants from whatever modules are imported
into its integers, and the same seed would then give different examples in a notebook and in a test.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TypeVar

T = TypeVar("T")
BLOCK_BYTES = 96


class Draws:
    def __init__(self, block: bytes, slots: dict[str, int]) -> None:
        self.block = block
        self.slots = slots
        """Which byte decides what. It is shared by a whole run, so that one decision never shifts another."""
        self.made: dict[str, int] = {}

    def byte(self, label: str) -> int:
        slot = self.slots.setdefault(label, len(self.slots))
        return self.block[slot % BLOCK_BYTES]

    def below(self, label: str, count: int) -> int:
        if count <= 1:
            return 0
        self.made[label] = self.byte(label) * count // 256 if count <= 256 else self.byte(label) * (count - 1) // 255
        return self.made[label]

    def pick(self, label: str, options: Sequence[T]) -> T:
        return options[self.below(label, len(options))]

    def weighted(self, label: str, weights: Mapping[T, int]) -> T:
        remaining = self.byte(label) * sum(weights.values()) // 256
        for position, (option, weight) in enumerate(weights.items()):
            remaining -= weight
            if remaining < 0:
                self.made[label] = position
                return option
        raise AssertionError("weights are positive")

    def seed(self) -> int:
        return self.below("seed", 256) << 8 | self.below("seed.low", 256)
