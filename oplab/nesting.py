"""Operands and results nest: an entry is a tensor, a list or tuple of entries, or `None` for one left out.

optree walks them. It is told to leave dicts whole, as no graph file or gradient can hold one, so that a dict is refused
like anything else that is not a tensor. A bare tensor, the usual case, is answered here, which saves microseconds.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from itertools import islice
from types import NoneType
from typing import Any

import optree

_SEQUENCES = (list, tuple)
_WALKED = frozenset({list, tuple, NoneType})


def leaves(nested: Any) -> list[Any]:
    """The tensors of `nested`, in order."""
    if isinstance(nested, _SEQUENCES):
        return _flatten(nested)[0]
    return [] if nested is None else [nested]


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """`nested`, with `function` applied to each of its tensors, in order."""
    if isinstance(nested, _SEQUENCES):
        found, structure = _flatten(nested)
        return structure.unflatten([function(leaf) for leaf in found])
    return None if nested is None else function(nested)


def with_leaves(nested: Any, replacements: Iterable[Any]) -> Any:
    """`nested`, with its tensors replaced in order. Only as many replacements are taken as it has tensors."""
    if isinstance(nested, _SEQUENCES):
        found, structure = _flatten(nested)
        return structure.unflatten(islice(replacements, len(found)))
    return None if nested is None else next(iter(replacements))


def _flatten(nested: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    """A subclass, such as a named tuple or `torch.Size`, counts as a plain list or tuple, and comes back as one."""
    found, structure = optree.tree_flatten(nested, _is_leaf)
    for leaf in found:
        if isinstance(leaf, _SEQUENCES):
            return _flatten(structure.unflatten(map(_plain, found)))
    return found, structure


def _is_leaf(entry: Any) -> bool:
    return type(entry) not in _WALKED


def _plain(entry: Any) -> Any:
    return list(entry) if isinstance(entry, list) else tuple(entry) if isinstance(entry, tuple) else entry
