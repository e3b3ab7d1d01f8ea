"""The size of a pass: the smallest relative error of a whole result that would have failed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab.checker.judge.allowance import Allowance
from oplab.checker.judge.bias import SLOPE, Bias
from oplab.checker.judge.comparison import errors_of, magnitude, widened
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.margins import Origin, margin_of, shares_of, telling
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.judge.results import agree_closely, tolerated
from oplab.checker.model import constants
from oplab.checker.model.precision import Arithmetic, Precision, Tolerance
from oplab.types import is_inexact


def record_pass(
    results: Arrays,
    oracle: Oracle,
    arithmetic: Arithmetic,
    tolerance: Tolerance,
    evidence: Evidence,
    origins: Sequence[Origin],
    judged_by: Allowance | None,
    undecided: float = 0,
) -> None:
    """`judged_by` is the allowance that the verdict needed, if any. `undecided` is the relative size of the errors on
    which there was no verdict."""
    evidence.judged += 1
    size = sum(math.prod(each.shape) for each in origins)
    if not evidence.wants_resolution and not evidence.wants_margins(size):
        return
    informative = [at for at, value in enumerate(oracle.value) if is_inexact(results[at].dtype) and magnitude(value)]
    if not informative:
        is_exact = (
            not is_inexact(value.dtype) and np.any(value != np.zeros((), value.dtype)) for value in oracle.value
        )
        if evidence.wants_resolution and any(is_exact):
            evidence.record_resolution(0.0, 0.0)
        return
    # The resolution is that of a fair sample. The worst elements follow it, for the margins.
    fair = {at: _sample(oracle.value[at]) for at in informative}
    picks = {
        at: np.append(
            pick,
            telling(results[at], oracle.value[at], arithmetic, origins[at], judged_by.of(at) if judged_by else None),
        )
        if pick.size < results[at].size
        else pick
        for at, pick in fair.items()
    }

    def sampled(outputs: Arrays) -> list[np.ndarray]:
        return [outputs[at].flat[pick] for at, pick in picks.items()]

    oracle, results = oracle.seen_through(sampled), sampled(results)
    is_fair = [np.arange(picks[at].size) < fair[at].size for at in picks]
    errors = [errors_of(got, want) for got, want in zip(results, oracle.value, strict=True)]
    # A large result that is right to a few ulps needs no runs to say what more would have been excused.
    is_measured = oracle.example.size < constants.LARGE or not agree_closely(results, oracle.value, arithmetic)
    if tolerance.is_given:
        sizes = [abs(widened(value[mask])) for value, mask in zip(oracle.value, is_fair, strict=True)]
        resolution, limit = max(np.nanmin(tolerance.at(size) / size) for size in sizes), 1.0
        allowed = [tolerated(got, want, tolerance) for got, want in zip(results, oracle.value, strict=True)]
    else:
        allowance = Allowance(oracle, arithmetic, [each.dtype for each in results], oracle.example.rng())
        resolution = _smallest_slope(allowance, _runs(allowance, evidence) if is_measured else [oracle.value], is_fair)
        limit = max(arithmetic.epsilon, Precision.coarsest(results).epsilon) ** constants.COARSE_POWER
        allowed = [allowance.of(at) for at in range(len(results))]
    if judged_by:  # It knows of tails, and has had as many runs as it took.
        allowed = [np.maximum(own, judged_by.of(at).flat[picks[at]]) for own, at in zip(allowed, picks, strict=True)]
    # What is still beyond it has passed in another way, as at a kink.
    shares = [np.minimum(shares_of(*each), 1) for each in zip(errors, allowed, strict=True)]
    if evidence.keeps_margins(size):
        rows = zip(picks.items(), shares, oracle.value, results, strict=True)
        margins = [margin_of(origins[at], pick, share, want, got.dtype) for (at, pick), share, want, got in rows]
        evidence.record_margins(margins, size)
    if evidence.wants_resolution:
        evidence.reached = max(evidence.reached, *(float(each.max()) for each in shares))
        pairs = [(got[mask], want[mask]) for got, want, mask in zip(results, oracle.value, is_fair, strict=True)]
        evidence.was_far |= any(
            magnitude(widened(got) - widened(want)) > limit * magnitude(want) for got, want in pairs
        )
        evidence.record_resolution(max(float(resolution), undecided), limit, is_measured)


def _sample(value: np.ndarray) -> np.ndarray:
    if value.size <= constants.SAMPLE:
        return np.arange(value.size)
    picks = np.sort(np.random.default_rng(0).integers(0, value.size, constants.SAMPLE))
    return picks if magnitude(value.flat[picks]) else np.flatnonzero(value)[: constants.SAMPLE]


def _runs(allowance: Allowance, evidence: Evidence) -> list[Arrays]:
    oracle = allowance.oracle
    is_small = oracle.example.size < constants.LARGE
    runs = [allowance.run() for _ in range(constants.WEIGHING_RUNS if is_small else 2)]
    if is_small and not allowance.ensemble.is_complete:
        allowance.measure_the_rest([np.zeros(value.shape, bool) for value in oracle.value])
    evidence.models.add("steps" if allowance.ensemble.is_complete else "opaque")
    return runs


def _smallest_slope(allowance: Allowance, runs: Sequence[Arrays], is_fair: Sequence[np.ndarray]) -> float:
    """That of the coarsest output, unless it is nothing but what terms that cancel have left."""
    oracle = allowance.oracle
    found = []
    for at, value in enumerate(oracle.value):
        strays = np.array([abs(widened(run[at]) - widened(value)) for run in runs])
        largest = allowance.spreads[at]
        spread = largest * constants.LARGEST_OF_RUNS * np.sqrt(np.mean((strays / largest) ** 2, axis=0))
        bias = Bias(value, allowance.fixed[at], np.where(np.isnan(spread), largest, spread), is_fair[at])
        common = math.sqrt(np.mean([abs(bias.of(run[at])[SLOPE]) ** 2 for run in runs])) * constants.LARGEST_OF_RUNS
        bias.noise[SLOPE] = max(bias.noise[SLOPE], constants.COMMON_MARGIN * common)
        found.append(bias.limits[SLOPE] / bias.units[SLOPE] if bias.judged.size else math.inf)
    return max([each for each in found if each < 1], default=min(found))
