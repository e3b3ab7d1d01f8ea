"""2-D convolution and its gradients, as tiled products that read the windows where they lie: an implicit GEMM.

Each function only writes down the digits of its three indices. The batch of the product is the group.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

from oplab_kernels.cuda.arrays import Array, strides_of
from oplab_kernels.cuda.linalg import multiply
from oplab_kernels.cuda.tiles import Digit, Digits, Layout
from oplab_kernels.windows import Window


class _Images(NamedTuple):
    """The digits of `[samples, groups * channels, height, width]`."""

    sample: Digit
    group: Digit
    channel: Digit
    height: int
    width: int

    @classmethod
    def of(cls, x: Array, groups: int) -> _Images:
        (samples, channels, height, width), (sample, plane, _, _) = x.shape, strides_of(x.shape)
        own = channels // groups
        return cls(Digit(samples, sample), Digit(groups, own * plane), Digit(own, plane), height, width)

    def pixels(self, counts: Sequence[int], moves: Sequence[int] = (1, 1)) -> Digits:
        return Digit(counts[0], moves[0] * self.width, down=moves[0]), Digit(counts[1], moves[1], across=moves[1])

    def layout(self, line: Digits, k: Digits, corner: Sequence[int] = (0, 0)) -> Layout:
        y, x = corner
        return Layout.of((self.group,), line, k, (y * self.width + x, y, x), (self.height, self.width))

    def by_channel(self) -> Layout:
        return self.layout((self.channel,), (self.sample, Digit(self.height * self.width, 1)))


def _windows(x: Array, result: Array, windows: Sequence[Window], groups: int) -> Layout:
    """A line for each position of the window, with its channels and taps."""
    images = _Images.of(x, groups)
    positions = images.pixels(result.shape[2:], [window.stride for window in windows])
    taps = images.pixels([window.taps for window in windows], [window.dilation for window in windows])
    return images.layout((images.sample, *positions), (images.channel, *taps), [-each.before for each in windows])


def _filters(weight: Array, groups: int) -> Layout:
    """A line for each output channel."""
    outputs, size = weight.shape[0] // groups, math.prod(weight.shape[1:])
    return Layout.of((Digit(groups, outputs * size),), (Digit(outputs, size),), (Digit(size, 1),))


def conv2d(x: Array, weight: Array, bias: Array | None, out: Array, windows: Sequence[Window], groups: int) -> None:
    result = _Images.of(out, groups).by_channel()
    offsets = Layout.of((Digit(groups, result.lines),), (Digit(result.lines, 1),), (Digit(result.depth, 0),))
    operands = (weight, _filters(weight, groups)), (x, _windows(x, out, windows, groups))
    multiply(*operands, (out, result), (bias, offsets), has_padding=True)


def weight_gradient(grad: Array, x: Array, out: Array, windows: Sequence[Window], groups: int) -> None:
    operands = (grad, _Images.of(grad, groups).by_channel()), (x, _windows(x, grad, windows, groups).transposed())
    multiply(*operands, (out, _filters(out, groups)), has_padding=True)


class _Phase(NamedTuple):
    """The `inputs` along an axis that leave one remainder by the stride. The same `taps` fall on all of them."""

    first: int
    inputs: int
    taps: range
    position: int
    """Of the window whose first such tap falls on the first input."""
    retreat: int
    """How many positions earlier it is for the next tap."""

    @classmethod
    def of(cls, first: int, size: int, window: Window) -> _Phase:
        stride, dilation, padded = window.stride, window.dilation, first + window.before
        tap = next((tap for tap in range(window.taps) if (padded - tap * dilation) % stride == 0), window.taps)
        shared = math.gcd(stride, dilation)
        taps, count = range(tap, window.taps, stride // shared), len(range(first, size, stride))
        return cls(first, count, taps, (padded - tap * dilation) // stride, dilation // shared)


def input_gradient(grad: Array, weight: Array, out: Array, windows: Sequence[Window], groups: int) -> None:
    """A product for each phase of the stride, so that no thread multiplies the zeros between the positions."""
    source, target, (filter_, plane, row, _) = (
        _Images.of(grad, groups),
        _Images.of(out, groups),
        strides_of(weight.shape),
    )
    axes = [
        [_Phase.of(first, size, window) for first in range(min(window.stride, size))]
        for size, window in zip(out.shape[2:], windows, strict=True)
    ]
    for high, wide in itertools.product(*axes):
        counts, tap_counts = (high.inputs, wide.inputs), (len(high.taps), len(wide.taps))
        filters = Layout.of(
            (Digit(groups, source.channel.size * filter_),),
            (Digit(target.channel.size, plane),),
            (Digit(source.channel.size, filter_), *map(Digit, tap_counts, (high.taps.step * row, wide.taps.step))),
            (high.taps.start * row + wide.taps.start, 0, 0),
        )
        reached = source.layout(
            (source.sample, *source.pixels(counts)),
            (source.channel, *source.pixels(tap_counts, (-high.retreat, -wide.retreat))),
            (high.position, wide.position),
        )
        pixels = target.pixels(counts, [window.stride for window in windows])
        result = target.layout((target.channel,), (target.sample, *pixels), (high.first, wide.first))
        multiply((weight, filters), (grad, reached), (out, result), has_padding=True)
