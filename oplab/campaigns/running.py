"""`campaign`: each target's search, and which of its failures are distinct faults."""

from __future__ import annotations

import contextlib
import os
from collections import Counter
from collections.abc import Hashable, Iterable, Mapping
from concurrent.futures import Executor
from dataclasses import replace
from functools import partial
from typing import Any

from oplab.campaigns.folder import Folder
from oplab.campaigns.workers import LocalWorkers
from oplab.checker import Counterexample, Report
from oplab.checker.api import report_on
from oplab.checker.engine.local import Host
from oplab.checker.engine.reduction import Findings
from oplab.checker.engine.remote import on_a_host
from oplab.checker.engine.search import Search
from oplab.checker.execute.watch import quietly
from oplab.checker.model import settings
from oplab.checker.model.case import Effort
from oplab.checker.model.failure import Failure, Skipped
from oplab.checker.report import replay
from oplab.checker.report.verdict import failing_report
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError

_FAILURES_PER_BATCH = 6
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
        executor: Any `concurrent.futures.Executor`, such as Dask's. It is left as it was found.
        workers: Without an executor, how many local processes to use. By default, one for each core.
        seed: For one seed and number of examples, the findings do not depend on the number of workers.
        examples: For each target. By default, as many as the `thorough` profile says.
        seconds: A time budget for each target.
        folder: Where findings are saved as they come. A campaign that was cut short resumes from there.

    Ctrl-C returns the reports so far, the last of them marked `interrupted`.
    """
    if executor is not None and workers is not None:
        raise DefinitionError(
            "campaign: workers= sizes the default pool, so it does not go with executor=; leave one out"
        )
    if workers is not None and not (isinstance(workers, int) and workers >= 1):
        raise DefinitionError(f"campaign: workers must be a whole number of 1 or more, got {workers!r}")
    kept = Folder(folder, seed, settings.PROFILES["thorough"].examples if examples is None else examples)
    common = {"seed": kept.seed, "examples": kept.examples, "seconds": seconds, "variables": replay.caller_variables()}
    requests = [Request(**{**common, **(each if isinstance(each, Mapping) else {"target": each})}) for each in targets]
    cases = [(case, request) for request in requests for case in cases_for(request)]
    if repeated := [name for name, count in Counter(case.name for case, _ in cases).items() if count > 1]:
        raise DefinitionError(f"campaign: two targets are named {repeated[0]!r}; give each a name of its own")
    reports = {}
    with quietly(), contextlib.closing(LocalWorkers(workers)) as local:
        for case, request in cases:
            effort = replace(
                request.effort(case, request.chosen_seed()), executor=request.executor or executor or local
            )
            reports[case.name] = on_a_host(case, effort, partial(_pursue, request, effort, kept), local.pool)
            if reports[case.name][-1].interrupted:
                return reports
    kept.finish()
    return reports


def _pursue(request: Request, effort: Effort, folder: Folder, host: Host) -> list[Report]:
    case, search = host.case, Search(host, effort, _FAILURES_PER_BATCH)
    reports: list[Report] = []
    shrunk: Counter[Hashable] = Counter()

    def shrink(number: int, failure: Failure) -> None:
        shrunk[symptom := _symptom(failure)] += 1
        if shrunk[symptom] > _SHRUNK_PER_SYMPTOM:
            return
        report = report_on(case, request, search.reduce(number, [failure]), effort.seed)
        report.examples, found = 0, report.counterexample  # How many had passed by now depends on the batches.
        if found and not any(each.counterexample and _same_fault(found, each.counterexample) for each in reports):
            reports.append(report)
            folder.save(found)
        if report.interrupted:
            raise KeyboardInterrupt

    search.notes += folder.restore(case, effort.seed, search.scan)
    try:
        for found in folder.saved(case.name):
            if isinstance(outcome := search.retry(found.example), Skipped):
                search.notes.append(f"a finding in {folder.folder} was not run: {outcome}")
            elif isinstance(outcome, Failure):
                found._call = request.target, request.keywords()
                reports.append(failing_report(found, effort.seed))
        with search.running(), contextlib.closing(search.scan.batches()) as batches:
            for failures in batches:
                for each in failures:
                    shrink(*each)
                if not search.scan.stops:  # or a resumed campaign would forget them, and pass
                    folder.record(case.name, search.scan)
                if any(failure.is_fatal for _, failure in failures):
                    break  # each further crash would cost a process, and hide whatever else is wrong
    except KeyboardInterrupt:
        return [*reports, report_on(case, request, search.completed(Findings(interrupted=True)), effort.seed)]
    if not reports and search.scan.failed:
        # Its findings no longer fail, or are gone, so what the first run saw is void.
        folder.forget(case.name)
        return _pursue(request, effort, folder, host)
    return reports or [report_on(case, request, search.without_failure(), effort.seed)]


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
