"""One example, from the reference's answer to a verdict on the forward and the backward."""

from __future__ import annotations

import math
from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, Literal

import numpy as np

from oplab.checker.arrangement import arrange_like, layout_name
from oplab.checker.coverage import Coverage
from oplab.checker.example import Example, Upstream
from oplab.checker.failure import Failure, Fault, NotTried, format_index, format_pair, unravel
from oplab.checker.generate.recipe import fill_upstream
from oplab.checker.generate.sources import Proposal, Unsatisfiable
from oplab.checker.judge.accusation import Claim, Gradients
from oplab.checker.judge.differences import Differences, FlatInputs
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.gradients import Focus, GradientJudge, require_gradient_types
from oplab.checker.judge.oracle import Arrays, Oracle, Reference, epsilon_of, handed_over, magnitude
from oplab.checker.judge.rounding import LARGE, distance
from oplab.checker.judge.values import ValueJudge, typed_outputs
from oplab.checker.reduce.parts import parts_of
from oplab.checker.run.decoy import decoy_for
from oplab.checker.run.poison import bits_of
from oplab.checker.run.runner import Runner, output_labels
from oplab.checker.subject import Subject
from oplab.errors import DefinitionError, InputError
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.types import dtype_name, format_shape, is_float

_REASONS = 20


@dataclass(frozen=True)
class Skipped:
    """An example that says nothing about the kernel."""

    reason: str
    refused: bool = False
    """The kernel's compiler would not take it. Otherwise it is outside the domain."""
    example: Example | None = None


Outcome = Failure | Skipped | Example
"""A pass gives back the example as it was run, upstream gradient included."""


class Bench:
    """A subject, ready to be tried on examples, with what has been learnt about it so far."""

    def __init__(self, subject: Subject, runner: Runner) -> None:
        self.subject, self.runner = subject, runner
        self.reference = Reference(subject.reference) if subject.reference else None
        self.coverage = Coverage()
        self.recent: deque[Example] = deque(maxlen=3)
        """The last examples that passed."""
        self.outputs_have_matched = False
        self.elements_run = 0
        """The input sizes of all calls so far, added up: a measure of work that does not depend on the clock."""

    def run(
        self, example: Example, *, focus: Focus | None = None, forward_only: bool = False, counts: bool = False
    ) -> Outcome:
        """Only an example that `counts` adds to the evidence for a pass."""
        evidence = {part: each if counts else Evidence(matters=False) for part, each in self.coverage.evidence.items()}
        trial = Trial(self, example)
        part = "forward"
        try:
            if skipped := trial.consult():
                return skipped
            trial.judge_forward(evidence[part], thorough=focus is None or example.size < LARGE)
            if self.subject.backward and not forward_only:
                part = "backward"
                trial.judge_backward(evidence[part], focus)
        except Fault as fault:
            return fault.on(trial.example, part)
        except NotTried as refusal:
            if not refusal.is_about_build:
                return Skipped(f"it was not tried: {str(refusal).splitlines()[0]}")
            return Skipped(str(refusal), refused=True, example=trial.example)
        return trial.example

    def measure_sparingly(self) -> None:
        for evidence in self.coverage.evidence.values():
            evidence.measure_sparingly()

    def try_new(self, proposal: Proposal) -> Failure | None:
        """Runs a fresh example, and counts it."""
        try:
            example = proposal.build()
        except Unsatisfiable:
            return None
        outcome, coverage = self._run_in_some_layout(example), self.coverage
        if self.reference and self.reference.narrowest:
            coverage.reference_dtypes.add(str(self.reference.narrowest))
        if isinstance(outcome, Failure):
            return outcome
        if isinstance(outcome, Example):
            coverage.record(outcome, proposal.patterns)
            coverage.guards = set(self.runner.memory_guards())
            self.recent.append(outcome)
        elif outcome.refused:
            coverage.refusals[outcome.reason] += 1
            coverage.refused.add(", ".join(f"{array.dtype} of rank {array.ndim}" for array in example.arrays))
            coverage.refused_dtypes.update(dtype_name(example.arrays[p].dtype) for p in example.float_positions)
        else:
            coverage.outside[outcome.reason if len(coverage.outside) < _REASONS else next(iter(coverage.outside))] += 1
        return None

    def _run_in_some_layout(self, example: Example) -> Outcome:
        """A kernel compiled for one layout still gets to see the example."""
        outcome = self.run(example, counts=True)
        if not (isinstance(outcome, Skipped) and outcome.refused):
            return outcome
        refused = outcome.example or example
        orders: tuple[Literal["C", "F"], ...] = ("C", "F")
        for order in orders:
            plain = refused
            for part in parts_of(refused):
                plain = part.replaced(plain, part.array(plain).copy(order))
            if refused.make_upstream:
                plain = plain.changed(make_upstream=partial(_in_order, refused.make_upstream, order))
            retried = self.run(plain, counts=True)
            if not (isinstance(retried, Skipped) and retried.refused):
                odd = {layout_name(part.array(refused)) for part in parts_of(refused)} - {order}
                self.coverage.refused_layouts |= odd
                return retried
        return outcome


