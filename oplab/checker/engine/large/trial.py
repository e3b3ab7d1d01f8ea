"""From the kernel's calls on a large example to a verdict."""

from __future__ import annotations

import math
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.engine.backward import NO_GRADIENT, GradientTrial
from oplab.checker.engine.large.results import NeedsHost, NotSeparable, Results, refusal_by_reference
from oplab.checker.engine.large.rows import SUM, RowReference
from oplab.checker.engine.large.sample import Sample
from oplab.checker.engine.large.splitting import find_split
from oplab.checker.engine.trial import NOT_FINITE
from oplab.checker.execute.resident import ResidentRunner
from oplab.checker.execute.watch import Stage
from oplab.checker.generate.patterns import fill_upstream
from oplab.checker.generate.variations import TILE, tiled
from oplab.checker.judge.claim import require_gradient_types
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.outputs import fault_for
from oplab.checker.judge.resolution import record_pass
from oplab.checker.judge.results import Wrong, compare
from oplab.checker.model.constants import MOST_ON_HOST
from oplab.checker.model.example import Example, with_arrays
from oplab.checker.model.failure import Detached, Fault, NoDerivative, NotTried, format_index, unravel
from oplab.checker.model.precision import Precision
from oplab.checker.model.resident import Resident
from oplab.errors import InputError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact


