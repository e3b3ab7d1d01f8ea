"""One example, from the reference's answer to a verdict on the forward."""

from __future__ import annotations

import math
import time
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from itertools import repeat
from typing import Any

import numpy as np

from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.poison import same_bits
from oplab.checker.engine.reference import Reference
from oplab.checker.engine.scope import WHOLE, Scope
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.tampering import Tampering
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.variants import with_other_values
from oplab.checker.judge.comparison import Mismatch, between_runs, distance, magnitude, widened
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.judge.outputs import judge_values, typed_outputs
from oplab.checker.judge.results import agree_closely
from oplab.checker.judge.ties import with_kernels_choices
from oplab.checker.model.case import Case
from oplab.checker.model.constants import LARGE
from oplab.checker.model.example import Example, with_arrays
from oplab.checker.model.failure import Fault, NotTried, Obstructed, Skipped, format_index, output_labels
from oplab.checker.model.precision import DECLARED, Arithmetic, Precision
from oplab.errors import DefinitionError, InputError
from oplab.nesting import leaves, with_leaves
from oplab.types import TensorType, format_shape, is_inexact

NOT_FINITE = "the result is not finite"
_REPEATING_SECONDS = 2.0


@dataclass
class Callables:
    """A case, ready to be called, with what its calls have shown so far."""

    case: Case
    runner: Runner
    reference: Reference | None
    tampering: Tampering | None = None
    outputs_have_matched: bool = False
    detached: set[int] = field(default_factory=set)
    """The outputs that the kernel has no gradient for, though it has for others."""
    dtypes: dict[str, tuple[list[np.dtype], Example]] = field(default_factory=dict)
    """By kind of call: the outputs' dtypes, and the smallest example that gave them."""


