"""One large example, judged on its device.

The kernel runs on all of it, and the reference on a chunk of rows at a time. The rows with the worst errors, and a
sample of the others, then go to the same judges as any example. `docs/verdicts.md` has the method.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.engine.backward import NO_GRADIENT, GradientTrial
from oplab.checker.engine.reference import derivative_of
from oplab.checker.engine.splitting import MEAN, SUM, Kind, RowReference, Rows, Split, are_same, rows_of
from oplab.checker.engine.trial import NOT_FINITE
from oplab.checker.execute.resident import ResidentRunner, moved
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.patterns import fill_upstream
from oplab.checker.generate.variations import TILE, tiled
from oplab.checker.judge import screening
from oplab.checker.judge.claim import require_gradient_types
from oplab.checker.judge.comparison import widened
from oplab.checker.judge.differences import norm
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Arrays, Oracle, Widening
from oplab.checker.judge.outputs import fault_for
from oplab.checker.judge.resolution import record_pass
from oplab.checker.judge.results import Wrong, first_wrong
from oplab.checker.model.constants import MOST_ON_HOST, RESIDENT, SAMPLE
from oplab.checker.model.domain import Domain
from oplab.checker.model.example import Example, with_arrays
from oplab.checker.model.failure import Detached, Fault, NoDerivative, NotTried, format_index, output_labels, unravel
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.precision import Precision
from oplab.checker.model.resident import Resident, model_of
from oplab.errors import InputError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact

Evaluate = Callable[[Sequence[Any], Rows, Noise | None, Arrays], list[Any]]
"""The reference's results, given its arrays on some rows, and perhaps an upstream gradient to use for those."""


class NeedsHost(Exception):
    """Only the whole example on the host can settle it."""


class _NotSeparable(Exception):
    """The rows turned out to depend on each other."""


@dataclass
class _Results:
    """The kernel's outputs, or its gradients."""

    values: list[Any]
    labels: list[str]
    kinds: Sequence[Kind]
    evaluate: Evaluate
    positions: Sequence[int] | None = None
    """For gradients: whose they are."""
    totals: dict[int, Any] = field(default_factory=dict)
    """The reference's, for those that are a sum or a mean over the rows."""


