"""Another call of the same shapes, to make before an example. A kernel that keeps state then shows it."""

from __future__ import annotations

import numpy as np

from oplab.checker.arrangement import arrange_like
from oplab.checker.example import Example
from oplab.checker.generate.patterns import inner_bounds, ordinary
from oplab.types import is_float


def decoy_for(example: Example) -> Example:
    arrays, rng = [], example.rng(1)
    for array, role in zip(example.arrays, example.roles, strict=True):
        if is_float(array.dtype) and not role.fixed:
            # Concrete arrays may have a structure that the kernel needs, which scaling is likely to keep.
            if role.guessed:
                array = arrange_like(array * 0.75, array)
            else:
                bounds = inner_bounds(array.dtype, role.low, role.high)
                array = arrange_like(np.clip(ordinary(rng, array.shape, role), *bounds), array)
        elif (role.below or role.total) and role.order == "any" and not role.guessed:
            array = arrange_like(np.flip(array), array)
        arrays.append(array)
    return example.changed(arrays=arrays, earlier=None, upstream=None)
