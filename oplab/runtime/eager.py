"""One operator, run at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from oplab.errors import DefinitionError
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.operators.operands import as_operands
from oplab.types import TensorType

__all__ = ["allocate", "as_operands", "call", "detached", "run"]


def call(operator: Operator, inputs: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
    return run(operator, as_operands(operator, inputs), attrs, device or "cpu")


def allocate(operator: Operator, type_: TensorType) -> np.ndarray:
    if None in type_.shape:
        raise DefinitionError(f"{operator.name}: an output is {type_}; add @{operator.name}.sizing to give its size")
    return np.empty(type_.shape, type_.dtype)  # type: ignore[type-var]


def run(
    operator: Operator,
    inputs: tuple[Any, ...],
    attrs: Mapping[str, Any],
    device: str,
    allocate: Callable[[Operator, TensorType], np.ndarray] = allocate,
) -> Any:
    kernel = operator.kernel_for(device)
    types = operator.prepare(inputs, attrs) if kernel.writes or operator.has_shape_rule else None
    if not kernel.writes:
        return map_leaves(np.asarray, kernel(inputs, None, attrs))
    return kernel(inputs, map_leaves(lambda type_: allocate(operator, type_), types), attrs)


def detached(result: np.ndarray, inputs: Any) -> np.ndarray:
    """`result`, copied if it is a view of an input, as a kernel that returns its result may well make it."""
    is_view = result.base is not None
    for operand in leaves(inputs):
        if result is operand or (is_view and np.may_share_memory(result, operand)):
            return result.copy()
    return result
