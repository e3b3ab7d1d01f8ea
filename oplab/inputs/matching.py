"""Reads the named sizes off real operands, and refuses operands that do not fit their descriptions."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from oplab.errors import DefinitionError, DTypeError, InputError
from oplab.inputs.arrays import Array
from oplab.inputs.dims import OWN_SIZE, Dim, evaluate, is_group, name_of, parameters_of
from oplab.inputs.signature import Signature, array_of
from oplab.nesting import leaves
from oplab.types import Shape, format_shape, kind_of, shapes_agree

Sizes = dict[str, Any]
"""By name: a size, `None` if it is unknown, or a tuple of them for a group."""


def described_operands(signature: Signature, operands: Mapping[str, Any]) -> Iterator[tuple[str, Array, Any]]:
    """The name, description and value of each tensor among the operands."""
    for description, (name, operand) in zip(signature.arguments, operands.items(), strict=True):
        if array := array_of(description):
            for position, tensor in enumerate(leaves(operand)):
                yield f"{name}[{position}]" if isinstance(operand, list) else name, array, tensor


def match_sizes(signature: Signature, operands: Mapping[str, Any], attrs: Mapping[str, Any]) -> Sizes:
    """The named sizes of a call. Operands need only a dtype and a shape."""
    sizes: Sizes = {}
    source: dict[str, str] = {}
    for name, array, tensor in described_operands(signature, operands):
        kinds = sorted({kind_of(dtype) for dtype in array.dtypes})
        if kind_of(tensor.dtype) not in kinds:
            raise DTypeError(f"{name} is {tensor.dtype}; pass a {' or '.join(kinds)} array")
        for dim, found in _split_shape(name, array, tensor.shape):
            known = dim if isinstance(dim, int) else sizes.get(name_of(dim), found)
            merged = _merge(known, found, array.broadcastable or source.get(name_of(dim)) == "")
            if merged is NotImplemented:
                origin = (
                    f"{source[name_of(dim)]} has {dim} = {known}" if source.get(name_of(dim)) else f"{known} is needed"
                )
                raise InputError(f"{name} has shape {format_shape(tensor.shape)}, but {origin}; make them agree")
            if isinstance(dim, str) and dim != OWN_SIZE:
                sizes[name_of(dim)] = merged
                source.setdefault(name_of(dim), "" if array.broadcastable else name)
    _require_limits(signature, sizes, attrs)
    return sizes


def _split_shape(name: str, array: Array, shape: Shape) -> list[tuple[Dim, Any]]:
    dims = array.dims
    groups = [position for position, dim in enumerate(dims) if is_group(dim)]
    if len(groups) > 1:
        raise DefinitionError(f"{array!r} has two groups, so a shape can be read in several ways; add a shape rule")
    fixed = len(dims) - len(groups)
    if array.broadcastable:
        shape = (1,) * (fixed - len(shape)) + tuple(shape)
    if len(shape) < fixed or (len(shape) > fixed and not groups):
        wanted = f"{'at least ' if groups else ''}{fixed} ax{'i' if fixed == 1 else 'e'}s"
        raise InputError(f"{name} has shape {format_shape(shape)}; pass {wanted}, as in {' '.join(map(str, dims))!r}")
    if not groups:
        return list(zip(dims, shape, strict=True))
    start, stop = groups[0], groups[0] + len(shape) - fixed
    return list(zip(dims, [*shape[:start], tuple(shape[start:stop]), *shape[stop:]], strict=True))


def _merge(known: Any, found: Any, broadcasting: bool) -> Any:
    """The size, or group of sizes, that both stand for; `NotImplemented` if there is none."""
    if not isinstance(found, tuple):
        merged = _merge((known,), (found,), broadcasting)
        return merged if merged is NotImplemented else merged[0]
    if broadcasting:
        rank = max(len(known), len(found))
        pairs = list(zip((1,) * (rank - len(known)) + known, (1,) * (rank - len(found)) + found, strict=True))
        known, found = tuple(b if a == 1 else a for a, b in pairs), tuple(a if b == 1 else b for a, b in pairs)
    if not shapes_agree(known, found):
        return NotImplemented
    return tuple(b if a is None else a for a, b in zip(known, found, strict=True))


def _require_limits(signature: Signature, sizes: Sizes, attrs: Mapping[str, Any]) -> None:
    for name, limit in signature.sizes.items():
        known = {**attrs, **sizes}
        if callable(limit):
            if any(known.get(parameter) is None for parameter in parameters_of(limit)):
                continue
            limit = (evaluate(limit, known.__getitem__),)
            sizes.setdefault(name, limit[0])
        for size in leaves(sizes.get(name)):
            if size not in limit:
                raise InputError(f"size {name} is {size}; it must be {_describe_limit(limit)}")


def _describe_limit(limit: Sequence[int]) -> str:
    return f"in {limit!r}" if isinstance(limit, range) else " or ".join(map(str, limit))


def require_indexing_values(signature: Signature, operands: Mapping[str, Any], attrs: Mapping[str, Any]) -> None:
    """Refuses indices and lengths that would take a kernel outside its arrays."""
    sizes = match_sizes(signature, operands, attrs)
    for name, array, values in described_operands(signature, operands):
        if sizes.get(array.below or "") is not None:
            other = evaluate(array.or_value, {**attrs, **sizes}.__getitem__)
            require_indices(name, values if other is None else values[values != other], sizes[array.below or ""])
        if sizes.get(array.total or "") is not None:
            least = evaluate(array.low, {**attrs, **sizes}.__getitem__)
            require = require_cumulative if array.order == "cumulative" else require_lengths
            require(name, values, sizes[array.total or ""], least)


def require_indices(name: str, values: np.ndarray, below: int, least: int = 0) -> None:
    if values.size and (values.min() < least or values.max() >= below):
        wrong = values[(values < least) | (values >= below)].flat[0]
        raise InputError(f"{name} holds {wrong}, on an axis of size {below}; pass values in [{least}, {below})")


def require_lengths(name: str, values: np.ndarray, total: int, least: int = 0) -> None:
    if values.size and values.min() < least:
        raise InputError(f"{name}[{values.argmin()}] is {values.min()}; every length must be {least} or more")
    # Python's ints where a huge length could wrap even a 64-bit sum round to the right total.
    found = int(values.sum(dtype=object if values.size and values.max() > total else np.int64))
    if found != total:
        raise InputError(f"{name} add up to {found}, but there are {total} rows; make them agree")


def require_cumulative(name: str, values: np.ndarray, total: int, least: int = 0) -> None:
    if not values.size or values[0] != 0 or values[-1] != total:
        ends = f"runs from {values[0]} to {values[-1]}" if values.size else "is empty"
        raise InputError(f"{name} {ends}, and there are {total} rows; start it at 0 and end it at {total}")
    if (is_short := np.diff(values.astype(object)) < least).any():
        at = int(is_short.argmax())
        raise InputError(f"{name} goes from {values[at]} to {values[at + 1]}; every step must be {least} or more")
