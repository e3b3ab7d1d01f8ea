"""The bytes of an array, read as another dtype."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab.errors import InputError
from oplab.inputs import arrays, choice
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.rules import INTEGERS, Array, require_number, require_rank
from oplab.types import TensorType

__all__ = ["bitcast"]


@op(arrays("... n", dtype=INTEGERS), attrs={"dtype": choice("uint8", "int16", "int32")})
def bitcast(x: Array, dtype: Any) -> Array:
    """A copy of what NumPy's `x.view(dtype)` shows: the last axis grows or shrinks with the size of an element.

    >>> ops.bitcast(np.float32([1, -2]), "int32")
    array([ 1065353216, -1073741824], dtype=int32)
    """
    return x.copy().view(dtype)


@bitcast.shape
def _(x: TensorType, dtype: Any) -> TensorType:
    if not isinstance(dtype, str | type | np.dtype):
        raise InputError(f"dtype is {dtype!r}; pass a name such as 'uint8'")
    result = TensorType(dtype, x.shape)
    require_number("x", x)
    require_number("the result", result)
    before, after = x.dtype.itemsize, result.dtype.itemsize
    if before == after:
        return result
    require_rank("x", x, 1, or_more=True)
    size = x.shape[-1]
    if size is not None and size * before % after:
        raise InputError(f"the last axis of {x} has {size * before} bytes; pass a multiple of {after}")
    return TensorType(dtype, (*x.shape[:-1], None if size is None else size * before // after))


bitcast.gradient(lambda grad, out, inputs: (None,))
