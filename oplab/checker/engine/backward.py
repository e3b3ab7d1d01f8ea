"""One example's backward: its upstream gradient, its calls, and what the judge needs to test its claim."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from oplab.checker.backends.noise import Noise, saving_values
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.engine.reference import handed_over, unchanged
from oplab.checker.engine.trial import Trial, identical
from oplab.checker.execute.gradients import dense_gradients
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.recipe import fill_upstream
from oplab.checker.judge.by_derivative import ByDerivative
from oplab.checker.judge.by_differences import ByDifferences
from oplab.checker.judge.claim import Claim, GradientJudge, Gradients, require_gradient_types
from oplab.checker.judge.differences import Differences, FlatInputs
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays, Oracle, Widening, opaque
from oplab.checker.model.constants import LARGE
from oplab.checker.model.failure import Fault
from oplab.checker.model.precision import Precision
from oplab.errors import DefinitionError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact

NO_GRADIENT = "the backward gave none"


class GradientTrial(Trial):
    """Its methods come after `call_forward`."""

    def judge_backward(self, evidence: Evidence) -> Gradients:
        """Gives the gradients, or none if there is nothing to differentiate."""
        outputs = leaves(self.result)
        if not self.example.float_positions or not any(is_inexact(output.dtype) for output in outputs):
            return []
        gradients = self.call_backward()
        again = self.call_backward(first=False) if self.example.size < LARGE else gradients
        if all(gradient is None for gradient in gradients):
            if self.example.size and any(output.size for output in outputs):
                evidence.skipped[NO_GRADIENT] += 1
        elif not all(
            np.isfinite(each).all()
            for each in (self.oracle.value if self.oracle else outputs)
            if is_inexact(each.dtype)
        ):
            evidence.skipped["an output was not finite"] += 1
        else:
            for attempt in [gradients] if identical(gradients, again) else [gradients, again]:
                self._judge(self.judge_for(attempt), evidence)
        return gradients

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
        gradients = self.runner.backward(
            with_leaves(self.result, example.upstream or ()), self.result, example.inputs, example.attrs, first
        )
        require_gradient_types(example.arrays, example.names, gradients, example.float_positions)
        return gradients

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

    def kernel_as_oracle(self) -> Oracle:
        example = self.example

        def forward(arrays: Arrays) -> list[np.ndarray]:
            return leaves(self.runner.bare_forward(handed_over(example, arrays), example.attrs, self.types))

        return opaque(example, forward, leaves(self.result))

    def judge_for(self, gradients: Gradients) -> GradientJudge:
        example, arithmetic = self.example, self.arithmetic(leaves(self.result))
        oracle = replace(self.oracle, example=example) if self.oracle else self.kernel_as_oracle()
        differences = Differences(oracle, FlatInputs(example), example.upstream or (), arithmetic.epsilon)
        claim = Claim(
            differences, gradients, arithmetic, self.case.tolerance, self.scope.is_hurried, self.case.is_chained
        )
        positions = [position for position in example.float_positions if gradients[position] is not None]
        if (derivative := self.derivative(oracle, positions)) is None:
            return ByDifferences(claim)
        # A reference's backward may give NaN where its forward is fine, as through a branch that is not taken.
        pairs = zip(derivative.value, filter(lambda each: each is not None, gradients), strict=False)
        if not self.case.reference_backward and any(np.any(np.isnan(want) & ~np.isnan(got)) for want, got in pairs):
            return ByDifferences(claim)
        return ByDerivative(claim, derivative, positions)

    def derivative(self, oracle: Oracle, positions: Sequence[int]) -> Oracle | None:
        if self.case.reference_backward is None:
            return self.code.reference and self.code.reference.derivative(oracle, positions)
        example, hook = self.example, self.case.reference_backward
        usual = self.code.reference.widening if self.code.reference else unchanged

        def function(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
            with saving_values(noise):
                outputs = oracle.function([array.copy() for array in arrays], noise, widening)
            widening = widening or usual
            upstream = [each if each is None else each.astype(widening(each.dtype)) for each in example.upstream or ()]
            nested = (with_leaves(self.result, each) for each in (upstream, outputs))
            arguments = (*nested, handed_over(example, arrays, widening))
            call = partial(NUMPY.call, hook.bound(example.attrs), arguments, {}, noise)
            found = dense_gradients(
                self.case.name, self.runner.watch.call(Stage.REFERENCE, example.size, call), example.inputs
            )
            return [np.zeros(arrays[at].shape) if (each := found[at]) is None else each for at in positions]

        value = function(example.arrays)
        return Oracle(example, function, value, Precision.coarsest(value), is_fused=self.case.is_fused)
