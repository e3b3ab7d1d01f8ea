"""What speed.py times, as oplab, NumPy and PyTorch each write it."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import nets
import numpy as np
import torch
import torch.nn.functional as F

from oplab import ops

Calls = dict[str, Callable[[], Any]]
T = torch.from_numpy
rng = np.random.default_rng(0)


def beside_a_net(name: str) -> Calls:
    """A net reuses its outputs, so the peers write into arrays of their own wherever they can."""
    arrays, _, arguments = nets.KERNELS[name]
    return {
        library: _WRITTEN_IN[name](module, *map(convert, arrays), **arguments)
        for library, module, convert in (("NumPy", np, np.asarray), ("PyTorch", torch, T))
        if (name, library) != ("FindDuplicateElements", "PyTorch")
    }


def _dropout(xp: Any, x: Any, ratio: float, is_test: bool) -> Any:
    if xp is torch:
        return lambda: torch.native_dropout(x, ratio, True)
    out = np.empty_like(x)
    return lambda: np.multiply(np.multiply(x, rng.random(x.shape, "float32") >= ratio, out), 1 / (1 - ratio), out)


# The segments are all of one length, which lets the peers take them as an axis. oplab and Caffe2 read the lengths.


def _add_padding(xp: Any, x: Any, lengths: Any, padding_width: int) -> Any:
    segments = x.reshape(len(lengths), -1, nets.WIDTH)
    pad = xp.zeros_like(segments[:, :padding_width])
    return _into(xp.concatenate, [pad, segments, pad], 1)


def _remove_padding(xp: Any, x: Any, lengths: Any, padding_width: int) -> Any:
    return _into(xp.concatenate, [x.reshape(len(lengths), -1, nets.WIDTH)[:, padding_width:-padding_width]], 0)


def _gather_padding(xp: Any, x: Any, lengths: Any, padding_width: int) -> Any:
    segments = x.reshape(len(lengths), -1, nets.WIDTH)
    return lambda: (segments[:, :padding_width].sum((0, 1)), segments[:, -padding_width:].sum((0, 1)))


def _reverse(xp: Any, x: Any, lengths: Any) -> Any:
    steps, entries, take = xp.arange(len(x))[:, None], xp.arange(len(lengths)), _taker(xp, x.reshape(-1, nets.WIDTH))
    return lambda: take((xp.where(steps < lengths, lengths - 1 - steps, steps) * len(lengths) + entries).ravel())


def _remove_blocks(xp: Any, x: Any, indices: Any) -> Any:
    take = _taker(xp, x)

    def call() -> Any:
        kept = xp.ones(len(x), dtype=bool)
        kept[indices] = False
        return take(xp.where(kept)[0])

    return call


def _taker(xp: Any, rows: Any) -> Any:
    out = xp.empty_like(rows)
    if xp is torch:
        return lambda which: torch.index_select(rows, 0, which, out=out[: len(which)])
    return lambda which: np.take(rows, which, 0, out[: len(which)], "clip")


def _softmax(xp: Any, x: Any) -> Any:
    if xp is torch:
        return _into(torch.softmax, x, 1)
    out = np.empty_like(x)
    return lambda: np.divide(np.exp(np.subtract(x, x.max(1, keepdims=True), out), out), out.sum(1, keepdims=True), out)


def _into(function: Any, *arguments: Any) -> Any:
    return partial(function, *arguments, out=function(*arguments))


_WRITTEN_IN: dict[str, Callable[..., Any]] = {
    "Dropout": _dropout,
    "AddPadding": _add_padding,
    "RemovePadding": _remove_padding,
    "GatherPadding": _gather_padding,
    "ReversePackedSegs": _reverse,
    "RemoveDataBlocks": _remove_blocks,
    "FindDuplicateElements": lambda xp, x: lambda: np.delete(np.arange(len(x)), np.unique(x, return_index=True)[1]),
    "Concat": lambda xp, *parts, axis: _into(xp.concatenate, parts, axis),
    "Softmax": _softmax,
}

# Eager calls, in which every library validates its arguments and allocates its result.

_ELEMENTS = 1 << 22
_VALUES = rng.standard_normal(_ELEMENTS, "float32")


def _same(operator: Any, theirs: Any, *arrays: np.ndarray, **attrs: Any) -> Calls:
    return {
        "oplab": partial(operator, *arrays, **attrs),
        "NumPy": partial(operator.definition, *arrays, **attrs),
        "PyTorch": partial(theirs, *map(T, arrays)),
    }


def _backward(operator: Any, theirs: Any, *arrays: np.ndarray, **attrs: Any) -> Calls:
    """The operator's gradient rule, as a gradient graph runs it. A pullback from `vjp` also copies its results."""
    tensors = [T(array).requires_grad_(array.dtype.kind == "f") for array in arrays]
    (inputs, attrs), output, expected = operator.bind(arrays, attrs), operator(*arrays, **attrs), theirs(*tensors)
    grad, floats = np.asarray(rng.standard_normal(output.shape, "float32")), [x for x in tensors if x.requires_grad]
    return {
        "oplab": partial(operator.gradient_rule, (grad, output, inputs), attrs),
        "PyTorch": partial(torch.autograd.grad, expected, floats, T(grad), retain_graph=True),
    }


