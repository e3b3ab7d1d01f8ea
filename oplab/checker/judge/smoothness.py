"""Where a slope is not one number: at a pole, where kinks meet, and where the values are noisy."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from oplab.checker.generate.patterns import ordinary
from oplab.checker.judge.claim import Claim, Finding
from oplab.checker.judge.comparison import magnitude
from oplab.checker.judge.differences import Direction, dot, flatten, norm
from oplab.checker.model import constants
from oplab.checker.model.precision import Precision

_POINTS, _ORDER, _ZOOMS, _LINES = 33, 6, 4, 4


def bounded_slope(claim: Claim, direction: Direction) -> float | None:
    """The slope, if the function is nowhere near infinitely steep here, so that inf or NaN cannot be right."""
    flat, weights = claim.flat, claim.differences.weights
    position, unbounded = flat.locate(direction.first)[0], ~np.isfinite(flat.values)
    if not np.all(flat.values[unbounded] == -np.inf) or unbounded.sum() != unbounded[flat.spans[position]].sum():
        return None  # Except for masked scores, the chain rule through an inf is 0 * inf, however it is written.
    quotients = _bounded_quotients(claim, direction)
    if quotients is None or _bounded_quotients(claim, flat.dense(flat.example.rng())) is None:
        return None
    steepest = max(dot(abs(weights), abs(quotients)), float(abs(quotients).max(initial=0)))
    if steepest / float(direction.amounts[0]) > Precision.of(flat.example.arrays[position].dtype).largest / 16:
        return None
    return dot(weights, quotients)


def _bounded_quotients(claim: Claim, direction: Direction) -> np.ndarray | None:
    """Each output's one-sided quotient, if none keeps growing as the step shrinks."""
    # A fine oracle steps off the kernel's grid, on which a function may be finite though it is nowhere else.
    differences = claim.differences
    fine_step = (4.3 if differences.is_fine else 4) * differences.epsilon
    coarse_step = min(256 * fine_step, 0.25)
    sides = []
    for sign in (1, -1):
        inward = Direction(direction.entries, direction.amounts * _inward(claim, direction, sign * coarse_step))
        fine, coarse = (differences.change(claim.flat.moved(inward, sign * step)) for step in (fine_step, coarse_step))
        if fine is None or coarse is None or not np.isfinite(coarse).all():
            return None
        scale = magnitude(differences.base) if differences.is_fine else abs(differences.base)
        noise = 4 * differences.oracle.precision.epsilon * scale
        typical = abs(coarse) + norm(coarse) / math.sqrt(max(coarse.size, 1)) / 8
        if not np.all(abs(fine) <= constants.UNBOUNDED_GROWTH * typical * fine_step / coarse_step + noise):
            return None
        turned = float(inward.amounts[0] / direction.amounts[0]) if direction.amounts.size == 1 else 1.0
        sides.append((fine / fine_step if differences.is_fine else coarse / coarse_step) * sign * turned)
    return np.asarray((sides[0] + sides[1]) / 2)


def _inward(claim: Claim, direction: Direction, step: float) -> np.ndarray:
    """-1 for the entries that this step would take out of their range, else 1."""
    flat, arrays = claim.flat, claim.flat.moved(direction, step)
    moved = flatten([arrays[position] for position in flat.spans])
    outside = np.zeros(moved.size, bool)
    for position, span in flat.spans.items():
        low, high = flat.example.roles[position].reach
        outside[span] = (moved[span] < low) | (moved[span] > high)
    return np.where(outside[direction.entries], -1, 1).astype(flat.dtype)


def other_kinks_meet(claim: Claim, direction: Direction, rows: np.ndarray, error: float) -> bool:
    """Whether the outputs in `rows` have a kink in the other entries too, so that two slopes are not all there is.

    A smooth function's slopes add up over directions. A median of ties has no kink on any line, but fails that.
    """
    flat, rng = claim.flat, claim.example.rng(direction.first, 1)
    if flat.values.size <= max(direction.amounts.size, 2):
        return False
    weight = magnitude(claim.differences.weights)
    trials = 2 if claim.is_hurried or flat.values.size >= constants.LARGE else 8
    # A zero moves by the size of its neighbours, and then by less than the smallest of them.
    scales = [1.0] if flat.values.all() else sorted({1.0, flat.crowding})
    for closer in scales * trials:
        first, second = flat.dense(rng).amounts, flat.dense(rng).amounts
        for amounts in (first, second):
            amounts[direction.entries] = 0
            amounts *= np.where(flat.values == 0, closer, closer == 1)
        found = []
        for amounts in (first, second, first + second):
            if (sides := claim.differences.sides(Direction(slice(0, amounts.size), amounts), rows)) is None:
                return True
            found.append(sides)
        (one, gap, noise), (other, _, more), (both, _, most) = found
        roughness = np.maximum(abs(gap), abs(one + other - both)) - 8 * (noise + more + most)
        if not weight * np.maximum(roughness, 0).sum() <= constants.OTHER_KINKS * error * closer:
            return True
    return False


