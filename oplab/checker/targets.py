"""From the arguments of `check` to what is checked, and on which inputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from oplab.checker import functions, graphs
from oplab.checker.counterexample import Counterexample
from oplab.checker.devices import devices_for, on_devices
from oplab.checker.example import Example
from oplab.checker.functions import Parameters, hook, require_arity
from oplab.checker.generate.recipe import MAX_ELEMENTS, Menu
from oplab.checker.generate.sources import Concrete, Described, Drawn, Source
from oplab.checker.narrowing import narrowed
from oplab.checker.request import Adapter, Request
from oplab.checker.subject import Subject
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.inputs import Axis, Choice, Number, Optional, Signature, floats
from oplab.inputs.signature import array_of
from oplab.nesting import map_leaves
from oplab.operators import Operator
from oplab.operators.kernel import Hook, Kernel
from oplab.operators.operator import REQUIRED

Given = list[Signature] | Example | SearchStrategy[Any]
_NEEDS_DESCRIPTIONS = "check: axis, choice and number go with array descriptions; give a value or a Hypothesis strategy"
_SHARED_SHAPES = 32
_DESCRIPTIONS = (Axis, Choice, Number, SearchStrategy)


@dataclass(frozen=True)
class Job:
    subject: Subject
    source: Source
    is_replay: bool


def jobs_for(request: Request) -> list[Job]:
    """One for each kernel."""
    given = _given(request)
    if isinstance(request.target, Adapter) and request.target.extra_inputs:
        given = _with_extra_inputs(
            given, request.target.extra_inputs, isinstance(request.inputs, Example | Counterexample)
        )
    if isinstance(request.target, Operator):
        subjects, given = _operator_subjects(request.target, request, given)
    elif isinstance(request.target, Graph):
        given = graphs.signatures(request.target, fixed=request.reference is not None) if given is None else given
        subjects = [graphs.subject(request.target, request.device)]
    elif request.like is not None:
        subjects, given = _like_subject(request.like, request, given)
    elif given is None:
        raise DefinitionError(
            f"check: what inputs does {functions.name_of(request.target)} take? Describe them, as in "
            "check(f, [oplab.floats('n d')], ...), or borrow them with like=oplab.ops.softmax"
        )
    else:
        subjects = [_function_subject(request, given)]
    subjects = [_with_claims(subject, request, _attribute_names(given, request)) for subject in subjects]
    subjects = on_devices(subjects, request)
    is_replay = isinstance(request.inputs, Example | Counterexample)
    return [Job(subject, _source(given, subject, request, is_replay), is_replay) for subject in subjects]


# Inputs


def _given(request: Request) -> Given | None:
    inputs = request.inputs
    for adapter in (request.target, request.reference):
        inputs = map_leaves(adapter.as_array, inputs) if isinstance(adapter, Adapter) else inputs
    if isinstance(inputs, Counterexample):
        return inputs.example
    if inputs is None or isinstance(inputs, Example | SearchStrategy):
        return inputs
    if isinstance(inputs, np.ndarray) or array_of(inputs):
        inputs = [inputs]
    if not isinstance(inputs, list | tuple):
        raise DefinitionError(
            "check: inputs must be a list of descriptions or arrays, a Hypothesis strategy or a Counterexample; "
            f"got {type(inputs).__name__}"
            + ("; open a saved file with oplab.load first" if isinstance(inputs, str) else "")
        )
    if any(array_of(each) for each in inputs):
        return [Signature(inputs, request.attrs, request.sizes)]
    if any(isinstance(each, _DESCRIPTIONS) for each in [*inputs, *(request.attrs or {}).values()]):
        return _as_strategy(inputs)
    return Example(*inputs, attrs=request.attrs)


def _with_extra_inputs(given: Given | None, extra: Mapping[str, np.ndarray], is_replay: bool) -> Given | None:
    """Beside descriptions they are drawn too, within their present range, since a check is about the code."""
    arrays = list(extra.values())
    if isinstance(given, list):
        bounds = [max(float(abs(array.astype(np.float64)).max(initial=0)), 1.0) for array in arrays]
        described = [
            floats(" ".join(map(str, array.shape)), dtype=array.dtype, low=-bound, high=bound, layouts="C")
            for array, bound in zip(arrays, bounds, strict=True)
        ]
        return [signature.changed([*signature.arguments, *described], signature.attrs) for signature in given]
    if isinstance(given, SearchStrategy):
        return given.map(lambda drawn: (*(drawn if isinstance(drawn, tuple) else [drawn]), *arrays))
    if given is None or (
        is_replay
        and [a.shape for a in given.arrays[-len(arrays) :]] == [a.shape for a in arrays]
        and len(given.inputs) > len(arrays)
    ):
        return given
    example = Example(*given.inputs, *arrays, attrs=given.attrs, upstream=given.upstream)
    whole = {axis for role in example.roles[-len(arrays) :] for axis in role.axes}
    roles = [replace(role, axes=tuple(None if axis in whole else axis for axis in role.axes)) for role in example.roles]
    sizes = {name: size for name, size in example.domain.sizes.items() if name not in whole}
    return example.changed(domain=replace(example.domain, roles=tuple(roles), sizes=sizes))


def _as_strategy(inputs: Sequence[Any]) -> SearchStrategy[Any]:
    from hypothesis import strategies

    if any(isinstance(each, Axis | Choice | Number) for each in inputs):
        raise DefinitionError(_NEEDS_DESCRIPTIONS)
    return strategies.tuples(*(each if isinstance(each, SearchStrategy) else strategies.just(each) for each in inputs))


def _attribute_names(given: Given, request: Request) -> list[str]:
    own = (
        [name for signature in given for name in signature.attrs]
        if isinstance(given, list)
        else getattr(given, "attrs", ())
    )
    return list(dict.fromkeys([*own, *(request.attrs or {})]))


def _argument_count(given: Given, parameters: Parameters, request: Request) -> int:
    if isinstance(given, list):
        return len(given[0].arguments)
    if isinstance(given, Example):
        return len(given.inputs)
    if isinstance(request.inputs, list | tuple):
        return len(request.inputs) + len(getattr(request.target, "extra_inputs", ()))
    return max(parameters.required - (functions.output_count(request.out) or 0), 1)


def _source(given: Given, subject: Subject, request: Request, is_replay: bool) -> Source:
    names = subject.argument_names
    if isinstance(given, list):
        # With nothing to say that an empty axis is outside the domain, a kernel that refuses one would be accused.
        shapes = (
            _SHARED_SHAPES
            if any(getattr(each, "compiles_per_shape", False) for each in (request.target, request.reference))
            else None
        )
        least = 0 if subject.reference else 1
        return Described(
            [
                Menu(narrowed(each, request, subject.mutates), names, least, subject.max_elements or MAX_ELEMENTS)
                for each in given
            ],
            shapes,
        )
    if isinstance(given, Example):
        example = given.named(names).changed(attrs={**given.attrs, **(request.attrs or {})})
        return Concrete(example.changed(domain=replace(example.domain, opaque=is_replay)), subject.backward is not None)
    if any(isinstance(each, Axis | Choice | Number) for each in (request.attrs or {}).values()):
        raise DefinitionError(_NEEDS_DESCRIPTIONS)
    return Drawn(given, names, request.attrs or {})


# Subjects


def _with_claims(subject: Subject, request: Request, attributes: Sequence[str]) -> Subject:
    """Adds what the keywords say, over what an operator or a graph brought."""
    reference, backward = request.reference, request.backward
    claims: dict[str, Any] = {}
    if isinstance(request.target, Adapter):
        claims["backward"] = Hook(request.target.backward, subject.kernel.hook.attributes)
    if isinstance(reference, Graph):
        claims["reference"] = Hook(graphs.by_definitions(reference), ())
    elif reference is not None:
        reference = reference.definition if isinstance(reference, Operator) else reference
        if getattr(request.target, "extra_inputs", None) and not Parameters.of(reference, attributes).takes(
            len(subject.argument_names)
        ):
            raise DefinitionError(
                f"the reference must take the parameters too, which are drawn: ({', '.join(subject.argument_names)})"
            )
        require_arity(
            "the reference",
            reference,
            len(subject.argument_names),
            attributes,
            "give it the kernel's inputs, and no outputs",
        )
        claims["reference"] = hook(reference, attributes)
    for name, function in (("backward", backward), ("reference_backward", request.reference_backward)):
        if function is not None:
            require_arity(f"the {name}", function, 3, attributes, "write it as backward(grad, output, inputs)")
            claims[name] = hook(function, attributes)
    if request.reference_backward and not ("backward" in claims or subject.backward):
        raise DefinitionError("check: reference_backward= has nothing to be compared with; pass backward= too")
    mutates = functions.mutated_positions(request.mutates, subject.argument_names)
    return replace(subject, mutates=mutates, rtol=request.rtol, atol=request.atol, **claims)


def _function_subject(request: Request, given: Given) -> Subject:
    target, attributes = request.target, _attribute_names(given, request)
    parameters = Parameters.of(target, attributes)
    count = _argument_count(given, parameters, request)
    extra = tuple(target.extra_inputs) if isinstance(target, Adapter) else ()
    names, out = parameters.argument_names(count - len(extra)) + extra, request.out
    if (
        isinstance(request.inputs, Counterexample)
        and request.inputs._outputs
        and not callable(out)
        and parameters.takes(count + len(request.inputs._outputs))
    ):
        out = request.inputs._outputs[0] if len(request.inputs._outputs) == 1 else request.inputs._outputs
    outputs = 0 if out is None else functions.output_count(out) or max(parameters.required - count, 1)
    writes = outputs > 0 and parameters.takes(count + outputs)
    writes &= not isinstance(target, Adapter) or parameters.required > count
    if not writes:
        fix = (
            "if it writes into an output, declare that with out='n d'"
            if parameters.required > count
            else "describe each of its inputs once"
        )
        require_arity("the kernel", target, count, attributes, fix)
    if unknown := [name for name in attributes if parameters.keywords is not None and name not in parameters.keywords]:
        raise DefinitionError(f"{functions.name_of(target)} has no parameter {unknown[0]!r}; take it out of attrs=")
    types = None
    if out is not None:
        signature = narrowed(given[0], request) if isinstance(given, list) else None
        types = functions.declared_types(
            out, signature, names, request.reference and hook(request.reference, attributes)
        )
    return Subject(functions.name_of(target), names, Kernel(Hook(target, tuple(attributes)), writes), types)


def _with_defaults(operator: Operator, given: Given | None, request: Request) -> Given:
    """An operator's parts expect every input and attribute, so those that were left out get their defaults."""
    defaults = {name: value for name, value in operator.attributes.items() if value is not REQUIRED}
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
        request.attrs.update({**defaults, **request.attrs})  # type: ignore[union-attr, dict-item]
        return given
    signatures = []
    for signature in given or operator.signatures:
        arguments, attrs = complete(signature.arguments, signature.attrs)
        signatures.append(signature.changed(arguments, attrs))
    return signatures