class ChunkedTrial:
    def __init__(self, trial: GradientTrial) -> None:
        """`trial` is that of the whole example."""
        assert trial.code.reference
        self.trial, self.code, self.case, self.example = trial, trial.code, trial.case, trial.example
        self.backend, self.part = trial.runner.backend, "forward"
        self.rows: np.ndarray | None = None
        """Those that were judged last."""
        self.upstream: list[Any] = []
        self.split = Split((None,) * len(self.example.arrays), 1)
        self.has_gradient = [False] * len(self.example.arrays)
        self._is_finite = True

    def run(self, evidence: dict[str, Evidence]) -> None:
        assert self.code.reference
        try:
            stand_ins = [_stand_in(x.shape, x.dtype) if isinstance(x, Resident) else x for x in self.example.arrays]
            inputs = with_arrays(self.example.inputs, stand_ins)
            self.trial.types = self.case.output_types and self.case.output_types(inputs, self.example.attrs)
        except InputError as error:
            raise NotTried(error, is_about_build=False) from None
        self.runner = ResidentRunner(self.trial.runner, self.example, self.trial.types)
        self.reference = RowReference(self.code.reference, self.example, self.runner.values, self.backend)
        whole = self.split
        for split in (next(self.reference.splits(), whole), whole):
            self.split = split
            try:
                return self._run(evidence)
            except _NotSeparable:
                continue
            finally:
                self.trial.runner.returned.release()

    def _run(self, evidence: dict[str, Evidence]) -> None:
        self.part, self.upstream = "forward", []
        expected = self._expected_types()
        outputs = self._judge_forward(expected, evidence["forward"])
        has_slope = self.example.float_positions and any(is_inexact(each.dtype) for each in leaves(outputs))
        if self.case.backward and has_slope and not self.trial.scope.forward_only:
            self.part = "backward"
            self._judge_backward(outputs, evidence["backward"])

    # The kernel's calls

    def _expected_types(self) -> list[np.ndarray]:
        try:
            first = self.reference.first_outputs(self.split, slice(0, 2))
        except Exception as error:
            raise NotTried(f"the reference raised {type(error).__name__}: {error}", is_about_build=False) from None
        self.split = replace(self.split, kinds=self.split.kinds or (SUM,) * len(first))
        shapes = [
            tuple(self.split.length if axis == kind else size for axis, size in enumerate(each.shape))
            for each, kind in zip(first, self.split.kinds, strict=True)
        ]
        return list(map(_stand_in, shapes, map(self.reference.backend.dtype_of, first)))

    def _judge_forward(self, expected: list[np.ndarray], evidence: Evidence) -> Any:
        """Gives stand-ins for the outputs."""
        runner, reference, digest = self.runner, self.reference.reference, self.backend.digest
        try:
            runner.forward(Stage.VARIANT)
        except Fault as fault:
            if fault.kind in ("reused", "crash"):
                raise
        returned = runner.forward()
        results = [
            each if hasattr(each, "shape") else self.backend.native(np.asarray(each)) for each in leaves(returned)
        ]
        if reference.mutated and len(expected) > len(results):
            reference.mutated, self.split = None, replace(self.split, kinds=self.split.kinds[: len(results)])
            expected = expected[: len(results)]
        types = self.trial.types
        self.outputs = self.trial.typed(list(map(self._stand_in, results)), types and leaves(types), expected)
        digests, attempts = list(map(digest, results)), [results]
        for repeats in (False, True):
            if repeats:
                self.trial.runner.returned.release()
                self.trial.repeat(lambda: runner.forward(is_watched=False))
            if len(attempts) == 1 and (self.trial.scope.repeats or not repeats):
                again = leaves(runner.forward(is_watched=not repeats))
                attempts += [again] * (all(hasattr(x, "shape") for x in again) and list(map(digest, again)) != digests)
                del again
        self.trial.require_no_tampering()
        labels = output_labels(len(results))
        for attempt in attempts:
            self._judge(_Results(attempt, labels, self.split.kinds, self._outputs), evidence)
        return with_leaves(returned, self.outputs)

    def _judge_backward(self, outputs: Any, evidence: Evidence) -> None:
        example, hook = self.example, self.case.backward
        assert hook
        is_own = getattr(hook.function, "__self__", None) is self.trial.runner.adapter is not None
        try:
            self.upstream = list(map(self._upstream_of, range(len(self.outputs))))
            found = self.runner.backward(with_leaves(outputs, self.upstream), None if is_own else self.runner.forward())
        except Detached as detached:
            self.trial.note_detached(detached, self.outputs)
            return self._judge_backward(outputs, evidence)
        except NoDerivative:
            return None
        self.trial.require_no_tampering()
        stand_ins = [None if each is None else self._stand_in(each) for each in found]
        require_gradient_types(example.arrays, example.names, stand_ins, example.float_positions)
        positions = [at for at in example.float_positions if found[at] is not None]
        self.has_gradient = [at in positions for at in range(len(found))]
        if not positions or not self._is_finite:
            evidence.skipped["an output was not finite" if positions else NO_GRADIENT] += 1
            return None

        def evaluate(arrays: Sequence[Any], rows: Rows, noise: Noise | None, upstream: Arrays) -> list[Any]:
            return self.reference.gradients(arrays, positions, self._reference_upstream(rows, upstream), noise)

        labels = [f"gradient of {example.names[at]}" for at in positions]
        kinds = [SUM if (axis := self.split.axes[at]) is None else axis for at in positions]
        return self._judge(_Results([found[at] for at in positions], labels, kinds, evaluate, positions), evidence)

    def _upstream_of(self, at: int) -> Any:
        output, given = self.outputs[at], self.example.upstream
        if not is_inexact(output.dtype):
            return None
        if at in self.code.detached:
            return tiled(self.backend, np.zeros(TILE, output.dtype), output.shape)
        if given and (own := given[at]) is not None and own.shape == output.shape:
            return self.backend.native(own.copy())
        tile = fill_upstream(np.random.default_rng(at), "normal", (min(TILE, output.size or 1),), output.dtype)
        return tiled(self.backend, tile, output.shape)

    # The reference

    def _outputs(self, arrays: Sequence[Any], rows: Rows, noise: Noise | None, upstream: Arrays) -> list[Any]:
        """A mean of some rows counts for their share of the whole."""
        pairs = zip(self.reference.outputs(arrays, noise), self.split.kinds, strict=True)
        with self.reference.backend.in_float64():
            return [each * self.split.share(rows) if kind == MEAN else each for each, kind in pairs]

    def _reference_upstream(self, rows: Rows, given: Arrays) -> list[Any]:
        to, widening = self.reference.backend, self.reference.reference.widening
        floats = [
            (g, kind, y)
            for g, kind, y in zip(self.upstream, self.split.kinds, self.outputs, strict=True)
            if g is not None
        ]
        if given:
            return [np.array(each, widening(y.dtype)) for each, (*_, y) in zip(given, floats, strict=True)]
        with to.in_float64():
            cast = [
                to.cast(moved(rows_of(g, kind, rows), self.backend, to), widening(y.dtype)) for g, kind, y in floats
            ]
            return [
                g * self.split.share(rows) if kind == MEAN else g for g, (_, kind, _) in zip(cast, floats, strict=True)
            ]

    def _row_size(self) -> int:
        cut = zip((*self.example.arrays, *self.outputs), (*self.split.axes, *self.split.kinds), strict=True)
        return max((each.size // self.split.length for each, axis in cut if isinstance(axis, int)), default=1) or 1

    def _sweep(self, results: _Results, step: int) -> list[list[tuple[float, int]]]:
        """Adds up the totals, and gives the worst row of each chunk, by result and by measure."""
        to, worst = self.reference.backend, dict[tuple[int, int], list[tuple[float, int]]]()
        results.totals = {}
        for start in range(0, self.split.length, step):
            rows = slice(start, start + step)
            expected = self._evaluated(results, rows)
            with to.in_float64():
                for at, (got, want, kind) in enumerate(zip(results.values, expected, results.kinds, strict=True)):
                    if results.positions is None and math.prod(want.shape):
                        self._note_range(to.xp, want, at)
                    if not isinstance(kind, int):
                        results.totals[at] = results.totals[at] + want if start else want
                    elif math.prod(want.shape):
                        own, dtype = moved(rows_of(got, kind, rows), self.backend, to), self.backend.dtype_of(got)
                        for measure, (score, flat) in enumerate(screening.worst(to.xp, own, want, dtype, kind)):
                            row = start + unravel(flat, tuple(want.shape))[kind]
                            worst.setdefault((at, measure), []).append((score, row))
        return list(worst.values())

    def _evaluated(self, results: _Results, rows: Rows) -> list[Any]:
        try:
            return results.evaluate(self.reference.arrays(self.split, rows), rows, None, ())
        except Exception as error:
            if results.positions is not None:
                raise NeedsHost from None  # Differences can do without a derivative.
            if self.split.length > 1:
                raise _NotSeparable from None
            raise NotTried(f"the reference raised {type(error).__name__}: {error}", is_about_build=False) from None

    def _note_range(self, xp: Any, want: Any, at: int) -> None:
        if is_inexact(dtype := self.outputs[at].dtype):
            largest = max(float(xp.max(want)), -float(xp.min(want)))
            self._is_finite &= math.isfinite(largest)
            if self.example.is_variation and not largest <= Precision.of(dtype).largest:
                raise NotTried(NOT_FINITE, is_about_build=False)

    # Judging

    def _judge(self, results: _Results, evidence: Evidence) -> None:
        whole = [each.size for each, axis in zip(self.example.arrays, self.split.axes, strict=True) if axis is None]
        step = max(max([self.reference.backend.chunk, *whole]) // self._row_size(), 1)
        worst = self._sweep(results, step)
        if MEAN in results.kinds:  # One that leaves some rows out, as a loss may, depends on where the chunks end.
            totals, fetch = results.totals, self.reference.backend.fetch
            self._sweep(results, max(min(step, self.split.length) * 2 // 3, 1))
            if not all(are_same(*(np.asarray(fetch(x[at])) for x in (totals, results.totals))) for at in totals):
                raise _NotSeparable
        self.rows = rows = self._chosen_rows(worst)
        oracle, got, places = self._oracle(results, rows)
        measured = []
        for by_row in (True, False):
            if chosen := [at for at, kind in enumerate(results.kinds) if isinstance(kind, int) == by_row]:
                measured.append(own := Evidence(evidence.wants_resolution))
                seen = oracle.seen_through(lambda each, chosen=chosen: [each[at] for at in chosen])  # type: ignore[misc]
                if wrong := self._first_wrong([got[at] for at in chosen], seen, by_row, own):
                    at = chosen[wrong.output]
                    self._settle(results, at, wrong, places[at], own)
        coarsest = max(measured, key=lambda each: each.measured.resolution if each.measured.count else -1)
        evidence.absorb(coarsest.as_data())
        evidence.reached = max(evidence.reached, *(each.reached for each in measured))

    def _first_wrong(self, got: Arrays, oracle: Oracle, by_row: bool, evidence: Evidence) -> Wrong | None:
        assert self.rows is not None
        arithmetic, tolerance = self.trial.arithmetic(self.outputs), self.case.tolerance
        if not by_row:  # The running sums of all rows are that much longer than those of the sample.
            epsilon = arithmetic.sums.epsilon / math.sqrt(self.split.share(self.rows))
            arithmetic = replace(arithmetic, sums=replace(arithmetic.sums, epsilon=epsilon))
        is_judged_again = by_row or self.example.size <= MOST_ON_HOST
        if not (
            wrong := first_wrong(got, oracle, arithmetic, tolerance, is_judged_again or self.trial.scope.is_hurried)
        ):
            record_pass(got, oracle, arithmetic, tolerance, evidence)
        return wrong

    def _chosen_rows(self, worst: list[list[tuple[float, int]]]) -> np.ndarray:
        length, count = self.split.length, max(2 * SAMPLE // self._row_size(), 2)
        if length <= count:
            return np.arange(length)
        ranked = [[row for score, row in sorted(each, reverse=True) if score > 0] for each in worst]
        rows = [row for each in ranked for row in each[: max(count // (2 * len(ranked)), 1)]]
        others = itertools.chain([length - 1], np.random.default_rng(0).integers(0, length, count))
        return np.unique([*rows, *itertools.islice(others, max(count - len(rows), 0))])

    def _oracle(self, results: _Results, rows: np.ndarray) -> tuple[Oracle, list[np.ndarray], list[np.ndarray]]:
        """For some elements of the results on these rows. Also gives the kernel's, and their flat indices."""
        to, split, example = self.reference.backend, self.split, self.example
        exact = self._evaluated(results, rows)
        places, got = [], []
        with to.in_float64():
            for at, (value, kind) in enumerate(zip(results.values, results.kinds, strict=True)):
                own, want = rows_of(value, kind, rows), results.totals.get(at, exact[at])
                dtype = self.backend.dtype_of(value)
                places.append(screening.picks(to.xp, moved(own, self.backend, to), want, dtype, to.chunk))
                got.append(_picked(self.backend, own, places[-1]))
        sample = [_picked(to, *each) for each in zip(exact, places, strict=True)]
        value = [
            _picked(to, results.totals[at], places[at]) if at in results.totals else x for at, x in enumerate(sample)
        ]
        # What is still large stays on the device, where the judges do not move it.
        small = [
            at
            for at, x in enumerate(example.arrays)
            if x.size * (split.axes[at] is None or split.share(rows)) <= RESIDENT
        ]
        on_host = [np.array(self.backend.fetch(rows_of(self.runner.values[at], split.axes[at], rows))) for at in small]

        def evaluate(arrays: Arrays, upstream: Arrays, noise: Noise | None, widening: Widening | None) -> list[Any]:
            given, widening = dict(zip(small, arrays, strict=True)), widening or self.reference.reference.widening
            inputs = [
                np.array(given[at], widening(x.dtype), order="C")
                if at in given
                else self.reference.array(at, split.axes[at], rows, widening)
                for at, x in enumerate(example.arrays)
            ]
            found = [
                _picked(to, *each) for each in zip(results.evaluate(inputs, rows, noise, upstream), places, strict=True)
            ]
            self._is_opaque = noise is not None and not noise.is_complete
            return [
                _for_all_rows(each, sample[at], value[at], split.share(rows)) if at in results.totals else each
                for at, each in enumerate(found)
            ]

        self._is_opaque = False
        part = Example(*on_host, _domain=Domain(tuple(example.roles[at] for at in small), {}))
        oracle = Oracle(
            part,
            lambda arrays, noise=None, widening=None: evaluate(arrays, (), noise, widening),
            value,
            Precision.coarsest([each for each in value if each.itemsize > 1]),
            is_fused=self.case.is_fused,
        )
        if results.positions is not None:
            is_small = (
                sum(
                    y.size * (not isinstance(k, int) or split.share(rows))
                    for y, k in zip(self.outputs, split.kinds, strict=True)
                )
                <= RESIDENT
            )
            part.upstream = tuple(np.array(to.fetch(g)) for g in self._reference_upstream(rows, ())) if is_small else ()
            oracle = derivative_of(oracle, evaluate)
        return oracle, got, places

    def _settle(self, results: _Results, at: int, wrong: Wrong, places: np.ndarray, evidence: Evidence) -> None:
        """Raises a `Fault`, unless a tie or a kink explains the mismatch."""
        assert self.rows is not None
        kind, shape = results.kinds[at], tuple(results.values[at].shape)
        if isinstance(kind, int):
            try:
                return self._judge_alone(results, evidence)
            except Fault as fault:
                self._require_separable(results, at)
                index = fault.details.get("index") or ()
                kind = results.kinds[results.labels.index(fault.details["label"])]
                where = tuple(int(self.rows[i]) if axis == kind else i for axis, i in enumerate(index))
                raise Fault(fault.kind, fault.message.replace(format_index(index), format_index(where), 1)) from None
        if self.example.size <= MOST_ON_HOST or self._is_opaque:
            raise NeedsHost
        found, index = fault_for(wrong, results.labels[at], "the reference", self.case.tolerance), wrong.mismatch.index
        place = format_index(unravel(places[index], shape))
        raise Fault(found.kind, found.message.replace(format_index(index), place, 1))

    def _judge_alone(self, results: _Results, evidence: Evidence) -> None:
        """The chosen rows as an example of their own, with what the kernel gave for them among all the others."""
        assert self.rows is not None
        trial = GradientTrial(self.code, self.cut(), self.trial.scope)
        if trial.run_reference() or trial.oracle is None:
            raise _NotSeparable
        own = {
            at: np.array(self.backend.fetch(rows_of(value, kind, self.rows)))
            for at, (value, kind) in enumerate(zip(results.values, results.kinds, strict=True))
            if isinstance(kind, int)
        }
        expected = [each.astype(y.dtype) for each, y in zip(trial.oracle.value, self.outputs, strict=True)]
        if results.positions is None:
            return trial.judge_outputs(trial.oracle, [own.get(at, each) for at, each in enumerate(expected)], evidence)
        upstream = iter(map(self.reference.backend.fetch, self._reference_upstream(self.rows, ())))
        trial.result = tuple(expected)
        trial.example = trial.example.changed(
            upstream=tuple(g if g is None else np.array(next(upstream)) for g in self.upstream)
        )
        gradients = {results.positions[at]: each for at, each in own.items()}
        return trial.judge_gradients(list(map(gradients.get, range(len(self.example.arrays)))), evidence)

    def _require_separable(self, results: _Results, at: int) -> None:
        """Before a kernel is accused, the reference sees all rows together, if there is room for that."""
        assert self.rows is not None
        if results.positions is not None:
            return
        try:
            whole = rows_of(self._evaluated(results, slice(None))[at], results.kinds[at], self.rows)
        except _NotSeparable:
            return
        alone, fetch = self._evaluated(results, self.rows)[at], self.reference.backend.fetch
        if not are_same(np.asarray(fetch(whole)), np.asarray(fetch(alone))):
            raise _NotSeparable

    # Examples on the host

    def cut(self) -> Example:
        """The rows that were judged last, or the first few."""
        example, split, name = self.example, self.split, "rows"
        rows = np.arange(min(split.length, 2)) if self.rows is None else self.rows
        arrays = [
            arrange_like(np.array(self.backend.fetch(rows_of(values, axis, rows))), model_of(array))
            for values, axis, array in zip(self.runner.values, split.axes, example.arrays, strict=True)
        ]
        roles = tuple(
            replace(role, axes=tuple(name if at == axis else own for at, own in enumerate(role.axes)))
            for role, axis in zip(example.roles, split.axes, strict=True)
        )
        domain = replace(example.domain, roles=roles, sizes={**example.domain.sizes, name: len(rows)}, resizer=None)
        own = next(role.axes[axis] for role, axis in zip(example.roles, split.axes, strict=True) if axis is not None)
        if own and not any(own in role.axes for role in roles):
            sizes, resizer = {**example.domain.sizes, own: len(rows)}, example.domain.resizer
            revised = resizer and resizer.resized(sizes)
            domain = revised[0] if revised else replace(example.domain, sizes=sizes)
        upstream = tuple(
            g if g is None else np.array(self.backend.fetch(rows_of(g, kind, rows)))
            for g, kind in zip(self.upstream, split.kinds, strict=False)
        )
        return example.changed(
            arrays=arrays, domain=replace(domain, opaque=example.domain.opaque), upstream=upstream or None
        )

    def whole(self) -> Example:
        upstream = tuple(g if g is None else np.array(self.backend.fetch(g)) for g in self.upstream)
        return self.example.on_host().changed(upstream=upstream) if upstream else self.example.on_host()

    def _stand_in(self, array: Any) -> np.ndarray:
        return _stand_in(tuple(array.shape), self.backend.dtype_of(array))


def _stand_in(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """For a caller that asks only about its type."""
    return np.broadcast_to(np.zeros((), dtype), shape)


def _picked(backend: Any, array: Any, places: np.ndarray) -> np.ndarray:
    with backend.in_float64():
        return np.array(backend.fetch(backend.xp.reshape(array, (-1,))[places]))


def _for_all_rows(moved: np.ndarray, sample: np.ndarray, total: np.ndarray, share: float) -> np.ndarray:
    """A sum over all rows strays as the sample's does: by the root of their number, or by that if all agree in sign."""
    if not is_inexact(total.dtype):
        return total + (moved - sample)
    growth = norm(np.nan_to_num(widened(total), posinf=0, neginf=0)) / (
        norm(np.nan_to_num(widened(sample), posinf=0, neginf=0)) or math.inf
    )
    strayed = np.where(moved == sample, 0, widened(moved) - widened(sample))
    return np.asarray(widened(total) + strayed * min(max(growth, share**-0.5), 1 / share))
