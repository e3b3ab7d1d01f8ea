"""What a backward returned, in one form."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab.checker.model.example import arrays_in, is_tensor
from oplab.checker.model.failure import Fault
from oplab.errors import DefinitionError
from oplab.operators import SparseGradient


def dense_gradients(name: str, returned: Any, inputs: tuple[Any, ...], copies: bool = True) -> list[np.ndarray | None]:
    """One dense array or `None` for each array among the inputs. Unless it `copies`, a backend's stay as they are."""
    if len(inputs) == 1 and not (
        isinstance(returned, tuple) or (isinstance(returned, list) and not isinstance(inputs[0], list))
    ):
        returned = (returned,)
    with_arrays_only = [
        argument for argument in inputs if argument is None or arrays_in(argument) or isinstance(argument, list)
    ]
    if isinstance(returned, tuple | list) and len(returned) == len(with_arrays_only):
        inputs = tuple(with_arrays_only)
    if not isinstance(returned, tuple | list) or len(returned) != len(inputs):
        found = f"{len(returned)} values" if isinstance(returned, tuple | list) else f"one {type(returned).__name__}"
        raise DefinitionError(
            f"the backward of {name} returned {found} for {len(inputs)} inputs; "
            "return a tuple with one gradient, or None, for each input"
        )
    gradients: list[np.ndarray | None] = []
    for argument, gradient in zip(inputs, returned, strict=True):
        arrays = arrays_in(argument)
        each = gradient if isinstance(gradient, list | tuple) else [gradient] * len(arrays)
        if len(each) != len(arrays):
            raise Fault("shape", f"returned {len(each)} gradients for a list of {len(arrays)} arrays")
        gradients += [
            x if is_tensor(x) and not copies else _dense(x, model) for x, model in zip(each, arrays, strict=True)
        ]
    return gradients


def _dense(gradient: Any, model: np.ndarray) -> np.ndarray | None:
    if isinstance(gradient, SparseGradient):
        dense = np.zeros(model.shape, np.float64)
        np.add.at(dense, gradient.indices, np.asarray(gradient.values, np.float64))
        return dense.astype(gradient.values.dtype)
    return None if gradient is None else np.array(gradient, model.dtype if type(gradient) is float else None, order="C")
