"""Runs of a reference, each rounded as some sound kernel might round."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.rounding import Rounding
from oplab.checker.judge.comparison import widened
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.model.constants import AMPLIFICATION, FIRST_RUNS, TERM_STEP, UNSEEN_STEPS, WEIGHING_RUNS
from oplab.checker.model.precision import FLOAT32, Arithmetic
from oplab.types import is_inexact


class Ensemble:
    """Noise follows each step that can be seen. If some cannot, the whole also counts as one opaque operation."""

    def __init__(self, oracle: Oracle, arithmetic: Arithmetic, rng: np.random.Generator) -> None:
        self.oracle, self.example, self.arithmetic, self.rng = oracle, oracle.example, arithmetic, rng
        self.shows_steps = self.is_complete = oracle.is_reference
        self.runs = self._whole_runs = 0
        self._last: Noise | None = None

    def run(self) -> Arrays | None:
        """`None` if the noise took the reference out of its domain."""
        self.runs += 1
        if not self.is_complete and not (self.shows_steps and self.runs % 2):
            return self._as_one_operation()
        noise, last = Noise(self.arithmetic, self.rng), self._last
        if self.oracle.jittered:
            noise.removed, noise.removed_before = [], self._removed_by_another_run()
        if last and self.runs > WEIGHING_RUNS and self.runs % 4 in (1, 2):
            noise.exact_steps = int(self.rng.integers(last.steps + 1))
        outputs, self._last = self.oracle(self.example.arrays, noise), noise
        noise.removed_before = []
        if outputs is None and self.runs == 1:
            self.shows_steps = self.is_complete = False
            return self._as_one_operation()
        self.is_complete &= noise.is_complete
        if noise.coarsest.epsilon > self.oracle.precision.epsilon:
            self.oracle.precision = noise.coarsest
        return outputs

    def _removed_by_another_run(self) -> list[Any]:
        """A backward may sum the upstream gradient against the rounded output, in place of the terms that made it. So
        now and then they come from a run in which each of those products is rounded, and which counts for no more."""
        removed = (self._last and self._last.removed) or []
        if not removed or self.runs <= FIRST_RUNS or self.runs % 4:
            return removed
        noise = Noise(self.arithmetic, self.rng)
        noise.removed, noise.rounds_upstream = [], True
        self.oracle(self.example.arrays, noise)
        return noise.removed

    def _as_one_operation(self) -> Arrays | None:
        """Moves the inputs by an ulp. Every third run is in single precision, to show its own error there."""
        self._whole_runs += 1
        can_narrow = self.arithmetic.sums.epsilon >= FLOAT32.epsilon > self.oracle.precision.epsilon
        is_narrow = self.oracle.is_reference and can_narrow and self._whole_runs % 3 == 2
        keeps_ties = self._whole_runs % 2 == 0
        rounding = Rounding(self.arithmetic, self.rng)
        epsilon = self.arithmetic.epsilon / (AMPLIFICATION if is_narrow else 1)
        moved = self.with_floats(rounding.mover(epsilon, keeps_ties))
        outputs = self.oracle(moved, widening=_single if is_narrow else None)
        if outputs is None:
            return None
        if is_narrow:
            outputs = list(map(_amplified, outputs, self.oracle.value))
        if self.oracle.is_reference and self.arithmetic.steps != self.arithmetic.sums:
            round_steps = rounding.mover(UNSEEN_STEPS * self.arithmetic.steps.epsilon, keeps_ties)
            outputs = [round_steps(widened(each)) if is_inexact(each.dtype) else each for each in outputs]
        # Which of equal inputs is picked is the reference's rule, not its rounding.
        pairs = zip(outputs, self.oracle.value, strict=True)
        return [output if keeps_ties or is_inexact(value.dtype) else value for output, value in pairs]

    def with_floats(self, change: Callable[[np.ndarray], np.ndarray], only: int | None = None) -> Arrays:
        """The example's arrays with the floats changed, as far as their ranges allow."""
        arrays = list(self.example.arrays)
        for position in self.example.float_positions if only is None else [only]:
            changed = np.asarray(change(widened(arrays[position])))
            if changed.dtype.kind != "c":
                np.clip(changed, *self.example.roles[position].reach, out=changed, where=np.isfinite(changed))
            arrays[position] = changed
        return arrays

    def terms(self) -> list[np.ndarray]:
        """About how many inputs feed each element: as many as it takes for it to change whichever few are moved."""
        counts = [np.ones(value.shape) for value in self.oracle.value]
        changing = [np.ones(value.shape, bool) for value in self.oracle.value]
        share = 1.0
        while any(each.any() for each in changing) and share * self.example.size > 1:
            share /= 4

            def move(x: np.ndarray, share: float = share) -> np.ndarray:
                draws = self.rng.random(x.shape, np.float32) / np.float32(share)
                return np.where(draws < 1, x + (abs(x) + (x == 0)) * (draws - 0.5) * TERM_STEP, x)

            if (outputs := self.oracle(self.with_floats(move))) is None:
                break
            for count, is_changing, output, value in zip(counts, changing, outputs, self.oracle.value, strict=True):
                is_changing &= output != value
                count[is_changing] = 4 / share
        return [np.minimum(count, self.example.size) for count in counts]


def _single(dtype: np.dtype) -> np.dtype:
    return np.dtype(np.complex64 if dtype.kind == "c" else np.float32) if is_inexact(dtype) else dtype


def _amplified(output: np.ndarray, value: np.ndarray) -> np.ndarray:
    if not is_inexact(value.dtype):
        return output
    output, value = widened(output), widened(value)
    return np.where(np.isfinite(output - value), value + (output - value) * AMPLIFICATION, output)
