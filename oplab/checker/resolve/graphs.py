"""Graphs as cases: the kernels against the operators' definitions, and the whole gradient against their derivative."""

from __future__ import annotations

import re
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from oplab.autodiff import vjp
from oplab.checker.model.case import Case
from oplab.errors import DefinitionError, InputError, OplabError
from oplab.graph import Graph, Value
from oplab.inputs import Array, Signature, arrays, floats, indices, lengths
from oplab.inputs.signature import array_of
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators.kernel import Hook, Kernel
from oplab.types import TensorType, is_float

RANGE = 4.0
"""Layers multiply magnitudes, so a graph's inputs start out modest. `low=` and `high=` widen this."""
_REMEMBERED_TYPES = 32


class GraphCalls:
    """A graph as functions of arrays of any types."""

    def __init__(self, graph: Graph, device: str | None = None) -> None:
        self.graph, self.device = graph, device
        self._retyped: dict[Hashable, Graph] = {}

    def retyped(self, inputs: tuple[Any, ...], floats: str | None = None) -> Graph:
        types = tuple(TensorType.of(each if hasattr(each, "dtype") else np.asarray(each)) for each in inputs)
        if len(types) != len(self.graph.inputs):
            count = len(self.graph.inputs)
            raise DefinitionError(f"{self.graph!r} takes {count} inputs, got {len(types)}; describe each once")
        if (types, floats) not in self._retyped:
            if len(self._retyped) >= _REMEMBERED_TYPES:
                self._retyped.clear()
            self._retyped[types, floats] = self.graph.retyped(types, floats=floats)
        return self._retyped[types, floats]

    def forward(self, *inputs: Any) -> Any:
        return self.retyped(inputs)(*inputs, device=self.device)

    def backward(self, grad: Any, output: Any, inputs: tuple[Any, ...]) -> Any:
        return vjp(self.retyped(inputs), *inputs)[1](grad)

    def output_types(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        return map_leaves(lambda value: value.type, self.retyped(inputs).outputs)

    def by_definitions(self, *inputs: np.ndarray) -> Any:
        """Uses no kernel, and computes in float64 throughout."""
        wide = self.retyped(inputs, "float64")
        computed = {value: value.data for value in wide.values if value.data is not None}
        computed.update(
            (value, array.astype(value.dtype, copy=False)) for value, array in zip(wide.inputs, inputs, strict=True)
        )
        for node in wide.order():
            operator, operands, attrs = node.bound()
            operands = map_leaves(lambda value: computed[value].copy(), operands)
            operator.prepare(operands, attrs)
            results = leaves(operator.last_resort(operands, None, attrs))
            arrays = (each if hasattr(each, "dtype") else np.asarray(each) for each in results)
            computed.update(zip(node.output_values, arrays, strict=True))
        return map_leaves(computed.__getitem__, wide.outputs)


def case(graph: Graph, device: str | None) -> Case:
    graph.validate()
    calls = GraphCalls(graph, device)
    return Case(
        graph.name,
        tuple(value.name for value in graph.inputs),
        Kernel(Hook(calls.forward, ()), writes=False),
        calls.output_types,
        Hook(calls.by_definitions, ()),
        Hook(calls.backward, ()) if _is_differentiable(graph) else None,
    )


def _is_differentiable(graph: Graph) -> bool:
    def carries_floats(values: list[Value]) -> bool:
        return any(value.type is None or is_float(value.dtype) for value in values)

    needed = graph.upto(*graph.output_values).order()
    return all(
        node.operator
        and (
            node.operator.gradient_rule
            or not (carries_floats(node.output_values) and carries_floats(node.input_values))
        )
        for node in needed
    )


def signatures(graph: Graph, fixed: bool) -> list[Signature]:
    """The graph's own input types and, unless they are `fixed`, any smaller sizes that it also takes."""
    if untyped := [value.name for value in graph.inputs if value.type is None]:
        raise DefinitionError(
            f"{graph.name}: the input {untyped[0]!r} has no type; describe the inputs, or pass arrays"
        )
    graph.validate()
    names = _size_names(graph)
    free = {size for size in names if size > 1 and not fixed and _takes_other(graph, size)}
    described = [_describe(value, names) for value in graph.inputs]
    exact = {name: size for size, name in names.items()}
    smaller: Mapping[str, Any] = {name: range(1, size + 1) if size in free else size for name, size in exact.items()}
    return [Signature(described, sizes=sizes) for sizes in ([smaller, exact] if free else [exact])]


def _size_names(graph: Graph) -> dict[int, str]:
    """Equal sizes get one name, after the first axis that has it: `x_axis0`."""
    names: dict[int, str] = {}
    for value in graph.inputs:
        for axis, size in enumerate(value.shape):
            if size is not None and size not in names:
                name = re.sub(r"\W|^(?=\d)", "_", f"{value.name}_axis{axis}", flags=re.ASCII)
                names[size] = f"{name}_{size}" if name in names.values() else name
    return names


def _takes_other(graph: Graph, size: int) -> bool:
    try:
        for other in (1, size + 1):
            graph.retyped(
                [TensorType(v.dtype, [other if each == size else each for each in v.shape]) for v in graph.inputs]
            )
    except OplabError:
        return False
    return True


def _describe(value: Value, names: dict[int, str]) -> Array:
    """Unknown sizes on the same axis get one name. The extent of an index is added to `names`, if it is not there."""
    dims = " ".join(f"any{axis}" if size is None else names[size] for axis, size in enumerate(value.shape))
    if is_float(value.dtype):
        return floats(dims, dtype=value.dtype, low=-RANGE, high=RANGE)
    for node in value.consumers:
        operator, operands, _ = node.bound()
        position = next(p for p, operand in enumerate(operands) if value in leaves(operand))
        role = array_of(operator.signatures[0].arguments[position])
        if role and (role.below or role.total):
            extents = sorted({size for operand in leaves(operands) for size in operand.shape if size}, reverse=True)
            for extent in extents:
                if _accepts(node.bound(), value, extent, bool(role.total)):
                    name = names.setdefault(extent, f"extent{len(names)}")
                    if role.total:
                        return lengths(dims, total=name, dtype=value.dtype)
                    return indices(dims, below=name, dtype=value.dtype, order=role.order)
    return arrays(dims, dtype=value.dtype)


def _accepts(call: Any, value: Value, extent: int, as_lengths: bool) -> bool:
    """Whether the node takes indices up to this extent, or lengths that add up to it."""
    operator, operands, attrs = call
    probes = []
    for operand in leaves(operands):
        probe = np.zeros([size or 1 for size in operand.shape], operand.dtype) if operand.data is None else operand.data
        if operand is value and probe.size:
            probe[...] = extent // probe.size if as_lengths else extent - 1
            probe.flat[0] += extent % probe.size if as_lengths else 0
        probes.append(probe)
    try:
        operator.prepare(with_leaves(operands, probes), attrs)
    except InputError:
        return False
    return True
