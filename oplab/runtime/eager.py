"""One operator, run at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from oplab.errors import DefinitionError
from oplab.nesting import map_leaves
from oplab.operators import Operator
from oplab.operators.operands import as_operands
from oplab.runtime import devices
from oplab.types import TensorType, unmasked

__all__ = ["allocate", "as_operands", "call", "detached", "run", "run_anywhere"]

Allocator = Callable[[Operator, TensorType, str], Any]


def call(operator: Operator, inputs: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
    return run_anywhere(operator, as_operands(operator, inputs), attrs, device)


def allocate(operator: Operator, type_: TensorType, device: str = "cpu") -> Any:
    if None in type_.shape:
        raise DefinitionError(f"{operator.name}: an output is {type_}; add @{operator.name}.sizing to give its size")
    return devices.empty(type_, device)


def run(
    operator: Operator,
    inputs: tuple[Any, ...],
    attrs: Mapping[str, Any],
    device: str | None,
    allocate: Allocator = allocate,
) -> Any:
    """For inputs that are NumPy arrays."""
    if device is not None and device != "cpu":
        return run_anywhere(operator, inputs, attrs, device, allocate)
    kernel = operator.kernel_for("cpu")
    types = operator.prepare(inputs, attrs) if kernel.writes or operator.has_shape_rule else None
    if not kernel.writes:
        return map_leaves(np.asarray, unmasked(kernel(inputs, None, attrs)))
    return kernel(inputs, map_leaves(lambda type_: allocate(operator, type_, "cpu"), types), attrs)


def run_anywhere(
    operator: Operator,
    inputs: tuple[Any, ...],
    attrs: Mapping[str, Any],
    device: str | None,
    allocate: Allocator = allocate,
) -> Any:
    """Runs on `device`, or else where the inputs are. Those that are elsewhere are copied, and the results stay."""
    device = device or devices.common_device(inputs)
    if device == "cpu":
        return run(operator, map_leaves(np.asarray, inputs), attrs, device, allocate)
    kernel = operator.kernel_for(device)
    launch = devices.on(device, kernel.hook.bound(attrs))
    if kernel.writes or operator.has_shape_rule:
        types = devices.prepare(operator, inputs, attrs, device)
    if not kernel.writes:
        return launch(*inputs)
    outputs = map_leaves(lambda type_: allocate(operator, type_, device), types)
    launch(*inputs, *(outputs if isinstance(outputs, tuple) else (outputs,)))
    return outputs


def detached(result: Any, inputs: Sequence[Any]) -> Any:
    """`result`, copied if it is a view of one of these arrays, as a kernel that returns its result may make it."""
    if type(result) is devices.DeviceArray:
        return result.copy() if any(devices.overlap(result, operand) for operand in inputs) else result
    is_view = result.base is not None
    for operand in inputs:
        if result is operand or (is_view and type(operand) is np.ndarray and np.may_share_memory(result, operand)):
            return result.copy()
    return result
