"""Runs a graph: through a cached plan, or node by node with every value kept."""

from __future__ import annotations

import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.errors import DTypeError, InputError
from oplab.graph import Graph, Node, Value
from oplab.graph.analysis import require_output_count, undefined_error
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import changes
from oplab.operators.operands import Symbol
from oplab.runtime import devices, tracing
from oplab.runtime.devices import DeviceArray
from oplab.runtime.plan import PLAIN_RUNS, OutputAllocator, Plan, fresh
from oplab.slots import Slot
from oplab.types import TensorType, dtype_beside, shapes_agree

_PLANS_KEPT = 8
_BARE = (np.ndarray, bool, int, float)

fuse = Slot()
"""Takes a graph, its inputs' types and how often it has run. Gives a fused copy or `None`, and when to ask again."""


@dataclass(frozen=True)
class Step:
    """One node that has just run: what it read and wrote, by name, and how long that took."""

    node: Node
    inputs: dict[str, np.ndarray]
    outputs: dict[str, np.ndarray]
    seconds: float


def call(graph: Graph, arguments: Sequence[Any], by_name: Mapping[str, Any], device: str | None) -> Any:
    """`graph(...)`. On traced values, the nodes are called one by one, and so become part of the outer trace."""
    operands = bind(graph, arguments, by_name)
    if not any(isinstance(operand, Symbol) and type(operand) is not DeviceArray for operand in operands):
        return with_leaves(graph.outputs, run(graph, operands, device))
    computed: dict[Value, Any] = {}
    for _ in steps(graph, operands, {}, device, computed):
        pass
    return map_leaves(computed.__getitem__, graph.outputs)


def bind(graph: Graph, arguments: Sequence[Any], by_name: Mapping[str, Any]) -> list[Any]:
    """One operand for each input. A Python number takes its input's dtype where it can without loss of kind."""
    inputs = graph.inputs
    given: list[Any] = []
    for argument in arguments:
        given += [argument] if type(argument) in _BARE else leaves(tracing.as_argument(tracing.from_torch(argument)))
    rest = [value.name for value in inputs[len(given) :]]
    if len(given) > len(inputs) or by_name.keys() != set(rest):
        also = f" and {', '.join(by_name)} by name" if by_name else ""
        names = ", ".join(value.name for value in inputs)
        raise InputError(f"{graph.name} takes the inputs ({names}), got {len(given)}{also}; pass each once")
    return [_as_input(*pair) for pair in zip(inputs, [*given, *(by_name[name] for name in rest)], strict=True)]


def _as_input(value: Value, operand: Any) -> Any:
    if value.type and type(operand) in (bool, int, float):
        return np.asarray(operand, dtype_beside(value.dtype, operand))
    return operand if isinstance(operand, Symbol) else devices.as_array(tracing.from_torch(operand))


def require_input_types(graph: Graph, operands: Sequence[Any]) -> None:
    for value, operand in zip(graph.inputs, operands, strict=True):
        if not value.type or not hasattr(operand, "dtype"):
            continue
        if operand.dtype != value.dtype or not shapes_agree(operand.shape, value.shape):
            raise (DTypeError if operand.dtype != value.dtype else InputError)(
                f"{graph.name}: {value.name} is {TensorType.of(operand)}, but the graph takes {value.type}; "
                "convert it, or make a graph for it with graph.retyped"
            )


def run(
    graph: Graph,
    arrays: Sequence[np.ndarray],
    device: str | None,
    allocate: OutputAllocator = fresh,
    seconds: list[float] | None = None,
) -> list[np.ndarray]:
    """A plan leaves the cache while it runs, so that another thread makes its own and never shares buffers.

    A run that times each node has a plan of its own, which is never fused.
    """
    key = (device, seconds is None, changes.revision, *[(array.dtype, array.shape, array.device) for array in arrays])
    plans = graph._plans
    plan = plans.pop(key, None)
    if plan is None:
        require_input_types(graph, arrays)
        places = [devices.device_of(array) for array in arrays]
        plan = Plan(graph, [TensorType.of(array) for array in arrays], places, device or devices.common_device(arrays))
        for oldest in list(plans)[: 1 - _PLANS_KEPT]:
            plans.pop(oldest, None)
    elif plan.runs >= plan.fuse_after and seconds is None:
        plan = _fused_if_it_pays(graph, plan, arrays)
    try:
        plan.runs += 1
        return plan.run(arrays, allocate, seconds)
    finally:
        plans[key] = plan


def _fused_if_it_pays(graph: Graph, plan: Plan, arrays: Sequence[np.ndarray]) -> Plan:
    """It goes by bytes and not by the clock, so that a program gives the same bits each time that it is run."""
    runs = plan.runs
    if runs == PLAIN_RUNS and runs < (due := plan.runs_before_fusing_pays()):
        plan.fuse_after = due
        return plan
    types = [TensorType.of(array) for array in arrays]
    fused, due = fuse.call(graph, types, runs)
    if fused is not None:
        plan = Plan(fused, types, ["cpu"] * len(types), "cpu")
    plan.runs, plan.fuse_after = runs, max(due, 2 * runs)
    return plan


def steps(
    graph: Graph, arguments: Sequence[Any], by_name: Mapping[str, Any], device: str | None, computed: dict[Value, Any]
) -> Iterator[Step]:
    """Fills `computed` as it goes. A broken graph runs up to the node at fault."""
    operands = bind(graph, arguments, by_name)
    require_input_types(graph, operands)
    # As in a plan, a node that names no device runs where the graph's inputs are, and not where its own are.
    if device is None and ((found := devices.common_device(operands)) != "cpu" or any(n.device for n in graph.nodes)):
        device = found
    computed.update(zip(graph.inputs, operands, strict=True))
    computed.update((value, value.data.copy()) for value in graph.values if value.data is not None)
    return _steps(graph, device, computed)


def _steps(graph: Graph, device: str | None, computed: dict[Value, Any]) -> Iterator[Step]:
    def read(value: Value) -> Any:
        if value not in computed:
            raise undefined_error(value)
        return computed[value]

    for node in graph.order():
        with node.blamed():
            operator, inputs, attrs = node.bound()
            operands = map_leaves(read, inputs)
            start = time.perf_counter()
            results = leaves(tracing.call(operator, operands, attrs, node.device or device))
            devices.synchronize(node.device or device)
            seconds = time.perf_counter() - start
            require_output_count(node, len(results))
        computed.update(zip(node.output_values, results, strict=True))
        read_and_written = ({v.name: computed[v] for v in side} for side in (node.input_values, node.output_values))
        yield Step(node, next(read_and_written), next(read_and_written), seconds)
    map_leaves(read, graph.outputs)
