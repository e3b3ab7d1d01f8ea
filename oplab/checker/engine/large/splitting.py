"""Finds an axis along which a reference can be given some rows at a time."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from oplab.checker.engine.large.rows import MEAN, SUM, Kind, RowReference, Split
from oplab.checker.model.example import Example
from oplab.checker.model.precision import Precision
from oplab.types import is_inexact, widest

_PROBED_ROWS = 5
_MOST_PROBES, _MOST_FOR_AN_AXIS = 16, 4


def find_split(reference: RowReference) -> Split | None:
    """One along which a few rows give the same results, whether they are computed together or apart."""
    for split in itertools.islice(_candidates(reference.example), _MOST_PROBES):
        rows = np.sort(np.random.default_rng(0).choice(split.length, min(_PROBED_ROWS, split.length), replace=False))
        first, second = rows[: len(rows) // 2], rows[len(rows) // 2 :]
        reference.use(split)
        try:
            found = [reference.first_outputs(each) for each in (rows, first, second)]
            on_host = ([np.asarray(reference.backend.fetch(y)) for y in each] for each in found)
            kinds = [_kind(y, a, b, len(first), len(second)) for y, a, b in zip(*on_host, strict=True)]
        except Exception:
            continue
        if None not in kinds:
            return replace(split, kinds=tuple(each for each in kinds if each is not None))
    return None


def _candidates(example: Example) -> Iterator[Split]:
    """The longest axes come first, as their rows are the smallest; but a last axis seldom will do."""
    arrays, roles, seen = example.arrays, example.roles, set()
    anchors = [
        (axis == array.ndim - 1, -array.shape[axis], -array.size, at, axis)
        for at, array in enumerate(arrays)
        for axis, name in enumerate(roles[at].axes)
        if name and array.shape[axis] > 1
    ]
    for *_, at, axis in sorted(anchors):
        name, length = roles[at].axes[axis], arrays[at].shape[axis]
        options = [
            [axis] if other == at else [*(each for each, own in enumerate(role.axes) if own == name), None]
            for other, role in enumerate(roles)
        ]
        for axes in itertools.islice(itertools.product(*options), _MOST_FOR_AN_AXIS):
            if axes not in seen and _keeps_indices_valid(example, axes, name, length):
                seen.add(axes)
                yield Split(axes, length)


def _keeps_indices_valid(example: Example, axes: Sequence[int | None], name: str | None, length: int) -> bool:
    """An index out of range would be the end of a GPU's context."""
    for array, role, axis in zip(example.arrays, example.roles, axes, strict=True):
        is_index = array.dtype.kind in "iu" and array.itemsize > 1 and array.size
        if is_index and (name in (role.below, role.total) or (axis is None and array.max() < length)):
            return False
    return True


def _kind(whole: np.ndarray, first: np.ndarray, second: np.ndarray, before: int, after: int) -> Kind | None:
    if not is_inexact(whole.dtype) and first.shape == whole.shape:
        return SUM if whole.dtype.kind in "iu" and np.array_equal(whole, first + second) else None
    if first.shape == second.shape == whole.shape:
        first, second = first.astype(np.float64), second.astype(np.float64)
        if are_same(whole, first + second):
            return SUM
        return MEAN if are_same(whole, (before * first + after * second) / (before + after)) else None
    axes = [at for at, sizes in enumerate(zip(whole.shape, first.shape, strict=True)) if sizes[0] != sizes[1]]
    if len(axes) != 1 or (first.shape[axes[0]], second.shape[axes[0]]) != (before, after):
        return None
    return axes[0] if are_same(whole, np.concatenate([first, second], axes[0])) else None


def are_same(first: np.ndarray, second: np.ndarray) -> bool:
    """But for the order in which a reference has added things up."""
    if not is_inexact(first.dtype):
        return np.array_equal(first, second)
    share = max(math.sqrt(Precision.of(first.dtype).epsilon) / 16, 8 * Precision.of(np.dtype("float32")).epsilon)
    first, second = (each.astype(widest(each.dtype)) for each in (first, second))
    scale = abs(first).max(where=np.isfinite(first), initial=0)
    return first.shape == second.shape and np.allclose(first, second, 0, share * scale, equal_nan=True)
