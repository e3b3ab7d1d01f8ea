"""What `inputs` and `attrs=` describe."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from hypothesis.strategies import SearchStrategy

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.lookup import is_compiled
from oplab.checker.model.case import MAX_ELEMENTS, Case, Described, Drawn, Varied
from oplab.checker.model.example import Example
from oplab.checker.model.parameters import Parameters
from oplab.checker.model.report import Counterexample
from oplab.checker.resolve.given import varied
from oplab.checker.resolve.narrowing import narrowed
from oplab.checker.resolve.outputs import output_count
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.inputs import Axis, Choice, Number, Signature, floats
from oplab.inputs.arrays import LAYOUTS
from oplab.inputs.signature import array_of
from oplab.operators import Operator
from oplab.operators.operator import REQUIRED
from oplab.workers.walk import reached

Given = list[Signature] | Example | SearchStrategy[Any]
SIMULATED_ELEMENTS = 2100
"""Past two blocks of the largest size."""
_COMPILED_SHAPES = 6
"""For variations under `torch.compile`, which takes seconds for each."""
_DESCRIPTIONS = (Axis, Choice, Number, SearchStrategy)
_NEEDS_DESCRIPTIONS = "check: axis, choice and number go with array descriptions; give a value or a Hypothesis strategy"


def given_inputs(request: Request) -> Given | None:
    inputs = request.inputs
    if isinstance(inputs, Counterexample):
        return inputs.example
    if inputs is None or isinstance(inputs, Example | SearchStrategy):
        return inputs
    if array_of(inputs):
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


def with_extra_inputs(given: Given | None, adapter: Adapter, is_replay: bool) -> Given | None:
    """Beside descriptions they are drawn too, within their present range, since a check is about the code."""
    arrays = list(adapter.extra_inputs.values())
    if isinstance(given, list):
        described = [_described(array, name in adapter.frozen) for name, array in adapter.extra_inputs.items()]
        return [signature.changed([*signature.arguments, *described], signature.attrs) for signature in given]
    if isinstance(given, SearchStrategy):
        return given.map(lambda drawn: (*(drawn if isinstance(drawn, tuple) else [drawn]), *arrays))
    if given is None:
        return None
    for count in (len(arrays), len(arrays) - len(adapter.frozen)) if is_replay else ():
        shapes = [a.shape for a in given.arrays[len(given.arrays) - count :]]
        if 0 < count < len(given.inputs) and shapes == [a.shape for a in arrays[:count]]:
            if not (arrays := arrays[count:]):
                return given
            break
    example = Example(*given.inputs, *arrays, attrs=given.attrs, upstream=given.upstream)
    whole = {axis for role in example.roles[-len(arrays) :] for axis in role.axes}
    roles = [replace(role, axes=tuple(None if axis in whole else axis for axis in role.axes)) for role in example.roles]
    sizes = {name: size for name, size in example.domain.sizes.items() if name not in whole}
    return example.changed(domain=replace(example.domain, roles=tuple(roles), sizes=sizes))


def _described(array: np.ndarray, is_frozen: bool) -> Any:
    values = array.astype(np.float64)
    bound = max(float(abs(values).max(initial=0)), 1.0)
    low = bound / 10 if is_frozen and np.all(values > 0) else -bound  # It may be a variance.
    return floats(" ".join(map(str, array.shape)), dtype=array.dtype, low=low, high=bound, layouts="C")


def _as_strategy(inputs: Sequence[Any]) -> SearchStrategy[Any]:
    from hypothesis import strategies

    if any(isinstance(each, Axis | Choice | Number) for each in inputs):
        raise DefinitionError(_NEEDS_DESCRIPTIONS)
    return strategies.tuples(*(each if isinstance(each, SearchStrategy) else strategies.just(each) for each in inputs))


def attribute_names(given: Given, request: Request) -> list[str]:
    own = (
        [name for signature in given for name in signature.attrs]
        if isinstance(given, list)
        else given.attrs
        if isinstance(given, Example)
        else _defaults(request)
    )
    return list(dict.fromkeys([*own, *(request.attrs or {})]))


def _defaults(request: Request) -> dict[str, Any]:
    """An operator's parts expect every attribute."""
    operator = request.target if isinstance(request.target, Operator) else request.like
    return {name: value for name, value in operator.attributes.items() if value is not REQUIRED} if operator else {}


def argument_count(given: Given, parameters: Parameters, request: Request) -> int:
    if isinstance(given, list):
        return len(given[0].arguments)
    if isinstance(given, Example):
        return len(given.inputs)
    if isinstance(request.inputs, list | tuple):
        return len(request.inputs) + len(getattr(request.target, "extra_inputs", ()))
    return max(parameters.required - (output_count(request.out) or 0), 1)


def final_inputs(given: Given, case: Case, request: Request) -> Described | Drawn | Varied | Example:
    attrs = dict(request.attrs or {})
    adapters = [each for each in (request.target, request.reference) if isinstance(each, Adapter)]
    shapes = min((each.backend.shapes for each in adapters if each.backend.shapes), default=None)
    max_elements = SIMULATED_ELEMENTS if case.device == "cuda-sim" else MAX_ELEMENTS
    request.require_bounded(case.argument_names)
    is_replay = isinstance(request.inputs, Example | Counterexample)
    if request.varies and request.vary is not None and (is_replay or not isinstance(given, Example)):
        raise DefinitionError(f"check: vary={request.vary!r} is for a list of arrays; leave it out")
    if isinstance(given, list):
        return Described(
            tuple(narrowed(each, request, case.mutates, case.argument_names) for each in given),
            # With nothing to say that an empty axis is outside the domain, a kernel that refuses one would fail.
            least_size=0 if case.reference and request.empty else 1,
            max_elements=max_elements,
            is_wide=case.reference is not None,
            shapes=shapes,
        )
    if isinstance(given, Example):
        example = given.named(case.argument_names).changed(attrs=given.attrs | attrs)
        if is_replay:
            roles = tuple(role.holding(array) for role, array in zip(example.roles, example.arrays, strict=True))
            domain = replace(example.domain, roles=roles, opaque=True)
            return example.changed(domain=domain, configuration=None, is_variation=False)
        if any(is_compiled(each) for adapter in adapters for each in reached(adapter.function)):
            shapes = _COMPILED_SHAPES
        layouts = request.target.backend.layouts if isinstance(request.target, Adapter) else LAYOUTS
        return varied(example, case, request, layouts, max_elements, shapes)
    if any(isinstance(each, Axis | Choice | Number) for each in attrs.values()):
        raise DefinitionError(_NEEDS_DESCRIPTIONS)
    return Drawn(given, _defaults(request) | attrs)
