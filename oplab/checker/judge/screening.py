"""Finds, on a device, the elements of a large result that are most likely to be wrong. It decides nothing."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from oplab.checker.model.constants import SAMPLE
from oplab.checker.model.precision import Precision
from oplab.layout import pieces
from oplab.types import is_inexact

_LEAST_ROW = 16
_PARTS = 16


def largest(xp: Any, array: Any) -> float:
    """The largest magnitude; inf if there is a NaN."""
    wide = xp.asarray(array, dtype=xp.float64)
    top = max(float(xp.max(wide)), -float(xp.min(wide)))
    return math.inf if math.isnan(top) else top


def worst(xp: Any, got: Any, want: Any, dtype: np.dtype, axis: int | None) -> list[tuple[float, int]]:
    """The largest error and its flat index: beside the usual size in its row along `axis`, and beside its own."""
    want = xp.asarray(want, dtype=xp.float64)
    got, size = xp.asarray(got, dtype=xp.float64), abs(want)
    errors = abs(got - want)
    if not math.isfinite(float(xp.sum(errors))):
        is_same = (got == want) | (xp.isnan(got) & xp.isnan(want))
        errors = xp.where(is_same, 0.0, xp.where(xp.isnan(errors), math.inf, errors))
        size = xp.where(xp.isfinite(size), size, 0.0)
    size = size + (Precision.of(dtype).tiny if is_inexact(dtype) else 1.0)
    others = tuple(each for each in range(want.ndim) if each != axis)
    is_long = axis is not None and math.prod(want.shape[each] for each in others) >= _LEAST_ROW
    usual = xp.mean(size, axis=others, keepdims=True) if is_long else xp.mean(size)
    scores = (xp.reshape(errors / each, (-1,)) for each in (size + usual, size))
    return [(float(each[at := int(xp.argmax(each))]), at) for each in scores]


def picks(xp: Any, got: Any, want: Any, dtype: np.dtype, chunk: int) -> np.ndarray:
    """Flat indices: all of them, or the worst of each part and a sample of the others."""
    count = math.prod(want.shape)
    if count <= SAMPLE:
        return np.arange(count)
    found, start = [], 0
    for index in pieces(tuple(want.shape), min(-(-count // _PARTS), chunk)):
        found += [(score, start + at) for score, at in worst(xp, got[index], want[index], dtype, None)]
        start += math.prod(want[index].shape)
    chosen = [at for each in (found[::2], found[1::2]) for _, at in sorted(each)[-_PARTS:]]
    return np.unique([*chosen, *np.random.default_rng(0).integers(0, count, SAMPLE)])
