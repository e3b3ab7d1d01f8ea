"""The size of a pass: the smallest relative error of a whole result that would have failed."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from oplab.checker.judge.allowance import Allowance
from oplab.checker.judge.bias import SLOPE, Bias
from oplab.checker.judge.comparison import errors_of, magnitude, widened
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.judge.results import agree_closely
from oplab.checker.model import constants
from oplab.checker.model.precision import Arithmetic, Precision, Tolerance
from oplab.types import is_inexact


def record_pass(
    results: Arrays,
    oracle: Oracle,
    arithmetic: Arithmetic,
    tolerance: Tolerance,
    evidence: Evidence,
    undecided: float = 0,
) -> None:
    """`undecided` is the relative size of the errors on which there was no verdict."""
    evidence.judged += 1
    if not evidence.wants_resolution:
        return
    informative = [at for at, value in enumerate(oracle.value) if is_inexact(results[at].dtype) and magnitude(value)]
    if not informative:
        if any(not is_inexact(value.dtype) and np.any(value != np.zeros((), value.dtype)) for value in oracle.value):
            evidence.record_resolution(0.0, 0.0)
        return
    picks = {at: _sample(oracle.value[at]) for at in informative}

    def sampled(outputs: Arrays) -> list[np.ndarray]:
        return [outputs[at].flat[pick] for at, pick in picks.items()]

    oracle, results = oracle.seen_through(sampled), sampled(results)
    # A large result that is right to a few ulps needs no runs to say what more would have been excused.
    is_measured = oracle.example.size < constants.LARGE or not agree_closely(results, oracle.value, arithmetic)
    if tolerance.is_given:
        sizes = [abs(widened(value)) for value in oracle.value]
        resolution, limit = max(np.nanmin(tolerance.at(size) / size) for size in sizes), 1.0
    else:
        allowance = Allowance(oracle, arithmetic, [each.dtype for each in results], oracle.example.rng())
        resolution = _smallest_slope(allowance, _runs(allowance, evidence) if is_measured else [oracle.value])
        for at, (got, want) in enumerate(zip(results, oracle.value, strict=True)):
            # It passed, so the runs that judged it allowed at least its error.
            share = np.nan_to_num(errors_of(got, want) / allowance.of(at), nan=0).max()
            evidence.reached = max(evidence.reached, min(float(share), 1.0))
        limit = max(arithmetic.epsilon, Precision.coarsest(results).epsilon) ** constants.COARSE_POWER
    pairs = zip(results, oracle.value, strict=True)
    evidence.was_far |= any(magnitude(widened(got) - widened(want)) > limit * magnitude(want) for got, want in pairs)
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


def _smallest_slope(allowance: Allowance, runs: Sequence[Arrays]) -> float:
    """That of the coarsest output, unless it is nothing but what terms that cancel have left."""
    oracle = allowance.oracle
    found = []
    for at, value in enumerate(oracle.value):
        strays = np.array([abs(widened(run[at]) - widened(value)) for run in runs])
        largest = allowance.spreads[at]
        spread = largest * constants.LARGEST_OF_RUNS * np.sqrt(np.mean((strays / largest) ** 2, axis=0))
        bias = Bias(value, allowance.fixed[at], np.where(np.isnan(spread), largest, spread), np.ones(value.shape, bool))
        common = math.sqrt(np.mean([abs(bias.of(run[at])[SLOPE]) ** 2 for run in runs])) * constants.LARGEST_OF_RUNS
        bias.noise[SLOPE] = max(bias.noise[SLOPE], constants.COMMON_MARGIN * common)
        found.append(bias.limits[SLOPE] / bias.units[SLOPE] if bias.judged.size else math.inf)
    return max([each for each in found if each < 1], default=min(found))
