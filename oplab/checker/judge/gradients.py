"""Looks for a wrong entry in a claimed gradient: a few cheap directions, then halving down to one entry.

This only finds candidates. `EntryCheck` decides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.judge.comparison import magnitude
from oplab.checker.judge.differences import Direction, Slope, multipliers, norm
from oplab.checker.judge.entry import Claim, EntryCheck
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.rounding import LARGE
from oplab.checker.model.failure import Fault, format_index, format_number, format_pair, unravel
from oplab.types import format_shape

_ONE_BY_ONE = 4
_BLOCKS = 8


@dataclass(frozen=True)
class Focus:
    """Where a larger example's gradient was wrong, and by what. It spares a large example the whole search."""

    position: int
    index: tuple[int, ...]
    got: float
    expected: float


@dataclass(frozen=True)
class _Units:
    """Things to halve over: single entries, or whole groups of tied ones."""

    start: int
    stop: int
    direction: Callable[[int, int], Direction]


def require_gradient_types(
    arrays: Sequence[np.ndarray], names: Sequence[str], gradients: Sequence[Any], positions: Sequence[int]
) -> None:
    for position in positions:
        array, gradient, label = arrays[position], gradients[position], f"gradient of {names[position]}"
        details = {"label": label, "got": gradient, "position": position}
        if gradient is not None and gradient.shape != array.shape:
            shapes = f"{format_shape(gradient.shape)} where {names[position]} has {format_shape(array.shape)}"
            raise Fault("shape", f"the {label} has shape {shapes}", **details)
        if gradient is not None and gradient.dtype != array.dtype:
            raise Fault("dtype", f"the {label} is {gradient.dtype} where {names[position]} is {array.dtype}", **details)


