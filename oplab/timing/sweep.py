"""Calls of growing size, from descriptions. They are typical calls, where a check's are awkward ones."""

from __future__ import annotations

import contextlib
import itertools
from bisect import bisect_left
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.generate.choices import Choices
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.recipe import InputSpace, Recipe
from oplab.checker.model.example import Example
from oplab.checker.resolve.narrowing import narrowed
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, InputError
from oplab.inputs import Array, Axis, Choice, ListOf, Number, Optional, Signature
from oplab.inputs.signature import array_of
from oplab.nesting import leaves
from oplab.operators import Operator
from oplab.operators.operator import REQUIRED

MARKS = tuple(1 << power for power in range(11, 27, 3))
"""The bytes, of inputs and outputs together, at which a sweep stops to measure: from 2 KiB to 64 MiB."""
_BESIDE_A_LIST = 64
Measure = Callable[[Example], int]
"""Gives the bytes that a call reads and writes."""


def calls(
    operator: Operator, inputs: Sequence[Any] | None, sizes: Mapping[str, Any], attrs: Mapping[str, Any], dtype: Any
) -> Iterator[Example]:
    if unknown := set(attrs) - set(operator.attributes):
        raise DefinitionError(f"{operator!r} has no attribute {min(unknown)!r}; take it out of attrs=")
    if inputs is not None and not any(map(array_of, inputs)):
        given, all_attrs = operator.bind(tuple(inputs), attrs)
        return iter([Example(*given, attrs=all_attrs)])
    signature = narrowed(_typical(operator, inputs, attrs), Request(operator, sizes=sizes, dtype=dtype))
    return described(operator.name, signature, operator.input_names, sizes, partial(bytes_moved, operator))


def described(
    name: str, signature: Signature, names: Sequence[str], sizes: Mapping[str, Any], measure: Measure
) -> Iterator[Example]:
    """`signature` has the limits in `sizes` already."""
    arguments = [_nearly_a_matrix(each) if not at else each for at, each in enumerate(signature.arguments)]
    space = InputSpace(signature.changed(arguments, signature.attrs), tuple(names), least_size=1)
    try:
        first = Recipe(space, Choices())
        listed = [size for size, limit in sizes.items() if isinstance(limit, list)]
        return _listed(first, listed) if listed else _growing(measure, first)
    except Unsatisfiable:
        raise DefinitionError(f"benchmark: no call of {name} fits {signature!r}; pass arrays") from None


def _nearest_two(options: range) -> range:
    chosen = min(options, key=lambda option: abs(option - 2))
    return range(chosen, chosen + 1)


def _nearly_a_matrix(described: Any) -> Any:
    return replace(described, ranks=_nearest_two(described.ranks)) if isinstance(described, Array) else described


def _typical(operator: Operator, inputs: Sequence[Any] | None, attrs: Mapping[str, Any]) -> Signature:
    """Defaults wherever there are any, lists of two and, where the rank is open, a matrix first and no lone index."""

    def typical(position: int, described: Any) -> Any:
        if isinstance(described, ListOf):
            return ListOf(typical(position, described.element), _nearest_two(described.counts))
        if isinstance(described, Optional):
            return typical(position, described.element) if inputs is not None else None
        if isinstance(described, Array) and not position:
            return _nearly_a_matrix(described)
        if isinstance(described, Array) and described.below and described.ranks[0] == 0:
            return replace(described, ranks=described.ranks[1:] or described.ranks)
        return described

    own = operator.signatures[0]
    arguments, _ = operator.bind(own.arguments if inputs is None else tuple(inputs), {**own.attrs, **attrs})
    # An attribute that is described by a value or a formula may be tied to the shapes, so it stays.
    free = [name for name in operator.attributes if isinstance(own.attrs.get(name, Choice(())), Axis | Choice | Number)]
    defaults = {name: operator.attributes[name] for name in free if operator.attributes[name] is not REQUIRED}
    typical_arguments = list(itertools.starmap(typical, enumerate(arguments)))
    signature = own if inputs is None else Signature(typical_arguments, {**own.attrs, **defaults})
    return signature.changed(typical_arguments, {**own.attrs, **defaults, **attrs})


def _at_least(allowed: Sequence[int], size: int) -> int:
    return allowed[min(bisect_left(allowed, size), len(allowed) - 1)]


def _listed(first: Recipe, listed: list[str]) -> Iterator[Example]:
    others = {name: _at_least(allowed, _BESIDE_A_LIST) for name, allowed in first.allowed.items()}
    for chosen in itertools.product(*(first.signature.sizes[name] for name in listed)):  # type: ignore[arg-type]
        named = dict(zip(listed, chosen, strict=True))
        sizes = {**others, **{axis: size for name, size in named.items() for axis in first.groups.get(name, [name])}}
        try:
            yield _filled(first, sizes)
        except Unsatisfiable:
            raise DefinitionError(f"benchmark: no valid call has the sizes {sizes}; set others with sizes=") from None


def _growing(measure: Measure, first: Recipe) -> Iterator[Example]:
    """Doubles the sizes in turn, each as far as its limit allows."""
    sizes, example, marks = dict(first.sizes), _filled(first, first.sizes), list(MARKS)
    pending: Example | None = example
    has_grown = True
    while has_grown and marks:
        has_grown = False
        for name in sizes:
            larger = {**sizes, name: _at_least(first.allowed[name], max(2 * sizes[name], 1))}
            if larger == sizes or not marks:
                continue
            with contextlib.suppress(Unsatisfiable, InputError):
                nbytes = measure(example := _filled(first, larger))
                sizes, has_grown, pending = larger, True, example
                if nbytes >= marks[0]:
                    marks, pending = [mark for mark in marks if mark > nbytes], None
                    yield example
    if pending:
        yield pending


def _filled(first: Recipe, sizes: Mapping[str, int]) -> Example:
    """Normal values, evenly spread indices and lengths, and the plainest layout."""
    recipe = Recipe(first.space, first.choices, sizes=sizes)
    recipe.contents = [content._replace(pattern="normal") for content in recipe.contents]
    example, rng = recipe.example(), np.random.default_rng(0)
    for position, (role, array) in enumerate(zip(example.roles, example.arrays, strict=True)):
        if role.total and array.size:
            values = np.diff(np.arange(array.size + 1) * example.domain.sizes[role.total] // array.size)
        elif role.below and role.order != "distinct" and array.size:
            values = rng.integers(min(example.domain.sizes[role.below], np.iinfo(array.dtype).max), size=array.size)
            values = np.sort(values) if role.order == "sorted" else values
        elif array.dtype == bool:
            values = rng.random(array.size) < 0.5
        else:
            continue
        example = example.with_array(position, values.astype(array.dtype).reshape(array.shape))
    return example


def bytes_moved(operator: Operator, example: Example) -> int:
    """Of the inputs and outputs together. Raises `InputError` if the call is not valid."""
    if operator.has_shape_rule:
        outputs = leaves(operator.prepare(example.inputs, example.attrs))
    else:
        outputs = list(map(np.asarray, leaves(operator.last_resort(example.inputs, None, example.attrs))))
    return sum((each.size or 0) * each.dtype.itemsize for each in [*example.arrays, *outputs])
