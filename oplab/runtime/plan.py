"""A graph prepared for inputs of given types: validated, with its buffers assigned and its kernels bound."""

from __future__ import annotations

import functools
import math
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
from oplab.runtime import devices, eager
from oplab.types import TensorType, shapes_agree

Action = Callable[[], object]
Pool = defaultdict[tuple[TensorType, str], list[Any]]
OutputAllocator = Callable[[int, TensorType, str], Any]
"""Gives the array for the graph's output at a position, on a device."""

PLAIN_RUNS = 2
"""However large a graph is, so many runs come before any fusion: it may be run only once, or be timed only once."""
COMPILATION_BYTES = 4 << 30
"""Elementwise nodes write about this much in the time that it takes to compile one loop."""
LEAST_FUSED_BYTES = 1 << 20
"""On a smaller array, a short chain may save less than it costs to launch the loop."""


def fresh(position: int, type_: TensorType, device: str) -> Any:
    return devices.empty(type_, device)


def is_exact(type_: TensorType | None) -> bool:
    return type_ is not None and None not in type_.shape


class Plan:
    """Every value has a slot. A constant or a pooled buffer stays in its slot; the others are filled by each run.

    No two live values share memory, and a node's outputs never overlap its inputs. A plan serves one run at a time.
    A value stays on the device of the node that wrote it. An input or a constant that one device reads goes there once.
    """

    def __init__(
        self, graph: Graph, input_types: Sequence[TensorType], input_devices: Sequence[str], device: str
    ) -> None:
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
        self._written_outputs: list[tuple[int, int, TensorType, str]] = []
        self._node_devices = [node.device or device for node in self.nodes]
        self._devices = defaultdict(lambda: "cpu", zip(graph.inputs, input_devices, strict=True))
        self._moved_inputs: list[tuple[int, str]] = []
        self._is_on_host = {*self._node_devices, *input_devices} <= {"cpu"}
        if not self._is_on_host:
            self._place(values, device)
        self._actions = self._compile(device)
        self._transient = [slot for slot, array in enumerate(self._slots) if array is None]
        self.runs = 0
        self.fuse_after: float = PLAIN_RUNS
        """The number of runs after which to ask again whether fusing pays."""

    def runs_before_fusing_pays(self) -> float:
        """A lower bound, which spares small graphs the search for chains."""
        types = (type_ for value, type_ in self._types.items() if value.producer and type_)
        sizes = ((type_.size or 0) * type_.dtype.itemsize for type_ in types)
        written = sum(size for size in sizes if size >= LEAST_FUSED_BYTES)
        return COMPILATION_BYTES / written if written and self._is_on_host else math.inf

    def run(
        self, arrays: Sequence[np.ndarray], allocate: OutputAllocator = fresh, seconds: list[float] | None = None
    ) -> list[np.ndarray]:
        """The outputs, which share no memory with the inputs or the plan. `seconds` collects each node's time."""
        slots, index = self._slots, None
        try:
            for slot, array in zip(self._inputs, arrays, strict=True):
                slots[slot] = array
            for slot, device in self._moved_inputs:
                slots[slot] = devices.to_device(slots[slot], device)
            for slot, position, type_, device in self._written_outputs:
                slots[slot] = allocate(position, type_, device)
            actions = self._actions
            if seconds is not None:
                actions = [_timed(*pair, seconds) for pair in zip(actions, self._node_devices, strict=True)]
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

    def _place(self, values: Sequence[Value], default: str) -> None:
        for value in values:
            readers = {node.device or default for node in value.consumers}
            if value.producer:
                self._devices[value] = value.producer.device or default
            elif len(readers) == 1 and readers != {self._devices[value]}:
                slot, device = self._slot[value], readers.pop()
                self._devices[value] = device
                if value.data is not None:
                    self._slots[slot] = devices.to_device(value.data, device)
                elif slot in self._inputs:
                    self._moved_inputs.append((slot, device))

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
        pool: Pool = defaultdict(list)
        for node, operator, kernel, inputs, attrs, types in calls:
            touched = [*node.input_values, *node.output_values]
            is_static = not operator.has_sizing and all(is_exact(self._types.get(value)) for value in touched)
            place, function = node.device or device, kernel.hook.bound(attrs)
            on_host = place == "cpu" and all(self._devices[value] == "cpu" for value in node.input_values)
            if not is_static:
                function = _general(eager.run if on_host else eager.run_anywhere, operator, attrs, place)
            elif not on_host:
                function = devices.on(place, function)
            if is_static and kernel.writes:
                self._assign_buffers(node, pool)
                outputs = with_leaves(types, node.output_values)
                arguments = inputs + (outputs if isinstance(outputs, tuple) else (outputs,))
                action = self._launch(function, arguments)
            else:
                action = self._collect(node, function, inputs)
            if is_static and operator.reads_values_before_launch:
                action = _both(self._launch(_validator(operator, attrs, on_host, place), inputs), action)

            spent = []
            for value in dict.fromkeys(touched):
                if value.producer and not value.is_output:
                    buffer = self._slots[self._slot[value]]
                    # A reader of the shape alone may see a buffer that has gone to another value of the same type.
                    if buffer is not None and last_read[value] is node:
                        pool[TensorType.of(buffer), self._devices[value]].append(buffer)
                    elif buffer is None and last_seen[value] is node:
                        spent.append(self._slot[value])
            actions.append(_releasing(action, self._slots, spent) if spent else action)
        return actions

    def _assign_buffers(self, node: Node, pool: Pool) -> None:
        for value in node.output_values:
            slot, type_, device = self._slot[value], self._types[value], self._devices[value]
            assert type_ is not None
            if value.is_output:
                self._written_outputs.append((slot, self._position[value], type_, device))
            else:
                self._slots[slot] = pool[type_, device].pop() if pool[type_, device] else fresh(0, type_, device)

    def _gatherer(self, arguments: tuple[Any, ...]) -> Callable[[list[Any]], Sequence[Any]]:
        nested = map_leaves(self._slot.__getitem__, arguments)
        if not nested or not all(isinstance(slot, int) for slot in nested):
            return _reader(nested)
        return itemgetter(*nested) if len(nested) > 1 else itemgetter(slice(nested[0], nested[0] + 1))

    def _launch(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> Action:
        slots, gather = self._slots, self._gatherer(arguments)
        if all(slots[self._slot[value]] is not None for value in leaves(arguments)):
            return functools.partial(function, *gather(slots))
        return lambda: function(*gather(slots))

    def _collect(self, node: Node, function: Callable[..., Any], inputs: tuple[Any, ...]) -> Action:
        """Runs a node whose outputs come back from the call. Later kernels trust their types, so those are checked."""
        slots, gather = self._slots, self._gatherer(inputs)
        gather_flat = self._gatherer(tuple(leaves(inputs)))
        targets = [(self._slot[value], self._types.get(value)) for value in node.output_values]

        def action() -> None:
            results = leaves(function(*gather(slots)))
            if len(results) != len(targets):
                require_output_count(node, len(results))
            for (slot, type_), result in zip(targets, results, strict=False):
                array = devices.as_array(result)
                if type_ and (array.dtype != type_.dtype or array.shape != type_.shape):
                    require_type(node, array, type_)
                slots[slot] = eager.detached(array, gather_flat(slots))

        return action


def _reader(nested: Any) -> Callable[[list[Any]], Any]:
    """Reads the slots whose numbers are `nested`. Made once for a plan, as `map_leaves` in every run is slower."""
    if not isinstance(nested, list | tuple):
        return (lambda slots: None) if nested is None else itemgetter(nested)
    kind, readers = type(nested), list(map(_reader, nested))
    return lambda slots: kind([read(slots) for read in readers])


def require_type(node: Node, array: np.ndarray, expected: TensorType) -> None:
    if array.dtype != expected.dtype or not shapes_agree(array.shape, expected.shape):
        raise DefinitionError(f"{node.op} gave {TensorType.of(array)}, but its shape rule says {expected}; fix either")


def _general(run: Callable[..., Any], operator: Any, attrs: dict[str, Any], device: str) -> Callable[..., Any]:
    return lambda *inputs: run(operator, inputs, attrs, device)


def _validator(operator: Any, attrs: dict[str, Any], on_host: bool, device: str) -> Callable[..., Any]:
    if on_host:
        return lambda *inputs: operator.prepare(inputs, attrs)
    return lambda *inputs: devices.prepare(operator, inputs, attrs, device)


def _both(first: Action, second: Action) -> Action:
    return lambda: (first(), second())


def _releasing(action: Action, slots: list[Any], spent: list[int]) -> Action:
    def releasing() -> None:
        action()
        for slot in spent:
            slots[slot] = None

    return releasing


def _timed(action: Action, device: str, seconds: list[float]) -> Action:
    def timed() -> None:
        start = time.perf_counter()
        action()
        devices.synchronize(device)
        seconds.append(time.perf_counter() - start)

    return timed
