"""ATen's operators in the catalogue's terms.

A rule gets every argument of the operator's schema, in order, and the result's type if it names `out`.
"""

from __future__ import annotations

import math
from itertools import accumulate
from typing import Any

import numpy as np

from oplab import ops
from oplab.importers import composites
from oplab.importers.building import Rule, ints, require
from oplab.importers.composites import cast, scaled
from oplab.operators import Operator
from oplab.ops.rules import Tensor
from oplab.runtime.tracer import Tracer
from oplab.types import TensorType, is_float

_SOFTPLUS_THRESHOLD = 20
"""From here on PyTorch gives `x` itself, which only float64 can tell from the true value."""


def _floating(operator: Rule) -> Rule:
    """PyTorch computes these in a float, whatever it is given."""
    return lambda x, *settings, out: operator(cast(x, out.dtype), *settings)


def _promoted(operands: tuple[Any, ...], dtype: np.dtype) -> list[Any]:
    return [cast(each, dtype) if isinstance(each, Tracer) else np.asarray(each, dtype) for each in operands]


def _arithmetic(operator: Operator, reflected: bool = False) -> Rule:
    """Operands become the result's dtype, but a number stays in float32 if 16 bits would round it."""

    def rule(x: Any, y: Any, alpha: Any = 1, *, out: TensorType) -> Tensor:
        x, y = (y, x) if reflected else (x, y)
        numbers = [each for each in (x, y) if not isinstance(each, Tracer) or not each.ndim]
        is_narrow = is_float(out.dtype) and out.dtype.itemsize == 2
        with np.errstate(over="ignore"):
            rounds = is_narrow and (alpha != 1 or not all(_is_exact(each, out.dtype) for each in numbers))
            x, y = _promoted((x, y), np.dtype("float32") if rounds else out.dtype)
        y = y if alpha == 1 else ops.multiply(y, alpha) if isinstance(y, Tracer) else y * np.asarray(alpha, y.dtype)
        return cast(operator(x, y), out.dtype)

    return rule


def _is_exact(operand: Any, dtype: np.dtype) -> bool:
    return operand.dtype == dtype if isinstance(operand, Tracer) else float(np.asarray(operand, dtype)) == operand


def _comparison(operator: Operator) -> Rule:
    def rule(x: Tensor, y: Any) -> Tensor:
        require(x.dtype == y.dtype if isinstance(y, Tracer) else is_float(x.dtype) or type(y) is not float)
        return operator(x, y)

    return rule


def _power(x: Any, y: Any, *, out: TensorType) -> Tensor:
    require(is_float(out.dtype))  # PyTorch has a result for a negative power of an integer.
    return _arithmetic(ops.power)(x, y, out=out)


def _where(condition: Tensor, x: Any, y: Any, *, out: TensorType) -> Tensor:
    return ops.where(condition, *_promoted((x, y), out.dtype))


def _reduction(operator: Operator) -> Rule:
    """No axes means all of them."""

    def rule(x: Tensor, dim: Any = None, keepdim: bool = False, dtype: Any = None, *, out: TensorType) -> Tensor:
        return operator(
            x if dtype is None else cast(x, out.dtype), ints(dim) or None if dim is not None else None, keepdim
        )

    return rule


def _of_all(operator: Operator) -> Rule:
    return lambda x, dtype, *, out: operator(cast(x, out.dtype))


def _along(operator: Operator) -> Rule:
    return lambda x, dim, _, *, out: operator(cast(x, out.dtype), dim)


def _reshape(x: Tensor, *_: Any, out: TensorType) -> Tensor:
    """For all that only regroups the axes."""
    return x if x.shape == out.shape and None not in out.shape else ops.reshape(x, tuple(_sizes(out)))


def _sizes(out: TensorType) -> list[int]:
    return [-1 if size is None else size for size in out.shape]


