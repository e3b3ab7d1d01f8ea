"""Decides whether a suspect entry of a gradient is wrong, by more than rounding or a kink can explain."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np

from oplab.checker.judge.cancellation import allow_for_short_axes
from oplab.checker.judge.comparison import magnitude
from oplab.checker.judge.differences import (
    STEP_FROM_ZERO,
    Differences,
    Direction,
    FlatInputs,
    Slope,
    dot,
    flatten,
    multipliers,
    norm,
)
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.judge.rounding import LARGE, Rounding, ulps_allowed
from oplab.checker.model.case import Case
from oplab.checker.model.precision import Precision

Gradients = Sequence[np.ndarray | None]
_SMALL = 4
"""With so few entries, sampled neighbours reach every side of a kink."""


class Claim:
    """The gradient that a backward gave at an example, and the means to test it."""

    def __init__(
        self,
        case: Case,
        differences: Differences,
        gradients: Gradients,
        backward: Callable[..., Gradients],
        exact: Callable[[Arrays], Gradients] | None,
    ) -> None:
        """`backward` gives the claim at other inputs. `exact`, a reference backward, takes the place of differences."""
        self.case, self.differences, self.gradients = case, differences, gradients
        self.flat: FlatInputs = differences.flat
        self.epsilon = differences.epsilon
        self._backward, self._exact = backward, exact
        self.values = self._joined(gradients, self.flat.dtype)
        self.judged = self.flat.sizes > 0
        for position, span in self.flat.spans.items():
            self.judged[span] &= gradients[position] is not None
        if not self.judged.all():
            self.values = np.where(self.judged, self.values, 0)
        self.exact_values = None if exact is None else self._gradient_at(exact, self.flat.example.arrays)

    def _joined(self, gradients: Gradients, dtype: Any) -> np.ndarray:
        arrays = self.flat.example.arrays
        each = [np.zeros(arrays[p].shape, dtype) if gradients[p] is None else gradients[p] for p in self.flat.spans]
        return flatten(each, dtype)  # type: ignore[arg-type]

    def _gradient_at(self, function: Callable[[Arrays], Gradients], arrays: Arrays) -> np.ndarray:
        joined = self._joined(function(arrays), np.float64 if function is self._exact else self.flat.dtype)
        return joined if self.judged.all() else np.where(self.judged, joined, 0)

    def claimed_at(self, arrays: Arrays) -> np.ndarray:
        return self._gradient_at(self._backward, arrays)

    def claimed_with_output_moved(self, relative: float, rng: np.random.Generator) -> np.ndarray:
        def move(output: np.ndarray) -> np.ndarray:
            return np.asarray(output * (1 + relative * multipliers(rng, output.size).reshape(output.shape)))

        return self._gradient_at(lambda arrays: self._backward(arrays, move), self.flat.example.arrays)

    def claimed_with_upstream_times(self, factor: float) -> np.ndarray:
        return self._gradient_at(partial(self._backward, upstream_factor=factor), self.flat.example.arrays)

    def estimate(self, direction: Direction) -> Slope | None:
        if self.exact_values is None:
            return self.differences.estimate(direction)
        slope = direction.along(self.exact_values)
        return Slope(slope, 0.0) if math.isfinite(slope) else None

    @property
    def knows_slopes_nearby(self) -> bool:
        return self._exact is not None or self.differences.is_fine

    def slope_at(self, point: np.ndarray, direction: Direction) -> float:
        if self._exact is not None:
            return direction.along(self._gradient_at(self._exact, self.flat.arrays(point.copy())))
        return self.differences.at(point, direction)

    def bounded_slope(self, direction: Direction) -> float | None:
        """The slope, if the function is nowhere near infinitely steep here, so that inf or NaN cannot be right."""
        position, _ = self.flat.locate(direction.first)
        unbounded = ~np.isfinite(self.flat.values)
        masked_scores = (
            np.all(self.flat.values[unbounded] == -np.inf)
            and unbounded.sum() == unbounded[self.flat.spans[position]].sum()
        )
        if not masked_scores:
            return None  # the chain rule through an inf is 0 * inf, however it is written
        if self.exact_values is not None:
            exact = direction.along(self.exact_values)
            largest = Precision.of(self.flat.example.arrays[position].dtype).largest
            return exact if abs(exact / direction.amounts[0]) < largest / 16 else None
        quotients, sizes = self._bounded_quotients(direction), self.flat.sizes
        dense = Direction(slice(0, sizes.size), sizes * multipliers(self.flat.example.rng(), sizes.size))
        if quotients is None or self._bounded_quotients(dense) is None:
            return None
        steepest = max(dot(abs(self.differences.weights), abs(quotients)), float(abs(quotients).max(initial=0)))
        if steepest / float(direction.amounts[0]) > Precision.of(self.flat.example.arrays[position].dtype).largest / 16:
            return None
        return dot(self.differences.weights, quotients)

    def _bounded_quotients(self, direction: Direction) -> np.ndarray | None:
        """Each output's one-sided quotient, if none keeps growing as the step shrinks."""
        # A fine oracle steps off the kernel's grid, on which a function may be finite though it is nowhere else.
        differences, fine_step = self.differences, (4.3 if self.differences.is_fine else 4) * self.epsilon
        coarse_step = min(256 * fine_step, 0.25)
        sides = []
        for sign in (1, -1):
            inward = Direction(direction.entries, direction.amounts * self._inward(direction, sign * coarse_step))
            fine, coarse = (
                differences.change(self.flat.moved(inward, sign * step)) for step in (fine_step, coarse_step)
            )
            if fine is None or coarse is None:
                return None
            scale = magnitude(differences.base) if differences.is_fine else abs(differences.base)
            noise = 4 * differences.oracle.epsilon * scale
            typical = abs(coarse) + norm(coarse) / math.sqrt(max(coarse.size, 1)) / 8
            if (
                not np.all(abs(fine) <= 1.5 * typical * fine_step / coarse_step + noise)
                or not np.isfinite(coarse).all()
            ):
                return None
            turned = float(inward.amounts[0] / direction.amounts[0]) if direction.amounts.size == 1 else 1.0
            sides.append((fine / fine_step if differences.is_fine else coarse / coarse_step) * sign * turned)
        return np.asarray((sides[0] + sides[1]) / 2)

    def _inward(self, direction: Direction, step: float) -> np.ndarray:
        """-1 for the entries that this step would take out of their range, else 1."""
        moved = flatten([self.flat.moved(direction, step)[p] for p in self.flat.spans])
        outside = np.zeros(moved.size, bool)
        for position, span in self.flat.spans.items():
            low, high = self.flat.example.roles[position].reach
            outside[span] = (moved[span] < low) | (moved[span] > high)
        return np.where(outside[direction.entries], -1, 1).astype(self.flat.dtype)


