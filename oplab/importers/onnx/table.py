"""ONNX's operators in the catalogue's terms.

A rule gets the node's inputs in order, its attributes by name, and the number of its outputs if it names `outputs`.
What a later opset turned from an attribute into an input is one parameter, and must be a constant.
"""

from __future__ import annotations

import functools
import math
from itertools import accumulate
from typing import Any

import numpy as np

from oplab import ops
from oplab.importers import composites
from oplab.importers.building import Rule, ints, known, number, require
from oplab.importers.composites import cast, scaled
from oplab.importers.onnx.reading import dtype_of
from oplab.operators import Operator
from oplab.ops.rules import Tensor
from oplab.types import is_float

NEWEST = 29
"""The last opset that these rules were compared with. An operator that has changed since is opaque."""
_FLOAT = 1


def _floats(operator: Rule) -> Rule:
    """For integers ONNX has other rules."""

    def rule(x: Tensor, *others: Any, **attrs: Any) -> Any:
        require(is_float(x.dtype))
        return operator(x, *others, **attrs)

    return rule


def _folding(operator: Operator) -> Rule:
    return lambda *inputs: functools.reduce(operator, inputs)


def _divide(x: Tensor, y: Tensor) -> Tensor:
    """Integers are rounded towards zero, which is down only where none is negative."""
    if is_float(x.dtype):
        return ops.divide(x, y)
    require((known(x) >= 0).all() and (known(y) > 0).all())
    return ops.floor_divide(x, y)


def _power(x: Tensor, y: Tensor) -> Tensor:
    """An exponent of another dtype must be a constant that the base's dtype holds."""
    if y.dtype == x.dtype:
        return ops.power(x, y)
    exponent = known(y).astype(x.dtype)
    require((exponent.astype(y.dtype) == known(y)).all())
    return ops.power(x, exponent)


def _clip(x: Tensor, min: Any = None, max: Any = None) -> Tensor:
    return ops.clip(x, *(None if bound is None else number(bound) for bound in (min, max)))


def _cast(x: Tensor, to: int, saturate: int = 1, round_mode: str = "up") -> Tensor:
    """The two attributes are for float8, which the catalogue refuses."""
    require((dtype := dtype_of(to)) is not None)
    return cast(x, dtype)


def _dropout(x: Tensor, ratio: Any = None, training_mode: Any = False, seed: int = 0) -> Tensor:
    require(training_mode is None or not number(training_mode))
    return x


def _flattened(operator: Operator) -> Rule:
    """Before opset 13, all the axes from `axis` on count as one."""

    def rule(x: Tensor, axis: int = 1) -> Tensor:
        return operator(x) if axis in (-1, x.ndim - 1) else ops.reshape_like(operator(ops.flatten(x, axis)), x)

    return rule


