"""Rounding that moving the inputs does not reveal, because the output cancels whatever they are.

The gradient of a layer norm is zero along an axis of one, nearly so along an axis of two, and zero for a uniform
upstream. A kernel still rounds the terms that cancel. Their size shows on a longer axis, or with the symmetry broken.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable

import numpy as np

from oplab.checker.generate.patterns import ordinary
from oplab.checker.judge.comparison import magnitude
from oplab.checker.judge.oracle import Arrays
from oplab.checker.judge.rounding import LARGE, Rounding
from oplab.checker.model.example import Example
from oplab.types import is_float

_DEGENERATE = 30
_LARGEST_SHARE = 1e-2
"""Of the output: more than this for a move of an ulp is a jump, not rounding."""


def allow_for_cancellation(rounding: Rounding) -> None:
    example = rounding.example
    if len(example.float_positions) > 1:
        _measure_unevenly(rounding, example.arrays, range(len(rounding.scales)))
    allow_for_short_axes(rounding)


def allow_for_short_axes(rounding: Rounding) -> None:
    """Calls the oracle on other shapes, so it has to be a reference, not the kernel."""
    example = rounding.example
    if example.size >= 4 * LARGE or not (short := _short_axes(example)):
        return
    # Where there is no room to grow them all, the last is the likeliest to be reduced over.
    grown = _grown(example, short if example.size * 4 ** len(short) <= LARGE else short[-1:])
    usual, roomy = (np.sort(_ordinary_scales(rounding, arrays), axis=0) for arrays in (example.arrays, grown))
    degenerate = np.flatnonzero(roomy[2] > _DEGENERATE * usual[1]).tolist()
    for output in degenerate:
        rounding.scales[output] = max(rounding.scales[output], roomy[2][output])
    if degenerate:
        _measure_unevenly(rounding, grown, degenerate)


def _short_axes(example: Example) -> list[str | None]:
    tied_to_lengths = {name for role in example.roles if role.total for name in (*role.axes, role.total)}
    short = (
        name
        for role, array in zip(example.roles, example.arrays, strict=True)
        for name, size in zip(role.axes, array.shape, strict=True)
        if size in (1, 2) and (name or role.guessed) and name not in tied_to_lengths
    )
    return list(dict.fromkeys(short))


def _grown(example: Example, names: list[str | None]) -> Arrays:
    grown = []
    for role, array in zip(example.roles, example.arrays, strict=True):
        for axis, (name, size) in enumerate(zip(role.axes, array.shape, strict=True)):
            if size in (1, 2) and name in names and (name or role.guessed):
                array = np.repeat(array, 4 // size, axis)  # not tiled: neighbours that form a group stay together
        grown.append(array)
    return grown


def _outputs(rounding: Rounding, models: Arrays, make: Callable[[int, np.ndarray], np.ndarray]) -> Arrays:
    with contextlib.suppress(Exception):
        outputs = rounding.oracle.function(
            [make(p, x) if is_float(x.dtype) else x.copy() for p, x in enumerate(models)]
        )
        if len(outputs) == len(rounding.scales):
            return outputs
    return [np.zeros(())] * len(rounding.scales)


def _ordinary_scales(rounding: Rounding, models: Arrays) -> list[list[float]]:
    def make(position: int, model: np.ndarray) -> np.ndarray:
        return ordinary(rounding.rng, model.shape, rounding.example.roles[position])

    return [list(map(_typical, _outputs(rounding, models, make))) for _ in range(5)]


def _typical(output: np.ndarray) -> float:
    telling = abs(output[np.isfinite(output) & (output != 0)]) if is_float(output.dtype) else ()
    return float(np.median(telling)) if len(telling) else 0.0


def _measure_unevenly(rounding: Rounding, models: Arrays, outputs: range | list[int]) -> None:
    """Scales one argument at a time unevenly, and sees what an ulp does there."""
    rng, epsilon = rounding.rng, rounding.epsilon
    for uneven in rounding.example.float_positions * 2:
        point = [x * rng.uniform(0.25, 1, x.shape) if p == uneven else x for p, x in enumerate(models)]
        base = _outputs(rounding, point, lambda _, x: x.copy())
        moved = _outputs(rounding, point, lambda _, x: x * (1 + 4 * epsilon * rng.uniform(-1, 1, x.shape)))
        for output in outputs:
            if is_float(base[output].dtype) and base[output].shape == moved[output].shape:
                scale = magnitude(base[output])
                unit = min(magnitude(moved[output] - base[output]) / 4, _LARGEST_SHARE * scale)
                rounding.sensitivities[output] = np.maximum(rounding.sensitivities[output], max(unit, epsilon * scale))
