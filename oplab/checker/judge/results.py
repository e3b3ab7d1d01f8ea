"""Results against an oracle's: first each element, then all together. Outputs, gradients and goldens all come here."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from oplab.checker.judge.allowance import Allowance, least_allowance
from oplab.checker.judge.bias import SLOPE, Bias
from oplab.checker.judge.comparison import Mismatch, errors_of, magnitude, widened
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.model import constants
from oplab.checker.model.precision import FLOAT16, Arithmetic, Tolerance
from oplab.types import is_inexact


@dataclass(frozen=True)
class Wrong:
    output: int
    mismatch: Mismatch
    allowance: float
    """Of the worst element."""
    common: str = ""
    """If no element is wrong alone: how they are wrong together."""


def agree_closely(results: Arrays, expected: Arrays, arithmetic: Arithmetic) -> bool:
    """Most do, and need no run of the reference."""
    return not any(
        np.any(errors_of(got, want) > least_allowance(want, got.dtype, arithmetic))
        for result, value in zip(results, expected, strict=True)
        for got, want in _chunks(result, value)
    )


def _chunks(first: np.ndarray, second: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    if first.size <= constants.SAMPLE:
        yield first, second
        return
    first, second = first.reshape(-1), second.reshape(-1)
    for start in range(0, first.size, constants.SAMPLE):
        yield first[start : start + constants.SAMPLE], second[start : start + constants.SAMPLE]


def tolerated(got: np.ndarray, want: np.ndarray, tolerance: Tolerance) -> np.ndarray:
    if not is_inexact(got.dtype):
        return np.zeros(got.shape)
    return np.nan_to_num(tolerance.at(widened(want)) + errors_of(want.astype(got.dtype), want), posinf=0)


def beyond_tolerance(results: Arrays, expected: Arrays, tolerance: Tolerance) -> Wrong | None:
    """By the user's own rule. The reference is compared as if it had been rounded to the result's dtype."""
    for position, (got, want) in enumerate(zip(results, expected, strict=True)):
        allowed = tolerated(got, want, tolerance)
        if (wrong := np.asarray((errors := errors_of(got, want)) > allowed)).any():
            mismatch = Mismatch.at(got, want, wrong, errors, allowed)
            return Wrong(position, mismatch, float(allowed[mismatch.index]))
    return None


class Suspects:
    """The elements whose errors rounding has not explained so far."""

    def __init__(self, results: Arrays, oracle: Oracle, arithmetic: Arithmetic, is_hurried: bool = False) -> None:
        self.results, self.expected, self.is_hurried = results, oracle.value, is_hurried
        self.allowance = Allowance(oracle, arithmetic, [each.dtype for each in results], oracle.example.rng())
        self.errors = [errors_of(got, want) for got, want in zip(results, oracle.value, strict=True)]
        self.judged = [np.ones(each.shape, bool) for each in results]
        """A caller may take elements out, if it has settled them in another way."""
        self._knows_the_rest = self._knows_all = False

    @property
    def masks(self) -> list[np.ndarray]:
        return [np.asarray(self.judged[at] & (errors > self.allowance.of(at))) for at, errors in enumerate(self.errors)]

    def count(self) -> int:
        return sum(map(np.count_nonzero, self.masks))

    def first_runs(self) -> bool:
        """Whether any is left."""
        while self.allowance.ensemble.runs < constants.FIRST_RUNS and not self._is_plain():
            if not self.count():
                return False
            self.allowance.run()
        return bool(self.count())

    def all_runs(self) -> bool:
        """Whether any is left, which is then wrong."""
        if not self.first_runs():
            return False
        self._measure_the_rest(for_all=False)
        left, patience = self.count(), constants.PATIENCE
        while left and patience and self.allowance.ensemble.runs < constants.MOST_RUNS and not self._is_plain():
            self.allowance.run()
            before, left = left, self.count()
            patience = constants.PATIENCE if left < before else patience - 1
        return bool(left)

    def _is_plain(self) -> bool:
        """The fewer the runs, the larger the error has to be."""
        if not self.is_hurried or not (runs := self.allowance.ensemble.runs):
            return False
        factor = constants.PLAINLY_WRONG ** max(constants.FIRST_RUNS / runs, 1)
        return any(
            np.any(self.judged[at] & (errors > factor * self.allowance.of(at))) for at, errors in enumerate(self.errors)
        )

    def _is_gross(self) -> bool:
        """Whether an error is a share of the whole result that only overflow could explain."""
        share = self.allowance.arithmetic.epsilon**constants.COARSE_POWER
        return self.allowance.arithmetic.steps != FLOAT16 and any(
            0 < share * magnitude(self.expected[at]) < self.errors[at][mask].max(initial=0)
            for at, mask in enumerate(self.masks)
        )

    def _measure_the_rest(self, for_all: bool) -> None:
        """Unless it is `for_all`, a measurement is made only while some suspect is left."""
        if self._knows_the_rest:
            return
        self._knows_the_rest, allowance = True, self.allowance

        def masks() -> list[np.ndarray]:
            return [np.ones_like(each) for each in self.judged] if for_all else self.masks

        allowance.measure_the_rest(masks())
        for with_upstream in (True, False):
            if not (for_all or self.count()) or (self.is_hurried and self._is_gross()):
                return
            allowance.allow_for_saved_values(masks(), with_upstream)
        allowance.allow_for_narrow_range()

    def measure_all(self) -> None:
        """For a caller that will ask about elements that are no suspects."""
        if self._knows_all:
            return
        self._knows_all, self._knows_the_rest = True, False
        while self.allowance.ensemble.runs < (constants.FIRST_RUNS if self.is_hurried else constants.PATIENCE):
            self.allowance.run()
        self._measure_the_rest(for_all=True)

    def wrong_element(self) -> Wrong | None:
        for at, mask in enumerate(self.masks):
            if mask.any():
                allowed = self.allowance.of(at)
                mismatch = Mismatch.at(self.results[at], self.expected[at], mask, self.errors[at], allowed)
                return Wrong(at, mismatch, float(allowed[mismatch.index]))
        return None

    def common_error(self) -> Wrong | None:
        """For when no element is wrong alone."""
        for at, got in enumerate(self.results):
            if not is_inexact(got.dtype) or got.size < 2 or not _exceeds(self._bias(at), got):
                continue
            while self.allowance.ensemble.runs < constants.WEIGHING_RUNS:
                self.allowance.run()
            self._measure_the_rest(for_all=True)
            # The weights stay as they are now, so that further runs are weighed as the result is.
            bias = self._bias(at)
            for _ in range(constants.FIRST_RUNS if self.is_hurried else constants.PATIENCE):
                if _exceeds(bias, got):
                    bias.add_run(self.allowance.run()[at])
            if _exceeds(bias, got):
                return self._described(at, bias)
        return None

    def _bias(self, at: int) -> Bias:
        return Bias(self.expected[at], self.allowance.fixed[at], self.allowance.spreads[at], self.judged[at])

    def _described(self, at: int, bias: Bias) -> Wrong:
        got, errors = self.results[at], self.errors[at]
        which = int(np.argmax(abs(bias.of(got)) / bias.limits))
        size, limit = bias.of(got)[which] / bias.units[which], bias.limits[which] / bias.units[which]
        way = "off" if np.iscomplexobj(size) else ("too large", "too small")[int(size < 0)]
        words = f"{way} by {100 * abs(size):.2g}% on the whole (rounding explains {100 * limit:.2g}%)"
        if which != SLOPE:
            words = f"off by {size:.2g} on the whole (rounding explains {limit:.2g})"
        allowed = self.allowance.of(at)
        wrong = np.asarray(self.judged[at] & (errors > self.allowance.fixed[at]) & np.isfinite(allowed))
        mismatch = replace(Mismatch.at(got, self.expected[at], wrong, errors, allowed), severity=abs(size) / limit)
        return Wrong(at, mismatch, float(allowed[mismatch.index]), words)


def _exceeds(bias: Bias, result: np.ndarray) -> bool:
    return bool(np.any(abs(bias.of(result)) > bias.limits))


def compare(
    results: Arrays, oracle: Oracle, arithmetic: Arithmetic, tolerance: Tolerance, is_hurried: bool = False
) -> tuple[Wrong | None, Allowance | None]:
    """What is wrong, and the allowance if one had to be measured."""
    if tolerance.is_given:
        return beyond_tolerance(results, oracle.value, tolerance), None
    if agree_closely(results, oracle.value, arithmetic):
        return None, None
    suspects = Suspects(results, oracle, arithmetic, is_hurried)
    return suspects.wrong_element() if suspects.all_runs() else suspects.common_error(), suspects.allowance


def first_wrong(results: Arrays, oracle: Oracle, arithmetic: Arithmetic, tolerance: Tolerance) -> Wrong | None:
    return compare(results, oracle, arithmetic, tolerance)[0]
