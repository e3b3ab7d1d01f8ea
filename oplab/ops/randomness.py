"""Operators that draw random numbers. Each is a pure function of its seed."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu
from oplab_kernels.scalars import random_bits

from oplab.errors import DTypeError
from oplab.inputs import booleans, choice, integers, optional
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.elementwise import reals
from oplab.ops.rules import Array, Gradients, Tensor, flag, real, require_float, require_kind, require_shape
from oplab.types import TensorType, kind_of

__all__ = ["dropout"]

_RATIO = choice(0.5, 0.0, 0.1, 0.9, 1.0)


@op(reals(nonfinite=True), optional(integers("")), attrs={"ratio": _RATIO, "training": choice(True, True, False)})
def dropout(x: Array, seed: Array | None = None, ratio: float = 0.5, training: bool = True) -> tuple[Array, Array]:
    """`x * mask / (1 - ratio)`, and the mask, which is false with probability `ratio`. Outside training, a copy.

    The mask depends only on the seed (0 if left out) and on each element's position in C order. The seed is an input,
    so that a graph can be fed a new one for each step. A dropped NaN or infinity gives NaN, but ratio 1 gives zeros.

    >>> y, mask = ops.dropout(np.ones(6, "float32"), seed=1, ratio=0.5)
    >>> y
    array([2., 0., 0., 2., 0., 2.], dtype=float32)
    """
    if not training:
        return x.copy(), np.ones(x.shape, bool)
    seeds = np.array([0 if seed is None else seed]).astype(np.uint64)
    uniform = random_bits(seeds, np.arange(x.size, dtype=np.uint64)) / 2**53
    mask = (uniform >= ratio).reshape(x.shape)
    return dropout_backward.definition(x, mask, ratio), mask


@dropout.shape
def _(x: TensorType, seed: TensorType | None, ratio: Any, training: Any) -> tuple[TensorType, TensorType]:
    require_float("x", x)
    if seed is not None and (kind_of(seed.dtype) != "integer" or seed.ndim):
        raise DTypeError(f"seed is {seed}; pass one integer, and the ratio by name, as in dropout(x, 7, ratio=0.1)")
    real("ratio", ratio, 0, 1)
    flag("training", training)
    return x, TensorType(bool, x.shape)


@dropout.kernel("cpu")
def _(x: Array, seed: Array | None, out: Array, mask: Array, ratio: float, training: bool) -> None:
    if training:
        cpu.dropout.dropout(x, out, mask, float(ratio), 0 if seed is None else int(seed))
    else:
        cpu.elementwise.copy(x, out)
        mask.fill(True)


@dropout.gradient
def _(grad: Gradients, output: tuple[Tensor, Tensor], inputs: Any, ratio: float, training: bool) -> Gradients:
    return dropout_backward(grad[0], output[1], ratio) if training else grad[0], None


@op(reals(nonfinite=True), booleans("..."), attrs={"ratio": _RATIO})
def dropout_backward(grad: Array, mask: Array, ratio: float = 0.5) -> Array:
    """`grad * mask / (1 - ratio)`, or zeros at ratio 1."""
    return np.zeros_like(grad) if ratio == 1 else grad * mask / (1 - ratio)


@dropout_backward.shape
def _(grad: TensorType, mask: TensorType, ratio: Any) -> TensorType:
    require_float("grad", grad)
    require_kind("mask", mask, "boolean")
    require_shape("mask", mask, grad.shape, "as grad is")
    real("ratio", ratio, 0, 1)
    return grad


@dropout_backward.kernel("cpu")
def _(grad: Array, mask: Array, out: Array, ratio: float) -> None:
    cpu.dropout.dropout_backward(grad, mask, out, float(ratio))


@dropout_backward.gradient
def _(outer: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor], ratio: float) -> Gradients:
    return dropout_backward(outer, inputs[1], ratio), None