class Trial:
    def __init__(self, bench: Bench, example: Example) -> None:
        self.bench, self.subject, self.runner, self.example = bench, bench.subject, bench.runner, example
        self.types: Any = None
        self.oracle: Oracle | None = None
        self.result: Any = None

    def consult(self) -> Skipped | None:
        """Asks the declaration and the reference, either of which may say that the example is not valid."""
        if self.subject.output_types:
            try:
                self.types = self.subject.output_types(self.example.inputs, self.example.attrs)
            except InputError as error:
                return Skipped(str(error))
        if self.bench.reference:
            try:
                self.oracle = self.bench.reference.at(self.example)
            except Exception as error:
                return Skipped(f"the reference raised {type(error).__name__}: {error}")
            self.oracle.function = self._metered(self.oracle.function)
        return None

    def _metered(self, function: Any) -> Any:
        bench, size = self.bench, self.example.size  # not `self`: a cycle would keep large arrays alive

        def metered(*arguments: Any) -> Any:
            bench.elements_run += size
            return function(*arguments)

        return metered

    # The forward

    def _call(self, example: Example, first: bool) -> Any:
        self.bench.elements_run += example.size
        models = self.oracle.value if self.oracle else []
        like = self.example.arrays[self.example.float_positions[0]].dtype if self.example.float_positions else None
        models = [
            np.broadcast_to(np.zeros((), like if like and is_float(m.dtype) else m.dtype), m.shape) for m in models
        ]
        types = self.types
        if example is self.example.earlier and self.subject.output_types:
            types = self.subject.output_types(example.inputs, example.attrs)
        return self.runner.forward(example.inputs, example.attrs, types, models, first)

    def _call_before(self, example: Example) -> Any:
        """Whatever happens in such a call is not this example's failure: it may not even be a valid one."""
        try:
            return self._call(example, first=True)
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

    def judge_forward(self, evidence: Evidence, thorough: bool = True) -> None:
        """Calls the kernel on other values of the same shapes, then on the example twice, to show stale state."""
        decoy = self._decoy() if thorough else None
        decoy_result = decoy and self._call_before(decoy)
        if self.example.earlier:
            self._call_before(self.example.earlier)
        outputs = self.call_forward()
        again = self._typed(self._call(self.example, first=False)) if thorough else outputs
        repeats = _identical(outputs, again)
        if self.oracle is None:
            if not repeats:
                self._require_near(outputs, again)
            return
        for attempt in [outputs] if repeats else [outputs, again]:
            try:
                self._judge_values(self.oracle, attempt, evidence)
            except Fault as fault:
                raise self._with_history(fault, outputs, again, decoy, decoy_result) from None

    def _judge_values(self, oracle: Oracle, outputs: Arrays, evidence: Evidence) -> None:
        assert self.bench.reference
        ValueJudge(self.subject, self.bench.reference, oracle, oracle.example.rng(), evidence).judge(outputs)

    def _decoy(self) -> Example:
        decoy = decoy_for(self.example)
        if self.subject.kernel.writes and self.subject.output_types is not None:
            # The decoy writes into outputs of the example's sizes, which may have depended on its values.
            try:
                if self.subject.output_types(decoy.inputs, decoy.attrs) != self.types:
                    return self.example
            except InputError:
                return self.example
        return decoy

    def _typed(self, returned: Any) -> list[np.ndarray]:
        outputs, declared = leaves(returned), None if self.types is None else leaves(self.types)
        expected = self.oracle.value if self.oracle else None
        for others, source in ((expected, "the reference returned"), (declared, "the declaration has")):
            if others is not None and len(others) != len(outputs):
                problem = f"returned {len(outputs)} output(s) where {source} {len(others)}"
                if self.bench.outputs_have_matched:
                    raise Fault("shape", problem)
                raise DefinitionError(f"{self.subject.name} {problem}; make both return the same outputs, in one order")
        self.bench.outputs_have_matched = True
        return typed_outputs(self.example, outputs, expected, declared)

    def _require_near(self, first: Arrays, second: Arrays) -> None:
        """With no reference there is no measure of rounding, so only a gross difference counts."""
        epsilon = epsilon_of([*self.example.arrays, *first])
        for one, other, label in zip(first, second, output_labels(len(first)), strict=True):
            if one.shape != other.shape:
                raise Fault("shape", f"{label} had shape {format_shape(one.shape)}, then {format_shape(other.shape)}")
            wrong = distance(one, other) > math.sqrt(epsilon) * max(map(magnitude, [one, *self.example.arrays]))
            if wrong.any():
                index = unravel(np.argmax(wrong), one.shape)
                message = "the same call gave {} and then {}".format(*format_pair(one[index], other[index]))
                details = {"label": label, "got": other, "expected": one, "wrong": np.asarray(wrong), "index": index}
                raise Fault("value", f"{message} for {label}{format_index(index)}", **details)

    def _with_history(
        self, fault: Fault, first: Arrays, second: Arrays, decoy: Example | None, decoy_result: Any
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
            decoy
            and decoy_result is not None
            and _identical(first, list(map(np.asarray, leaves(decoy_result))))
            and self._is_right(decoy, first)
        ):
            remark = "it is the result of the call before"
        else:
            return fault
        self.example = self.example.changed(earlier=self.example.earlier or decoy)
        return Fault(fault.kind, f"{fault.message}; {remark}", **fault.details)

    def _is_right(self, example: Example, outputs: Arrays) -> bool:
        assert self.bench.reference
        try:
            self._judge_values(self.bench.reference.at(example), outputs, Evidence(matters=False))
        except Exception:
            return False
        return any(
            is_float(output.dtype) and np.any(output % 1 != 0) for output in outputs
        )  # whole numbers agree by chance

    # The backward

    def judge_backward(self, evidence: Evidence, focus: Focus | None) -> None:
        outputs = leaves(self.result)
        if not self.example.float_positions or not any(is_float(output.dtype) for output in outputs):
            return
        gradients = self.call_backward()
        again = self.call_backward(first=False) if self.example.size < LARGE else gradients
        missing = [position for position in self.example.float_positions if gradients[position] is None]
        self.bench.coverage.without_gradient.update(self.example.names[position] for position in missing)
        if len(missing) < len(self.example.float_positions):
            for attempt in [gradients] if _identical(gradients, again) else [gradients, again]:
                GradientJudge(self.claim(attempt), evidence).judge(focus)

    def call_backward(self, first: bool = True) -> Gradients:
        self._settle_upstream()
        example = self.example
        gradients = self.runner.backward(self._nested_upstream(), self.result, example.inputs, example.attrs, first)
        require_gradient_types(example.arrays, example.names, gradients, example.float_positions)
        return gradients

    def _settle_upstream(self) -> None:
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
        epsilon = epsilon_of([*example.arrays, *outputs])

        @self._metered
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
            assert self.subject.reference_backward
            wide = self.bench.reference is not None and self.bench.reference.takes_float64 is not False
            result = with_leaves(self.result, oracle.function([array.copy() for array in arrays]))
            arguments = (
                self._nested_upstream(np.float64 if wide else None),
                result,
                handed_over(example, arrays, wide),
            )
            return self.runner.gradients(self.subject.reference_backward(arguments, example.attrs), example.inputs)

        differences = Differences(
            replace(oracle, example=example), FlatInputs(example), example.upstream or (), epsilon
        )
        return Claim(self.subject, differences, gradients, backward, exact if self.subject.reference_backward else None)


def _in_order(make_upstream: Callable[[Arrays], Upstream], order: Literal["C", "F"], outputs: Arrays) -> Upstream:
    return tuple(None if each is None else each.copy(order) for each in make_upstream(outputs))


def _identical(first: Sequence[np.ndarray | None], second: Sequence[np.ndarray | None]) -> bool:
    return len(first) == len(second) and all(
        a is b or (a is not None and b is not None and a.dtype == b.dtype and np.array_equal(bits_of(a), bits_of(b)))
        for a, b in zip(first, second, strict=True)
    )


def claim_at(bench: Bench, example: Example) -> Claim | None:
    """The backward's claim at an example, unjudged; `None` outside the domain. It may raise a `Fault`."""
    trial = Trial(bench, example)
    if trial.consult():
        return None
    trial.call_forward()
    return trial.claim(trial.call_backward())
