"""An operator as cases, one for each kernel; and a function that is `like=` one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from hypothesis.strategies import SearchStrategy

from oplab.checker.model.case import Case
from oplab.checker.model.example import Example
from oplab.checker.model.parameters import Parameters, hook, name_of
from oplab.checker.model.report import Counterexample
from oplab.checker.resolve.devices import devices_for
from oplab.checker.resolve.inputs import (
    Given,
    argument_count,
)
from oplab.checker.resolve.outputs import output_count
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.inputs import Optional, Signature
from oplab.operators import Operator
from oplab.operators.kernel import Hook, Kernel
from oplab.operators.operator import REQUIRED


def _with_defaults(operator: Operator, given: Given | None, request: Request) -> Given:
    """An operator's parts expect every input and attribute, so those that were left out get their defaults."""
    if unknown := set(request.attrs or {}) - set(operator.attributes):
        raise DefinitionError(f"{operator!r} has no attribute {min(unknown)!r}; take it out of attrs=")

    def complete(arguments: Sequence[Any], attrs: Mapping[str, Any]) -> tuple[tuple[Any, ...], dict[str, Any]]:
        try:
            return operator.bind(tuple(arguments), {**attrs, **(request.attrs or {})})
        except TypeError as error:
            raise DefinitionError(f"check: {error}; give attributes with attrs=") from None

    if isinstance(given, Example):
        inputs, attrs = complete(given.inputs, given.attrs)
        return given.changed(inputs=inputs, attrs=attrs)
    if isinstance(given, SearchStrategy):
        return given
    signatures = []
    for signature in given or operator.signatures:
        arguments, attrs = complete(signature.arguments, signature.attrs)
        signatures.append(signature.changed(arguments, attrs))
    return signatures


def operator_cases(operator: Operator, request: Request, given: Given | None) -> tuple[list[Case], Given]:
    if request.like is not None or request.out is not None:
        raise DefinitionError(
            f"{operator.name} is an operator, and brings its own inputs and outputs; leave out like= and out="
        )
    devices = devices_for(operator, request)
    cases = [
        Case(
            operator.name if len(devices) == 1 else f"{operator.name} on {device}",
            operator.input_names,
            operator.kernel_for(device),
            operator.prepare if operator.has_shape_rule or operator.kernel_for(device).writes else None,
            operator.last_resort.hook,
            operator.gradient_rule if device == devices[0] else None,
            device=device,
        )
        for device in devices
    ]
    return cases, _with_defaults(operator, given, request)


def like_case(like: Operator, request: Request, given: Given | None) -> tuple[list[Case], Given]:
    """The kernel gets the inputs that it has room for and the attributes that it names; the rest keep defaults."""
    target, name = request.target, name_of(request.target)
    parameters, total = Parameters.of(target, like.attributes), len(like.input_names)
    least = sum(not like.is_optional(position) for position in range(total))
    outputs = 0 if request.out is None else output_count(request.out) or 1
    if isinstance(request.inputs, Counterexample) and parameters.required > len(request.inputs.inputs):
        outputs = parameters.required - len(request.inputs.inputs)
    room = total if parameters.is_open else len(parameters.names) - outputs
    count, writes = min(room, total), outputs > 0 or parameters.required > total
    if isinstance(given, list | Example):
        count = argument_count(given, parameters, request)
    if count < least or count > total or (writes and parameters.required - count > _most_outputs(like)):
        raise DefinitionError(
            f"{name}({', '.join(parameters.names)}) does not agree with {like!r}; take its inputs in that order, "
            "then the outputs if you write into them, and attributes under the same names"
        )
    taken = hook(target, like.attributes).attributes if parameters.keywords is not None else tuple(request.attrs or ())
    if given is None:
        given = [
            _borrowed(like, signature, count, parameters.required, taken, request) for signature in like.signatures
        ]
    given = _with_defaults(like, given, request)
    if isinstance(given, list):
        given = [signature.changed(signature.arguments[:count], signature.attrs) for signature in given]
    elif isinstance(given, Example):
        given = given.changed(inputs=given.inputs[:count])
    absent = (None,) * (total - count)
    definition = like.definition
    case = Case(
        name,
        like.input_names[:count] if parameters.is_open else parameters.argument_names(count),
        Kernel(Hook(target, taken), writes),
        (lambda inputs, attrs: like.prepare(inputs + absent, attrs)) if like.has_shape_rule else None,
        Hook(lambda *inputs, **attrs: definition(*inputs, *absent, **attrs), tuple(like.attributes)),
    )
    return [case], given


def _most_outputs(like: Operator) -> int:
    """A shape rule has the last word on this; here it is enough to tell outputs from stray parameters."""
    annotation = str(like.parameters.return_annotation)
    return 4 if annotation.startswith("tuple") or annotation == str(like.parameters.empty) else 1


def _borrowed(
    like: Operator, signature: Signature, count: int, required: int, taken: Sequence[str], request: Request
) -> Signature:
    arguments = [
        None if position >= count else each.element if isinstance(each, Optional) and position < required else each
        for position, each in enumerate(signature.arguments)
    ]
    fixed = {name: default for name, default in like.attributes.items() if name not in taken}
    if missing := [
        name for name, default in fixed.items() if default is REQUIRED and name not in (request.attrs or {})
    ]:
        raise DefinitionError(
            f"{like!r} needs {missing[0]!r}; take it as a parameter, or fix it with attrs={{{missing[0]!r}: ...}}"
        )
    return signature.changed(arguments, {**signature.attrs, **fixed, **(request.attrs or {})})
