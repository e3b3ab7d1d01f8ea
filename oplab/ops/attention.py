"""Scaled dot-product attention."""

from __future__ import annotations

from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.errors import InputError
from oplab.inputs import booleans, choice, floats, optional
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.composing import gradient_through, widened
from oplab.ops.elementwise import unbroadcast
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    broadcast,
    flag,
    real,
    require_broadcasts,
    require_float,
    require_kind,
    require_rank,
    require_same_dtype,
    require_shape,
)
from oplab.ops.softmaxes import softmax_backward
from oplab.types import Shape, TensorType, is_float

__all__ = ["scaled_dot_product_attention"]

_MASK = optional(booleans("queries keys"))
_LENGTHS = {"queries": range(1, 261), "keys": range(1, 261)}
_IS_CAUSAL = choice(False, True)


@op(floats("n queries keys", dtype=FLOATS), _MASK, attrs={"is_causal": _IS_CAUSAL}, sizes={**_LENGTHS, "n": range(4)})
def masked_softmax(scores: Array, mask: Array | None = None, is_causal: bool = False) -> Array:
    """The weights of attention: softmax over the keys that a query may see, or zeros if it may see none."""
    if mask is not None:
        scores = np.where(mask, scores, -np.inf) if mask.dtype == bool else scores + mask
    if is_causal:
        scores = np.where(np.tri(*scores.shape[-2:], dtype=np.bool_), scores, -np.inf)
    top = scores.max(-1, keepdims=True, initial=-np.inf)
    powers = np.exp(scores - np.where(top == -np.inf, 0, top))
    return powers / np.maximum(powers.sum(-1, keepdims=True), 1)


def _require_mask(name: str, mask: TensorType | None, scores: TensorType) -> None:
    if mask is not None:
        require_kind(name, mask, "boolean", "float")
        require_same_dtype(**{"the scores": scores, name: mask if is_float(mask.dtype) else None})
        require_broadcasts(name, mask.shape, scores.shape)


@masked_softmax.shape
def _(scores: TensorType, mask: TensorType | None, is_causal: Any) -> TensorType:
    require_float("scores", scores)
    require_rank("scores", scores, 2, or_more=True)
    _require_mask("mask", mask, scores)
    flag("is_causal", is_causal)
    return scores


@masked_softmax.kernel("cpu")
def _(scores: Array, mask: Array | None, out: Array, is_causal: bool) -> None:
    cpu.attention.masked_softmax(scores, mask, out, is_causal)


@masked_softmax.gradient
def _(grad: Tensor, weights: Tensor, inputs: tuple[Tensor, Tensor]) -> Gradients:
    by_scores = softmax_backward(grad, weights)
    return by_scores, None if inputs[1] is None else unbroadcast(by_scores, inputs[1])


def _heads(dims: str) -> Any:
    return floats(dims, dtype=FLOATS, low=-10, high=10)