def _reduction(operator: Operator) -> Rule:
    def rule(x: Tensor, axes: Any = None, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Tensor:
        chosen = () if axes is None else ints(axes)
        return x if noop_with_empty_axes and not chosen else operator(x, chosen or None, bool(keepdims))

    return rule


def _position(operator: Operator) -> Rule:
    def rule(x: Tensor, axis: int = 0, keepdims: int = 1, select_last_index: int = 0) -> Tensor:
        require(not select_last_index)
        return operator(x, axis, bool(keepdims))

    return rule


def _cumsum(x: Tensor, axis: Tensor, exclusive: int = 0, reverse: int = 0) -> Tensor:
    require(not exclusive)
    along = number(axis)
    return cast(ops.flip(ops.cumsum(ops.flip(x, along), along), along) if reverse else ops.cumsum(x, along), x.dtype)


def _top_k(x: Tensor, k: Any, axis: int = -1, largest: int = 1, sorted: int = 1) -> Any:
    return ops.top_k(x, number(k), axis, bool(largest))


# Moves


def _shape(x: Tensor, start: int = 0, end: int | None = None) -> Any:
    return np.array(x.shape[start:end], np.int64)


def _filled(shape: Tensor, value: Any = None) -> Tensor:
    """A node and not a constant, so that opening a file allocates nothing by its word."""
    element = shape.recorder.constant(np.zeros((), np.float32) if value is None else value.reshape(()))
    return ops.broadcast_to(element, ints(shape))


def _range(start: Tensor, limit: Tensor, delta: Tensor, stash_type: int = _FLOAT) -> Any:
    count = len(range(number(start), number(limit), number(delta)))
    steps = cast(ops.arange_like(ops.broadcast_to(start, (count,))), start.dtype)
    return ops.add(ops.multiply(steps, delta), start)


def _reshape(x: Tensor, shape: Tensor, allowzero: int = 0) -> Tensor:
    """A zero copies the size of that axis, which may be the one that is left to work out."""
    sizes = [x.shape[axis] if not size and not allowzero else size for axis, size in enumerate(ints(shape))]
    if None in sizes and -1 in sizes:
        kept = next(axis for axis, size in enumerate(ints(shape)) if size)
        return ops.unflatten(ops.flatten(x, kept), kept, tuple(sizes[kept:]))
    return ops.reshape(x, tuple(-1 if size is None else size for size in sizes))


def _flatten(x: Tensor, axis: int = 1) -> Tensor:
    sides = x.shape[:axis], x.shape[axis:]
    return ops.reshape(x, tuple(-1 if None in side else math.prod(side) for side in sides))


def _squeeze(x: Tensor, axes: Any = None) -> Tensor:
    require(axes is not None or None not in x.shape)
    return ops.squeeze(x, None if axes is None else ints(axes))


def _expand(x: Tensor, shape: Tensor) -> Tensor:
    return ops.broadcast_to(x, np.broadcast_shapes(x.shape, ints(shape)))


def _slice(x: Tensor, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Tensor:
    """Going backwards, a start before the first element is the first element, where Python takes nothing."""
    count = len(ints(starts))
    axes, steps = range(count) if axes is None else ints(axes), [1] * count if steps is None else ints(steps)
    for start, end, axis, step in zip(ints(starts), ints(ends), axes, steps, strict=True):
        start = max(start, -x.shape[axis]) if step < 0 and start < -1 else start
        x = ops.slice(
            x, max(start, -(2**62)), None if abs(end) >= 2**62 and (end > 0) == (step > 0) else end, step, axis
        )
    return x


def _split(x: Tensor, split: Any = None, axis: int = 0, num_outputs: int = 0, *, outputs: int) -> Any:
    sizes = [-(-x.shape[axis] // outputs)] * outputs if split is None else ints(split)
    return ops.split(x, tuple(accumulate(sizes[:-1])), axis)


def _indexing(operator: Operator) -> Rule:
    """The catalogue takes no negative index."""

    def rule(x: Tensor, indices: Tensor, axis: int = 0) -> Tensor:
        if indices.value.data is None or (known(indices) < 0).any():
            require(x.shape[axis] is not None)
            indices = ops.where(ops.less(indices, 0), ops.add(indices, x.shape[axis]), indices)
        return operator(x, indices, axis)

    return rule


def _pad(x: Tensor, pads: Any, value: Any = None, axes: Any = None, mode: str = "constant") -> Tensor:
    padded = [axis % x.ndim for axis in (range(x.ndim) if axes is None else ints(axes))]
    margins = dict(zip(padded, _pairs(ints(pads)), strict=True))
    widths = tuple(margins.get(axis, (0, 0)) for axis in range(x.ndim))
    return ops.pad(x, widths, mode, 0 if value is None else number(value))


def _pairs(pads: Any) -> list[tuple[int, int]]:
    """ONNX has all the beginnings, and then all the ends."""
    return list(zip(pads[: len(pads) // 2], pads[len(pads) // 2 :], strict=True))


# Layers


def _gemm(
    a: Tensor, b: Tensor, c: Tensor = None, alpha: float = 1, beta: float = 1, transA: int = 0, transB: int = 0
) -> Any:
    require(a.ndim == 2 or not transA)
    a, c = ops.transpose(a) if transA else a, c if beta else None
    if transB and alpha == 1 and (c is None or (beta == 1 and c.shape == b.shape[:1])):
        return ops.linear(a, b, c)
    product = scaled(ops.matmul(a, ops.transpose(b) if transB else b), alpha)
    return product if c is None else ops.add(product, scaled(c, beta))


def _sliding(
    x: Tensor, kernel_shape: Any, auto_pad: str = "NOTSET", dilations: Any = None, pads: Any = None, strides: Any = None
) -> tuple[tuple[int, ...], Any, tuple[int, ...]]:
    """The stride, padding and dilation of a window."""
    ones = (1,) * len(kernel_shape)
    strides, dilations = tuple(strides or ones), tuple(dilations or ones)
    if auto_pad in ("NOTSET", "VALID"):
        require(auto_pad == "NOTSET" or not any(pads or ()))
        return strides, tuple(_pairs(pads or [0] * 2 * len(ones))), dilations
    padding = []
    for size, taps, stride, dilation in zip(x.shape[2:], kernel_shape, strides, dilations, strict=True):
        total = (0 if stride == 1 else (size - 1) // stride * stride + 1 - size) + (taps - 1) * dilation
        halves = total // 2, total - total // 2
        padding.append({"SAME_UPPER": halves, "SAME_LOWER": halves[::-1]}[auto_pad])
    return strides, tuple(padding), dilations


def _conv(
    x: Tensor, weight: Tensor, bias: Tensor = None, group: int = 1, kernel_shape: Any = None, **window: Any
) -> Any:
    require(kernel_shape is None or tuple(kernel_shape) == weight.shape[2:])
    return composites.convolution(x, weight, bias, *_sliding(x, weight.shape[2:], **window), group)


def _max_pool(x: Tensor, kernel_shape: Any, ceil_mode: int = 0, storage_order: int = 0, **window: Any) -> Tensor:
    return ops.max_pool(x, tuple(kernel_shape), *_sliding(x, kernel_shape, **window), bool(ceil_mode))


def _average_pool(x: Tensor, kernel_shape: Any, ceil_mode: int = 0, count_include_pad: int = 0, **window: Any) -> Any:
    stride, padding, dilation = _sliding(x, kernel_shape, **window)
    require(set(dilation) == {1})
    return ops.avg_pool(x, tuple(kernel_shape), stride, padding, bool(ceil_mode), bool(count_include_pad))


def _batch_norm(
    x: Tensor,
    *statistics: Tensor,
    outputs: int,
    epsilon: float = 1e-5,
    momentum: float = 0,
    training_mode: int = 0,
    spatial: int = 1,
) -> Tensor:
    require(spatial and not training_mode and outputs == 1)  # Before opset 14, more outputs meant training.
    return composites.batch_norm(x, *statistics, epsilon)  # type: ignore[call-arg]


def _over_last_axes(operator: Operator) -> Rule:
    def rule(x: Tensor, *parameters: Tensor, axis: int = -1, epsilon: float = 1e-5, stash_type: int = _FLOAT) -> Any:
        shape = parameters[0].shape
        require(stash_type == _FLOAT and len(shape) == len(x.shape[axis:]))
        return operator(x, *parameters, eps=epsilon, normalized_shape=None if len(shape) == 1 else shape)

    return rule


def _layer_norm(
    x: Tensor, *parameters: Tensor, outputs: int, axis: int = -1, epsilon: float = 1e-5, **rest: Any
) -> Any:
    """The mean and the inverse deviation come after the result."""
    result = _over_last_axes(ops.layer_norm)(x, *parameters, axis=axis, epsilon=epsilon, **rest)
    if outputs == 1:
        return result
    axes, wide = tuple(range(axis % x.ndim, x.ndim)), cast(x, "float32")
    mean = ops.mean(wide, axes, True)
    return result, mean, ops.rsqrt(ops.add(ops.mean(ops.square(ops.subtract(wide, mean)), axes, True), epsilon))


def _group_norm(
    x: Tensor, *parameters: Tensor, num_groups: int, epsilon: float = 1e-5, stash_type: int = _FLOAT
) -> Any:
    require(stash_type == _FLOAT)
    return ops.group_norm(x, *parameters, num_groups=num_groups, eps=epsilon)


def _attention(
    query: Tensor, key: Tensor, value: Tensor, mask: Tensor = None, is_causal: int = 0, scale: float | None = None
) -> Tensor:
    """A mask that is shorter than the keys is padded in ONNX, and broadcast in the catalogue."""
    require(query.ndim == 4 and (mask is None or mask.shape[-1] == key.shape[-2] is not None))
    return ops.scaled_dot_product_attention(query, key, value, mask, bool(is_causal), scale, True)


_SINCE_6 = "Abs Ceil Exp Floor Log Reciprocal Relu Sigmoid Sqrt Tanh"
_SINCE_THE_FIRST = "Cos Cosh Erf Expm1 IsNaN Log1p Mish Round Sign Sin Sinh Softplus Softsign Tan Where"
_ROWS: list[tuple[str, int, Rule]] = [  # The operator, the first opset that the rule is for, and the rule.
    *((name, 6, getattr(ops, name.lower())) for name in _SINCE_6.split()),
    *((name, 1, getattr(ops, name.lower())) for name in _SINCE_THE_FIRST.split()),
    *((f"A{name}", 7, getattr(ops, f"arc{name}")) for name in ("sin", "cos", "tan")),
    *((name, 7, getattr(ops, f"logical_{name.lower()}")) for name in ("And", "Or", "Xor")),
    *((f"Bitwise{name}", 18, getattr(ops, f"bitwise_{name.lower()}")) for name in ("And", "Or", "Xor", "Not")),
    *((name, 7, getattr(ops, name.lower())) for name in ("Add", "Equal", "Greater", "Less")),
    ("Not", 1, ops.logical_not),
    ("Neg", 6, ops.negative),
    ("Sub", 7, ops.subtract),
    ("Mul", 7, ops.multiply),
    ("Div", 7, _divide),
    ("Pow", 7, _floats(_power)),
    ("GreaterOrEqual", 12, ops.greater_equal),
    ("LessOrEqual", 12, ops.less_equal),
    ("Max", 6, _folding(ops.maximum)),
    ("Min", 6, _folding(ops.minimum)),
    ("Sum", 6, _folding(ops.add)),
    ("Mean", 6, lambda *inputs: ops.divide(functools.reduce(ops.add, inputs), len(inputs))),
    ("Clip", 6, _clip),
    ("Cast", 6, _cast),
    ("CastLike", 15, lambda x, like, saturate=1, round_mode="up": cast(x, like.dtype)),
    ("Identity", 1, lambda x: x),
    ("Dropout", 7, _dropout),
    # Activations
    ("LeakyRelu", 6, lambda x, alpha=0.01: ops.leaky_relu(x, alpha)),
    ("Elu", 6, ops.elu),
    ("Selu", 6, lambda x, alpha=1.67326319217681884, gamma=1.05070102214813232: ops.selu(x, alpha, gamma)),
    ("HardSigmoid", 6, lambda x, alpha=0.2, beta=0.5: ops.hard_sigmoid(x, alpha, beta)),
    ("HardSwish", 14, composites.hard_swish),
    ("Swish", 24, lambda x, alpha=1: ops.silu(x) if alpha == 1 else ops.multiply(x, ops.sigmoid(scaled(x, alpha)))),
    ("Gelu", 20, ops.gelu),
    ("PRelu", 7, ops.prelu),
    ("Softmax", 1, _flattened(ops.softmax)),
    ("Softmax", 13, ops.softmax),
    ("LogSoftmax", 1, _flattened(ops.log_softmax)),
    ("LogSoftmax", 13, ops.log_softmax),
    # Reductions
    *(
        (f"Reduce{name}", 1, _reduction(getattr(ops, name.lower())))
        for name in ("Sum", "Mean", "Max", "Min", "LogSumExp")
    ),
    ("ArgMax", 1, _position(ops.argmax)),
    ("ArgMin", 1, _position(ops.argmin)),
    ("CumSum", 11, _cumsum),
    ("TopK", 1, _top_k),
    # Moves
    ("Shape", 1, _shape),
    ("Size", 1, lambda x: np.array(x.value.type.size, np.int64)),
    ("ConstantOfShape", 9, _filled),
    ("Range", 11, _range),
    ("Reshape", 5, _reshape),
    ("Flatten", 1, _flatten),
    ("Squeeze", 1, _squeeze),
    ("Unsqueeze", 1, lambda x, axes: ops.expand_dims(x, ints(axes))),
    ("Transpose", 1, lambda x, perm=None: ops.transpose(x, None if perm is None else tuple(perm))),
    ("Expand", 8, _expand),
    ("Tile", 6, lambda x, repeats: ops.tile(x, ints(repeats))),
    ("Concat", 4, lambda *inputs, axis: ops.concatenate(list(inputs), axis)),
    ("Split", 2, _split),
    ("Slice", 1, _slice),
    ("Gather", 1, _indexing(ops.gather)),
    ("GatherElements", 11, _indexing(ops.take_along_axis)),
    ("Pad", 2, _pad),
    ("Trilu", 14, lambda x, k=None, upper=1: composites.triangle(x, 0 if k is None else number(k), bool(upper))),
    # Layers
    ("MatMul", 1, ops.matmul),
    ("Gemm", 7, _floats(_gemm)),
    ("Conv", 1, _conv),
    ("MaxPool", 1, _max_pool),
    ("AveragePool", 1, _average_pool),
    ("GlobalAveragePool", 1, lambda x: ops.mean(x, tuple(range(2, x.ndim)), True)),
    ("GlobalMaxPool", 1, lambda x: ops.max(x, tuple(range(2, x.ndim)), True)),
    ("BatchNormalization", 7, _batch_norm),
    ("LayerNormalization", 17, _layer_norm),
    ("RMSNormalization", 23, _over_last_axes(ops.rms_norm)),
    ("GroupNormalization", 21, _group_norm),
    ("InstanceNormalization", 6, lambda x, *rest, **attrs: _group_norm(x, *rest, num_groups=x.shape[1], **attrs)),
    ("Attention", 23, _attention),
]
RULES: dict[str, dict[int, Rule]] = {}
for _name, _since, _rule in _ROWS:
    RULES.setdefault(_name, {})[_since] = _rule


def rule_for(op_type: str, version: int) -> Rule | None:
    """`version` is the opset in which the operator last changed."""
    rules = [rule for since, rule in RULES.get(op_type, {}).items() if since <= version <= NEWEST]
    return rules[-1] if rules else None
