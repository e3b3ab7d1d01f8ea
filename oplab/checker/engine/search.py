"""One case from start to finish: look for a failure, and reduce it."""

from __future__ import annotations

import contextlib
import itertools
import time
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import replace
from typing import Any

from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.local import Host, LocalHost
from oplab.checker.engine.progress import Progress
from oplab.checker.engine.reduction import BudgetSpent, Findings, Reduction
from oplab.checker.engine.remote import WorkerHost
from oplab.checker.engine.scan import DIRECTED, Scan
from oplab.checker.engine.scope import Scope
from oplab.checker.generate.directed import requested_sizes
from oplab.checker.generate.sources import Source
from oplab.checker.model.case import Drawn, Effort, Varied
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Failure, Outcome, Skipped
from oplab.checker.model.settings import Saved
from oplab.errors import DefinitionError
from oplab.workers.clock import Status
from oplab.workers.process import Interrupted, Stopped
from oplab.workers.refusals import Unsendable

_NOT_FOUND = {"AttributeError", "DefinitionError", "ImportError", "KeyError", "ModuleNotFoundError", "NameError"}
"""What code raises if it looks up something that was registered only in the caller's process."""


class Search:
    def __init__(self, host: Host, effort: Effort, most_failures: int = 1) -> None:
        self.host, self.effort = host, effort
        self.source = Source(host.case, effort.seed)
        self.scan = Scan(host, self.source, effort, most_failures)
        self.notes: list[str] = []
        self._progress = Progress(host.case.name, self.scan.examples)
        self._is_shrinking = False

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """Starts the clock once the worker is up, and shows progress."""
        if self.effort.seconds is not None:
            if self.scan.executor is None:
                with contextlib.suppress(Stopped):  # The scan meets it again.
                    self.host.call(id)
            self.scan.deadline = time.monotonic() + self.effort.seconds
        self.host.on_wait = self._show_progress
        try:
            yield
        finally:
            self.host.on_wait = None
            self._progress.close()

    def _show_progress(self, status: Status) -> None:
        if self._is_shrinking:
            self._progress.show(self.scan.coverage.examples, f"failed; shrinking, now {status.size} elements")
        else:
            self._progress.show(self.scan.coverage.examples + max(status.example - self.scan.drawn, 0))

    def run(self, saved: Iterable[Saved] = ()) -> Findings:
        """Tries the `saved` examples, and then new ones until one fails. Ctrl-C gives what was found so far."""
        try:
            with self.running():
                for each in saved:
                    outcome = self.retry(each.example)
                    each.tried(outcome.reason if isinstance(outcome, Skipped) else None)
                    if isinstance(failure := outcome, Failure):
                        drawn = "; if your strategy can no longer draw it, delete the file"
                        caution = drawn if isinstance(self.host.case.inputs, Drawn) else ""
                        self.notes.append(
                            f"this example was saved by an earlier run, not drawn from this seed{caution}"
                        )
                        return self.reduce(None, [replace(failure, change="saved by an earlier run")])
                with contextlib.closing(self.scan.batches()) as batches:
                    number, *steps = next((each for batch in batches for each in batch), (None,))
                return self.reduce(number, steps) if steps else self.without_failure()
        except KeyboardInterrupt:
            return self.completed(Findings(interrupted=True))

    def retry(self, example: Example) -> Outcome:
        """Runs an example of an earlier run, if it is still a valid input."""
        example = example.changed(is_variation=isinstance(self.host.case.inputs, Varied))
        if not self.source.admits(example):
            return Skipped("it is not among the inputs that the check describes")
        outcome = self.host.run(example)
        if isinstance(outcome, Skipped) and (outcome.is_fatal or outcome.is_obstructed):
            self.scan.coverage.obstacles[outcome.reason] += 1
        return outcome

    def without_failure(self) -> Findings:
        coverage = self.scan.coverage
        if (
            not (
                coverage.examples
                or coverage.spoiled
                or coverage.obstacles
                or self.scan.stops
                or self.scan.is_out_of_time
            )
            and self._may_run_here
        ):
            with self.source.drawing(1) as proposals:
                first = [given] if (given := self.source.given()) else list(itertools.islice(proposals, 1))
            here = LocalHost(self.host.case)
            if any(here.call(_runs, proposal) for proposal in first):
                reason = next(iter(coverage.refusals or coverage.outside), "").strip().partition("\n")[0]
                raise Unsendable(f"no example ran there, as {reason}")
        if not coverage.examples and coverage.refusals:
            raise DefinitionError(
                f"{self.host.case.name} could not be compiled or called for any input, so nothing was checked; "
                "fix it, or describe the dtypes, ranks and layouts that it takes. The first refusal was:\n"
                + next(iter(coverage.refusals))
            )
        if self.scan.is_out_of_time and coverage.examples < self.scan.examples:
            self.notes.append(f"stopped at the time budget of {self.effort.seconds:g} s")
        unrun = [size for size in requested_sizes(self.source.spaces) if size not in coverage.listed_sizes]
        return self.completed(Findings(unrun=unrun))

    def completed(self, findings: Findings) -> Findings:
        notes = list(dict.fromkeys([*self.host.notes, *self.notes, *findings.notes]))
        if findings.interrupted:
            notes.append("interrupted" + (": a smaller example may exist" if findings.steps else ""))
        return replace(
            findings,
            coverage=self.scan.coverage,
            given=self.scan.given,
            wanted=self.scan.examples,
            stops=self.scan.stops,
            notes=notes,
        )

    @property
    def _may_run_here(self) -> bool:
        """Code that only raised in the worker is safe to run here, to see whether it is the worker that it lacks."""
        return isinstance(self.host, WorkerHost) and self.effort.isolate is None

    def reduce(self, number: int | None, steps: list[Failure]) -> Findings:
        """`steps` holds the failure, which nothing else should, as it may be large. `number` is its proposal's."""
        # A failure found at the last moment still deserves some shrinking.
        seconds = self.scan.deadline + (self.effort.seconds or 0) / 10 - time.monotonic()
        self._is_shrinking = True
        try:
            findings = None
            if isinstance(self.host, WorkerHost) and not steps[0].is_fatal:
                with contextlib.suppress(Stopped):
                    self.host.call(_begin, steps, seconds)
                    findings = self._reduce(lambda *call: self.host.call(_continue, *call), number, steps)
            if findings is None:
                del steps[1:]
                reduction = Reduction(self.host, steps, seconds)
                findings = self._reduce(lambda method, *arguments: method(reduction, *arguments), number, steps)
        except KeyboardInterrupt as interruption:
            so_far = interruption.args[0] if isinstance(interruption, Interrupted) else None
            findings = replace(so_far if isinstance(so_far, Findings) else Findings(steps=steps), interrupted=True)
        finally:
            self._is_shrinking = False
        self._require_same_here(findings)
        return self.completed(findings)

    def _reduce(self, do: Callable[..., Any], number: int | None, steps: list[Failure]) -> Findings:
        """`do(method, *arguments)` calls the reduction, wherever it is. `steps` keeps what Hypothesis reaches."""
        most = self.source.shrink_attempts if steps[0].example.domain.opaque or not steps[0].is_fatal else 0
        if do(Reduction.confirm) and number not in (None, DIRECTED) and most:
            assert number is not None
            # Hypothesis shrinks only what it has just drawn, so it is led to the failure again.
            with self.source.drawing(self.scan.examples) as drawing, contextlib.suppress(BudgetSpent):
                proposals = itertools.islice(drawing, number, number + 6 * most)
                fails: dict[Hashable, bool] = {}
                for proposal in proposals:
                    if (key := proposal.key) not in fails:
                        if len(fails) > most:
                            break
                        step = do(Reduction.try_proposal, proposal) if fails else steps[0]
                        steps += [step] if step and step is not steps[-1] else []
                        fails[key] = step is not None
                    if fails[key]:
                        drawing.fail()
        return do(Reduction.finish)

    def _require_same_here(self, findings: Findings) -> None:
        last = findings.steps[-1]
        is_suspect = last.error_type in _NOT_FOUND or not (self.scan.coverage.examples or findings.triggers)
        is_plain = findings.repeats and not findings.interrupted and not last.example.earlier
        if last.kind == "raised" and is_suspect and is_plain and self._may_run_here:
            outcome = LocalHost(self.host.case).run(last.example, Scope(forward_only=last.part == "forward"))
            if not (isinstance(outcome, Failure) and outcome.is_like(last)):
                raise Unsendable(f"only there it {last.message}")


def _begin(host: LocalHost, steps: list[Failure], seconds: float) -> None:
    host.kept = Reduction(host, steps, seconds)


def _continue(host: LocalHost, method: Callable[..., Any], *arguments: Any) -> Any:
    return method(host.kept, *arguments)


def _runs(host: LocalHost, proposal: Any) -> bool:
    coverage = Coverage()
    return bool(host.evaluator.try_new(proposal, coverage) or coverage.examples)
