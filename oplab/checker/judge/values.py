"""Judges a kernel's outputs against the reference: shape and dtype first, then values."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from oplab.checker.execute import poison
from oplab.checker.judge.cancellation import allow_for_cancellation
from oplab.checker.judge.comparison import Mismatch, distance, magnitude
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.oracle import Oracle, Reference
from oplab.checker.judge.rounding import LARGE, Rounding
from oplab.checker.model.case import Case
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Fault, format_index, output_labels
from oplab.checker.model.precision import Precision
from oplab.errors import DefinitionError
from oplab.types import TensorType, format_shape, is_float, kind_of, shapes_agree

_TINY_MOVE = 2.0**-44
_LEAST_JUMP = 2.0**-22
"""Over so small a move, a steep slope or the reference's own rounding changes an output by less than this."""


def typed_outputs(
    example: Example, returned: Sequence[Any], expected: Sequence[Any] | None, declared: Sequence[TensorType] | None
) -> list[np.ndarray]:
    """The outputs as arrays, if their shapes and dtypes are what the declaration and the reference call for."""
    floats = [example.arrays[position].dtype for position in example.float_positions]
    outputs = []
    for position, (value, label) in enumerate(zip(returned, output_labels(len(returned)), strict=False)):
        wanted, model = declared[position] if declared else None, expected[position] if expected else None
        python_float = type(value) is float and (is_float(wanted.dtype) if wanted else floats)
        output = np.asarray(value, (wanted.dtype if wanted else floats[0]) if python_float else None)
        if output.dtype.kind in "cOU":
            raise DefinitionError(
                f"{label} has dtype {output.dtype}, which oplab cannot judge; return arrays of real numbers"
            )
        details = {"label": label, "got": output, "expected": model}
        for shape, source in (
            (getattr(wanted, "shape", None), "declared shape is"),
            (getattr(model, "shape", None), "reference has"),
        ):
            if shape is not None and not shapes_agree(output.shape, shape):
                raise Fault(
                    "shape",
                    f"{label} has shape {format_shape(output.shape)} where the {source} {format_shape(shape)}",
                    **details,
                )
        if problem := _dtype_problem(output.dtype, wanted, model, floats, type(value) is int):
            raise Fault("dtype", f"{label} is {output.dtype} where {problem}", **details)
        outputs.append(output)
    return outputs


def _dtype_problem(
    dtype: np.dtype, wanted: TensorType | None, model: Any, floats: list[np.dtype], python_int: bool
) -> str | None:
    if wanted is not None:
        return (
            None
            if dtype == wanted.dtype or (python_int and wanted.dtype.kind in "iu")
            else f"{wanted.dtype} is declared"
        )
    if model is not None and kind_of(model.dtype) != kind_of(dtype):
        return f"the reference's is {model.dtype}"
    narrowed_on_purpose = model is not None and model.dtype == dtype != np.float64
    if is_float(dtype) and floats and dtype not in floats and not narrowed_on_purpose:
        return f"the inputs are {floats[0]}"
    return None


