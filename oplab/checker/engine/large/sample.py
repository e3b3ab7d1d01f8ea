"""Some elements of a large example's results, on the host, with an oracle for them whose runs stay on the device."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.protocol import Backend
from oplab.checker.engine.large.results import Results
from oplab.checker.engine.large.rows import rows_of
from oplab.checker.engine.reference import derivative_of
from oplab.checker.judge import screening
from oplab.checker.judge.comparison import widened
from oplab.checker.judge.differences import norm
from oplab.checker.judge.margins import Origin
from oplab.checker.judge.oracle import Arrays, Oracle, Widening
from oplab.checker.model.constants import RESIDENT
from oplab.checker.model.domain import Domain
from oplab.checker.model.example import Example
from oplab.checker.model.precision import Arithmetic, Precision
from oplab.types import is_inexact


class Sample:
    def __init__(self, results: Results, rows: np.ndarray) -> None:
        self.results, self.rows = results, rows
        self.reference = reference = results.reference
        self.share = reference.split.share(rows)
        self.is_opaque = False
        """Whether a part of the reference has run unseen."""
        to, source, exact = reference.backend, reference.source, results.expected(rows)
        wanted = [results.totals.get(at, each) for at, each in enumerate(exact)]
        own = [rows_of(value, kind, rows) for value, kind in zip(results.values, results.kinds, strict=True)]
        with to.in_float64():
            self.places = [
                screening.picks(to.xp, reference.taken(got, None, rows), want, source.dtype_of(got), to.chunk)
                for got, want in zip(own, wanted, strict=True)
            ]
        self.got = self._picked(source, own)
        self._exact, self._value = self._picked(to, exact), self._picked(to, wanted)
        # What is still large stays on the device, where the judges do not move it.
        sizes = [
            x.size * (axis is None or self.share)
            for x, axis in zip(reference.example.arrays, reference.split.axes, strict=True)
        ]
        self._small = [position for position, size in enumerate(sizes) if size <= RESIDENT]

    def _picked(self, backend: Backend, arrays: list[Any]) -> list[np.ndarray]:
        with backend.in_float64():
            flat = (backend.xp.reshape(each, (-1,)) for each in arrays)
            return [np.array(backend.fetch(x[places])) for x, places in zip(flat, self.places, strict=True)]

    def origin(self, at: int) -> Origin:
        """Where the elements of `got[at]` lie in the whole result."""
        shape, kind, places = tuple(self.results.values[at].shape), self.results.kinds[at], self.places[at]
        if isinstance(kind, int):
            index = list(np.unravel_index(places, (*shape[:kind], self.rows.size, *shape[kind + 1 :])))
            index[kind] = self.rows[index[kind]]
            places = np.ravel_multi_index(index, shape)
        return Origin(self.results.labels[at], shape, places)

    def oracle(self) -> Oracle:
        reference = self.reference
        arrays = [reference.on_host(reference.values[at], reference.split.axes[at], self.rows) for at in self._small]
        example = Example(*arrays, _domain=Domain(tuple(reference.example.roles[at] for at in self._small), {}))

        def outputs(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
            return self._evaluate(arrays, (), noise, widening)

        precision = Precision.coarsest(each for each in self._value if each.itemsize > 1)
        oracle = Oracle(example, outputs, self._value, precision, is_fused=reference.reference.is_fused)
        if self.results.positions is None:
            return oracle
        upstream = reference.upstream_for(self.rows)
        is_small = sum(math.prod(each.shape) for each in upstream) <= RESIDENT
        example.upstream = tuple(np.array(reference.backend.fetch(each)) for each in upstream if is_small)
        return derivative_of(oracle, self._evaluate)

    def _evaluate(self, arrays: Arrays, upstream: Arrays, noise: Noise | None, widening: Widening | None) -> list[Any]:
        reference, given = self.reference, dict(zip(self._small, arrays, strict=True))
        widening = widening or reference.reference.widening
        inputs = [
            np.array(given[at], widening(x.dtype), order="C")
            if at in given
            else reference.array(at, self.rows, widening)
            for at, x in enumerate(reference.example.arrays)
        ]
        dtypes = [widening(reference.source.dtype_of(each)) for each in reference.upstream if each is not None]
        cast = [np.array(each, dtype) for each, dtype in zip(upstream, dtypes, strict=False)]
        found = self._picked(reference.backend, self.results.evaluate(inputs, self.rows, noise, cast))
        self.is_opaque |= noise is not None and not noise.is_complete
        return [self._for_all_rows(at, each) if at in self.results.totals else each for at, each in enumerate(found)]

    def _for_all_rows(self, at: int, moved: np.ndarray) -> np.ndarray:
        """A sum over all rows strays as the sample's does: by the root of their number or, if they agree, by that."""
        total, exact = self._value[at], self._exact[at]
        if not is_inexact(total.dtype):
            return np.asarray(total + (moved - exact))
        sizes = [norm(np.nan_to_num(widened(each), posinf=0, neginf=0)) for each in (total, exact)]
        growth = min(max(sizes[0] / (sizes[1] or math.inf), self.share**-0.5), 1 / self.share)
        return np.asarray(widened(total) + growth * np.where(moved == exact, 0, widened(moved) - widened(exact)))

    def for_sums(self, arithmetic: Arithmetic) -> Arithmetic:
        """The running sums of all rows are that much longer than the sample's."""
        sums = replace(arithmetic.sums, epsilon=arithmetic.sums.epsilon / math.sqrt(self.share))
        return replace(arithmetic, sums=sums)
