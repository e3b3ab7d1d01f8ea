"""Results with more than one right answer. Where the kernel's indices are as right as the reference's own, the
reference is made to give them too, and all that follows from them is judged as usual."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.selections import Selection
from oplab.checker.judge.comparison import distance
from oplab.checker.judge.oracle import Arrays, Oracle, Widening
from oplab.checker.model.constants import WEIGHING_RUNS
from oplab.checker.model.precision import Arithmetic


def with_kernels_choices(oracle: Oracle, outputs: Arrays, arithmetic: Arithmetic) -> Oracle:
    answers = [each for each in outputs if each.dtype.kind in "iu" and each.size]
    if not answers or not (selections := selections_of(oracle)):
        return oracle
    spreads, rng = [np.zeros(each.keys.shape) for each in selections], oracle.example.rng(2)
    differs = any(
        got.dtype.kind in "iu" and np.any(got != want) for got, want in zip(outputs, oracle.value, strict=True)
    )
    for _ in range(WEIGHING_RUNS if differs else 0):
        noisy = selections_of(oracle, Noise(arithmetic, rng))
        for spread, exact, moved in zip(spreads, selections, noisy, strict=False):
            if moved.keys.shape == exact.keys.shape:
                np.maximum(spread, distance(moved.keys, exact.keys), out=spread)
    chosen = {
        number: (indices, selection.axis)
        for number, (selection, spread) in enumerate(zip(selections, spreads, strict=True))
        if (indices := _followed(selection, spread, answers)) is not None
    }

    def function(arrays: Arrays, noise: Noise | None = None, widening: Widening | None = None) -> list[np.ndarray]:
        noise = noise or Noise.none()
        noise.selections.chosen = chosen
        return oracle.function(arrays, noise, widening)

    steered = replace(oracle, function=function, chosen=chosen)
    return replace(steered, value=value) if chosen and (value := steered(oracle.example.arrays)) else oracle


def selections_of(oracle: Oracle, noise: Noise | None = None) -> list[Selection]:
    noise = noise or Noise.none()
    noise.selections.recorded = recorded = []
    return recorded if oracle(oracle.example.arrays, noise) else []


def _followed(selection: Selection, spread: np.ndarray, answers: Arrays) -> np.ndarray | None:
    """The selection's indices, with the kernel's in each row where those are right. `None` if no answer is its."""
    best, most = None, 0
    for candidate, is_reversed in _candidates(selection, answers):
        own = np.flip(selection.indices, -1) if is_reversed else selection.indices
        is_right = _is_right(selection, spread, own[..., : candidate.shape[-1]], candidate)
        if (count := np.count_nonzero(is_right)) > most:
            merged = np.where(is_right[..., None], _with_first(candidate, own, selection.keys.shape), own)
            best, most = np.flip(merged, -1) if is_reversed else merged, count
    return best


def _candidates(selection: Selection, answers: Arrays) -> Iterator[tuple[np.ndarray, bool]]:
    """An answer may be the start of the indices, or their end backwards, also of keys that were flipped for that."""
    *rows, length = selection.keys.shape
    for answer in answers:
        count, rest = divmod(answer.size, math.prod(rows))
        if not rest and count <= selection.indices.shape[-1]:
            shape = (*rows[: selection.axis], count, *rows[selection.axis :])
            candidate = np.moveaxis(answer.reshape(shape), selection.axis, -1).astype(np.int64)
            yield from ((candidate, False), (candidate, True), (length - 1 - candidate, True))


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
