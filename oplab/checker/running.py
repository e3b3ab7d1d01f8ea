"""From a request to its report."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oplab.checker import settings
from oplab.checker.blame import blame
from oplab.checker.counterexample import Counterexample
from oplab.checker.present import replay
from oplab.checker.report import Report
from oplab.checker.request import Request
from oplab.checker.run.runner import Runner
from oplab.checker.search import Findings, Search
from oplab.checker.targets import Job, jobs_for
from oplab.checker.trial import Bench
from oplab.checker.verdict import passing_report, reference_notes
from oplab.graph import Graph
from oplab.nesting import leaves
from oplab.operators import Operator


@contextlib.contextmanager
def quietly() -> Iterator[None]:
    """Overflow and the like are what is being looked for, so they are findings here, not warnings."""
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        yield


def run(request: Request) -> Report:
    """Reports the first kernel that does not pass, or else all of them together."""
    seed = settings.current().chosen_seed() if request.seed is None else int(request.seed)
    reports = []
    with quietly():
        for job in jobs_for(request):
            reports.append(_run_job(job, request, seed))
            if not reports[-1].passed:
                return reports[-1]
    if len(reports) == 1:
        return reports[0]
    summary = "; ".join(f"{report.name}: {report.summary}" for report in reports)
    notes, skipped = (
        list(dict.fromkeys(line for each in reports for line in getattr(each, name))) for name in ("notes", "skipped")
    )
    examples = sum(each.examples for each in reports)
    return replace(
        reports[0], name=request.target.name, summary=summary, examples=examples, notes=notes, skipped=skipped
    )


@contextlib.contextmanager
def searching(job: Job, request: Request, seed: int, isolate: bool = False) -> Iterator[Search]:
    if isolate or request.isolate:
        from oplab.checker.run.isolation import IsolatedRunner

        runner: Runner = IsolatedRunner(job.subject, request.timeout)
    else:
        runner = Runner(job.subject)
    usual = settings.current().chosen_profile().examples
    examples = request.examples or min(usual, job.subject.most_examples or usual)
    search = Search(Bench(job.subject, runner), job.source, seed, examples, request.seconds)
    with contextlib.closing(runner), contextlib.closing(search.progress):
        yield search


def _run_job(job: Job, request: Request, seed: int) -> Report:
    recall = settings.current().saved
    saved = [found.example for found in recall(job.subject.name)] if recall and not job.is_replay else []
    with searching(job, request, seed) as search:
        if request.executor is None:
            search.run(saved)
            return report_on(search, job, request)
        from oplab.checker.farm import Farm

        farm = Farm(lambda: request.executor, search, request.isolate, request.timeout)  # type: ignore[arg-type, return-value]
        with contextlib.closing(farm.batches()) as batches:
            found = search.run(saved, elsewhere=(each for batch in batches for each in batch))
        if found is None:
            return report_on(search, job, request)
    with searching(job, request, seed, isolate=found[1].is_fatal) as shrinking:
        shrinking.coverage.absorb(search.coverage.as_data())
        shrinking.run(found=found)
        return report_on(shrinking, job, request)


def report_on(search: Search, job: Job, request: Request) -> Report:
    findings = search.findings
    if not findings.steps:
        return passing_report(job.subject, findings, search.seed, search.examples, job.is_replay)
    found = _counterexample(job, request, findings, search.seed)
    if isinstance(request.target, Graph) and request.blames_a_node and not findings.interrupted:
        blame(found, request, run)
    return replace(failing_report(found, search.seed, findings.coverage.examples), interrupted=findings.interrupted)


def failing_report(found: Counterexample, seed: int, examples: int) -> Report:
    return Report(
        found.name, "fail", f"{found.failure.part}: {found.failure.message}", seed, examples, found, notes=found.notes
    )


def _counterexample(job: Job, request: Request, findings: Findings, seed: int) -> Counterexample:
    subject, example, keywords = job.subject, findings.steps[-1].example, request.keywords()
    notes = [*subject.notes, *findings.notes, *reference_notes(findings.coverage), *_advice(findings)]
    found = Counterexample(subject.name, findings.steps, findings.triggers, findings.pattern, notes, seed=seed)
    found._call = request.target, dict(keywords)
    types = subject.output_types(example.inputs, example.attrs) if subject.output_types else None
    found._outputs = tuple(leaves(types)) if subject.kernel.writes else ()
    if (
        types is not None
        and not isinstance(request.target, Operator | Graph)
        and not request.like
        and not callable(request.out)
    ):
        keywords["out"] = types  # an example has no named sizes for dims to refer to
    can_pass = subject.reference is not None
    try:
        found.replay = replay.replay_code(example, request.target, keywords, request.variables, can_pass)
    except replay.TooLarge:
        descriptor, path = tempfile.mkstemp(".oplab", "counterexample-")
        os.close(descriptor)
        replace(found, steps=found.steps[-1:], trigger=[]).save(path)
        found.replay = replay.replay_code(example, request.target, keywords, request.variables, can_pass, path)
    return found


def _advice(findings: Findings) -> list[str]:
    failure = findings.steps[-1]
    if failure.kind == "raised" and any(trigger.kind == "layout" for trigger in findings.triggers):
        return ["if the kernel takes only some layouts, describe its inputs with layouts='C'"]
    if failure.part == "forward" and failure.kind == "wrote-input":
        return ["if the kernel works in place on purpose, say so with mutates="]
    if failure.part == "forward" and failure.kind == "dtype":
        return ["if that dtype is intended, declare it with out="]
    empty = [name for name, size in failure.example.domain.sizes.items() if not size and name.isidentifier()]
    if empty and failure.kind in ("raised", "bounds"):
        return [f"if an empty axis is not a valid input, say so with sizes={{{empty[0]!r}: range(1, 5000)}}"]
    return []
