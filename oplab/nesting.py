"""Operands and results nest one level: an entry is a tensor, a list of tensors, or `None` for one left out."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any


def leaves(nested: Any) -> list[Any]:
    """The tensors of `nested`, in order."""
    if isinstance(nested, list | tuple):
        return [leaf for entry in nested for leaf in leaves(entry)]
    return [] if nested is None else [nested]


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """`nested`, with `function` applied to each of its tensors."""
    if isinstance(nested, list):
        return [map_leaves(function, entry) for entry in nested]
    if isinstance(nested, tuple):
        return tuple(map_leaves(function, entry) for entry in nested)
    return None if nested is None else function(nested)


def with_leaves(nested: Any, replacements: Iterable[Any]) -> Any:
    """`nested`, with its tensors replaced in order."""
    remaining = iter(replacements)
    return map_leaves(lambda _: next(remaining), nested)
