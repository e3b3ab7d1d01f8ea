"""What convolution and pooling share: their attributes as a `Window` for each axis, and a view of what those cover."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from oplab_kernels.windows import Window

from oplab.errors import InputError
from oplab.ops.rules import Array, wholes
from oplab.types import Shape, TensorType

Sizes = int | tuple[int, ...]
_LARGEST = 2**31 - 1
"""Below this, no product of two attributes overflows 64 bits."""


def _sizes(name: str, value: Any, least: int, count: int, meaning: str) -> tuple[int, ...]:
    sizes = wholes(name, value, least)
    if len(sizes) not in (1, count):
        raise InputError(f"{name} is {value!r}; pass one number, or {count}: {meaning}")
    if max(sizes) > _LARGEST:
        raise InputError(f"{name} is {value!r}; pass at most {_LARGEST}")
    return sizes * (count // len(sizes))


def per_axis(name: str, value: Any, axes: int) -> tuple[int, ...]:
    return _sizes(name, value, 1, axes, "one for each spatial axis")


def windows_of(taps: Sequence[int], stride: Any, padding: Any, dilation: Any = 1) -> list[Window]:
    """`padding` is a number, or has a number or a pair `(before, after)` for each axis."""
    axes = len(taps)
    is_sequence = isinstance(padding, list | tuple) or np.ndim(padding) > 0
    entries = list(padding) if is_sequence else [padding]
    if len(entries) not in (1, axes):
        raise InputError(f"padding is {padding!r}; pass a number, or a number or a pair for each of the {axes} axes")
    margins = [_sizes("padding", entry, 0, 2, "before and after") for entry in entries] * (axes // len(entries))
    settings = zip(taps, per_axis("stride", stride, axes), margins, per_axis("dilation", dilation, axes), strict=True)
    return [Window(count, step, before, after, spacing) for count, step, (before, after), spacing in settings]


def positions(x: TensorType, windows: Sequence[Window], ceil_mode: bool = False) -> Shape:
    """The spatial sizes of the result."""
    counts: list[int | None] = []
    for axis, (size, window) in enumerate(zip(x.shape[2:], windows, strict=True), 2):
        counts.append(count := None if size is None else window.count(size, ceil_mode))
        if size is not None and count is not None and (size == 0 or count < 1):
            raise InputError(
                f"axis {axis} of x ({x}) has {size} elements and {window.before + window.after} of padding, but the "
                f"window spans {window.span}; pass a larger x{', more padding or a smaller window' * bool(size)}"
            )
    return tuple(counts)


def covered(x: Array, windows: Sequence[Window], fill: Any, ceil_mode: bool = False) -> Array:
    """For definitions: `[n, channels, *positions, taps]`, with the taps in C order and `fill` outside `x`."""
    counts = [window.count(size, ceil_mode) for size, window in zip(x.shape[2:], windows, strict=True)]
    margins = [(window.before, window.after + window.stride * bool(ceil_mode)) for window in windows]
    padded = np.pad(x, [(0, 0), (0, 0), *margins], constant_values=fill)
    every: Any = sliding_window_view(padded, [window.span for window in windows], tuple(range(2, x.ndim)))
    moves = [np.s_[: count * window.stride : window.stride] for count, window in zip(counts, windows, strict=True)]
    chosen = every[(..., *moves, *[np.s_[:: window.dilation] for window in windows])]
    return chosen.reshape(*x.shape[:2], *counts, math.prod(window.taps for window in windows))


def covered_positions(like: Array, windows: Sequence[Window], ceil_mode: bool = False) -> Array:
    """Which element of `like`, in C order, each tap of `covered` reads; -1 in the padding."""
    return covered(np.arange(like.size).reshape(like.shape), windows, -1, ceil_mode)


def uncovered(taps: Array, like: Array, windows: Sequence[Window], ceil_mode: bool = False) -> Array:
    """The transpose of `covered`: each element gets the sum of the taps that read it."""
    places = covered_positions(like, windows, ceil_mode) + 1
    totals = np.bincount(places.ravel(), np.broadcast_to(taps, places.shape).astype("float64").ravel(), like.size + 1)
    return totals[1:].reshape(like.shape).astype(taps.dtype)
