"""Runs a counterexample in this process, unguarded and as plain Python, for `print` and the debugger."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from oplab.checker.backends.numba_builds import interpreted
from oplab.checker.backends.numba_cuda import DeviceCall
from oplab.checker.engine.evaluator import with_schedules
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.watch import Watch
from oplab.checker.model.case import Case
from oplab.checker.model.example import Example, arrays_in, with_arrays
from oplab.checker.model.report import Counterexample
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Request
from oplab.layout import Layout
from oplab.nesting import with_leaves
from oplab.operators.kernel import Hook


def _copy(nested: Any) -> Any:
    return with_arrays(nested, [Layout.of(array).place(array) for array in arrays_in(nested)])


def _case_for(found: Counterexample, request: Request) -> Case:
    """That of the kernel which failed. What failed on a GPU is debugged on the simulator."""
    cases = cases_for(request)
    name = found.name.removesuffix("-sim")
    case = next((case for case in cases if case.name.removesuffix("-sim") == name), cases[0])
    return _case_for(found, replace(request, device="cuda-sim")) if case.device == "cuda" else case


def _as_python(hook: Hook, scheduled: Any) -> Hook:
    is_simulated = isinstance(hook.function, DeviceCall)
    return replace(hook, function=scheduled.function.once if is_simulated else interpreted(hook.function))


def debug(found: Counterexample, target: Any, keywords: Mapping[str, Any]) -> Any:
    case = _case_for(found, Request(target, found, **keywords))
    example, scheduled = case.inputs, with_schedules(case)
    assert isinstance(example, Example)
    backward = case.backward and _as_python(case.backward, scheduled.backward)
    kernel = replace(case.kernel, hook=_as_python(case.kernel.hook, scheduled.kernel.hook))
    runner = Runner(replace(case, kernel=kernel, backward=backward), Watch())

    def forward(call: Example) -> Any:
        types = case.output_types(call.inputs, call.attrs) if case.output_types else None
        return runner.bare_forward(_copy(call.inputs), call.attrs, types)

    if example.earlier:
        forward(example.earlier)
    output = forward(example)
    if found.failure.part == "forward" or backward is None or example.upstream is None:
        return output
    upstream = with_leaves(output, _copy(example.upstream))
    return tuple(runner.bare_backward(upstream, output, _copy(example.inputs), example.attrs))
