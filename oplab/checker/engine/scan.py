"""Looks for failures. Recipes are drawn here and sent out in batches, to the host or to an executor's workers.

An executor's batches are read back in order, so the findings do not depend on the number of workers.
"""

from __future__ import annotations

import contextlib
import itertools
import math
import time
from collections import deque
from collections.abc import Generator, Iterator
from concurrent.futures import Executor, Future
from dataclasses import replace
from typing import Any

from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.evaluator import TOO_COSTLY
from oplab.checker.engine.local import Host, LocalHost
from oplab.checker.engine.remote import WorkerHost
from oplab.checker.generate.sources import Proposal, Source
from oplab.checker.model.case import Effort
from oplab.checker.model.failure import Failure, OutOfTime, Skipped
from oplab.workers.clock import Status
from oplab.workers.pool import run_in_worker
from oplab.workers.process import Interrupted, Stopped

BATCH = 50
DIRECTED = -1
"""The number of a proposal that was not drawn."""
_IN_FLIGHT = 256
_TRIES = 3
_MOST_REFUSALS = 25
_MOST_STOPS = 3

Batch = list[tuple[int, Proposal]]
Found = tuple[int, Failure]
"""A failure, and the number of the proposal that gave it."""
Tried = tuple[Coverage, list[Found]]


def try_batch(
    host: LocalHost, batch: Batch, coverage: Coverage, most_failures: int, seconds: float, budget: float | None = None
) -> Tried:
    """`seconds` are left, of the `budget`."""
    found: list[Found] = []
    evaluator = host.evaluator
    evaluator.pace.keep_to(time.monotonic() + seconds, budget)
    try:
        for number, proposal in batch:
            evaluator.watch.status.example = number
            if failure := evaluator.try_new(proposal, coverage):
                found.append((number, failure))
            if len(found) == most_failures or (failure and failure.is_fatal) or evaluator.watch.spoiled_by:
                break
    except OutOfTime:
        pass
    except KeyboardInterrupt:
        raise Interrupted((coverage, found)) from None
    finally:
        evaluator.pace.keep_to(math.inf)
    coverage.spoiled += bool(evaluator.watch.spoiled_by)
    return coverage, found


