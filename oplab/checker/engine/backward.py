"""One example's backward: its upstream gradient, its calls, and what the judge needs to test its claim."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oplab.checker.backends.adapter import Placed
from oplab.checker.backends.noise import Noise, saving_values
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.protocol import Backend
from oplab.checker.engine.reference import derivative_of, handed_over, unchanged
from oplab.checker.engine.trial import Trial, identical
from oplab.checker.execute.gradients import dense_gradients
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.recipe import fill_upstream
from oplab.checker.judge.by_derivative import ByDerivative
from oplab.checker.judge.by_differences import ByDifferences
from oplab.checker.judge.claim import Claim, GradientJudge, Gradients, require_gradient_types
from oplab.checker.judge.comparison import distance, magnitude, widened
from oplab.checker.judge.differences import Differences, FlatInputs
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays, Oracle, Widening, opaque
from oplab.checker.judge.ties import selections_of
from oplab.checker.model.constants import LARGE
from oplab.checker.model.failure import Detached, Fault, NoDerivative
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.precision import Precision
from oplab.errors import DefinitionError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact

NO_GRADIENT = "the backward gave none"


class GradientTrial(Trial):
    """Its methods come after `call_forward`."""

    has_backward = True
    """False for a framework's function that has none. Then only its forward is to be judged."""

    def judge_backward(self, evidence: Evidence) -> Gradients:
        """Gives the gradients, or none if there is nothing to differentiate."""
        outputs = leaves(self.result)
        if not self.example.float_positions or not any(is_inexact(output.dtype) for output in outputs):
            return []
        if self.example.size >= LARGE:
            self.runner.returned.release()
        gradients = self.call_backward()
        again = self.call_backward(first=False) if self.example.size < LARGE and self.has_backward else gradients
        self.require_no_tampering()
        if all(gradient is None for gradient in gradients):
            is_owed = (self.has_backward or self.case.reference_backward) and not self.case.is_built_in
            if is_owed and self.example.size and any(output.size for output in outputs):
                evidence.skipped[NO_GRADIENT] += 1
        elif not all(
            np.isfinite(each).all()
            for each in (self.oracle.value if self.oracle else outputs)
            if is_inexact(each.dtype)
        ):
            evidence.skipped["an output was not finite"] += 1
        else:
            for attempt in [gradients] if identical(gradients, again) else [gradients, again]:
                self.judge_gradients(attempt, evidence)
        return gradients

    def judge_gradients(self, gradients: Gradients, evidence: Evidence) -> None:
        try:
            self._judge(self.judge_for(gradients), evidence)
        except Fault:
            if not self._has_chosen_otherwise():
                raise
            evidence.skipped["the kernel chose another of tied elements"] += 1

    def _has_chosen_otherwise(self) -> bool:
        """With no indices to follow, only a forward that passed far from the reference's shows that."""
        if self.oracle is None:
            return False
        share = math.sqrt(self.arithmetic(leaves(self.result)).epsilon)
        pairs = zip(leaves(self.result), self.oracle.value, strict=True)
        if not any(magnitude(distance(got, want)) > share * magnitude(want) for got, want in pairs):
            return False
        return len(selections_of(self.oracle)) > len(self.oracle.chosen)

    def _judge(self, judge: GradientJudge, evidence: Evidence) -> None:
        try:
            judge.judge(evidence, self.scope.focus)
        except Fault:
            if not isinstance(judge, ByDerivative) or judge.has_seen_every_step or self.case.reference_backward:
                raise
            # A part of the reference ran outside its framework, where the derivative does not follow.
            ByDifferences(judge.claim).judge(evidence, self.scope.focus)

    def call_backward(self, first: bool = True) -> Gradients:
        self.settle_upstream()
        example = self.example
        try:
            gradients = self.runner.backward(
                with_leaves(self.result, example.upstream or ()), self.result, example.inputs, example.attrs, first
            )
        except Detached as detached:
            self.note_detached(detached, leaves(self.result))
            return self.call_backward(first)
        except NoDerivative:
            self.has_backward = False
            return [None] * len(example.arrays)
        require_gradient_types(example.arrays, example.names, gradients, example.float_positions)
        return gradients

    def note_detached(self, detached: Detached, outputs: Arrays) -> None:
        floats = [at for at, each in enumerate(outputs) if is_inexact(each.dtype)]
        self.code.detached.update(floats[place] for place in detached.places)

    def settle_upstream(self) -> None:
        example, outputs = self.example, leaves(self.result)
        if example.make_upstream or example.upstream is None:
            upstream = (
                example.make_upstream(outputs) if example.make_upstream else fill_upstream(0, "normal", "C", outputs)
            )
            self.example = example.changed(upstream=upstream)
        given = [None if each is None else (each.dtype, each.shape) for each in self.example.upstream or ()]
        needed = [(output.dtype, output.shape) if is_inexact(output.dtype) else None for output in outputs]
        if given != needed:
            raise DefinitionError(
                f"the upstream gradient must have the outputs' dtypes and shapes, {needed}; got {given}"
            )
        if self.code.detached:
            placed = enumerate(self.example.upstream or ())
            zeroed = (np.zeros_like(g) if at in self.code.detached and g is not None else g for at, g in placed)
            self.example = self.example.changed(upstream=tuple(zeroed))

    def kernel_as_oracle(self) -> Oracle:
        example = self.example

        def forward(arrays: Arrays) -> list[np.ndarray]:
            return leaves(self.runner.bare_forward(handed_over(example, arrays), example.attrs, self.types))

        return opaque(example, forward, leaves(self.result))

    def _at_scaled_upstream(self, factor: float) -> Gradients:
        example = self.example
        upstream = [
            g if g is None else arrange_like(np.asarray(widened(g) * factor), g) for g in example.upstream or ()
        ]
        return self.runner.backward(
            with_leaves(self.result, upstream), self.result, example.inputs, example.attrs, False
        )

    def judge_for(self, gradients: Gradients) -> GradientJudge:
        example, arithmetic = self.example, self.arithmetic(leaves(self.result))
        oracle = replace(self.oracle, example=example) if self.oracle else self.kernel_as_oracle()
        differences = Differences(oracle, FlatInputs(example), example.upstream or (), arithmetic.epsilon)
        claim = Claim(
            differences, gradients, arithmetic, self.case.tolerance, self.scope.is_hurried, self.case.is_chained
        )
        claim.at_scaled_upstream = self._at_scaled_upstream
        positions = [position for position in example.float_positions if gradients[position] is not None]
        if (derivative := self.derivative(oracle, positions)) is None:
            return ByDifferences(claim)
        # A reference's backward may give NaN where its forward is fine, as through a branch that is not taken.
        claimed = [each for each in gradients if each is not None]
        pairs = zip(derivative.value, claimed, strict=False)
        if not self.case.reference_backward and any(np.any(np.isnan(want) & ~np.isnan(got)) for want, got in pairs):
            return ByDifferences(claim)
        is_intended = bool(
            self.case.reference_backward or (self.code.reference and self.code.reference.backend.has_own_derivative)
        )
        return ByDerivative(claim, derivative, positions, is_intended)

    def derivative(self, oracle: Oracle, positions: Sequence[int]) -> Oracle | None:
        reference = self.code.reference
        if self.case.reference_backward is None:
            return reference.derivative(oracle, positions) if reference else None
        example, hook = self.example, self.case.reference_backward
        backend: Backend = NUMPY
        if isinstance(placed := hook.function, Placed):
            hook, backend = replace(hook, function=placed.function), placed.backend
        backward = hook.bound(example.attrs)
        usual = reference.widening if reference else unchanged

        def gradients(
            arrays: Arrays, upstream: Arrays, noise: Noise | None, widening: Widening | None
        ) -> list[np.ndarray]:
            with saving_values(noise):
                outputs = oracle.function([array.copy() for array in arrays], noise, widening)
            widening, given = widening or usual, iter(upstream)
            cast = [g if g is None else next(given).astype(widening(g.dtype)) for g in example.upstream or ()]
            arguments = (
                *(with_leaves(self.result, each) for each in (cast, outputs)),
                handed_over(example, arrays, widening),
            )
            returned = self.runner.watch.call(
                Stage.REFERENCE, example.size, backend.call, backward, arguments, {}, noise
            )
            found = dense_gradients(self.case.name, returned, example.inputs)
            return [np.zeros(arrays[at].shape) if (each := found[at]) is None else each for at in positions]

        derivative = derivative_of(oracle, gradients)
        return replace(derivative, precision=Precision.coarsest(derivative.value), is_reference=True)
