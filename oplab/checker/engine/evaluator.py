"""Runs and judges examples, in the process where the kernel is."""

from __future__ import annotations

import sys
from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.numba_cuda import DeviceCall
from oplab.checker.backends.protocol import Launches
from oplab.checker.engine.backward import GradientTrial
from oplab.checker.engine.coverage import PARTS, Coverage
from oplab.checker.engine.large.results import NeedsHost
from oplab.checker.engine.large.trial import LargeTrial
from oplab.checker.engine.pace import Pace
from oplab.checker.engine.reference import Reference
from oplab.checker.engine.scope import WHOLE, Scope
from oplab.checker.engine.second_order import judge_second_order
from oplab.checker.engine.trial import Callables
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.tampering import Tampering
from oplab.checker.execute.watch import Stage, Watch
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.resizing import cheaper
from oplab.checker.generate.sources import Given, Proposal
from oplab.checker.judge.claim import GradientJudge
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays
from oplab.checker.model.case import Case, Varied
from oplab.checker.model.constants import LARGE, REPEATS, RESIDENT
from oplab.checker.model.example import Example, Upstream
from oplab.checker.model.failure import Failure, Fault, NotTried, Obstructed, Outcome, Skipped, TooCostly
from oplab.checker.model.layouts import layout_name
from oplab.checker.shrink.operands import operands_of
from oplab.operators.kernel import Hook

TOO_COSTLY = "Triton's interpreter would take minutes on them; give fewer rows, or check them on a GPU"
_DRAWN_CONFIGURATIONS = 4
"""How many of an autotuned kernel's a drawn example runs in, once another has run in them all."""


