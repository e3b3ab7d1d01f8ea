"""Changes the named sizes of an example, keeping its indices, lengths, layouts and upstream gradient in step."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.generate.patterns import inner_bounds
from oplab.checker.model.domain import Domain, Role
from oplab.checker.model.example import Example, Upstream, arrays_in
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.resident import Resident, model_of
from oplab.checker.model.structure import CUMULATIVE, MASKS, conformed, from_lengths, lengths_in
from oplab.types import is_inexact

Selections = Mapping[str, np.ndarray]
"""For each size that changes, the old positions to keep. Repeating a position grows the axis."""


def free_sizes(example: Example) -> list[str]:
    """The sizes that may be changed on their own, largest first."""
    domain = example.domain
    names = [name for name in domain.sizes if domain.resizer is None or len(domain.allowed.get(name, ())) > 1]
    return sorted(names, key=lambda name: -domain.sizes[name])


def allowed_sizes(example: Example, name: str) -> Sequence[int]:
    return example.domain.allowed.get(name, range(min(example.domain.sizes[name], 1), 1 << 31))


def cycled(old: int, new: int) -> np.ndarray:
    return np.arange(new) % max(old, 1)


def cheaper(example: Example, factor: float, programs: int = 0) -> Example | None:
    """With one size divided by `factor`: the largest, or the one that is most like the number of `programs`."""
    sizes = example.domain.sizes
    names = [name for name in free_sizes(example) if sizes[name] > 1]
    for name in sorted(names, key=lambda name: abs(math.log(sizes[name] / programs))) if programs > 2 else names:
        allowed = allowed_sizes(example, name)
        size = allowed[max(bisect_right(allowed, max(int(sizes[name] / max(factor, 1.25)), 1)) - 1, 0)]
        if 0 < size < sizes[name] and (smaller := resized(example, {name: np.arange(size)})):
            return smaller
    return None


def resized(example: Example, selections: Selections) -> Example | None:
    """`None` if no valid example has these sizes."""
    old = example.domain
    sizes = {**old.sizes, **{name: len(kept) for name, kept in selections.items()}}
    domain, inputs, attrs = replace(old, sizes=sizes), example.inputs, example.attrs
    if old.resizer:
        if (revised := old.resizer.resized(sizes)) is None:
            return None
        domain, others, attrs = revised
        described = {role.name: role for role in domain.roles}
        domain = replace(domain, roles=tuple(described.get(role.name, role) for role in old.roles))
        inputs = tuple(given if arrays_in(given) else other for given, other in zip(inputs, others, strict=True))
    following = {name: cycled(old.sizes[name], size) for name, size in domain.sizes.items() if size != old.sizes[name]}
    selections = {**following, **selections}
    arrays = [_resized_array(*each, selections, old, domain) for each in zip(example.arrays, domain.roles, strict=True)]
    if any(array is None for array in arrays):
        return None
    result = example.changed(inputs=inputs, arrays=arrays, attrs=attrs, domain=domain)
    if example.upstream is not None:
        changes = [(old.sizes[name], kept) for name, kept in selections.items()]
        result.make_upstream = partial(_fitted_upstream, example.upstream, changes)
    return result


def _take(values: np.ndarray, axis: int, kept: np.ndarray, filler: float) -> np.ndarray:
    if values.shape[axis] or not len(kept):
        return np.take(values, kept, axis)
    return np.full((*values.shape[:axis], len(kept), *values.shape[axis + 1 :]), filler, values.dtype)


def _resized_array(
    array: np.ndarray, role: Role, selections: Selections, old: Domain, new: Domain
) -> np.ndarray | None:
    if not any(name in selections for name in (*role.axes, role.below, role.total)) and is_inexact(array.dtype):
        return array
    values, model = array, model_of(array)
    if isinstance(array, Resident):
        kept = zip((selections.get(name or "") for name in role.axes), array.shape, strict=True)
        values = array.corner(tuple(size if each is None else each.max(initial=0) + 1 for each, size in kept))
    for axis, name in enumerate(role.axes):
        if name and name in selections and not role.total:
            values = _take(values, axis, selections[name], min(max(1, role.low), role.high))
    if role.total:
        lengths = _resized_lengths(array, role, selections, old, new)
        return None if lengths is None else arrange_like(lengths, array if 0 not in array.strides else lengths)
    if array.dtype.kind in "iu" and role.order not in MASKS:
        valid = _valid_integers(values, role, selections, old, new)
        if valid is None:
            return None
        values = np.where(np.isin(values, role.or_values), values, valid)
    values = conformed(np.asarray(values, array.dtype), role.order)
    return arrange_like(values, model) if array.size else role.plain(values)


def _valid_integers(values: np.ndarray, role: Role, selections: Selections, old: Domain, new: Domain) -> Any:
    if role.below:
        size = new.sizes[role.below]
        top = min(size, int(role.high) + 1) if role.guessed else size
        indices = _resized_indices(values, role, selections.get(role.below), old.sizes[role.below], top)
        return np.maximum(indices, int(role.low)) if role.guessed and indices is not None else indices
    if role.guessed and new.resizer is None:
        return values
    low, high = map(int, inner_bounds(values.dtype, role.low, role.high))
    clipped = np.clip(values, low, high)
    repeats = role.order == "distinct" and np.unique(clipped).size < clipped.size
    return low + np.arange(values.size).reshape(values.shape) if repeats else clipped


def _resized_indices(values: np.ndarray, role: Role, kept: np.ndarray | None, old: int, new: int) -> np.ndarray | None:
    if not values.size:
        return values
    if not new:
        return None
    if kept is not None and new < old:
        # An index follows its row; one whose row is gone moves to the next that is kept.
        values = np.minimum(np.searchsorted(kept, values), new - 1)
    values = np.minimum(values, new - 1)
    if role.order == "distinct" and np.unique(values).size < values.size:
        return int(role.low) + np.arange(values.size).reshape(values.shape)
    return np.sort(values, axis=None).reshape(values.shape) if role.order == "sorted" else values


def _resized_lengths(
    lengths: np.ndarray, role: Role, selections: Selections, old: Domain, new: Domain
) -> np.ndarray | None:
    assert role.total
    total, least = new.sizes[role.total], 0 if role.guessed and new.resizer is None else int(role.low)
    values = lengths_in(lengths.astype(np.int64), role.order)
    if role.total in selections and old.sizes[role.total]:
        segments = np.searchsorted(np.cumsum(values), selections[role.total], side="right")
        values = np.bincount(segments, minlength=values.size).reshape(values.shape)
    for axis, name in enumerate(role.axes):
        if name and name in selections:
            kept = selections[name]
            if role.order == CUMULATIVE:
                if not len(kept):
                    return None
                kept = kept[:-1] % max(values.size, 1)
            values = _take(values, axis, kept, 0)
    flat = np.maximum(values.reshape(-1), least)
    if total < least * flat.size or (total and not flat.size):
        return None
    while surplus := int(flat.sum()) - total:
        longest = flat.argmax()
        flat[longest] = max(flat[longest] - surplus, least)
    if new.resizer and flat.max(initial=0) > role.high:
        return None
    return from_lengths(flat.reshape(values.shape).astype(lengths.dtype), role.order)


def _fitted_upstream(
    old: Upstream, changes: Sequence[tuple[int, np.ndarray]], outputs: Sequence[np.ndarray]
) -> Upstream:
    """Outputs have no named axes, so an axis is matched with a change by its size before and after."""
    fitted: list[np.ndarray | None] = []
    for position, output in enumerate(outputs):
        model = old[position] if position < len(old) else None
        if not is_inexact(output.dtype):
            fitted.append(None)
        elif model is None or model.ndim != output.ndim or not model.size:
            fitted.append(np.ones(output.shape, output.dtype))
        else:
            values = model
            for axis, (before, after) in enumerate(zip(model.shape, output.shape, strict=True)):
                matching = (kept for size, kept in changes if (size, len(kept)) == (before, after))
                values = values if before == after else np.take(values, next(matching, cycled(before, after)), axis)
            fitted.append(arrange_like(values, model).astype(output.dtype, copy=False))
    return tuple(fitted)
