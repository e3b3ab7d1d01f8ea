"""Runs a function's operators at once, and keeps what their gradient rules will read."""

from __future__ import annotations

from collections.abc import Hashable
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.autodiff.rules import apply_rule
from oplab.graph import Graph, Node, Value
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator, SparseGradient
from oplab.operators.keys import NoKey, attribute_key
from oplab.runtime import devices
from oplab.runtime.tracer import Tracer
from oplab.runtime.tracing import Recorder, call
from oplab.types import TensorType, is_float

_ALWAYS_COPIED = 1 << 16
"""Elements. Copying fewer is faster than finding out whether a rule reads them."""
_REMEMBERED_RULES = 256
_places_read: dict[Hashable, list[int]] = {}


class Tape(Recorder):
    def __init__(self) -> None:
        super().__init__(Graph("tape"))
        self.data: dict[Value, Any] = {}
        """Arrays, or the tracers of an enclosing recorder."""
        self._borrowed: set[Value] = set()
        """Those that are still in the user's memory, which may be overwritten before the backward runs."""
        self._copies: dict[int, np.ndarray] = {}

    def value_of(self, operand: Any) -> Value:
        if self.owns(operand):
            return operand.value
        value = self.graph.input(self.graph.unique_name("x"), TensorType.of(operand))
        self.data[value] = operand.copy() if isinstance(operand, Tracer) else operand
        if isinstance(operand, np.ndarray | devices.DeviceArray):
            self._borrowed.add(value)
        return value

    def data_of(self, tracer: Any) -> Any:
        return self.data[tracer.value] if self.owns(tracer) else tracer

    def apply(self, operator: Operator, operands: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
        results = call(operator, map_leaves(self.data_of, operands), attrs, device)
        inputs = map_leaves(self.value_of, operands)
        node = self.graph.create_node(operator, inputs, len(leaves(results)), attrs, device=device)
        node._nest_outputs(results)
        for value, result in zip(node.output_values, leaves(results), strict=True):
            # A user's kernel may give a view of an input, or a buffer of its own.
            value.type, self.data[value] = TensorType.of(result), result if operator.built_in else result.copy()
        borrowed = self._borrowed.intersection(node.input_values)
        if any(self.data[value].size > _ALWAYS_COPIED for value in borrowed):
            borrowed &= _read_by_rule(node)
        for value in borrowed:
            self.data[value] = self._copy(self.data[value])
        self._borrowed -= borrowed
        return self.tracers(node.outputs)

    def _copy(self, array: Any) -> Any:
        """A constant that a loop uses many times is kept once."""
        if type(array) is not np.ndarray:
            return array.copy()
        known = self._copies.get(id(array))
        if known is None or TensorType.of(known) != TensorType.of(array) or known.tobytes() != array.tobytes():
            known = self._copies[id(array)] = copy_of(array)
        return known

    def is_needed(self, value: Value) -> bool:
        """Whether the backward may read the value's elements, or they may be the user's."""
        if value.producer is None or (self.data[value].size or 0) <= _ALWAYS_COPIED:
            return True
        return any(value in _read_by_rule(node) for node in (value.producer, *value.consumers))


def copy_of(tensor: Any) -> Any:
    if type(tensor) is not np.ndarray or tensor.size <= _ALWAYS_COPIED or not tensor.flags.c_contiguous:
        return np.array(tensor) if isinstance(tensor, np.ndarray | np.generic) else tensor.copy()
    cpu.elementwise.copy(tensor, copy := devices.empty(TensorType.of(tensor), "cpu"))
    return copy


def _read_by_rule(node: Node) -> set[Value]:
    """The values whose elements the node's gradient rule needs."""
    (operator, inputs, attrs), values = node.bound(), list(dict.fromkeys([*node.input_values, *node.output_values]))
    if operator.gradient_rule is None or not operator.built_in:
        return set(values if operator.gradient_rule else ())
    try:
        operands = repr(map_leaves(values.index, inputs)), *(each.type for each in values)
        key = operator.key, *operands, *map(attribute_key, attrs.values())
    except NoKey:
        return set(values)
    if (places := _places_read.get(key)) is None:
        if len(_places_read) >= _REMEMBERED_RULES:
            _places_read.clear()
        places = _places_read[key] = _traced(node, values)
    return {values[at] for at in places}


def _traced(node: Node, values: list[Value]) -> list[int]:
    graph = Graph()

    def stand_in(value: Value) -> Value:
        return graph.input(graph.unique_name("x"), value.type)

    with Recorder(graph) as recorder:
        twins = {value: stand_in(value) for value in values}
        upstream = map_leaves(lambda v: recorder.tracers(stand_in(v)) if is_float(v.dtype) else None, node.outputs)
        given = [each for _, each in apply_rule(node, upstream, lambda v: recorder.tracers(twins[v]), values)]
        parts = [[each.indices, each.values] if isinstance(each, SparseGradient) else each for each in given]
        read = set(map(recorder.value_of, leaves(parts)))
    for operator, inputs, _ in map(Node.bound, graph.nodes):
        read.update(leaves(operator.data_inputs(inputs)))
    return [at for at, twin in enumerate(twins.values()) if twin in read]
