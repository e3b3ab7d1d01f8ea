"""A long search over many targets, which goes on past a failure, saves what it finds, and can be resumed."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping
from concurrent.futures import Executor
from functools import partial
from typing import Any

from oplab.checker import settings
from oplab.checker.counterexample import Counterexample
from oplab.checker.failure import Failure
from oplab.checker.present import replay
from oplab.checker.report import Report
from oplab.checker.request import Request
from oplab.checker.running import failing_report, quietly, report_on, searching
from oplab.checker.search import Found
from oplab.checker.targets import Job, jobs_for
from oplab.errors import DefinitionError

_SHRUNK_PER_SYMPTOM = 8


def campaign(
    targets: Iterable[Any],
    *,
    executor: Executor | None = None,
    workers: int | None = None,
    seed: int | None = None,
    examples: int | None = None,
    seconds: float | None = None,
    folder: str | os.PathLike[str] | None = None,
) -> dict[str, list[Report]]:
    """Checks many targets on many workers. For each name: a report for each distinct fault, or else its one verdict.

    Args:
        targets: Operators, graphs, or dicts of arguments for `check`, such as `{"target": f, "like": ops.softmax}`.
        executor: Any `concurrent.futures.Executor`, such as Dask's. By default, a local pool of `workers` processes.
        seed: For one seed and number of examples, the findings do not depend on the number of workers.
        examples: For each target. By default, as many as the `thorough` profile says.
        seconds: A time budget for each target.
        folder: Where findings are saved as they come. A campaign that was cut short resumes from there.

    Ctrl-C returns the reports so far, the last of them marked `interrupted`.
    """
    from oplab.checker.ledger import Ledger

    if executor is not None and workers is not None:
        raise DefinitionError(
            "campaign: workers= sizes the default pool, so it does not go with executor=; leave one out"
        )
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise DefinitionError(f"campaign: workers must be a whole number of 1 or more, got {workers!r}")
    ledger = Ledger(folder, seed, examples or settings.PROFILES["thorough"].examples)
    common = {
        "seed": ledger.seed,
        "examples": ledger.examples,
        "seconds": seconds,
        "variables": replay.caller_variables(),
    }
    requests = [
        Request(**{"attrs": {}, **common, **(each if isinstance(each, Mapping) else {"target": each})})
        for each in targets
    ]
    jobs = [(job, request) for request in requests for job in jobs_for(request)]
    if repeated := [name for name, count in Counter(job.subject.name for job, _ in jobs).items() if count > 1]:
        raise DefinitionError(f"campaign: two targets are named {repeated[0]!r}; give each a name of its own")
    pool = (lambda: executor) if executor else partial(_local_pool, workers)
    reports = {}
    try:
        with quietly():
            for job, request in jobs:
                reports[job.subject.name] = _pursue(job, request, pool, ledger)
                if reports[job.subject.name][-1].interrupted:
                    return reports
    finally:
        if executor is None and jobs:
            _local_pool(workers).shutdown(kill_workers=True)
    ledger.finish()
    return reports


def _local_pool(workers: int | None) -> Any:
    import loky

    # The workers fill the cores between them, so a kernel's own threads would only get in the way.
    one_thread = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")
    return loky.get_reusable_executor(workers, timeout=60, env=one_thread)


def _pursue(job: Job, request: Request, pool: Callable[[], Executor], ledger: Any) -> list[Report]:
    from oplab.checker.farm import Farm

    name, seed = job.subject.name, ledger.seed
    reports: list[Report] = []
    shrunk: Counter[Hashable] = Counter()

    def shrink(first: Found) -> None:
        symptom, is_fatal = _symptom(first[1]), first[1].is_fatal
        shrunk[symptom] += 1
        if shrunk[symptom] > (1 if is_fatal else _SHRUNK_PER_SYMPTOM):
            return
        with searching(job, request, seed, isolate=is_fatal) as search:
            search.run(found=first)
            report = report_on(search, job, request)
        found = report.counterexample
        if found and not any(each.counterexample and _same_fault(found, each.counterexample) for each in reports):
            reports.append(report)
            ledger.save(found)
        if report.interrupted:
            raise KeyboardInterrupt

    for found in ledger.saved(name):
        with searching(job, request, seed, isolate=found.failure.is_fatal) as search:
            still_fails = job.source.admits(found.example) and isinstance(search.bench.run(found.example), Failure)
        if still_fails:
            found._call = request.target, request.keywords()
            reports.append(failing_report(found, seed, 0))

    with searching(job, request, seed) as scan:
        farm = Farm(pool, scan, request.isolate, request.timeout)
        ledger.restore(name, farm)
        try:
            for failures in farm.batches():
                for each in failures:
                    shrink(each)
                ledger.record(name, farm)
                if any(failure.is_fatal for _, failure in failures):
                    break  # each further crash would cost a process, and hide whatever else is wrong
        except KeyboardInterrupt:
            scan.findings.interrupted = True
            return [*reports, report_on(scan, job, request)]
        if not reports and farm.failed:
            # The kernel was repaired between the runs, so what the first one saw is void.
            ledger.forget(name)
            return _pursue(job, request, pool, ledger)
        scan.require_a_build()
        return reports or [report_on(scan, job, request)]


def _symptom(failure: Failure) -> Hashable:
    return (
        failure.part,
        "value" if failure.kind == "nonfinite" else failure.kind,
        failure.label,
        failure.traceback[-200:].rpartition("Error")[0],
    )


def _same_fault(new: Counterexample, known: Counterexample) -> bool:
    """A failure that needs all that a known one needs, and perhaps more, is that one again."""
    needs = [{trigger.kind for trigger in found.trigger} for found in (new, known)]
    return _symptom(new.failure) == _symptom(known.failure) and (needs[0] >= needs[1] or needs[0] <= needs[1])
