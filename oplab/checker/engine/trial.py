"""One example, from the reference's answer to a verdict on the forward."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.execute.poison import same_bits
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.variants import with_other_values
from oplab.checker.judge.comparison import Mismatch, between_runs, distance, magnitude
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays, Oracle, Reference
from oplab.checker.judge.values import ValueJudge, typed_outputs
from oplab.checker.model.case import Case
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Fault, Skipped, format_index, output_labels
from oplab.checker.model.precision import Precision
from oplab.errors import DefinitionError, InputError
from oplab.nesting import leaves, with_leaves
from oplab.types import format_shape, is_float


@dataclass
class Callables:
    """A case, ready to be called, with what its calls have shown so far."""

    case: Case
    runner: Runner
    reference: Reference | None
    outputs_have_matched: bool = False


class Trial:
    def __init__(self, code: Callables, example: Example) -> None:
        self.code, self.case, self.runner, self.example = code, code.case, code.runner, example
        self.types: Any = None
        self.oracle: Oracle | None = None
        self.result: Any = None

    def run_reference(self) -> Skipped | None:
        """Asks the declaration and the reference, either of which may say that the example is not valid."""
        if self.case.output_types:
            try:
                self.types = self.case.output_types(self.example.inputs, self.example.attrs)
            except InputError as error:
                return Skipped(str(error))
        if self.code.reference:
            try:
                self.oracle = self.code.reference.at(self.example)
            except Exception as error:
                return Skipped(f"the reference raised {type(error).__name__}: {error}")
        return None

    def _call(self, example: Example, first: bool, stage: Stage = Stage.FORWARD) -> Any:
        models = self.oracle.value if self.oracle else []
        like = self.example.arrays[self.example.float_positions[0]].dtype if self.example.float_positions else None
        models = [
            np.broadcast_to(np.zeros((), like if like and is_float(m.dtype) else m.dtype), m.shape) for m in models
        ]
        types = self.types
        if example is self.example.earlier and self.case.output_types:
            types = self.case.output_types(example.inputs, example.attrs)
        return self.runner.forward(stage, example.inputs, example.attrs, types, models, first)

    def _call_before(self, example: Example, stage: Stage) -> Any:
        """Whatever happens in such a call is not this example's failure: it may not even be a valid one."""
        try:
            return self._call(example, True, stage)
        except Fault as fault:
            if fault.kind == "reused":
                raise
        except InputError:
            pass
        return None

    def call_forward(self) -> list[np.ndarray]:
        returned = self._call(self.example, first=True)
        outputs = self._typed(returned)
        self.result = with_leaves(returned, outputs)
        return outputs

    def judge_forward(self, evidence: Evidence, thorough: bool, variant_first: bool) -> None:
        """Calls the kernel on other values of the same shapes, then on the example twice, to show stale state."""
        variant = self._variant() if thorough and variant_first else None
        variant_result = variant and self._call_before(
            variant, Stage.FORWARD if variant is self.example else Stage.VARIANT
        )
        if self.example.earlier:
            self._call_before(self.example.earlier, Stage.FORWARD)
        outputs = self.call_forward()
        again = self._typed(self._call(self.example, first=False)) if thorough else outputs
        repeats = identical(outputs, again)
        if self.oracle is None:
            if not repeats:
                self._require_near(outputs, again)
            return
        for attempt in [outputs] if repeats else [outputs, again]:
            try:
                self._judge_values(self.oracle, attempt, evidence)
            except Fault as fault:
                raise self._with_history(fault, outputs, again, variant, variant_result) from None

    def _judge_values(self, oracle: Oracle, outputs: Arrays, evidence: Evidence) -> None:
        assert self.code.reference
        ValueJudge(self.case, self.code.reference, oracle, oracle.example.rng(), evidence).judge(outputs)

    def _variant(self) -> Example:
        variant = with_other_values(self.example)
        if self.case.kernel.writes and self.case.output_types is not None:
            # The variant writes into outputs of the example's sizes, which may have depended on its values.
            try:
                if self.case.output_types(variant.inputs, variant.attrs) != self.types:
                    return self.example
            except InputError:
                return self.example
        return variant

    def _typed(self, returned: Any) -> list[np.ndarray]:
        outputs, declared = leaves(returned), None if self.types is None else leaves(self.types)
        expected = self.oracle.value if self.oracle else None
        for others, source in ((expected, "the reference returned"), (declared, "the declaration has")):
            if others is not None and len(others) != len(outputs):
                problem = f"returned {len(outputs)} output(s) where {source} {len(others)}"
                if self.code.outputs_have_matched:
                    raise Fault("shape", problem)
                raise DefinitionError(f"{self.case.name} {problem}; make both return the same outputs, in one order")
        self.code.outputs_have_matched = True
        return typed_outputs(self.example, outputs, expected, declared)

    def _require_near(self, first: Arrays, second: Arrays) -> None:
        precision = Precision.coarsest([*self.example.arrays, *first])
        for one, other, label in zip(first, second, output_labels(len(first)), strict=True):
            if one.shape != other.shape:
                raise Fault("shape", f"{label} had shape {format_shape(one.shape)}, then {format_shape(other.shape)}")
            scale = max(map(magnitude, [one, *self.example.arrays]))
            if mismatch := Mismatch.find(other, one, between_runs(precision, scale)):
                message = "the same call gave {1} and then {0}".format(*mismatch.values)
                raise mismatch.fault(label, f"{message} for {label}{format_index(mismatch.index)}")

    def _with_history(
        self, fault: Fault, first: Arrays, second: Arrays, variant: Example | None, variant_result: Any
    ) -> Fault:
        """Keeps the call before, if the wrong result depends on it."""
        position = output_labels(len(first)).index(fault.details["label"])
        index, got, expected = (fault.details[key] for key in ("index", "got", "expected"))
        one, other, have, want = (
            np.asarray(array[index]) for array in (first[position], second[position], got, expected)
        )
        if distance(one, other) >= distance(have, want) / 4:
            remark = "the same call gave another result when repeated"
        elif (
            variant
            and variant_result is not None
            and identical(first, list(map(np.asarray, leaves(variant_result))))
            and self._is_right(variant, first)
        ):
            remark = "it is the result of the call before"
        else:
            return fault
        self.example = self.example.changed(earlier=self.example.earlier or variant)
        return Fault(fault.kind, f"{fault.message}; {remark}", **fault.details)

    def _is_right(self, example: Example, outputs: Arrays) -> bool:
        assert self.code.reference
        try:
            self._judge_values(self.code.reference.at(example), outputs, Evidence(matters=False))
        except Exception:
            return False
        # Whole numbers agree by chance.
        return any(is_float(output.dtype) and np.any(output % 1 != 0) for output in outputs)


def identical(first: Sequence[np.ndarray | None], second: Sequence[np.ndarray | None]) -> bool:
    return len(first) == len(second) and all(
        a is b or (a is not None and b is not None and same_bits(a, b)) for a, b in zip(first, second, strict=True)
    )
