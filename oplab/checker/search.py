"""One check from start to finish: look for a failure, make sure of it, shrink it, explain it."""

from __future__ import annotations

import contextlib
import math
import time
from collections import deque
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from oplab.checker.arrangement import layout_name
from oplab.checker.coverage import Coverage
from oplab.checker.example import Example
from oplab.checker.failure import Failure
from oplab.checker.generate.hunt import Hunt
from oplab.checker.generate.sources import Proposal, Source, Unsatisfiable
from oplab.checker.judge.gradients import Focus
from oplab.checker.judge.rounding import LARGE
from oplab.checker.progress import Progress
from oplab.checker.reduce.diagnose import error_pattern, with_every_slope
from oplab.checker.reduce.explain import Explainer, Trigger
from oplab.checker.reduce.parts import parts_of
from oplab.checker.reduce.shrink import Shrinker, focus_of
from oplab.checker.trial import Bench, Outcome, Skipped
from oplab.errors import DefinitionError
from oplab.types import TensorType

_DRAWS_PER_EXAMPLE = 4
_REFUSALS_BEFORE_GIVING_UP = 25
_RERUNS = 8
_SHRINK_ATTEMPTS = 2000
_SHRINK_WORK = 800
"""Shrinking stops once the check has done the work of this many calls on the first failing example."""
_RESTARTS = {"crash": 14, "hang": 6}


class _BudgetSpent(Exception):
    pass


@dataclass
class Findings:
    coverage: Coverage = field(default_factory=Coverage)
    steps: list[Failure] = field(default_factory=list)
    triggers: list[Trigger] = field(default_factory=list)
    pattern: str = ""
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False


