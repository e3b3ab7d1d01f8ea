"""An optimiser's step, in one pass over the parameters and their state."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda.arrays import Array
from oplab_kernels.cuda.launch import over_elements
from oplab_kernels.cuda.storage import storage_of, stored, working_type


@functools.cache
def _kernel_for(dtype: np.dtype) -> Any:
    _, load, store = storage_of(dtype)

    @cuda.jit
    def adamw(inputs: Any, outputs: Any, first: Any, second: Any, lr: Any, eps: Any, decay: Any) -> None:
        """For each moment, `first` and `second` have `beta`, `1 - beta` and the correction of its bias."""
        for i in range(cuda.grid(1), outputs[0].size, cuda.gridsize(1)):
            param, grad = load(inputs[0], i), load(inputs[1], i)
            mean = first[0] * load(inputs[2], i) + first[1] * grad
            square = second[0] * load(inputs[3], i) + second[1] * grad * grad
            store(outputs[0], i, param * decay - lr * (mean / first[2] / (math.sqrt(square / second[2]) + eps)))
            store(outputs[1], i, mean)
            store(outputs[2], i, square)

    return adamw


def adamw(
    inputs: Sequence[Array],
    outputs: Sequence[Array],
    step: int,
    lr: float,
    beta1: float,
    beta2: float,
    eps: float,
    weight_decay: float,
) -> None:
    """From the parameter, its gradient and its two moments, to the new parameter and moments."""
    kind = working_type(dtype := inputs[0].dtype)
    with np.errstate(over="ignore"):
        moments = [(kind(beta), kind(1 - beta), kind(1 - beta**step)) for beta in (beta1, beta2)]
        numbers = kind(lr), kind(eps), kind(1 - lr * weight_decay)
    arrays = tuple(map(stored, inputs)), tuple(map(stored, outputs))
    over_elements(_kernel_for(dtype), inputs[0].size, *arrays, *moments, *numbers)
