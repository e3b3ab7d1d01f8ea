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
        self.unnoticed = 0.0
        """The change of the weighted outputs that their rounding would hide."""

    def run(self) -> Finding:
        finding = self.finding
        # A few runs can miss what rounding does to an output, so a suspect that survives them gets more.
        few = self.claim.is_hurried or self.flat.values.size >= constants.LARGE
        for runs in [constants.FIRST_RUNS] if few else [constants.FIRST_RUNS, constants.PATIENCE]:
            if not self.measure(runs).is_off:
                return finding
        for widen in (self._allow_for_curvature, self._allow_for_rounded_inputs, self._allow_for_each_member):
            widen()
            if not finding.is_off:
                return finding
        finding.undecided = ""
        is_jagged = self._is_nearly_a_larger_tie() or self._is_right_between_steps() or self._varies_within_a_step()
        if is_jagged or other_kinks_meet(self.claim, self.direction, self.rows, finding.error):
            finding.undecided = NOT_SMOOTH
        elif self._is_left_by_cancellation() or (
            not few and is_lost_in_noise(self.claim, self.direction, self.rows, finding)
        ):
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
        self.unnoticed = min(dot(abs(weights), allowed), constants.LARGEST_OF_RUNS * norm(weights * allowed))
        finding.allowance = (
            self.unnoticed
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

    def _change(self, step: float) -> float:
        change = self.differences.change(self.flat.moved(self.direction, step), self.rows)
        return math.nan if change is None else dot(self.differences.weights[self.rows], change)

    def _allow_for_curvature(self) -> None:
        """An error must move the outputs within the distance over which the slope holds, if that is under their size.

        A backward that works from a saved output can do no better.
        """
        finding, step, weights = self.finding, 0.25, abs(self.differences.weights[self.rows])
        bend = finding.uncertainty + max(dot(weights, abs(self.row_slopes)), abs(finding.claimed)) / 4

        def holds(signed: float) -> bool:
            """For each output, as their bends may cancel."""
            change = self.differences.change(self.flat.moved(self.direction, signed), self.rows)
            return change is not None and dot(weights, abs(change / signed - self.row_slopes)) <= bend

        while step > 16 * self.differences.epsilon and not (holds(step) and holds(-step)):
            step /= 4
        finding.allowance += self.unnoticed * (0.25 / step - 1)

    def _allow_for_rounded_inputs(self) -> None:
        """What the slope is within rounding of the example is right too."""
        finding, differences, arithmetic = self.finding, self.differences, self.claim.arithmetic
        near = constants.NEAR_ULPS * max(arithmetic.steps.usual_error, arithmetic.epsilon)
        # The kernel's own differences are too coarse to show so small a move, so theirs are longer, and scaled down.
        steps = [near] * 3 if differences.is_fine else [2.0 ** round(math.log2(near) * n / 4) for n in (1, 2, 3)]
        beyond = [0.0]
        for step in steps:
            dense = self.flat.dense(self.rng)
            dense.amounts[self.flat.values == 0] = 0
            for signed in (step, -step):
                moved = differences.around(dense, signed)
                if slope := moved and moved.estimate(self.direction, self.rows):
                    beyond.append((abs(slope.value - finding.slope) - finding.uncertainty) * near / step)
        finding.allowance += max(beyond)

    def _allow_for_each_member(self) -> None:
        """The entries of a group round one by one, though their slopes may cancel."""
        members = np.r_[self.direction.entries]
        if members.size > 1:
            steepest = members[np.argmax(abs(self.claim.values[members]))]
            member = EntryCheck(self.claim, self.flat.coordinate(int(steepest)))
            if math.isfinite(member.measure(constants.FIRST_RUNS).slope):
                member._allow_for_curvature()
                member._allow_for_rounded_inputs()
                self.finding.allowance += members.size * member.finding.allowance

    def _varies_within_a_step(self) -> bool:
        """Whether the shortest steps change it as much as far longer ones, as they do a sine of 1e14."""
        differences = self.differences
        step = max(4 * differences.oracle.precision.epsilon, differences.epsilon**2)
        short, long = (max(abs(self._change(n * step * each)) for n in (1, -3, 5, -7)) for each in (1, 256))
        outputs = dot(abs(differences.weights[self.rows]), abs(differences.base[self.rows]))
        return 256 * step < 1 and short > max(long / 8, outputs / 64)

    def _is_left_by_cancellation(self) -> bool:
        """Where the function is flat, its values cannot show what terms cancel in a backward. What they leave is small,
        halves exactly with the upstream gradient, and under any other factor is something else each time."""
        claim, finding, differences = self.claim, self.finding, self.differences
        size = dot(abs(differences.weights), abs(differences.base) + float(self.direction.amounts[0]))
        is_flat = abs(finding.slope) <= finding.uncertainty + finding.allowance or self.direction.amounts.size > 1
        if not (is_flat and finding.error < differences.epsilon**constants.COARSE_POWER * size):
            return False

        def claimed_per_unit(factor: float) -> float:
            assert claim.at_scaled_upstream
            return self.direction.along(claim.joined(claim.at_scaled_upstream(factor))) / factor

        others = (claimed_per_unit(factor) for factor in self.rng.uniform(0.5, 1, 8).tolist())
        return claimed_per_unit(0.5) == finding.claimed and any(
            abs(each - finding.claimed) > finding.error / 4 for each in others
        )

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

        excess = finding.error - finding.uncertainty
        telling = changes(epsilon * dot(abs(weights), outputs) / excess)
        if any(abs(slope - finding.claimed) < excess / 8 for _, slope in telling):
            return True
        steepest = float(np.fmin.reduce(outputs / abs(self.row_slopes), initial=np.inf))
        return not finding.claimed and any(not change.any() for change, _ in changes(epsilon * steepest))
