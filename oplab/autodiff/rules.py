"""Calls one gradient rule and checks its answer at once, so that the blame for a wrong shape lands on that rule."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any, Protocol

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph import Value
from oplab.nesting import map_leaves
from oplab.operators import Operator, SparseGradient
from oplab.operators.operands import Symbol
from oplab.types import TensorType, kind_of, shapes_agree


class Call(Protocol):
    """What gradients need of a graph's node, or of an entry on a tape."""

    @property
    def outputs(self) -> Any: ...

    @property
    def output_values(self) -> list[Value]: ...

    def bound(self) -> tuple[Operator, tuple[Any, ...], dict[str, Any]]: ...

    def blame(self, error: BaseException) -> None: ...


def apply_rule(
    node: Call, upstream: Any, read: Callable[[Value], Any], wanted: Collection[Value]
) -> list[tuple[Value, Any]]:
    """The gradient that the node gives to each of its `wanted` inputs."""
    operator, inputs, attrs = node.bound()
    if operator.gradient_rule is None:
        raise DefinitionError(operator.missing_gradient())
    arguments = upstream, map_leaves(read, node.outputs), map_leaves(read, inputs)
    if not operator.built_in:  # It may work in place, on what other rules have yet to read.
        arguments = map_leaves(lambda each: each.copy(), arguments)
    try:
        answer = operator.gradient_rule(arguments, attrs)
    except Exception as error:
        error.add_note(f"in the gradient rule of {operator.name}")
        raise
    if not operator.built_in:  # It may answer in a buffer that it uses again.
        answer = map_leaves(_own, answer)
    return [
        (value, _checked(operator, name, value, gradient))
        for name, value, gradient in _paired(operator, inputs, answer)
        if value in wanted and gradient is not None
    ]


def _own(gradient: Any) -> Any:
    if isinstance(gradient, SparseGradient):
        return SparseGradient(_own(gradient.indices), _own(gradient.values))
    return gradient if isinstance(gradient, Symbol) else np.array(gradient) if hasattr(gradient, "shape") else gradient


def _paired(operator: Operator, inputs: tuple[Any, ...], answer: Any) -> list[tuple[str, Value, Any]]:
    if len(inputs) == 1 and not _is_wrapped(inputs[0], answer):
        answer = (answer,)
    _require_one_each(operator, answer, len(inputs), f"input ({', '.join(operator.input_names)})")
    pairs = []
    for name, entry, gradient in zip(operator.input_names, inputs, answer, strict=True):
        if isinstance(entry, list) and gradient is not None:
            _require_one_each(operator, gradient, len(entry), f"of the {len(entry)} elements of {name}")
            pairs += [(f"{name}[{at}]", value, gradient[at]) for at, value in enumerate(entry)]
        elif isinstance(entry, Value):
            pairs.append((name, entry, gradient))
    return pairs


def _is_wrapped(only_input: Any, answer: Any) -> bool:
    """The rule of an operator with one input may return that input's gradient bare."""
    if not isinstance(answer, list | tuple):
        return False
    return not isinstance(only_input, list) or (len(answer) == 1 and isinstance(answer[0], list | tuple | None))


def _require_one_each(operator: Operator, answer: Any, count: int, what: str) -> None:
    if not isinstance(answer, list | tuple) or len(answer) != count:
        returned = f"{len(answer)} gradient(s)" if isinstance(answer, list | tuple) else "a single gradient"
        raise DefinitionError(
            f"the gradient rule of {operator.name} returned {returned}; return one, or None, for each {what}"
        )


def _checked(operator: Operator, name: str, value: Value, gradient: Any) -> Any:
    if type(gradient) is np.ndarray and gradient.shape == value.shape and gradient.dtype == value.dtype:
        return gradient
    expected = TensorType.of(value)
    if isinstance(gradient, SparseGradient):
        gradient = SparseGradient(_as_tensor(gradient.indices), _as_tensor(gradient.values))
        if kind_of(gradient.indices.dtype) != "integer" or not value.shape:
            raise DefinitionError(
                f"the gradient rule of {operator.name} gave {name}, which is {expected}, a sparse gradient with "
                f"{gradient.indices.dtype} indices; index its rows with integers"
            )
        found, expected = gradient.values, TensorType(value.dtype, gradient.indices.shape + value.shape[1:])
    else:
        found = gradient = _as_tensor(gradient)
    if found.dtype != expected.dtype or not shapes_agree(found.shape, expected.shape):
        fix = "cast it" if found.dtype != expected.dtype else "sum over any axes that were broadcast, or reshape it"
        raise DefinitionError(
            f"the gradient rule of {operator.name} gave {TensorType.of(found)} for {name}, "
            f"which needs {expected}; {fix}"
        )
    return gradient


def _as_tensor(gradient: Any) -> Any:
    return gradient if isinstance(gradient, Symbol) else np.asarray(gradient)
