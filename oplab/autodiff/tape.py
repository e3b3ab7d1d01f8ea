"""Runs a function's operators at once, and keeps what their gradient rules will read."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.autodiff.rules import apply_rule
from oplab.graph import Graph, Node, Value
from oplab.graph.nodes import blame, snapshot
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import Operator, SparseGradient
from oplab.operators.keys import NoKey, attribute_key
from oplab.runtime import devices
from oplab.runtime.tracer import Tracer
from oplab.runtime.tracing import Recorder, call
from oplab.types import TensorType, is_float

_ALWAYS_COPIED = 1 << 16
"""Elements. Copying fewer is faster than finding out whether a rule reads them."""
_REMEMBERED_RULES = 256
_ARRAYS = np.ndarray, devices.DeviceArray
_places_read: dict[Hashable, list[int]] = {}
_NO_GRAPH = Graph("tape")


@dataclass(slots=True)
class Entry:
    """One call. A graph's node would do, but its names and links take longer to make than a small kernel runs."""

    operator: Operator
    inputs: tuple[Any, ...]
    attrs: dict[str, Any]
    outputs: Any
    output_values: list[Value]
    read: set[Value] | None = None

    def bound(self) -> tuple[Operator, tuple[Any, ...], dict[str, Any]]:
        return self.operator, self.inputs, self.attrs

    def blame(self, error: BaseException) -> None:
        blame(error, self.operator.name, f"a call on {self.inputs}")

    def read_by_rule(self) -> set[Value]:
        """The values whose elements the gradient rule needs."""
        if self.read is None:
            self.read = _read_by_rule(self)
        return self.read


class Tape(Recorder):
    def __init__(self) -> None:
        super().__init__(_NO_GRAPH)
        self.entries: list[Entry] = []
        self.data: dict[Value, Any] = {}
        """Arrays, or the tracers of an enclosing recorder."""
        self._given: set[Value] = set()
        self._borrowed: set[Value] = set()
        """Those that are still in the user's memory, which may be overwritten before the backward runs."""
        self._copies: dict[int, np.ndarray] = {}

    def _kept(self, name: str, tensor: Any) -> Value:
        self.data[value := Value(_NO_GRAPH, name, TensorType(tensor.dtype, tensor.shape))] = tensor
        return value

    def value_of(self, operand: Any) -> Value:
        if self.owns(operand):
            return operand.value
        self._given.add(value := self._kept("x", operand.copy() if isinstance(operand, Tracer) else operand))
        if isinstance(operand, _ARRAYS):
            self._borrowed.add(value)
        return value

    def data_of(self, tracer: Any) -> Any:
        return self.data[tracer.value] if self.owns(tracer) else tracer

    def apply(self, operator: Operator, operands: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
        results = call(operator, map_leaves(self.data_of, operands), attrs, device)
        inputs = map_leaves(self.value_of, operands)
        # A user's kernel may give a view of an input, or a buffer of its own.
        values = [self._kept(operator.name, each if operator.built_in else each.copy()) for each in leaves(results)]
        settings = {name: map_leaves(snapshot, each) for name, each in attrs.items()}
        self.entries.append(entry := Entry(operator, inputs, settings, with_leaves(results, values), values))
        if borrowed := self._borrowed.intersection(leaves(inputs)):
            if max([self.data[value].size for value in borrowed]) > _ALWAYS_COPIED:
                borrowed &= entry.read_by_rule()
            for value in borrowed:
                self.data[value] = self._copy(self.data[value])
            self._borrowed -= borrowed
        return self.tracers(entry.outputs)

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
        if value in self._given or (self.data[value].size or 0) <= _ALWAYS_COPIED:
            return True
        near = (each for each in self.entries if value in each.output_values or value in leaves(each.inputs))
        return any(value in entry.read_by_rule() for entry in near)


def copy_of(tensor: Any) -> Any:
    if type(tensor) is not np.ndarray or tensor.size <= _ALWAYS_COPIED or not tensor.flags.c_contiguous:
        return np.array(tensor) if isinstance(tensor, np.ndarray | np.generic) else tensor.copy()
    cpu.elementwise.copy(tensor, copy := devices.empty(TensorType.of(tensor), "cpu"))
    return copy


def _read_by_rule(entry: Entry) -> set[Value]:
    operator, inputs, attrs = entry.bound()
    values = list(dict.fromkeys(leaves(inputs) + entry.output_values))
    if operator.gradient_rule is None or not operator.built_in:
        return set(values if operator.gradient_rule else ())
    try:
        operands = repr(map_leaves(values.index, inputs)), *[(each.dtype, each.shape) for each in values]
        key = operator.key, *operands, *map(attribute_key, attrs.values())
    except NoKey:
        return set(values)
    if (places := _places_read.get(key)) is None:
        if len(_places_read) >= _REMEMBERED_RULES:
            _places_read.clear()
        places = _places_read[key] = _traced(entry, values)
    return {values[at] for at in places}


def _traced(entry: Entry, values: list[Value]) -> list[int]:
    graph = Graph()

    def stand_in(value: Value) -> Value:
        return graph.input(graph.unique_name("x"), value.type)

    with Recorder(graph) as recorder:
        twins = {value: stand_in(value) for value in values}
        upstream = map_leaves(lambda v: recorder.tracers(stand_in(v)) if is_float(v.dtype) else None, entry.outputs)
        given = [each for _, each in apply_rule(entry, upstream, lambda v: recorder.tracers(twins[v]), values)]
        parts = [[each.indices, each.values] if isinstance(each, SparseGradient) else each for each in given]
        read = set(map(recorder.value_of, leaves(parts)))
    for operator, inputs, _ in map(Node.bound, graph.nodes):
        read.update(leaves(operator.data_inputs(inputs)))
    return [at for at, twin in enumerate(twins.values()) if twin in read]
