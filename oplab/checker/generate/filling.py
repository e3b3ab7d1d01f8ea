"""Values that are valid in an array's role: indices, lengths, masks, or a pattern of numbers."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

from oplab.checker.generate import patterns
from oplab.checker.model.domain import Role
from oplab.checker.model.structure import CUMULATIVE, MASKS, as_mask, conformed, from_lengths


class Unsatisfiable(Exception):
    """These decisions do not give a valid call."""


def filled(
    rng: np.random.Generator,
    pattern: str,
    shape: tuple[int, ...],
    dtype: np.dtype,
    role: Role,
    sizes: Mapping[str, int],
) -> np.ndarray:
    if role.total:
        if sizes[role.total] > np.iinfo(dtype).max:
            raise Unsatisfiable
        segments = (shape[0] - 1,) if role.order == CUMULATIVE else shape
        lengths = patterns.fill_lengths(rng, segments, sizes[role.total], int(role.low))
        if lengths.max(initial=0) > role.high:
            raise Unsatisfiable
        return from_lengths(np.asarray(lengths, dtype), role.order)
    if role.below or (role.guessed and dtype.kind in "iu"):
        low = int(role.low) if role.guessed else 0
        top = min(int(role.high) + 1 if role.guessed else sizes[role.below or ""], np.iinfo(dtype).max + 1)
        values = np.asarray(low + patterns.fill_indices(rng, shape, top - low, role.order), dtype)
        if role.or_values and rng.random() < 0.5:
            values[rng.random(shape) < 0.3] = role.or_values[0]
        return values
    if role.order in MASKS:
        lengths = rng.integers(0, shape[-1] + 1, (*shape[:-1], 1))
        return conformed(as_mask(np.arange(shape[-1]) < lengths, dtype), role.order)
    values = patterns.fill(rng, pattern, shape, dtype, role)
    if dtype.kind in "iu" and pattern == "round numbers" and (units := [size for size in sizes.values() if size > 1]):
        # A length that just fills its last page.
        unit = int(rng.choice(units))
        multiples = rng.integers(0, int(max(min(role.high, np.iinfo(dtype).max, 2**62), 0)) // unit + 1, shape) * unit
        values = np.where((multiples >= role.low) & (multiples <= role.high), multiples.astype(dtype), values)
    return conformed(values, role.order)
