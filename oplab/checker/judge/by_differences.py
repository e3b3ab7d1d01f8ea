"""Looks for a wrong entry of a gradient with no derivative to go by: a few cheap directions, then halving.

This only finds candidates. `EntryCheck` decides.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from oplab.checker.judge.claim import NOT_FINITE, NOT_SMOOTH, TOO_NOISY, Claim, Finding, Focus, GradientJudge
from oplab.checker.judge.comparison import magnitude
from oplab.checker.judge.differences import Direction, Slope, multipliers, norm, shaped_like
from oplab.checker.judge.entry import EntryCheck
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.smoothness import bounded_slope
from oplab.checker.model.constants import COARSE_POWER, FIRST_RUNS, LARGE

_ONE_BY_ONE = 4
_BLOCKS = 8
_EVERY_ENTRY = 1 << 25
"""The most that measuring them all may cost: their number, times the size of the example."""


@dataclass(frozen=True)
class _Units:
    """Things to halve over: single entries, or whole groups of tied ones."""

    start: int
    stop: int
    direction: Callable[[int, int], Direction]


class ByDifferences(GradientJudge):
    def __init__(self, claim: Claim) -> None:
        self.claim, self.differences = claim, claim.differences
        self.flat, self.rng, self.example = claim.flat, claim.example.rng(), claim.example
        self.searched = claim.judged & np.isfinite(claim.values)
        self.values = claim.values if self.searched.all() else np.where(self.searched, claim.values, 0)
        self.usual_error = max(claim.arithmetic.steps.usual_error, claim.arithmetic.epsilon)
        self.output_rounding = self.usual_error / 2 * magnitude(self.differences.base) * norm(self.differences.weights)
        self.skipped: set[str] = set()
        self.is_informative = False

    def judge(self, evidence: Evidence, focus: Focus | None = None) -> None:
        self._judge_nonfinite()
        if focus:
            self._judge_focus(focus)
        if not focus or self.example.size < LARGE:
            for units in self._searches():
                self._search(units)
        if self.is_informative or not self.flat.values.size or not self.differences.base.size:
            evidence.judged += 1
            self._record_resolution(evidence)
        evidence.skipped.update(self.skipped)

    def entry(self, direction: Direction) -> Finding:
        if math.isfinite(claimed := direction.along(self.claim.values)):
            return EntryCheck(self.claim, direction).run()
        slope = bounded_slope(self.claim, direction)
        return Finding(claimed, undecided=NOT_FINITE) if slope is None else Finding(claimed, slope, 0.0)

    def every_entry(self, position: int) -> tuple[np.ndarray, np.ndarray] | None:
        span = self.flat.spans[position]
        if (span.stop - span.start) * self.example.size > _EVERY_ENTRY:
            return None
        expected, wrong = np.full(span.stop - span.start, np.nan), np.zeros(span.stop - span.start, bool)
        for offset in np.flatnonzero(self.claim.judged[span]).tolist():
            direction = self.flat.coordinate(span.start + offset)
            if slope := self.differences.estimate(direction):
                error = abs(direction.along(self.claim.values) - slope.value)
                allowed = 4 * slope.uncertainty - 3 * slope.kink + self._rounding(direction)
                expected[offset] = slope.value / direction.amounts[0]
                wrong[offset] = not error <= allowed + self.claim.tolerance_at(slope.value, direction)
        return shaped_like(expected, self.example.arrays[position]), self.claim.mask_for(position, wrong)

    # Suspicion

    def _rounding(self, direction: Direction) -> float:
        terms = self.values[direction.entries] * direction.amounts
        return 2 * self.usual_error * norm(terms) + self.output_rounding * math.sqrt(terms.size / self.values.size)

    def _suspicion(self, direction: Direction) -> tuple[float, Slope | None]:
        """How many times its likely error the claim is off."""
        slope = self.differences.estimate(direction)
        if slope is None:
            self.skipped.add(NOT_FINITE)
            return 0.0, None
        claimed = direction.along(self.values)
        error = abs(claimed - slope.value)
        suspicion = (
            error / (slope.uncertainty + self._rounding(direction) + 1e-300) if math.isfinite(error) else math.inf
        )
        if slope.uncertainty <= max(abs(slope.value), abs(claimed), self.output_rounding * self.differences.is_fine):
            self.is_informative = True
        else:
            self.skipped.add(NOT_SMOOTH if slope.kink > slope.uncertainty / 2 else TOO_NOISY)
        return suspicion, slope

    def _searches(self) -> Iterator[_Units]:
        amounts = self.flat.dense(self.rng).amounts
        amounts[~self.searched] = 0
        for span in self.flat.spans.values():
            count = span.stop - span.start
            # Rounding in a coarse oracle adds up over a block, and would drown one wrong entry among very many.
            blocks = _BLOCKS if count >= LARGE and not self.differences.is_fine else 1
            width = 1 if count <= _ONE_BY_ONE else -(-count // blocks)
            for start in range(span.start, span.stop, width):
                if amounts[start : min(start + width, span.stop)].any():
                    yield _Units(
                        start, min(start + width, span.stop), lambda a, b: Direction(slice(a, b), amounts[a:b])
                    )
        # Moving equal values together is smooth even for a max, so a tie that is counted twice shows.
        members, edges = self.claim.tied_groups(LARGE)
        if members.size and self.searched[members].all():
            shares = np.repeat(
                self.flat.sizes[members[edges[:-1]]] * multipliers(self.rng, edges.size - 1), np.diff(edges)
            )
            yield _Units(
                0, edges.size - 1, lambda a, b: Direction(members[edges[a] : edges[b]], shares[edges[a] : edges[b]])
            )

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
        entry = self.flat.entry_at(focus.position, focus.index)
        direction = self.flat.coordinate(entry)
        suspicion, slope = self._suspicion(direction) if self.searched[entry] else (0, None)
        if suspicion <= 1 or slope is None:
            return
        got, expected = float(self.values[entry]), slope.value / float(direction.amounts[0])
        as_before = max(abs(got - focus.got), abs(expected - focus.expected)) < abs(got - expected) / 8
        if as_before and self.example.size >= LARGE // 16:
            finding = Finding(direction.along(self.values), slope.value, slope.uncertainty, self._rounding(direction))
            raise self.claim.fault(direction, finding)
        self._examine(direction)

    # Verdicts

    def _examine(self, direction: Direction) -> None:
        if (finding := self.entry(direction)).is_wrong:
            raise self.claim.fault(direction, finding)
        if finding.undecided:
            self.skipped.add(finding.undecided)

    def _judge_nonfinite(self) -> None:
        for entry in np.flatnonzero(self.claim.judged & ~self.searched)[:3].tolist():
            self._examine(self.flat.coordinate(entry))

    def _record_resolution(self, evidence: Evidence) -> None:
        if not evidence.wants_resolution:
            return
        evidence.models.add("differences")
        limit = self.claim.arithmetic.epsilon**COARSE_POWER if not self.claim.tolerance.is_given else 1.0
        strength = abs(self.values * self.flat.sizes)
        if strength.any():
            direction = self.flat.coordinate(int(strength.argmax()))
            slope, finding = self.differences.estimate(direction), EntryCheck(self.claim, direction).measure(FIRST_RUNS)
            threshold = max(finding.uncertainty + finding.allowance, slope.uncertainty if slope else math.inf)
            evidence.record_resolution(threshold / float(strength.max()), limit)
            evidence.was_far |= threshold > limit * strength.max()
