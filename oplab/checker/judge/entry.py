"""One entry of a gradient against finite differences, for when the reference has no derivative."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from oplab.checker.judge.allowance import Allowance
from oplab.checker.judge.claim import NOT_FINITE, NOT_SMOOTH, TOO_NOISY, Claim, Finding
from oplab.checker.judge.differences import Direction, dot, norm
from oplab.checker.judge.smoothness import is_lost_in_noise, other_kinks_meet
from oplab.checker.model import constants
from oplab.checker.model.precision import Arithmetic, Precision


class EntryCheck:
    def __init__(self, claim: Claim, direction: Direction) -> None:
        self.claim, self.direction = claim, direction
        self.flat, self.differences, self.rng = claim.flat, claim.differences, claim.example.rng(direction.first)
        self.finding = Finding(direction.along(claim.values))
        self.rows = self.differences.rows_of(direction)
        self.row_slopes: Any = 0.0

    def run(self) -> Finding:
        finding = self.finding
        # A few runs can miss what rounding does to an output, so a suspect that survives them gets more.
        few = self.claim.is_hurried or self.flat.values.size >= constants.LARGE
        for runs in [constants.FIRST_RUNS] if few else [constants.FIRST_RUNS, constants.PATIENCE]:
            if not self.measure(runs).is_off:
                return finding
        self._allow_for_rounded_inputs()
        if not finding.is_off:
            return finding
        finding.undecided = ""
        if (
            self._is_nearly_a_larger_tie()
            or self._is_right_between_steps()
            or other_kinks_meet(self.claim, self.direction, self.rows, finding.error)
        ):
            finding.undecided = NOT_SMOOTH
        elif not few and is_lost_in_noise(self.claim, self.direction, self.rows, finding):
            finding.undecided = TOO_NOISY
        return finding

    def measure(self, runs: int) -> Finding:
        """Bounds the true slope, and allows an error too small to move the outputs beyond their rounding."""
        claim, differences, finding = self.claim, self.differences, self.finding
        allowed, own = self._rounding(claim.arithmetic, runs), differences.oracle.precision
        oracles = Arithmetic(own, min(own, claim.arithmetic.sums, key=lambda each: each.epsilon))
        noise = allowed if oracles == claim.arithmetic else self._rounding(oracles, constants.FIRST_RUNS)
        if (bounded := differences.bound(self.direction, self.rows, noise / 2)) is None:
            finding.undecided = NOT_FINITE
            return finding
        slope, self.row_slopes = bounded
        weights = differences.weights[self.rows]
        terms, count = weights * self.row_slopes, self.rows.size
        dtype = claim.example.arrays[self.flat.locate(self.direction.first)[0]].dtype
        finding.slope, finding.uncertainty = slope.value, slope.uncertainty
        finding.allowance = (
            min(dot(abs(weights), allowed), constants.LARGEST_OF_RUNS * norm(weights * allowed))
            + 2 * claim.arithmetic.steps.usual_error * (abs(slope.value) + 2 * norm(terms))
            + claim.arithmetic.sums.epsilon * count * constants.EQUAL_TERMS * float(abs(terms).sum())
            + 2
            * Precision.of(dtype).underflow
            * float(abs(self.direction.amounts).sum())
            * (1 + float(abs(weights).sum()))
            + claim.tolerance_at(slope.value, self.direction)
        )
        finding.undecided = ""
        if not finding.uncertainty + finding.allowance < max(abs(finding.slope), abs(finding.claimed)):
            finding.undecided = NOT_SMOOTH if slope.kink > slope.uncertainty / 2 else TOO_NOISY
        if claim.is_chained and slope.kink > slope.uncertainty / 2:
            finding.uncertainty, finding.undecided = math.inf, NOT_SMOOTH
        return finding

    def _rounding(self, arithmetic: Arithmetic, runs: int) -> np.ndarray:
        differences = self.differences
        oracle = differences.oracle.seen_through(lambda outputs: [differences.joined(outputs)[self.rows]])
        return Allowance(oracle, arithmetic, [np.dtype(np.float64)], self.rng).settled(runs).of(0)

    def _allow_for_rounded_inputs(self) -> None:
        """What the slope is within rounding of the example is right too."""
        finding, differences = self.finding, self.differences
        near = constants.NEAR_ULPS * max(self.claim.arithmetic.steps.usual_error, self.claim.arithmetic.epsilon)
        # The kernel's own differences are too coarse to show so small a move, so theirs is longer, and scaled down.
        step = near if differences.is_fine else 2.0 ** round(math.log2(near) / 3)
        beyond = [0.0]
        for _ in range(3):
            dense = self.flat.dense(self.rng)
            dense.amounts[self.flat.values == 0] = 0
            for signed in (step, -step):
                moved = differences.around(dense, signed)
                if slope := moved and moved.estimate(self.direction, self.rows):
                    beyond.append(abs(slope.value - finding.slope) - finding.uncertainty)
        finding.allowance += max(beyond) * near / step

    def _is_nearly_a_larger_tie(self) -> bool:
        """A group is smooth only until it meets another value, which the kernel's own steps may not avoid."""
        if self.differences.is_fine or self.direction.amounts.size == 1:
            return False
        gaps = abs(self.flat.values - self.flat.values[self.direction.first])
        return bool(np.any((gaps > 0) & (gaps < 64 * self.differences.epsilon * self.direction.amounts[0])))

    def _is_right_between_steps(self) -> bool:
        """Long steps take a fine staircase, such as rounding a large number, for a ramp. Short ones see the tread."""
        differences, finding, epsilon = self.differences, self.finding, self.differences.oracle.precision.epsilon
        if differences.is_fine:
            return False
        weights, outputs = differences.weights[self.rows], abs(differences.base[self.rows])
        shortest = 4 * epsilon * (1 if self.flat.values[self.direction.first] else self.flat.crowding)

        def changes(step_of_an_ulp: float) -> Iterator[tuple[np.ndarray, float]]:
            for step in {max(16 * step_of_an_ulp, shortest), max(64 * step_of_an_ulp, shortest)}:
                exact = 2.0 ** math.ceil(math.log2(step)) if step <= 2.0**-6 else 0
                for signed in (exact, -exact) if exact else ():
                    if (change := differences.change(self.flat.moved(self.direction, signed), self.rows)) is not None:
                        yield change, dot(weights, change) / signed

        telling = changes(epsilon * dot(abs(weights), outputs) / finding.error)
        if any(abs(slope - finding.claimed) < finding.error / 8 for _, slope in telling):
            return True
        steepest = float(np.fmin.reduce(outputs / abs(self.row_slopes), initial=np.inf))
        return not finding.claimed and any(not change.any() for change, _ in changes(epsilon * steepest))
