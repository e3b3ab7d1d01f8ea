"""`check` and `verify`: a call goes down the rooms, and a report comes back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import replace
from typing import Any

from oplab.checker import nodes
from oplab.checker.engine.coverage import Coverage
from oplab.checker.engine.local import LocalHost
from oplab.checker.engine.reduction import Findings
from oplab.checker.engine.remote import on_a_host
from oplab.checker.engine.search import Search
from oplab.checker.execute.watch import quietly
from oplab.checker.model import settings
from oplab.checker.model.case import Case
from oplab.checker.model.failure import Failure
from oplab.checker.model.report import Report
from oplab.checker.report import replay, verdict
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Bound, Request
from oplab.graph import Graph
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
    launch: Any = None,
    mutates: int | str | Sequence[int | str] = (),
    device: str | None = None,
    attrs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Any] | None = None,
    dtype: Any = None,
    low: Bound = None,
    high: Bound = None,
    empty: bool = True,
    layouts: str | Sequence[str] | None = None,
    rank: int | range | None = None,
    vary: str | Sequence[str] | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    precision: str | None = None,
    order: int = 1,
    seed: int | None = None,
    examples: int | None = None,
    seconds: float | None = None,
    isolate: bool | None = None,
    timeout: float | None = None,
    executor: Executor | None = None,
) -> Report:
    """Is `target` right and, if not, what is the smallest input that shows it, and why?

    Args:
        target: A function, a PyTorch module, an operator or a graph.
        inputs: A list of arrays (NumPy's, PyTorch's, JAX's or CuPy's) or of descriptions, a Hypothesis strategy, an
            `Example` or a `Counterexample`.
        reference: A function that is right by definition. It gets float64 copies, and raises outside the domain.
        backward: `backward(grad, output, inputs)`, which returns one gradient or `None` for each input.
        reference_backward: The right gradient, in the same form, to use in place of the reference's own.
        like: An operator whose inputs, outputs and definition to borrow.
        out: The outputs, for a kernel that writes into them: dims, descriptions, or a function of the inputs.
        launch: For a bare `@cuda.jit` kernel `(blocks, threads)`, for a Triton kernel its grid, and for a C function
            its arguments; or a function of the kernel's arguments that gives those.
        mutates: The arguments, by name or position, that the kernel overwrites. They are judged as results.
        device: Which of an operator's kernels to check, all by default; or where a framework's arrays go.
        attrs: Keyword arguments: values, `axis`, `choice`, `number`, functions of sizes, or strategies.
        sizes, dtype, low, high, layouts, rank: Override those of the descriptions, which is how to narrow `like`.
            `rank` is that of the first argument. `low` and `high` may be dicts, by argument.
        empty: `False` says that no array is empty.
        vary: What is varied once given arrays have passed: some of `"values"`, `"layouts"` and `"sizes"`, or `()`.
        rtol, atol: A tolerance in place of what rounding explains, for a kernel that is approximate on purpose.
        precision: Arithmetic that is coarser on purpose: `"tf32"` products, or `"float16"` or `"bfloat16"` throughout,
            sums included.
        order: With 2, second derivatives are judged too. With 0, no gradient is.
        seed: The same seed gives the same report, for the same code and versions.
        examples: How many to try. By default, as many as the profile says.
        seconds: A time budget.
        isolate: By default the kernel runs in a worker process, where a crash or a hang is a failure like any other,
            or here if it cannot be sent there. `True` insists on a worker, and `False` runs it here.
        timeout: The seconds after which one call is a hang, imports and compiling aside. By default at least 30, and
            more for a kernel that has been slow or an input that is large.
        executor: A `concurrent.futures.Executor` to run the examples on.

    >>> import numpy as np, oplab
    >>> def softplus(x):
    ...     return np.log(1 + np.exp(x))
    >>> report = oplab.check(softplus, [oplab.floats("n")], reference=lambda x: np.logaddexp(0, x), seed=0)
    >>> report.counterexample.inputs
    (array([89.], dtype=float32),)
    """
    return run(Request(**locals(), variables=replay.caller_variables()))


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


def run(request: Request, finds_node: bool = True, has_replay: bool = True) -> Report:
    """Reports the first kernel that does not pass, or else all of them together."""
    seed, reports = request.chosen_seed(), []
    with quietly():
        for case in cases_for(request):
            findings = _search(case, request, seed)
            reports.append(
                report_on(case, request, findings, seed, finds_node)
                if has_replay
                else verdict.report_on(case, findings, seed)
            )
            if not reports[-1].passed:
                return reports[-1]
    if len(reports) == 1:
        return reports[0]
    summary = "; ".join(f"{report.name}: {report.summary}" for report in reports)
    notes, skipped = (
        list(dict.fromkeys(line for each in reports for line in getattr(each, name))) for name in ("notes", "skipped")
    )
    examples = sum(each.examples for each in reports)
    margins = {f"{each.name}, {part}": found for each in reports for part, found in each.margins.items()}
    together = replace(reports[0], name=request.target.name, summary=summary, examples=examples)
    return replace(together, notes=notes, skipped=skipped, margins=margins)


def _search(case: Case, request: Request, seed: int) -> Findings:
    effort, recall = request.effort(case, seed), settings.current().saved
    saved = list(recall(case.name)) if recall and not case.is_replay else []
    return on_a_host(case, effort, lambda host: Search(host, effort).run(saved))


def report_on(case: Case, request: Request, findings: Findings, seed: int, finds_node: bool = True) -> Report:
    report = verdict.report_on(case, findings, seed)
    if found := report.counterexample:
        replay.attach(found, case, request.target, request.keywords(), request.variables)
        if finds_node and isinstance(request.target, Graph) and not findings.interrupted:
            nodes.find_node_at_fault(found, request, lambda alone: run(alone, finds_node=False))
    return report


def judge_here(request: Request) -> tuple[Failure | None, bool]:
    """One `Example`, in this process and with no resolution measured: the failure, and if a gradient was judged."""
    (case,), coverage = cases_for(request), Coverage()
    for evidence in coverage.evidence.values():
        evidence.matters = False
    outcome = LocalHost(case).call(lambda host: host.evaluator.run(request.inputs, coverage=coverage))
    return outcome if isinstance(outcome, Failure) else None, coverage.evidence["backward"].judged > 0
