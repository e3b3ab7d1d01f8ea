"""Judges a kernel's outputs: shape and dtype first, then values."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from oplab.checker.backends import poison
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.margins import Origin
from oplab.checker.judge.oracle import Arrays, Oracle
from oplab.checker.judge.resolution import record_pass
from oplab.checker.judge.results import Wrong, compare
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Fault, format_index, output_labels
from oplab.checker.model.precision import FLOAT64, Arithmetic, Precision, Tolerance
from oplab.errors import DefinitionError
from oplab.types import TensorType, format_shape, is_inexact, kind_of, shapes_agree, widest


def typed_outputs(
    example: Example,
    returned: Sequence[Any],
    expected: Sequence[Any] | None,
    declared: Sequence[TensorType] | None,
    arithmetic: Arithmetic,
) -> list[np.ndarray]:
    """The outputs as arrays, if their shapes and dtypes are what the declaration and the reference call for."""
    floats = [example.arrays[position].dtype for position in example.float_positions]
    outputs = []
    for position, (value, label) in enumerate(zip(returned, output_labels(len(returned)), strict=False)):
        wanted, model = declared[position] if declared else None, expected[position] if expected else None
        following = wanted.dtype if wanted else floats[0] if floats else None
        is_number = type(value) is float and following is not None and kind_of(following) == "float"
        output = np.asarray(value, following if is_number else None)
        if output.dtype.kind in "OU" or (output.dtype.kind in "fc" and not is_inexact(output.dtype)):
            raise DefinitionError(
                f"{label} has dtype {output.dtype}, which oplab cannot judge; return arrays of numbers"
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
        if wanted is None:
            problem = _dtype_problem(output.dtype, model, floats, arithmetic.on(example.arrays))
        else:
            agrees = output.dtype == wanted.dtype or (type(value) is int and wanted.dtype.kind in "iu")
            problem = None if agrees else f"{wanted.dtype} is declared"
        if problem:
            raise Fault("dtype", f"{label} is {output.dtype} where {problem}", **details)
        outputs.append(output)
    return outputs


def _dtype_problem(dtype: np.dtype, model: Any, floats: list[np.dtype], arithmetic: Arithmetic) -> str | None:
    if model is not None and kind_of(widest(model.dtype)) != kind_of(widest(dtype)):
        return f"the reference's is {model.dtype}"
    if not is_inexact(dtype) or not floats or dtype in floats or (model is not None and model.dtype == dtype):
        return None
    if model is not None and Precision.of(model.dtype) != FLOAT64 and model.dtype not in floats:
        return f"the reference's is {model.dtype}"
    # A coarser result would widen its own allowance. One of 8 bits is a quantiser's, which is held to its inputs'.
    precision = Precision.of(dtype)
    is_coarser = precision.epsilon > arithmetic.steps.epsilon and not precision.is_storage_only
    return f"the inputs are {floats[0]}" if is_coarser else None


def judge_values(
    outputs: Arrays, oracle: Oracle, arithmetic: Arithmetic, tolerance: Tolerance, evidence: Evidence, is_hurried: bool
) -> None:
    """Raises a `Fault` for an error that rounding cannot explain."""
    wrong, allowance = compare(outputs, oracle, arithmetic, tolerance, is_hurried)
    if wrong and _is_nonfinite(wrong.mismatch.expected[wrong.mismatch.wrong]) and _overflows(oracle):
        evidence.skipped["the reference itself overflowed in some elements"] += 1
        outputs = [_where_finite(got, value) for got, value in zip(outputs, oracle.value, strict=True)]
        wrong, allowance = compare(outputs, oracle, arithmetic, tolerance, is_hurried)
    if wrong:
        raise fault_for(wrong, output_labels(len(outputs))[wrong.output], "the reference", tolerance)
    origins = [Origin(label, each.shape) for label, each in zip(output_labels(len(outputs)), outputs, strict=True)]
    record_pass(outputs, oracle, arithmetic, tolerance, evidence, origins, allowance)


def _is_nonfinite(values: np.ndarray) -> bool:
    return is_inexact(values.dtype) and not np.isfinite(values).all()


def _overflows(oracle: Oracle) -> bool:
    """Where the reference's own arithmetic left the range of its dtype, its inf or NaN proves nothing."""
    events: list[str] = []
    with np.errstate(over="call", under="call", call=lambda kind, _: events.append(kind)):
        oracle(oracle.example.arrays)
    return bool(events)


def _where_finite(got: np.ndarray, value: np.ndarray) -> np.ndarray:
    return np.where(np.isfinite(value), got, value.astype(got.dtype)) if is_inexact(got.dtype) else got


def fault_for(wrong: Wrong, label: str, source: str, tolerance: Tolerance, **details: Any) -> Fault:
    mismatch = wrong.mismatch
    got, index, (have, want) = mismatch.got, mismatch.index, mismatch.values
    where = "" if got.size == 1 and label == "output" else f"{label}{format_index(index)} is "
    message = f"{where}{have} where {source} has {want}"
    nonfinite = is_inexact(got.dtype) and not (np.isfinite(got[index]) and np.isfinite(mismatch.expected[index]))
    if wrong.common:
        message = f"{label} is {wrong.common}; {message}"
    elif nonfinite and poison.is_poison(got, poison.AROUND_INPUTS)[index]:
        message += ": it was read from outside an input"
    elif nonfinite and poison.is_poison(got, poison.IN_FREE_MEMORY)[index]:
        message += ": it comes from memory that was never written"
    elif tolerance.is_given:
        message += f" (rtol {tolerance.rtol or 0:g}, atol {tolerance.atol or 0:g})"
    elif is_inexact(got.dtype) and not nonfinite:
        message += f" (rounding explains {wrong.allowance:.2g})"
    return mismatch.fault(label, message, "nonfinite" if nonfinite else "value", **details)
