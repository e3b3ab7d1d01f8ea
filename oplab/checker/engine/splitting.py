"""A reference on some rows of a large example, and the axis along which it can be cut into such rows."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.protocol import Backend
from oplab.checker.engine.reference import Reference, unchanged
from oplab.checker.execute.resident import moved
from oplab.checker.judge.oracle import Widening
from oplab.checker.model.example import Example, arrays_in, with_arrays
from oplab.checker.model.failure import NoDerivative
from oplab.checker.model.precision import Precision
from oplab.nesting import leaves
from oplab.types import is_inexact, widest

SUM, MEAN = "sum", "mean"
Kind = int | str
"""How a result comes from those of the rows: laid along this axis, or as their `SUM` or `MEAN`."""
Rows = slice | np.ndarray
_PROBE = 2, 3
_MOST_PROBES = 16


@dataclass(frozen=True)
class Split:
    axes: tuple[int | None, ...]
    """For each array. `None` is one that every row needs whole."""
    length: int
    kinds: tuple[Kind, ...] = ()

    def share(self, rows: Rows) -> float:
        return (len(range(self.length)[rows]) if isinstance(rows, slice) else len(rows)) / self.length


def rows_of(array: Any, axis: Kind | None, rows: Rows) -> Any:
    return array[(*[slice(None)] * axis, rows)] if isinstance(axis, int) else array


class RowReference:
    def __init__(self, reference: Reference, example: Example, values: Sequence[Any], source: Backend) -> None:
        """`values` are the example's arrays, as those of the backend `source`."""
        self.reference, self.backend, self.example = reference, reference.backend, example
        self.values, self.source = values, source
        written = reference.mutated.names if reference.mutated else ()
        self._is_written = [at in written for at, each in enumerate(example.inputs) for _ in arrays_in(each)]
        self._whole: dict[tuple[int, np.dtype], Any] = {}

    def array(self, position: int, axis: int | None, rows: Rows, widening: Widening | None = None) -> Any:
        dtype = (widening or self.reference.widening)(self.example.arrays[position].dtype)
        if axis is None and (position, dtype) in self._whole:
            return self._whole[position, dtype]
        array = self.backend.cast(moved(rows_of(self.values[position], axis, rows), self.source, self.backend), dtype)
        if axis is None and not self._is_written[position]:
            self._whole[position, dtype] = array
        return array

    def arrays(self, split: Split, rows: Rows) -> list[Any]:
        return [self.array(position, axis, rows) for position, axis in enumerate(split.axes)]

    def outputs(self, arrays: Sequence[Any], noise: Noise | None = None) -> list[Any]:
        inputs = with_arrays(self.example.inputs, arrays)
        found = self._call(self.backend.call, self.reference.outputs, inputs, self.example.attrs, noise)
        return [each if hasattr(each, "shape") else self.backend.native(np.asarray(each)) for each in found]

    def gradients(
        self, arrays: Sequence[Any], positions: Sequence[int], upstream: list[Any], noise: Noise | None = None
    ) -> list[Any]:
        inputs, own = with_arrays(self.example.inputs, arrays), list(map(id, self.example.arrays))
        places = [at for at, leaf in enumerate(leaves(self.example.inputs)) if id(leaf) in own]
        function = partial(self.reference.outputs, **self.example.attrs)
        found = self._call(
            self.backend.differentiate, function, inputs, [places[at] for at in positions], upstream, noise
        )
        if any(each is None for each in found):
            raise NoDerivative
        return list(found)

    def _call(self, method: Any, *arguments: Any) -> Any:
        *others, noise = arguments
        with self.backend.on_device():
            stage, size = self.reference.stage, self.example.size
            return self.reference.watch.call(stage, size, method, *others, self.reference.prepared(noise))

    def first_outputs(self, split: Split, rows: Rows) -> list[Any]:
        """Also finds out whether it takes float64."""
        reference = self.reference
        try:
            return self.outputs(self.arrays(split, rows))
        except Exception:
            if reference.takes_float64 is not None:
                raise
            outputs = self.outputs([self.array(at, axis, rows, unchanged) for at, axis in enumerate(split.axes)])
            reference.takes_float64 = False
            return outputs

    # Finding the axis

    def splits(self) -> Iterator[Split]:
        """Those along which a few rows give the same results, whether they are computed together or apart."""
        for split in itertools.islice(self._candidates(), _MOST_PROBES):
            rows = np.sort(np.random.default_rng(0).choice(split.length, min(sum(_PROBE), split.length), replace=False))
            parts = rows[: len(rows) // 2], rows[len(rows) // 2 :]
            try:
                found = [self.first_outputs(split, each) for each in (rows, *parts)]
                host = ([np.asarray(self.backend.fetch(y)) for y in each] for each in found)
                kinds = [_kind(y, a, b, len(parts[0]), len(parts[1])) for y, a, b in zip(*host, strict=True)]
            except Exception:
                continue
            self._whole.clear()
            if None not in kinds:
                yield Split(split.axes, split.length, tuple(each for each in kinds if each is not None))

    def _candidates(self) -> Iterator[Split]:
        """The longest axes come first, as their rows are the smallest."""
        arrays, roles = self.example.arrays, self.example.roles
        largest = sorted(range(len(arrays)), key=lambda at: -arrays[at].size)
        anchors = [(at, axis) for at in largest for axis, name in enumerate(roles[at].axes) if name]
        seen = set()
        for at, axis in sorted(
            anchors, key=lambda each: (each[1] == arrays[each[0]].ndim - 1, -arrays[each[0]].shape[each[1]])
        ):
            name, length = roles[at].axes[axis], arrays[at].shape[axis]
            options = [
                [axis] if other == at else [*(x for x, own in enumerate(role.axes) if own == name), None]
                for other, role in enumerate(roles)
            ]
            for axes in itertools.islice(itertools.product(*options), _MOST_PROBES // 4):
                if length > 1 and axes not in seen and self._keeps_indices_valid(axes, name, length):
                    seen.add(axes)
                    yield Split(axes, length)

    def _keeps_indices_valid(self, axes: Sequence[int | None], name: str | None, length: int) -> bool:
        """An index out of range would be the end of a GPU's context."""
        for array, role, axis in zip(self.example.arrays, self.example.roles, axes, strict=True):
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
