"""Runs a counterexample unguarded and as plain Python, for `print` and the debugger."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oplab.checker.arrangement import with_strides
from oplab.checker.counterexample import Counterexample
from oplab.checker.example import Example, arrays_in, with_arrays
from oplab.checker.generate.sources import Concrete
from oplab.checker.request import Request
from oplab.checker.run.numba_builds import interpreted
from oplab.checker.run.runner import Runner
from oplab.checker.targets import jobs_for
from oplab.layout import Layout
from oplab.nesting import with_leaves


def _copy(nested: Any) -> Any:
    layouts = [(array, Layout.of(array)) for array in arrays_in(nested)]
    return with_arrays(nested, [with_strides(array, layout.strides, layout.offset) for array, layout in layouts])


def debug(found: Counterexample, target: Any, keywords: Mapping[str, Any]) -> Any:
    jobs = jobs_for(Request(target, found, **{"attrs": {}, **keywords}))
    job = next((job for job in jobs if job.subject.name == found.name), jobs[0])
    assert isinstance(job.source, Concrete)
    subject, example = job.subject, job.source.example
    hook, backward = subject.kernel.hook, subject.backward
    runner = Runner(
        replace(
            subject,
            kernel=replace(subject.kernel, hook=replace(hook, function=interpreted(hook.function))),
            backward=backward and replace(backward, function=interpreted(backward.function)),
        )
    )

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
