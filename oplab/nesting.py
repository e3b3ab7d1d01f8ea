"""Operands and results nest: an entry is a tensor, a list or tuple of entries, or `None` for one left out.

optree walks them. It is told to leave dicts whole, as no graph file or gradient can hold one, so that a dict is refused
like anything else that is not a tensor. The checker, which takes them, makes each a `Record` first. The usual cases,
a bare tensor and a flat sequence, are answered here, which saves microseconds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable
from itertools import islice
from types import NoneType
from typing import Any

import optree


class Record(dict[Any, Any]):
    """The fields of a dict, a named tuple or a dataclass, in their order. `kind` makes the original from them."""

    def __init__(self, fields: Any = (), kind: Any = dict) -> None:
        super().__init__(fields)
        self.kind = kind

    def original(self) -> Any:
        return self.kind(self) if issubclass(self.kind, dict) else self.kind(**self)


def _taken_apart(record: Any) -> Any:
    return list(record.values()), (tuple(record), record.kind)


def _put_together(known: Any, values: Iterable[Any]) -> Record:
    return Record(zip(known[0], values, strict=True), known[1])


optree.register_pytree_node(Record, _taken_apart, _put_together, namespace=__name__)
_SEQUENCES = (list, tuple)
_NODES = (*_SEQUENCES, Record)
_WALKED = frozenset({*_NODES, NoneType})


def leaves(nested: Any) -> list[Any]:
    """The tensors of `nested`, in order."""
    if not isinstance(nested, _NODES):
        return [] if nested is None else [nested]
    return [each for each in nested if each is not None] if _is_flat(nested) else _flatten(nested)[0]


def map_leaves(function: Callable[[Any], Any], nested: Any) -> Any:
    """`nested`, with `function` applied to each of its tensors, in order."""
    if not isinstance(nested, _NODES):
        return None if nested is None else function(nested)
    if _is_flat(nested):
        return type(nested)([None if each is None else function(each) for each in nested])
    found, structure = _flatten(nested)
    return structure.unflatten([function(leaf) for leaf in found])


def with_leaves(nested: Any, replacements: Iterable[Any]) -> Any:
    """`nested`, with its tensors replaced in order. Only as many replacements are taken as it has tensors."""
    if isinstance(nested, _NODES):
        found, structure = _flatten(nested)
        return structure.unflatten(islice(replacements, len(found)))
    return None if nested is None else next(iter(replacements))


def with_records(nested: Any, is_tensor: Callable[[Any], bool]) -> Any:
    """`nested`, with a `Record` for each dict, named tuple or dataclass that holds a tensor."""
    if isinstance(nested, dict):
        fields, kind = nested, getattr(nested, "kind", dict)
    elif isinstance(nested, tuple) and hasattr(nested, "_fields"):
        fields, kind = dict(zip(nested._fields, nested, strict=True)), type(nested)
    elif dataclasses.is_dataclass(nested) and not isinstance(nested, type):
        fields = {each.name: getattr(nested, each.name) for each in dataclasses.fields(nested) if each.init}
        kind = type(nested)
    elif type(nested) in _SEQUENCES:
        return type(nested)(with_records(each, is_tensor) for each in nested)
    else:
        return nested
    record = Record({name: with_records(each, is_tensor) for name, each in fields.items()}, kind)
    return record if any(map(is_tensor, leaves(record))) else nested


def without_records(nested: Any) -> Any:
    if isinstance(nested, Record):
        return Record({name: without_records(each) for name, each in nested.items()}, nested.kind).original()
    return type(nested)(map(without_records, nested)) if type(nested) in _SEQUENCES else nested


def _is_flat(nested: Any) -> bool:
    for each in nested:
        if isinstance(each, _NODES):
            return False
    return type(nested) in _SEQUENCES


def _flatten(nested: Any) -> tuple[list[Any], optree.PyTreeSpec]:
    """A subclass, such as a named tuple or `torch.Size`, counts as a plain list or tuple, and comes back as one."""
    found, structure = optree.tree_flatten(nested, _is_leaf, namespace=__name__)
    for leaf in found:
        if isinstance(leaf, _SEQUENCES):
            return _flatten(structure.unflatten(map(_plain, found)))
    return found, structure


def _is_leaf(entry: Any) -> bool:
    return type(entry) not in _WALKED


def _plain(entry: Any) -> Any:
    return list(entry) if isinstance(entry, list) else tuple(entry) if isinstance(entry, tuple) else entry
