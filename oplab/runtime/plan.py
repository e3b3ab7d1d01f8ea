"""A graph prepared for inputs of given types: validated, with its buffers assigned and its kernels bound."""

from __future__ import annotations

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from operator import itemgetter
from typing import Any

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph import Graph, Node, Value
from oplab.graph.analysis import output_types, require_output_count, undefined_error
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.runtime import eager
from oplab.types import TensorType, shapes_agree

Action = Callable[[], object]
OutputAllocator = Callable[[int, TensorType], np.ndarray]
"""Gives the array for the graph's output at a position."""


def fresh(position: int, type_: TensorType) -> np.ndarray:
    return np.empty(type_.shape, type_.dtype)  # type: ignore[type-var]


def is_exact(type_: TensorType | None) -> bool:
    return type_ is not None and None not in type_.shape


class Plan:
    """Every value has a slot. A constant or a pooled buffer stays in its slot; the others are filled by each run.

    No two live values share memory, and a node's outputs never overlap its inputs. A plan serves one run at a time.
    """

    def __init__(self, graph: Graph, input_types: Sequence[TensorType], device: str) -> None:
        values = graph.values
        self.nodes = graph.order()
        self._slot = {value: slot for slot, value in enumerate(values)}
        self._slots: list[Any] = [value.data for value in values]
        self._inputs = [self._slot[value] for value in graph.inputs]
        self._outputs: list[tuple[int, bool]] = []
        self._position: dict[Value, int] = {}
        for position, value in enumerate(graph.output_values):
            if not value.is_defined:
                raise undefined_error(value)
            needs_copy = value.producer is None or self._position.setdefault(value, position) != position
            self._outputs.append((self._slot[value], needs_copy))
        self._types = {value: value.type for value in values if value.data is not None}
        self._types.update(zip(graph.inputs, input_types, strict=True))
        self._written_outputs: list[tuple[int, int, TensorType]] = []
        self._actions = self._compile(device)
        self._transient = [slot for slot, array in enumerate(self._slots) if array is None]

    def run(
        self, arrays: Sequence[np.ndarray], allocate: OutputAllocator = fresh, seconds: list[float] | None = None
    ) -> list[np.ndarray]:
        """The outputs, which share no memory with the inputs or the plan. `seconds` collects each node's time."""
        slots, index = self._slots, None
        try:
            for slot, array in zip(self._inputs, arrays, strict=True):
                slots[slot] = array
            for slot, position, type_ in self._written_outputs:
                slots[slot] = allocate(position, type_)
            actions = self._actions if seconds is None else [_timed(action, seconds) for action in self._actions]
            for index, action in enumerate(actions):  # noqa: B007  (the handler reads it)
                action()
            index = None
            return [slots[slot].copy() if needs_copy else slots[slot] for slot, needs_copy in self._outputs]
        except Exception as error:
            if index is not None:
                self.nodes[index].blame(error)
            raise
        finally:
            for slot in self._transient:
                slots[slot] = None

    def _compile(self, device: str) -> list[Action]:
        calls, last_read, last_seen = [], {}, {}
        for node in self.nodes:
            try:
                types = output_types(node, self._types)
                operator, inputs, attrs = node.bound()
                calls.append((node, operator, operator.kernel_for(node.device or device), inputs, attrs, types))
            except Exception as error:
                node.blame(error)
                raise
            outputs = node.output_values
            self._types.update(zip(outputs, leaves(types), strict=False))
            last_read.update(dict.fromkeys([*leaves(operator.data_inputs(inputs)), *outputs], node))
            last_seen.update(dict.fromkeys([*leaves(inputs), *outputs], node))

        actions = []
        pool: defaultdict[TensorType, list[np.ndarray]] = defaultdict(list)
        for node, operator, kernel, inputs, attrs, types in calls:
            touched = [*node.input_values, *node.output_values]
            is_static = not operator.has_sizing and all(is_exact(self._types.get(value)) for value in touched)
            if is_static and kernel.writes:
                self._assign_buffers(node, pool)
                outputs = with_leaves(types, node.output_values)
                arguments = inputs + (outputs if isinstance(outputs, tuple) else (outputs,))
                action = self._launch(kernel.hook.bound(attrs), arguments)
            else:
                function = kernel.hook.bound(attrs) if is_static else _general(operator, attrs, node.device or device)
                action = self._collect(node, function, inputs)
            if is_static and operator.reads_values_before_launch:
                action = _both(self._launch(_validator(operator, attrs), inputs), action)

            spent = []
            for value in dict.fromkeys(touched):
                if value.producer and not value.is_output:
                    buffer = self._slots[self._slot[value]]
                    # A reader of the shape alone may see a buffer that has gone to another value of the same type.
                    if buffer is not None and last_read[value] is node:
                        pool[TensorType.of(buffer)].append(buffer)
                    elif buffer is None and last_seen[value] is node:
                        spent.append(self._slot[value])
            actions.append(_releasing(action, self._slots, spent) if spent else action)
        return actions

    def _assign_buffers(self, node: Node, pool: defaultdict[TensorType, list[np.ndarray]]) -> None:
        for value in node.output_values:
            slot, type_ = self._slot[value], self._types[value]
            assert type_ is not None
            if value.is_output:
                self._written_outputs.append((slot, self._position[value], type_))
            else:
                self._slots[slot] = pool[type_].pop() if pool[type_] else fresh(0, type_)

    def _gatherer(self, arguments: tuple[Any, ...]) -> Callable[[list[Any]], Sequence[Any]]:
        nested = map_leaves(self._slot.__getitem__, arguments)
        if not nested or not all(isinstance(slot, int) for slot in nested):
            return lambda slots: map_leaves(slots.__getitem__, nested)
        return itemgetter(*nested) if len(nested) > 1 else itemgetter(slice(nested[0], nested[0] + 1))

    def _launch(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Action:
        slots, gather = self._slots, self._gatherer(arguments)
        if all(slots[self._slot[value]] is not None for value in leaves(arguments)):
            return functools.partial(function, *gather(slots))
        return lambda: function(*gather(slots))

    def _collect(self, node: Node, function: Callable[..., Any], inputs: tuple[Any, ...]) -> Action:
        """Runs a node whose outputs come back from the call. Later kernels trust their types, so those are checked."""
        slots, gather = self._slots, self._gatherer(inputs)
        targets = [(self._slot[value], self._types.get(value)) for value in node.output_values]

        def action() -> None:
            operands = gather(slots)
            results = leaves(function(*operands))
            if len(results) != len(targets):
                require_output_count(node, len(results))
            for (slot, type_), result in zip(targets, results, strict=False):
                array = np.asarray(result)
                if type_ and (array.dtype != type_.dtype or array.shape != type_.shape):
                    require_type(node, array, type_)
                slots[slot] = eager.detached(array, operands)

        return action


def require_type(node: Node, array: np.ndarray, expected: TensorType) -> None:
    if array.dtype != expected.dtype or not shapes_agree(array.shape, expected.shape):
        raise DefinitionError(f"{node.op} gave {TensorType.of(array)}, but its shape rule says {expected}; fix either")


def _general(operator: Any, attrs: dict[str, Any], device: str) -> Callable[..., Any]:
    return lambda *inputs: eager.run(operator, inputs, attrs, device)


def _validator(operator: Any, attrs: dict[str, Any]) -> Callable[..., Any]:
    return lambda *inputs: operator.prepare(inputs, attrs)


def _both(first: Action, second: Action) -> Action:
    return lambda: (first(), second())


def _releasing(action: Action, slots: list[Any], spent: list[int]) -> Action:
    def releasing() -> None:
        action()
        for slot in spent:
            slots[slot] = None

    return releasing


def _timed(action: Action, seconds: list[float]) -> Action:
    def timed() -> None:
        start = time.perf_counter()
        action()
        seconds.append(time.perf_counter() - start)

    return timed
