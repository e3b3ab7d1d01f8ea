"""The reverse sweep. It computes with arrays or with tracers, and does not know which."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import Any

from oplab.autodiff.rules import Call, apply_rule
from oplab.graph import Value
from oplab.nesting import leaves, map_leaves
from oplab.operators import SparseGradient, registry
from oplab.types import is_float


class Sweep:
    """Collects the gradients of `targets`.

    `read` gives the tensor that a value stands for, and `place` takes a tensor to the device that a node ran on.
    """

    def __init__(
        self,
        targets: Iterable[Value],
        read: Callable[[Value], Any],
        place: Callable[[Call, Any], Any] | None = None,
    ) -> None:
        self._read, self._place = read, place
        self._targets = set(targets)
        self._dense: dict[Value, Any] = {}
        self._sparse: defaultdict[Value, list[SparseGradient]] = defaultdict(list)

    def run(self, order: Sequence[Call], visit: Callable[[Any], None] = lambda node: None) -> None:
        """Carries the gradients given to `add` back through the nodes that a target can influence."""
        nodes, active = self._influenced(order)
        for node in reversed(nodes):
            outputs = node.output_values
            if self._dense.keys().isdisjoint(outputs) and self._sparse.keys().isdisjoint(outputs):
                continue
            visit(node)
            try:
                self._carry(node, active)
            except Exception as error:
                node.blame(error)
                raise
            for value in outputs:
                if value not in self._targets:
                    self._dense.pop(value, None)

    def _carry(self, node: Call, active: set[Value]) -> None:
        upstream, read = map_leaves(lambda v: self.total(v) if is_float(v.dtype) else None, node.outputs), self._read
        if place := self._place:
            upstream, read = map_leaves(partial(place, node), upstream), lambda value: place(node, self._read(value))
        for value, gradient in apply_rule(node, upstream, read, active):
            self.add(value, gradient)

    def _influenced(self, order: Sequence[Call]) -> tuple[list[Call], set[Value]]:
        nodes, active = [], set(self._targets)
        for node in order:
            operator, inputs, _ = node.bound()
            if not active.isdisjoint(leaves(operator.data_inputs(inputs))):
                nodes.append(node)
                active.update([value for value in node.output_values if is_float(value.dtype)])
        return nodes, active

    def add(self, value: Value, gradient: Any) -> None:
        """Never in place: the gradient may be the caller's array, or another value's gradient too."""
        if isinstance(gradient, SparseGradient):
            self._sparse[value].append(gradient)
        else:
            self._dense[value] = _call("add", self._dense[value], gradient) if value in self._dense else gradient

    def total(self, value: Value, sparse: bool = False) -> Any:
        """The sum of what `value` received, or zeros. It stays `sparse`, on request, if every part was."""
        if value in self._sparse:
            rows = self._sparse[value] = [_joined(self._sparse[value])]
            if sparse and value not in self._dense:
                return rows[0]
            del self._sparse[value]
            self._dense[value] = _call("scatter_add", self.total(value), rows[0].indices, rows[0].values)
        if value not in self._dense:
            self._dense[value] = _call("zeros_like", self._read(value))
        return self._dense[value]


def _joined(parts: list[SparseGradient]) -> SparseGradient:
    if len(parts) == 1:
        return parts[0]
    flat = [_flattened(part) for part in parts]
    indices = [part.indices for part in flat]
    if len({each.dtype for each in indices}) > 1:
        indices = [each.astype("int64") for each in indices]
    return SparseGradient(_call("concatenate", indices), _call("concatenate", [part.values for part in flat]))


def _flattened(part: SparseGradient) -> SparseGradient:
    rank = part.indices.ndim
    if rank == 1:
        return part
    values = _call("flatten", part.values, 0, rank - 1) if rank else _call("expand_dims", part.values, 0)
    return SparseGradient(_call("flatten", part.indices), values)


def _call(name: str, *arguments: Any) -> Any:
    return registry.lookup(name)(*arguments)