def stacks() -> Iterator[tuple[str, Calls]]:
    for name, count, shape in [
        ("hstack", 4, (1024, 1024)),
        ("hstack", 4, (65536, 16)),
        ("vstack", 4, (1024, 1024)),
        ("dstack", 4, (1024, 1024)),
        ("dstack", 4, (256, 256, 16)),
        ("column_stack", 4, (1 << 20,)),
        ("column_stack", 2, (1 << 21,)),
        ("hstack", 4, (1 << 18, 16)),
        ("vstack", 4, (4096, 1024)),
        ("dstack", 4, (512, 512, 16)),
    ]:
        parts = [rng.standard_normal(shape, "float32") for _ in range(count)]
        calls = {"oplab": (ops, parts), "NumPy": (np, parts), "PyTorch": (torch, list(map(T, parts)))}
        label = f"{name} of {count} {list(shape)}"
        yield label, {library: partial(getattr(module, name), given) for library, (module, given) in calls.items()}


def layers() -> Iterator[tuple[str, Calls]]:
    for width in (64, 1024):
        x = _VALUES.reshape(-1, width)
        weight, bias = rng.standard_normal((2, width), "float32")
        target = rng.integers(width, size=len(x))
        for mine, theirs, arrays in [
            (ops.softmax, lambda x: x.softmax(-1), [x]),
            (ops.log_softmax, lambda x: x.log_softmax(-1), [x]),
            (ops.layer_norm, lambda x, *rest: F.layer_norm(x, x.shape[1:], *rest), [x, weight, bias]),
            (ops.rms_norm, lambda x, weight: F.rms_norm(x, x.shape[1:], weight, 1e-6), [x, weight]),
            (ops.cross_entropy, F.cross_entropy, [x, target]),
        ]:
            yield f"{mine.name} {list(x.shape)}", _same(mine, theirs, *arrays)
            yield f"{mine.name} {list(x.shape)}, backward", _backward(mine, theirs, *arrays)
    images = [_VALUES.reshape(64, 64, 32, 32), *rng.standard_normal((2, 64), "float32")]
    label, theirs = f"group_norm {list(images[0].shape)}", lambda x, *rest: F.group_norm(x, 8, *rest)
    yield label, _same(ops.group_norm, theirs, *images, num_groups=8)
    yield f"{label}, backward", _backward(ops.group_norm, theirs, *images, num_groups=8)


def reductions() -> Iterator[tuple[str, Calls]]:
    rows, count = _VALUES.reshape(-1, 64), 2048
    ids = rng.integers(count, size=len(rows))
    lengths = np.bincount(ids)
    for reduce, their_name in (("sum", "sum"), ("mean", "mean"), ("max", "amax")):
        yield (
            f"segment_reduce {reduce} {list(rows.shape)}",
            {
                "oplab": partial(ops.segment_reduce, rows, lengths, reduce),
                "PyTorch": partial(torch.segment_reduce, T(rows), reduce, lengths=T(lengths)),
            },
        )
        scattered = torch.zeros(count, 64), 0, T(ids)[:, None].expand(rows.shape), T(rows), their_name
        yield (
            f"segment_{reduce} {list(rows.shape)}",
            {
                "oplab": partial(getattr(ops, f"segment_{reduce}"), rows, ids, count),
                "PyTorch": partial(torch.scatter_reduce, *scattered, include_self=False),
            },
        )
    picks, starts = rng.integers(len(rows), size=len(rows)), np.cumsum(lengths) - lengths
    yield (
        f"embedding_bag {list(rows.shape)}",
        {
            "oplab": partial(ops.embedding_bag, picks, rows, lengths, mode="sum"),
            "PyTorch": partial(F.embedding_bag, T(picks), T(rows), T(starts), mode="sum"),
        },
    )
    for x, axis in [(_VALUES, 0), (rows, 0), (rows, 1), (_VALUES.reshape(-1, 1024), 0), (_VALUES.reshape(-1, 1024), 1)]:
        for mine, theirs in ((ops.sum, torch.sum), (ops.max, torch.amax)):
            yield f"{mine.name} {list(x.shape)}, axis {axis}", _same(mine, partial(theirs, dim=axis), x, axis=axis)
    for x in (rows, _VALUES.reshape(-1, 1024)):
        calls = _same(ops.transpose, lambda x: x.T.contiguous(), x)
        yield f"transpose {list(x.shape)}", calls | {"NumPy": partial(np.ascontiguousarray, x.T)}