class Trial:
    def __init__(self, code: Callables, example: Example, scope: Scope = WHOLE) -> None:
        self.code, self.case, self.runner, self.example, self.scope = code, code.case, code.runner, example, scope
        self.declared = code.case.arithmetic.with_coarser(DECLARED.get(scope.precision or "", Arithmetic()))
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
            except Obstructed:
                raise
            except Exception as error:
                return Skipped(f"the reference raised {type(error).__name__}: {error}")
            if self._is_past_the_range(self.oracle):
                return Skipped(NOT_FINITE + ", on values far from 1" * (not self.example.is_variation))
        return None

    def _is_past_the_range(self, oracle: Oracle) -> bool:
        """A variation, or an example with no bound on its values, counts only where its dtype holds the result."""
        roles = [self.example.roles[position] for position in self.example.float_positions]
        is_unbounded = any(math.isinf(role.high - role.low) and not role.guessed for role in roles)
        if self.case.is_replay or not (is_unbounded or self.example.is_variation):
            return False
        largest = Precision.coarsest(self.example.arrays).largest
        return not all(np.all(abs(value) <= largest) for value in oracle.value if is_inexact(value.dtype))

    def arithmetic(self, outputs: Arrays) -> Arithmetic:
        return self.declared.on([*self.example.arrays, *outputs])

    def _call(self, example: Example, first: bool, stage: Stage = Stage.FORWARD) -> Any:
        models = self.oracle.value if self.oracle else []
        like = self.example.arrays[self.example.float_positions[0]].dtype if self.example.float_positions else None
        models = [
            np.broadcast_to(np.zeros((), like if like and is_inexact(m.dtype) else m.dtype), m.shape) for m in models
        ]
        types = self.types
        if example is self.example.earlier and self.case.output_types:
            types = self.case.output_types(example.inputs, example.attrs)
        return self.runner.forward(stage, example.inputs, example.attrs, types, models, first)

    def require_no_tampering(self) -> None:
        if self.code.tampering:
            self.code.tampering.require_none()

    def repeat(self, call: Callable[[], Any]) -> None:
        deadline = time.monotonic() + _REPEATING_SECONDS
        for _ in range(self.scope.repeats):
            if time.monotonic() < deadline:
                call()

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
        has_variant = thorough and variant_first
        variants = _digests(leaves(self._call_variant())) if has_variant else []
        if (earlier := self.example.earlier) and (before := self._call_before(earlier, Stage.FORWARD)) is not None:
            self._first_dtypes(earlier, [np.asarray(each) for each in leaves(before)])
        outputs = self.call_forward()
        self._require_steady_dtypes(outputs)
        again = self._typed(self._call(self.example, first=False)) if thorough else outputs
        if thorough and self.scope.repeats and identical(outputs, again):
            self.repeat(lambda: self._call(self.example, first=False))
            again = self._typed(self._call(self.example, first=False))
        self.require_no_tampering()
        if repeats := identical(outputs, again):
            again = outputs
        if self.oracle is None:
            if not repeats:
                self._require_near(outputs, again)
            return
        own = self.oracle
        for attempt in [outputs] if repeats else [outputs, again]:
            try:
                self.judge_outputs(own, attempt, evidence)
            except Fault as fault:
                self._require_same_draws(fault)
                stale = next((each for each in (outputs, again) if _digests(each) == variants), [])
                raise self._with_history(fault, outputs, again, has_variant, stale) from None

    def _require_same_draws(self, fault: Fault) -> None:
        ours, theirs = self.runner.backend.draws, self.code.reference and self.code.reference.backend.draws
        if theirs and not ours:
            fault.message += "; only the reference draws from the framework's random numbers"
        if ours and theirs and ours != theirs:
            raise NotTried(
                "the kernel draws other random numbers than the reference; turn dropout off, or pass the mask in",
                is_about_build=False,
            )

    def _call_variant(self) -> Any:
        variant = self._variant()
        return self._call_before(variant, Stage.FORWARD if variant is self.example else Stage.VARIANT)

    def judge_outputs(self, oracle: Oracle, outputs: Arrays, evidence: Evidence) -> None:
        self.follow_choices(oracle, outputs)
        self._judge_values(self.oracle or oracle, outputs, evidence)

    def follow_choices(self, oracle: Oracle, outputs: Arrays) -> None:
        arithmetic = self.arithmetic(outputs)
        has_indices = any(each.dtype.kind in "iu" for each in outputs)
        is_open = has_indices and not agree_closely(outputs, oracle.value, arithmetic)
        self.oracle = with_kernels_choices(oracle, outputs, arithmetic) if is_open else oracle

    def _judge_values(self, oracle: Oracle, outputs: Arrays, evidence: Evidence) -> None:
        judge_values(outputs, oracle, self.arithmetic(outputs), self.case.tolerance, evidence, self.scope.is_hurried)

    def _first_dtypes(self, example: Example, outputs: Arrays) -> tuple[list[np.dtype], Example]:
        kind = repr(([array.dtype for array in example.arrays], with_arrays(example.inputs, repeat(0)), example.attrs))
        dtypes = [output.dtype for output in outputs]
        known, witness = self.code.dtypes.get(kind, (dtypes, None))
        if witness is None or (known == dtypes and example.size < witness.size):
            self.code.dtypes[kind] = dtypes, (witness := example.changed(earlier=None, upstream=None))
        return known, witness

    def _require_steady_dtypes(self, outputs: Arrays) -> None:
        """A result may be wider than the inputs, but not for some sizes or values alone."""
        if self.types is not None or self.example.size >= LARGE:
            return
        dtypes, witness = self._first_dtypes(self.example, outputs)
        for output, dtype, label in zip(outputs, dtypes, output_labels(len(outputs)), strict=False):
            if output.dtype != dtype and is_inexact(dtype) and is_inexact(output.dtype):
                self.example = self.example.changed(earlier=witness)
                message = f"{label} is {output.dtype}, but {dtype} in the call before, on the same dtypes"
                raise Fault("dtype", message, label=label, got=output)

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
        reference = self.code.reference
        if reference and reference.mutated and self.oracle and len(self.oracle.value) > len(outputs):
            reference.mutated = None
            self.oracle = reference.at(self.example)
        return self.typed(outputs, declared, self.oracle.value if self.oracle else None)

    def typed(self, outputs: list[Any], declared: list[Any] | None, expected: Any) -> list[np.ndarray]:
        if declared is not None and self.runner.mutated:
            declared += [TensorType.of(outputs[at]) for at in self.runner.mutated.labels if at >= len(declared)]
        for others, source in ((expected, "the reference returned"), (declared, "the declaration has")):
            if others is not None and len(others) != len(outputs):
                problem = f"returned {len(outputs)} output(s) where {source} {len(others)}"
                if self.code.outputs_have_matched:
                    raise Fault("shape", problem)
                raise DefinitionError(f"{self.case.name} {problem}; make both return the same outputs, in one order")
        self.code.outputs_have_matched = True
        return typed_outputs(self.example, outputs, expected, declared, self.declared)

    def _require_near(self, first: Arrays, second: Arrays) -> None:
        precision = Precision.coarsest([*self.example.arrays, *first])
        for one, other, label in zip(first, second, output_labels(len(first)), strict=True):
            if one.shape != other.shape:
                raise Fault("shape", f"{label} had shape {format_shape(one.shape)}, then {format_shape(other.shape)}")
            scale = max(map(magnitude, [one, *self.example.arrays]))
            if mismatch := Mismatch.find(other, one, between_runs(precision, scale)):
                message = "the same call gave {1} and then {0}".format(*mismatch.values)
                raise mismatch.fault(label, f"{message} for {label}{format_index(mismatch.index)}")

    def _with_history(self, fault: Fault, first: Arrays, second: Arrays, has_variant: bool, stale: Arrays) -> Fault:
        """Keeps the call before, if the wrong result depends on it. `stale` is a result that the variant gave too."""
        position = output_labels(len(first)).index(fault.details["label"])
        index, got, expected = (fault.details[key] for key in ("index", "got", "expected"))
        one, other, have, want = (
            np.asarray(array[index]) for array in (first[position], second[position], got, expected)
        )
        is_stale = bool(stale) and self._is_right(self._variant(), stale)
        if is_stale and stale is not first:
            remark = "it is the result of an earlier call, on other values at the same address"
        elif distance(one, other) >= distance(have, want) / 4:
            remark = "the same call gave another result when repeated"
        elif is_stale:
            remark = "it is the result of the call before"
        else:
            return fault
        self.example = self.example.changed(earlier=self.example.earlier or (self._variant() if has_variant else None))
        return Fault(fault.kind, f"{fault.message}; {remark}", **fault.details)

    def _is_right(self, example: Example, outputs: Arrays) -> bool:
        assert self.code.reference
        try:
            self._judge_values(self.code.reference.at(example), outputs, Evidence(matters=False))
        except Exception:
            return False
        # Whole numbers agree by chance.
        return any(is_inexact(output.dtype) and np.any(widened(output).real % 1 != 0) for output in outputs)


def _digests(results: Sequence[Any]) -> list[Hashable]:
    arrays = map(np.asarray, results)
    return [(each.shape, each.dtype.hasobject or NUMPY.digest(each)) for each in arrays]


def identical(first: Sequence[np.ndarray | None], second: Sequence[np.ndarray | None]) -> bool:
    return len(first) == len(second) and all(
        a is b or (a is not None and b is not None and same_bits(a, b)) for a, b in zip(first, second, strict=True)
    )
