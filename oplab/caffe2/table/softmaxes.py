"""Softmax over all the axes from one on, and the losses that are fused with it."""

from __future__ import annotations

from oplab import ops
from oplab.caffe2.table import Caffe2Error, Derived, Fixed, Tensor, Wired, as_matrix, reshaped, row
from oplab.ops.softmaxes import softmax_backward

_NO_LABEL = -1


@row(inplace=[0], gradient=Wired("SoftmaxGradient", "O0 GO0", "GI0"))
def Softmax(x: Tensor, *, axis: int = 1) -> Tensor:
    return reshaped(ops.softmax(as_matrix(x, axis)), x.shape)


@row(inplace=True)
def SoftmaxGradient(y: Tensor, grad: Tensor, *, axis: int = 1) -> Tensor:
    return reshaped(softmax_backward(as_matrix(grad, axis), as_matrix(y, axis)), y.shape)


def _averaged(losses: Tensor, weights: Tensor, total: Tensor, scale: float) -> Tensor:
    """No weight at all gives a loss of 0."""
    return ops.sum(losses * weights) * scale / ops.where(ops.equal(total, 0), 1, total)


def _weights(weights: Tensor | None, losses: Tensor) -> Tensor:
    return ops.ones_like(losses) if weights is None else reshaped(weights, losses.shape)


@row(gradient=Derived("SoftmaxWithLossGradient", "I* O0 GO1", "GI0"))
def SoftmaxWithLoss(
    x: Tensor,
    labels: Fixed,
    weights: Fixed | None = None,
    *,
    axis: int = 1,
    label_prob: bool = False,
    scale: float = 1.0,
    average_by_batch_size: bool = False,
) -> tuple[Tensor, Tensor]:
    logits = as_matrix(x, axis)
    if label_prob:
        losses = ops.cross_entropy(logits, reshaped(labels, logits.shape), reduction="none")
    else:
        losses = -ops.take_along_axis(ops.log_softmax(logits), reshaped(labels, (len(logits), 1)))
    weights = _weights(weights, losses)
    total = ops.sum(ops.ones_like(losses) if average_by_batch_size else weights)
    return Softmax(x, axis=axis), _averaged(losses, weights, total, scale)


@row(gradient=Derived("SpatialSoftmaxWithLossGradient", "I* O0 GO1", "GI0"))
def SpatialSoftmaxWithLoss(x: Tensor, labels: Fixed, weights: Fixed | None = None) -> tuple[Tensor, Tensor]:
    if x.ndim != 4 or labels.ndim != 3:
        raise Caffe2Error(f"the shapes are {list(x.shape)} and {list(labels.shape)}; pass [N, C, H, W] and [N, H, W]")
    losses = ops.cross_entropy(x, labels, ignore_index=_NO_LABEL, reduction="none")
    weights = ops.where(ops.equal(labels, _NO_LABEL), 0, _weights(weights, losses))
    return ops.softmax(x, 1), _averaged(losses, weights, ops.sum(weights), 1.0)
