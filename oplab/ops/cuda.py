"""Which CUDA kernel each operator of the catalogue has. Nothing here loads Numba until a kernel is called."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from oplab_kernels import cuda

from oplab.operators import registry
from oplab.ops import arithmetic, broadcasting, padding, reductions, slicing, stacking
from oplab.ops.rules import axes_of

__all__: list[str] = []

Array = Any
Launcher = Callable[..., Any]


def _fold(name: str) -> Launcher:
    return lambda x, out, axis: cuda.reductions.fold(name, x, out, axes_of(axis, x.ndim))


def _locate(name: str) -> Launcher:
    return lambda x, out, axis: cuda.reductions.locate(name, x, out, axes_of(axis, x.ndim))


def _by_ids(reduce: str) -> Launcher:
    return lambda x, ids, out: cuda.segments.by_ids(x, ids, out, reduce)


def _stacking_axis(name: str, whole: Array) -> int:
    return min(stacking._STACKINGS[name][0], whole.ndim - 1)


def _stacking(name: str) -> Launcher:
    return lambda arrays, out: cuda.movement.concatenate(arrays, out, _stacking_axis(name, out))


def _dropout(x: Array, seed: Array, out: Array, mask: Array, ratio: float, training: bool) -> None:
    if training:
        cuda.dropout.dropout(x, out, mask, float(ratio), 0 if seed is None else int(cuda.arrays.download(seed)))
    else:
        cuda.movement.copy(x, out)
        cuda.movement.fill(mask, True)


def _unreduce(x: Array, like: Array, out: Array, axis: Any, average: bool) -> None:
    kept = cuda.arrays.view(x, reductions.reduced_shape(like.shape, axis, True))
    if average and out.size:
        cuda.elementwise.apply("divide", out, [kept], [out.size // x.size], [np.dtype("float64")])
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
    "logsumexp": lambda x, out, axis: cuda.softmax.along("logsumexp", axes_of(axis, x.ndim), out, x),
    "softmax": lambda x, out, axis: cuda.softmax.along("softmax", axes_of(axis, x.ndim), out, x),
    "softmax_backward": lambda g, y, out, axis: cuda.softmax.along(
        "softmax_backward", axes_of(axis, y.ndim), out, g, y
    ),
    # Indices and segments
    "gather": lambda x, indices, out, axis: cuda.movement.gather(x, indices, out, axis),
    "scatter_add": lambda x, indices, values, out, axis: cuda.segments.scatter_add(x, indices, values, out, axis),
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
