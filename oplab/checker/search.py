"""One check from start to finish: look for a failure, make sure of it, shrink it, explain it."""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from oplab.checker.coverage import Coverage
from oplab.checker.example import Example
from oplab.checker.failure import Failure
from oplab.checker.generate.hunt import Hunt
from oplab.checker.generate.sources import Drawn, Proposal, Source, Unsatisfiable
from oplab.checker.judge.gradients import Focus
from oplab.checker.judge.rounding import LARGE, distance
from oplab.checker.progress import Progress
from oplab.checker.reduce.diagnose import error_pattern, with_every_slope
from oplab.checker.reduce.explain import Explainer, Trigger
from oplab.checker.reduce.resizing import cycled, free_sizes, resized
from oplab.checker.reduce.shrink import Shrinker, focus_of
from oplab.checker.run.decoy import decoy_for
from oplab.checker.trial import Bench, Outcome
from oplab.errors import DefinitionError
from oplab.types import TensorType

_DRAWS_PER_EXAMPLE = 4
_REFUSALS_BEFORE_GIVING_UP = 25
_RERUNS = 8
_SHRINK_ATTEMPTS = 2000
_SHRINK_WORK = 800
"""Shrinking stops once the check has done the work of this many calls on the first failing example."""
_RESTARTS = {"crash": 14, "hang": 6}

Found = tuple[int, Failure]
"""A failure, and the number of the proposal that gave it."""


class _BudgetSpent(Exception):
    pass


