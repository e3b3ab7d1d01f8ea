"""An optimiser's step, and quantising."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab.errors import InputError
from oplab.inputs import choice, floats
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.rules import FLOATS, Array, real, require_float, require_rank, require_same_dtype, require_shape, whole
from oplab.types import TensorType

__all__ = ["adamw", "quantize"]

_STATE = floats("n ...", dtype=FLOATS, low=-100, high=100)


def _wide(x: Array) -> Array:
    return x.astype("float32") if x.itemsize < 4 else x


@op(
    _STATE,
    _STATE,
    _STATE,
    floats("n ...", dtype=FLOATS, low=0, high=10_000),
    attrs={
        "step": choice(1, 2, 10, 1000),
        "lr": choice(0.001, 0.1, 1.0),
        "beta1": choice(0.9, 0.5),
        "beta2": choice(0.999, 0.95),
        "eps": choice(1e-8, 0.01),
        "weight_decay": choice(0.01, 0.0, 0.3),
    },
)
def adamw(
    param: Array,
    grad: Array,
    exp_avg: Array,
    exp_avg_sq: Array,
    step: int = 1,
    lr: float = 0.001,
    beta1: float = 0.9,
    beta2: float = 0.999,
    eps: float = 1e-8,
    weight_decay: float = 0.01,
) -> tuple[Array, Array, Array]:
    """The new `param`, `exp_avg` and `exp_avg_sq` after a step of PyTorch's `AdamW`. The first `step` is 1.

    It has no gradient. To check a kernel that works in place, name those three in `mutates=`.

    >>> zero = np.float32([0])
    >>> ops.adamw(np.float32([1]), np.float32([2]), zero, zero, lr=0.5, weight_decay=0.0)[0]
    array([0.5], dtype=float32)
    """
    grad = _wide(grad)
    mean = beta1 * _wide(exp_avg) + (1 - beta1) * grad
    square = beta2 * _wide(exp_avg_sq) + (1 - beta2) * grad * grad
    change = mean / (1 - beta1**step) / (np.sqrt(square / (1 - beta2**step)) + eps)
    moved = _wide(param) * (1 - lr * weight_decay) - lr * change
    return moved.astype(param.dtype), mean.astype(param.dtype), square.astype(param.dtype)


@adamw.shape
def _(param: TensorType, grad: TensorType, exp_avg: TensorType, exp_avg_sq: TensorType, **attrs: Any) -> Any:
    others = {"grad": grad, "exp_avg": exp_avg, "exp_avg_sq": exp_avg_sq}
    require_float("param", param)
    require_same_dtype(param=param, **others)
    for name, each in others.items():
        require_shape(name, each, param.shape, "as param is")
    whole("step", attrs.pop("step"), 1)
    for name, value in attrs.items():
        if not 0 <= real(name, value) < (1 if name.startswith("beta") else np.inf):
            raise InputError(f"{name} is {value!r}; pass a number from 0{' to under 1' * name.startswith('beta')}")
    return param, param, param


@op(floats("n ... d", dtype=FLOATS, sizes={"d": range(1, 4097)}, low=-10_000, high=10_000))
def quantize(x: Array) -> tuple[Array, Array]:
    """Each row as int8, and its scale: the largest magnitude in it over 127, in float32 or wider.

    Halves round to even. A row of zeros has a scale of 0. It has no gradient.

    >>> ops.quantize(np.float32([[254, -3, 5]]))
    (array([[127,  -2,   2]], dtype=int8), array([[2.]], dtype=float32))
    """
    x = _wide(x)
    scale = np.max(abs(x), -1, keepdims=True, initial=0) / 127
    return np.clip(np.rint(np.nan_to_num(x / np.where(scale > 0, scale, 1))), -127, 127).astype("int8"), scale


@quantize.shape
def _(x: TensorType) -> tuple[TensorType, TensorType]:
    require_float("x", x)
    require_rank("x", x, 1, or_more=True)
    return TensorType("int8", x.shape), TensorType(x.dtype if x.dtype == "float64" else "float32", (*x.shape[:-1], 1))
