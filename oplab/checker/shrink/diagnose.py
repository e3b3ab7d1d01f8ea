"""What an error looks like: every entry of a wrong gradient, its pattern, and the precisions that might cause it."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from oplab.checker.generate.patterns import ordinary
from oplab.checker.judge.comparison import distance, magnitude, widened
from oplab.checker.model.constants import LEAST_OF_A_PRECISION
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Failure
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.precision import DECLARED, FLOAT32, Precision
from oplab.types import is_float, is_inexact

_PATTERN_ENTRIES = 256
_ALIKE = 2e-3

Measured = tuple[np.ndarray, np.ndarray, np.ndarray]
"""The claimed gradient, the measured one, and where they clearly differ."""
Measure = Callable[[Example, int], Measured | None]
"""Gives that for one array of an example, unless it is large or has no gradient."""


def with_every_slope(measure: Measure, failure: Failure) -> Failure:
    """A search by differences stops at one wrong entry; a small example can afford them all."""
    if failure.position is None or failure.wrong is None or failure.expected is None:
        return failure
    if not np.isnan(failure.expected).any():
        return failure
    if (measured := measure(failure.example, failure.position)) is None:
        return failure
    expected = np.where(np.isnan(failure.expected), measured[1], failure.expected)
    return replace(failure, expected=expected, wrong=np.asarray(failure.wrong | measured[2]))


def _varied(example: Example, factor: float, rng: np.random.Generator) -> Example:
    """The same shapes and signs with other magnitudes: a pattern has to hold for more than one example."""
    arrays = []
    for array, role in zip(example.arrays, example.roles, strict=True):
        if is_float(array.dtype):
            scaled = np.clip(array * factor * rng.uniform(0.9, 1.1, array.shape), *role.reach)
            array = arrange_like(np.where(array == 0, ordinary(rng, array.shape, role), scaled), array)
        arrays.append(array)
    upstream = [None if g is None else arrange_like(rng.uniform(0.5, 2, g.shape), g) for g in example.upstream or ()]
    return example.changed(arrays=arrays, upstream=tuple(upstream))


def error_pattern(measure: Measure, steps: Sequence[Failure]) -> str:
    failure = steps[-1]
    if failure.position is None or failure.got is None or failure.wrong is None:
        return ""
    if failure.kind == "nonfinite":
        return f"it is {'NaN' if np.isnan(failure.got[failure.index]) else 'infinite'} where the true slope is finite"
    if failure.got.size > _PATTERN_ENTRIES or not is_float(failure.got.dtype):
        return ""
    rng = np.random.default_rng(0)
    examples = [_varied(failure.example, factor, rng) for factor in (1, 1.2, 0.8, 2.5, 0.3)]
    measured = [each for each in (measure(example, failure.position) for example in examples) if each]
    measured = [each for each in measured if each[2].any()]
    if len(measured) < 3:
        return ""
    got, expected = (np.concatenate([each[column][each[2]] for each in measured]) for column in (0, 1))
    ratios = got / expected
    if not got.any():
        return "it is zero where it should not be: a term or a write is missing"
    if not expected.any():
        return "it is not zero where the function is flat"
    if np.isfinite(ratios).all() and np.ptp(ratios) <= min(_ALIKE * abs(ratios[0]), abs(ratios[0] - 1) / 4):
        factor = float(np.median(ratios))
        return "its sign is flipped" if abs(factor + 1) < _ALIKE else f"it is off by a constant factor of {factor:.4g}"
    for words, rearranged in (("the transpose", _transposed), ("the reverse", np.flip)):
        if all(
            _is_near(claimed, rearranged(slopes)) and not _is_near(claimed, slopes) for claimed, slopes, _ in measured
        ):
            return f"it is {words} of the right gradient"
    return (
        "it does not depend on the upstream gradient" if _ignores_upstream(measure, examples, failure.position) else ""
    )


def _is_near(first: np.ndarray, second: np.ndarray) -> bool:
    return np.allclose(first, second, rtol=1e-2, atol=0)


def _transposed(slopes: np.ndarray) -> np.ndarray:
    return np.swapaxes(slopes, -1, -2).reshape(slopes.shape) if slopes.ndim > 1 else slopes


def _ignores_upstream(measure: Measure, examples: Sequence[Example], position: int) -> bool:
    one, other = (measure(examples[0].changed(upstream=each.upstream), position) for each in examples[:2])
    return one is not None and other is not None and np.array_equal(one[0], other[0])


def likely_precisions(steps: Sequence[Failure]) -> list[str]:
    """Those of `precision=` that suit the inputs' dtype and the size of the error, from the finest."""
    first, last = steps[0], steps[-1]
    if last.kind != "value" or last.got is None or last.expected is None or first.got is None or first.expected is None:
        return []
    if not (is_inexact(first.got.dtype) and is_inexact(last.got.dtype)):
        return []
    if not np.any(distance(last.got, last.expected) < abs(widened(last.expected)) / 2):
        return []
    own = Precision.coarsest(first.example.arrays)
    error = magnitude(distance(first.got, first.expected))
    return [
        name
        for name, arithmetic in DECLARED.items()
        if (own.epsilon <= FLOAT32.epsilon or own.is_storage_only or own == arithmetic.steps)
        and error >= LEAST_OF_A_PRECISION * arithmetic.epsilon * magnitude(first.expected)
    ]
