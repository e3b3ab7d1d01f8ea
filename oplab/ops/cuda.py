"""Which CUDA kernel each operator of the catalogue has. Nothing here loads Numba until a kernel is called."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from oplab_kernels import cuda

from oplab.operators import registry
from oplab.ops import (
    arithmetic,
    attention,
    broadcasting,
    convolution,
    losses,
    norms,
    padding,
    pooling,
    reductions,
    slicing,
    stacking,
)
from oplab.ops.rules import axes_of
from oplab.runtime.devices import GUARDED, Indices

__all__: list[str] = []

Array = Any
Launcher = Callable[..., Any]


def _fold(name: str) -> Launcher:
    return lambda x, out, axis: cuda.reductions.fold(name, x, out, axes_of(axis, x.ndim))


def _locate(name: str) -> Launcher:
    return lambda x, out, axis: cuda.reductions.locate(name, x, out, axes_of(axis, x.ndim))


def _along(name: str) -> Launcher:
    return lambda x, out, axis: cuda.softmax.along(name, axes_of(axis, x.ndim), out, x)


def _along_backward(name: str) -> Launcher:
    return lambda grad, y, out, axis: cuda.softmax.along(name, axes_of(axis, y.ndim), out, grad, y)


def _by_ids(reduce: str) -> Launcher:
    return lambda x, ids, out: cuda.segments.by_ids(x, ids, out, reduce)


def _stacking_axis(name: str, whole: Array) -> int:
    return min(stacking._STACKINGS[name][0], whole.ndim - 1)


def _stacking(name: str) -> Launcher:
    return lambda arrays, out: cuda.movement.concatenate(arrays, out, _stacking_axis(name, out))


def _dropout(x: Array, seed: Array, out: Array, mask: Array, ratio: float, training: bool) -> None:
    if training:
        cuda.dropout.dropout(x, seed, out, mask, float(ratio))
    else:
        cuda.movement.copy(x, out)
        cuda.movement.fill(mask, True)


def _unreduce(x: Array, like: Array, out: Array, axis: Any, average: bool) -> None:
    kept = cuda.arrays.view(x, reductions.reduced_shape(like.shape, axis, True))
    if average and out.size:
        cuda.elementwise.apply("divide", out, [kept], [out.size // x.size])
    else:
        cuda.movement.broadcast(kept, out.shape, out)


def _tile(x: Array, out: Array, reps: Any) -> None:
    tiling = broadcasting._tiling(x.shape, reps)
    one = cuda.arrays.view(x, tuple(each for _, size in tiling for each in (1, size)))
    cuda.movement.broadcast(one, tuple(each for pair in tiling for each in pair), out)


def _unslice(x: Array, like: Array, out: Array, **where: Any) -> None:
    cuda.movement.fill(out, 0)
    cuda.movement.rearrange(out, lambda model: model[slicing._index(x.ndim, **where)], x, gathering=False)


def _pack_segments(x: Array, lengths: Array, out: Array, fill_value: float) -> None:
    cuda.movement.fill(out, fill_value)
    cuda.sequences.exchange_segments(x, lengths, out, packing=True)


def _norm(
    x: Array, weight: Array, bias: Array, out: Array, eps: float, normalized_shape: Any, centered: bool = True
) -> None:
    size = math.prod(x.shape[axis] for axis in norms._last_axes(normalized_shape))
    cuda.norms.norm(x, weight, bias, out, size, eps, centered)


def _norm_backward(
    grad: Array, x: Array, weight: Array, by_x: Array, *others: Array, eps: float, centered: bool
) -> None:
    cuda.norms.norm_backward(grad, x, weight, (by_x, *others), eps, centered)


def _attention(query: Array, key: Array, value: Array, mask: Array, out: Array, is_causal: bool, scale: Any) -> None:
    cuda.attention.attention(query, key, value, mask, out, is_causal, attention._scale(query, scale))


def _attention_backward(
    grad: Array, query: Array, key: Array, value: Array, mask: Array, by_query: Array, *others: Array, **attrs: Any
) -> None:
    settings = attrs["is_causal"], attention._scale(query, attrs["scale"])
    cuda.attention.attention_backward(grad, (query, key, value, mask), (by_query, *others), *settings)


def _sliding(weight: Array, attrs: dict[str, Any]) -> tuple[Any, int]:
    return convolution._windows(weight, **attrs), int(attrs["groups"])


_KERNELS: dict[str, Launcher] = {
    # Elementwise, where the template does not fit
    "cast": lambda x, out: cuda.elementwise.cast(x, out),
    "clip": lambda x, out, min, max: cuda.elementwise.apply("clip", out, [x], arithmetic._bounds(x.dtype, min, max)),
    "dropout": _dropout,
    "dropout_backward": lambda grad, mask, out, ratio: cuda.dropout.dropout_backward(grad, mask, out, float(ratio)),
    # Shapes
    "identity stop_gradient reshape flatten unflatten expand_dims squeeze": lambda x, out: cuda.movement.copy(x, out),
    "reshape_like": lambda x, like, out: cuda.movement.copy(x, out),
    "zeros_like": lambda like, out: cuda.movement.fill(out, 0),
    "ones_like": lambda like, out: cuda.movement.fill(out, 1),
    "full_like": lambda like, out, fill_value: cuda.movement.fill(out, fill_value),
    "arange_like": lambda like, out: cuda.movement.arange(out),
    "broadcast_to": lambda x, out: cuda.movement.broadcast(x, out.shape, out),
    "broadcast_like": lambda x, like, out: cuda.movement.broadcast(x, out.shape, out),
    "tile": _tile,
    "transpose": lambda x, out, axes: cuda.movement.rearrange(x, lambda model: np.transpose(model, axes), out),
    "flip": lambda x, out, axis: cuda.movement.rearrange(x, lambda model: np.flip(model, axis), out),
    "slice": lambda x, out, **where: cuda.movement.rearrange(x, lambda m: m[slicing._index(x.ndim, **where)], out),
    "unslice": _unslice,
    # Joining
    "concatenate stack": lambda arrays, out, axis: cuda.movement.concatenate(arrays, out, axis),
    "split": lambda x, parts, axis: cuda.movement.split(x, parts, axis),
    "split_like": lambda x, like, parts, axis: cuda.movement.split(x, parts, axis),
    **{name: _stacking(name) for name in ("hstack", "vstack", "row_stack", "column_stack", "dstack")},
    "unstack_like": lambda x, like, parts, stacking: cuda.movement.split(x, parts, _stacking_axis(stacking, x)),
    # Reductions
    "sum": _fold("add"),
    "max": _fold("maximum"),
    "min": _fold("minimum"),
    "argmax": _locate("maximum"),
    "argmin": _locate("minimum"),
    "mean": lambda x, out, axis: cuda.reductions.mean(x, out, axes_of(axis, x.ndim)),
    "sum_like": lambda x, like, out: cuda.reductions.fold("add", x, out, broadcasting._repeated_axes(x, like)),
    "unreduce": _unreduce,
    "cumsum": lambda x, out, axis: cuda.reductions.cumsum(x, out, axis or 0),
    **{name: _along(name) for name in ("logsumexp", "softmax", "log_softmax")},
    **{name: _along_backward(name) for name in ("softmax_backward", "log_softmax_backward")},
    # Norms, losses and the optimiser
    "layer_norm": _norm,
    "rms_norm": lambda x, weight, out, **attrs: _norm(x, weight, None, out, **attrs, centered=False),
    "layer_norm_backward": _norm_backward,
    "cross_entropy": lambda x, target, weight, out, **attrs: cuda.losses.cross_entropy(
        x, target, weight, out, losses._class_axis(x), **attrs
    ),
    "cross_entropy_backward": lambda scale, x, target, out: cuda.losses.cross_entropy_backward(
        scale, x, target, out, losses._class_axis(x)
    ),
    "adamw": lambda param, grad, exp_avg, exp_avg_sq, out, *moments, **attrs: cuda.optimisers.adamw(
        (param, grad, exp_avg, exp_avg_sq), (out, *moments), **attrs
    ),
    # Products
    "matmul": lambda a, b, out: cuda.linalg.matmul(a, b, out),
    "linear": lambda x, weight, bias, out: cuda.linalg.linear(x, weight, bias, out),
    "linear_relu": lambda x, weight, bias, out: cuda.linalg.linear(x, weight, bias, out, relu=True),
    "conv2d": lambda x, weight, bias, out, **attrs: cuda.convolution.conv2d(
        x, weight, bias, out, *_sliding(weight, attrs)
    ),
    "conv2d_input_gradient": lambda grad, weight, like, out, **attrs: cuda.convolution.input_gradient(
        grad, weight, out, *_sliding(weight, attrs)
    ),
    "conv2d_weight_gradient": lambda grad, x, like, out, **attrs: cuda.convolution.weight_gradient(
        grad, x, out, *_sliding(like, attrs)
    ),
    "scaled_dot_product_attention": _attention,
    "attention_backward": _attention_backward,
    "masked_softmax": lambda scores, mask, out, is_causal: cuda.softmax.masked_softmax(scores, mask, out, is_causal),
    # Pooling
    "max_pool max_pool_positions": lambda x, out, **attrs: cuda.pooling.max_pool(x, out, pooling._windows(x, **attrs)),
    "avg_pool": lambda x, out, **attrs: cuda.pooling.avg_pool(
        x, out, pooling._windows(x, **attrs), attrs["count_include_pad"]
    ),
    "avg_pool_backward": lambda grad, like, out, **attrs: cuda.pooling.avg_pool_backward(
        grad, out, pooling._windows(like, **attrs), attrs["count_include_pad"]
    ),
    # Indices and segments
    "gather": lambda x, indices, out, axis: cuda.movement.gather(x, indices, out, axis),
    "scatter_add": lambda x, indices, values, out, axis: cuda.scatter.scatter_add(x, indices, values, out, axis),
    "take_along_axis": lambda x, indices, out, axis: cuda.movement.take_along_axis(x, indices, out, axis),
    "add_along_axis": lambda values, indices, like, out, axis: cuda.scatter.add_along_axis(values, indices, out, axis),
    "embedding_bag": lambda indices, weight, lengths, scales, out, mode: cuda.segments.embedding_bag(
        indices, weight, lengths, scales, out, mode
    ),
    "flatnonzero": lambda x: cuda.reductions.flatnonzero(x),
    "segment_reduce": lambda x, lengths, out, reduce: cuda.segments.by_lengths(x, lengths, out, reduce),
    **{f"segment_{reduce}": _by_ids(reduce) for reduce in ("sum", "mean", "max")},
    "repeat_rows": lambda x, lengths, out: cuda.sequences.repeat_rows(x, lengths, out),
    # Sequences
    "add_padding": lambda x, lengths, start_pad, end_pad, out, lengths_out, **widths: cuda.sequences.add_padding(
        x, lengths, start_pad, end_pad, (out, lengths_out), *padding._widths(**widths)
    ),
    "remove_padding": lambda x, lengths, out, lengths_out, **widths: cuda.sequences.remove_padding(
        x, lengths, (out, lengths_out), *padding._widths(**widths)
    ),
    "gather_padding": lambda x, lengths, start_sum, end_sum, **widths: cuda.sequences.gather_padding(
        x, lengths, (start_sum, end_sum), *padding._widths(**widths)
    ),
    "reverse_packed_segs": lambda x, lengths, out: cuda.sequences.reverse_packed_segs(x, lengths, out),
    "pack_segments": _pack_segments,
    "unpack_segments": lambda x, lengths, out: cuda.sequences.exchange_segments(out, lengths, x, packing=False),
    "remove_data_blocks": lambda x, indices, out: cuda.sequences.remove_data_blocks(x, indices, out),
    "find_duplicate_elements": lambda x: cuda.sequences.find_duplicate_elements(x),
}

for _names, _launcher in _KERNELS.items():
    for _name in _names.split():
        registry.lookup(_name).kernel("cuda")(_launcher)


def _picking(x: Array, indices: Array, *values: Array, axis: int | None) -> Indices:
    return Indices("indices", indices, x.size if axis is None else x.shape[axis])


def _classes(x: Array, target: Array, *weight: Array, ignore_index: int = 0, **others: Any) -> Indices:
    return Indices("target", target, x.shape[losses._class_axis(x)], int(ignore_index))


def _bags(indices: Array, weight: Array, lengths: Array, *scales: Array, mode: str) -> Indices | None:
    return Indices("indices", indices, weight.shape[0]) if lengths is None else None  # Lengths have to be fetched.


GUARDED.update(
    dict.fromkeys(("gather", "scatter_add", "take_along_axis"), _picking),
    add_along_axis=lambda values, indices, like, axis: _picking(like, indices, axis=axis),
    cross_entropy=_classes,
    cross_entropy_backward=lambda scale, x, target: _classes(x, target),
    embedding_bag=_bags,
)
