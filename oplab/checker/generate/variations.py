"""Given arrays with other values, layouts and sizes, made from named choices as a recipe is."""

from __future__ import annotations

import math
import zlib
from bisect import bisect_right
from collections.abc import Hashable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.generate import patterns
from oplab.checker.generate.choices import Choices
from oplab.checker.generate.filling import Unsatisfiable, filled
from oplab.checker.generate.recipe import draw_layout, draw_upstream
from oplab.checker.generate.resizing import cycled, resized
from oplab.checker.generate.sizes import draw_sizes
from oplab.checker.model.case import Varied
from oplab.checker.model.constants import LARGE, VARIED_BOUND
from oplab.checker.model.domain import Role
from oplab.checker.model.example import Example
from oplab.checker.model.layouts import arrange, arrange_like, named_layout
from oplab.checker.model.neighbours import Neighbours
from oplab.checker.model.resident import Resident, model_of
from oplab.checker.model.structure import AS_GIVEN, NEAR_GIVEN
from oplab.layout import Layout
from oplab.types import is_inexact, widest

_PATTERNS = patterns.PATTERN_WEIGHTS | {"uniform": 6, AS_GIVEN: 4}
_ELEMENTS = {1 << 13: 14, 1 << 15: 5, LARGE: 1}
"""How many a variation may have, and how often."""
_ALL_ELEMENTS = 6_000_000
"""Of all variations together, where sizes cannot be cut."""
_LEAST_VARIATIONS = 6
_MOST_FACTOR = 8
TILE = 65_521
"""A large array repeats so many values. It is prime, so that no two rows are alike."""


