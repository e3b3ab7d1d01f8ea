"""The controls for one operator's inputs and attributes, generated from its descriptions."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import ipywidgets as widgets
import numpy as np

from oplab.errors import InputError
from oplab.inputs import Choice, Number
from oplab.inputs.signature import array_of
from oplab.operators import Operator
from oplab.operators.operator import REQUIRED
from oplab.runtime import Workspace
from oplab.types import dtype_name
from oplab.views.base import Panel, discard, row, set_visible
from oplab.views.builder.call import Operand, attribute_text, literal_of, parse_literal, random_operand, typed_operand

TYPED, RANDOM, ABSENT = "typed", "random", "none"
_BLOB = "blob "
_DTYPES = ("float32", "float64", "float16", "bfloat16", "int64", "int32", "int8", "uint8", "bool")
_LONGEST_TYPED = 200
_SLIDER_STEPS = 100


def label(text: str) -> widgets.Label:
    return widgets.Label(text, tooltip=text).add_class("oplab-label")


class TensorField(widgets.HBox):
    """One array: typed in, random of a shape, a workspace's blob, or left out."""

    def __init__(
        self,
        owner: Panel,
        name: str,
        dtypes: list[str],
        optional: bool,
        workspace: Workspace,
        changed: Callable[[], Any],
    ) -> None:
        self.name, self._workspace = name, workspace
        self._fixed = [TYPED, RANDOM, *[ABSENT] * optional]
        self._texts = {TYPED: "[]", RANDOM: "1024, 256"}
        self.source = widgets.Dropdown(
            options=self._fixed, tooltip=f"Where {name} comes from", layout={"width": "96px"}
        )
        self.dtype = widgets.Dropdown(options=list(dict.fromkeys([*dtypes, *_DTYPES])), layout={"width": "88px"})
        self.text = widgets.Text("[]", layout={"flex": "1 1 120px", "width": "auto"}).add_class("oplab-mono")
        self._shape = widgets.Label("of shape").add_class("oplab-faint")
        super().__init__([label(name), self.source, self.dtype, self._shape, self.text])
        self.add_class("oplab-row").add_class("oplab-field")
        self.list_blobs()
        self._show_source()
        self.source.observe(self._swap_text, "value")
        for control in (self.source, self.dtype, self.text):
            owner.watch(control, lambda _: changed())

    def list_blobs(self) -> None:
        options, chosen = (*self._fixed, *(_BLOB + name for name in self._workspace)), self.source.value
        if options != self.source.options:
            self.source.options = options
            self.source.value = chosen if chosen in options else TYPED

    def _swap_text(self, change: dict[str, Any]) -> None:
        self._texts[change["old"]] = self.text.value
        self._show_source()
        self.text.value = self._texts.get(change["new"], "")

    def _show_source(self) -> None:
        for control in (self.dtype, self.text):
            set_visible(control, self.source.value in (TYPED, RANDOM))
        set_visible(self._shape, self.source.value == RANDOM)

    @property
    def is_given(self) -> bool:
        return self.source.value != ABSENT

    @property
    def blob(self) -> str | None:
        return self.source.value.removeprefix(_BLOB) if self.source.value.startswith(_BLOB) else None

    def set(self, array: np.ndarray | None) -> None:
        self.source.value = ABSENT if array is None else TYPED if 0 < array.size <= _LONGEST_TYPED else RANDOM
        if array is not None:
            self.dtype.options = list(dict.fromkeys([*self.dtype.options, dtype_name(array.dtype)]))
            self.dtype.value = dtype_name(array.dtype)
            self.text.value = literal_of(array) if self.source.value == TYPED else ", ".join(map(str, array.shape))

    def get(self, seed: int) -> Operand | None:
        if self.blob is not None:
            return Operand(self.name, np.asarray(self._workspace[self.blob]))
        if self.source.value == RANDOM:
            return random_operand(self.name, self.text.value, self.dtype.value, seed)
        return typed_operand(self.name, self.text.value, self.dtype.value) if self.source.value == TYPED else None


