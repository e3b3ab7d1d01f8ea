"""Scaling vectors to unit length."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import axis, choice, floats
from oplab.operators import op
from oplab.operators.registry import ops  # noqa: F401  (for the examples)
from oplab.ops.composing import gradient_through
from oplab.ops.rules import FLOATS, Array, Tensor, axis_of, real, require_float, require_same_dtype, require_shape
from oplab.types import TensorType

__all__ = ["normalize"]

_VECTORS = floats("n d", dtype=FLOATS)
_ATTRS = {"p": choice(2.0, 1.0), "axis": axis(), "eps": choice(1e-12, 1e-3, 0.75)}


def _length(x: Tensor, p: float, axis: int, eps: float) -> tuple[Tensor, Tensor]:
    """The norm, or `eps` if that is more, and whether it is the norm. The root is never taken at 0."""
    total, least = (x * x if p == 2 else abs(x)).sum(axis, keepdims=True), float(eps)
    least *= least if p == 2 else 1
    limited = np.maximum(total, least)
    return np.sqrt(limited) if p == 2 else limited, total >= least


@op(_VECTORS, attrs=_ATTRS)
def normalize(x: Array, p: float = 2.0, axis: int = 1, eps: float = 1e-12) -> Array:
    """`x / max(norm(x), eps)`, with the 2-norm or the 1-norm along an axis. As in PyTorch, the default is axis 1.

    >>> ops.normalize(np.float32([[3, -4], [0, 0]]))
    array([[ 0.6, -0.8],
           [ 0. ,  0. ]], dtype=float32)
    """
    return x / _length(x, p, axis, eps)[0]


@normalize.shape
def _normalized(x: TensorType, p: Any, axis: Any, eps: Any) -> TensorType:
    require_float("x", x)
    if real("p", p) not in (1, 2):
        raise InputError(f"p is {p}; pass 1 or 2")
    axis_of(axis, x.ndim)
    real("eps", eps, 0)
    return x


normalize.kernel("cpu")(lambda x, out, p, axis, eps: cpu.unit_vectors.normalize(x, out, p, axis, eps))
normalize.gradient(lambda grad, out, inputs, **attrs: (normalize_backward(grad, inputs[0], **attrs),))


@op(
    floats("n d", dtype=FLOATS, low=-10, high=10),
    _VECTORS,
    attrs=_ATTRS,
)
def normalize_backward(grad: Array, x: Array, p: float = 2.0, axis: int = 1, eps: float = 1e-12) -> Array:
    """The gradient of `normalize`'s input."""
    length, is_norm = _length(x, p, axis, eps)
    along = (grad * x).sum(axis, keepdims=True) / length * is_norm
    return (grad - along * (x / length if p == 2 else np.sign(x))) / length


@normalize_backward.shape
def _(grad: TensorType, x: TensorType, **attrs: Any) -> TensorType:
    require_same_dtype(x=_normalized(x, **attrs), grad=grad)
    require_shape("grad", grad, x.shape, "as x is")
    return x


@normalize_backward.kernel("cpu")
def _(grad: Array, x: Array, out: Array, **attrs: Any) -> None:
    cpu.unit_vectors.normalize_backward(grad, x, out, **attrs)


normalize_backward.gradient(gradient_through(normalize_backward.definition))
