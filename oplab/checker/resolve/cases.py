"""The way into this room."""

from __future__ import annotations

from dataclasses import replace

from oplab.checker.backends.adapter import Adapter
from oplab.checker.model.case import Case
from oplab.checker.model.example import Example
from oplab.checker.model.parameters import name_of
from oplab.checker.model.report import Counterexample
from oplab.checker.resolve import graphs
from oplab.checker.resolve.devices import on_devices
from oplab.checker.resolve.frameworks import with_adapters, with_tied_modules
from oplab.checker.resolve.functions import function_case, with_claims
from oplab.checker.resolve.inputs import (
    attribute_names,
    final_inputs,
    given_inputs,
    with_extra_inputs,
)
from oplab.checker.resolve.operators import like_case, operator_cases
from oplab.checker.resolve.request import Request
from oplab.checker.resolve.unused import with_all_used
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.operators import Operator


def cases_for(request: Request) -> list[Case]:
    """One for each kernel."""
    asked, (request, calling) = request, with_adapters(request)
    request = with_tied_modules(request)
    target, given = request.target, given_inputs(request)
    if isinstance(target, Adapter) and target.extra_inputs:
        given = with_extra_inputs(given, target, isinstance(request.inputs, Example | Counterexample))
    if isinstance(target, Operator):
        cases, given = operator_cases(target, request, given)
    elif isinstance(target, Graph):
        given = graphs.signatures(target, fixed=request.reference is not None) if given is None else given
        cases = [graphs.case(target, request.device)]
    elif request.like is not None:
        cases, given = like_case(request.like, request, given)
    elif given is None:
        raise DefinitionError(
            f"check: what inputs does {name_of(target)} take? Describe them, as in "
            "check(f, [oplab.floats('n d')], ...), or borrow them with like=oplab.ops.softmax"
        )
    else:
        cases = [function_case(request, given)]
    cases = on_devices([with_claims(case, request, attribute_names(given, request)) for case in cases], request)
    cases = [replace(case, calling=calling, inputs=final_inputs(given, case, request)) for case in cases]
    return [with_all_used(case, asked) for case in cases]