def _operator_subjects(operator: Operator, request: Request, given: Given | None) -> tuple[list[Subject], Given]:
    if request.like is not None or request.out is not None:
        raise DefinitionError(
            f"{operator.name} is an operator, and brings its own inputs and outputs; leave out like= and out="
        )
    devices = devices_for(operator, request)
    subjects = [
        Subject(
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
    return subjects, _with_defaults(operator, given, request)


def _like_subject(like: Operator, request: Request, given: Given | None) -> tuple[list[Subject], Given]:
    """The kernel gets the inputs that it has room for and the attributes that it names; the rest keep defaults."""
    target, name = request.target, functions.name_of(request.target)
    parameters, total = Parameters.of(target, like.attributes), len(like.input_names)
    least = sum(not like.is_optional(position) for position in range(total))
    outputs = 0 if request.out is None else functions.output_count(request.out) or 1
    if isinstance(request.inputs, Counterexample) and parameters.required > len(request.inputs.inputs):
        outputs = parameters.required - len(request.inputs.inputs)
    room = total if parameters.is_open else len(parameters.names) - outputs
    count, writes = min(room, total), outputs > 0 or parameters.required > total
    if isinstance(given, list | Example):
        count = _argument_count(given, parameters, request)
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
    subject = Subject(
        name,
        like.input_names[:count] if parameters.is_open else parameters.argument_names(count),
        Kernel(Hook(target, taken), writes),
        (lambda inputs, attrs: like.prepare(inputs + absent, attrs)) if like.has_shape_rule else None,
        Hook(lambda *inputs, **attrs: definition(*inputs, *absent, **attrs), tuple(like.attributes)),
    )
    return [subject], given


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