def errors_of(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    if not is_float(got.dtype):
        return distance(got, expected)
    errors = distance(got, expected)
    if errors.max(initial=0) == np.inf:
        # An inf is as near as the dtype gets to anything past its largest number.
        largest = Precision.of(got.dtype).largest
        overflowed = np.isinf(got) & (np.sign(got) == np.sign(expected)) & np.isfinite(expected)
        np.copyto(errors, np.maximum(largest - abs(expected.astype(np.float64)), 0), where=overflowed)
    return errors


class ValueJudge:
    def __init__(
        self, case: Case, reference: Reference, oracle: Oracle, rng: np.random.Generator, evidence: Evidence
    ) -> None:
        self.case, self.reference, self.oracle, self.rng, self.evidence = case, reference, oracle, rng, evidence
        self.example = oracle.example

    def judge(self, outputs: Sequence[np.ndarray]) -> None:
        """Raises a `Fault` for an error that rounding cannot explain."""
        epsilon = Precision.coarsest([*self.example.arrays, *outputs]).epsilon
        rounding = Rounding(self.oracle, epsilon + self.oracle.epsilon, self.rng)
        errors = [errors_of(got, expected) for got, expected in zip(outputs, self.oracle.value, strict=True)]
        first_look = None
        for _ in self._measurements(rounding):
            wrong = [error > self._tolerance(rounding, p, outputs[p]) for p, error in enumerate(errors)]
            first_look = first_look or wrong
            if not any(mask.any() for mask in wrong):
                wrong = self._wrong_side_of_a_jump(first_look, errors, rounding)
                break
        if any(mask.any() for mask in wrong):
            wrong = self._without_reference_overflow(wrong)
        for position, mask in enumerate(wrong):
            if mask.any():
                raise self._fault(position, outputs, np.asarray(mask), errors[position], rounding)
        self._record(outputs, rounding)

    def _measurements(self, rounding: Rounding) -> Iterator[None]:
        if self.case.tolerance.is_given:
            yield
            return
        yield from rounding.measurements()
        allow_for_cancellation(rounding)
        yield

    def _tolerance(self, rounding: Rounding, position: int, output: np.ndarray) -> Any:
        if self.case.tolerance.is_given:
            expected = self.oracle.value[position]
            if not is_float(output.dtype):
                return 0.0
            # The reference is compared as if it had been rounded to the output's dtype.
            rounded = distance(expected.astype(output.dtype), expected)
            return np.nan_to_num(self.case.tolerance.at(expected.astype(np.float64)) + rounded, posinf=0)
        if not is_float(output.dtype):
            return np.where(np.isinf(rounding.unit(position)), np.inf, 0.0)
        return rounding.tolerance(position) + Precision.of(output.dtype).tiny * (
            1 if output.itemsize > 2 else rounding.epsilon
        )

    def _wrong_side_of_a_jump(
        self, suspects: list[np.ndarray], errors: list[np.ndarray], rounding: Rounding
    ) -> list[np.ndarray]:
        """On small whole and half numbers nothing is rounded, so `<` for `<=` or a tie broken wrongly is a fault."""
        example, none = self.example, [np.zeros((), bool)] * len(suspects)
        if not any(mask.any() for mask in suspects) or example.size > 64 or self.reference.takes_float64 is False:
            return none
        floats = [example.arrays[position].astype(np.float64) for position in example.float_positions]
        if not all(np.all((abs(array) <= 16) & (array * 2 % 1 == 0)) for array in floats):
            return none
        # The reference must give the same in less precision, or else it is its own rounding that picked the side.
        narrowed = [array.astype(np.float32) if array.dtype == np.float64 else array for array in example.arrays]
        try:
            narrow = self.reference.call(example.changed(arrays=narrowed), narrowed, wide=False)
        except Exception:
            narrow = self.oracle.value
        moved = [outputs for _ in range(3) for outputs in rounding.moved_by(_TINY_MOVE)]
        wrong = []
        for position, expected in enumerate(self.oracle.value):
            error = np.minimum(errors[position], 1e4)
            jump = np.max([np.zeros(expected.shape), *(distance(each[position], expected) for each in moved)], axis=0)
            steady = narrow[position].shape == expected.shape and distance(narrow[position], expected) < error / 4
            tame = abs(expected) <= 1e4 if is_float(expected.dtype) else True
            wrong.append(suspects[position] & (jump >= np.maximum(error / 4, _LEAST_JUMP)) & steady & tame)
        return wrong

    def _without_reference_overflow(self, wrong: list[np.ndarray]) -> list[np.ndarray]:
        """Where the reference's own arithmetic left the range of its dtype, its inf or NaN proves nothing."""
        broken = [is_float(value.dtype) and ~np.isfinite(value) for value in self.oracle.value]
        if not any(np.any(mask & cells) for mask, cells in zip(wrong, broken, strict=True)):
            return wrong
        events: list[str] = []
        with np.errstate(over="call", under="call", call=lambda kind, _: events.append(kind)):
            self.oracle(self.example.arrays)
        if not events:
            return wrong
        self.evidence.skipped["the reference itself overflowed in some elements"] += 1
        return [mask & ~np.asarray(cells) for mask, cells in zip(wrong, broken, strict=True)]

    def _fault(
        self, position: int, outputs: Sequence[np.ndarray], wrong: np.ndarray, errors: np.ndarray, rounding: Rounding
    ) -> Fault:
        got, expected, label = outputs[position], self.oracle.value[position], output_labels(len(outputs))[position]
        tolerance = np.broadcast_to(self._tolerance(rounding, position, got), got.shape)
        mismatch = Mismatch.at(got, expected, wrong, errors, tolerance)
        index, (have, want) = mismatch.index, mismatch.values
        where = "" if got.size == 1 and len(outputs) == 1 else f"{label}{format_index(index)} is "
        message = f"{where}{have} where the reference has {want}"
        nonfinite = is_float(got.dtype) and not (np.isfinite(got[index]) and np.isfinite(expected[index]))
        if nonfinite and poison.is_poison(got, poison.AROUND_INPUTS)[index]:
            message += ": it was read from outside an input"
        elif nonfinite and poison.is_poison(got, poison.IN_FREE_MEMORY)[index]:
            message += ": it comes from memory that was never written"
        elif np.isfinite(mismatch.severity) and not nonfinite and not self.case.tolerance.is_given:
            message += f" (rounding explains {tolerance[index]:.2g})"
        return mismatch.fault(label, message, "nonfinite" if nonfinite else "value")

    def _record(self, outputs: Sequence[np.ndarray], rounding: Rounding) -> None:
        evidence, values = self.evidence, self.oracle.value
        evidence.judged += 1
        if not evidence.wants_resolution:
            return
        if any(not is_float(value.dtype) and np.any(value != np.zeros((), value.dtype)) for value in values):
            evidence.nonzero = True
            if not any(is_float(value.dtype) for value in values):
                evidence.record_resolution(0.0)
        informative = [p for p, value in enumerate(values) if is_float(outputs[p].dtype) and magnitude(value) > 0]
        if not informative:
            return
        evidence.nonzero = True
        if self.example.size >= LARGE:
            rounding = self._around_largest(rounding, informative)
        if not self.case.tolerance.is_given:
            rounding.measure()
        for position in informative:
            size = abs(rounding.values[position].astype(np.float64))
            own = self.case.tolerance.is_given
            tolerance = self.case.tolerance.at(size) if own else self._tolerance(rounding, position, outputs[position])
            ratios = np.asarray(tolerance / size)
            evidence.record_resolution(float(ratios.min(where=np.isfinite(size) & (size > 0), initial=np.inf)))

    def _around_largest(self, rounding: Rounding, informative: list[int]) -> Rounding:
        """The same measure for the largest element of each output alone, which takes far less memory."""
        largest = {p: [np.nanargmax(abs(self.oracle.value[p]))] for p in informative}

        def watched(outputs: Sequence[np.ndarray]) -> list[np.ndarray]:
            return [output.reshape(-1)[largest.get(position, [])] for position, output in enumerate(outputs)]

        return Rounding(self.oracle, rounding.epsilon, self.rng, watched)