class Evaluator:
    def __init__(self, case: Case, watch: Watch) -> None:
        self.case, self.watch = with_schedules(case), watch
        runner = Runner(self.case, watch)
        reference = self._reference(case.reference) if case.reference else None
        function = case.reference.function if case.reference else None
        tampering = Tampering(function.function if isinstance(function, Adapter) else function) if function else None
        self.code = Callables(self.case, runner, reference, tampering)
        self.launches = runner.backend.launches = runner.backend.launches and Launches()
        self.pace = Pace(watch, self.launches)
        self.recent: deque[Example] = deque(maxlen=3)
        """The last examples that passed."""
        self.variant_first = True
        """Whether the kernel is called on other values before each example."""
        self._configurations = range(sys.maxsize)
        """The turns of those to run an example in."""
        self._is_first = True

    def _reference(self, hook: Hook) -> Reference:
        # An operator with no kernel runs its definition, and a crash of that is the kernel's.
        stage = Stage.FORWARD if hook.function is self.case.kernel.hook.function else Stage.REFERENCE
        return Reference(hook, self.watch, stage, self.case)

    def trial(self, example: Example, scope: Scope = WHOLE) -> GradientTrial:
        self.watch.status.stage = Stage.NONE
        return GradientTrial(self.code, example, scope)

    def run(self, example: Example, scope: Scope = WHOLE, coverage: Coverage | None = None) -> Outcome:
        """Only with a `coverage` does the example add to the evidence for a pass."""
        if (launches := self.launches) is None:
            return self._run(example, scope, coverage)
        turns = self._configurations if example.configuration is None else [example.configuration]
        for count, launches.configuration in enumerate(turns, 1):
            outcome = self._run(example, scope, coverage)
            if isinstance(outcome, Failure) and launches.chosen:
                pinned = outcome.example.changed(configuration=launches.configuration)
                return replace(outcome, example=pinned, message=f"{outcome.message}; autotuned to {launches.chosen}")
            if coverage and launches.chosen and isinstance(outcome, Example):
                coverage.configurations.add(launches.chosen)
            if not isinstance(outcome, Example) or count >= launches.configurations:
                break
            scope = replace(scope, repeats=0)
        return outcome

    def _run(self, example: Example, scope: Scope, coverage: Coverage | None) -> Outcome:
        is_large = example.size > RESIDENT and self._can_be_chunked(example)
        outcome = (self._run_in_chunks if is_large else self._run_on_host)(example, scope, coverage)
        if self.watch.spoiled_by:
            return Skipped(f"the reference raised {self.watch.spoiled_by}")
        if not isinstance(outcome, Failure):
            return outcome
        if outcome.kind == "raised" and example.is_variation:
            return Skipped(f"the kernel {outcome.message}")
        return self._with_argument_names(outcome)

    def _can_be_chunked(self, example: Example) -> bool:
        case = self.case
        is_plain = not (case.second_order or case.reference_backward or example.earlier)
        return bool(case.reference) and is_plain and all(each.dtype.kind not in "cS" for each in example.arrays)

    def _run_in_chunks(self, example: Example, scope: Scope, coverage: Coverage | None) -> Outcome:
        try:
            trial = LargeTrial(self.trial(example, scope))
            trial.run(_evidence_of(coverage))
        except NotTried as refusal:
            return _refused(refusal, example)
        except (Fault, NeedsHost) as found:
            fault = found if isinstance(found, Fault) else None
            if fault and fault.kind == "crash":  # Nothing more can be had from the device.
                return fault.on(example, trial.part)
            alone = (
                None if scope.is_hurried or not (rows := trial.last_rows()) else self._run_on_host(rows, scope, None)
            )
            if isinstance(alone, Failure) and alone.kind in ("value", "nonfinite", fault and fault.kind):
                return replace(alone, change=f"first found, among {trial.reference.split.length} rows")
            if fault is None:
                return self._run_on_host(trial.reference.whole(), scope, coverage)
            details = {name: fault.details.get(name, "") for name in ("traceback", "error_type")}
            return Fault(fault.kind, fault.message, **details).on(trial.reference.whole(), trial.part)
        if coverage and trial.part == "backward":
            coverage.without_gradient.update(
                example.names[at] for at in example.float_positions if not trial.has_gradient[at]
            )
        return example

    def _run_on_host(self, example: Example, scope: Scope, coverage: Coverage | None) -> Outcome:
        evidence, example = _evidence_of(coverage), example.on_host()
        trial, part = self.trial(example, scope), "forward"
        try:
            if skipped := trial.run_reference():
                return skipped
            if scope.trusts_forward and not scope.forward_only and not example.earlier:
                outputs = trial.call_forward()
                if trial.oracle:
                    trial.follow_choices(trial.oracle, outputs)
            else:
                trial.judge_forward(evidence[part], scope.focus is None or example.size < LARGE, self.variant_first)
            if self.case.backward and not scope.forward_only:
                part = "backward"
                gradients = trial.judge_backward(evidence[part])
                if coverage and gradients:
                    coverage.without_gradient.update(
                        example.names[at] for at in example.float_positions if gradients[at] is None
                    )
                if self.case.second_order and any(gradient is not None for gradient in gradients):
                    judge_second_order(trial, gradients, evidence["second derivative"])
        except Fault as fault:
            return fault.on(trial.example, part)
        except NotTried as refusal:
            return _refused(refusal, trial.example)
        return trial.example

    def _with_argument_names(self, failure: Failure) -> Failure:
        """A result that is an overwritten argument or buffer goes by that one's name."""
        runner = self.code.runner
        names = {at: name for each in (runner.adapter, runner.mutated) if each for at, name in each.labels.items()}
        for at, name in names.items() if failure.part == "forward" else ():
            label = f"output[{at}]" if failure.label != "output" else "output"
            if failure.label == label or (not failure.label and failure.message.startswith(label)):
                return replace(failure, label=name, message=failure.message.replace(label, name))
        return failure

    def try_new(self, proposal: Proposal, coverage: Coverage) -> Failure | None:
        """Builds and runs a fresh example, and counts it."""
        try:
            example = proposal.example()
        except Unsatisfiable:
            return None
        for evidence in coverage.evidence.values():
            evidence.is_ordinary = proposal.patterns <= {"normal"}
        outcome = self._run_affordably(proposal, example, coverage)
        if self.code.reference and self.code.reference.narrowest:
            coverage.reference_dtypes.add(self.code.reference.narrowest)
        if isinstance(outcome, Example):
            coverage.record(outcome, proposal.patterns)
            coverage.guards = set(self.code.runner.memory_guards())
            coverage.detached |= {f"output[{at}]" for at in self.code.detached}
            self._is_first &= not outcome.size
            if outcome.size <= RESIDENT:
                self.recent.append(outcome)
        elif isinstance(outcome, Skipped):
            coverage.record_skipped(example, outcome)
        return outcome if isinstance(outcome, Failure) else None

    def _run_affordably(self, proposal: Proposal, example: Example, coverage: Coverage) -> Outcome:
        """A drawn example is cut until it is."""
        may_be_cut = proposal.may_be_cut
        if not isinstance(proposal, Given) and not self._is_first:
            self._configurations = range(proposal.seed, proposal.seed + _DRAWN_CONFIGURATIONS)
        scope = Scope(repeats=REPEATS * (self._is_first and isinstance(self.case.inputs, Example | Varied)))
        while may_be_cut and example.size > self.pace.most_elements:
            if (smaller := cheaper(example, example.size / self.pace.most_elements)) is None:
                break
            example, coverage.were_cut = smaller, True
        try:
            while True:
                self.pace.start(may_be_cut)
                try:
                    return self._run_in_some_layout(example, scope, coverage)
                except TooCostly as cost:
                    if not may_be_cut:
                        return Skipped(TOO_COSTLY)
                    smaller, coverage.were_cut = cheaper(example, cost.factor, cost.programs), True
                    example, may_be_cut = smaller or example, smaller is not None
        finally:
            self.pace.finish(example.size)
            self._configurations = range(sys.maxsize)

    def _run_in_some_layout(self, example: Example, scope: Scope, coverage: Coverage) -> Outcome:
        """A kernel compiled for one layout still gets to see the example."""
        outcome = self.run(example, scope, coverage)
        if not (isinstance(outcome, Skipped) and outcome.refused):
            return outcome
        refused = (outcome.example or example).on_host()
        orders: tuple[Literal["C", "F"], ...] = ("C", "F")
        for order in orders:
            plain = refused
            for operand in operands_of(refused):
                plain = operand.replaced(plain, operand.array(plain).copy(order))
            if refused.make_upstream:
                plain = plain.changed(make_upstream=partial(_in_order, refused.make_upstream, order))
            retried = self.run(plain, scope, coverage)
            if not (isinstance(retried, Skipped) and retried.refused):
                coverage.refused_layouts |= {layout_name(each.array(refused)) for each in operands_of(refused)} - {
                    order
                }
                return retried
        return outcome

    def judge_at(self, example: Example) -> GradientJudge | None:
        """The judge of the backward's claim at an example; `None` outside the domain. It may raise a `Fault`."""
        trial = self.trial(example)
        if trial.run_reference():
            return None
        trial.call_forward()
        return trial.judge_for(trial.call_backward())