def _expand(x: Tensor, *_: Any, out: TensorType) -> Tensor:
    return x if x.shape == out.shape and None not in out.shape else ops.broadcast_to(x, out.shape)


def _convert(x: Tensor, *_: Any, out: TensorType) -> Tensor:
    """Devices, layouts and copies mean nothing in a graph."""
    return cast(x, out.dtype)


def _transpose(x: Tensor, first: int = 0, second: int = -1) -> Tensor:
    axes = list(range(x.ndim))
    axes[first], axes[second] = axes[second], axes[first]
    return ops.transpose(x, tuple(axes))


def _select(x: Tensor, dim: int, index: int) -> Tensor:
    return x[(*[slice(None)] * (dim % x.ndim), index)]


def _split(x: Tensor, sizes: Any, dim: int) -> Any:
    cuts = accumulate(sizes[:-1]) if isinstance(sizes, list) else range(sizes, x.shape[dim], sizes)
    return ops.split(x, tuple(cuts), dim)


def _joining(operator: Operator) -> Rule:
    return lambda tensors, dim, *, out: operator([cast(each, out.dtype) for each in tensors], dim)


def _pad(x: Tensor, pad: list[int], mode: str, value: Any) -> Tensor:
    pairs = [(0, 0)] * (x.ndim - len(pad) // 2) + list(zip(pad[::2], pad[1::2], strict=True))[::-1]
    return ops.pad(x, tuple(pairs), {"replicate": "edge", "circular": "wrap"}.get(mode, mode), value or 0)


def _embedding(weight: Tensor, indices: Tensor, padding_idx: int, scale_by_frequency: bool, sparse: bool) -> Tensor:
    require(padding_idx == -1 and not scale_by_frequency)  # Both change the gradient.
    return ops.gather(weight, indices)


def _dropout(x: Tensor, p: float, train: bool) -> Tensor:
    require(not train or p == 0)
    return x


def _softplus(x: Tensor, beta: float, threshold: float) -> Tensor:
    require(beta == 1 and threshold >= _SOFTPLUS_THRESHOLD and x.dtype != "float64")
    return ops.softplus(x)


def _elu(x: Tensor, alpha: float, scale: float, input_scale: float) -> Tensor:
    require(input_scale == 1)
    return ops.elu(x, alpha) if scale == 1 else ops.selu(x, alpha, scale)


def _addmm(bias: Tensor, a: Tensor, b: Tensor, beta: float, alpha: float) -> Tensor:
    require(beta != 0)  # Then a NaN in the bias is ignored.
    return ops.add(scaled(ops.matmul(a, b), alpha), scaled(bias, beta))


def _convolution(x: Tensor, weight: Tensor, bias: Tensor, stride: Any, padding: Any, dilation: Any, groups: int) -> Any:
    if isinstance(padding, str):
        spacings = dilation * (len(weight.shape[2:]) // len(dilation))
        totals = [
            (taps - 1) * each * (padding == "same") for taps, each in zip(weight.shape[2:], spacings, strict=True)
        ]
        padding = [(total // 2, total - total // 2) for total in totals]
    return composites.convolution(x, weight, bias, stride, padding, dilation, groups)


def _pooling(axes: int) -> dict[str, Rule]:
    """An input with no batch axis would be taken for one with fewer spatial axes."""

    def maximum(x: Tensor, size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> Tensor:
        require(x.ndim == axes + 2)
        return ops.max_pool(x, ints(size), ints(stride) or None, ints(padding), ints(dilation), ceil_mode)

    def average(x: Tensor, size: Any, stride: Any, padding: Any, ceil: bool, counts: bool, divisor: Any = None) -> Any:
        require(x.ndim == axes + 2 and divisor is None)
        return ops.avg_pool(x, ints(size), ints(stride) or None, ints(padding), ceil, counts)

    def adaptive(x: Tensor, sizes: Any) -> Tensor:
        if math.prod(sizes) == 1:
            return ops.mean(x, tuple(range(-axes, 0)), True)
        pairs = list(zip(x.shape[2:], sizes, strict=True))
        require(len(pairs) == axes and not any(size % count for size, count in pairs))
        return ops.avg_pool(x, tuple(size // count for size, count in pairs))

    return {f"max_pool{axes}d": maximum, f"avg_pool{axes}d": average, f"adaptive_avg_pool{axes}d": adaptive}


def _batch_norm(x: Tensor, *arguments: Any) -> Tensor:
    *statistics, training, _momentum, eps, _cudnn = arguments
    require(not training)
    return composites.batch_norm(x, *statistics, eps)  # type: ignore[call-arg]


def _rms_norm(x: Tensor, shape: Any, weight: Tensor, eps: float | None) -> Tensor:
    require(eps is not None or x.dtype.itemsize > 2)  # Which epsilon 16 bits get has changed between releases.
    return ops.rms_norm(x, weight, float(np.finfo(x.dtype).eps) if eps is None else eps, ints(shape))


def _attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor, dropout: float, *settings: Any) -> Tensor:
    require(dropout == 0)
    return ops.scaled_dot_product_attention(query, key, value, mask, *settings)


def _cross_entropy(x: Tensor, target: Tensor, weight: Tensor, reduction: int, ignored: int, smoothing: float) -> Tensor:
    return ops.cross_entropy(x, target, weight, ignored, ("none", "mean", "sum")[reduction], smoothing)


_FLOATING = (
    "exp expm1 log log1p sqrt rsqrt reciprocal sin cos tan sinh cosh tanh erf "
    "sigmoid silu mish gelu leaky_relu threshold"
)
_AS_THEY_ARE = "abs floor ceil round relu square isnan isfinite bitwise_not logical_not logical_and logical_or matmul"
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}
_ARITHMETIC = {"add": ops.add, "sub": ops.subtract, "mul": ops.multiply, "div": ops.divide}
_BITWISE = {"and": ops.bitwise_and, "or": ops.bitwise_or, "xor": ops.bitwise_xor}
_ROWS: dict[str, Rule] = {
    **{name: _floating(getattr(ops, name)) for name in _FLOATING.split()},
    **{name: getattr(ops, name) for name in _AS_THEY_ARE.split()},
    **{f"a{name}": _floating(getattr(ops, f"arc{name}")) for name in ("sin", "cos", "tan")},
    **{f"{name}.Tensor {name}.Scalar": _comparison(getattr(ops, ours)) for name, ours in _COMPARISONS.items()},
    **{f"{name}.Tensor {name}.Scalar": _arithmetic(ours) for name, ours in _ARITHMETIC.items()},
    **{f"bitwise_{name}.Tensor __{name}__.Tensor": _arithmetic(ours) for name, ours in _BITWISE.items()},
    "neg": ops.negative,
    "rsub.Scalar rsub.Tensor": _arithmetic(ops.subtract, reflected=True),
    "maximum max.other": _arithmetic(ops.maximum),
    "minimum min.other": _arithmetic(ops.minimum),
    "pow.Tensor_Scalar pow.Tensor_Tensor pow.Scalar": _power,
    "where.self where.ScalarSelf where.ScalarOther": _where,
    "masked_fill.Scalar masked_fill.Tensor": lambda x, mask, value, *, out: _where(mask, value, x, out=out),
    "clamp clip hardtanh clamp_min": _floating(ops.clip),
    "clamp_max": _floating(lambda x, high: ops.clip(x, None, high)),
    "relu6": lambda x: ops.clip(x, 0, 6),
    "hardsigmoid": ops.hard_sigmoid,
    "hardswish": composites.hard_swish,
    "elu": _elu,
    "selu": ops.selu,
    "softplus": _softplus,
    "prelu": lambda x, weight: ops.prelu(x, composites.per_channel(weight, x)),
    # Reductions
    "sum": _of_all(ops.sum),
    "mean": _of_all(ops.mean),
    "sum.dim_IntList": _reduction(ops.sum),
    "mean.dim": _reduction(ops.mean),
    "max amax": _reduction(ops.max),
    "min amin": _reduction(ops.min),
    "logsumexp": _reduction(ops.logsumexp),
    "argmax": ops.argmax,
    "argmin": ops.argmin,
    "cumsum": _along(ops.cumsum),
    "softmax.int _softmax": _along(ops.softmax),
    "log_softmax.int _log_softmax": _along(ops.log_softmax),
    # Moves
    "view reshape _unsafe_view flatten.using_ints unflatten.int squeeze squeeze.dim squeeze.dims": _reshape,
    "unsqueeze": ops.expand_dims,
    "expand expand_as broadcast_to": _expand,
    "clone contiguous alias lift_fresh_copy _to_copy to.dtype to.device to.dtype_layout type_as": _convert,
    "copy fill.Tensor": lambda x, source, *_, out: ops.broadcast_like(cast(source, out.dtype), x),
    "detach": ops.stop_gradient,
    "transpose.int t": _transpose,
    "mT": lambda x: _transpose(x, -2, -1),
    "numpy_T": ops.transpose,
    "permute": lambda x, dims: ops.transpose(x, ints(dims)),
    "flip": lambda x, dims: ops.flip(x, ints(dims)),
    "repeat": lambda x, counts: ops.tile(x, ints(counts)),
    "slice.Tensor": lambda x, dim, start, stop, step: ops.slice(
        x, start, None if stop == 2**63 - 1 else stop, step, dim
    ),
    "select.int": _select,
    "split.Tensor split_with_sizes": _split,
    "chunk": lambda x, count, dim: _split(x, -(-x.shape[dim] // count), dim),
    "unbind.int": lambda x, dim: [ops.squeeze(each, dim) for each in ops.split(x, x.shape[dim], dim)],
    "cat": _joining(ops.concatenate),
    "stack": _joining(ops.stack),
    "pad": _pad,
    "constant_pad_nd": lambda x, pad, value: _pad(x, pad, "constant", value),
    "tril": lambda x, diagonal: composites.triangle(x, diagonal, upper=False),
    "triu": lambda x, diagonal: composites.triangle(x, diagonal, upper=True),
    "embedding": _embedding,
    "index_select": lambda x, dim, indices: ops.gather(x, indices, dim),
    "gather": lambda x, dim, indices, sparse_grad: ops.take_along_axis(x, indices, dim),
    "zeros_like": lambda x, *_, out: cast(ops.zeros_like(x), out.dtype),
    "ones_like": lambda x, *_, out: cast(ops.ones_like(x), out.dtype),
    # Layers
    "linear": ops.linear,
    "mm bmm": ops.matmul,
    "addmm": _addmm,
    "conv1d conv2d conv1d.padding conv2d.padding": _convolution,
    **{name: rule for axes in (1, 2, 3) for name, rule in _pooling(axes).items()},
    "batch_norm": _batch_norm,
    "_native_batch_norm_legit_no_training": lambda x, *rest: _batch_norm(x, *rest[:4], False, *rest[4:], False),
    "layer_norm": lambda x, shape, weight, bias, eps, cudnn: ops.layer_norm(x, weight, bias, eps, ints(shape)),
    "rms_norm": _rms_norm,
    "group_norm": lambda x, groups, weight, bias, eps, cudnn: ops.group_norm(
        x, weight, bias, num_groups=groups, eps=eps
    ),
    "dropout feature_dropout": _dropout,
    "scaled_dot_product_attention": _attention,
    "cross_entropy_loss": _cross_entropy,
}
RULES = {
    f"aten.{name}{'' if '.' in name else '.default'}": rule for names, rule in _ROWS.items() for name in names.split()
}
"""By the name of an overload, such as `aten.add.Tensor`."""
