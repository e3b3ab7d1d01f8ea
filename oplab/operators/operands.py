"""What callers pass, turned into what rules and kernels take."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oplab.errors import DefinitionError, InputError
from oplab.inputs.signature import array_of
from oplab.nesting import leaves
from oplab.operators import dispatch
from oplab.operators.operator import Operator
from oplab.types import dtype_beside

_ONLY_ARRAYS = frozenset({np.ndarray})
_PLAIN = frozenset({bool, int, float, str, type(None)})


class Symbol:
    """The base of whatever stands for a tensor without being a NumPy array."""

    __slots__ = ()


def as_operands(operator: Operator, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs as arrays or symbols. As in NumPy, a Python number takes the dtype of the array beside it."""
    if operator.list_position is None and _ONLY_ARRAYS.issuperset(map(type, inputs)):
        return inputs
    operands: list[Any] = []
    for position, (name, value) in enumerate(zip(operator.input_names, inputs, strict=True)):
        if value is None:
            if not operator.is_optional(position):
                raise InputError(f"{operator.name}: {name} is None; pass an array")
            operands.append(None)
        elif position == operator.list_position:
            if not isinstance(value, list | tuple):
                raise InputError(f"{operator.name}: {name} is a {type(value).__name__}; pass a list of arrays")
            operands.append([_as_operand(operator, inputs, position, element) for element in value])
        else:
            operands.append(_as_operand(operator, inputs, position, value))
    return tuple(operands)


def _as_operand(operator: Operator, inputs: tuple[Any, ...], position: int, value: Any) -> Any:
    if type(value) is np.ndarray or isinstance(value, Symbol):
        return value
    name = operator.input_names[position]
    if isinstance(value, list | tuple) and any(isinstance(element, Symbol) for element in value):
        raise InputError(f"{operator.name}: {name} is a list of traced values; pass one value")
    try:
        if type(value) not in (bool, int, float):
            return dispatch.as_array.call(value)
        dtypes = [array_of(description).dtypes for description in operator.signatures[0].arguments]  # type: ignore[union-attr]
        alike = leaves([x for x, described in zip(inputs, dtypes, strict=True) if described == dtypes[position]])
        beside = next((x.dtype for x in map(_typed, alike) if hasattr(x, "dtype")), None)
        return np.asarray(value, np.result_type(value) if beside is None else dtype_beside(beside, value))
    except (OverflowError, ValueError) as error:
        raise InputError(f"{operator.name}: {name} cannot be made into an array: {error}") from None


def _typed(value: Any) -> Any:
    """Another library's GPU array may have dtypes of that library's own."""
    return dispatch.as_array.call(value) if hasattr(value, "__cuda_array_interface__") else value


def require_plain_attributes(operator: Operator, attrs: Mapping[str, Any]) -> None:
    for name, setting in attrs.items():
        if type(setting) not in _PLAIN and any(isinstance(leaf, Symbol) for leaf in leaves(setting)):
            raise DefinitionError(f"{operator.name}: {name} is an attribute, so it cannot be a traced value")


def nest(operator: Operator, inputs: Sequence[Any]) -> tuple[Any, ...]:
    """One entry per input, from a sequence that may spell out a list input's elements or stop before optional ones."""
    count, at = len(operator.input_names), operator.list_position
    if at is not None and len(inputs) >= count - 1 and not any(isinstance(x, list | tuple) for x in inputs):
        stop = len(inputs) - (count - at - 1)
        return (*inputs[:at], list(inputs[at:stop]), *inputs[stop:])
    if len(inputs) > count:
        raise InputError(f"{operator.name} takes the inputs ({', '.join(operator.input_names)}), got {len(inputs)}")
    return (*inputs, *[None] * (count - len(inputs)))
