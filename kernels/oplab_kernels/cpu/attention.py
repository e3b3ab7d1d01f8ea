"""Attention. BLAS does the two products, on blocks of scores that stay in the cache between them."""

from __future__ import annotations

import math
from collections.abc import Iterator

import numpy as np

from oplab_kernels.cpu.launch import loop, narrow, wide_output, widened
from oplab_kernels.cpu.rows import add_powers, row_maximum, spare_row, store_scaled
from oplab_kernels.scalars import ZERO

_QUERIES = 128
_SCORES = 1 << 18
_NOT_CAUSAL = -1


@loop
def _softmax_in_place(scores: np.ndarray, queries: int, first_query: int) -> None:
    """Each run of `queries` rows starts at `first_query`, which sees the keys up to its own position."""
    powers = spare_row(scores)
    for row in range(len(scores)):
        if first_query != _NOT_CAUSAL:
            for at in range(np.uint64(first_query + row % queries + 1), np.uint64(scores.shape[1])):
                scores[row, at] = -np.inf
        top = row_maximum(scores, row)
        total = add_powers(scores, row, ZERO if top == -np.inf else top, powers)
        store_scaled(scores, row, powers, 0.0 if total == 0 else 1 / total)


def _weigh(scores: np.ndarray, mask: np.ndarray | None, first_query: int) -> None:
    if mask is not None and mask.dtype == bool:
        np.copyto(scores, -np.inf, where=~mask)
    elif mask is not None:
        scores += mask
    _softmax_in_place(scores.reshape(-1, scores.shape[-1]), scores.shape[-2], first_query)


def masked_softmax(scores: np.ndarray, mask: np.ndarray | None, out: np.ndarray, is_causal: bool) -> None:
    if out.size:
        result = wide_output(out)
        with np.errstate(all="ignore"):
            result[...] = scores
            _weigh(result, mask, 0 if is_causal else _NOT_CAUSAL)
        narrow(result, out)


def attention(
    query: np.ndarray,
    key: np.ndarray,
    value: np.ndarray,
    mask: np.ndarray | None,
    out: np.ndarray,
    is_causal: bool,
    scale: float,
) -> None:
    """The leading axes broadcast. Causal blocks leave out the keys that none of their queries can see."""
    if not out.size or not key.shape[-2]:
        out.fill(0)
        return
    result, batch, queries, keys = wide_output(out), out.shape[:-2] or (1,), query.shape[-2], key.shape[-2]
    query, key, value = (np.broadcast_to(widened(each), batch + each.shape[-2:]) for each in (query, key, value))
    masks = None if mask is None else np.broadcast_to(mask, (*batch, queries, keys))
    results = result.reshape(batch + out.shape[-2:])
    height = min(queries, _QUERIES if is_causal else max(_QUERIES, _SCORES // keys))
    with np.errstate(all="ignore"):
        for heads in _blocks(batch, _SCORES // (height * keys)):
            for top in range(0, queries, height):
                rows, seen = np.s_[top : top + height], np.s_[: min(top + height, queries) if is_causal else keys]
                scaled = query[heads][..., rows, :] * result.dtype.type(scale)
                scores = np.matmul(scaled, key[heads][..., seen, :].swapaxes(-1, -2), order="C")
                _weigh(
                    scores, None if masks is None else masks[heads][..., rows, seen], top if is_causal else _NOT_CAUSAL
                )
                np.matmul(scores, value[heads][..., seen, :], results[heads][..., rows, :])
    narrow(result, out)


def _blocks(shape: tuple[int, ...], most: int) -> Iterator[tuple[int | slice, ...]]:
    """Indices that cut an array of this shape into parts of at most `most` elements, or else of one."""
    axis = next((axis for axis in range(len(shape)) if math.prod(shape[axis + 1 :]) <= most), len(shape) - 1)
    step = max(most // math.prod(shape[axis + 1 :]), 1)
    for leading in np.ndindex(shape[:axis]):
        for start in range(0, shape[axis], step):
            yield (*leading, slice(start, start + step))
