"""Every entry of a gradient against the reference's own derivative. Differences settle only those at a kink."""

from __future__ import annotations

import math
from dataclasses import replace
from functools import cached_property

import numpy as np

from oplab.checker.judge.allowance import least_allowance
from oplab.checker.judge.claim import NOT_FINITE, NOT_SMOOTH, TOO_NOISY, Claim, Finding, Focus, GradientJudge
from oplab.checker.judge.comparison import widened
from oplab.checker.judge.differences import Direction, as_real, norm, shaped_like
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.margins import Origin
from oplab.checker.judge.oracle import Oracle
from oplab.checker.judge.resolution import record_pass
from oplab.checker.judge.results import Suspects, agree_closely
from oplab.checker.judge.smoothness import bounded_slope, is_lost_in_noise, other_kinks_meet
from oplab.checker.model import constants


class ByDerivative(GradientJudge):
    def __init__(self, claim: Claim, derivative: Oracle, positions: list[int], is_intended: bool) -> None:
        """`derivative` gives the gradients of the inputs at `positions`.

        One that `is_intended` holds even against differences, as a straight-through estimator's does.
        """
        self.is_intended = is_intended
        self.claim, self.flat, self.positions = claim, claim.flat, positions
        self.derivative = derivative.seen_through(lambda gradients: list(map(as_real, gradients)))
        self.spans = [claim.flat.spans[position] for position in positions]
        self.results = [
            as_real(gradient) for at, gradient in enumerate(claim.gradients) if gradient is not None and at in positions
        ]
        self.skipped: set[str] = set()

    @cached_property
    def suspects(self) -> Suspects:
        suspects = Suspects(self.results, self.derivative, self.claim.arithmetic, self.claim.is_hurried)
        for at, (span, expected) in enumerate(zip(self.spans, self.derivative.value, strict=True)):
            suspects.judged[at] &= self.claim.judged[span]
            if self.claim.tolerance.is_given:
                suspects.allowance.fixed[at] += np.nan_to_num(self.claim.tolerance.at(widened(expected)), posinf=0)
        return suspects

    @property
    def has_seen_every_step(self) -> bool:
        return self.suspects.allowance.ensemble.is_complete

    def judge(self, evidence: Evidence, focus: Focus | None = None) -> None:
        allowance = None
        if not agree_closely(self.results, self.derivative.value, self.claim.arithmetic):
            allowance = self.suspects.allowance
            self._judge_entries()
            self._judge_ties()
            self._judge_together()
        evidence.skipped.update(self.skipped)
        undecided = self._unjudged_share() if self.skipped else 0
        claim, origins = self.claim, list(map(self._origin, self.positions))
        record_pass(
            self.results, self.derivative, claim.arithmetic, claim.tolerance, evidence, origins, allowance, undecided
        )

    def _origin(self, position: int) -> Origin:
        array, name = self.claim.example.arrays[position], self.claim.example.names[position]
        return Origin(f"gradient of {name}", array.shape + (2,) * (array.dtype.kind == "c"))

    def _unjudged_share(self) -> float:
        errors, expected = self._spread(self.suspects.errors), self._spread(self.derivative.value)
        is_finite = np.isfinite(errors + expected)
        unjudged = norm(errors[is_finite & ~self._spread(self.suspects.judged, bool)])
        return unjudged and unjudged / max(norm(expected[is_finite]), unjudged)

    def entry(self, direction: Direction) -> Finding:
        self.suspects.measure_all()
        self._accept_slopes_nearby()
        finding = self._compared(direction)
        is_nearby = direction.amounts.size == 1 and not self._spread(self.suspects.judged, bool)[direction.first]
        if finding.is_off and is_nearby:
            return replace(finding, uncertainty=finding.error)
        return self._settle(direction, finding) if finding.is_off else finding

    def every_entry(self, position: int) -> tuple[np.ndarray, np.ndarray]:
        at = self.positions.index(position)
        if self.suspects.first_runs():
            self._accept_slopes_nearby()
            self._first_wrong()
            self.suspects.all_runs()
        expected = shaped_like(widened(self.derivative.value[at]), self.claim.example.arrays[position])
        return expected, self.claim.mask_for(position, self.suspects.masks[at])

    # The three tests

    def _judge_entries(self) -> None:
        suspects = self.suspects
        if not suspects.first_runs():
            return
        self._accept_slopes_nearby()
        # Ties are common, and no number of runs explains them.
        if self._first_wrong() is None or not suspects.all_runs():
            return
        if found := self._first_wrong(is_final=True):
            direction, finding = found
            at = self.positions.index(self.flat.locate(direction.first)[0])
            raise self.claim.fault(direction, finding, widened(self.derivative.value[at]), suspects.masks[at])

    def _judge_ties(self) -> None:
        """Each share of a tie may be a valid subgradient while their sum is not."""
        excused = ~self._spread(self.suspects.judged, bool) & self.claim.judged
        if not excused.any() or not np.isfinite(self.claim.values).all():
            return
        members, edges = self.claim.tied_groups()
        if not members.size:
            return

        def totals(values: np.ndarray) -> np.ndarray:
            return np.asarray(np.add.reduceat(values[members], edges[:-1], dtype=np.float64))

        errors = abs(totals(self.claim.values - self._spread(self.derivative.value)))
        excess = np.where(totals(excused) > 0, errors / totals(self._allowed()), 0)
        for group in np.argsort(-excess)[: min(np.count_nonzero(excess > 1), constants.MOST_KINKS)]:
            tied = members[edges[group] : edges[group + 1]]
            direction = Direction(tied, np.full(tied.size, self.flat.sizes[tied[0]]))
            if (
                self._settle(direction, self._compared(direction), is_final=False).is_wrong
                and (finding := self.entry(direction)).is_wrong
            ):
                raise self.claim.fault(direction, finding)

    def _judge_together(self) -> None:
        if self.claim.tolerance.is_given or self.suspects.common_error() is None:
            return
        self._take_out_kinks()
        if (wrong := self.suspects.common_error()) is None:
            return
        direction = self.flat.coordinate(self.spans[wrong.output].start + wrong.mismatch.index[0])
        finding = self._compared(direction)
        finding.allowance = finding.error / wrong.mismatch.severity
        if not self._is_noisy(direction, finding):
            raise self.claim.fault(
                direction, finding, widened(wrong.mismatch.expected), wrong.mismatch.wrong, wrong.common
            )

    # Kinks

    @property
    def _step(self) -> float:
        return constants.KINK_ULPS * self.claim.arithmetic.sums.epsilon

    @cached_property
    def _sides(self) -> list[list[np.ndarray]]:
        """The derivatives on either side of the example, within its rounding."""
        dense = self.flat.dense(self.claim.example.rng(1))
        return [each for step in (self._step, -self._step) if (each := self.derivative(self.flat.moved(dense, step)))]

    def _take_out_kinks(self) -> None:
        """A kernel takes the same side of every kink, which is no common error."""
        for side in self._sides:
            for judged, there, here in zip(self.suspects.judged, side, self.derivative.value, strict=True):
                judged &= ~(abs(there - here) > math.sqrt(self._step) * abs(here))

    def _accept_slopes_nearby(self) -> None:
        """Anything between the derivatives on either side is a subgradient."""
        for at, (got, expected) in enumerate(zip(self.results, self.derivative.value, strict=True)):
            slopes, allowed = [expected, *(side[at] for side in self._sides)], self.suspects.allowance.of(at)
            own = least_allowance(widened(got), got.dtype, self.claim.arithmetic)
            low, high = np.fmin.reduce(slopes) - allowed - own, np.fmax.reduce(slopes) + allowed + own
            self.suspects.judged[at] &= ~(
                (self.suspects.errors[at] > allowed) & (low <= widened(got)) & (widened(got) <= high)
            )

    def _first_wrong(self, is_final: bool = False) -> tuple[Direction, Finding] | None:
        """The worst suspect that no kink explains. One that a kink does is taken out, with those that tie with it."""
        for _ in range(constants.MOST_KINKS):
            if (wrong := self.suspects.wrong_element()) is None:
                return None
            direction = self.flat.coordinate(self.spans[wrong.output].start + wrong.mismatch.index[0])
            finding = self._settle(direction, self._compared(direction), is_final)
            if finding.is_wrong:
                return direction, finding
            self.skipped.update([finding.undecided] if finding.undecided else [])
            alike = True if finding.undecided == TOO_NOISY else self.flat.values == self.flat.values[direction.first]
            self._take_out(np.broadcast_to(alike, self.flat.values.shape))
        if self.suspects.count():
            self.skipped.add(NOT_SMOOTH)
            self._take_out(np.ones(self.flat.values.shape, bool))
        return None

    def _take_out(self, entries: np.ndarray) -> None:
        for judged, mask, span in zip(self.suspects.judged, self.suspects.masks, self.spans, strict=True):
            judged &= ~(mask & entries[span])

    def _settle(self, direction: Direction, finding: Finding, is_final: bool = True) -> Finding:
        """Widens the finding to the two one-sided slopes, if they differ."""
        claim, differences = self.claim, self.claim.differences
        if not math.isfinite(finding.claimed):
            return finding if bounded_slope(claim, direction) is not None else replace(finding, undecided=NOT_FINITE)
        if self.derivative.precision.epsilon > differences.oracle.precision.epsilon:
            differences.oracle.precision = self.derivative.precision
        sides = differences.weighted_sides(direction)
        if sides is None or not np.isfinite(sides[0]).all():
            return replace(finding, undecided=NOT_FINITE)
        central, gap, noise = sides
        kink, blur = float(np.maximum(abs(gap) - 8 * abs(noise), 0).sum()) / 2, 8 * float(abs(noise).sum())
        measured = replace(finding, slope=float(central.sum()), uncertainty=kink + 2 * blur)
        measured.allowance += 2 * claim.arithmetic.steps.usual_error * abs(finding.claimed)
        if abs(measured.slope) - 2 * blur > constants.JUMP * (abs(finding.claimed) + abs(finding.slope)):
            return replace(finding, undecided=NOT_SMOOTH)
        if kink > constants.OTHER_KINKS * finding.error:
            finding = replace(measured, undecided=NOT_SMOOTH if claim.is_chained else "")
        elif (direction.amounts.size > 1 or not self.is_intended) and measured.error < finding.error / 8 > blur:
            return measured if not measured.is_off else replace(measured, undecided=NOT_SMOOTH)
        if finding.is_wrong and other_kinks_meet(claim, direction, differences.rows_of(direction), finding.error):
            return replace(finding, undecided=NOT_SMOOTH)
        if finding.is_wrong and is_final and self._is_noisy(direction, finding):
            return replace(finding, undecided=TOO_NOISY)
        return finding

    def _is_noisy(self, direction: Direction, finding: Finding) -> bool:
        """The derivative of an iteration that stops is not quite that of what it solves."""
        claim = self.claim
        if claim.is_hurried or claim.example.size >= constants.LARGE:
            return False
        if is_noisy := is_lost_in_noise(claim, direction, claim.differences.rows_of(direction), finding):
            self.skipped.add(TOO_NOISY)
        return is_noisy

    # As one flat vector

    def _compared(self, direction: Direction) -> Finding:
        slope, allowed = (direction.along(each) for each in (self._spread(self.derivative.value), self._allowed()))
        return Finding(direction.along(self.claim.values), slope, 0.0, allowed)

    def _allowed(self) -> np.ndarray:
        return self._spread([self.suspects.allowance.of(at) for at in range(len(self.spans))])

    def _spread(self, parts: list[np.ndarray], dtype: type = np.float64) -> np.ndarray:
        flat: np.ndarray = np.zeros(self.flat.values.size, dtype)
        for span, part in zip(self.spans, parts, strict=True):
            flat[span] = part
        return flat
