"""Reverse-mode differentiation of traced arrays, element by element.

Every element that an operation makes gets a number, and keeps it through moves. So only arithmetic is recorded.
"""

from __future__ import annotations

import heapq
import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.model.failure import NoDerivative

Pullback = Callable[[Any], Any]
"""From the gradient of a result to that of one operand, in a shape that broadcasts with the operand's."""
Total = Callable[[np.ndarray, np.ndarray, int], np.ndarray]
"""Adds up terms by their places, in an array of this size."""


@dataclass
class _Step:
    first: int
    shape: tuple[int, ...]
    operands: list[tuple[np.ndarray, Pullback | None]]


class Tape:
    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._next = 1  # Constants have the number 0.

    def record(self, values: Any, operands: Sequence[tuple[Any, Pullback | None]] = ()) -> np.ndarray:
        """`values` with new numbers. `operands` are numbered arrays, each with its pullback if it has one."""
        numbered = np.empty(values.shape, np.complex128)
        numbered.real = values
        numbered.imag = np.arange(self._next, self._next + values.size).reshape(values.shape)
        self._steps.append(_Step(self._next, values.shape, [(_numbers(x), pullback) for x, pullback in operands]))
        self._next += values.size
        return numbered

    def gradients(self, seeds: Sequence[tuple[Any, np.ndarray]], sources: int, total: Total) -> list[np.ndarray]:
        """Those of the first arrays that were recorded, given numbered outputs with their gradients."""
        pending: list[tuple[int, int, np.ndarray, np.ndarray]] = []
        order = itertools.count()

        def send(numbers: np.ndarray, terms: Any) -> None:
            if numbers.shape != np.shape(terms):
                zeros = np.zeros(np.broadcast_shapes(numbers.shape, np.shape(terms)), np.int8)
                numbers, terms = numbers + zeros, terms + zeros
            if last := int(numbers.max(initial=0)):
                heapq.heappush(pending, (-last, next(order), numbers.ravel(), np.ravel(terms)))

        def gather(step: _Step) -> np.ndarray | None:
            found = []
            while pending and -pending[0][0] >= step.first:
                _, _, numbers, terms = heapq.heappop(pending)
                if numbers.min() < step.first:
                    own = numbers >= step.first
                    send(numbers[~own], terms[~own])
                    numbers, terms = numbers[own], terms[own]
                found.append((numbers - step.first, terms))
            if not found:
                return None
            places, terms = found[0] if len(found) == 1 else map(np.concatenate, zip(*found, strict=True))
            return total(places, terms, math.prod(step.shape)).reshape(step.shape)

        for output, gradient in seeds:
            send(_numbers(output), gradient)
        while len(self._steps) > sources:
            step = self._steps.pop()
            if (arrived := gather(step)) is not None:
                for numbers, pullback in step.operands:
                    if pullback is None:
                        raise NoDerivative
                    send(numbers, pullback(arrived))
        found = [(gather(step), step.shape) for step in reversed(self._steps)]
        return [np.zeros(shape) if gradient is None else gradient for gradient, shape in reversed(found)]


def _numbers(numbered: Any) -> np.ndarray:
    return np.asarray(numbered.imag).astype(np.intp)