def is_lost_in_noise(claim: Claim, direction: Direction, rows: np.ndarray, finding: Finding) -> bool:
    """Whether the values have small jumps, as a solver's do, and steps over them bear the claim out."""
    flat, differences = claim.flat, claim.differences
    value, size = float(flat.values[direction.first]), float(direction.amounts[0])
    low, high = flat.example.roles[flat.locate(direction.first)[0]].reach
    weights = differences.weights[rows]

    def along(line: Direction, step: float) -> float:
        change = differences.change(flat.moved(line, step), rows)
        return math.nan if change is None else dot(weights, change)

    def noise_on(line: Direction, ends: tuple[float, float]) -> float:
        steps = np.linspace(*ends, _POINTS)
        values = np.array([along(line, step) for step in steps])
        scale = dot(abs(weights), abs(differences.base[rows])) + magnitude(values)
        rounding = 256 * differences.oracle.precision.epsilon * scale * differences.oracle.is_reference
        jump = _jump(partial(along, line), steps, values, rounding)
        return jump if jump < constants.NOISE_SHARE * np.ptp(values) else 0.0

    def bears_out(noise: float, ends: tuple[float, float]) -> bool:
        ladder = [(ends[0] / 2**n, ends[1] / 2**n) for n in range(12)]
        quotients = np.array([(along(direction, b) - along(direction, a)) / (b - a) for a, b in ladder])
        widths = 2 * abs(np.diff(quotients)) + [constants.NOISE_JUMPS * noise / (b - a) for a, b in ladder[1:]]
        best = np.argmin(np.nan_to_num(widths, nan=np.inf))
        return bool(abs(finding.claimed - quotients[best + 1]) <= widths[best] + finding.allowance)

    reaches = dict.fromkeys((size / 4, 0.875 * abs(value) or size, max(abs(value), 1) * 0.875))
    spans = [(max(low - value, -reach) / size, min(high - value, reach) / size) for reach in reaches]
    if any((noise := noise_on(direction, ends)) and bears_out(noise, ends) for ends in spans):
        return True
    # Another entry may decide when an iteration stops, so that the jumps show only as that one moves.
    is_slight = finding.error < constants.NOISE_SHARE * max(abs(finding.slope), magnitude(claim.values) * size)
    lines = _to_ordinary_values(claim) if is_slight else ()
    return any((noise := noise_on(line, (0, 1))) and bears_out(noise, spans[-1]) for line in lines)


def _to_ordinary_values(claim: Claim) -> Iterator[Direction]:
    flat, rng = claim.flat, claim.example.rng()
    for _ in range(_LINES):
        ends = [ordinary(rng, (span.stop - span.start,), flat.example.roles[at]) for at, span in flat.spans.items()]
        yield Direction(slice(0, flat.values.size), np.where(flat.sizes > 0, flatten(ends) - flat.values, 0))


def _jump(along: Callable[[float], float], steps: np.ndarray, values: np.ndarray, least: float) -> float:
    """The height of the largest jump. Closer up it stays as high, where a kink or a curve flattens."""
    heights: list[float] = []
    while True:
        rough = abs(np.diff(values, _ORDER)) / math.comb(_ORDER - 1, _ORDER // 2)
        heights.append(float(rough.max()))
        if not heights[-1] > least:
            return 0.0
        if len(heights) == _ZOOMS:
            return heights[-1] if heights[-1] > heights[-3] / 3 else 0.0
        at = int(rough.argmax())
        steps = np.linspace(steps[max(at - 1, 0)], steps[min(at + _ORDER + 1, _POINTS - 1)], _POINTS)
        values = np.array([along(step) for step in steps])
