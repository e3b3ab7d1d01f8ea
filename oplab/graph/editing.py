"""The structure of a graph, and the edits that keep its links consistent. Whether it makes sense is asked later."""

from __future__ import annotations

from collections import Counter
from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from oplab.errors import DefinitionError
from oplab.graph.analysis import ancestry
from oplab.graph.names import Namespace
from oplab.graph.nodes import Node, Value
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator, registry
from oplab.types import TensorType, unmasked


class Structure:
    """The part of `Graph` that holds and edits values and nodes. Wherever one is wanted, its name will do."""

    def __init__(self, name: str = "graph") -> None:
        self.name = name
        self.annotations: dict[str, Any] = {}
        self._values: Namespace[Value] = Namespace("value")
        self._nodes: Namespace[Node] = Namespace("node")
        self._inputs: list[Value] = []
        self._outputs: Any = ()
        self._output_names: tuple[str, ...] = ()
        self._returned: set[Value] = set()
        self._plans: dict[Hashable, Any] = {}

    # Looking

    @property
    def nodes(self) -> list[Node]:
        """In the order they were added. `order()` is the order they run in."""
        return list(self._nodes)

    @property
    def values(self) -> list[Value]:
        return list(self._values)

    @property
    def inputs(self) -> list[Value]:
        return list(self._inputs)

    @property
    def outputs(self) -> Any:
        """What a call returns: a value, or a tuple or list of them. Assign to it, or use `set_outputs`."""
        return self._outputs

    @outputs.setter
    def outputs(self, outputs: Any) -> None:
        self.set_outputs(outputs)

    @property
    def output_values(self) -> list[Value]:
        return leaves(self._outputs)

    @property
    def output_names(self) -> tuple[str, ...]:
        """The blobs that a workspace writes the outputs to. They outlast edits, and may be the names of inputs."""
        return self._output_names

    def node(self, name: Node | str) -> Node:
        return self._nodes.get(name)

    def value(self, name: Value | str) -> Value:
        return self._values.get(name)

    def _node_or_value(self, item: Any) -> Node | Value:
        return self.node(item) if item in self._nodes or isinstance(item, Node) else self.value(item)

    def __contains__(self, item: Node | Value | str) -> bool:
        return item in self._nodes or item in self._values

    def unique_name(self, stem: str) -> str:
        """A name that no node or value has."""
        name = self._values.unique(stem)
        while name in self._nodes or name in self._values:
            name = self._values.unique(self._nodes.unique(name))
        return name

    # Creating

    def create_value(self, name: str, type: TensorType | None = None) -> Value:
        """A value that nothing produces yet."""
        return self._values.add(Value(self, name, type))

    def input(self, name: str, dtype: Any = None, shape: Sequence[int | None] | None = None) -> Value:
        """Adds an input: `input("x", "float32", (None, 3))`, `input("x", array)`, or `input("x")` for any tensor."""
        type_ = _input_type(name, dtype, shape)
        value = self._undefined(name) or self.create_value(name)
        value.is_input, value.type = True, type_ or value.type
        self._inputs.append(value)
        return value

    def constant(self, array: Any, name: str | None = None) -> Value:
        """Adds a value that holds a copy of `array`."""
        data = np.array(unmasked(array), order="C")
        value = self.create_value(self._values.unique("constant") if name is None else name, TensorType.of(data))
        value.data = data
        return value

    def create_node(
        self,
        operator: Operator | str,
        inputs: Sequence[Any] = (),
        outputs: Any = 1,
        attrs: Mapping[str, Any] | None = None,
        *,
        name: str | None = None,
        device: str | None = None,
    ) -> Node:
        """Adds a node without judging it: the operator may be unknown, and the inputs wrong for it.

        `outputs` is a count of new values; or names, or values that nothing produces, nested as the result is.
        """
        node = Node(self, name or "", operator)
        if name is None:
            node._name = self._nodes.unique(node.op.removeprefix(registry.USER_PREFIX))
        self._nodes.require_free(node.name)
        inputs = self._as_inputs(inputs)
        if isinstance(outputs, int):
            names = self._fresh_names(node.name, outputs)
            outputs = names[0] if outputs == 1 else tuple(names)
        else:
            self._require_writable(leaves(outputs))
        node.attrs, node._device = attrs or {}, device
        node._connect(inputs)
        node._outputs = map_leaves(lambda output: self._undefined(output) or self.create_value(output), outputs)
        node._written = tuple(leaves(node.outputs))
        for value in node._written:
            value.producer = node
        return self._nodes.add(node)

    def _as_inputs(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        find = self._values.get
        return tuple(
            list(map(find, entry)) if isinstance(entry, list | tuple) else None if entry is None else find(entry)
            for entry in ([inputs] if isinstance(inputs, str | Value) else inputs)
        )

    def _fresh_names(self, stem: str, count: int) -> list[str]:
        return [self._values.unique(stem if count == 1 else f"{stem}.{position}") for position in range(count)]

    def _undefined(self, item: Value | str) -> Value | None:
        return self.value(item) if item in self._values and not self.value(item).is_defined else None

    def _require_writable(self, outputs: list[Any]) -> None:
        names = [self.value(output).name if isinstance(output, Value) else output for output in outputs]
        for name in names:
            if not self._undefined(name):
                self._values.require_free(name)
        _require_distinct(names, "a node writes each value once")

    def set_outputs(self, outputs: Any, names: Sequence[str] | str | None = None) -> None:
        """Says what the graph returns, and under which names: by default, those of the values."""
        outputs = map_leaves(self.value, outputs)
        values = leaves(outputs)
        if names is None:
            repeats: Counter[Value] = Counter()
            names = []
            for value in values:
                names.append(self.unique_name(f"{value.name}:{repeats[value]}") if repeats[value] else value.name)
                repeats[value] += 1
        names = (names,) if isinstance(names, str) else tuple(names)
        if len(names) != len(values) or not all(isinstance(name, str) and name for name in names):
            raise DefinitionError(f"the graph has {len(values)} output(s), which cannot be named {list(names)}")
        _require_distinct(names, "give each output a name of its own")
        before = self._returned
        self._outputs, self._output_names, self._returned = outputs, names, set(values)
        self._edited(before)

    # Changing

    def replace_uses(self, old: Value | str, new: Value | str, *, but: Container[Node] = ()) -> None:
        """Makes the readers of `old`, and the graph's outputs, take `new`: all `but` some, and `new`'s producer."""
        old, new = self.value(old), self.value(new)

        def swap(value: Value) -> Value:
            return new if value is old else value

        for node in old.consumers:
            if node is not new.producer and node not in but:
                node.inputs = map_leaves(swap, node.inputs)
        if old.is_output:
            self.set_outputs(map_leaves(swap, self._outputs), self._output_names)

    def replace_node(self, old: Node | str, new: Node | str) -> None:
        """Makes the readers of each of `old`'s outputs read `new`'s, and removes `old`."""
        old, new = self.node(old), self.node(new)
        if len(old.output_values) != len(new.output_values):
            counts = f"{len(old.output_values)} output(s), but {new.name!r} has {len(new.output_values)}"
            raise DefinitionError(f"node {old.name!r} has {counts}; use replace_uses on each value")
        if old is not new:
            for before, after in zip(old.output_values, new.output_values, strict=True):
                self.replace_uses(before, after)
            self.remove(old)

    def remove(self, *items: Node | Value | str) -> None:
        """Removes nodes, inputs and constants. A value that is still read stays behind, with nothing to produce it."""
        chosen = dict.fromkeys(map(self._node_or_value, items))
        for item in chosen:
            if isinstance(item, Value) and item.producer and item.producer not in chosen:
                raise DefinitionError(f"{item.name!r} is an output of node {item.producer.name!r}; remove the node")
        for item in chosen:
            orphans = item.output_values if isinstance(item, Node) else [item]
            if isinstance(item, Node):
                item.inputs = ()
                self._nodes.remove(item)
            elif item.is_input:
                self._inputs.remove(item)
            for value in orphans:
                value.producer, value.is_input, value.data = None, False, None
            self._edited(orphans)

    def prune(self, keep: Iterable[Node | str] = ()) -> None:
        """Removes the nodes and constants that neither an output nor one of the nodes to `keep` depends on."""
        needed = set(ancestry([*map(self.node, keep), *(v.producer for v in self.output_values if v.producer)])[0])
        self.remove(*(node for node in self._nodes if node not in needed))
        self.remove(*(value for value in self._values if value.data is not None and not value.is_read))

    def _edited(self, released: Iterable[Value] = ()) -> None:
        self._plans = {}  # Not cleared: a plan that is running now will go back into the old one.
        for value in released:
            if not (value.is_defined or value.is_read) and value in self._values:
                self._values.remove(value)


def _require_distinct(names: Sequence[str], advice: str) -> None:
    if len(set(names)) < len(names):
        raise DefinitionError(f"{Counter(names).most_common(1)[0][0]!r} is named twice; {advice}")


def _input_type(name: str, dtype: Any, shape: Sequence[int | None] | None) -> TensorType | None:
    if shape is None and (dtype is None or isinstance(dtype, np.ndarray | np.generic | TensorType)):
        return None if dtype is None else TensorType.of(dtype)
    sizes = list(shape) if isinstance(shape, list | tuple) else [-1]
    if dtype is None or not all(n is None or (isinstance(n, int | np.integer) and n >= 0) for n in sizes):
        raise DefinitionError(
            f"input {name!r} cannot have the dtype {dtype!r} and the shape {shape!r}; "
            f"write graph.input({name!r}, 'float32', (None, 3)), with None for a size that may vary"
        )
    return TensorType(dtype, [None if size is None else int(size) for size in sizes])
