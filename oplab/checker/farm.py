"""Runs a search's examples in batches on a `concurrent.futures.Executor`.

Recipes are drawn here and batches are read back in order, so the findings do not depend on the number of workers.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
import pickle
import threading
import warnings
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor, Future
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.generate.sources import Proposal
from oplab.checker.run.isolation import IsolatedRunner, dumps, portable
from oplab.checker.run.runner import Runner
from oplab.checker.search import Found, Search
from oplab.checker.subject import Subject
from oplab.checker.trial import Bench
from oplab.errors import DefinitionError, OplabError

BATCH = 50
_IN_FLIGHT = 256
_TRIES = 3
_FAILURES_PER_BATCH = 6


@functools.lru_cache(maxsize=4)
def _unpickled(subject: bytes, thread: int) -> Subject:
    """Kept between batches, so that a worker compiles a kernel once."""
    return pickle.loads(subject)


def run_batch(subject: bytes, proposals: bytes, timeout: float | None) -> bytes:
    """What a worker does. With a `timeout` the kernel runs isolated."""
    loaded = _unpickled(subject, threading.get_ident())
    found: list[Found] = []
    with contextlib.closing(Runner(loaded) if timeout is None else IsolatedRunner(loaded, timeout)) as runner:
        bench = Bench(loaded, runner)
        with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
            for number, proposal in pickle.loads(proposals):
                if number >= BATCH:
                    bench.measure_sparingly()
                if failure := bench.try_new(proposal):
                    found.append((number, portable(failure)))
                if len(found) == _FAILURES_PER_BATCH or (failure and failure.is_fatal):
                    break
    return dumps((bench.coverage.as_data(), found))


@dataclass
class _Batch:
    proposals: bytes
    last: int
    future: Future[bytes] | None = None


class Farm:
    def __init__(self, executor: Callable[[], Executor], search: Search, isolate: bool, timeout: float) -> None:
        """`executor` is asked for again after a failure, which lets a pool of our own be replaced."""
        self.executor, self.search, self.isolate, self.timeout = executor, search, isolate, timeout
        self.drawn = self.failed = 0
        try:
            self.subject = dumps(search.bench.subject)
        except Exception as error:
            raise DefinitionError(
                f"{search.bench.subject.name} cannot be sent to a worker ({error}); define it in a module"
            ) from error

    def batches(self) -> Generator[Sequence[Found], None, None]:
        """The failures of each batch, in order. What passed goes into the search's coverage."""
        search = self.search
        pending: deque[_Batch] = deque()
        with search.proposals() as (_, proposals):
            numbered = itertools.islice(enumerate(proposals), self.drawn, None)
            try:
                # Examples outside the domain are made up for in further rounds, whose size no timing can change.
                while (wanted := search.examples - search.coverage.examples - self.failed) > 0:
                    this_round = itertools.islice(numbered, wanted)
                    before = self.drawn
                    while True:
                        self._top_up(pending, this_round)
                        if not pending:
                            break
                        yield self._collect(pending.popleft())
                        if search.is_out_of_time():
                            return
                    if self.drawn == before:
                        return
            finally:
                for batch in pending:
                    if batch.future:
                        batch.future.cancel()

    def _top_up(self, pending: deque[_Batch], proposals: Iterator[tuple[int, Proposal]]) -> None:
        while len(pending) < _IN_FLIGHT and not (pending and pending[0].future and pending[0].future.done()):
            if not (some := list(itertools.islice(proposals, BATCH))):
                return
            pending.append(batch := _Batch(dumps(some), some[-1][0]))
            with contextlib.suppress(BrokenExecutor):
                self._submit(batch, self.isolate)

    def _submit(self, batch: _Batch, isolate: bool) -> Future[bytes]:
        batch.future = self.executor().submit(
            run_batch, self.subject, batch.proposals, self.timeout if isolate else None
        )
        return batch.future

    def _collect(self, batch: _Batch) -> Sequence[Found]:
        coverage, found = pickle.loads(self._result(batch))
        self.search.coverage.absorb(coverage)
        self.drawn, self.failed = batch.last + 1, self.failed + (BATCH - coverage["examples"] if found else 0)
        self.search.progress.show(self.search.coverage.examples)
        return found

    def _result(self, batch: _Batch) -> Any:
        """A lost batch is run again. The last try is isolated, in case it is the kernel that kills its worker."""
        for remaining in reversed(range(_TRIES)):
            try:
                return (batch.future or self._submit(batch, self.isolate or not remaining)).result()
            except OplabError:
                raise
            except Exception as error:
                if not remaining:
                    error.add_note("A batch was lost three times. A campaign with folder= resumes from here.")
                    raise
                batch.future = None
