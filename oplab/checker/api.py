"""`check`, `verify` and `load`."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from typing import Any

from oplab.checker import settings
from oplab.checker.present import replay
from oplab.checker.report import Report
from oplab.checker.request import Request
from oplab.checker.running import run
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
    low: float | None = None,
    high: float | None = None,
    layouts: str | Sequence[str] | None = None,
    rank: int | range | None = None,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int | None = None,
    examples: int | None = None,
    seconds: float | None = None,
    isolate: bool = False,
    timeout: float = Request.timeout,
    executor: Executor | None = None,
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
        launch: For a bare `@cuda.jit` kernel: `(blocks, threads)`, or a function of its arguments that gives them.
        mutates: The arguments, by name or position, that the kernel overwrites on purpose.
        device: Which of an operator's kernels to check. All of them by default.
        attrs: Keyword arguments: values, `axis`, `choice`, `number`, functions of sizes, or strategies.
        sizes, dtype, low, high, layouts, rank: Override those of the descriptions, which is how to narrow `like`.
            `rank` is that of the first argument.
        rtol, atol: A tolerance in place of what rounding explains, for a kernel that is approximate on purpose.
        seed: The same seed gives the same report, for the same code and versions.
        examples: How many to try. By default, as many as the profile says.
        seconds: A time budget.
        isolate: Run the kernel in a worker process, so that a crash or a hang is a failure like any other.
        timeout: With `isolate`, the seconds after which one call is a hang.
        executor: A `concurrent.futures.Executor` to run the examples on. Shrinking happens here.

    >>> import numpy as np, oplab
    >>> def softplus(x):
    ...     return np.log(1 + np.exp(x))
    >>> report = oplab.check(softplus, [oplab.floats("n")], reference=lambda x: np.logaddexp(0, x), seed=0)
    >>> report.counterexample.inputs
    (array([89.], dtype=float32),)
    """
    arguments: dict[str, Any] = locals() | {"attrs": dict(attrs or {})}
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
