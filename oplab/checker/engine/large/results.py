"""A large example's outputs or gradients, beside the reference's for every row."""

from __future__ import annotations

import itertools
import math
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.engine.large.rows import MEAN, SUM, Kind, RowReference, Rows, rows_of
from oplab.checker.engine.large.splitting import are_same
from oplab.checker.judge import screening
from oplab.checker.model.constants import SAMPLE
from oplab.checker.model.failure import NotTried, output_labels, unravel

Ranking = list[tuple[float, int]]
"""The worst row of each chunk, after its error."""


class NeedsHost(Exception):
    """Only the whole example on the host can settle it."""


class NotSeparable(Exception):
    """The rows turned out to depend on each other."""


class Results:
    def __init__(self, reference: RowReference, values: list[Any], positions: Sequence[int] | None = None) -> None:
        """With `positions`, the `values` are the gradients of those arrays."""
        self.reference, self.values, self.positions = reference, values, positions
        split, names = reference.split, reference.example.names
        self.labels = (
            output_labels(len(values)) if positions is None else [f"gradient of {names[p]}" for p in positions]
        )
        self.kinds: Sequence[Kind] = split.kinds
        if positions is not None:
            self.kinds = [SUM if (axis := split.axes[position]) is None else axis for position in positions]
        self.totals: dict[int, Any] = {}
        """The reference's, for those that are a sum or a mean over the rows."""
        self.largest = [0.0] * len(values)
        """The magnitude of each of the reference's outputs; inf if that holds a NaN."""

    def evaluate(self, arrays: Sequence[Any], rows: Rows, noise: Noise | None, upstream: Sequence[Any]) -> list[Any]:
        """The reference's, given its arrays on those rows, and perhaps another upstream gradient."""
        reference = self.reference
        if self.positions is None:
            return reference.outputs(arrays, rows, noise)
        return reference.gradients(arrays, self.positions, list(upstream) or reference.upstream_for(rows), noise)

    def expected(self, rows: Rows) -> list[Any]:
        try:
            return self.evaluate(self.reference.arrays(rows), rows, None, ())
        except Exception as error:
            if self.positions is not None:
                raise NeedsHost from None  # Differences can do without a derivative.
            if self.reference.split.length > 1:
                raise NotSeparable from None
            raise refusal_by_reference(error) from None

    def suspect_rows(self) -> np.ndarray:
        """Goes through all rows, and gives the worst, the last and some others."""
        reference, split = self.reference, self.reference.split
        arrays = reference.example.arrays
        cut = zip((*reference.values, *self.values), (*split.axes, *self.kinds), strict=True)
        row_size = max([1, *(math.prod(x.shape) // split.length for x, axis in cut if isinstance(axis, int))])
        # An array that every chunk needs whole costs as much as a chunk of its size.
        whole = [each.size for each, axis in zip(arrays, split.axes, strict=True) if axis is None]
        step = max(max([reference.backend.chunk, *whole]) // row_size, 1)
        rankings = self._sweep(step)
        if MEAN in self.kinds:  # One that leaves some rows out, as a loss may, depends on where the chunks end.
            totals = self.totals
            self._sweep(max(min(step, split.length) * 2 // 3, 1))
            self._require_same([(totals[at], self.totals[at]) for at in totals])
        return _chosen(rankings, split.length, max(2 * SAMPLE // row_size, 2))

    def _sweep(self, step: int) -> list[Ranking]:
        reference, xp = self.reference, self.reference.backend.xp
        rankings, self.totals = defaultdict[tuple[int, int], Ranking](list), {}
        for start in range(0, reference.split.length, step):
            rows = slice(start, start + step)
            triples = zip(self.values, self.expected(rows), self.kinds, strict=True)
            with reference.backend.in_float64():
                for at, (got, want, kind) in enumerate(triples):
                    if not isinstance(kind, int):
                        self.totals[at] = self.totals[at] + want if start else want
                    if not math.prod(want.shape):
                        continue
                    if self.positions is None:
                        self.largest[at] = max(self.largest[at], screening.largest(xp, want))
                    if isinstance(kind, int):
                        own, dtype = reference.taken(got, kind, rows), reference.source.dtype_of(got)
                        for measure, (error, flat) in enumerate(screening.worst(xp, own, want, dtype, kind)):
                            rankings[at, measure].append((error, start + unravel(flat, tuple(want.shape))[kind]))
        return list(rankings.values())

    def require_separable(self, rows: np.ndarray) -> None:
        """Before a kernel is accused, the reference sees all rows together, if there is room for that."""
        if self.positions is not None or self.reference.split.length == 1:
            return
        try:
            whole = self.expected(slice(None))
        except NotSeparable:
            return
        triples = enumerate(zip(whole, self.expected(rows), self.kinds, strict=True))
        self._require_same([(rows_of(y, kind, rows), self.totals.get(at, alone)) for at, (y, alone, kind) in triples])

    def _require_same(self, pairs: list[tuple[Any, Any]]) -> None:
        fetch = self.reference.backend.fetch
        if not all(are_same(np.asarray(fetch(first)), np.asarray(fetch(second))) for first, second in pairs):
            raise NotSeparable


def refusal_by_reference(error: Exception) -> NotTried:
    return NotTried(f"the reference raised {type(error).__name__}: {error}", is_about_build=False)


def _chosen(rankings: list[Ranking], length: int, count: int) -> np.ndarray:
    if length <= count:
        return np.arange(length)
    each_has = max(count // (2 * len(rankings) or 1), 1)
    rows = [row for ranking in rankings for error, row in sorted(ranking)[-each_has:] if error > 0]
    others = itertools.chain([length - 1], np.random.default_rng(0).integers(0, length, count))
    return np.unique([*rows, *itertools.islice(others, max(count - len(rows), 0))])
