"""From a first failure to the findings: make sure of it, shrink it, explain it."""

from __future__ import annotations

import contextlib
import time
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.local import Host, LocalHost
from oplab.checker.engine.scope import Scope
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.resizing import cycled, free_sizes, resized
from oplab.checker.generate.sources import Proposal
from oplab.checker.generate.variants import with_other_values
from oplab.checker.judge.claim import Focus
from oplab.checker.judge.comparison import distance, widened
from oplab.checker.model.constants import LARGE, PLAINLY_WRONG, RESIDENT
from oplab.checker.model.example import Example, fingerprint
from oplab.checker.model.failure import Failure, Fault, Outcome, Skipped
from oplab.checker.model.report import Trigger
from oplab.checker.shrink import diagnose
from oplab.checker.shrink.shrinker import Shrinker, focus_of
from oplab.checker.shrink.triggers import Explainer
from oplab.types import TensorType
from oplab.workers.process import Interrupted, Stopped

_RERUNS = 8
_ATTEMPTS = 2000
_WORK = 1200
"""Shrinking stops once it has done the work of this many calls on the first failing example."""
_MOST_WORK = 10**10
"""Elements, for an example of production size."""
_MOST_STOPS = {"crash": 40, "hang": 10}
"""Each of these costs a worker, and a hang a wait."""


class BudgetSpent(Exception):
    pass


@dataclass
class Findings:
    coverage: Coverage = field(default_factory=Coverage)
    given: Coverage | None = None
    """What given arrays showed by themselves."""
    wanted: int = 0
    """How many examples were to run."""
    steps: list[Failure] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    pattern: str = ""
    notes: list[str] = field(default_factory=list)
    stops: list[str] = field(default_factory=list)
    """Why workers were stopped, other than by the kernel on an example."""
    unrun: list[str] = field(default_factory=list)
    """The sizes that were asked for, and that no example had."""
    repeats: bool = True
    """Whether the failure shows each time that its example is run."""
    interrupted: bool = False


