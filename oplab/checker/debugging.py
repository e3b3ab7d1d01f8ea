"""Runs a counterexample unguarded and as plain Python, for `print` and the debugger."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, cast

from oplab.checker.arrangement import with_strides
from oplab.checker.counterexample import Counterexample
from oplab.checker.example import Example, arrays_in, with_arrays
from oplab.checker.generate.sources import Concrete
from oplab.checker.request import Request
from oplab.checker.run.numba_builds import interpreted
from oplab.checker.run.runner import Runner
from oplab.checker.targets import Job, jobs_for
from oplab.layout import Layout
from oplab.nesting import with_leaves
from oplab.operators.kernel import Hook


def _copy(nested: Any) -> Any:
    layouts = [(array, Layout.of(array)) for array in arrays_in(nested)]
    return with_arrays(nested, [with_strides(array, layout.strides, layout.offset) for array, layout in layouts])


def _job_for(found: Counterexample, request: Request) -> Job:
    """That of the kernel which failed. What failed on a GPU is debugged on the simulator."""
    jobs = jobs_for(request)
    name = found.name.removesuffix("-sim")
    job = next((job for job in jobs if job.subject.name.removesuffix("-sim") == name), jobs[0])
    return _job_for(found, replace(request, device="cuda-sim")) if job.subject.device == "cuda" else job


def _as_python(hook: Hook) -> Hook:
    is_simulated = type(hook.function).__module__ == "oplab.checker.cuda.simulated"  # Importing it would load Numba.
    return replace(hook, function=cast(Any, hook.function).once if is_simulated else interpreted(hook.function))


def debug(found: Counterexample, target: Any, keywords: Mapping[str, Any]) -> Any:
    job = _job_for(found, Request(target, found, **{"attrs": {}, **keywords}))
    assert isinstance(job.source, Concrete)
    subject, example = job.subject, job.source.example
    backward = subject.backward and _as_python(subject.backward)
    kernel = replace(subject.kernel, hook=_as_python(subject.kernel.hook))
    runner = Runner(replace(subject, kernel=kernel, backward=backward))

    def forward(call: Example) -> Any:
        types = subject.output_types(call.inputs, call.attrs) if subject.output_types else None
        return runner.bare_forward(_copy(call.inputs), call.attrs, types)

    if example.earlier:
        forward(example.earlier)
    output = forward(example)
    if found.failure.part == "forward" or backward is None or example.upstream is None:
        return output
    return tuple(
        runner.bare_backward(with_leaves(output, _copy(example.upstream)), output, _copy(example.inputs), example.attrs)
    )