class InputField(widgets.VBox):
    """One input of an operator: an array, or a list of them that can grow and shrink."""

    def __init__(
        self, owner: Panel, operator: Operator, position: int, workspace: Workspace, changed: Callable[[], Any]
    ) -> None:
        super().__init__()
        name, described = operator.input_names[position], array_of(operator.signatures[0].arguments[position])
        self._is_list, self._changed = position == operator.list_position, changed
        dtypes = [dtype_name(dtype) for dtype in described.dtypes] if described else []
        optional = operator.is_optional(position) and not self._is_list
        self._new = lambda at: TensorField(
            owner, f"{name}[{at}]" if self._is_list else name, dtypes, optional, workspace, changed
        )
        self.tensors: list[TensorField] = []
        self._footer = (
            [row(label(""), owner.button("Add one", self._add), owner.button("Remove one", self._remove))]
            if self._is_list
            else []
        )
        self._resize(1)

    def _resize(self, count: int) -> None:
        surplus = self.tensors[count:]
        self.tensors = self.tensors[:count] + [self._new(at) for at in range(len(self.tensors), count)]
        self.children = (*self.tensors, *self._footer)
        for field in surplus:
            discard(field)

    def _add(self) -> None:
        self._resize(len(self.tensors) + 1)
        if len(self.tensors) > 1:
            for control in ("source", "dtype", "text"):
                last, new = (getattr(field, control) for field in self.tensors[-2:])
                new.value = last.value
        self._changed()

    def _remove(self) -> None:
        self._resize(max(len(self.tensors) - 1, 1))
        self._changed()

    def set(self, value: Any) -> None:
        arrays = value if self._is_list else [value]
        self._resize(len(arrays))
        for field, array in zip(self.tensors, arrays, strict=True):
            field.set(array)

    def get(self, seed: int) -> Any:
        operands = [field.get(seed + at) for at, field in enumerate(self.tensors)]
        return operands if self._is_list else operands[0]


class AttributeField(widgets.HBox):
    """A checkbox for a truth value, a menu for words, and else a literal, with a slider if it has a range."""

    def __init__(self, owner: Panel, operator: Operator, name: str, changed: Callable[[], Any]) -> None:
        self.name, default = name, operator.attributes[name]
        described = [signature.attrs.get(name) for signature in operator.signatures]
        known = [] if default is REQUIRED else [default]
        known += [value for each in described if each is not None for value in getattr(each, "values", [each])]
        self._is_literal = False
        if known and all(isinstance(value, bool) for value in known):
            self.control = widgets.Checkbox(known[0], indent=False, tooltip=name, layout={"width": "24px"})
        elif isinstance(described[0], Choice) and all(isinstance(value, str) for value in known):
            self.control = widgets.Dropdown(options=list(dict.fromkeys(known)), layout={"width": "110px"})
        else:
            self._is_literal = True
            text = "" if default is REQUIRED else attribute_text(default)
            self.control = widgets.Text(text, layout={"width": "96px"}).add_class("oplab-mono")
        super().__init__([label(name), self.control, *self._slider(described[0], default)])
        self.add_class("oplab-row").add_class("oplab-attribute")
        owner.watch(self.control, lambda _: changed())

    def _slider(self, described: Any, default: Any) -> list[widgets.Widget]:
        if not isinstance(described, Number) or inspect.isfunction(described.low) or inspect.isfunction(described.high):
            return []
        low, high = described.low, described.high
        if isinstance(low, int) and isinstance(high, int):
            slider = widgets.IntSlider(min=low, max=high)
        else:
            slider = widgets.FloatSlider(min=low, max=high, step=(high - low) / _SLIDER_STEPS)  # type: ignore[operator]
        slider.readout, slider.layout.width = False, "110px"
        slider.value = default if isinstance(default, int | float) else low
        slider.observe(lambda change: self.set(round(change["new"], 6)), "value")
        return [slider]

    def set(self, value: Any) -> None:
        if isinstance(self.control, widgets.Dropdown):
            self.control.options = list(dict.fromkeys([*self.control.options, value]))
        self.control.value = attribute_text(value) if self._is_literal else value

    def get(self) -> Any:
        if not self._is_literal:
            return self.control.value
        if not self.control.value.strip():
            raise InputError(f"{self.name} is empty; give it a value")
        return parse_literal(self.name, self.control.value, "1, (2, 3), None or 'text'")