class Search:
    def __init__(self, bench: Bench, source: Source, seed: int, examples: int, seconds: float | None) -> None:
        self.bench, self.source, self.seed, self.seconds = bench, source, seed, seconds
        self.examples = min(examples, source.most_examples or examples)
        self.deadline = time.monotonic() + (math.inf if seconds is None else seconds)
        self.findings = Findings()
        self.coverage, self.steps = self.findings.coverage, self.findings.steps
        self.progress = Progress(bench.subject.name, self.examples)
        self.recent: deque[Example] = deque(maxlen=3)
        self.refusals: list[str] = []
        self.tries = 1
        """How often to run a candidate: more than once for a failure that comes and goes."""
        self.attempts = self.restarts = 0
        self.work_before = 0
        """What went into the examples that passed, which does not count against shrinking."""

    def run(self, saved: Iterable[Example] = ()) -> Findings:
        try:
            self._try_saved(saved)
            if not self.steps:
                self._hunt()
            if self.steps and self.tries:
                self._finish()
        except KeyboardInterrupt:
            self.findings.interrupted = True
            self.findings.notes.append("interrupted" + (": a smaller example may exist" if self.steps else ""))
        finally:
            self.progress.close()
        return self.findings

    # Finding

    def _try_saved(self, saved: Iterable[Example]) -> None:
        for example in saved:
            if self.source.admits(example) and isinstance(outcome := self.bench.run(example), Failure):
                self.steps.append(replace(outcome, change="saved by an earlier run"))
                return

    def _hunt(self) -> None:
        with Hunt(self.source.strategy, self.seed, self.examples * _DRAWS_PER_EXAMPLE + 10) as hunt:
            proposals = self._proposals(hunt)
            for proposal in proposals:
                self._try_new(proposal)
                if self.steps or self.coverage.examples >= self.examples or self._is_out_of_time():
                    break
            if not self.steps:
                self._require_a_build(0)
                return
            self._make_sure()
            if self.tries == 1 and self.source.shrink_attempts and self.steps[-1].kind not in _RESTARTS:
                hunt.fail()
                with contextlib.suppress(_BudgetSpent):
                    self._shrink_recipe(hunt, proposals, proposal.key)

    def _proposals(self, hunt: Hunt) -> Iterable[Proposal]:
        for drawn in hunt:
            with contextlib.suppress(Unsatisfiable):
                yield self.source.propose(drawn)

    def _try_new(self, proposal: Proposal) -> None:
        try:
            example = proposal.build()
        except Unsatisfiable:
            return
        self.work_before = self.bench.elements_run
        outcome = self._run_in_some_layout(example)
        if isinstance(outcome, Failure):
            self.steps.append(outcome)
        elif isinstance(outcome, Example):
            self.coverage.record(outcome, proposal.patterns)
            self.recent.append(outcome)
        elif outcome.refused:
            self.refusals.append(outcome.reason)
            self.coverage.refused.add(", ".join(f"{array.dtype} of rank {array.ndim}" for array in example.arrays))
            self._require_a_build(_REFUSALS_BEFORE_GIVING_UP)
        else:
            self.coverage.outside[outcome.reason] += 1
        self.progress.show(self.coverage.examples)

    def _run_in_some_layout(self, example: Example) -> Outcome:
        """A kernel compiled for one layout still gets to see the example."""
        outcome = self.bench.run(example, counts=True)
        if not (isinstance(outcome, Skipped) and outcome.refused):
            return outcome
        refused = outcome.example or example
        for order in "CF":
            plain = refused
            for part in parts_of(refused):
                plain = part.replaced(plain, part.array(plain).copy(order))  # type: ignore[arg-type]
            retried = self.bench.run(plain, counts=True)
            if not (isinstance(retried, Skipped) and retried.refused):
                odd = {layout_name(part.array(refused)) for part in parts_of(refused)} - {order, "offset"}
                self.coverage.refused |= {f"layout {name}" for name in (odd - {"C"} or odd)}
                return retried
        return outcome

    def _require_a_build(self, refusals: int) -> None:
        if not self.coverage.examples and len(self.refusals) > refusals:
            raise DefinitionError(
                f"{self.bench.subject.name} could not be compiled or called for any input, so nothing was checked; "
                f"fix it, or describe the dtypes, ranks and layouts that it takes. The first refusal was:\n{self.refusals[0]}"
            )

    def _is_out_of_time(self) -> bool:
        if time.monotonic() < self.deadline:
            return False
        self.findings.notes.append(f"stopped at the time budget of {self.seconds:g} s")
        return True

    def _make_sure(self) -> None:
        """A wrong result seen once is a failure. This finds out what it takes to see it again."""
        first = self.steps[0]
        if first.kind in _RESTARTS or self._fails_alike(first.example):
            return
        for earlier in reversed(self.recent):
            example = first.example.changed(earlier=earlier.changed(earlier=None, upstream=None))
            if all(self._fails_alike(example) for _ in range(3)):
                self.steps[0] = replace(first, example=example)
                return
        repeats = sum(self._fails_alike(first.example) for _ in range(_RERUNS))
        self.tries = 4 if repeats else 0
        how_often = (
            f"failed in {repeats} of {_RERUNS + 1} reruns" if repeats else f"did not fail again in {_RERUNS + 1} reruns"
        )
        self.findings.notes.append(
            f"the first failing example {how_often}: suspect a race, uninitialised memory or hidden state"
        )

    def _fails_alike(self, example: Example) -> bool:
        outcome = self._run_for_failure(example, focus_of(self.steps[-1]))
        return isinstance(outcome, Failure) and outcome.is_like(self.steps[-1])

    def _run_for_failure(self, example: Example, focus: Focus | None) -> Outcome:
        return self.bench.run(example, focus=focus, forward_only=self.steps[-1].part == "forward")

    # Shrinking

    def _shrink_recipe(self, hunt: Hunt, proposals: Iterable[Proposal], first: Hashable) -> None:
        known: dict[Hashable, bool] = {first: True}
        for count, proposal in enumerate(proposals):
            if len(known) > self.source.shrink_attempts or count > 6 * self.source.shrink_attempts:
                return
            if proposal.key not in known:
                known[proposal.key] = self._is_simpler(proposal)
            if known[proposal.key]:
                hunt.fail()

    def _is_simpler(self, proposal: Proposal) -> bool:
        try:
            example = proposal.build()
        except Unsatisfiable:
            return False
        before = self.steps[-1]
        failure = (
            self._attempt(example.changed(earlier=before.example.earlier), None)
            if example.size <= before.example.size
            else None
        )
        if failure is None or not failure.is_like(before):
            return False
        if not _same_call(failure.example, before.example):
            shapes = ", ".join(repr(TensorType.of(array)) for array in example.arrays)
            self.steps.append(
                replace(
                    failure,
                    change=f"Hypothesis: {shapes}"
                    if example.size < before.example.size
                    else "Hypothesis: a simpler draw",
                )
            )
        return True

    def _attempt(self, example: Example, focus: Focus | None) -> Failure | None:
        self.attempts += 1
        work = _SHRINK_WORK * max(self.steps[0].example.size, LARGE)
        restarts = _RESTARTS.get(self.steps[-1].kind, _RESTARTS["crash"])
        # A failure found at the last moment still deserves some shrinking.
        late = time.monotonic() > self.deadline + (self.seconds or 0) / 4
        if (
            late
            or self.attempts > _SHRINK_ATTEMPTS
            or self.bench.elements_run > self.work_before + work
            or self.restarts >= restarts
        ):
            raise _BudgetSpent
        self.progress.show(self.coverage.examples, f"failed; shrinking, now {self.steps[-1].example.size} elements")
        for _ in range(self.tries):
            if isinstance(outcome := self._run_for_failure(example, focus), Failure):
                self.restarts += outcome.kind in _RESTARTS
                return outcome
        return None

    def _finish(self) -> None:
        if not self.steps[-1].example.domain.opaque:
            try:
                Shrinker(self.steps, self._attempt).run()
            except _BudgetSpent:
                self.findings.notes.append("shrinking stopped at its budget: a smaller example may exist")
        self.progress.show(self.coverage.examples, "failed; looking for the cause")
        if self.tries == 1:
            self.findings.triggers = Explainer(self.steps[-1], self._passes).triggers()
            self.steps[:] = [
                with_every_slope(self.bench, step) if step.example.size <= 64 or step is self.steps[-1] else step
                for step in self.steps
            ]
            self.findings.pattern = error_pattern(self.bench, self.steps)

    def _passes(self, example: Example) -> Example | None:
        outcome = self._run_for_failure(example, None)
        return outcome if isinstance(outcome, Example) else None


def _same_call(first: Example, second: Example) -> bool:
    def fingerprint(example: Example) -> object:
        arrays = [array for array in (*example.arrays, *(example.upstream or ())) if array is not None]
        return repr(example), [(array.tobytes(), array.strides) for array in arrays]

    return fingerprint(first) == fingerprint(second)