class GradientJudge:
    def __init__(self, claim: Claim, evidence: Evidence) -> None:
        self.claim, self.evidence = claim, evidence
        self.flat, self.rng, self.example = claim.flat, claim.flat.example.rng(), claim.flat.example
        differences = claim.differences
        self.output_rounding = 4 * claim.epsilon * magnitude(differences.base) * norm(differences.weights)
        self.skipped: set[str] = set()
        self.informative = False

    def judge(self, focus: Focus | None = None) -> None:
        """Raises a `Fault` if an entry is wrong."""
        if not np.isfinite(self.claim.differences.base).all():
            self.evidence.skipped["an output was not finite"] += 1
            return
        self._judge_nonfinite()
        if focus:
            self._judge_focus(focus)
        if not focus or self.example.size < LARGE:
            for units in self._searches():
                self._search(units)
        if not self.flat.values.size or not self.claim.differences.base.size:
            self.informative = True
        if self.informative:
            self.evidence.judged += 1
            self._record_resolution()
        self.evidence.skipped.update(self.skipped)

    # Suspicion

    def _suspicion(self, direction: Direction) -> tuple[float, Slope | None]:
        """How many times its likely error the claim is off."""
        slope = self.claim.estimate(direction)
        if slope is None:
            self.skipped.add("not finite close by")
            return 0.0, None
        terms = self.claim.values[direction.entries] * direction.amounts
        claimed = direction.along(self.claim.values)
        rounding = 16 * self.claim.epsilon * norm(terms) + self.output_rounding * math.sqrt(
            terms.size / self.flat.values.size
        )
        error = abs(claimed - slope.value)
        suspicion = error / (slope.uncertainty + rounding + 1e-300) if math.isfinite(error) else math.inf
        self._note(slope, claimed, suspicion)
        return suspicion, slope

    def _note(self, slope: Slope, claimed: float, suspicion: float) -> None:
        fine = self.claim.differences.is_fine
        # A slope that disputes the claim may be a jump, so it is left for `EntryCheck` to measure.
        self.evidence.nonzero |= (abs(slope.value) > 100 * slope.uncertainty and suspicion <= 1) or (
            claimed != 0 and not fine
        )
        if slope.uncertainty <= max(abs(slope.value), abs(claimed), self.output_rounding if fine else 0):
            self.informative = True
        else:
            self.skipped.add("not smooth" if slope.kink > slope.uncertainty / 2 else "too noisy")

    def _searches(self) -> Iterator[_Units]:
        sizes = np.where(self.claim.judged, self.flat.sizes, 0)
        amounts = sizes * multipliers(self.rng, sizes.size)
        del sizes
        for span in self.flat.spans.values():
            count = span.stop - span.start
            # Rounding in a coarse oracle adds up over a block, and would drown one wrong entry among very many.
            blocks = _BLOCKS if count >= LARGE and not self.claim.differences.is_fine else 1
            width = 1 if count <= _ONE_BY_ONE else -(-count // blocks)
            for start in range(span.start, span.stop, width):
                if amounts[start : min(start + width, span.stop)].any():
                    yield _Units(
                        start, min(start + width, span.stop), lambda a, b: Direction(slice(a, b), amounts[a:b])
                    )
        yield from self._tied_groups()

    def _tied_groups(self) -> Iterator[_Units]:
        """Moving equal values together is smooth even for a max, so a tie that is counted twice shows."""
        values = self.flat.values[:LARGE]
        order = np.argsort(values, kind="stable")
        order = order[self.claim.judged[order]]
        equal = values[order][1:] == values[order][:-1]
        if not equal.any():
            return
        # A value that also occurs in an input without a gradient can only move apart from it.
        members = order[np.append(equal, False) | np.append(False, equal)]
        starts = np.flatnonzero(np.append(True, values[members][1:] != values[members][:-1]))
        edges = np.append(starts, members.size)
        amounts = np.repeat(self.flat.sizes[members[starts]] * multipliers(self.rng, starts.size), np.diff(edges))
        yield _Units(0, starts.size, lambda a, b: Direction(members[edges[a] : edges[b]], amounts[edges[a] : edges[b]]))

    def _search(self, units: _Units) -> None:
        start, stop = units.start, units.stop
        suspicion, _ = self._suspicion(units.direction(start, stop))
        # One wrong entry among very many is faint at first, and stands out more with each halving.
        faint = stop - start >= LARGE // _BLOCKS
        if suspicion <= (0.12 if faint else 1):
            return
        while stop - start > 1 and suspicion > (0.12 if faint else 0.5):
            middle = (start + stop) // 2
            halves = [(self._suspicion(units.direction(a, b))[0], a, b) for a, b in ((start, middle), (middle, stop))]
            suspicion, start, stop = max(halves)
        if suspicion > 1:
            direction = units.direction(start, stop)
            self._examine(
                Direction(direction.entries, np.full_like(direction.amounts, self.flat.sizes[direction.first]))
            )

    def _judge_focus(self, focus: Focus) -> None:
        array = self.example.arrays[focus.position]
        entry = self.flat.spans[focus.position].start + int(np.ravel_multi_index(focus.index, array.shape))
        direction = self.flat.coordinate(entry)
        suspicion, slope = self._suspicion(direction) if self.claim.judged[entry] else (0, None)
        if suspicion <= 1 or slope is None:
            return
        got, expected = float(self.claim.values[entry]), slope.value / float(direction.amounts[0])
        as_before = max(abs(got - focus.got), abs(expected - focus.expected)) < abs(got - expected) / 8
        if as_before and self.example.size >= LARGE // 16:
            raise self._fault(direction, slope.value, suspicion)
        self._examine(direction)

    # Verdicts

    def _examine(self, direction: Direction) -> None:
        entry_check = EntryCheck(self.claim, direction)
        if entry_check.is_wrong():
            raise self._fault(direction, entry_check.slope, entry_check.severity)
        self.evidence.nonzero |= entry_check.has_a_slope
        if entry_check.undecided:
            self.skipped.add(entry_check.undecided)

    def _judge_nonfinite(self) -> None:
        broken = np.flatnonzero(self.claim.judged & ~np.isfinite(self.claim.values))
        if not broken.size:
            return
        for entry in broken[:3]:
            direction = self.flat.coordinate(int(entry))
            if (slope := self.claim.bounded_slope(direction)) is not None:
                raise self._fault(direction, slope, math.inf)
        self.skipped.add("the true slope is not finite")
        self.claim.judged[broken] = False
        self.claim.values = np.where(self.claim.judged, self.claim.values, 0)

    def _record_resolution(self) -> None:
        if not self.evidence.wants_resolution:
            return
        strength = abs(self.claim.values * self.flat.sizes) * self.claim.judged
        if strength.any():
            entry = int(strength.argmax())
            direction = self.flat.coordinate(entry)
            slope = self.claim.estimate(direction)
            threshold = max(EntryCheck(self.claim, direction).threshold(), slope.uncertainty if slope else math.inf)
            self.evidence.record_resolution(threshold / float(strength[entry]))

    def _fault(self, direction: Direction, slope: float, severity: float) -> Fault:
        position, offset = self.flat.locate(direction.first)
        span, name, got = self.flat.spans[position], self.example.names[position], self.claim.gradients[position]
        assert got is not None
        index, amount = unravel(offset, got.shape), float(direction.amounts[0])
        marked = np.zeros(self.flat.values.size, bool)
        marked[direction.entries] = True
        expected = np.full(got.shape, np.nan, self.flat.dtype)
        if direction.amounts.size == 1:
            expected[index] = slope / amount
            have, want = format_pair(got[index], float(f"{slope / amount:.5g}"))
            message = f"the gradient of {name}{format_index(index)} is {have} where the slope is {want}"
        else:
            places = [self.flat.locate(int(entry)) for entry in np.flatnonzero(marked)[:3]]
            listed = [
                self.example.names[p] + format_index(unravel(at, self.example.arrays[p].shape)) for p, at in places
            ]
            more = f" and {direction.amounts.size - 3} more" if direction.amounts.size > 3 else ""
            total, want = (
                format_number(float(f"{each / amount:.5g}")) for each in (direction.along(self.claim.values), slope)
            )
            tied = ", ".join(listed) + more
            message = f"the gradients of the tied {tied} add up to {total} where their joint slope is {want}"
        details = {
            "label": f"gradient of {name}",
            "got": got,
            "expected": expected,
            "index": index,
            "position": position,
        }
        kind = "value" if np.isfinite(got[index]) else "nonfinite"
        return Fault(kind, message, wrong=marked[span].reshape(got.shape), severity=severity, **details)
