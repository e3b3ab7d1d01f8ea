"""A tensor as markup: a table of exact values if it is small, or else a heatmap and the values around a cursor."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.model.failure import format_index, unravel
from oplab.checker.model.layouts import layout_name
from oplab.layout import Layout
from oplab.types import TensorType, is_float
from oplab.views.heatmap import MARKS, RAMP, heatmap
from oplab.views.markup import Html, heading, join, tag

Index = tuple[int, ...]
_ROWS, _COLUMNS, _LINE_LENGTH = 10, 8, 110
_WINDOW, _SMALL_SLICE = 3, 25
_LONGEST_TEXT = 40


@dataclass(frozen=True, eq=False)
class Tensor:
    """An array, and how to show it."""

    name: str
    array: np.ndarray
    wrong: np.ndarray | None = None
    """True for the elements to mark."""
    focus: Index | None = None
    """The element to open on. By default the first that is wrong."""
    changed: np.ndarray | None = None
    """True for the elements to underline."""
    unknown: np.ndarray | None = None
    """True for the elements that were not measured."""
    digits: int | None = None
    """Significant digits, for values that are not exact anyway."""

    @property
    def start(self) -> Index:
        if self.focus is None and self.wrong is not None and self.wrong.any():
            return unravel(self.wrong.argmax(), self.array.shape)
        return self.focus or (0,) * self.array.ndim


Group = tuple[str, Sequence[Tensor | Html]]
"""A title, and what stands under it."""


def format_element(value: Any, digits: int | None = None) -> str:
    """By default, the shortest text that reads back as `value` in its own dtype."""
    if isinstance(value, bytes):
        return repr(bytes(value))
    if isinstance(value, str):
        return repr(str(value))
    if not is_float(np.asarray(value).dtype) or not math.isfinite(value):
        return str(value)
    if digits:
        return f"{float(value):.{digits}g}"
    return str(value) if np.asarray(value).dtype.type(float(str(value))) == value else repr(float(value))


def _fits_a_table(array: np.ndarray, digits: int | None) -> bool:
    """A row may be longer if its values are short, as those of a shrunk example are."""
    rows, columns = math.prod(array.shape[:-1]), math.prod(array.shape[-1:])
    if not array.size or (rows <= _ROWS and columns <= _COLUMNS):
        return True
    if rows > _ROWS or columns > _LINE_LENGTH // 3:
        return False
    return columns * (2 + max(len(format_element(each, digits)) for each in array.flat)) <= _LINE_LENGTH


def tensor_html(tensor: Tensor, cursor: Index | None = None, key: int | None = None, selected: bool = False) -> Html:
    """With a `key`, the card has controls, whose events carry it. The markup does not grow with the array."""
    array = tensor.array
    is_small = _fits_a_table(array, tensor.digits)
    card = _Card(tensor, tensor.start if cursor is None else cursor, key, is_small, selected or not is_small)
    layout = layout_name(array) if array.size else "C"
    return tag(
        "div.tensor",
        tag(
            "div.tensor-title",
            tag("b", tensor.name),
            " ",
            tag("span.faint", repr(TensorType.of(array))),
            layout != "C" and join(" ", tag("span.chip", f"{layout}, strides {Layout.of(array).strides}")),
        ),
        card.body(),
        data_name=tensor.name,
    )


def tensors_html(tensors: Sequence[Tensor]) -> Html:
    return tag("div.cards", map(tensor_html, tensors))


def groups_html(groups: Sequence[Group], draw: Callable[[Tensor], Html] = tensor_html) -> Html:
    def group(title: str, items: Sequence[Tensor | Html]) -> Html:
        cards = tag("div.cards", (draw(item) if isinstance(item, Tensor) else item for item in items))
        return tag("div.group", title and heading(title), cards)

    return tag("div.groups", (group(*each) for each in groups))


@dataclass(frozen=True)
class _Card:
    tensor: Tensor
    cursor: Index
    key: int | None
    is_small: bool
    shows_cursor: bool

    def body(self) -> Html:
        shape = self.tensor.array.shape
        if 0 in shape:
            return tag("div.empty", "no elements")
        if self.is_small:
            return self._table(list(np.ndindex(shape[:-1])), range(shape[-1]) if shape else None)
        matrix = self.tensor.array[self.cursor[:-2]]
        slice_is_small = matrix.size <= _SMALL_SLICE and _fits_a_table(matrix, self.tensor.digits)
        rows, columns = (self._around(axis, slice_is_small) for axis in (-2, -1))
        leading = [(*self.cursor[:-2], row) for row in rows] if len(shape) > 1 else [()]
        has_picture = not slice_is_small and self.tensor.array.dtype.kind not in "SUOc"
        return join(has_picture and self._picture(), self._controls(), self._table(leading, columns))

    def _around(self, axis: int, whole: bool) -> range:
        size, at = (1, *self.tensor.array.shape)[axis], (0, *self.cursor)[axis]
        first = max(min(at - _WINDOW // 2, size - _WINDOW), 0)
        return range(size) if whole else range(first, min(first + _WINDOW, size))

    def _live(self, **attributes: Any) -> dict[str, Any]:
        return {} if self.key is None else {"data_tensor": self.key, **attributes}

    def _table(self, rows: Sequence[Index], columns: range | None) -> Html:
        has_labels = self.tensor.array.size > 1

        def label(row: Index) -> Html | None:
            return tag("th", ", ".join(map(str, row))) if has_labels and rows[0] else None

        head = has_labels and tag("tr", label(()), (tag("th", column) for column in columns or ()))
        lines = [
            tag("tr", label(row), [self._cell((*row, column)) for column in columns] if columns else self._cell(()))
            for row in rows
        ]
        keys = self._live(tabindex=0, data_arrows="move", data_key=f"table-{self.key}", aria_label=self.tensor.name)
        return tag("table.values", head, lines, **keys)

    def _cell(self, index: Index) -> Html:
        tensor = self.tensor
        masks = {"wrong": tensor.wrong, "changed": tensor.changed, "unknown": tensor.unknown}
        marks = [name for name, mask in masks.items() if mask is not None and mask[index]]
        text = "not measured" if "unknown" in marks else format_element(tensor.array[index], tensor.digits)
        marks += ["special"] * (text in ("nan", "inf", "-inf")) + ["cursor"] * (
            self.shows_cursor and index == self.cursor
        )
        shown = "?" if "unknown" in marks else text if len(text) <= _LONGEST_TEXT else f"{text[:_LONGEST_TEXT]}…"
        return tag(
            ".".join(["td", *marks]),
            # The cross is text, so that it survives where styles are stripped, and does not depend on colour.
            "wrong" in marks and tag("span.cross", "✗ "),
            shown,
            title=f"{tensor.name}{format_index(index)} = {text[:1000]}",
            **self._live(data_act="pick", data_index=",".join(map(str, index))),
        )

    def _picture(self) -> Html:
        tensor, where = self.tensor, self.cursor[:-2]
        matrix = np.atleast_2d(tensor.array[where])
        picture = heatmap(matrix, None if tensor.wrong is None else np.atleast_2d(tensor.wrong[where]))
        (rows, columns), (row, column) = matrix.shape, (0, *self.cursor)[-2:]
        ring = tag("span.ring", style=f"left:{(column + 0.5) / columns:.2%};top:{(row + 0.5) / rows:.2%}")
        height = min(max(8 * rows, 24), 96)  # As a style too, since JupyterLab overrides the attribute in static HTML.
        image = tag("img", src=picture.url, alt=f"heatmap of {tensor.name}", height=height, style=f"height:{height}px")
        ramp = tag("span.ramp", style=f"background:linear-gradient(90deg,{','.join(RAMP)})")
        scale = [f"{picture.low:.3g}", ramp, f"{picture.high:.3g}"] if picture.low < picture.high else None
        names = {"nan": "nan" if tensor.unknown is None else "not measured"}
        marks = [
            tag("span", tag("span.swatch", style=f"background:{MARKS[mark]}"), names.get(mark, mark))
            for mark in picture.marks
        ]
        flat = picture.low == picture.high and f"{'all' if not marks else 'else'} {picture.low:.3g}"
        return join(
            tag("div.heatmap", image, ring, **self._live(data_act="point")),
            tag("div.legend", marks, scale and tag("span", scale), flat and tag("span", flat)),
        )

    def _controls(self) -> Html:
        if self.key is None:
            return tag("div.legend", f"around {format_index(self.cursor)}")
        boxes = [
            tag(
                "input",
                type="number",
                min=0,
                max=size - 1,
                value=at,
                style=f"width:{len(str(size)) + 4}ch",
                aria_label=f"{self.tensor.name}, axis {axis}",
                **self._live(data_act="slice", data_axis=axis, data_key=f"axis-{self.key}-{axis}"),
            )
            for axis, (size, at) in enumerate(zip(self.tensor.array.shape, self.cursor, strict=True))
        ]
        return tag("div.slices", "at", boxes)