@dataclass
class Findings:
    coverage: Coverage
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
        self.findings = Findings(bench.coverage)
        self.coverage, self.steps = self.findings.coverage, self.findings.steps
        self.progress = Progress(bench.subject.name, self.examples)
        self.tries = 1
        """How often to run a candidate: more than once for a failure that comes and goes."""
        self.attempts = self.restarts = 0
        self.work_before = 0
        """What went into the examples that passed, which does not count against shrinking."""

    def run(
        self, saved: Iterable[Example] = (), elsewhere: Iterator[Found] | None = None, found: Found | None = None
    ) -> Found | None:
        """Examples are tried here, unless they run `elsewhere`: then the first failure there is returned, not shrunk.

        With such a failure as `found`, the search takes up from it.
        """
        try:
            self._try_saved(saved)
            if not self.steps and elsewhere is not None:
                if first := next(elsewhere, None):
                    return first
                self.require_a_build()
            elif not self.steps:
                self._hunt(found)
            if self.steps and self.tries:
                self._finish()
        except KeyboardInterrupt:
            self.findings.interrupted = True
            self.findings.notes.append("interrupted" + (": a smaller example may exist" if self.steps else ""))
        return None

    # Finding

    def _try_saved(self, saved: Iterable[Example]) -> None:
        for example in saved:
            if self.source.admits(example) and isinstance(outcome := self.bench.run(example), Failure):
                self.steps.append(replace(outcome, change="saved by an earlier run"))
                caution = (
                    "; if your strategy can no longer draw it, delete the file"
                    if isinstance(self.source, Drawn)
                    else ""
                )
                self.findings.notes.append(
                    f"this example was saved by an earlier run, not drawn from this seed{caution}"
                )
                return

    @contextlib.contextmanager
    def proposals(self) -> Iterator[tuple[Hunt, Iterator[Proposal]]]:
        def valid(hunt: Hunt) -> Iterator[Proposal]:
            for drawn in hunt:
                with contextlib.suppress(Unsatisfiable):
                    yield self.source.propose(drawn)

        with Hunt(self.source.strategy, self.seed, self.examples * _DRAWS_PER_EXAMPLE + 10) as hunt:
            yield hunt, valid(hunt)

    def _hunt(self, found: Found | None) -> None:
        with self.proposals() as (hunt, proposals):
            # Hypothesis shrinks only what it has drawn itself, so it is led to a known failure again.
            for proposal in itertools.islice(proposals, found[0] if found else 0, None):
                self.work_before = self.bench.elements_run
                if failure := found[1] if found else self.bench.try_new(proposal):
                    self.steps.append(failure)
                    break
                self.progress.show(self.coverage.examples)
                self.require_a_build(_REFUSALS_BEFORE_GIVING_UP)
                if self.coverage.examples >= self.examples or self.is_out_of_time():
                    break
            if not self.steps:
                self.require_a_build()
                return
            self._make_sure()
            if self.tries == 1 and self.source.shrink_attempts and self.steps[-1].kind not in _RESTARTS:
                hunt.fail()
                with contextlib.suppress(_BudgetSpent):
                    self._shrink_recipe(hunt, proposals, proposal.key)

    def require_a_build(self, patience: int = 0) -> None:
        if not self.coverage.examples and self.coverage.refusals.total() > patience:
            raise DefinitionError(
                f"{self.bench.subject.name} could not be compiled or called for any input, so nothing was checked; "
                "fix it, or describe the dtypes, ranks and layouts that it takes. The first refusal was:\n"
                + next(iter(self.coverage.refusals))
            )

    def is_out_of_time(self) -> bool:
        if time.monotonic() < self.deadline:
            return False
        self.findings.notes.append(f"stopped at the time budget of {self.seconds:g} s")
        return True

    def _make_sure(self) -> None:
        """A wrong result seen once is a failure. This finds out what it takes to see it again."""
        first = self.steps[0]
        if first.kind in _RESTARTS or self._fails_alike(first.example):
            return
        for earlier in reversed(self.bench.recent):
            example = first.example.changed(earlier=earlier.changed(earlier=None, upstream=None))
            if all(self._fails_alike(example) for _ in range(3)):
                self.steps[0] = replace(first, example=example)
                return
        repeats = sum(self._fails_alike(first.example) for _ in range(_RERUNS))
        self.tries = 4 if repeats else 0
        how_often = (
            f"failed in {repeats} of {_RERUNS + 1} reruns" if repeats else f"did not fail again in {_RERUNS + 1} reruns"
        )
        self.findings.notes.append(f"the first failing example {how_often}: suspect a race or hidden state")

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
            self._look_for_hidden_state()
            self.findings.triggers = Explainer(self.steps[-1], self._passes).triggers()
            self.steps[:] = [
                with_every_slope(self.bench, step) if step.example.size <= 64 or step is self.steps[-1] else step
                for step in self.steps
            ]
            self.findings.pattern = error_pattern(self.bench, self.steps)

    def _look_for_hidden_state(self) -> None:
        """State left by a larger call may outlast the whole search. A replay in a new process needs that call."""
        last = self.steps[-1]
        if (
            last.example.earlier
            or last.part != "forward"
            or last.kind not in ("value", "nonfinite")
            or last.example.size >= LARGE
        ):
            return
        grown = {
            name: cycled(size, size + 8)
            for name in free_sizes(last.example)
            if (size := last.example.domain.sizes[name]) < 64
        }
        larger = None if last.example.domain.opaque else resized(last.example, grown)
        for earlier in filter(None, [larger and decoy_for(larger), *self.bench.recent]):
            outcome = self._run_for_failure(
                last.example.changed(earlier=earlier.changed(earlier=None, upstream=None)), None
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
        outcome = self._run_for_failure(example, None)
        return outcome if isinstance(outcome, Example) else None


def _differs_materially(first: Failure, second: Failure) -> bool:
    assert first.got is not None
    assert second.got is not None
    assert second.expected is not None
    moved = distance(first.got, second.got)
    return bool(np.any((moved > 0) & (moved >= distance(second.got, second.expected) / 4) & second.wrong))


def _same_call(first: Example, second: Example) -> bool:
    def fingerprint(example: Example) -> object:
        arrays = [array for array in (*example.arrays, *(example.upstream or ())) if array is not None]
        return repr(example), [(array.tobytes(), array.strides) for array in arrays]

    return fingerprint(first) == fingerprint(second)
