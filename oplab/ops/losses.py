"""Cross entropies, from logits. `reduction` is "mean", "sum" or "none"."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import choice, floats, indices, optional
from oplab.inputs.matching import require_indices
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.composing import as_dtype_of, gradient_through, widened
from oplab.ops.log_probabilities import log_softmax, log_softmax_backward
from oplab.ops.reductions import unreduce
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    one_of,
    real,
    replaced,
    require_broadcasts,
    require_float,
    require_kind,
    require_rank,
    require_same_dtype,
    require_shape,
    whole,
)
from oplab.ops.softmaxes import softmax, softmax_backward
from oplab.types import Shape, TensorType, format_shape, is_float

__all__ = ["binary_cross_entropy_with_logits", "cross_entropy"]

_REDUCTIONS = ("mean", "sum", "none")
_LOGITS = floats("n classes", dtype=FLOATS, sizes={"classes": range(1, 1 << 17)})


def _weights(dims: str) -> Any:
    return optional(floats(dims, dtype=FLOATS, low=0.125, high=8))


def _reduced(losses: Array, reduction: str, count: Any) -> Array:
    return losses if reduction == "none" else losses.sum(dtype=np.float64) / (count if reduction == "mean" else 1)


def _class_axis(x: Tensor) -> int:
    return min(x.ndim - 1, 1)


def _by_class(weight: Tensor, x: Tensor) -> Tensor:
    return 1 if weight is None else weight[(..., *[None] * (x.ndim - 2))]


def _cross_entropy(
    log_probabilities: Any,
    log_likelihoods: Any,
    x: Array,
    target: Array,
    weight: Array | None,
    ignore_index: int,
    reduction: str,
    label_smoothing: float,
) -> Array:
    """The definition and the kernel differ in how they find all of the log-softmax, and just a class of each sample."""
    axis, smoothing = _class_axis(x), float(label_smoothing)
    if is_float(target.dtype):
        probabilities = target * (1 - smoothing) + smoothing / x.shape[axis]
        losses = -(log_probabilities() * probabilities * _by_class(weight, x)).sum(axis, np.float64)
        return _reduced(losses, reduction, losses.size)
    kept = target != ignore_index
    classes = np.where(kept, target, 0).astype(np.int64, copy=False)
    shares = kept if weight is None else weight[classes] * kept
    losses = -log_likelihoods(classes) * shares
    if smoothing:
        uniform = -(log_probabilities() * _by_class(weight, x)).mean(axis, np.float64)
        losses = losses * (1 - smoothing) + uniform * smoothing
    return _reduced(np.where(kept, losses, 0), reduction, shares.sum(dtype=np.float64))


@op(
    _LOGITS,
    indices("n", below="classes", or_value=lambda ignore_index: ignore_index),
    _weights("classes"),
    attrs={
        "ignore_index": choice(-100, -1, 0, lambda classes: classes - 1),
        "reduction": choice(*_REDUCTIONS),
        "label_smoothing": choice(0.0, 0.0, 0.125),
    },
)
def cross_entropy(
    x: Array,
    target: Array,
    weight: Array | None = None,
    ignore_index: int = -100,
    reduction: str = "mean",
    label_smoothing: float = 0.0,
) -> Array:
    """`-log_softmax(x)` at each sample's class, times that class's `weight`. `x` is `[n, classes, ...]` or `[classes]`.

    A target of `ignore_index` gives no loss. As in PyTorch, the mean divides by the total weight of the other targets,
    and so is NaN if there are none. A float `target` has the shape of `x` and holds the classes' probabilities; then
    the mean divides by the number of samples. `weight` is a constant, which gets no gradient.

    >>> ops.cross_entropy(np.float32([[0, 50], [9, 9], [0, 20]]), np.int64([0, -100, 1]))
    array(25., dtype=float32)
    """
    axis = _class_axis(x)
    logs = log_softmax.definition(x, axis)

    def picked(classes: Array) -> Array:
        return np.take_along_axis(logs, np.expand_dims(classes, axis), axis).squeeze(axis)

    loss = _cross_entropy(lambda: logs, picked, x, target, weight, ignore_index, reduction, label_smoothing)
    return loss.astype(x.dtype)


def _samples(x: TensorType) -> Shape:
    require_float("x", x)
    require_rank("x", x, 1, or_more=True)
    if x.shape[_class_axis(x)] == 0:
        raise InputError(f"x has shape {format_shape(x.shape)}, and so no classes; pass one or more")
    return replaced(x.shape, _class_axis(x))


@cross_entropy.shape
def _(x: TensorType, target: TensorType, weight: TensorType | None, **attrs: Any) -> TensorType:
    samples = _samples(x)
    require_kind("target", target, "integer", "float")
    require_same_dtype(x=x, weight=weight)
    ignore_index = whole("ignore_index", attrs["ignore_index"])
    if not is_float(target.dtype):
        require_shape("target", target, samples, f"a class for each sample of x ({x}), whose classes are on axis 1")
    elif ignore_index >= 0:
        raise InputError(f"ignore_index is {ignore_index}, but target holds probabilities; pass integer classes")
    else:
        require_shape("target", target, x.shape, "as x is, to hold probabilities; for classes, pass integers")
        require_same_dtype(x=x, target=target)
    if weight is not None:
        require_shape("weight", weight, (x.shape[_class_axis(x)],), f"a value for each class of x ({x})")
    real("label_smoothing", attrs["label_smoothing"], 0, 1)
    return TensorType(x.dtype, samples if one_of("reduction", attrs["reduction"], _REDUCTIONS) == "none" else ())


@cross_entropy.validate
def _(x: Array, target: Array, weight: Array | None, ignore_index: int) -> None:
    if not is_float(target.dtype):
        require_indices("target", target[target != ignore_index], x.shape[_class_axis(x)])


@cross_entropy.kernel("cpu")
def _(x: Array, target: Array, weight: Array | None, out: Array, **attrs: Any) -> None:
    axis, target, weight = _class_axis(x), widened(target), widened(weight)

    def log_probabilities() -> Array:
        cpu.softmax.log_softmax(wide := widened(x), logs := np.empty(x.shape, wide.dtype), axis)
        return logs

    def picked(classes: Array) -> Array:
        return cpu.softmax.log_likelihoods(x, classes, axis)

    with np.errstate(all="ignore"):
        out[...] = _cross_entropy(log_probabilities, picked, x, target, weight, **attrs)


def _mean_over_classes(x: Tensor, like: Tensor) -> Tensor:
    """`x / classes` for each class, in the shape of `like`, whose size may be unknown."""
    return unreduce(x, like, _class_axis(like), average=True)


@cross_entropy.gradient
def _(
    grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], ignore_index: int, reduction: str, label_smoothing: float
) -> Gradients:
    x, target, weight = inputs
    axis, smoothing, weight, grad = _class_axis(x), float(label_smoothing), widened(weight), widened(grad)

    def weighted(each: Tensor) -> Tensor:
        return each if weight is None else ops.multiply(each, ops.reshape(weight, (-1, *[1] * (x.ndim - 2))))

    if is_float(target.dtype):
        logs = log_softmax(widened(x), axis)
        if reduction != "none":
            grad = unreduce(grad, ops.sum(logs, axis), average=reduction == "mean")
        by_product = weighted(ops.expand_dims(ops.negative(grad), axis))
        probabilities = widened(target)
        if smoothing:
            probabilities = probabilities * (1 - smoothing) + _mean_over_classes(ops.full_like(grad, smoothing), x)
        by_x = log_softmax_backward(ops.multiply(by_product, probabilities), logs, axis)
        return as_dtype_of(by_x, x), as_dtype_of(ops.multiply(by_product * (1 - smoothing), logs), x), None

    kept = ops.not_equal(target := target if target.dtype == "int64" else ops.cast(target, "int64"), int(ignore_index))
    classes = ops.where(kept, target, 0)
    shares = as_dtype_of(kept, grad) if weight is None else ops.where(kept, ops.gather(weight, classes), 0)
    if reduction == "mean":
        total = ops.sum(shares)
        grad = ops.divide(grad, ops.where(ops.equal(total, 0), 1, total))
    if not smoothing:
        return cross_entropy_backward(ops.multiply(grad, shares), x, classes), None, None
    wide = widened(x)
    by_uniform = weighted(_mean_over_classes(ops.where(kept, ops.multiply(grad, -smoothing), 0), x))
    by_x = ops.add(
        cross_entropy_backward(ops.multiply(grad, shares * (1 - smoothing)), wide, classes),
        log_softmax_backward(by_uniform, log_softmax(wide, axis), axis),
    )
    return as_dtype_of(by_x, x), None, None


@op(floats("n", dtype=FLOATS, low=-10, high=10), _LOGITS, indices("n", below="classes"))
def cross_entropy_backward(scale: Array, x: Array, target: Array) -> Array:
    """`softmax(x)` less 1 at each sample's class, times the sample's `scale`, which may be wider than `x`."""
    axis = _class_axis(x)
    chosen = np.expand_dims(target, axis) == _by_class(np.arange(x.shape[axis]), x)
    return ((softmax.definition(x, axis) - chosen) * np.expand_dims(scale, axis)).astype(x.dtype)


@cross_entropy_backward.shape
def _(scale: TensorType, x: TensorType, target: TensorType) -> TensorType:
    require_float("scale", scale)
    require_kind("target", target, "integer")
    require_shape("scale", scale, _samples(x), "a value for each sample of x")
    require_shape("target", target, _samples(x), "a class for each sample of x")
    return x


cross_entropy_backward.validate(lambda scale, x, target: require_indices("target", target, x.shape[_class_axis(x)]))


@cross_entropy_backward.kernel("cpu")
def _(scale: Array, x: Array, target: Array, out: Array) -> None:
    cpu.losses.cross_entropy_backward(scale, x, target, out, _class_axis(x))


@cross_entropy_backward.gradient
def _(outer: Tensor, out: Tensor, inputs: tuple[Tensor, ...]) -> Gradients:
    scale, x, target = inputs
    axis, outer, wide = _class_axis(x), widened(outer), widened(x)
    by_scale = ops.sum(ops.multiply(outer, cross_entropy_backward(ops.ones_like(scale), wide, target)), axis)
    by_x = softmax_backward(
        ops.multiply(outer, ops.expand_dims(as_dtype_of(scale, wide), axis)), softmax(wide, axis), axis
    )
    return as_dtype_of(by_scale, scale), as_dtype_of(by_x, x), None


def _logistic_losses(softplus: Any, x: Tensor, target: Tensor, weight: Tensor, pos_weight: Tensor) -> Tensor:
    losses = (1 - target) * softplus(x) + (target if pos_weight is None else target * pos_weight) * softplus(-x)
    return losses if weight is None else losses * weight


@op(
    floats("n d", dtype=FLOATS),
    floats("n d", dtype=FLOATS, low=0, high=1),
    _weights("n d"),
    _weights("d"),
    attrs={"reduction": choice(*_REDUCTIONS)},
)
def binary_cross_entropy_with_logits(
    x: Array, target: Array, weight: Array | None = None, pos_weight: Array | None = None, reduction: str = "mean"
) -> Array:
    """`-weight * (pos_weight * target * log(sigmoid(x)) + (1 - target) * log(1 - sigmoid(x)))`, without overflow.

    The weights broadcast to the shape of `x`. As in PyTorch, the mean divides by the number of elements.

    >>> ops.binary_cross_entropy_with_logits(np.float32([1000, 1000]), np.float32([1, 0]), reduction="none")
    array([   0., 1000.], dtype=float32)
    """
    losses = _logistic_losses(ops.softplus.definition, x, target, weight, pos_weight)
    return _reduced(losses, reduction, x.size).astype(x.dtype)


@binary_cross_entropy_with_logits.shape
def _(
    x: TensorType, target: TensorType, weight: TensorType | None, pos_weight: TensorType | None, reduction: Any
) -> TensorType:
    require_float("x", x)
    require_same_dtype(x=x, target=target, weight=weight, pos_weight=pos_weight)
    require_shape("target", target, x.shape, "as x is")
    for name, factor in (("weight", weight), ("pos_weight", pos_weight)):
        if factor is not None:
            require_broadcasts(name, factor.shape, x.shape)
    return x if one_of("reduction", reduction, _REDUCTIONS) == "none" else TensorType(x.dtype, ())


@binary_cross_entropy_with_logits.kernel("cpu")
def _(x: Array, target: Array, weight: Array | None, pos_weight: Array | None, out: Array, reduction: str) -> None:
    with np.errstate(all="ignore"):
        out[...] = _reduced(cpu.losses.logistic_losses(x, target, weight, pos_weight), reduction, x.size)


def _binary_cross_entropy(*inputs: Tensor, reduction: str) -> Tensor:
    losses = _logistic_losses(ops.softplus, *inputs)
    return losses if reduction == "none" else losses.mean() if reduction == "mean" else losses.sum()


binary_cross_entropy_with_logits.gradient(gradient_through(_binary_cross_entropy, "float32"))
