"""Attention within each of several sequences that lie end to end."""

from __future__ import annotations

from itertools import pairwise
from typing import Any

import numpy as np

from oplab.errors import InputError
from oplab.inputs import choice, cumulative_lengths, floats
from oplab.inputs.matching import require_cumulative
from oplab.operators import op
from oplab.operators.registry import ops
from oplab.ops.attention import scaled_dot_product_attention
from oplab.ops.rules import (
    FLOATS,
    Array,
    Gradients,
    Tensor,
    flag,
    real,
    require_float,
    require_kind,
    require_rank,
    require_same_dtype,
    require_shape,
)
from oplab.types import TensorType

__all__ = ["varlen_attention"]

_STARTS = cumulative_lengths("sequences+1", total="tokens", dtype=("int32", "int64"))
_SIZES = {"sequences": range(1, 6), "tokens": range(1, 261)}
_SHARED = floats("tokens kv_heads d", dtype=FLOATS, low=-10, high=10)


@op(
    floats("tokens kv_heads*group d", dtype=FLOATS, low=-10, high=10),
    _SHARED,
    _SHARED,
    _STARTS,
    attrs={"is_causal": choice(False, True), "scale": choice(None, None, 0.5)},
    sizes={**_SIZES, "kv_heads": range(1, 4), "group": range(1, 4), "d": range(1, 131)},
)
def varlen_attention(
    query: Array, key: Array, value: Array, cu_seqlens: Array, is_causal: bool = False, scale: float | None = None
) -> Array:
    """Self-attention on arrays of `[tokens, heads, d]`, in which sequence `i` is `cu_seqlens[i]:cu_seqlens[i + 1]`.

    No token sees another sequence. Consecutive heads of `query` share a head of `key` and `value`, if those have fewer.
    The gradient takes memory for all pairs of tokens.

    >>> zeros, value = np.zeros((3, 1, 8), "float32"), np.float32([3, 9, 1]).reshape(3, 1, 1)
    >>> ops.varlen_attention(zeros, zeros, value, np.int32([0, 2, 3])).ravel()
    array([6., 6., 1.], dtype=float32)
    """
    out = np.zeros_like(query, shape=(*query.shape[:2], value.shape[2]))
    _by_sequence(scaled_dot_product_attention.definition, (query, key, value), cu_seqlens, out, is_causal, scale)
    return out


def _by_sequence(attend: Any, operands: Any, starts: Array, out: Array, is_causal: bool, scale: float | None) -> None:
    for start, stop in pairwise(starts.tolist()):
        if start < stop:
            own = (each[start:stop].swapaxes(0, 1) for each in operands)
            out[start:stop] = attend(*own, None, is_causal=is_causal, scale=scale, enable_gqa=True).swapaxes(0, 1)


@varlen_attention.shape
def _(query: TensorType, key: TensorType, value: TensorType, cu_seqlens: TensorType, **attrs: Any) -> TensorType:
    require_float("query", query)
    require_same_dtype(query=query, key=key, value=value)
    for name, each in {"query": query, "key": key, "value": value}.items():
        require_rank(name, each, 3)
    _require_starts(cu_seqlens)
    require_shape("key", key, (query.shape[0], key.shape[1], query.shape[2]), "with the tokens and head size of query")
    require_shape("value", value, (*key.shape[:2], value.shape[2]), "with the tokens and heads of key")
    heads, shared = query.shape[1], key.shape[1]
    if heads is None or not shared or heads % shared:
        raise InputError(f"query is {query} and key {key}; give query a known multiple of the heads of key")
    flag("is_causal", attrs["is_causal"])
    if attrs["scale"] is not None:
        real("scale", attrs["scale"])
    return TensorType(query.dtype, (*query.shape[:2], value.shape[2]))


def _require_starts(cu_seqlens: TensorType) -> None:
    require_kind("cu_seqlens", cu_seqlens, "integer")
    require_rank("cu_seqlens", cu_seqlens, 1)


varlen_attention.validate(
    lambda query, key, value, cu_seqlens: require_cumulative("cu_seqlens", cu_seqlens, len(query))
)


@varlen_attention.kernel("cpu")
def _(query: Array, key: Array, value: Array, cu_seqlens: Array, out: Array, is_causal: bool, scale: Any) -> None:
    _by_sequence(scaled_dot_product_attention, (query, key, value), cu_seqlens, out, is_causal, scale)


@varlen_attention.gradient
def _(grad: Tensor, out: Tensor, inputs: tuple[Tensor, ...], is_causal: bool, scale: float | None) -> Gradients:
    def swapped(x: Tensor) -> Tensor:
        return ops.transpose(x, (1, 0, 2))

    operands = (*map(swapped, inputs[:3]), same_sequence(inputs[3], inputs[0]))
    attrs = {"is_causal": is_causal, "scale": scale, "enable_gqa": True}
    rule = scaled_dot_product_attention.gradient_rule
    assert rule
    return (*map(swapped, rule((swapped(grad), None, operands), attrs)[:3]), None)


@op(_STARTS, floats("tokens d"), sizes=_SIZES)
def same_sequence(cu_seqlens: Array, like: Array) -> Array:
    """For each pair of rows of `like`, whether they belong to one sequence."""
    sequences = np.searchsorted(cu_seqlens, np.arange(len(like)), side="right")
    return sequences[:, None] == sequences


@same_sequence.shape
def _(cu_seqlens: TensorType, like: TensorType) -> TensorType:
    _require_starts(cu_seqlens)
    require_rank("like", like, 1, or_more=True)
    return TensorType("bool", (like.shape[0], like.shape[0]))


same_sequence.validate(lambda cu_seqlens, like: require_cumulative("cu_seqlens", cu_seqlens, len(like)))
