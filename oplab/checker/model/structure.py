"""Arrays whose elements depend on each other: masks, probabilities and cumulative lengths. `Role.order` names which."""

from __future__ import annotations

import numpy as np

from oplab.types import is_inexact

CAUSAL, PADDING, PROBABILITIES, CUMULATIVE = "causal", "padding", "probabilities", "cumulative"
AS_GIVEN, NEAR_GIVEN = "as given", "near given"
"""What variations do with a given array whose meaning is unknown, and with a module's parameter."""
MASKS = (CAUSAL, PADDING)
STRUCTURED = (*MASKS, PROBABILITIES, CUMULATIVE, AS_GIVEN)
"""No single element of these may be edited."""


def conformed(values: np.ndarray, order: str) -> np.ndarray:
    """The nearest array that has the structure, after it was drawn freely or cut."""
    if not values.size:
        return values
    if order == PROBABILITIES:
        weights = abs(values.astype(np.float64))
        weights[~weights.any(-1)] = 1
        return np.asarray(weights / weights.sum(-1, keepdims=True), values.dtype)
    if order == CAUSAL:
        return as_mask(np.broadcast_to(np.tri(*values.shape[-2:], dtype=np.bool_), values.shape), values.dtype)
    if order == PADDING:
        return as_mask(np.arange(values.shape[-1]) < np.maximum(mask_lengths(values), 1)[..., None], values.dtype)
    return values


def as_mask(is_kept: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """A float mask is added, so it holds 0 and -inf."""
    return np.array(np.where(is_kept, 0, -np.inf) if is_inexact(dtype) else is_kept, dtype)


def mask_lengths(mask: np.ndarray) -> np.ndarray:
    return np.asarray(np.count_nonzero(mask == 0 if is_inexact(mask.dtype) else mask, axis=-1))


def lengths_in(values: np.ndarray, order: str) -> np.ndarray:
    return np.diff(values) if order == CUMULATIVE else values


def from_lengths(lengths: np.ndarray, order: str) -> np.ndarray:
    return np.concatenate([[0], np.cumsum(lengths)]).astype(lengths.dtype) if order == CUMULATIVE else lengths