def _evidence_of(coverage: Coverage | None) -> dict[str, Evidence]:
    return coverage.evidence if coverage else {part: Evidence(matters=False) for part in PARTS}


def _refused(refusal: NotTried, example: Example) -> Skipped:
    if isinstance(refusal, Obstructed):
        return Skipped(str(refusal).splitlines()[0], is_obstructed=True)
    if not refusal.is_about_build:
        return Skipped(f"it was not tried: {str(refusal).splitlines()[0]}")
    return Skipped(str(refusal), refused=True, example=example)


def with_schedules(case: Case) -> Case:
    """On the simulator, each call is also run under other launch shapes and orders of threads."""
    if case.device != "cuda-sim":
        return case
    from oplab.checker.engine.schedules import Simulated  # It loads Numba.

    hook, backward = case.kernel.hook, case.backward
    if isinstance(hook.function, DeviceCall):
        outputs_from = len(case.argument_names) if case.kernel.writes else None
        hook = replace(hook, function=Simulated(hook.function, outputs_from, case.mutates, case.reference))
    if backward and isinstance(backward.function, DeviceCall):
        backward = replace(backward, function=Simulated(backward.function))
    return replace(case, kernel=replace(case.kernel, hook=hook), backward=backward)


def _in_order(make_upstream: Callable[[Arrays], Upstream], order: Literal["C", "F"], outputs: Arrays) -> Upstream:
    return tuple(None if each is None else each.copy(order) for each in make_upstream(outputs))
