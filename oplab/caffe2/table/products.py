"""Matrix products and fully connected layers."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial

import numpy as np

from oplab import ops
from oplab.caffe2.table import Fixed, Tensor, Wired, as_matrix, pull_back, reshaped, row, vector


def _turned(x: Tensor, transposed: bool) -> Tensor:
    return ops.transpose(x, (*range(x.ndim - 2), x.ndim - 1, x.ndim - 2)) if transposed and x.ndim > 1 else x


@row()
def MatMul(
    a: Tensor,
    b: Tensor,
    like: Fixed | None = None,
    *,
    axis_a: int = 1,
    axis_b: int = 1,
    trans_a: bool = False,
    trans_b: bool = False,
) -> Tensor:
    """Caffe2's own gradient of this operator passes a third input, for its shape."""
    product = ops.matmul(_turned(as_matrix(a, axis_a), trans_a), _turned(as_matrix(b, axis_b), trans_b))
    return product if like is None else reshaped(product, like.shape)


@row()
def BatchMatMul(a: Tensor, b: Tensor, *, trans_a: bool = False, trans_b: bool = False) -> Tensor:
    product = ops.matmul(_turned(a, trans_a), _turned(b, trans_b))
    return reshaped(product, product.shape or (1,))


@row(gradient=Wired("FCGradient", "I0 I1 GO0", "GI1 GI2 GI0"))
def FC(x: Tensor, weight: Tensor, bias: Tensor, *, axis: int = 1, axis_w: int = 1) -> Tensor:
    y = ops.linear(as_matrix(x, axis), as_matrix(weight, axis_w), vector(bias))
    return reshaped(y, (*x.shape[:axis], y.shape[1]))


@row(gradient=Wired("FCTransposedGradient", "I0 I1 GO0", "GI1 GI2 GI0"))
def FCTransposed(x: Tensor, weight: Tensor, bias: Tensor, *, axis: int = 1, axis_w: int = 1) -> Tensor:
    return FC(x, ops.transpose(as_matrix(weight, axis_w)), bias, axis=axis)


def _add_layer_gradient(layer: Callable[..., Tensor]) -> None:
    @row(f"{layer.__name__}Gradient")
    def gradient(x: Tensor, weight: Tensor, grad: Tensor, *, axis: int = 1, axis_w: int = 1) -> list[Tensor]:
        """The bias is not an input here, and its value does not matter."""
        bias = np.zeros(grad.shape[-1:], grad.dtype)
        return pull_back(partial(layer, axis=axis, axis_w=axis_w), [x, weight, bias], {0: grad}, [1, 2, 0])


_add_layer_gradient(FC)
_add_layer_gradient(FCTransposed)
