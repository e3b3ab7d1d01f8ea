"""Losses and distances, one for each row."""

from __future__ import annotations

import numpy as np

from oplab import ops
from oplab.caffe2.table import Caffe2Error, Derived, Fixed, Tensor, require_alike, reshaped, row

_LEAST_PROBABILITY = 1e-20
_LEAST_SQUARED_NORM = 1e-12


def _pairwise(kind: str) -> Derived:
    return Derived(f"{kind}Gradient", "I0 I1 GO0", "GI0 GI1")


def _row_sums(x: Tensor) -> Tensor:
    return reshaped(ops.sum(x, tuple(range(1, x.ndim))), x.shape[:1] or (1,))


@row(gradient=_pairwise("DotProduct"))
def DotProduct(x: Tensor, y: Tensor) -> Tensor:
    require_alike(x, y)
    return _row_sums(x * y)


@row(gradient=_pairwise("L1Distance"))
def L1Distance(x: Tensor, y: Tensor) -> Tensor:
    require_alike(x, y)
    return _row_sums(ops.abs(x - y))


@row(gradient=_pairwise("SquaredL2Distance"))
def SquaredL2Distance(x: Tensor, y: Tensor) -> Tensor:
    """Half of it."""
    require_alike(x, y)
    return _row_sums(ops.square(x - y)) * 0.5


@row(gradient=_pairwise("CosineSimilarity"))
def CosineSimilarity(x: Tensor, y: Tensor) -> Tensor:
    first, second = (ops.rsqrt(ops.clip(DotProduct(each, each), _LEAST_SQUARED_NORM)) for each in (x, y))
    return DotProduct(x, y) * first * second


def _as_rows(x: Tensor) -> Tensor:
    """A vector is one row of probabilities."""
    return reshaped(x, (1, x.size) if x.ndim < 2 else (len(x), int(np.prod(x.shape[1:]))))


def _surprise(probabilities: Tensor) -> Tensor:
    return -ops.log(ops.clip(probabilities, _LEAST_PROBABILITY))


@row(gradient=Derived("CrossEntropyGradient", "I0 I1 GO0", "GI0"))
def CrossEntropy(x: Tensor, labels: Fixed) -> Tensor:
    require_alike(rows := _as_rows(x), labels := _as_rows(labels))
    return _row_sums(_surprise(rows) * labels)


@row(gradient=Derived("LabelCrossEntropyGradient", "I0 I1 GO0", "GI0"))
def LabelCrossEntropy(x: Tensor, labels: Fixed) -> Tensor:
    rows = _as_rows(x)
    return _row_sums(_surprise(ops.take_along_axis(rows, reshaped(labels, (len(rows), 1)))))


def _last_mean(losses: Tensor) -> Tensor:
    return ops.mean(losses, -1) if losses.ndim else losses


@row(gradient=Derived("SigmoidCrossEntropyWithLogitsGradient", "GO0 I0 I1", "GI0"))
def SigmoidCrossEntropyWithLogits(
    x: Tensor, targets: Fixed, *, log_D_trick: bool = False, unjoined_lr_loss: bool = False
) -> Tensor:
    require_alike(x, targets)
    if log_D_trick and unjoined_lr_loss:
        raise Caffe2Error("log_D_trick and unjoined_lr_loss are both set; choose one")
    if log_D_trick:
        return _last_mean((2 * targets - 1) * ops.softplus(-x))
    if unjoined_lr_loss:
        return _last_mean((1 - targets) * ops.softplus(x) - targets * x)
    return _last_mean(ops.binary_cross_entropy_with_logits(x, targets, reduction="none"))


@row(gradient=Derived("WeightedSigmoidCrossEntropyWithLogitsGradient", "GO0 I0 I1 I2", "GI0"))
def WeightedSigmoidCrossEntropyWithLogits(x: Tensor, targets: Fixed, weights: Fixed) -> Tensor:
    require_alike(x, targets, weights)
    return _last_mean(ops.binary_cross_entropy_with_logits(x, targets, weights, reduction="none"))


@row(gradient=Derived("MarginRankingCriterionGradient", "I0 I1 I2 GO0", "GI0 GI1"))
def MarginRankingCriterion(first: Tensor, second: Tensor, labels: Fixed, *, margin: float = 1.0) -> Tensor:
    require_alike(first, second)
    return ops.relu(margin - ops.cast(reshaped(labels, first.shape), str(first.dtype)) * (first - second))


@row(gradient=Derived("CosineEmbeddingCriterionGradient", "I0 I1 GO0", "GI0"))
def CosineEmbeddingCriterion(similarity: Tensor, labels: Fixed, *, margin: float = 0.0) -> Tensor:
    return ops.where(ops.equal(reshaped(labels, similarity.shape), 1), 1 - similarity, ops.relu(similarity - margin))
