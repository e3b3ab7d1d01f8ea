"""The operators that speed.py times in Caffe2's nets, as NumPy and PyTorch write them."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any

import nets
import numpy as np
import torch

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
