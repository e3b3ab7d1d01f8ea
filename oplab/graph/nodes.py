"""The values and nodes of a graph. Assigning to their properties edits the graph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from types import MappingProxyType
from typing import Any, Protocol

import numpy as np

from oplab.errors import DefinitionError, InputError, OplabError
from oplab.graph.names import Namespace
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import Operator, registry
from oplab.operators.operands import Symbol, as_operands, nest
from oplab.types import Shape, TensorType, dtype_name


class Owner(Protocol):
    """What values and nodes need of the `Graph` that they are in."""

    _values: Namespace[Value]
    _nodes: Namespace[Node]
    _returned: set[Value]

    def _as_inputs(self, inputs: Sequence[Any]) -> tuple[Any, ...]: ...

    def _edited(self, released: Iterable[Value] = ()) -> None: ...


class Value(Symbol):
    """A tensor in a graph: an input, a constant or a node's output. In a broken graph it may be none of these."""

    __slots__ = ("_name", "_type", "_uses", "annotations", "data", "graph", "is_input", "producer")

    def __init__(self, graph: Owner, name: str, type_: TensorType | None) -> None:
        self.graph = graph
        self.producer: Node | None = None
        self.is_input = False
        self.data: np.ndarray | None = None
        """The elements, if this is a constant."""
        self.annotations: dict[str, Any] = {}
        self._name = name
        self._type = type_
        self._uses: dict[Node, None] = {}

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.graph._values.rename(self, name)

    @property
    def type(self) -> TensorType | None:
        return self._type

    @type.setter
    def type(self, type_: TensorType | None) -> None:
        self._type = type_
        self.graph._edited()

    @property
    def dtype(self) -> np.dtype:
        return self._known_type().dtype

    @property
    def shape(self) -> Shape:
        return self._known_type().shape

    def _known_type(self) -> TensorType:
        if self._type is None:
            raise AttributeError(f"the type of {self._name!r} is not known; give the graph's inputs their types")
        return self._type

    @property
    def consumers(self) -> list[Node]:
        return list(self._uses)

    @property
    def is_output(self) -> bool:
        return self in self.graph._returned

    @property
    def is_read(self) -> bool:
        """Whether a node takes it or the graph returns it."""
        return bool(self._uses) or self.is_output

    @property
    def is_defined(self) -> bool:
        return self.producer is not None or self.is_input or self.data is not None

    def __repr__(self) -> str:
        return f"{self._name}: {self._type or '?'}"


