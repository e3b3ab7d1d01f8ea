"""An example with other values of the same shapes. Called before the example, it shows state that a kernel keeps."""

from __future__ import annotations

import numpy as np

from oplab.checker.generate.patterns import inner_bounds, ordinary
from oplab.checker.model.example import Example
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.structure import STRUCTURED
from oplab.types import is_inexact, widest


def with_other_values(example: Example) -> Example:
    arrays, rng = [], example.rng(1)
    for array, role in zip(example.arrays, example.roles, strict=True):
        if role.order in STRUCTURED:
            pass
        elif is_inexact(array.dtype) and not role.fixed:
            # Concrete arrays may have a structure that the kernel needs, which scaling is likely to keep.
            if role.guessed:
                array = arrange_like(array.astype(widest(array.dtype)) * 0.75, array)
            else:
                bounds = inner_bounds(array.dtype, role.low, role.high)
                array = arrange_like(np.clip(ordinary(rng, array.shape, role), *bounds), array)
        elif (role.below or role.total) and role.order == "any" and not role.guessed:
            array = arrange_like(np.flip(array), array)
        arrays.append(array)
    return example.changed(arrays=arrays, earlier=None, upstream=None)
