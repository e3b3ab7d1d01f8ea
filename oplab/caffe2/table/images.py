"""Batches of images, with the channels first or last: pooling, convolution and padding."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypedDict, Unpack

import numpy as np

from oplab import ops
from oplab.caffe2.errors import UnsupportedError, unsupported
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.rows import Gradient
from oplab.caffe2.table import Caffe2Error, Derived, Made, Tensor, Wired, channel_axis, pull_back, root, row

_VALID, _SAME, _ROUNDED_UP = 1, 2, 3
"""The values of `legacy_pad`."""


class Sliding(TypedDict, total=False):
    """Each setting is one number for two spatial axes, or a number for each of them, or a list for any number."""

    kernel: int
    kernel_h: int
    kernel_w: int
    kernels: Sequence[int]
    stride: int
    stride_h: int
    stride_w: int
    strides: Sequence[int]
    dilation: int
    dilation_h: int
    dilation_w: int
    dilations: Sequence[int]
    pad: int
    pad_t: int
    pad_l: int
    pad_b: int
    pad_r: int
    pads: Sequence[int]
    legacy_pad: int
    global_pooling: bool
    order: str


class _Windows(NamedTuple):
    x: Tensor
    kernel: tuple[int, ...]
    stride: tuple[int, ...]
    padding: list[tuple[int, int]]
    dilation: tuple[int, ...]


@row(gradient=Wired("NCHW2NHWC", "GO0", "GI0"))
def NHWC2NCHW(x: Tensor) -> Tensor:
    last = channel_axis(x, "NHWC")
    return ops.transpose(x, (0, last, *range(1, last)))


@row(gradient=Wired("NHWC2NCHW", "GO0", "GI0"))
def NCHW2NHWC(x: Tensor) -> Tensor:
    return ops.transpose(x, (0, *range(2, x.ndim), channel_axis(x, "NCHW")))


def in_order(x: Tensor, order: str) -> tuple[Tensor, Callable[[Tensor], Tensor]]:
    """`x` with its channels first, and the way back."""
    return (x, lambda y: y) if channel_axis(x, order) == 1 else (NHWC2NCHW(x), NCHW2NHWC)


def _setting(given: Mapping[str, Any], name: str, sides: str, count: int, default: Sequence[int]) -> tuple[int, ...]:
    each = [given[key] for side in sides if (key := f"{name}_{side}") in given]
    values = [given[name]] * count if name in given else each or given.get(f"{name}s") or default
    if len(values) != count:
        raise Caffe2Error(f"{name} has the values {list(values)}; pass one as {name}=, or {count} as {name}s=")
    return tuple(values)


def _padding(given: Mapping[str, Any], axes: int) -> list[tuple[int, int]]:
    margins = _setting(given, "pad", "tlbr", 2 * axes, [0] * 2 * axes)
    return list(zip(margins[:axes], margins[axes:], strict=True))


def _windows(x: Tensor, given: Sliding, kernel: Sequence[int] = ()) -> _Windows:
    """`x` has its channels first."""
    sizes, legacy = x.shape[2:], given.get("legacy_pad", 0)
    kernel = sizes if given.get("global_pooling") else _setting(given, "kernel", "hw", len(sizes), kernel)
    stride, dilation = (_setting(given, name, "hw", len(sizes), [1] * len(sizes)) for name in ("stride", "dilation"))
    padding = _padding(given, len(sizes))
    if min(stride, default=1) < 1 or legacy not in range(4):
        raise Caffe2Error(f"the strides are {stride} and legacy_pad is {legacy}; pass positive strides, and 0 to 3")
    if (legacy in (_VALID, _SAME) or given.get("global_pooling")) and np.any(padding):
        raise Caffe2Error(f"the padding is {padding}; leave it out with global_pooling, or a legacy_pad of 1 or 2")
    for axis, (size, taps, step, (before, _)) in enumerate(zip(sizes, kernel, stride, padding, strict=True)):
        span = (taps - 1) * dilation[axis] + 1
        if legacy == _SAME:
            needed = (math.ceil(size / step) - 1) * step + span - size
            padding[axis] = max(needed // 2, 0), max(needed - needed // 2, 0)
            if needed < -1:  # Windows that leave part of the axis unread are centred on it.
                x = ops.slice(x, -needed // 2, None, 1, axis + 2)
        elif legacy == _ROUNDED_UP:
            moves = min(math.ceil((size + 2 * before - span) / step), (size + before - 1) // step)
            padding[axis] = before, max(moves * step + span - size - before, before)
    return _Windows(x, tuple(kernel), stride, padding, dilation)


def _pooled(pool: Callable[..., Tensor], x: Tensor, given: Sliding) -> Tensor:
    x, back = in_order(x, given.get("order", "NCHW"))
    windows = _windows(x, given)
    if max(windows.dilation, default=1) != 1:
        raise Caffe2Error(f"the dilation is {windows.dilation}; leave it out")
    return back(pool(*windows[:4]))


def _pooling(kind: str) -> Derived:
    return Derived(f"{kind}Gradient", "I0 O0 GO0", "GI0")


def MaxPool(x: Tensor, **sliding: Unpack[Sliding]) -> Tensor:
    return _pooled(ops.max_pool, x, sliding)


def AveragePool(x: Tensor, *, count_include_pad: bool = False, **sliding: Unpack[Sliding]) -> Tensor:
    return _pooled(partial(ops.avg_pool, count_include_pad=count_include_pad), x, sliding)


@row(gradient=_pooling("LpPool"))
def LpPool(x: Tensor, *, p: float = 2.0, **sliding: Unpack[Sliding]) -> Tensor:
    def pool(x: Tensor, kernel: tuple[int, ...], *rest: Any) -> Tensor:
        return root(ops.avg_pool(ops.power(ops.abs(x), p), kernel, *rest) * math.prod(kernel), p)

    if not p > 0:
        raise Caffe2Error(f"p is {p}; pass a positive number")
    return _pooled(pool, x, sliding)


def Conv(
    x: Tensor, weight: Tensor, bias: Tensor | None = None, *, group: int = 1, **sliding: Unpack[Sliding]
) -> Tensor:
    order = sliding.get("order", "NCHW")
    (x, back), (weight, _) = in_order(x, order), in_order(weight, order)
    if x.ndim > 4:
        raise UnsupportedError(unsupported(f"a convolution over {x.ndim - 2} axes"))
    x, kernel, stride, padding, dilation = _windows(x, sliding, weight.shape[2:])
    if x.ndim < 3 or kernel != weight.shape[2:]:
        raise Caffe2Error(f"the kernel is {list(kernel)}, but the filters are {list(weight.shape)}; make them agree")
    if x.ndim == 4:
        return back(ops.conv2d(x, weight, bias, stride, padding, dilation, group))
    x, weight = ops.expand_dims(x, 2), ops.expand_dims(weight, 2)
    return back(ops.squeeze(ops.conv2d(x, weight, bias, (1, *stride), [(0, 0), *padding], (1, *dilation), group), 2))


def ConvGradient(
    x: Tensor, weight: Tensor, grad: Tensor, *, no_bias: bool = False, group: int = 1, **sliding: Unpack[Sliding]
) -> list[Tensor]:
    inputs = [x, weight, np.zeros(weight.shape[:1], weight.dtype)]
    return pull_back(partial(Conv, group=group, **sliding), inputs, {0: grad}, [1, 0] if no_bias else [1, 2, 0])


def _conv_gradient(op: OperatorDef, grads: Sequence[Gradient]) -> Made:
    has_bias = len(op.input) > 2
    made, results = Wired(f"{op.type}Gradient", "I0 I1 GO0", "GI1 GI2 GI0" if has_bias else "GI1 GI0")(op, grads)
    if not has_bias:
        made[-1].arg.add(name="no_bias", i=1)
    return made, results


for _rank in ("", "1D", "2D", "3D"):
    for _pool in (MaxPool, AveragePool):
        row(_kind := _pool.__name__ + _rank, gradient=_pooling(_kind))(_pool)
for _rank in ("", "1D", "2D"):
    row(f"Conv{_rank}", gradient=_conv_gradient)(Conv)
    row(f"Conv{_rank}Gradient")(ConvGradient)


@row()
def PadImage(x: Tensor, *, mode: str = "constant", value: float = 0.0, **sliding: Unpack[Sliding]) -> Tensor:
    """A negative margin crops."""
    if x.ndim != 4 or mode not in ("constant", "edge", "reflect"):
        raise Caffe2Error(f"x is {list(x.shape)} and mode is {mode!r}; pass 4 axes, and constant, edge or reflect")
    margins = [(0, 0), *_padding(sliding, 2)]
    margins.insert(channel_axis(x, sliding.get("order", "NCHW")), (0, 0))
    y = ops.pad(x, np.maximum(margins, 0).tolist(), mode, value)
    for axis, (before, after) in enumerate(margins):
        if x.shape[axis] + before + after < 0:
            raise Caffe2Error(f"the margins {before} and {after} crop more than the {x.shape[axis]} there are")
        if min(before, after) < 0:
            y = ops.slice(y, max(-before, 0), y.shape[axis] + min(after, 0), 1, axis)
    return y


@row()
def ChannelShuffle(x: Tensor, *, group: int = 1, order: str = "NCHW") -> Tensor:
    channels = x.shape[axis := channel_axis(x, order)]
    if group < 1 or channels % group:
        raise Caffe2Error(f"group is {group}; pass a divisor of the {channels} channels")
    return ops.gather(x, np.arange(channels).reshape(group, channels // group).T.ravel(), axis)
