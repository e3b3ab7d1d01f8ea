"""Runs and judges examples, in the process where the kernel is."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Literal

from oplab.checker.backends.numba_cuda import DeviceCall
from oplab.checker.engine.backward import GradientTrial
from oplab.checker.engine.coverage import PARTS, Coverage
from oplab.checker.engine.reference import Reference
from oplab.checker.engine.scope import WHOLE, Scope
from oplab.checker.engine.second_order import judge_second_order
from oplab.checker.engine.trial import Callables
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.watch import Stage, Watch
from oplab.checker.generate.recipe import Unsatisfiable
from oplab.checker.generate.sources import Proposal
from oplab.checker.judge.claim import GradientJudge
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays
from oplab.checker.model.case import Case
from oplab.checker.model.constants import LARGE
from oplab.checker.model.example import Example, Upstream
from oplab.checker.model.failure import Failure, Fault, NotTried, Outcome, Skipped
from oplab.checker.model.layouts import layout_name
from oplab.checker.shrink.operands import operands_of
from oplab.operators.kernel import Hook


class Evaluator:
    def __init__(self, case: Case, watch: Watch) -> None:
        self.case, self.watch = with_schedules(case), watch
        reference = self._reference(case.reference) if case.reference else None
        self.code = Callables(self.case, Runner(self.case, watch), reference)
        self.recent: deque[Example] = deque(maxlen=3)
        """The last examples that passed."""
        self.variant_first = True
        """Whether the kernel is called on other values before each example."""

    def _reference(self, hook: Hook) -> Reference:
        # An operator with no kernel runs its definition, and a crash of that is the kernel's.
        stage = Stage.FORWARD if hook.function is self.case.kernel.hook.function else Stage.REFERENCE
        return Reference(hook, self.watch, stage, self.case.is_fused)

    def trial(self, example: Example, scope: Scope = WHOLE) -> GradientTrial:
        self.watch.status.stage = Stage.NONE
        return GradientTrial(self.code, example, scope)

    def run(self, example: Example, scope: Scope = WHOLE, coverage: Coverage | None = None) -> Outcome:
        """Only with a `coverage` does the example add to the evidence for a pass."""
        evidence = coverage.evidence if coverage else {part: Evidence(matters=False) for part in PARTS}
        trial, part = self.trial(example, scope), "forward"
        try:
            if skipped := trial.run_reference():
                return skipped
            if scope.trusts_forward and not scope.forward_only and not example.earlier:
                trial.call_forward()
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
            if not refusal.is_about_build:
                return Skipped(f"it was not tried: {str(refusal).splitlines()[0]}")
            return Skipped(str(refusal), refused=True, example=trial.example)
        return trial.example

    def try_new(self, proposal: Proposal, coverage: Coverage) -> Failure | None:
        """Builds and runs a fresh example, and counts it."""
        try:
            example = proposal.example()
        except Unsatisfiable:
            return None
        for evidence in coverage.evidence.values():
            evidence.is_ordinary = proposal.patterns <= {"normal"}
        outcome = self._run_in_some_layout(example, coverage)
        if self.code.reference and self.code.reference.narrowest:
            coverage.reference_dtypes.add(self.code.reference.narrowest)
        if isinstance(outcome, Example):
            coverage.record(outcome, proposal.patterns)
            coverage.guards = set(self.code.runner.memory_guards())
            self.recent.append(outcome)
        elif isinstance(outcome, Skipped):
            coverage.record_skipped(example, outcome)
        return outcome if isinstance(outcome, Failure) else None

    def _run_in_some_layout(self, example: Example, coverage: Coverage) -> Outcome:
        """A kernel compiled for one layout still gets to see the example."""
        outcome = self.run(example, coverage=coverage)
        if not (isinstance(outcome, Skipped) and outcome.refused):
            return outcome
        refused = outcome.example or example
        orders: tuple[Literal["C", "F"], ...] = ("C", "F")
        for order in orders:
            plain = refused
            for operand in operands_of(refused):
                plain = operand.replaced(plain, operand.array(plain).copy(order))
            if refused.make_upstream:
                plain = plain.changed(make_upstream=partial(_in_order, refused.make_upstream, order))
            retried = self.run(plain, coverage=coverage)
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