class Scan:
    def __init__(self, host: Host, source: Source, effort: Effort, most_failures: int) -> None:
        """A batch ends at its `most_failures`."""
        self.host, self.source, self.most_failures = host, source, most_failures
        self.examples = min(effort.examples, source.most_examples or effort.examples)
        self.executor = effort.executor if isinstance(host, WorkerHost) else None
        self.deadline, self.budget = math.inf, effort.seconds
        self.given: Coverage | None = None
        """What the given arrays showed, apart from their variations."""
        self.coverage = Coverage()
        self.drawn = self.failed = 0
        self.stops: list[str] = []
        """Why workers were stopped, other than by the kernel on an example."""

    @property
    def is_out_of_time(self) -> bool:
        return time.monotonic() >= self.deadline

    def batches(self) -> Generator[list[Found], None, None]:
        """The failures of each batch, in order. What passed goes into `coverage`."""
        if given := self.source.given():
            for batch, result in self._on_host(iter([(DIRECTED, given)])):
                self.given = None if isinstance(result, Stopped) else result[0]
                yield self._record(batch, result)
            is_slow = self.given is not None and TOO_COSTLY in self.given.outside
            if not (self.given and self.given.examples) and not is_slow:
                return
        with self.source.drawing(self.examples) as proposals:
            numbered = itertools.islice(enumerate(proposals), self.drawn, None)
            # Examples outside the domain are made up for in further rounds, whose size no timing can change.
            while (wanted := self.examples - self.coverage.examples - self.failed) > 0:
                before, this_round = self.drawn, itertools.islice(numbered, wanted)
                tried = self._on_executor(self.executor, this_round) if self.executor else self._on_host(this_round)
                with contextlib.closing(tried):
                    for batch, result in tried:
                        yield self._record(batch, result)
                        never_compiles = not self.coverage.examples and self.coverage.refusals.total() > _MOST_REFUSALS
                        is_spoiled = self.coverage.spoiled >= (_MOST_STOPS if isinstance(self.host, WorkerHost) else 1)
                        is_obstructed = self.coverage.obstacles.total() > _MOST_REFUSALS
                        if (
                            never_compiles
                            or is_spoiled
                            or is_obstructed
                            or self.is_out_of_time
                            or len(self.stops) >= _MOST_STOPS
                        ):
                            return
                if self.drawn == before:
                    break
        for proposal in self.source.directed(self.coverage.listed_sizes):
            for batch, result in self._on_host(iter([(DIRECTED, proposal)])):
                yield self._record(batch, result)
            if self.is_out_of_time or self.stops:
                return

    def _record(self, batch: Batch, result: Tried | Stopped) -> list[Found]:
        if isinstance(result, Stopped):
            found = self._after_stop(batch, result)
        else:
            coverage, found = result
            # A worker whose device has failed could not fetch them.
            found = [(number, replace(each, example=each.example.on_host())) for number, each in found]
            if coverage.examples and isinstance(self.host, WorkerHost):
                coverage.guards.add("a worker process")
            self.coverage.absorb(coverage.as_data())
            self.failed += len(batch) - coverage.examples if found else 0
        self.drawn = max(self.drawn, batch[-1][0] + 1)
        return found

    def _after_stop(self, batch: Batch, stopped: Stopped) -> list[Found]:
        """What the examples before it showed was lost with the worker, so they run again."""
        assert isinstance(self.host, WorkerHost)
        at = next((at for at, (number, _) in enumerate(batch) if number == stopped.example), 0)
        found = [each for tried in self._on_host(iter(batch[:at]), BATCH) for each in self._record(*tried)]
        if len(found) >= self.most_failures or any(failure.is_fatal for _, failure in found):
            return found
        outcome = self.host.outcome_of(stopped, batch[at][1].example().on_host())
        if isinstance(outcome, Skipped) and outcome.is_fatal:
            self.stops.append(outcome.reason)
        elif isinstance(outcome, Failure):
            found.append((batch[at][0], outcome))
            self.failed += 1
        return found

    def _on_host(self, proposals: Iterator[Any], size: int = 1) -> Generator[tuple[Batch, Tried | Stopped], None, None]:
        """Batches start small, as most failures come early. The next is drawn while a worker runs the last."""
        batch = list(itertools.islice(proposals, size))
        while batch:
            seconds = self.deadline - time.monotonic()
            self.host.start(try_batch, batch, self.coverage.continued(), self.most_failures, seconds, self.budget)
            following = list(itertools.islice(proposals, size := min(2 * size, BATCH)))
            try:
                result = self.host.finish()
            except Stopped as stopped:
                result = stopped
            except Interrupted as interruption:
                if so_far := interruption.args[0]:
                    yield batch, so_far
                raise
            yield batch, result
            batch = following

    def _on_executor(
        self, executor: Executor, proposals: Iterator[Any]
    ) -> Generator[tuple[Batch, Tried | Stopped], None, None]:
        host = self.host
        assert isinstance(host, WorkerHost)
        pending: deque[tuple[Batch, Future[Any]]] = deque()

        def submit(batch: Batch) -> Future[bytes | Stopped]:
            return executor.submit(
                run_in_worker, host.parcel, host.job(try_batch, batch, Coverage(), self.most_failures, math.inf)
            )

        def result(batch: Batch, future: Future[Any] | None, tries: int = _TRIES) -> bytes | Stopped:
            try:
                return (future or submit(batch)).result()
            except Exception as error:
                if tries > 1:
                    return result(batch, None, tries - 1)
                error.add_note("A batch was lost three times. A campaign with folder= resumes from here.")
                raise

        try:
            while True:
                while len(pending) < _IN_FLIGHT and not (pending and pending[0][1].done()):
                    if not (batch := list(itertools.islice(proposals, BATCH))):
                        break
                    pending.append((batch, submit(batch)))
                if not pending:
                    return
                if host.on_wait:
                    host.on_wait(Status())
                reply = result(*pending[0])
                yield pending.popleft()[0], reply if isinstance(reply, Stopped) else host.result(reply)
        finally:
            for _, future in pending:
                future.cancel()
