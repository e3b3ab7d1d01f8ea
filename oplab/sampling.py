"""One small, readable call of an operator or a graph: something to try it on, not something to break it with."""

from __future__ import annotations

import contextlib
import random
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from oplab.checker.generate.choices import Choices
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.recipe import Content, InputSpace, Recipe
from oplab.checker.model.example import Example
from oplab.checker.resolve import graphs
from oplab.errors import DefinitionError, InputError
from oplab.graph import Graph
from oplab.operators import Operator
from oplab.operators.operator import REQUIRED
from oplab.types import is_float

_ATTEMPTS = 150
_READABLE_ELEMENTS = 12


def sample(target: Operator | Graph, *, seed: int = 0, attrs: Mapping[str, Any] | None = None) -> Example:
    """A valid call with few elements and ordinary values. Attributes that `attrs` leaves open are drawn too.

    >>> import oplab
    >>> x, lengths = oplab.sample(oplab.ops.segment_reduce, attrs={"reduce": "max"}).inputs
    >>> int(lengths.sum()) == len(x)
    True
    """
    refusal = "its descriptions allow none"
    for recipe in _plainest_first(_recipes(target, seed, attrs or {})):
        dtypes = [slot.described.dtypes[0] for slot in recipe.slots]
        recipe.contents = [
            Content(dtype, "normal" if is_float(dtype) else "round numbers", False, "C") for dtype in dtypes
        ]
        try:
            example = _rounded(recipe.example())
            if isinstance(target, Operator) and target.has_shape_rule:
                target.prepare(example.inputs, example.attrs)
        except Unsatisfiable:
            continue
        except InputError as error:
            refusal = str(error)
        else:
            return example
    raise InputError(f"no valid inputs could be drawn for {target.name} ({refusal}); give them yourself")


def _recipes(target: Operator | Graph, seed: int, attrs: Mapping[str, Any]) -> Iterator[Recipe]:
    if unknown := attrs.keys() - (() if isinstance(target, Graph) else target.attributes):
        raise DefinitionError(f"sample: {target.name} has no attribute {min(unknown)!r}; take it out of attrs=")
    if isinstance(target, Graph):
        signatures, names = graphs.signatures(target, fixed=True), [value.name for value in target.inputs]
    else:
        defaults = {name: value for name, value in target.attributes.items() if value is not REQUIRED}
        signatures = [each.changed(each.arguments, {**defaults, **each.attrs, **attrs}) for each in target.signatures]
        names = list(target.input_names)
    rng = random.Random(seed)
    for attempt in range(_ATTEMPTS):
        space = InputSpace(
            signatures[attempt % len(signatures)], names, least_size=1, max_elements=2 * _READABLE_ELEMENTS
        )
        with contextlib.suppress(Unsatisfiable):
            yield Recipe(space, Choices(rng.randrange))


def _plainest_first(recipes: Iterator[Recipe]) -> Iterator[Recipe]:
    """Draws no more than it must."""
    others = []
    for recipe in recipes:
        if _awkwardness(recipe):
            others.append(recipe)
        else:
            yield recipe
    yield from sorted(others, key=_awkwardness)


def _awkwardness(recipe: Recipe) -> int:
    """Nothing for matrices and vectors of a few elements, whose every axis does something."""
    shapes = [[axis if isinstance(axis, int) else recipe.lookup(axis) for axis in slot.axes] for slot in recipe.slots]
    ranks, sizes = [len(shape) for shape in shapes], [size for shape in shapes for size in shape]
    crowded = sum(int(np.prod(shape)) > _READABLE_ELEMENTS for shape in shapes)
    lonely = sum(4 * abs(len(argument) - 2) for argument in recipe.template if isinstance(argument, list))
    narrow = sum(shape[-1:] == [2] for shape in shapes[:1])  # Whatever normalises a row of two gives the same.
    strings = sum(8 * (slot.described.dtypes[0].kind == "S") for slot in recipe.slots)  # No device holds them.
    odd = abs(max(ranks, default=2) - 2) + sum(not 2 <= size <= 5 for size in sizes)
    return odd + crowded + lonely + narrow + strings


def _rounded(example: Example) -> Example:
    for position in example.float_positions:
        array, role = example.arrays[position], example.roles[position]
        short = np.round(array.astype(np.float64), 1) + 0.0
        keeps = (short == 0) | (short < role.low) | (short > role.high)
        short = np.where(keeps, np.round(array.astype(np.float64), 3), short)
        inside = (role.low <= short) & (short <= role.high)
        example = example.with_array(position, np.asarray(np.where(inside, short, array), array.dtype))
    return example
