"""A graph that grows by one call at a time, and can take each back."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from oplab.errors import InputError
from oplab.graph import Graph, Node, Value
from oplab.nesting import leaves, with_leaves
from oplab.runtime import Workspace
from oplab.views.builder.call import Call


@dataclass(frozen=True)
class _Edit:
    added: list[Node | Value]
    outputs: Any
    output_names: tuple[str, ...]


class Draft:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.feeds = Workspace()
        """An array for each input that was added here."""
        self._edits: list[_Edit] = []

    @property
    def can_undo(self) -> bool:
        return bool(self._edits)

    def append(self, call: Call, wires: Sequence[str], name: str = "") -> Node:
        """`wires` names a value for each operand. A new name becomes an input of the graph, of that operand's type."""
        graph, operands = self.graph, leaves(call.operands)
        edit = _Edit([], graph.outputs, graph.output_names)
        if len(wires) != len(operands):
            raise InputError(f"{call.operator.name} has {len(operands)} operand(s) here, got {list(wires)}; name each")
        known = {value.name for value in graph.values}
        try:
            for wire, operand in zip(wires, operands, strict=True):
                if not wire:
                    raise InputError(f"{operand.name} is not wired; name a value of the graph, or a new input")
                if wire not in known:
                    edit.added.append(graph.input(wire, operand.array))
                    self.feeds[wire] = operand.array
                    known.add(wire)
            inputs = with_leaves(call.operands, wires)
            device = None if call.device == "cpu" else call.device
            results = leaves(graph.add(call.operator, *inputs, name=name or None, device=device, **call.attrs))
        except Exception:
            self._revert(edit)
            raise
        node = results[0].producer
        edit.added.append(node)
        self._edits.append(edit)
        ends = [*(value for value in graph.output_values if not value.consumers), *results]
        graph.outputs = ends[0] if len(ends) == 1 else tuple(ends)
        return node

    def undo(self) -> list[str]:
        """Returns the names of what was removed."""
        if not self._edits:
            raise InputError("there is nothing to undo; only what was appended here can be taken back")
        edit = self._edits.pop()
        self._revert(edit)
        return [item.name for item in edit.added]

    def _revert(self, edit: _Edit) -> None:
        self.graph.set_outputs(edit.outputs, edit.output_names)
        self.graph.remove(*edit.added)
        for item in edit.added:
            if isinstance(item, Value):
                del self.feeds[item.name]