class Reduction:
    """Runs beside the kernel; or in the caller, sending examples one by one, if they kill their worker."""

    def __init__(self, host: Host, steps: list[Failure], seconds: float) -> None:
        self.host, self.deadline = host, time.monotonic() + seconds
        self.steps, self.findings = steps, Findings(steps=steps)
        self.tries = 1
        """How often to run a candidate: more than once for a failure that comes and goes."""
        self.attempts = self.stops = 0
        self.is_hurried = True
        self.recent = list(host.evaluator.recent) if isinstance(host, LocalHost) else []
        self.work_before = self._work()

    def _work(self) -> int:
        return self.host.evaluator.watch.elements_run if isinstance(self.host, LocalHost) else 0

    def confirm(self) -> bool:
        """A wrong result seen once is a failure. This finds what it takes to see it again, and if it always shows."""
        first = self.steps[0]
        if first.is_fatal or self._fails_alike(first.example) or time.monotonic() > self.deadline:
            return True
        for earlier in reversed(self.recent):
            example = first.example.changed(earlier=earlier.changed(earlier=None, upstream=None))
            if all(self._fails_alike(example) for _ in range(3)):
                self.steps[0] = replace(first, example=example)
                return True
        repeats = sum(self._fails_alike(first.example) for _ in range(_RERUNS))
        self.tries, self.findings.repeats = 4 if repeats else 0, False
        how_often = (
            f"failed in {repeats} of {_RERUNS + 1} reruns" if repeats else f"did not fail again in {_RERUNS + 1} reruns"
        )
        self.findings.notes.append(f"the first failing example {how_often}: suspect a race or hidden state")
        return False

    def _fails_alike(self, example: Example) -> bool:
        outcome = self._run(example, focus_of(self.steps[-1]), is_hurried=True)
        return isinstance(outcome, Failure) and outcome.is_like(self.steps[-1])

    def _run(self, example: Example, focus: Focus | None = None, **options: Any) -> Outcome:
        if time.monotonic() > self.deadline:
            return Skipped("the time ran out")
        outcome = self.host.run(example, Scope(focus, self.steps[-1].part == "forward", **options))
        self.stops += not isinstance(outcome, Example) and outcome.is_fatal
        return outcome

    # Shrinking

    def try_proposal(self, proposal: Proposal) -> Failure | None:
        """One of Hypothesis's attempts: the last step, if this one fails alike and is no larger."""
        try:
            example, before = proposal.example(), self.steps[-1]
        except Unsatisfiable:
            return None
        if example.size > before.example.size:
            return None
        failure = self._attempt(example.changed(earlier=before.example.earlier), None)
        if failure is None or not failure.is_like(before):
            return None
        if _whole_call(failure.example) != _whole_call(before.example):
            shapes = ", ".join(repr(TensorType.of(array)) for array in example.arrays)
            change = shapes if example.size < before.example.size else "a simpler draw"
            self.steps.append(replace(failure, change=f"Hypothesis: {change}"))
        return self.steps[-1]

    def _attempt(self, example: Example, focus: Focus | None) -> Failure | None:
        self.attempts += 1
        if (
            time.monotonic() > self.deadline
            or self.attempts > _ATTEMPTS
            or self._work() > self.work_before + min(_WORK * max(self.steps[0].example.size, LARGE), _MOST_WORK)
            or self.stops >= _MOST_STOPS.get(self.steps[-1].kind, _MOST_STOPS["hang"])
        ):
            raise BudgetSpent
        for _ in range(self.tries):
            if isinstance(
                outcome := self._run(example, focus, is_hurried=self.is_hurried, trusts_forward=self.is_hurried),
                Failure,
            ):
                return outcome
        return None

    def finish(self) -> Findings:
        try:
            self._shrink()
            if self._drop_unconfirmed():
                self.is_hurried = False
                self._shrink()
            if self.tries == 1:
                self._explain()
        except KeyboardInterrupt:
            raise Interrupted(self.findings) from None
        return self.findings

    def _shrink(self) -> None:
        if self.tries and not self.steps[-1].example.domain.opaque:
            try:
                Shrinker(self.steps, self._attempt).run()
            except BudgetSpent:
                self.findings.notes.append("shrinking stopped at its budget: a smaller example may exist")

    def _drop_unconfirmed(self) -> bool:
        """Takes back the last steps, if they only failed for having been judged in a hurry."""
        count = len(self.steps)
        while len(self.steps) > 1 and self.tries == 1 and (last := self.steps[-1]).kind in ("value", "nonfinite"):
            outcome = self.host.run(last.example, Scope(focus_of(last), last.part == "forward"))
            if isinstance(outcome, Failure):
                self.steps[-1] = replace(outcome, change=last.change) if outcome.is_like(last) else last
                break
            self.steps.pop()
        return len(self.steps) < count

    # Explaining

    def _explain(self) -> None:
        self._name_a_precision()
        self._look_for_hidden_state()
        self.stops = 0
        self.findings.triggers = Explainer(self.steps[-1], self._passes).triggers()
        self.steps[:] = [
            diagnose.with_every_slope(self._measure, step)
            if step.example.size <= 64 or step is self.steps[-1]
            else step
            for step in self.steps
        ]
        self.findings.pattern = diagnose.error_pattern(self._measure, self.steps)

    def _name_a_precision(self) -> None:
        """The finest one under which both the first failing example and the smallest pass."""
        steps = {id(each): each for each in (self.steps[-1], self.steps[0])}.values()
        for name in [] if self.host.case.tolerance.is_given else diagnose.likely_precisions(self.steps):
            if all(self._passes_in(name, step.example) for step in steps):
                self.findings.notes.append(
                    f"{name} arithmetic would explain this error; if it is used on purpose, say precision={name!r}"
                )
                return

    def _passes_in(self, precision: str, example: Example) -> bool:
        outcome = self._run(example, precision=precision, is_hurried=True)
        if isinstance(outcome, Failure) and outcome.severity < PLAINLY_WRONG:
            outcome = self._run(example, precision=precision)
        return isinstance(outcome, Example)

    def _look_for_hidden_state(self) -> None:
        """State left by a larger call may outlast the whole search. A replay in a new process needs that call."""
        last = self.steps[-1]
        is_wrong_value = last.part == "forward" and last.kind in ("value", "nonfinite")
        if last.example.earlier or not is_wrong_value or last.example.size >= LARGE:
            return
        grown = {
            name: cycled(size, size + 8)
            for name in free_sizes(last.example)
            if (size := last.example.domain.sizes[name]) < 64
        }
        larger = None if last.example.domain.opaque else resized(last.example, grown)
        for earlier in filter(None, [larger and with_other_values(larger), *self.recent]):
            outcome = self._run(
                last.example.changed(earlier=earlier.changed(earlier=None, upstream=None)), is_hurried=True
            )
            if isinstance(outcome, Failure) and outcome.is_like(last) and _differs_materially(outcome, last):
                message = f"{outcome.message}; the result depends on the call before"
                self.steps.append(replace(outcome, message=message, change="the call before was added"))
                return
        if any(step.example.earlier for step in self.steps):
            self.findings.notes.append(
                "an earlier step depended on the call before it: suspect state kept between calls"
            )

    def _passes(self, example: Example) -> Example | None:
        if self.stops >= _MOST_STOPS.get(self.steps[-1].kind, _MOST_STOPS["hang"]) // 2:
            return None
        return outcome if isinstance(outcome := self._run(example, is_hurried=True), Example) else None

    def _measure(self, example: Example, position: int) -> diagnose.Measured | None:
        with contextlib.suppress(Stopped):
            if time.monotonic() < self.deadline and example.size <= RESIDENT:
                return self.host.call(_measure, example, position)
        return None


def _measure(host: LocalHost, example: Example, position: int) -> diagnose.Measured | None:
    try:
        judge = host.evaluator.judge_at(example)
    except Fault:
        return None
    if judge is None or (got := judge.claim.gradients[position]) is None:
        return None
    judge.claim.is_hurried = True
    return (measured := judge.every_entry(position)) and (widened(got), *measured)


def _differs_materially(first: Failure, second: Failure) -> bool:
    assert first.got is not None
    assert second.got is not None
    assert second.expected is not None
    moved = distance(first.got, second.got)
    return bool(np.any((moved > 0) & (moved >= distance(second.got, second.expected) / 4) & second.wrong))


def _whole_call(example: Example) -> object:
    return repr(example), fingerprint([example.arrays, example.upstream])