class LargeTrial:
    def __init__(self, trial: GradientTrial) -> None:
        """`trial` is that of the whole example. Raises `NotTried` if the kernel cannot take it."""
        assert trial.code.reference
        self.trial, self.code, self.case, self.example = trial, trial.code, trial.case, trial.example
        self.backend, self.part = trial.runner.backend, "forward"
        stand_ins = [_stand_in(x.shape, x.dtype) if isinstance(x, Resident) else x for x in self.example.arrays]
        if self.case.output_types:
            try:
                trial.types = self.case.output_types(with_arrays(self.example.inputs, stand_ins), self.example.attrs)
            except InputError as error:
                raise NotTried(error, is_about_build=False) from None
        self.runner = ResidentRunner(trial.runner, self.example, trial.types)
        self.reference = RowReference(trial.code.reference, self.example, self.runner.values, self.backend)
        self.outputs: list[np.ndarray] = []
        """Stand-ins, of the outputs' types."""
        self.has_gradient = [False] * len(self.example.arrays)
        self._rows = np.arange(2)
        self._is_finite, self._has_ties = True, False

    def run(self, evidence: dict[str, Evidence]) -> None:
        whole = self.reference.split
        for split in (find_split(self.reference) or whole, whole):
            self.reference.use(split)
            self.part, self.reference.upstream = "forward", []
            try:
                outputs = self._judge_forward(evidence["forward"])
                has_slope = self.example.float_positions and any(is_inexact(each.dtype) for each in self.outputs)
                if self.case.backward and has_slope and not self.trial.scope.forward_only:
                    self.part = "backward"
                    self._judge_backward(outputs, evidence["backward"])
                return
            except NotSeparable:
                continue
            finally:
                self.trial.runner.returned.release()

    def last_rows(self) -> Example | None:
        """Those that were judged last, or the first few, as an example of their own."""
        return self.reference.cut(self._rows) if self.reference.split.length > 1 else None

    # The kernel's calls

    def _judge_forward(self, evidence: Evidence) -> Any:
        """Gives stand-ins for the outputs, nested as they are."""
        expected = self._expected_types()
        try:
            self.runner.forward(Stage.VARIANT)
        except Fault as fault:
            if fault.kind in ("reused", "crash"):
                raise
        returned = self.runner.forward()
        first, reference, types = self._arrays(returned), self.reference.reference, self.trial.types
        if reference.mutated and len(expected) > len(first):
            reference.mutated = None
            expected = self._expected_types()
        self.outputs = self.trial.typed(list(map(self._stand_in, first)), types and leaves(types), expected)
        other = self._other_result(first)
        self.trial.require_no_tampering()
        for attempt in filter(None, (first, other)):
            results = Results(self.reference, attempt)
            rows = results.suspect_rows()
            self._require_in_range(results.largest)
            self._judge(results, rows, evidence)
        return with_leaves(returned, self.outputs)

    def _expected_types(self) -> list[np.ndarray]:
        reference, split = self.reference, self.reference.split
        try:
            first = reference.first_outputs(slice(0, 2))
        except Exception as error:
            raise refusal_by_reference(error) from None
        reference.split = split = replace(split, kinds=split.kinds[: len(first)] or (SUM,) * len(first))
        shapes = [
            tuple(split.length if axis == kind else size for axis, size in enumerate(each.shape))
            for each, kind in zip(first, split.kinds, strict=True)
        ]
        return list(map(_stand_in, shapes, map(reference.backend.dtype_of, first)))

    def _other_result(self, first: list[Any]) -> list[Any] | None:
        """Of the same call again, if that differs."""
        digests = list(map(self.backend.digest, first))

        def if_other(returned: Any) -> list[Any] | None:
            again = self._arrays(returned)
            return again if list(map(self.backend.digest, again)) != digests else None

        other = if_other(self.runner.forward())
        self.trial.runner.returned.release()
        if other or not self.trial.scope.repeats:
            return other
        self.trial.repeat(lambda: self.runner.forward(is_watched=False))
        return if_other(self.runner.forward(is_watched=False))

    def _require_in_range(self, magnitudes: list[float]) -> None:
        for largest, output in zip(magnitudes, self.outputs, strict=True):
            self._is_finite &= math.isfinite(largest)
            if self.example.is_variation and is_inexact(output.dtype) and largest > Precision.of(output.dtype).largest:
                raise NotTried(NOT_FINITE, is_about_build=False)

    def _judge_backward(self, outputs: Any, evidence: Evidence) -> None:
        example, hook = self.example, self.case.backward
        assert hook
        runs_forward_itself = getattr(hook.function, "__self__", None) is self.trial.runner.adapter is not None
        self.reference.upstream = upstream = list(map(self._upstream_of, range(len(self.outputs))))
        try:
            output = None if runs_forward_itself else self.runner.forward(is_watched=False)
            found = self.runner.backward(with_leaves(outputs, upstream), output)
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
        results = Results(self.reference, [found[at] for at in positions], positions)
        return self._judge(results, results.suspect_rows(), evidence)

    def _upstream_of(self, at: int) -> Any:
        output, given = self.outputs[at], self.example.upstream
        if not is_inexact(output.dtype):
            return None
        if at in self.code.detached:
            return tiled(self.backend, np.zeros(TILE, output.dtype), output.shape)
        if given and (own := given[at]) is not None and own.shape == output.shape:
            return self.backend.native(own.copy())
        return tiled(
            self.backend, fill_upstream(np.random.default_rng(at), "normal", (TILE,), output.dtype), output.shape
        )

    def _arrays(self, returned: Any) -> list[Any]:
        return [each if hasattr(each, "shape") else self.backend.native(np.asarray(each)) for each in leaves(returned)]

    def _stand_in(self, array: Any) -> np.ndarray:
        return _stand_in(tuple(array.shape), self.backend.dtype_of(array))

    # Judging

    def _judge(self, results: Results, rows: np.ndarray, evidence: Evidence) -> None:
        """Those that have a part for each row, and then the sums."""
        self._rows, sample, measured = rows, Sample(results, rows), []
        oracle, tolerance = sample.oracle(), self.case.tolerance
        for by_row in (True, False):
            if not (chosen := [at for at, kind in enumerate(results.kinds) if isinstance(kind, int) == by_row]):
                continue
            pick = _picking(chosen)
            got, seen, arithmetic = pick(sample.got), oracle.seen_through(pick), self.trial.arithmetic(self.outputs)
            arithmetic = arithmetic if by_row else sample.for_sums(arithmetic)
            is_hurried = self.trial.scope.is_hurried or by_row or self._can_go_to_host(sample)
            measured.append(own := Evidence(evidence.wants_resolution))
            wrong, allowance = compare(got, seen, arithmetic, tolerance, is_hurried)
            if not wrong:
                record_pass(got, seen, arithmetic, tolerance, own, list(map(sample.origin, chosen)), allowance)
            elif by_row:
                self._settle_rows(results, own)
                own.margins = [each | {"is_cut": True} for each in own.margins]
            else:
                self._settle_sum(sample, chosen[wrong.output], wrong)
        coarsest = max(measured, key=lambda each: each.measured.resolution if each.measured.count else -1)
        coarsest.record_margins([each for own in measured for each in own.margins], self.example.size)
        evidence.absorb(coarsest.as_data())
        evidence.reached = max(evidence.reached, *(each.reached for each in measured))

    def _can_go_to_host(self, sample: Sample) -> bool:
        """Or has to: a sample does not tell what ties, or an opaque reference, do to a sum."""
        return self.example.size <= MOST_ON_HOST or sample.is_opaque or self._has_ties

    def _settle_sum(self, sample: Sample, at: int, wrong: Wrong) -> None:
        if self._can_go_to_host(sample):
            raise NeedsHost
        results, index = sample.results, wrong.mismatch.index
        results.require_separable(sample.rows)
        fault = fault_for(wrong, results.labels[at], "the reference", self.case.tolerance)
        raise _placed(fault, index, unravel(sample.places[at][index], tuple(results.values[at].shape)))

    def _settle_rows(self, results: Results, evidence: Evidence) -> None:
        """Raises a `Fault`, unless a tie or a kink explains the mismatch."""
        try:
            self._judge_alone(results, evidence)
        except Fault as fault:
            results.require_separable(self._rows)
            index, kind = fault.details["index"], results.kinds[results.labels.index(fault.details["label"])]
            where = tuple(int(self._rows[at]) if axis == kind else at for axis, at in enumerate(index))
            raise _placed(fault, index, where) from None
        self._has_ties = True

    def _judge_alone(self, results: Results, evidence: Evidence) -> None:
        """The rows as an example of their own, with what the kernel gave for them among all the others."""
        reference, rows = self.reference, self._rows
        trial = GradientTrial(self.code, reference.cut(rows), self.trial.scope)
        if trial.run_reference() or (oracle := trial.oracle) is None:
            raise NotSeparable
        values = results.values if results.positions is None else self._arrays(self.runner.forward(is_watched=False))
        outputs = [
            reference.on_host(got, kind, rows) if isinstance(kind, int) else right.astype(model.dtype)
            for got, kind, right, model in zip(values, reference.split.kinds, oracle.value, self.outputs, strict=True)
        ]
        if results.positions is None:
            return trial.judge_outputs(oracle, outputs, evidence)
        trial.follow_choices(oracle, outputs)
        weighed = (np.array(reference.backend.fetch(each)) for each in reference.upstream_for(rows))
        upstream = tuple(each if each is None else next(weighed) for each in reference.upstream)
        trial.result, trial.example = tuple(outputs), trial.example.changed(upstream=upstream)
        gradients: list[Any] = [None] * len(self.example.arrays)
        for position, got, kind in zip(results.positions, results.values, results.kinds, strict=True):
            gradients[position] = reference.on_host(got, kind, rows) if isinstance(kind, int) else None
        return trial.judge_gradients(gradients, evidence)


def _picking(chosen: list[int]) -> Any:
    return lambda arrays: [arrays[at] for at in chosen]


def _placed(fault: Fault, index: tuple[int, ...], where: tuple[int, ...]) -> Fault:
    """With its place in the whole result, and without the arrays of the part."""
    return Fault(fault.kind, fault.message.replace(format_index(index), format_index(where), 1))


def _stand_in(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """For a caller that asks only about its type."""
    return np.broadcast_to(np.zeros((), dtype), shape)