def most_variations(varied: Varied) -> int:
    least = {name: allowed[0] for name, allowed in varied.sizes.items()}
    return max(_ALL_ELEMENTS // max(_elements(varied.example, least), 1), _LEAST_VARIATIONS)


def _elements(example: Example, sizes: Mapping[str, int]) -> int:
    return sum(
        math.prod(sizes.get(name or "", size) for name, size in zip(role.axes, array.shape, strict=True))
        for role, array in zip(example.roles, example.arrays, strict=True)
    )


class Variation:
    def __init__(self, varied: Varied, choices: Choices, value_choices: Choices) -> None:
        """`choices` decide what a compiler would see, and `value_choices` what the arrays hold."""
        self.varied, roles = varied, varied.example.roles
        self.sizes = self._draw_sizes(choices)
        self.layouts = [self._draw_layout(choices, role) for role in roles]
        self.turn = choices.below("axis of the layout", 6)
        is_shared = value_choices.below("own patterns", 3) < 2
        weights = _PATTERNS if "values" in varied.vary else {AS_GIVEN: 1}
        self.contents = [value_choices.weighted("pattern" + role.name * (not is_shared), weights) for role in roles]
        self.keeps_signs = not value_choices.below("leaves the signs", 2)
        self.seed = value_choices.seed()
        has_layouts = "layouts" in varied.vary and not varied.shapes
        self.make_upstream = draw_upstream(value_choices, [varied.layouts if has_layouts else ("C",)])

    def _draw_sizes(self, choices: Choices) -> dict[str, int]:
        """Some keep their size, as a kernel may take no other. Half the time, so do small whole ratios."""
        example, allowed = self.varied.example, self.varied.sizes
        given = {name: example.domain.sizes[name] for name in allowed}
        sizes = draw_sizes(choices, allowed, (), {})
        kept = [name for name in sizes if given[name] in allowed[name] and not choices.below(f"changes {name}", 4)]
        sizes |= {name: given[name] for name in kept}
        ratios = _ratios(given) if choices.below("keeps ratios", 2) else {}

        def with_ratios() -> dict[str, int]:
            result = dict(sizes)
            for name, (unit, factor) in ratios.items():
                result[name] = size if (size := result[unit] * factor) in allowed[name] else result[name]
            return result

        most = min(choices.weighted("elements", _ELEMENTS), self.varied.max_elements)
        while _elements(example, with_ratios()) > most:
            free = [name for name in sizes if sizes[name] > max(allowed[name][0], 1)]
            if not free:
                break
            name = max(free, key=lambda name: sizes[name] * _lead(example, name))
            sizes[name] = allowed[name][max(bisect_right(allowed[name], sizes[name] // 2) - 1, 0)]
        return with_ratios()

    def _draw_layout(self, choices: Choices, role: Role) -> str | None:
        if "layouts" not in self.varied.vary or role.order == NEAR_GIVEN:
            return None
        may_repeat = role.order == "any" and not (role.total or role.fixed) and "broadcast" in role.layouts
        return draw_layout(
            choices, role.name, [x for x in self.varied.layouts if may_repeat or x != "broadcast"] or ["C"]
        )

    def example(self) -> Example:
        given = self.varied.example
        neighbours = given.domain.resizer
        assert isinstance(neighbours, Neighbours)
        pairs = zip(given.roles, given.arrays, self.contents, strict=True)
        domain = replace(neighbours.given, roles=tuple(self._widened(*each) for each in pairs))
        example = given.changed(domain=replace(domain, resizer=replace(neighbours, given=domain)), is_variation=True)
        before = domain.sizes
        changes = {name: cycled(before[name], size) for name, size in self.sizes.items() if size != before[name]}
        if (sized := resized(example, changes) if changes else example) is None:
            raise Unsatisfiable
        arrays = [self._array(sized, position) for position in range(len(sized.arrays))]
        return sized.changed(arrays=arrays, make_upstream=self.make_upstream)

    def _widened(self, role: Role, array: np.ndarray, pattern: str) -> Role:
        if not is_inexact(array.dtype) or role.order not in ("any", NEAR_GIVEN) or pattern == AS_GIVEN:
            return role
        bound = max(VARIED_BOUND, -role.low, role.high)
        low, high = -bound, bound
        if self.keeps_signs or role.order == NEAR_GIVEN:
            low, high = (0 if role.low >= 0 else low), (0 if role.low < 0 and role.high <= 0 else high)
            high = 1 if role.order == "any" and role.low >= 0 and role.high <= 1 else high
            low = -bound if role.order == NEAR_GIVEN and role.low == 0 else low
        asked = self.varied.ranges.get(role.name, (None, None))
        low, high = (own if other is None else other for own, other in zip((low, high), asked, strict=True))
        if low > high:
            raise Unsatisfiable
        return replace(role, low=low, high=high, guessed=asked == (None, None))

    def _array(self, example: Example, position: int) -> Any:
        array, role = example.arrays[position], example.roles[position]
        pattern, layout = self.contents[position], self.layouts[position]
        is_kept = pattern == AS_GIVEN or role.order == AS_GIVEN or role.fixed or not array.size
        rng = np.random.default_rng([self.seed, position])
        if array.dtype.kind in "iu":  # Equal ones stay equal.
            given = self.varied.example.arrays[position]
            rng = np.random.default_rng([self.seed, zlib.crc32(given.flat[:256].tobytes())])
        if isinstance(array, Resident):
            return self._large(array, role, None if is_kept or role.order != "any" else pattern, layout, rng)
        if is_kept:
            values = array
        elif role.order == NEAR_GIVEN:
            values = _near(rng, array, role)
        else:
            values = filled(rng, pattern, array.shape, array.dtype, role, example.domain.sizes)
        return arrange_like(values, model_of(array)) if layout is None else arrange(values, layout, self.turn)

    def _large(self, array: Resident, role: Role, pattern: str | None, layout: str | None, rng: Any) -> Resident:
        """It is made on its device."""
        backend, shape, dtype, placed = array.backend, array.shape, array.dtype, array.layout
        if layout not in (None, "broadcast"):
            placed = named_layout(shape, str(layout), self.turn)
        if pattern is None:
            return Resident(backend, shape, dtype, placed, partial(getattr, array, "values"))
        tile = patterns.fill(rng, pattern, (TILE,), dtype, role)
        placed = Layout.contiguous(shape) if 0 in placed.strides else placed
        return Resident(backend, shape, dtype, placed, partial(tiled, backend, tile, shape))

    @property
    def may_be_cut(self) -> bool:
        return bool(self.sizes)

    @property
    def key(self) -> Hashable:
        choices = self.sizes, self.layouts, self.turn, self.contents, self.keeps_signs
        return repr((choices, self.seed, self.make_upstream.args))

    @property
    def patterns(self) -> set[str]:
        return {self.contents[position] for position in self.varied.example.float_positions}


def tiled(backend: Any, tile: np.ndarray, shape: tuple[int, ...]) -> Any:
    count, xp = math.prod(shape), backend.xp
    return xp.reshape(xp.tile(backend.native(tile), (-(-count // tile.size),))[:count], shape)


def _lead(example: Example, name: str) -> int:
    """A weight for cutting a size: it is an array's last axis that a kernel is written for."""
    return 1 if any(role.axes[-1:] == (name,) for role in example.roles if len(role.axes) > 1) else 1 << 10


def _ratios(sizes: Mapping[str, int]) -> dict[str, tuple[str, int]]:
    """For each size that is a small multiple of another: the largest such, and the factor."""
    ordered, found = sorted(sizes, key=sizes.__getitem__), {}
    for at, name in enumerate(ordered):
        for unit in ordered[:at]:
            if sizes[unit] > 1 and sizes[name] % sizes[unit] == 0 and sizes[name] // sizes[unit] <= _MOST_FACTOR:
                found[name] = unit, sizes[name] // sizes[unit]
    return found


def _near(rng: np.random.Generator, array: np.ndarray, role: Role) -> np.ndarray:
    """Of the size that it has, as a layer's output depends on that. Zeros and ones hide most faults."""
    values, noise = array.astype(widest(array.dtype)), rng.standard_normal(array.shape, np.float32)
    if np.all(values.real > 0):  # A small variance is where an `eps` shows.
        moved = values * np.exp(noise / 2 if rng.random() < 0.7 else -3 * abs(noise))
    else:
        moved = values + noise * (values.std() or 0.5)
    return np.asarray(moved if moved.dtype.kind == "c" else np.clip(moved, role.low, role.high), array.dtype)
