"""`check`, `verify` and `load`."""

from __future__ import annotations

import contextlib
import os
import tempfile
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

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


def check(
    target: Any,
    inputs: Any = None,
    *,
    reference: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    reference_backward: Callable[..., Any] | None = None,
    like: Operator | None = None,
    out: Any = None,
    mutates: int | str | Sequence[int | str] = (),
    device: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Any] | None = None,
    dtype: Any = None,
    low: float | None = None,
    high: float | None = None,
    layouts: str | Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = None,
    examples: int | None = None,
    seconds: float | None = None,
    isolate: bool = False,
    timeout: float = Request.timeout,
) -> Report:
    """Is `target` right and, if not, what is the smallest input that shows it, and why?

    Args:
        target: A function, an operator or a graph.
        inputs: A list of descriptions or of arrays, a Hypothesis strategy, an `Example` or a `Counterexample`.
        reference: A function that is right by definition. It gets float64 copies, and raises outside the domain.
        backward: `backward(grad, output, inputs)`, which returns one gradient or `None` for each input.
        reference_backward: The right gradient, in the same form, to use in place of finite differences.
        like: An operator whose inputs, outputs and definition to borrow.
        out: The outputs, for a kernel that writes into them: dims, descriptions, or a function of the inputs.
        mutates: The arguments, by name or position, that the kernel overwrites on purpose.
        device: Which of an operator's kernels to check. All of them by default.
        attrs: Keyword arguments: values, `axis`, `choice`, `number`, functions of sizes, or strategies.
        sizes, dtype, low, high, layouts: Override those of the descriptions, which is how to narrow `like`.
        rtol, atol: A tolerance in place of what rounding explains, for a kernel that is approximate on purpose.
        seed: The same seed gives the same report, for the same code and versions.
        examples: How many to try. By default, as many as the profile says.
        seconds: A time budget.
        isolate: Run the kernel in a worker process, so that a crash or a hang is a failure like any other.
        timeout: With `isolate`, the seconds after which one call is a hang.

    >>> import numpy as np, oplab
    >>> report = oplab.check(lambda x: np.log(1 + np.exp(x)), [oplab.floats("n")], reference=lambda x: np.logaddexp(0, x), seed=0)
    >>> report.counterexample.inputs
    (array([89.], dtype=float32),)
    """
    arguments = locals() | {"attrs": dict(attrs or {})}
    return run(Request(**arguments, variables=replay.caller_variables()))


def verify(target: Any, inputs: Any = None, **keywords: Any) -> Report:
    """`check`, raising `AssertionError` with the report's text unless it passed. The error has a `report`."""
    __tracebackhide__ = True
    report = check(target, inputs, **keywords)
    verified = settings.current().verified
    remark = verified(report) if verified else None
    if report.interrupted:
        print(report)
        raise KeyboardInterrupt
    if not report.passed:
        error = AssertionError(f"{report}\n\n{remark}" if remark else str(report))
        error.report = report  # type: ignore[attr-defined]
        raise error
    return report


def load(path: str | os.PathLike[str]) -> Any:
    """Opens a saved counterexample, graph or workspace. No code in a file is ever run."""
    from oplab import formats
    from oplab.checker.present import saving
    from oplab.formats import files

    kind = files.read(path).kind if files.has_envelope(path) else "graph"
    return {"graph": formats.load_graph, "workspace": formats.load_workspace}.get(kind, saving.load)(path)


def run(request: Request) -> Report:
    """Reports the first kernel that does not pass, or else all of them together."""
    seed = settings.current().chosen_seed() if request.seed is None else int(request.seed)
    reports = []
    # Overflow and the like are what is being looked for, so they are findings here, not warnings.
    with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
        for job in jobs_for(request):
            reports.append(report := _run_job(job, request, seed))
            if (
                report.counterexample
                and isinstance(request.target, Graph)
                and request.variables
                and not report.interrupted
            ):
                blame(report.counterexample, request, run)
            if not report.passed:
                return report
    if len(reports) == 1:
        return reports[0]
    summary = "; ".join(f"{report.name}: {report.summary}" for report in reports)
    return replace(
        reports[0], name=request.target.name, summary=summary, examples=sum(each.examples for each in reports)
    )


def _runner(job: Job, request: Request) -> Runner:
    if not request.isolate:
        return Runner(job.subject)
    from oplab.checker.run.isolation import IsolatedRunner

    return IsolatedRunner(job.subject, request.timeout)


def _run_job(job: Job, request: Request, seed: int) -> Report:
    current = settings.current()
    saved = [found.example for found in current.saved(job.subject.name)] if current.saved and not job.is_replay else []
    with contextlib.closing(_runner(job, request)) as runner:
        bench = Bench(job.subject, runner)
        search = Search(bench, job.source, seed, request.examples or current.chosen_profile().examples, request.seconds)
        findings = search.run(saved)
    if not findings.steps:
        return passing_report(bench, findings, seed, search.examples, job.is_replay)
    found = _counterexample(job, request, bench, findings, seed)
    summary = f"{found.failure.part}: {found.failure.message}"
    return Report(
        found.name,
        "fail",
        summary,
        seed,
        findings.coverage.examples,
        found,
        notes=found.notes,
        interrupted=findings.interrupted,
    )


def _counterexample(job: Job, request: Request, bench: Bench, findings: Findings, seed: int) -> Counterexample:
    subject, failure, keywords = job.subject, findings.steps[-1], request.keywords()
    notes = [*findings.notes, *reference_notes(bench), *_advice(findings)]
    found = Counterexample(subject.name, findings.steps, findings.triggers, findings.pattern, notes, seed=seed)
    found._call = request.target, keywords
    if subject.output_types and subject.kernel.writes:
        found._outputs = tuple(leaves(subject.output_types(failure.inputs, failure.example.attrs)))
    if "out" in keywords and not callable(request.out) and not request.like:
        assert subject.output_types
        keywords["out"] = subject.output_types(failure.inputs, failure.example.attrs)
    elif found._outputs and not isinstance(request.target, Operator) and not request.like:
        keywords.setdefault("out", found._outputs[0] if len(found._outputs) == 1 else found._outputs)
    can_pass = subject.reference is not None
    try:
        found.replay = replay.replay_code(failure.example, request.target, keywords, request.variables, can_pass)
    except replay.TooLarge:
        descriptor, path = tempfile.mkstemp(".oplab", "counterexample-")
        os.close(descriptor)
        found.save(path)
        found.replay = replay.replay_code(failure.example, request.target, keywords, request.variables, can_pass, path)
    return found


def _advice(findings: Findings) -> list[str]:
    failure = findings.steps[-1]
    advice = {
        "wrote-input": "if the kernel works in place on purpose, say so with mutates="
        if failure.part == "forward"
        else "",
        "dtype": "if that dtype is intended, declare it with out=" if failure.part == "forward" else "",
        "raised": "if the kernel takes only some layouts, describe its inputs with layouts='C'"
        if any(t.kind == "layout" for t in findings.triggers)
        else "",
    }
    return [text] if (text := advice.get(failure.kind)) else []
