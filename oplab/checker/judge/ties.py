"""Results with more than one right answer. Where the kernel's indices are as right as the reference's own, the
reference is made to give them too, and all that follows from them is judged as usual."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.selections import Selection
from oplab.checker.judge.comparison import distance
from oplab.checker.judge.oracle import Arrays, Oracle, Widening
from oplab.checker.model.constants import WEIGHING_RUNS
from oplab.checker.model.precision import Arithmetic

_WAYS = (False, False), (True, False), (True, True)
"""An answer may be the start of a selection's indices; their end, backwards; or that, of keys that were flipped."""


def with_kernels_choices(oracle: Oracle, outputs: Arrays, arithmetic: Arithmetic) -> Oracle:
    answers = [each for each in outputs if each.dtype.kind in "iu" and each.size]
    if not answers or not (selections := selections_of(oracle)):
        return oracle
    spreads, rng = [np.zeros(each.keys.shape) for each in selections], oracle.example.rng(2)
    for _ in range(WEIGHING_RUNS if _disagreements(outputs, oracle) else 0):
        noisy = selections_of(oracle, Noise(arithmetic, rng))
        for spread, exact, moved in zip(spreads, selections, noisy, strict=False):
            if moved.keys.shape == exact.keys.shape:
                np.maximum(spread, distance(moved.keys, exact.keys), out=spread)
    best = oracle
    for way in _WAYS:
        found = zip(
            selections, (_followed(*each, answers, way) for each in zip(selections, spreads, strict=True)), strict=True
        )
        chosen = {number: (indices, each.axis) for number, (each, indices) in enumerate(found) if indices is not None}
        steered = _steered(oracle, chosen) if chosen else None
        if steered and _disagreements(outputs, steered) < _disagreements(outputs, best) + (best is oracle):
            best = steered
        if best is not oracle and not _disagreements(outputs, best):
            break
    return best


def _disagreements(outputs: Arrays, oracle: Oracle) -> int:
    pairs = zip(outputs, oracle.value, strict=True)
    return sum(int(np.sum(got != want)) for got, want in pairs if got.dtype.kind in "iu")


def _steered(oracle: Oracle, chosen: Mapping[int, tuple[np.ndarray, int]]) -> Oracle | None:
    def function(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
        noise = noise or Noise.none()
        noise.selections.chosen = chosen
        return oracle.function(arrays, noise, widening)

    steered = replace(oracle, function=function, chosen=chosen)
    return replace(steered, value=value) if (value := steered(oracle.example.arrays)) else None


def selections_of(oracle: Oracle, noise: Noise | None = None) -> list[Selection]:
    noise = noise or Noise.none()
    noise.selections.recorded = []
    return noise.selections.recorded if oracle(oracle.example.arrays, noise) else []


def _followed(selection: Selection, spread: np.ndarray, answers: Arrays, way: tuple[bool, bool]) -> np.ndarray | None:
    """The selection's indices, with the kernel's in each row where those are right. `None` if no answer is its."""
    (is_reversed, is_mirrored), (*rows, length) = way, selection.keys.shape
    own, best, most = np.flip(selection.indices, -1) if is_reversed else selection.indices, None, 0
    for answer in answers:
        count, rest = divmod(answer.size, math.prod(rows))
        if rest or count > own.shape[-1]:
            continue
        shape = (*rows[: selection.axis], count, *rows[selection.axis :])
        candidate = np.moveaxis(answer.reshape(shape), selection.axis, -1).astype(np.int64)
        candidate = length - 1 - candidate if is_mirrored else candidate
        is_right = _is_right(selection, spread, own[..., :count], candidate)
        if is_right.sum() > most:
            merged = np.where(is_right[..., None], _with_first(candidate, own, selection.keys.shape), own)
            best, most = np.flip(merged, -1) if is_reversed else merged, int(is_right.sum())
    return best


def _is_right(selection: Selection, spread: np.ndarray, own: np.ndarray, candidate: np.ndarray) -> np.ndarray:
    """By row: each key is that which the reference has there, but for rounding, and none is taken twice."""
    keys = selection.keys
    is_valid = np.all((candidate >= 0) & (candidate < keys.shape[-1]), -1) & np.all(np.diff(np.sort(candidate)), -1)
    pair = [np.clip(candidate, 0, keys.shape[-1] - 1), own]
    if not selection.is_ordered:
        pair = [np.take_along_axis(x, np.argsort(np.take_along_axis(keys, x, -1)), -1) for x in pair]
    gap = distance(*(np.take_along_axis(keys, each, -1) for each in pair))
    allowed = sum(np.take_along_axis(spread, each, -1) for each in pair)
    is_near = gap < allowed if selection.is_stable else gap <= allowed
    return np.asarray(is_valid & np.all(is_near | (pair[0] == pair[1]), -1))


def _with_first(first: np.ndarray, own: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """As many indices as `own` has: `first`, and then the others in their order."""
    ranks = np.full(shape, np.inf)
    np.put_along_axis(ranks, own, np.arange(own.shape[-1]), -1)
    np.put_along_axis(ranks, np.clip(first, 0, shape[-1] - 1), np.arange(first.shape[-1]) - first.shape[-1], -1)
    return np.argsort(ranks)[..., : own.shape[-1]]
