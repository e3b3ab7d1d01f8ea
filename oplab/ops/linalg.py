"""Matrix products, and the fully connected layer."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import arrays, floats, optional
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.activations import relu_backward
from oplab.ops.elementwise import unbroadcast
from oplab.ops.rules import (
    FLOATS,
    INTEGERS,
    Array,
    Gradients,
    Tensor,
    broadcast,
    require_float,
    require_number,
    require_rank,
    require_same_dtype,
    require_shape,
)
from oplab.types import TensorType, format_shape, sizes_agree

__all__ = ["linear", "linear_relu", "matmul"]


def _factor(dims: str, **shaping: Any) -> Any:
    return floats(dims, dtype=FLOATS, low=-100, high=100, **shaping)


@op(_factor("... n k", rank=range(2, 5)), _factor("... k m"))
def matmul(a: Array, b: Array) -> Array:
    """`a @ b`, as in NumPy: leading axes broadcast, and a vector counts as a row on the left, a column on the right.

    >>> ops.matmul(np.float32([[1, 2], [3, 4]]), np.float32([1, 1]))
    array([3., 7.], dtype=float32)
    """
    return a @ b


matmul.also(_factor("... k"), _factor("k m"))
matmul.also(_factor("... k"), _factor("k"))
matmul.also(_factor("k"), _factor("... k m"))
matmul.also(_factor("p 1 n k"), _factor("q k m"))
matmul.also(arrays("n k", dtype=INTEGERS), arrays("k m", dtype=INTEGERS))


@matmul.shape
def _(a: TensorType, b: TensorType) -> TensorType:
    require_number("a", a)
    require_same_dtype(a=a, b=b)
    require_rank("a", a, 1, or_more=True)
    require_rank("b", b, 1, or_more=True)
    if not sizes_agree(a.shape[-1], rows := b.shape[-2:][0]):
        raise InputError(
            f"a has shape {format_shape(a.shape)} and b {format_shape(b.shape)}; "
            f"a's {a.shape[-1]} columns must match b's {rows} rows"
        )
    batch = broadcast(**{"the batch axes of a": a.shape[:-2], "of b": b.shape[:-2]})
    return TensorType(a.dtype, batch + a.shape[-2:-1] + (b.shape[-1:] if b.ndim > 1 else ()))


@matmul.kernel("cpu")
def _(a: Array, b: Array, out: Array) -> None:
    cpu.linalg.matmul(a, b, out)


def _swapped(x: Tensor) -> Tensor:
    return ops.transpose(x, (*range(len(x.shape) - 2), -1, -2))


def _as_matrix(x: Tensor) -> Tensor:
    """`x` with its leading axes merged into rows."""
    rank = len(x.shape)
    return x if rank == 2 else ops.expand_dims(x, 0) if rank == 1 else ops.flatten(x, 0, -2)


@matmul.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, Tensor]) -> Gradients:
    a, b = inputs
    if b_is_vector := len(b.shape) == 1:
        b, grad = ops.expand_dims(b, -1), ops.expand_dims(grad, -1)
    if a_is_vector := len(a.shape) == 1:
        a, grad = ops.expand_dims(a, 0), ops.expand_dims(grad, -2)
    if len(b.shape) == 2:
        # One product over all rows, in place of one for each batch entry and a sum.
        grad_a, grad_b = linear(grad, b), matmul(_swapped(_as_matrix(a)), _as_matrix(grad))
    else:
        grad_a, grad_b = unbroadcast(matmul(grad, _swapped(b)), a), unbroadcast(matmul(_swapped(a), grad), b)
    return ops.squeeze(grad_a, 0) if a_is_vector else grad_a, ops.squeeze(grad_b, -1) if b_is_vector else grad_b


_LAYER = _factor("... k"), _factor("m k"), optional(_factor("m"))


@op(*_LAYER)
def linear(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """The fully connected layer, `x @ weight.T + bias`. As in PyTorch, `weight` has a row for each output.

    >>> ops.linear(np.float32([[1, 2]]), np.float32([[1, 1], [0, -1]]), np.float32([10, 0]))
    array([[13., -2.]], dtype=float32)
    """
    return x @ weight.T if bias is None else x @ weight.T + bias


@op(*_LAYER)
def linear_relu(x: Array, weight: Array, bias: Array | None = None) -> Array:
    """`relu(linear(x, weight, bias))`, with no array in between.

    >>> ops.linear_relu(np.float32([[1, 2]]), np.float32([[1, 1], [0, -1]]), np.float32([10, 0]))
    array([[13.,  0.]], dtype=float32)
    """
    return np.maximum(linear.definition(x, weight, bias), 0)


@linear.shape
@linear_relu.shape
def _(x: TensorType, weight: TensorType, bias: TensorType | None) -> TensorType:
    require_float("x", x)
    require_same_dtype(x=x, weight=weight, bias=bias)
    require_rank("x", x, 1, or_more=True)
    require_rank("weight", weight, 2)
    require_shape("weight", weight, (weight.shape[0], x.shape[-1]), f"a column for each feature of x ({x})")
    if bias is not None:
        require_shape("bias", bias, weight.shape[:1], "a value for each row of weight")
    return TensorType(x.dtype, (*x.shape[:-1], weight.shape[0]))


@linear.kernel("cpu")
def _(x: Array, weight: Array, bias: Array | None, out: Array) -> None:
    cpu.linalg.linear(x, weight, bias, out)


@linear_relu.kernel("cpu")
def _(x: Array, weight: Array, bias: Array | None, out: Array) -> None:
    cpu.linalg.linear(x, weight, bias, out, relu=True)


@linear.gradient
def _linear_gradient(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...]) -> Gradients:
    x, weight, bias = inputs
    rows = _as_matrix(grad)
    return matmul(grad, weight), matmul(_swapped(rows), _as_matrix(x)), None if bias is None else ops.sum(rows, 0)


@linear_relu.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...]) -> Gradients:
    return _linear_gradient(relu_backward(grad, out), out, inputs)
