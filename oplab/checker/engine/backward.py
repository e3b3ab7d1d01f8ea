"""One example's backward: its upstream gradient, its calls, and what the judge needs to test its claim."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.engine.trial import Trial, identical
from oplab.checker.execute.gradients import dense_gradients
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.recipe import fill_upstream
from oplab.checker.judge.differences import Differences, FlatInputs
from oplab.checker.judge.entry import Claim, Gradients
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.gradients import Focus, GradientJudge, require_gradient_types
from oplab.checker.judge.oracle import Arrays, Oracle, handed_over
from oplab.checker.judge.rounding import LARGE
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.precision import Precision
from oplab.errors import DefinitionError
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.types import is_float


class GradientTrial(Trial):
    """Its methods come after `call_forward`."""

    def judge_backward(self, evidence: Evidence, focus: Focus | None) -> list[str]:
        """Gives the names of the inputs that got no gradient."""
        outputs = leaves(self.result)
        if not self.example.float_positions or not any(is_float(output.dtype) for output in outputs):
            return []
        gradients = self.call_backward()
        again = self.call_backward(first=False) if self.example.size < LARGE else gradients
        missing = [position for position in self.example.float_positions if gradients[position] is None]
        if len(missing) < len(self.example.float_positions):
            for attempt in [gradients] if identical(gradients, again) else [gradients, again]:
                GradientJudge(self.claim(attempt), evidence).judge(focus)
        return [self.example.names[position] for position in missing]

    def call_backward(self, first: bool = True) -> Gradients:
        self.settle_upstream()
        example = self.example
        gradients = self.runner.backward(self._nested_upstream(), self.result, example.inputs, example.attrs, first)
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
        needed = [(output.dtype, output.shape) if is_float(output.dtype) else None for output in outputs]
        if given != needed:
            raise DefinitionError(
                f"the upstream gradient must have the outputs' dtypes and shapes, {needed}; got {given}"
            )

    def _nested_upstream(self, dtype: Any = None) -> Any:
        upstream = self.example.upstream or ()
        return with_leaves(
            self.result, [each if each is None or dtype is None else each.astype(dtype) for each in upstream]
        )

    def claim(self, gradients: Gradients) -> Claim:
        example, outputs = self.example, leaves(self.result)
        epsilon = Precision.coarsest([*example.arrays, *outputs]).epsilon

        def forward(arrays: Arrays) -> list[np.ndarray]:
            return leaves(self.runner.bare_forward(handed_over(example, arrays, False), example.attrs, self.types))

        def backward(
            arrays: Arrays, move_output: Callable[[np.ndarray], np.ndarray] | None = None, upstream_factor: float = 1
        ) -> Gradients:
            rounded = [np.asarray(new, own.dtype) for new, own in zip(arrays, example.arrays, strict=True)]
            moved = (
                [move_output(each) if is_float(each.dtype) else each for each in outputs]
                if move_output
                else forward([array.copy() for array in rounded])
            )
            result = with_leaves(self.result, [np.asarray(a, b.dtype) for a, b in zip(moved, outputs, strict=True)])
            upstream = map_leaves(
                lambda each: arrange_like(np.asarray(each * upstream_factor, each.dtype), each), self._nested_upstream()
            )
            laid_out = [
                arrange_like(new, own) if 0 not in own.strides else new
                for new, own in zip(rounded, example.arrays, strict=True)
            ]
            inputs = example.changed(
                arrays=[a.copy() if a is own else a for a, own in zip(laid_out, example.arrays, strict=True)]
            ).inputs
            return self.runner.bare_backward(upstream, result, inputs, example.attrs)

        oracle = self.oracle or Oracle(example, forward, outputs, epsilon)

        def exact(arrays: Arrays) -> Gradients:
            assert self.case.reference_backward
            wide = self.code.reference is not None and self.code.reference.takes_float64 is not False
            result = with_leaves(self.result, oracle.function([array.copy() for array in arrays]))
            arguments = (
                self._nested_upstream(np.float64 if wide else None),
                result,
                handed_over(example, arrays, wide),
            )
            returned = self.runner.watch.call(
                Stage.REFERENCE, example.size, self.case.reference_backward, arguments, example.attrs
            )
            return dense_gradients(self.case.name, returned, example.inputs)

        differences = Differences(
            replace(oracle, example=example), FlatInputs(example), example.upstream or (), epsilon
        )
        return Claim(self.case, differences, gradients, backward, exact if self.case.reference_backward else None)