class EntryCheck:
    """All quantities are slopes along `direction`, which moves one entry or one group of ties by its own size."""

    def __init__(self, claim: Claim, direction: Direction) -> None:
        self.claim, self.direction = claim, direction
        self.flat, self.differences, self.rng = claim.flat, claim.differences, claim.flat.example.rng(direction.first)
        self.claimed = direction.along(claim.values)
        self.slope, self.uncertainty, self.allowance = math.nan, math.inf, 0.0
        self.row_slopes: Any = 0.0
        self.steepness = 1.0
        self.undecided = ""
        """Why the entry has no verdict, if it has none."""

    @property
    def error(self) -> float:
        return abs(self.claimed - self.slope)

    @property
    def severity(self) -> float:
        return self.error / (self.uncertainty + self.allowance + 1e-300)

    @property
    def has_a_slope(self) -> bool:
        """Beside a jump, which is many ulps of the output high, long steps see a ramp where there is none."""
        return abs(self.slope) > 4 * self.uncertainty and self.undecided != "not smooth" and self.steepness < 64

    def is_wrong(self) -> bool:
        # One round of random moves can miss the steep direction, so a suspect that survives it gets more.
        rounds = [1] if self.flat.values.size >= LARGE else [1, 5]
        forward = [partial(self._measure_forward, each) for each in rounds]
        for measure in (*forward, partial(self._measure_backward)):
            measure()
            if not self.error > self.uncertainty + self.allowance:
                return False
        if self._is_nearly_a_larger_tie() or self._is_right_between_steps() or self._is_a_valid_subgradient():
            self.undecided = "not smooth"
            return False
        return True

    def threshold(self) -> float:
        """The smallest error that would be wrong."""
        self._measure_forward()
        self._measure_backward()
        return self.uncertainty + self.allowance

    def _measure_forward(self, rounds: int = 1) -> None:
        """Bounds the true slope, and allows an error too small to move the outputs beyond their rounding."""
        claim, differences, epsilon = self.claim, self.differences, self.claim.epsilon
        rows = self.rows
        units, scales, terms = self._output_rounding(rows, rounds)
        noise = ulps_allowed(differences.oracle.epsilon, terms) / 4 * units * differences.oracle.epsilon / epsilon
        bounded = differences.bound(self.direction, rows, noise)
        slope = claim.estimate(self.direction) if claim.exact_values is not None else bounded and bounded[0]
        if slope is None:
            self.undecided = "not finite close by"
            return
        weights = abs(differences.weights[rows])
        # An output that is many ulps off changes over a distance that is as many times shorter than the input.
        steepness = np.where(scales > 0, units / (epsilon * scales), 1)
        self.steepness = float(steepness.max(initial=1))
        self.slope, self.uncertainty, self.row_slopes = slope.value, slope.uncertainty, bounded[1] if bounded else 0.0
        self.allowance = float(
            ulps_allowed(epsilon)
            * (dot(weights, units * steepness) + epsilon * magnitude(differences.weights) * scales.max(initial=0))
            + ulps_allowed(epsilon, rows.size) * epsilon * float(np.sum(weights * abs(self.row_slopes)))
            + claim.case.tolerance.at(self.slope / self.direction.amounts[0]) * self.direction.amounts[0]
        )
        if not self.uncertainty + self.allowance < max(abs(self.slope), abs(self.claimed)):
            self.undecided = "not smooth" if slope.kink > slope.uncertainty / 2 else "too noisy"

    @cached_property
    def rows(self) -> np.ndarray:
        """The outputs that depend on the suspect, however weakly or far away."""
        direction, value = self.direction, float(self.flat.values[self.direction.first])
        role, size = self.flat.example.roles[self.flat.locate(direction.first)[0]], float(direction.amounts[0])
        targets = [0.0, 1.0, value + size / 4, value - size / 4, -value, -1e4, 1e4]
        if not value:
            targets.append(size * STEP_FROM_ZERO)  # an output may change only inside an `eps` around zero
        affected = np.zeros(self.differences.base.size, bool)
        for target in np.clip(targets, *role.reach).tolist():
            change = self.differences.change(self.flat.moved(direction, (target - value) / size))
            if change is not None:
                affected |= change != 0
        return np.flatnonzero(affected if affected.any() or self.flat.values.size >= LARGE else ~affected)

    def _output_rounding(self, rows: np.ndarray, rounds: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """For each of the rows: the unit of rounding, the output's scale, and the number of terms."""
        oracle, picks, start = self.differences.oracle, {}, 0
        for output in self.differences.outputs:
            stop = start + oracle.value[output].size
            picks[output], start = rows[(rows >= start) & (rows < stop)] - start, stop

        def watched(outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [output.reshape(-1)[picks.get(position, rows[:0])] for position, output in enumerate(outputs)]

        rounding = Rounding(oracle, self.claim.epsilon, self.rng, watched).measure(rounds)
        if rounds > 1 and self.claim.case.reference:
            allow_for_short_axes(rounding)
        columns = (rounding.unit, rounding.scales.__getitem__, rounding.terms.__getitem__)
        units, scales, terms = (
            flatten([np.broadcast_to(get(p), picks[p].shape) for p in picks], np.float64) for get in columns
        )
        return units, scales, terms

    def _measure_backward(self) -> None:
        """Allows for what rounding the inputs does to the backward itself.

        Only long moves count, so that a backward which is unstable, or wrong at one exact point, cannot excuse itself.
        """
        claim, direction = self.claim, self.direction
        span = self.flat.spans[self.flat.locate(direction.first)[0]]

        def summary(gradient: np.ndarray) -> list[np.ndarray]:
            return [np.array([direction.along(gradient), magnitude(gradient[span]) * norm(direction.amounts)])]

        oracle = Oracle(
            self.flat.example, lambda arrays: summary(claim.claimed_at(arrays)), summary(claim.values), claim.epsilon
        )
        rounding = Rounding(oracle, claim.epsilon, self.rng, lambda outputs: [outputs[0][:1]])
        rounding.measure_ordinary_scale()
        rounding.measure_sensitivity(64)
        smallest = Precision.of(claim.gradients[self.flat.locate(direction.first)[0]].dtype).tiny  # type: ignore[union-attr]
        self.allowance += max(float(np.max(rounding.tolerance(0))), self._saved_output_rounding())
        self.allowance += smallest * float(abs(direction.amounts).sum())
        if (
            abs(self.slope) <= self.uncertainty + self.allowance or direction.amounts.size > 1
        ):  # flat, or may be in part
            self.allowance += self._residue()

    def _residue(self) -> float:
        """What rounding leaves of terms that should cancel.

        It halves exactly with the upstream gradient, unlike stale memory or a constant. Under any other factor it
        changes at random, unlike a wrong slope.
        """

        def change(factor: float) -> float:
            with contextlib.suppress(Exception):
                scaled = self.direction.along(self.claim.claimed_with_upstream_times(factor)) / factor
                return abs(scaled - self.claimed)
            return math.nan

        if change(0.5) != 0:
            return 0.0
        return 4 * magnitude(np.array([change(factor) for factor in self.rng.uniform(0.5, 1, 6).tolist()]))

    def _saved_output_rounding(self) -> float:
        """A backward that works from the saved output, as in `exp(x - logsumexp)`, inherits that output's rounding."""
        ulps, changes = min(64, 0.25 / self.claim.epsilon), [0.0]
        for _ in range(4):
            with contextlib.suppress(Exception):
                moved = self.direction.along(self.claim.claimed_with_output_moved(ulps * self.claim.epsilon, self.rng))
                changes.append(0 if math.isnan(moved) else abs(moved - self.claimed))
        return max(changes) * 4 / ulps

    def _is_nearly_a_larger_tie(self) -> bool:
        """A group is smooth only until it meets another value, which the kernel's own steps may not avoid."""
        if self.claim.knows_slopes_nearby or self.direction.amounts.size == 1:
            return False
        gaps = abs(self.flat.values - self.flat.values[self.direction.first])
        return bool(np.any((gaps > 0) & (gaps < 64 * self.claim.epsilon * self.direction.amounts[0])))

    def _is_right_between_steps(self) -> bool:
        """Long steps take a fine staircase, such as rounding a large number, for a ramp. Short ones see the tread."""
        differences, epsilon = self.differences, self.differences.oracle.epsilon
        if self.claim.knows_slopes_nearby:
            return False
        weights, outputs = differences.weights[self.rows], abs(differences.base[self.rows])
        shortest = 4 * epsilon * (1 if self.flat.values[self.direction.first] else self.flat.crowding)

        def changes(step_of_an_ulp: float) -> Iterator[tuple[np.ndarray, float]]:
            for step in {max(16 * step_of_an_ulp, shortest), max(64 * step_of_an_ulp, shortest)}:
                exact = 2.0 ** math.ceil(math.log2(step)) if step <= 2.0**-6 else 0
                for signed in (exact, -exact) if exact else ():
                    if (change := differences.change(self.flat.moved(self.direction, signed), self.rows)) is not None:
                        yield change, dot(weights, change) / signed

        telling = changes(epsilon * dot(abs(weights), outputs) / self.error)
        if any(abs(slope - self.claimed) < self.error / 8 for _, slope in telling):
            return True
        steepest = float(np.fmin.reduce(outputs / abs(self.row_slopes), initial=np.inf))
        return not self.claimed and any(not change.any() for change, _ in changes(epsilon * steepest))

    def _is_a_valid_subgradient(self) -> bool:
        """Whether the slopes at points within rounding of this one can account for the claim."""
        claim, direction = self.claim, self.direction
        excess = self.error - self.uncertainty - self.allowance
        dense = Direction(
            slice(0, self.flat.sizes.size), self.flat.sizes * self.rng.standard_normal(self.flat.sizes.size, np.float32)
        )
        near, around = self._sample(12, [direction, dense], true=False)
        steady = np.all(abs(near - self.claimed) <= excess / 4)
        is_group = direction.amounts.size > 1
        crowded = int(np.count_nonzero(abs(self.flat.values) == abs(self.flat.values[direction.first]))) > 2
        if steady and (is_group or not crowded):
            return False
        small = self.flat.values.size <= _SMALL
        rough = bool(np.ptp(around) > excess / 16) and crowded
        if claim.knows_slopes_nearby or small:
            near, around = self._sample(48 if small else 12, [direction, dense], true=claim.knows_slopes_nearby)
        rough |= not np.ptp(around) <= excess / 16
        if steady and not rough:
            return False
        if is_group and not claim.knows_slopes_nearby:
            near = np.percentile(near, [25, 75])  # at some neighbours the tie, and so the fault, survives
        low, high = min(near.min(), self.slope - self.uncertainty), max(near.max(), self.slope + self.uncertainty)
        outside = max(low - self.claimed, self.claimed - high) - self.allowance
        if not np.isfinite(near).all() or outside <= (4 if is_group else 0.25) * (high - low):
            return True
        return rough and not (small or is_group)

    def _sample(self, count: int, directions: Sequence[Direction], true: bool) -> np.ndarray:
        """The true or the claimed slopes at random neighbours: a row for each direction."""
        claim, flat = self.claim, self.flat
        rows = []
        for turn in range(count):
            ulps = (4, 16)[turn % 2] if claim.knows_slopes_nearby else 256
            point = self.rng.uniform(-1, 1, flat.sizes.size)
            point *= flat.sizes * min(ulps * claim.epsilon, 2.0**-4)
            if turn % 2:
                point[flat.values == 0] *= flat.crowding
            point += flat.values
            try:
                gradient = None if true else claim.claimed_at(flat.arrays(point))
                rows.append(
                    [claim.slope_at(point, each) if gradient is None else each.along(gradient) for each in directions]
                )
            except Exception:
                rows.append([math.nan] * len(directions))
        return np.array(rows).T
