"""A plain function as a case, and what the keywords claim of any target."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import Any

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.operators import Operators
from oplab.checker.backends.results import Mutated
from oplab.checker.model.case import Case
from oplab.checker.model.failure import EDITED, SECOND_ORDER
from oplab.checker.model.parameters import Parameters, hook, name_of
from oplab.checker.model.precision import DECLARED, Tolerance
from oplab.checker.model.report import Counterexample
from oplab.checker.resolve import graphs
from oplab.checker.resolve.inputs import (
    Given,
    argument_count,
    attribute_names,
)
from oplab.checker.resolve.narrowing import narrowed
from oplab.checker.resolve.outputs import declared_types, output_count
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.operators import Operator
from oplab.operators.kernel import Hook, Kernel


def function_case(request: Request, given: Given) -> Case:
    target, attributes = request.target, attribute_names(given, request)
    parameters = Parameters.of(target, attributes)
    count = argument_count(given, parameters, request)
    extra = tuple(target.extra_inputs) if isinstance(target, Adapter) else ()
    names, out = parameters.argument_names(count - len(extra)) + extra, request.out
    if (
        isinstance(request.inputs, Counterexample)
        and request.inputs._outputs
        and not callable(out)
        and parameters.takes(count + len(request.inputs._outputs))
    ):
        out = request.inputs._outputs[0] if len(request.inputs._outputs) == 1 else request.inputs._outputs
    outputs = 0 if out is None else output_count(out) or max(parameters.required - count, 1)
    writes = outputs > 0 and parameters.takes(count + outputs)
    writes &= not isinstance(target, Adapter) or parameters.required > count
    if not writes:
        fix = (
            "if it writes into an output, declare that with out='n d'"
            if parameters.required > count
            else "describe each of its inputs once"
        )
        _require_arity("the kernel", target, count, attributes, fix)
    if unknown := [name for name in attributes if parameters.keywords is not None and name not in parameters.keywords]:
        raise DefinitionError(f"{name_of(target)} has no parameter {unknown[0]!r}; take it out of attrs=")
    types = None
    if out is not None:
        signature = narrowed(given[0], request, names=names) if isinstance(given, list) else None
        types = declared_types(out, signature, names, request.reference and hook(request.reference, attributes))
    return Case(name_of(target), names, Kernel(Hook(target, tuple(attributes)), writes), types)


def with_claims(case: Case, request: Request, attributes: Sequence[str]) -> Case:
    """Adds what the keywords say, over what an operator or a graph brought."""
    reference, backward = request.reference, request.backward
    claims: dict[str, Any] = {}
    mutates = _mutated_positions(request.mutates, case.argument_names)
    if isinstance(request.target, Adapter):
        mutated = Mutated({at: case.argument_names[at] for at in mutates}) if mutates else None
        request = replace(request, target=(target := request.target.changed(mutated=mutated)))
        claims["kernel"] = replace(case.kernel, hook=replace(case.kernel.hook, function=target))
        claims["notes"] = (*case.notes, *target.notes)
        claims["arithmetic"] = target.backend.arithmetic()
        claims["backward"] = Hook(target.backward, case.kernel.hook.attributes)
    if request.order == 0:
        claims["backward"] = None
    if request.precision:
        claims["arithmetic"] = claims.get("arithmetic", case.arithmetic).with_coarser(DECLARED[request.precision])
    if request.order == 2:
        claims["second_order"] = Hook(_differentiable(request), case.kernel.hook.attributes)
        if isinstance(request.target, Operator):
            claims["second_order"] = replace(claims["second_order"], attributes=tuple(request.target.attributes))
    defined = (request.like or request.target) if reference is None else reference
    claims["is_fused"] = isinstance(defined, Operator | Graph)
    claims["is_built_in"] = isinstance(request.target, Operator) and request.target.built_in and backward is None
    claims["free_ties"] = "none" if claims["is_built_in"] else "all" if request.like else "unstable"
    claims["is_chained"] = isinstance(request.target, Graph) and backward is None
    claims["is_backward_given"] = backward is not None
    if isinstance(request.inputs, Counterexample):
        failure = request.inputs.failure
        claims["is_saved"] = failure.change != EDITED
        claims["failed_part"] = "second derivative" if failure.message.startswith(SECOND_ORDER) else failure.part
        claims["failed_values"] = failure.kind in ("value", "nonfinite")
    if isinstance(reference, Graph):
        claims["reference"] = Hook(graphs.GraphCalls(reference).by_definitions, ())
    elif reference is not None:
        reference = reference.definition if isinstance(reference, Operator) else reference
        if getattr(request.target, "extra_inputs", None) and not Parameters.of(reference, attributes).takes(
            len(case.argument_names)
        ):
            raise DefinitionError(
                f"the reference must take the parameters too, which are drawn: ({', '.join(case.argument_names)})"
            )
        _require_arity(
            "the reference",
            reference,
            len(case.argument_names),
            attributes,
            "give it the kernel's inputs, and no outputs",
        )
        claims["reference"] = hook(reference, attributes)
    for name, function in (("backward", backward), ("reference_backward", request.reference_backward)):
        if function is not None:
            _require_arity(f"the {name}", function, 3, attributes, "write it as backward(grad, output, inputs)")
            claims[name] = hook(function, attributes)
    if request.reference_backward and not ("backward" in claims or case.backward):
        raise DefinitionError("check: reference_backward= has nothing to be compared with; pass backward= too")
    return replace(case, mutates=mutates, tolerance=Tolerance(request.rtol, request.atol), **claims)


def _differentiable(request: Request) -> Adapter:
    target = request.target
    if request.backward is not None or not isinstance(target, Adapter | Operator | Graph):
        raise DefinitionError(
            f"check: order=2 differentiates the backward of {name_of(target)}, which takes an operator, a graph, "
            "or a PyTorch or JAX function, with its own backward; check a second derivative of yours as the backward= "
            "of the first"
        )
    if isinstance(target, Adapter):
        return target
    function = graphs.GraphCalls(target).forward if isinstance(target, Graph) else target
    return Adapter("check", Operators(), function, ())


def _require_arity(role: str, function: Callable[..., Any], count: int, attributes: Collection[str], fix: str) -> None:
    parameters = Parameters.of(function, attributes)
    if not parameters.takes(count):
        raise DefinitionError(
            f"{role} {name_of(function)}({', '.join(parameters.names)}) would be called with {count} argument(s); {fix}"
        )


def _mutated_positions(mutates: int | str | Sequence[int | str], names: Sequence[str]) -> frozenset[int]:
    wanted = [mutates] if isinstance(mutates, int | str) else list(mutates)
    for each in wanted:
        if each not in names and each not in range(len(names)):
            raise DefinitionError(
                f"mutates={mutates!r}: there is no such argument; give one of {', '.join(names)}, or its position"
            )
    return frozenset(names.index(each) if isinstance(each, str) else each for each in wanted)
