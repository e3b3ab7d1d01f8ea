"""From the arguments of `benchmark` to its contenders and their calls. The checker reads what `check` also takes."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.backends.adapter import Adapter, outputs_in
from oplab.checker.backends.lookup import launches_triton
from oplab.checker.backends.numba_cuda import DeviceCall
from oplab.checker.model.case import Case, Described, Varied
from oplab.checker.model.example import Example, arrays_in
from oplab.checker.model.parameters import hook
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.frameworks import with_adapters
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, DeviceError
from oplab.graph import Graph
from oplab.inputs.signature import array_of
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.operators.kernel import Hook
from oplab.runtime import devices
from oplab.timing import arrays, sweep
from oplab.timing.contender import Contender, Field
from oplab.timing.frameworks import Framework


def field_for(request: Request) -> Field:
    if request.device == "cuda-sim":
        raise DeviceError("benchmark: the simulator's speed says nothing of a GPU's; pass device='cpu' or 'cuda'")
    is_given = request.inputs is not None and not (
        isinstance(request.inputs, list | tuple) and any(map(array_of, request.inputs))
    )
    if is_given and (request.sizes or request.dtype is not None):
        raise DefinitionError("benchmark: arrays have their own sizes and dtype; leave out sizes= and dtype=")
    return _of_operator(request) if isinstance(request.target, Operator) else _of_function(request)


def _of_operator(asked: Request) -> Field:
    operator = asked.target
    for keyword in ("like", "out", "launch", "backward"):
        if getattr(asked, keyword) is not None:
            raise DefinitionError(
                f"benchmark: {operator.name} is an operator, with parts of its own; leave out {keyword}="
            )
    request, _ = with_adapters(asked)
    inputs, attrs = getattr(request.inputs, "example", request.inputs), dict(request.attrs or {})
    if isinstance(inputs, Example):
        attrs, inputs = {**inputs.attrs, **attrs}, inputs.inputs
    examples = sweep.calls(operator, map_leaves(arrays.host_copy, inputs), request.sizes or {}, attrs, request.dtype)
    timed, skipped = _devices(operator, request.device)
    contenders: dict[str, Contender] = {
        each: arrays.OperatorKernel(operator, operator.kernel_for(each), each) for each in timed
    }
    contenders["definition"] = arrays.Function(operator.last_resort.hook)
    field = Field(operator.name, contenders, examples, functools.partial(sweep.bytes_moved, operator), skipped)
    if request.reference is not None:
        _add_reference(field, request, hook(request.reference, operator.attributes))
    return field


def _devices(operator: Operator, wanted: str | None) -> tuple[list[str], list[str]]:
    """Those to time, and what to say of the others."""
    if wanted is not None:
        operator.kernel_for(wanted)
        devices.using(wanted)
    having = [name for name in ("cpu", "cuda") if name in operator.kernels and wanted in (None, name)]
    problems = {name: problem for name in having if (problem := devices.problem_with(name))}
    skipped = [f"{name}: {problem}" for name, problem in problems.items()]
    if not having:
        skipped.append(f"kernels: there is none yet; add one with @{operator.name}.kernel('cpu')")
    return [name for name in having if name not in problems], skipped


def _of_function(request: Request) -> Field:
    (case,) = cases_for(replace(request, order=1))
    outputs = None
    if case.kernel.writes and (types := case.output_types):

        def outputs(example: Example) -> tuple[Any, ...]:
            return arrays.allocated(types(map_leaves(arrays.host_copy, example.inputs), example.attrs))

    def bytes_moved(example: Example) -> int:
        if case.output_types:
            results = leaves(case.output_types(map_leaves(arrays.host_copy, example.inputs), example.attrs))
        else:
            result = next(iter(field.contenders.values())).forward(example)()
            results = [each for each in outputs_in(result) if hasattr(each, "shape")]
        written = [array for at in case.mutates for array in arrays_in(example.inputs[at])]
        return sum(int(np.prod(each.shape)) * each.dtype.itemsize for each in (*example.arrays, *written, *results))

    field = Field(case.name, {}, _examples(case, request, bytes_moved), bytes_moved)
    if isinstance(request.target, Graph):
        field.contenders["graph"] = arrays.Whole(request.target, request.device or "cpu")
    else:
        backward = request.backward and hook(request.backward, case.kernel.hook.attributes)
        _add(field, "kernel", case.kernel.hook, outputs, backward)
    if request.reference is not None and case.reference:
        _add_reference(field, request, case.reference)
    elif request.like is not None and case.reference:
        field.contenders["definition"] = arrays.Function(case.reference)
    return field


def _examples(case: Case, request: Request, bytes_moved: sweep.Measure) -> Iterator[Example]:
    given, sizes = case.inputs, request.sizes or {}
    if isinstance(given, Varied | Example):
        return iter([given.example if isinstance(given, Varied) else given])
    if not isinstance(given, Described):
        raise DefinitionError("benchmark: a strategy has no typical call; pass arrays, or descriptions of them")
    if request.like is not None and request.inputs is None:
        count = len(case.argument_names)
        described = given.signatures[0].arguments
        calls = sweep.calls(request.like, described, sizes, request.attrs or {}, request.dtype)
        return (Example(*each.inputs[:count], attrs=each.attrs) for each in calls)
    signature = given.signatures[-1] if isinstance(request.target, Graph) else given.signatures[0]
    return sweep.described(case.name, signature, case.argument_names, sizes, bytes_moved)


def _add_reference(field: Field, request: Request, resolved: Hook) -> None:
    if isinstance(request.reference, Operator | Graph):  # Its kernels, where a check takes its definition.
        field.contenders["reference"] = arrays.Whole(request.reference, "cpu")
    else:
        _add(field, "reference", resolved)


def _add(field: Field, name: str, call: Hook, outputs: arrays.Outputs | None = None, rule: Hook | None = None) -> None:
    function = call.function
    if isinstance(function, DeviceCall):
        if (device := function.backend.device) == "cuda-sim":
            field.skipped.append(
                f"{name}: not timed, as there is no GPU, and the simulator's speed says nothing of one"
            )
            return
        call, is_native = replace(call, function=function.function), function.backend.takes == "native"
        field.contenders[name] = arrays.Function(call, device, is_native=is_native, outputs=outputs, backward=rule)
    elif not isinstance(function, Adapter):
        field.contenders[name] = arrays.Function(call, outputs=outputs, backward=rule)
    elif launches_triton(function.function) and (function.backend.is_on_host or os.getenv("TRITON_INTERPRET") == "1"):
        field.skipped.append(f"{name}: not timed, as Triton needs a GPU; its interpreter's speed says nothing of one")
    else:
        field.contenders[name] = _framework(function.backend.name)(call, outputs, rule)


def _framework(name: str) -> type[Framework]:
    if name == "torch":
        from oplab.timing.pytorch import PyTorch

        return PyTorch
    if name == "jax":
        from oplab.timing.jax import Jax

        return Jax
    return Framework
