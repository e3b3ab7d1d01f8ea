"""A case that is loaded in a worker, so that a crash or a hang is an outcome like any other."""

from __future__ import annotations

import contextlib
import itertools
import traceback
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, TypeVar

from oplab.checker.engine.local import Host, LocalHost
from oplab.checker.engine.scope import Scope
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.variants import with_other_values
from oplab.checker.model.case import Case, Effort
from oplab.checker.model.example import Example
from oplab.checker.model.failure import OWN_FILES, Failure, Fault, NotTried, Outcome, Skipped
from oplab.errors import DefinitionError
from oplab.workers.parcel import Packing
from oplab.workers.pool import CHECKS, Pool
from oplab.workers.process import Interrupted, Stopped, Worker
from oplab.workers.refusals import Unsendable

T = TypeVar("T")
_AFTER_A_HANG = 1.0, 20
"""Then a call gets a second, or that many times the slowest so far. Shrinking would otherwise be all waiting."""
_WHO: dict[int, str] = {
    Stage.NONE: "the worker process",
    Stage.REFERENCE: "the reference",
    Stage.PROBE: "on values beside an example, where it was called to measure a slope, the kernel",
}


def on_a_host(case: Case, effort: Effort, work: Callable[[Host], T], pool: Pool = CHECKS) -> T:
    """Does `work` with the case in a worker. If it turns out that it cannot run there, does it all again here."""
    why = "isolate=False was given" if effort.executor else ""
    if effort.isolate is not False:
        try:
            with contextlib.closing(WorkerHost(case, effort.timeout, pool)) as remote:
                return work(remote)
        except Unsendable as error:
            why = f"it cannot run in a worker: {error}"
        if effort.isolate or effort.timeout is not None:
            option = "isolate=True" if effort.isolate else "timeout="
            raise DefinitionError(
                f"{case.name}: {option} needs a worker, but {why}. "
                "Create such things inside the function, or in a module that you import; or leave that argument out"
            )
    host = LocalHost(case)
    if why:
        host.notes.append(f"it ran in this process, where a crash or a hang cannot be caught, as {why}")
    return work(host)


class WorkerHost(Host):
    def __init__(self, case: Case, timeout: float | None, pool: Pool) -> None:
        packing = Packing(partial(LocalHost, case))
        self.parcel, self.shared = packing.pack()
        self.case, self.timeout, self.pool, self.on_wait = case, timeout, pool, None
        self.notes = [
            f"{name} cannot be pickled, so the worker made its own from the file" for name in packing.imported
        ]
        self.variant_first = True
        self.slowest = 0.0
        self._worker: Worker | None = None

    def job(self, function: Callable[..., Any], *arguments: Any) -> bytes:
        return self.shared.dumps((_job, (self.timeout, self.variant_first, function, *arguments)))

    def result(self, reply: bytes) -> Any:
        value, error = self.shared.loads(reply)
        if error is not None:
            raise error
        return value

    def start(self, job: Callable[..., Any], *arguments: Any) -> None:
        self._worker = self._worker or self.pool.take()
        self._worker.send(self.parcel, self.job(job, *arguments))

    def finish(self) -> Any:
        assert self._worker
        try:
            reply = self._worker.receive(self.on_wait)
        except Interrupted as interruption:
            raise Interrupted(interruption.args[0] and self.result(interruption.args[0])) from None
        finally:
            self.slowest = max(self.slowest, self._worker.status.slowest)
        return self.result(reply)

    def close(self) -> None:
        if worker := self._worker:
            self._worker = None
            worker.abandon()
            self.pool.give_back(worker)

    def call_on(self, example: Example, job: Callable[..., T], *arguments: Any) -> T | Outcome:
        try:
            return self.call(job, example, *arguments)
        except Stopped as stopped:
            return self.outcome_of(stopped, example)

    def outcome_of(self, stopped: Stopped, example: Example) -> Outcome:
        """What it says of the kernel, that the worker was stopped on this example."""
        if "SIGKILL" in stopped.message:  # That comes from outside, unless the example does it again.
            try:
                return self.call(_run, example)
            except Stopped as again:
                stopped = again
        inner = list(itertools.takewhile(lambda frame: not frame[0].startswith(OWN_FILES), reversed(stopped.stack)))[
            ::-1
        ]
        stack = "".join(["Stack (most recent call last):\n", *traceback.format_list(inner)]) if inner else ""
        if stopped.stage in _WHO:
            reason = f"{_WHO[stopped.stage]} {stopped.message}, on {example!r}\n{stack}"
            return Skipped(reason.rstrip(), is_fatal=True)
        if stopped.kind == "hang":
            self.timeout = min(stopped.limit, max(_AFTER_A_HANG[0], _AFTER_A_HANG[1] * self.slowest))
        if stopped.stage == Stage.VARIANT:
            self.variant_first = False
            outcome, variant = self.run(example), with_other_values(example)
            if isinstance(outcome, Failure):
                is_same = outcome.kind == stopped.kind and outcome.part == "forward"
                return replace(outcome, message=stopped.message) if is_same else outcome
            if any(role.guessed for role in example.roles) or isinstance(
                self.run(variant, Scope(forward_only=True)), Skipped
            ):
                self.notes.append(
                    f"on values that may not be valid it {stopped.message}, so stale state was not looked for"
                )
                return outcome
            example = variant
        if stopped.stage == Stage.BACKWARD:
            with contextlib.suppress(Stopped):
                example = self.call(_with_upstream, example)
        part = "backward" if stopped.stage == Stage.BACKWARD else "forward"
        return Failure(example, part, stopped.kind, stopped.message, traceback=stack)


def _job(host: LocalHost, timeout: float | None, variant_first: bool, job: Callable[..., T], *arguments: Any) -> T:
    host.evaluator.watch.timeout, host.evaluator.variant_first = timeout, variant_first
    return host.call(job, *arguments)


def _with_upstream(host: LocalHost, example: Example) -> Example:
    """The upstream gradient is made from the outputs, and was lost with the worker."""
    trial = host.evaluator.trial(example)
    with contextlib.suppress(Fault, NotTried):
        trial.run_reference()
        trial.call_forward()
        trial.settle_upstream()
    return trial.example


def _run(host: LocalHost, example: Example) -> Outcome:
    return host.evaluator.run(example)
