"""One operator, run at once."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from oplab.errors import DefinitionError, InputError
from oplab.inputs.signature import array_of
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.types import TensorType


def call(operator: Operator, inputs: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
    return run(operator, as_operands(operator, inputs), attrs, device or "cpu")


def run(operator: Operator, inputs: tuple[Any, ...], attrs: Mapping[str, Any], device: str) -> Any:
    kernel = operator.kernel_for(device)
    if not kernel.writes and not operator.has_shape_rule:
        return kernel(inputs, None, attrs)
    types = operator.prepare(inputs, attrs)
    if not kernel.writes:
        return map_leaves(np.asarray, kernel(inputs, None, attrs))
    return kernel(inputs, map_leaves(lambda type_: allocate(operator, type_), types), attrs)


def allocate(operator: Operator, type_: TensorType) -> np.ndarray:
    if None in type_.shape:
        raise DefinitionError(f"{operator.name}: an output is {type_}; add @{operator.name}.sizing to give its size")
    return np.empty(type_.shape, type_.dtype)  # type: ignore[type-var]


def as_operands(operator: Operator, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    """The inputs as arrays. As in NumPy, a Python number takes the dtype of the array that it is combined with."""
    described = [array_of(description) for description in operator.signatures[0].arguments]

    def convert(position: int, value: Any) -> Any:
        if type(value) in (bool, int, float):
            alike = [x for x, d in zip(inputs, described, strict=True) if d.dtypes == described[position].dtypes]  # type: ignore[union-attr]
            dtypes = [x.dtype for x in leaves(alike) if hasattr(x, "dtype")]
            return np.asarray(value, np.result_type(*dtypes[:1], value))
        return np.asarray(value)

    operands: list[Any] = []
    for position, (name, value) in enumerate(zip(operator.input_names, inputs, strict=True)):
        if value is None:
            if not operator.is_optional(position):
                raise InputError(f"{operator.name}: {name} is None; pass an array")
            operands.append(None)
        elif position == operator.list_position:
            if not isinstance(value, list | tuple):
                raise InputError(f"{operator.name}: {name} is a {type(value).__name__}; pass a list of arrays")
            operands.append([convert(position, element) for element in value])
        else:
            operands.append(convert(position, value))
    return tuple(operands)
