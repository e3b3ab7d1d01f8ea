"""Builds a graph from a framework's nodes: each by its rule in a table, or else as an opaque node."""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence
from typing import Any

import numpy as np

from oplab.graph import Graph, Node, Value
from oplab.graph.modules import MODULE
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator, opaque
from oplab.runtime.tracer import Tracer
from oplab.runtime.tracing import Recorder
from oplab.types import TensorType, is_float, shapes_agree

Rule = Callable[..., Any]
_FOLDED_ELEMENTS = 1024
"""Arithmetic on sizes and indices is done at once, up to this many elements, so that later rules can read it."""


class Unmapped(Exception):
    """The catalogue does not do just what this call does."""


def require(condition: Any) -> None:
    if not condition:
        raise Unmapped


def known(operand: Any) -> np.ndarray:
    """The elements of an attribute, or of an input that is a constant."""
    data = operand.value.data if isinstance(operand, Tracer) else operand
    require(data is not None and not any(isinstance(each, Tracer) for each in leaves(data)))
    return np.asarray(data)


def ints(operand: Any) -> tuple[int, ...]:
    data = known(operand)
    require(data.size <= _FOLDED_ELEMENTS and (data.dtype.kind in "iu" or not data.size))
    return tuple(data.ravel().tolist())


def number(operand: Any) -> Any:
    data = known(operand)
    require(data.size == 1)
    return float(data.item()) if is_float(data.dtype) else data.item()


class Builder(Recorder):
    """`modules` are names that no node may take, so that a name in the graph view stands for one thing."""

    def __init__(self, graph: Graph, modules: Collection[str]) -> None:
        super().__init__(graph)
        self.module = ""
        """That of the nodes to come."""
        self._modules = modules
        self._added: list[Node] = []

    def constant(self, array: Any, name: str | None = None) -> Tracer:
        return self.tracers(self.graph.constant(array, name and self.graph.unique_name(name)))

    def apply(self, operator: Operator, operands: tuple[Any, ...], attrs: dict[str, Any], device: str | None) -> Any:
        data = map_leaves(lambda each: each.value.data if isinstance(each, Tracer) else each, operands)
        found = leaves(data)
        if len(found) == len(leaves(operands)) and all(
            map(_is_foldable, [*found, *leaves(operator.infer(data, attrs))])
        ):
            operator.prepare(data, attrs)
            with np.errstate(all="ignore"):
                return map_leaves(self.constant, operator.last_resort(data, None, attrs))
        outputs = self.graph._apply(
            operator, map_leaves(self.value_of, operands), attrs, device, self._name(operator.name)
        )
        self._note(leaves(outputs)[0].producer)
        return self.tracers(outputs)

    def _name(self, stem: str) -> str:
        name, suffix = self.graph.unique_name(stem), 0
        while name in self._modules:
            name = self.graph.unique_name(f"{stem}_{(suffix := suffix + 1)}")
        return name

    def _note(self, node: Node) -> None:
        self._added.append(node)
        if self.module:
            node.annotations[MODULE] = self.module

    def mapped(self, call: Callable[[], Any], expected: Sequence[TensorType | np.dtype | None]) -> list[Tracer] | None:
        """What a rule gives, if it applies and its first results have the types that the framework expects.

        A rule that trips over an unknown size, or an argument that it was not written for, does not apply.
        """
        self._added = []
        try:
            results = [self.value_of(each) for each in leaves(call())]
            require(len(results) >= len(expected) and all(map(_agrees, results, expected)))
        except (Unmapped, ArithmeticError, AttributeError, LookupError, TypeError, ValueError):
            self.graph.remove(*self._added)
            return None
        return self.tracers(results[: len(expected)])

    def opaque(
        self, key: str, stem: str, inputs: list[Tracer], arguments: opaque.Arguments, gives: opaque.Types
    ) -> list[Tracer]:
        values = [each.value for each in inputs]
        attrs = opaque.attributes(arguments, [value.type for value in values], gives)
        node = self.graph.create_node(key, [values], len(gives), attrs, name=self._name(stem))
        for value, type_ in zip(node.output_values, gives, strict=True):
            value.type = type_
        self._note(node)
        return self.tracers(node.output_values)

    def finish(self, outputs: Any, names: Sequence[str]) -> Graph:
        self.graph.set_outputs(map_leaves(self.value_of, outputs), names)
        self.graph.prune()
        return self.graph


def _is_foldable(tensor: Any) -> bool:
    return tensor.dtype.kind in "iub" and tensor.size is not None and tensor.size <= _FOLDED_ELEMENTS


def _agrees(value: Value, expected: TensorType | np.dtype | None) -> bool:
    if isinstance(expected, TensorType):
        return value.dtype == expected.dtype and shapes_agree(value.shape, expected.shape)
    return expected is None or value.dtype == expected
