"""A case that is loaded in this process. A job is a function of one of these."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

from oplab.checker.engine.evaluator import Evaluator
from oplab.checker.engine.scope import WHOLE, Scope
from oplab.checker.execute.watch import Watch, quietly
from oplab.checker.model.case import Case
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Outcome
from oplab.workers.clock import Clock, Status

T = TypeVar("T")


class Host(Protocol):
    """Where a case's code runs: here, or in a worker."""

    case: Case
    notes: list[str]
    on_wait: Callable[[Status], None] | None
    """Called now and then while a job runs."""

    def start(self, job: Callable[..., Any], *arguments: Any) -> None:
        """`job(local_host, *arguments)` may run while the caller does something else."""

    def finish(self) -> Any:
        """The job's result. Raises `Stopped` if its process crashed or hung."""

    def call(self, job: Callable[..., T], *arguments: Any) -> T:
        self.start(job, *arguments)
        return self.finish()

    def run(self, example: Example, scope: Scope = WHOLE) -> Outcome:
        """Judges one example."""
        return self.call_on(example, _run, scope)

    def call_on(self, example: Example, job: Callable[..., T], *arguments: Any) -> T | Outcome:
        """For a job that takes an example first. A crash or a hang is an outcome like any other."""
        return self.call(job, example, *arguments)

    def close(self) -> None:
        """Gives up its process, if it has one. A later job gets another."""
        return


class LocalHost(Host):
    def __init__(self, case: Case, clock: Clock | None = None) -> None:
        self.case, self.notes, self.on_wait = case, [], None
        self.evaluator = Evaluator(case, Watch(clock, self._waiting))
        self.kept: Any = None
        """What one job leaves for the next."""

    def _waiting(self) -> None:
        if self.on_wait:
            self.on_wait(self.evaluator.watch.status)

    def start(self, job: Callable[..., Any], *arguments: Any) -> None:
        self._job = job, arguments

    def finish(self) -> Any:
        job, arguments = vars(self).pop("_job")
        with quietly():
            return job(self, *arguments)


def _run(host: LocalHost, example: Example, scope: Scope) -> Outcome:
    return host.evaluator.run(example, scope)
