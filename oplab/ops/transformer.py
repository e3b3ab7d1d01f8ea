"""The small fused steps of a transformer."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import choice, floats
from oplab.operators import op, registry
from oplab.operators.registry import ops
from oplab.ops.composing import as_dtype_of, widened
from oplab.ops.elementwise import unbroadcast
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    flag,
    require_broadcasts,
    require_float,
    require_rank,
    require_same_dtype,
    require_shape,
)
from oplab.types import TensorType, sizes_agree

__all__ = ["rotary_embedding", "swiglu"]


@op(floats("n d", dtype=FLOATS), floats("n d", dtype=FLOATS, low=-100, high=100))
def swiglu(gate: Array, up: Array) -> Array:
    """`silu(gate) * up`, for two arrays of one shape. Where a library packs both into one, `split` it first.

    >>> ops.swiglu(np.float32([-1000, 1000]), np.float32([-2, 2]))
    array([   0., 2000.], dtype=float32)
    """
    return ops.silu.definition(gate) * up


@swiglu.shape
def _(gate: TensorType, up: TensorType) -> TensorType:
    require_float("gate", gate)
    require_same_dtype(gate=gate, up=up)
    require_shape("up", up, gate.shape, "as gate is")
    return gate


swiglu.kernel("cpu")(lambda gate, up, out: cpu.transformer.swiglu(gate, up, out))


@swiglu.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor]) -> Gradients:
    gate, up = inputs
    by_gate = registry.lookup("silu_backward")(ops.multiply(widened(grad), widened(up)), widened(gate))
    return as_dtype_of(by_gate, gate), swiglu(gate, grad)


_TABLE = floats("positions half", dtype=FLOATS, low=-1, high=1)


@op(
    floats("batch heads positions d", dtype=FLOATS),
    _TABLE,
    _TABLE,
    attrs={"interleaved": choice(False, True)},
    sizes={"batch": range(3), "heads": range(1, 5), "d": range(2, 261, 2), "half": lambda d: d // 2},
)
def rotary_embedding(x: Array, cos: Array, sin: Array, interleaved: bool = False) -> Array:
    """Turns each pair `(a, b)` of features into `(a * cos - b * sin, b * cos + a * sin)`.

    Feature `i` is paired with `i + d / 2`, as in GPT-NeoX; if `interleaved`, `2 * i` with `2 * i + 1`, as in GPT-J.
    The tables have a column for each pair, and broadcast against `x`: they are `[positions, d / 2]` for
    `[batch, heads, positions, d]`, and `[positions, 1, d / 2]` for `[batch, positions, heads, d]`.

    >>> ops.rotary_embedding(np.float32([1, 2, 3, 4]), np.float32([1, 0]), np.float32([0, 1]))
    array([ 1., -4.,  3.,  2.], dtype=float32)
    """
    half, out = x.shape[-1] // 2, np.empty_like(x, order="C")
    a, b = (np.s_[..., ::2], np.s_[..., 1::2]) if interleaved else (np.s_[..., :half], np.s_[..., half:])
    out[a], out[b] = x[a] * cos - x[b] * sin, x[b] * cos + x[a] * sin
    return out


@rotary_embedding.shape
def _(x: TensorType, cos: TensorType, sin: TensorType, interleaved: Any) -> TensorType:
    require_float("x", x)
    require_same_dtype(x=x, cos=cos, sin=sin)
    require_rank("x", x, 1, or_more=True)
    require_rank("cos", cos, 1, or_more=True)
    require_shape("sin", sin, cos.shape, "as cos is")
    flag("interleaved", interleaved)
    features, pairs = x.shape[-1], cos.shape[-1]
    if (features or 0) % 2 or not sizes_agree(features, pairs and 2 * pairs):
        raise InputError(f"x has {features} features and cos {pairs} columns; pass a column for each pair of features")
    require_broadcasts("cos", cos.shape, (*x.shape[:-1], pairs))
    return x


@rotary_embedding.kernel("cpu")
def _(x: Array, cos: Array, sin: Array, out: Array, interleaved: bool) -> None:
    cpu.transformer.rotate(x, cos, sin, out, interleaved)


@rotary_embedding.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], interleaved: bool) -> Gradients:
    x, cos, sin = inputs

    def pairs(z: Tensor) -> list[Tensor]:
        return [ops.slice(z, start, None, 2, -1) for start in (0, 1)] if interleaved else ops.split(z, 2, -1)

    (a, b), (by_a, by_b) = pairs(widened(x)), pairs(widened(grad))
    return (
        rotary_embedding(grad, cos, ops.negative(sin), interleaved),
        unbroadcast(ops.add(ops.multiply(by_a, a), ops.multiply(by_b, b)), cos),
        unbroadcast(ops.subtract(ops.multiply(by_b, a), ops.multiply(by_a, b)), sin),
    )
