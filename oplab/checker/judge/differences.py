"""Slopes of `<upstream, output>` along a direction, by finite differences, with honest error bars.

All float inputs are treated as one flat vector, so that a direction can move entries of several arguments at once.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.model.constants import LARGE
from oplab.checker.model.example import Example
from oplab.checker.model.failure import unravel
from oplab.checker.model.precision import FLOAT64, Precision
from oplab.types import is_inexact

_FINE_STEP = 2.0**-24
_FINEST_STEP = 2.0**-42
STEP_FROM_ZERO = 2.0**-54
"""Any step from zero is exact, and this one stays inside an `eps` of 1e-12."""
_COARSEST_STEP = 0.25


def as_real(array: np.ndarray) -> np.ndarray:
    """Flat, with a complex number as its two parts."""
    flat = array.reshape(-1)
    return np.ascontiguousarray(flat).view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def flatten(arrays: Sequence[np.ndarray], dtype: Any = None) -> np.ndarray:
    if len(arrays) == 1:
        return np.asarray(as_real(arrays[0]), dtype)
    return np.concatenate([np.asarray(as_real(array), dtype or np.float64) for array in arrays] or [np.zeros(0)])


def shaped_like(flat: np.ndarray, model: np.ndarray) -> np.ndarray:
    """Undoes `as_real`."""
    if model.dtype.kind == "c":
        flat = np.ascontiguousarray(flat, np.float64).view(np.complex128)
    return flat.reshape(model.shape)


def norm(vector: np.ndarray) -> float:
    """The 2-norm, without overflow."""
    largest = max(float(vector.max(initial=0)), -float(vector.min(initial=0)))
    if not 0 < largest < math.inf:
        return largest
    scaled = vector / largest
    return largest * math.sqrt(dot(scaled, scaled))


def multipliers(rng: np.random.Generator, count: int) -> np.ndarray:
    """For a random direction. Few bits, so that steps stay exact; unequal, so that errors do not cancel."""
    return (np.array([4, 5, 6, 7, -4, -5, -6, -7], np.float32) / 4)[rng.integers(0, 8, count, np.uint8)]


def dot(first: np.ndarray, second: np.ndarray) -> float:
    return float(np.einsum("i,i", first, second, dtype=np.float64, casting="unsafe"))


@dataclass(frozen=True)
class Direction:
    """Moves the flat `entries` by `amounts`, which are of the entries' own size."""

    entries: slice | np.ndarray
    amounts: np.ndarray

    def along(self, gradient: np.ndarray) -> float:
        return dot(gradient[self.entries], self.amounts)

    @property
    def first(self) -> int:
        return int(self.entries.start if isinstance(self.entries, slice) else self.entries[0])