class Node:
    """One call of an operator. Its inputs and outputs nest as the call's do: an entry may be a list, or `None`."""

    __slots__ = (
        "_attrs", "_bound", "_device", "_inputs", "_name", "_op", "_operator", "_outputs", "_read", "_written",
        "annotations", "graph", "origin",
    )  # fmt: skip
    _op: str
    _operator: Operator | None
    _bound: tuple[Operator, tuple[Any, ...], dict[str, Any]] | None

    def __init__(self, graph: Owner, name: str, operator: Operator | str) -> None:
        self.graph = graph
        self.origin: str | None = None
        """In a gradient graph, the name of the forward node whose gradient this node helps to compute."""
        self.annotations: dict[str, Any] = {}
        self._name = name
        self._inputs: tuple[Any, ...] = ()
        self._outputs: Any = ()
        self._read: tuple[Value, ...] = ()
        self._written: tuple[Value, ...] = ()
        self._attrs: dict[str, Any] = {}
        self._device: str | None = None
        self.operator = operator

    @property
    def name(self) -> str:
        return self._name

    @name.setter
    def name(self, name: str) -> None:
        self.graph._nodes.rename(self, name)

    @property
    def op(self) -> str:
        """The operator's name in the registry and in files."""
        return self._op

    @property
    def operator(self) -> Operator | None:
        """The operator that the node was given or, if it was given a name, the first to be found under that name."""
        if self._operator is None:
            self._operator = registry.find(self._op)
        return self._operator

    @operator.setter
    def operator(self, operator: Operator | str) -> None:
        if not isinstance(operator, Operator | str):
            raise DefinitionError(f"{operator!r} is not an operator; decorate it with @oplab.op, or give a name")
        self._op = operator if isinstance(operator, str) else operator.key
        self._operator = registry.find(operator) if isinstance(operator, str) else operator
        self._edited()

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self._inputs

    @inputs.setter
    def inputs(self, inputs: Sequence[Any]) -> None:
        self._connect(self.graph._as_inputs(inputs))

    def _connect(self, inputs: tuple[Any, ...]) -> None:
        before = self._read
        for value in before:
            value._uses.pop(self, None)
        self._inputs, self._read = inputs, tuple(leaves(inputs))
        for value in self._read:
            value._uses[self] = None
        self._edited(before)

    def _edited(self, released: tuple[Value, ...] = ()) -> None:
        self._bound = None
        self.graph._edited(released)

    @property
    def outputs(self) -> Any:
        return self._outputs

    def _nest_outputs(self, like: Any) -> None:
        self._outputs = with_leaves(like, self._written)

    @property
    def attrs(self) -> Mapping[str, Any]:
        """Read-only; to change one, assign `node.attrs = node.attrs | {"axis": 0}`."""
        return MappingProxyType(self._attrs)

    @attrs.setter
    def attrs(self, attrs: Mapping[str, Any]) -> None:
        self._attrs = {name: map_leaves(snapshot, value) for name, value in attrs.items()}
        self._edited()

    @property
    def device(self) -> str | None:
        """Where the node must run. With `None`, it runs wherever the graph does."""
        return self._device

    @device.setter
    def device(self, device: str | None) -> None:
        self._device = device
        self.graph._edited()

    @property
    def input_values(self) -> list[Value]:
        return list(self._read)

    @property
    def output_values(self) -> list[Value]:
        return list(self._written)

    def bound(self) -> tuple[Operator, tuple[Any, ...], dict[str, Any]]:
        """The operator, one entry for each of its inputs, and all its attributes; or an error if they do not fit."""
        if self._bound:
            return self._bound
        operator = self.operator or registry.lookup(self._op)
        if unknown := self._attrs.keys() - operator.attributes.keys():
            raise InputError(f"{operator!r} has no attribute {min(unknown)!r}")
        try:
            inputs, attrs = operator.bind(nest(operator, self._inputs), self._attrs)
        except TypeError as error:
            raise InputError(str(error)) from None
        self._bound = operator, as_operands(operator, inputs), attrs
        return self._bound

    def blame(self, error: BaseException) -> None:
        blame(error, self._name, repr(self))

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self.blame(error)
            raise

    def shown_attrs(self) -> list[str]:
        """`name=value` for each attribute that is not at its default."""
        defaults = self.operator.attributes if self.operator else {}
        return [
            f"{name}={format_attribute(value)}"
            for name, value in (self.operator.settings(self._attrs) if self.operator else self._attrs).items()
            if name not in defaults or repr(value) != repr(defaults[name])
        ]

    def __repr__(self) -> str:
        given = max((at + 1 for at, entry in enumerate(self._inputs) if entry is not None), default=0)
        arguments = [*map(_format_input, self._inputs[:given]), *self.shown_attrs()]
        arguments += [f"device={self._device!r}"] if self._device else []
        return f"{', '.join(map(repr, self.output_values))} = {self._op}({', '.join(arguments)})"


def blame(error: BaseException, name: str, call: str) -> None:
    """Names a node in an error that arose in it, and leaves the error's type as it is."""
    if isinstance(error, OplabError):
        error.args = (f"node {name!r}: {error}",)
    else:
        error.add_note(f"in node {name!r}: {call}")


def snapshot(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _format_input(entry: Any) -> str:
    if isinstance(entry, list):
        return f"[{', '.join(map(_format_input, entry))}]"
    return "None" if entry is None else entry.name


def format_attribute(value: Any) -> str:
    if isinstance(value, np.ndarray):
        return repr(TensorType.of(value))
    return repr(dtype_name(value) if isinstance(value, np.dtype) else value)
