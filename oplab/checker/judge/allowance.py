"""How large an error rounding can explain, element by element. `docs/verdicts.md` gives the reasons."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.judge import tails
from oplab.checker.judge.comparison import distance, errors_of, widened
from oplab.checker.judge.ensemble import Ensemble
from oplab.checker.judge.oracle import Oracle
from oplab.checker.model import constants
from oplab.checker.model.precision import FLOAT32, Arithmetic, Precision
from oplab.types import is_inexact

Masks = Sequence[np.ndarray]


def last_rounding(expected: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """Half the spacing of `dtype` at each element."""
    precision = Precision.of(dtype)
    # At a power of two it is the spacing below that counts.
    exponents = np.frexp(np.fmin(abs(widened(expected)), precision.largest) * (1 - 2.0**-30))[1]
    halves = np.where(expected == 0, 0, np.ldexp(precision.epsilon / 4, exponents))
    return np.maximum(halves, precision.underflow / 2)


def least_allowance(expected: np.ndarray, dtype: np.dtype, arithmetic: Arithmetic) -> np.ndarray:
    """What any result may be off by: a few steps of arithmetic, and its own rounding."""
    if not is_inexact(dtype):
        return np.zeros(expected.shape)
    size = abs(widened(expected))
    steps = np.where(size < np.inf, size, 0) * arithmetic.steps.usual_error + arithmetic.steps.underflow
    if (
        is_inexact(expected.dtype)
        and expected.dtype.itemsize > 1
        and Precision.of(expected.dtype).epsilon >= FLOAT32.epsilon
    ):
        steps += last_rounding(expected, expected.dtype)
    return np.asarray(steps + last_rounding(expected, dtype))


class Allowance:
    """Starts with what is free to know. Each measurement can only raise it."""

    def __init__(
        self, oracle: Oracle, arithmetic: Arithmetic, dtypes: Sequence[np.dtype], rng: np.random.Generator
    ) -> None:
        """`dtypes` are those of the results to be judged."""
        self.oracle, self.arithmetic, self.dtypes = oracle, arithmetic, dtypes
        self.ensemble = Ensemble(oracle, arithmetic, rng)
        self.fixed = [
            least_allowance(value, dtype, arithmetic) for value, dtype in zip(oracle.value, dtypes, strict=True)
        ]
        """The part by which all elements may be off in one direction."""
        self.spreads = [np.zeros(value.shape) for value in oracle.value]
        """The furthest that any noisy run has strayed."""
        self.margin = constants.OTHER_FORMULA if oracle.jittered else 1.0

    def of(self, output: int) -> np.ndarray:
        return np.asarray(self.fixed[output] + self.margin * self.spreads[output])

    def run(self) -> Sequence[np.ndarray]:
        """One more noisy run, and its outputs."""
        outputs = self.ensemble.run() or self.oracle.value
        for output, value, spread, dtype in zip(outputs, self.oracle.value, self.spreads, self.dtypes, strict=True):
            strayed = errors_of(output, value, dtype)
            if not is_inexact(dtype):  # One step is a quantiser's. More is another choice, such as of an index.
                strayed[strayed > 1] = np.inf
            np.maximum(spread, strayed, out=spread)
        return outputs

    def measure_the_rest(self, suspects: Masks) -> None:
        """What the noise in the reference's steps does not show."""
        if not self.ensemble.is_complete:
            self._allow_for_unseen_sums()
        if any(mask.any() for mask in suspects) and (here := tails.values(self.oracle, self.oracle.example.arrays)):
            self._allow_for_tails(suspects, here, tails.values, constants.TAIL_GROWTH)

    def allow_for_saved_values(self, suspects: Masks, with_upstream: bool) -> None:
        """A backward may work from rounded values that the forward saved, which break ties that the inputs had.

        Moving the upstream gradient too shows terms that cancel, but hides a gradient that nears a limit other than 0.
        """
        oracle, sizes = self.oracle, partial(tails.sensitivities, with_upstream=with_upstream)
        if oracle.jittered and (here := sizes(oracle, oracle.example.arrays)):
            for at, sensitivity in enumerate(here):  # Equal rows round alike, so this may be a common error.
                beyond = self.margin * (sensitivity * self.arithmetic.steps.epsilon - self.spreads[at])
                self.fixed[at] = np.asarray(np.fmax(self.fixed[at], beyond))
            self._allow_for_tails(suspects, here, sizes, constants.SATURATION_GROWTH)

    def _allow_for_unseen_sums(self) -> None:
        """Whatever feeds an element of an opaque reference may be added up, in the worst order."""
        epsilon = self.arithmetic.sums.epsilon
        for position, count in enumerate(self.ensemble.terms()):
            if is_inexact(self.dtypes[position]):
                terms = self.spreads[position] * (epsilon / self.arithmetic.epsilon / constants.AMPLIFICATION)
                growth = np.where(count > 1, np.maximum(2 * np.sqrt(count), count * constants.EQUAL_TERMS), 0)
                extra = growth * (epsilon * abs(widened(self.oracle.value[position])) + terms)
                self.fixed[position] += np.where(np.isfinite(extra), extra, 0)

    def _allow_for_tails(self, suspects: Masks, here: list[np.ndarray], sizes: tails.Sizes, growth: float) -> None:
        for at, before in enumerate(tails.size_before_tail(self.ensemble, suspects, here, sizes, growth)):
            self.fixed[at] = np.asarray(np.maximum(self.fixed[at], 2 * self.arithmetic.steps.usual_error * before))

    def allow_for_narrow_range(self) -> None:
        """In float16, where a step of the reference overflows, and does so too when it really runs in that dtype."""
        oracle, largest = self.oracle, self.arithmetic.steps.largest
        if oracle.is_fused or not self.ensemble.shows_steps or largest > FLOAT32.largest / 2:
            return
        limited = oracle(oracle.example.arrays, Noise(Arithmetic(), self.ensemble.rng, largest / 1.01))
        real = oracle(oracle.example.arrays, widening=lambda dtype: dtype)
        if limited is None or real is None:
            return
        for at, value in enumerate(oracle.value):
            allowed = self.fixed[at]
            self.spreads[at][(distance(limited[at], value) > allowed) & (distance(real[at], value) > allowed)] = np.inf

    def settled(self, runs: int) -> Allowance:
        """For a caller that has no result to explain."""
        for _ in range(runs):
            self.run()
        self.measure_the_rest([np.ones(value.shape, bool) for value in self.oracle.value])
        return self