class FlatInputs:
    """The float inputs of an example, end to end."""

    def __init__(self, example: Example) -> None:
        self.example = example
        self.spans: dict[int, slice] = {}
        start = 0
        for position in example.float_positions:
            array = example.arrays[position]
            self.spans[position] = slice(start, start := start + array.size * (2 if array.dtype.kind == "c" else 1))
        floats = [example.arrays[position] for position in self.spans]
        self.dtype = np.dtype(
            np.float64 if any(Precision.of(array.dtype) == FLOAT64 for array in floats) else np.float32
        )
        self.values = flatten(floats, self.dtype)
        self.sizes = flatten([self._own_sizes(position) for position in self.spans], self.dtype)
        """A power of two near each entry's magnitude, so that steps are exact; 0 where it is not finite."""

    def _own_sizes(self, position: int) -> np.ndarray:
        sizes = abs(self.values[self.spans[position]])
        finite = np.isfinite(sizes)
        if not sizes.all():
            # Zero has no size of its own, so it borrows that of its neighbours.
            others, role = sizes[finite & (sizes > 0)], self.example.roles[position]
            usual = np.median(others) if others.size else 1 if role.guessed else max(abs(role.low), abs(role.high))
            sizes[sizes == 0] = min(usual, 1)
        np.maximum(sizes, Precision.of(self.example.arrays[position].dtype).tiny, out=sizes)
        return np.ldexp(finite.astype(self.dtype), np.frexp(sizes)[1] - 1)

    @cached_property
    def crowding(self) -> float:
        """The share of a zero's borrowed size that would already carry it past the smallest other entry."""
        borrowed = self.sizes.max(where=self.values == 0, initial=0) or 1
        return float(self.sizes.min(where=self.sizes > 0, initial=borrowed) / borrowed)

    def locate(self, entry: int) -> tuple[int, tuple[int, ...]]:
        """Which array a flat entry belongs to, and its index there."""
        position, span = next((position, span) for position, span in self.spans.items() if entry < span.stop)
        array = self.example.arrays[position]
        return position, unravel((entry - span.start) * array.size // (span.stop - span.start), array.shape)

    def entry_at(self, position: int, index: tuple[int, ...]) -> int:
        array, span = self.example.arrays[position], self.spans[position]
        return span.start + int(np.ravel_multi_index(index, array.shape)) * (span.stop - span.start) // array.size

    def arrays(self, flat: np.ndarray) -> Arrays:
        arrays = enumerate(self.example.arrays)
        return [shaped_like(flat[self.spans[p]], array) if p in self.spans else array for p, array in arrays]

    def dense(self, rng: np.random.Generator) -> Direction:
        """Moves every entry."""
        return Direction(slice(0, self.sizes.size), self.sizes * multipliers(rng, self.sizes.size))

    def moved(self, direction: Direction, step: float, start: np.ndarray | None = None) -> Arrays:
        flat = np.array(self.values if start is None else start, np.float64)
        flat[direction.entries] += direction.amounts * np.float64(step)
        return self.arrays(flat)

    def coordinate(self, entry: int) -> Direction:
        return Direction(slice(entry, entry + 1), self.sizes[entry : entry + 1])


@dataclass(frozen=True)
class Slope:
    value: float
    uncertainty: float
    """How far the true slope, or a valid subgradient, may lie from `value`."""
    kink: float = 0.0
    """The share of `uncertainty` that comes from the left and right slopes differing."""


class Differences:
    def __init__(self, oracle: Oracle, flat: FlatInputs, upstream: Sequence[np.ndarray | None], epsilon: float) -> None:
        """`epsilon` is the kernel's."""
        self.oracle, self.flat, self.epsilon = oracle, flat, epsilon
        self.outputs = [
            p for p, value in enumerate(oracle.value) if is_inexact(value.dtype) and upstream[p] is not None
        ]
        self.weights = flatten([upstream[p] for p in self.outputs], flat.dtype)  # type: ignore[misc]
        self.base = self.joined(oracle.value)
        self.start = flat.values

    @property
    def is_fine(self) -> bool:
        """Whether the oracle can step well inside one ulp of the kernel."""
        return self.oracle.precision.epsilon < self.epsilon * 1e-6

    def around(self, direction: Direction, step: float) -> Differences | None:
        """The same, from a point nearby."""
        other, arrays = copy.copy(self), self.flat.moved(direction, step)
        other.start = flatten([arrays[position] for position in self.flat.spans])
        if not self.oracle.is_reference:
            other.start = other.start.astype(self.flat.dtype)
        if (outputs := self.oracle(arrays)) is None:
            return None
        other.base = self.joined(outputs)
        return other

    def joined(self, outputs: Sequence[np.ndarray]) -> np.ndarray:
        joined = flatten([outputs[p] for p in self.outputs])
        return joined if joined.itemsize > 2 else joined.astype(np.float32)

    def change(self, arrays: Arrays, rows: Any = slice(None)) -> np.ndarray | None:
        outputs = self.oracle(arrays)
        del arrays
        return None if outputs is None else self.joined(outputs)[rows] - self.base[rows]

    def quotients(
        self, direction: Direction, step: float, rows: Any = slice(None)
    ) -> tuple[np.ndarray, np.ndarray] | None:
        """For each output: the central quotient, and the right quotient less the left."""
        sides = []
        for signed in (step, -step):
            change = self.change(self.flat.moved(direction, signed, self.start), rows)
            if change is None:
                return None
            change /= signed
            sides.append(change if change.size < 1 << 16 else change.astype(self.flat.dtype, copy=False))
            del change
        right, left = sides
        right -= left
        left += right / 2
        return left, right

    def sides(self, direction: Direction, rows: Any = slice(None)) -> tuple[np.ndarray, np.ndarray, np.ndarray] | None:
        """For each output: the slope, the right one less the left, and the likely error of both."""
        epsilon = self.oracle.precision.epsilon
        step = _FINE_STEP if self.is_fine else 2.0 ** round(0.4 * math.log2(epsilon))
        if (fine := self.quotients(direction, step, rows)) is None:
            return None
        central, gap = fine
        noise = abs(np.where((central != 0) | (gap != 0), self.base[rows], 0).astype(central.dtype))
        noise *= epsilon / step
        if not self.is_fine:
            if (coarse := self.quotients(direction, 4 * step, rows)) is None:
                return None
            truncation = central - coarse[0]
            central += truncation / 15
            gap = (4 * gap - coarse[1]) / 3
            noise += abs(truncation) / 4
        return central, gap, noise

    def weighted_sides(self, direction: Direction, rows: Any = slice(None)) -> tuple[np.ndarray, ...] | None:
        for each in (found := self.sides(direction, rows)) or ():
            each *= self.weights[rows]
        return found

    def estimate(self, direction: Direction, rows: Any = slice(None)) -> Slope | None:
        """A quick slope. Its uncertainty is what is likely, not what is possible: enough for a closer look."""
        if (found := self.weighted_sides(direction, rows)) is None:
            return None
        central, gap, noise = found
        kink = float(abs(gap).sum(dtype=np.float64)) / 2
        if direction.amounts.size > 1:  # The kinks of many entries partly cancel.
            kink = min(kink, 1.5 * norm(gap))
        slope = Slope(float(central.sum(dtype=np.float64)), 3 * norm(noise) + kink, kink)
        return slope if math.isfinite(slope.value + slope.uncertainty) else None

    def rows_of(self, direction: Direction) -> np.ndarray:
        """The outputs that depend on an entry, however weakly or far away."""
        flat = self.flat
        value, size = float(flat.values[direction.first]), float(direction.amounts[0])
        targets = [0.0, 1.0, value + size / 4, value - size / 4, -value, -1e4, 1e4]
        if not value:
            targets.append(size * STEP_FROM_ZERO)  # an output may change only inside an `eps` around zero
        affected = np.zeros(self.base.size, bool)
        for target in np.clip(targets, *flat.example.roles[flat.locate(direction.first)[0]].reach).tolist():
            if (change := self.change(flat.moved(direction, (target - value) / size))) is not None:
                affected |= change != 0
        return np.flatnonzero(affected if affected.any() or flat.values.size >= LARGE else ~affected)

    def bound(self, direction: Direction, rows: np.ndarray, noise: np.ndarray) -> tuple[Slope, np.ndarray] | None:
        """A slope with a strict bound, and each output's own. `noise` is the oracle's rounding in those `rows`.

        Steps grow while rounding dominates, and no further: a coarser step could jump a whole wave and look flat.
        """
        step = _FINEST_STEP if self.is_fine else 4 * self.oracle.precision.epsilon
        if self.is_fine and not self.flat.values[direction.entries].any():
            step = STEP_FROM_ZERO
        if (finer := self.quotients(direction, step, rows)) is None:
            return None
        central, kinks, widths = np.zeros(rows.size), np.zeros(rows.size), np.full(rows.size, np.inf)
        walking = np.ones(rows.size, bool)
        while (
            walking.any()
            and (step := step * 4) <= _COARSEST_STEP
            and (coarser := self.quotients(direction, step, rows))
        ):
            truncation, kink = abs(coarser[0] - finer[0]), abs(4 * finer[1] - coarser[1]) / 3
            width = 2 * truncation + kink / 2 + noise / step
            better = walking & (width < widths)
            central[better], kinks[better], widths[better] = coarser[0][better], kink[better] / 2, width[better]
            walking &= truncation + kink <= 8 * noise / step
            finer = coarser
            if self.is_fine and step >= _FINE_STEP:
                break
        weights = self.weights[rows]
        slope = Slope(dot(weights, central), dot(abs(weights), widths), dot(abs(weights), kinks))
        return (slope, central) if math.isfinite(slope.value + slope.uncertainty) else None
