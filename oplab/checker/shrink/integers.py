"""Triggers in integers and masks: an ignored target, padding, a length that just fills a page."""

from __future__ import annotations

from collections.abc import Iterator

import numpy as np

from oplab.checker.model.example import Example
from oplab.checker.model.failure import format_index, unravel
from oplab.checker.model.structure import PADDING, as_mask, mask_lengths

Attempts = Iterator[tuple[Example | None, str]]


def special_integers(example: Example) -> Attempts:
    """Each example has one such thing undone, and its sentence holds if it passes."""
    for position, (array, role) in enumerate(zip(example.arrays, example.roles, strict=True)):
        if role.fixed or not array.size:
            continue
        if role.order == PADDING and (mask_lengths(array) < array.shape[-1]).any():
            full = role.plain(as_mask(np.ones(array.shape, bool), array.dtype))
            yield example.with_array(position, full), f"{role.name} has padding; with none it passes"
        elif (is_other := np.isin(array, role.or_values)).any():
            index = unravel(is_other.argmax(), array.shape)
            valid = role.plain(np.where(is_other, max(role.low, 0), array).astype(array.dtype))
            sentence = f"{role.name}{format_index(index)} is the ignored value {array[index]}; with none it passes"
            yield example.with_array(position, valid), sentence
        elif array.dtype.kind in "iu" and role.order == "any" and not role.total:
            yield from _multiples(example, position)


def _multiples(example: Example, position: int) -> Attempts:
    array, role = example.arrays[position], example.roles[position]
    units = {name: size for name, size in example.domain.sizes.items() if name not in (*role.axes, role.below)}
    units |= {name: value for name, value in example.attrs.items() if type(value) is int}
    values = array.astype(object)
    for name, unit in sorted(units.items(), key=lambda each: -each[1]):
        if unit < 1 or role.below or not (is_multiple := np.asarray((values > 0) & (values % unit == 0))).any():
            continue
        index = unravel(is_multiple.argmax(), array.shape)
        if unit > 1 and values[is_multiple].min() > role.low:
            shorter = role.plain(np.where(is_multiple, values - 1, values).astype(array.dtype))
            what = f"{role.name}{format_index(index)} is a multiple of {name} ({unit})"
            yield example.with_array(position, shorter), f"{what}; {values[index] - 1} passes"
