"""Examples that chance would not draw: each size that was asked for, and the sizes around each integer attribute."""

from __future__ import annotations

import random
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

from oplab.checker.generate.choices import Choices
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.recipe import InputSpace, Recipe
from oplab.checker.generate.sizes import described_name
from oplab.checker.model.example import Example
from oplab.inputs import Choice, Number

LARGEST_REQUESTED = 112
"""Times the usual limit on elements: 33 million, on the CPU."""
_LARGEST_OTHER = 16
_SMALL = 8
_DRAWN_UP_TO = 6000
_TRIES = 8
_AROUND = ((1, "descending"), (1, "ascending"), (0, "normal"), (1, "normal"), (-1, "normal"))
"""In sorted values, what a window loses or gains at either end is an extreme, and so shows even in a maximum."""
_MOST_AROUND = 30


def label(name: str, size: int) -> str:
    return f"{name} = {size:,}"


def listed_sizes_of(example: Example) -> set[str]:
    domain = example.domain
    listed = [name for name, limit in domain.allowed.items() if not isinstance(limit, range)]
    return {label(described_name(name), domain.sizes[name]) for name in listed}


def requested_sizes(spaces: Sequence[InputSpace]) -> dict[str, tuple[str, int]]:
    """Those given as a number or in a list, by label."""
    return {
        label(name, size): (name, size)
        for space in spaces
        for name, limit in space.signature.sizes.items()
        if isinstance(limit, tuple) and name not in space.signature.attrs
        for size in limit
    }


def directed(spaces: Sequence[InputSpace], seed: int, ran: Collection[str]) -> Iterator[Recipe]:
    """`ran` may grow meanwhile: a size that is in it is not asked for again."""
    rng = random.Random(seed)
    for text, (name, size) in requested_sizes(spaces).items():
        for space in [*spaces] * 2:  # The reference may refuse a draw.
            if text not in ran:
                yield from _pinned(space, name, size, "normal", LARGEST_REQUESTED, rng)
    for space in spaces:
        for name, limit in space.signature.sizes.items():
            if isinstance(limit, range) and limit[-1] > _DRAWN_UP_TO:
                yield from _pinned(space, name, limit[-1], "normal", _LARGEST_OTHER, rng)
    around = (
        recipe
        for offset, pattern in _AROUND
        for space in spaces
        for fixed, value in _integer_attributes(space)
        for name in (*space.signature.size_names, *space.signature.group_names)
        for recipe in _pinned(fixed, name, value + offset, pattern, _LARGEST_OTHER, rng)
    )
    yield from (recipe for recipe, _ in zip(around, range(_MOST_AROUND), strict=False))


def _integer_attributes(space: InputSpace) -> Iterator[tuple[InputSpace, int]]:
    """Each value worth trying, in a space where its attribute has it."""
    signature = space.signature
    described: Mapping[Any, Any] = {**dict(enumerate(signature.arguments)), **signature.attrs}
    for where, each in described.items():
        for value in each.values if isinstance(each, Choice) else [each.high if isinstance(each, Number) else each]:
            if type(value) is int and value > _SMALL:
                yield space.with_values({where: value}), value


def _pinned(space: InputSpace, name: str, size: int, pattern: str, most: int, rng: random.Random) -> Iterator[Recipe]:
    """One recipe, or none if no valid call has that size within `most` times the usual elements."""
    for _ in range(_TRIES if size <= most * space.max_elements else 0):
        choices = Choices(rng.randrange)
        try:
            recipe = Recipe(replace(space, pinned={name: size}, is_wide=False), choices)
        except Unsatisfiable:
            continue
        choices.draw = None
        has_it = any(described_name(axis) == name and drawn == size for axis, drawn in recipe.sizes.items())
        if has_it and recipe.largest() <= most * space.max_elements:
            recipe.contents = [
                each._replace(pattern=pattern, nonfinite=False, layout=slot.described.layouts[0])
                for each, slot in zip(recipe.contents, recipe.slots, strict=True)
            ]
            yield recipe
            return