def _shared_heads(query: Tensor, x: Tensor, enable_gqa: bool) -> Array | None:
    """The head of the keys or values for each head of the queries, unless they match or broadcast as they are."""
    if not enable_gqa or x.shape[-3] in (1, query.shape[-3]):
        return None
    return np.repeat(np.arange(x.shape[-3]), query.shape[-3] // x.shape[-3])


def _for_each_head(take: Any, query: Tensor, x: Tensor, enable_gqa: bool) -> Tensor:
    heads = _shared_heads(query, x, enable_gqa)
    return x if heads is None else take(x, heads, -3)


def _scale(query: Tensor, scale: float | None) -> Tensor:
    if scale is not None:
        return float(scale)
    if (size := query.shape[-1]) is not None:
        return max(size, 1) ** -0.5
    size = ops.sum(ops.ones_like(ops.arange_like(query, -1)))
    return ops.rsqrt(ops.cast(ops.maximum(size, 1), str(query.dtype)))


_OPERANDS = _heads("batch heads queries d"), _heads("batch kv_heads keys d"), _heads("batch kv_heads keys d"), _MASK
_ATTRS = {"is_causal": _IS_CAUSAL, "scale": choice(None, None, 0.5), "enable_gqa": choice(False, True)}
_SIZES = {
    **_LENGTHS,
    "batch": range(3),
    "heads": range(1, 7),
    "kv_heads": lambda heads, enable_gqa: heads if not enable_gqa else 2 if heads in (4, 6) else max(heads // 4, 1),
    "d": range(1, 131),
}


@op(*_OPERANDS, attrs=_ATTRS, sizes=_SIZES)
def scaled_dot_product_attention(
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> Array:
    """`softmax(query @ key.T * scale + attn_mask) @ value`, on arrays of `[..., heads, positions, d]`, as in PyTorch.

    `scale` defaults to `1 / sqrt(d)`. A boolean mask is true where a query may look; a float mask is added. With
    `is_causal`, query `i` sees keys 0 to `i`, even if there are more keys than queries (FlashAttention aligns the ends
    instead); a mask may be given too. A query that sees no key gives zeros. With `enable_gqa`, consecutive heads of
    `query` share a head of `key` and `value`. There is no dropout.

    >>> zeros = np.zeros((3, 8), "float32")
    >>> ops.scaled_dot_product_attention(zeros, zeros, np.float32([[3], [9], [0]]), is_causal=True).ravel()
    array([3., 6., 4.], dtype=float32)
    """
    key, value = (_for_each_head(np.take, query, each, enable_gqa) for each in (key, value))
    scores = (query * _scale(query, scale)) @ key.swapaxes(-1, -2)
    return (masked_softmax.definition(scores, attn_mask, is_causal) @ value).astype(query.dtype, copy=False)


def _batch(name: str, x: TensorType, query: TensorType, enable_gqa: bool) -> Shape:
    require_rank(name, x, 2 + enable_gqa, or_more=True)
    if not enable_gqa or x.shape[-3] == 1:
        return x.shape[:-2]
    heads, own = query.shape[-3], x.shape[-3]
    if heads is None or own is None or (heads != own and (not own or heads % own)):
        raise InputError(f"query is {query} and {name} {x}; enable_gqa needs a known multiple of its heads in query")
    return (*x.shape[:-3], heads)


@scaled_dot_product_attention.shape
def _attended(
    query: TensorType, key: TensorType, value: TensorType, attn_mask: TensorType | None, **attrs: Any
) -> TensorType:
    require_float("query", query)
    require_same_dtype(query=query, key=key, value=value)
    flag("is_causal", attrs["is_causal"])
    if attrs["scale"] is not None:
        real("scale", attrs["scale"])
    operands, enable_gqa = {"query": query, "key": key, "value": value}, flag("enable_gqa", attrs["enable_gqa"])
    batches = {f"the batch and heads of {name}": _batch(name, x, query, enable_gqa) for name, x in operands.items()}
    require_shape("key", key, (*key.shape[:-1], query.shape[-1]), "with the head size of query")
    require_shape("value", value, (*value.shape[:-2], key.shape[-2], value.shape[-1]), "with a row for each key")
    batch, scored = broadcast(**batches), broadcast(**dict(list(batches.items())[:2]))
    _require_mask("attn_mask", attn_mask, TensorType(query.dtype, (*scored, query.shape[-2], key.shape[-2])))
    return TensorType(query.dtype, (*batch, query.shape[-2], value.shape[-1]))


@scaled_dot_product_attention.kernel("cpu")
def _(query: Array, key: Array, value: Array, attn_mask: Array | None, out: Array, **attrs: Any) -> None:
    key, value = (_for_each_head(np.take, query, each, attrs["enable_gqa"]) for each in (key, value))
    cpu.attention.attention(query, key, value, attn_mask, out, attrs["is_causal"], _scale(query, attrs["scale"]))


def _swapped(x: Tensor) -> Tensor:
    return ops.transpose(x, (*range(x.ndim - 2), -1, -2))


@scaled_dot_product_attention.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
    return (*attention_backward(grad, *inputs, **attrs), None)[:4]


def _summed_to(x: Array, shape: tuple[int, ...]) -> Array:
    """The transpose of repeating the entries of each axis, as broadcasting and shared heads do."""
    padded = (1,) * (x.ndim - len(shape)) + shape
    pairs = [each for own, size in zip(padded, x.shape, strict=True) for each in (own, size // max(own, 1))]
    return x.reshape(pairs).sum(tuple(range(1, len(pairs), 2))).reshape(shape)


@op(_OPERANDS[0], *_OPERANDS, attrs=_ATTRS, sizes=_SIZES)
def attention_backward(
    grad: Array,
    query: Array,
    key: Array,
    value: Array,
    attn_mask: Array | None = None,
    is_causal: bool = False,
    scale: float | None = None,
    enable_gqa: bool = False,
) -> tuple[Array, ...]:
    """The gradients of the query, the key and the value of `scaled_dot_product_attention`, and of a float mask."""
    keys, values = (_for_each_head(np.take, query, each, enable_gqa) for each in (key, value))
    scaled = query * (factor := _scale(query, scale))
    weights = masked_softmax.definition(scaled @ keys.swapaxes(-1, -2), attn_mask, is_causal)
    by_scores = softmax_backward.definition(grad @ values.swapaxes(-1, -2), weights)
    found = by_scores @ keys * factor, by_scores.swapaxes(-1, -2) @ scaled, weights.swapaxes(-1, -2) @ grad, by_scores
    floats_ = [x for x in (query, key, value, attn_mask) if x is not None and is_float(x.dtype)]
    return tuple(_summed_to(each, x.shape).astype(x.dtype) for each, x in zip(found, floats_, strict=False))


@attention_backward.shape
def _(grad: TensorType, *inputs: Any, **attrs: Any) -> tuple[TensorType, ...]:
    require_shape("grad", grad, _attended(*inputs, **attrs).shape, "as the output of attention is")
    require_same_dtype(query=inputs[0], grad=grad)
    return tuple(x for x in inputs if x is not None and is_float(x.dtype))


def _by_products(grad: Tensor, *inputs: Tensor, is_causal: bool, scale: float | None, enable_gqa: bool) -> Gradients:
    """`attention_backward`, from operators that build the scores."""
    grad, query, key, value, mask = map(widened, (grad, *inputs))
    key, value = (_for_each_head(ops.gather, query, each, enable_gqa) for each in (key, value))
    scaled = ops.multiply(query, factor := _scale(query, scale))
    weights = masked_softmax(ops.matmul(scaled, _swapped(key)), mask, is_causal)
    by_scores = softmax_backward(unbroadcast(ops.matmul(grad, _swapped(value)), weights), weights)

    def of_shared(gradient: Tensor, x: Tensor) -> Tensor:
        if _shared_heads(query, x, enable_gqa) is not None:
            gradient = ops.sum(ops.unflatten(gradient, -3, (x.shape[-3], -1)), -3)
        return unbroadcast(gradient, x)

    gradients = (
        unbroadcast(ops.multiply(ops.matmul(by_scores, key), factor), inputs[0]),
        of_shared(_swapped(ops.matmul(_swapped(scaled), by_scores)), inputs[1]),
        of_shared(_swapped(ops.matmul(_swapped(grad), weights)), inputs[2]),
        None if mask is None else unbroadcast(by_scores, inputs[3]),
    )
    return tuple(each for each in gradients if each is not None)


@attention_backward.kernel("cpu")
def _(grad: Array, query: Array, key: Array, value: Array, attn_mask: Array | None, **attrs: Any) -> Gradients:
    return _by_products(grad, query, key, value, attn_mask, **attrs)


attention_backward.gradient(gradient_through(_by_products, "float32"))
