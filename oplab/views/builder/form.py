"""All the fields of one operator, read as a call."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import ipywidgets as widgets

from oplab.errors import InputError
from oplab.operators import Operator
from oplab.operators.operator import REQUIRED
from oplab.runtime import Workspace
from oplab.sampling import sample
from oplab.views.base import Panel, row
from oplab.views.builder.call import Call
from oplab.views.builder.fields import AttributeField, InputField, TensorField

_SEEDS_PER_INPUT = 100


class Form(widgets.VBox):
    def __init__(self, owner: Panel, operator: Operator, workspace: Workspace, changed: Callable[[], Any]) -> None:
        self.operator, self.seed, self._owner = operator, 0, owner
        count = len(operator.input_names)
        self._inputs = [InputField(owner, operator, position, workspace, changed) for position in range(count)]
        self._attributes = {name: AttributeField(owner, operator, name, changed) for name in operator.attributes}
        super().__init__([*self._inputs, row(*self._attributes.values()).add_class("oplab-attributes")])

    @property
    def tensors(self) -> list[TensorField]:
        return [tensor for field in self._inputs for tensor in field.tensors]

    @property
    def attrs(self) -> dict[str, Any]:
        return {name: field.get() for name, field in self._attributes.items()}

    def call(self, device: str) -> Call:
        operands = tuple(field.get(_SEEDS_PER_INPUT * at) for at, field in enumerate(self._inputs))
        return Call(self.operator, operands, self.attrs, device)

    def fill(self, inputs: Sequence[Any], attrs: Mapping[str, Any]) -> None:
        with self._owner.filling():
            for field, value in zip(self._inputs, inputs, strict=True):
                field.set(value)
            for name, value in attrs.items():
                self._attributes[name].set(value)

    def list_blobs(self) -> None:
        with self._owner.filling():
            for field in self.tensors:
                field.list_blobs()

    def draw(self) -> dict[str, Any]:
        """Fills in a valid call. Attributes that have a default stay as they are, if some input fits them."""
        self.seed += 1
        try:
            kept = {
                name: field.get()
                for name, field in self._attributes.items()
                if self.operator.attributes[name] is not REQUIRED
            }
            example = sample(self.operator, seed=self.seed, attrs=kept)
        except InputError:
            kept, example = {}, sample(self.operator, seed=self.seed)
        self.fill(example.inputs, example.attrs)
        return kept
