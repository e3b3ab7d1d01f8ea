"""A recipe: every decision about one example, made from named choices. NumPy then fills the arrays."""

from __future__ import annotations

import math
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from oplab.checker.generate import patterns
from oplab.checker.generate.choices import Choices
from oplab.checker.generate.filling import Unsatisfiable, filled
from oplab.checker.generate.sizes import described_name, draw_sizes
from oplab.checker.model.case import MAX_ELEMENTS
from oplab.checker.model.domain import Domain, Role, guess_domain
from oplab.checker.model.example import Example, Upstream, array_names, fingerprint
from oplab.checker.model.layouts import arrange
from oplab.checker.model.precision import Precision
from oplab.checker.model.structure import CUMULATIVE
from oplab.errors import DefinitionError
from oplab.inputs import Array, Axis, Choice, ListOf, Number, Optional, Signature
from oplab.inputs.arrays import LAYOUTS
from oplab.inputs.dims import OWN_SIZE, evaluate, is_group, name_of
from oplab.nesting import leaves, map_leaves
from oplab.types import is_inexact

_UNLIMITED = 1 << 31
_WIDE_SHARE = {False: 7, True: 1}


@dataclass(frozen=True)
class InputSpace:
    """The valid calls that recipes are drawn from."""

    signature: Signature
    names: Sequence[str]
    least_size: int
    max_elements: int = MAX_ELEMENTS
    is_wide: bool = False
    pinned: Mapping[str, int] = field(default_factory=dict)
    """Sizes to take, however large, where the others are drawn small."""

    def with_values(self, values: Mapping[Any, Any]) -> InputSpace:
        """With these arguments, by position, and attributes, by name."""
        arguments = [values.get(at, each) for at, each in enumerate(self.signature.arguments)]
        attrs = {name: values.get(name, each) for name, each in self.signature.attrs.items()}
        return replace(self, signature=self.signature.changed(arguments, attrs))


@dataclass(frozen=True)
class _Slot:
    name: str
    described: Array
    axes: tuple[str | int, ...]


class Content(NamedTuple):
    """What one array holds."""

    dtype: np.dtype
    pattern: str
    nonfinite: bool
    layout: str


class Recipe:
    """The ranks, sizes, attributes, dtypes, value patterns and layouts of one example, with no array built yet."""

    def __init__(
        self,
        space: InputSpace,
        choices: Choices,
        value_choices: Choices | None = None,
        sizes: Mapping[str, int] | None = None,
    ) -> None:
        """`value_choices` decide what the arrays hold, and `choices` all else.

        With `sizes`, those are taken as given, and all that depends on them is worked out again.
        """
        self.space, self.signature, self.choices, self.value_choices = (
            space,
            space.signature,
            choices,
            value_choices or choices,
        )
        self.groups = self._draw_groups()
        self.template = tuple(map(self._draw_argument, space.names, self.signature.arguments))
        self.slots = [leaf for leaf in leaves(self.template) if isinstance(leaf, _Slot)]
        self.allowed = self._allowed_sizes()
        self.resolved: dict[str, Any] = {}
        if sizes is None:
            indexed = [slot.described.below or "" for slot in self.slots]
            self.sizes = draw_sizes(choices, self.allowed, indexed, space.pinned)
            self._fit_sizes()
        else:
            self.sizes = {name: sizes.get(name, limit[0]) for name, limit in self.allowed.items()}
        self._require_valid()
        self.attrs = {name: self.lookup(name) for name in self.signature.attrs}
        self.arguments = tuple(
            argument if _holds_arrays(described) else self._draw_attribute(name, described)
            for name, argument, described in zip(space.names, self.template, self.signature.arguments, strict=True)
        )
        self.contents = [self._draw_content(slot) for slot in self.slots]
        self.seed = self.value_choices.seed()
        self.make_upstream = draw_upstream(self.value_choices, [slot.described.layouts for slot in self.slots])

    # Structure

    def _draw_groups(self) -> dict[str, list[str]]:
        ranks: dict[str, int] = {}
        for group in self.signature.group_names:
            least, most = 0, _UNLIMITED
            for array in self.signature.arrays:
                groups = [name_of(dim) for dim in array.dims if is_group(dim)]
                if group in groups:
                    taken = len(array.dims) - len(groups) + sum(ranks.get(other, 0) for other in groups)
                    most = min(most, max(array.ranks) - taken)
                    if all(other in ranks or other == group for other in groups):
                        least = max(least, min(array.ranks) - taken)
            if least > most:
                raise Unsatisfiable
            weights = {rank: 3 if rank in (1, 2) else 1 for rank in range(least, most + 1)}
            ranks[group] = self.choices.weighted(f"rank {group}", weights)
        return {group: [f"{group}[{axis}]" for axis in range(rank)] for group, rank in ranks.items()}

    def _draw_argument(self, name: str, described: Any) -> Any:
        if isinstance(described, ListOf):
            count = self.choices.pick(f"count {name}", described.counts)
            return [self._draw_slot(f"{name}[{position}]", described.element) for position in range(count)]
        if isinstance(described, Optional):
            return self._draw_slot(name, described.element) if self.choices.below(f"given {name}", 3) else None
        return self._draw_slot(name, described) if isinstance(described, Array) else None

    def _draw_slot(self, name: str, described: Array) -> _Slot:
        axes: list[str | int] = []
        for dim in described.dims:
            own = f"{name}.shape[{len(axes)}]"
            axes += self.groups[name_of(dim)] if is_group(dim) else [own if dim == OWN_SIZE else dim]
        if described.broadcastable and self.choices.below(f"broadcast {name}", 2):
            axes = [1 if self.choices.below(f"one {name} {at}", 2) else axis for at, axis in enumerate(axes)]
            axes = axes[max(self.choices.below(f"dropped {name}", 2 * len(axes)) - len(axes) + 1, 0) :]
        return _Slot(name, described, tuple(axes))

    # Sizes

    def _allowed_sizes(self) -> dict[str, Sequence[int]]:
        source = {axis: group for group, axes in self.groups.items() for axis in axes}
        names = [axis for slot in self.slots for axis in slot.axes if isinstance(axis, str)]
        allowed: dict[str, Sequence[int]] = {}
        for name in [*names, *self.signature.size_names, *source]:
            limit = self.signature.sizes.get(source.get(name, name), range(self.space.least_size, _UNLIMITED))
            if not callable(limit) and name not in self.signature.attrs:
                allowed[name] = limit
        return allowed

    def _fit_sizes(self) -> None:
        while self.largest() > self.space.max_elements:
            free = [name for name in self.sizes if described_name(name) not in self.space.pinned]
            reducible = [name for name in free if self.sizes[name] > max(self.allowed[name][0], 1)]
            if not reducible:
                break
            name = max(reducible, key=self.sizes.__getitem__)
            self._resize(name, self.allowed[name][self.allowed[name].index(self.sizes[name]) // 2])
        most = max(self.largest(), self.space.max_elements)
        for slot in self.slots:
            if slot.described.total and not self._segments(slot):
                self._resize(slot.described.total, 0)
            elif (axis := slot.described.total or slot.described.below) and self.lookup(axis) < self._needed(slot):
                self._resize(axis, self._needed(slot) + self.lookup(axis))
        if self.largest() > most:
            raise Unsatisfiable

    def largest(self) -> int:
        return max(map(self._count, self.slots), default=0)

    def _resize(self, name: str, least: int) -> None:
        if name in self.sizes:
            limit = self.allowed[name]
            start = max(0, (least - limit.start) // limit.step) if isinstance(limit, range) else 0
            self.sizes[name] = next((size for size in limit[start:] if size >= least), limit[-1])
            self.resolved.clear()

    def _needed(self, slot: _Slot) -> int:
        """The least size of the axis that these indices or lengths refer to."""
        count = self._count(slot)
        if slot.described.total:
            return int(self._segments(slot) * evaluate(slot.described.low, self.lookup))
        return count if slot.described.order == "distinct" else min(count, 1)

    def _require_valid(self) -> None:
        if any(size not in self.allowed[name] for name, size in self.sizes.items()):
            raise Unsatisfiable
        for slot in self.slots:
            name = slot.described.total or slot.described.below
            if min(self._shape(slot), default=0) < 0 or (name and self.lookup(name) < self._needed(slot)):
                raise Unsatisfiable
            if slot.described.total and self.lookup(slot.described.total) and not self._segments(slot):
                raise Unsatisfiable
            if slot.described.order == CUMULATIVE and not self._count(slot):
                raise Unsatisfiable

    def _shape(self, slot: _Slot) -> tuple[int, ...]:
        return tuple(axis if isinstance(axis, int) else self.lookup(axis) for axis in slot.axes)

    def _count(self, slot: _Slot) -> int:
        return math.prod(self._shape(slot))

    def _segments(self, slot: _Slot) -> int:
        return max(self._count(slot) - (slot.described.order == CUMULATIVE), 0)

    def lookup(self, name: str) -> Any:
        """A size, a group's sizes or an attribute."""
        if name in self.sizes:
            return self.sizes[name]
        if name in self.groups:
            return tuple(map(self.lookup, self.groups[name]))
        if name not in self.resolved:
            try:
                described = self.signature.attrs[name] if name in self.signature.attrs else self.signature.sizes[name]
                self.resolved[name] = self._draw_attribute(name, described)
            except RecursionError:
                raise DefinitionError(f"{name!r} is defined in terms of itself; give one of them a range") from None
        return self.resolved[name]

    # Values

    def _draw_attribute(self, name: str, described: Any) -> Any:
        label = f"attribute {name}"
        if isinstance(described, Choice):
            return evaluate(self.choices.pick(label, described.values), self.lookup)
        if isinstance(described, Axis):
            slots = leaves(self.template[described.of])
            if not slots or not (rank := len(slots[0].axes)):
                raise Unsatisfiable
            return self.choices.pick(label, [-1, *range(rank), *range(-rank, -1)])
        if not isinstance(described, Number):
            return evaluate(described, self.lookup)
        low, high = evaluate(described.low, self.lookup), evaluate(described.high, self.lookup)
        if low > high:
            raise Unsatisfiable
        if isinstance(low, int) and isinstance(high, int):
            return low + self.choices.below(label, high - low + 1)
        share = min(max(self.choices.below(label, 100) - 10, 0) / 80, 1)  # the ends come up often
        return float(min(max(float(f"{low + share * (high - low):.6g}"), low), high))

    def _draw_content(self, slot: _Slot) -> Content:
        choices, described = self.value_choices, slot.described
        shared = choices.below("own patterns", 3) < 2
        dtype = self.choices.pick(f"dtype {described.dtypes}", described.dtypes)
        label = "pattern" if shared else f"pattern {slot.name}"
        may_widen = self.space.is_wide and any(described.open_ends) and is_inexact(dtype)
        if may_widen and choices.weighted("is wide", _WIDE_SHARE):
            # Far apart in several arrays at once, they would only test the order in which a backward multiplies.
            is_wide = shared or not choices.below(f"stays ordinary {slot.name}", 2)
            pattern = choices.pick("wide pattern", patterns.WIDE_PATTERNS) if is_wide else "normal"
        else:
            pattern = choices.weighted(label, patterns.PATTERN_WEIGHTS)
        return Content(
            dtype,
            pattern,
            described.nonfinite and bool(choices.below(f"nonfinite {slot.name}", 2)),
            draw_layout(choices, slot.name, described.layouts),
        )

    def domain(self) -> Domain:
        roles = []
        for slot, content in zip(self.slots, self.contents, strict=True):
            described = slot.described
            low, high = (evaluate(bound, self.lookup) for bound in (described.low, described.high))
            if content.pattern in patterns.WIDE_PATTERNS:
                low, high = (
                    (-math.inf if described.open_ends[0] else low),
                    (math.inf if described.open_ends[1] else high),
                )
            if low > high:
                raise Unsatisfiable
            axes = tuple(axis if isinstance(axis, str) else None for axis in slot.axes)
            role = Role(slot.name, axes, low, high, described.nonfinite, described.layouts)
            other = evaluate(described.or_value, self.lookup)
            role = replace(role, or_values=() if other is None else (other,))
            roles.append(replace(role, below=described.below, total=described.total, order=described.order))
        named = [name for role in roles for name in (*role.axes, role.below, role.total) if name]
        return Domain(tuple(roles), {name: self.lookup(name) for name in [*self.sizes, *named]}, self.allowed, self)

    def resized(self, sizes: Mapping[str, int]) -> tuple[Domain, tuple[Any, ...], dict[str, Any]] | None:
        try:
            recipe = Recipe(self.space, self.choices, self.value_choices, sizes)
            others = tuple(
                None if leaves(slots) else a for slots, a in zip(recipe.template, recipe.arguments, strict=True)
            )
            return recipe.domain(), others, recipe.attrs
        except Unsatisfiable:
            return None

    def example(self) -> Example:
        rng, domain = np.random.default_rng(self.seed), self.domain()
        arrays, reach = {}, np.random.default_rng([self.seed, 2]).random() ** 0.5
        for slot, role, (dtype, pattern, nonfinite, layout) in zip(
            self.slots, domain.roles, self.contents, strict=True
        ):
            shape = self._shape(slot)
            if pattern in patterns.WIDE_PATTERNS:
                values = patterns.fill_wide(rng, pattern, reach, shape, dtype, role)
            else:
                values = filled(rng, pattern, shape, dtype, role, domain.sizes)
            if nonfinite and is_inexact(dtype) and Precision.of(dtype).has_infinity:
                values = patterns.add_nonfinite(rng, values)
            repeats_allowed = not role.total and role.order == "any"
            layout = layout if repeats_allowed or layout != "broadcast" else "C"
            arrays[slot.name] = arrange(values, layout, int(rng.integers(6)))
        inputs = map_leaves(lambda leaf: arrays[leaf.name] if isinstance(leaf, _Slot) else leaf, self.arguments)
        example = Example(*inputs, attrs=self.attrs, _domain=domain)
        example.make_upstream = self.make_upstream
        return example if len(example.roles) == len(example.arrays) else _with_fixed_arrays(example, self.space.names)

    @property
    def may_be_cut(self) -> bool:
        """Whether smaller sizes would do as well, for a kernel that is slow."""
        return not self.space.pinned

    @property
    def key(self) -> Hashable:
        """Equal for recipes that build equal examples."""
        given = [each for each in (*self.arguments, *self.attrs.values()) if not isinstance(each, _Slot)]
        shapes = [self._shape(slot) for slot in self.slots]
        return repr((shapes, self.sizes, self.contents, self.seed, self.make_upstream.args)), fingerprint(given)

    @property
    def patterns(self) -> set[str]:
        """The value patterns in use, for the report."""
        used = {(pattern, nonfinite) for dtype, pattern, nonfinite, _ in self.contents if is_inexact(dtype)}
        return {pattern for pattern, _ in used} | {"inf and NaN" for _, nonfinite in used if nonfinite}


def _with_fixed_arrays(example: Example, names: Sequence[str]) -> Example:
    """Gives the arrays that were not described a role in which shrinking leaves them alone."""
    described = {role.name: role for role in example.roles}
    guessed = guess_domain(example.arrays, array_names(example.inputs, names)).roles
    roles = [
        described.get(role.name) or replace(role, axes=(None,) * len(role.axes), below=None, total=None, fixed=True)
        for role in guessed
    ]
    return example.changed(domain=replace(example.domain, roles=tuple(roles)))


def _holds_arrays(described: Any) -> bool:
    return isinstance(described, Array | ListOf | Optional)


def draw_layout(choices: Choices, name: str, layouts: Sequence[str]) -> str:
    return choices.weighted(f"layout {name}", {layout: 7 if layout == "C" else 1 for layout in layouts})


def draw_upstream(choices: Choices, input_layouts: Sequence[Sequence[str]]) -> partial[Upstream]:
    """The upstream gradient comes in the layouts that every input allows."""
    layouts = [layout for layout in LAYOUTS if all(layout in allowed for allowed in input_layouts)] or ["C"]
    pattern = choices.weighted("upstream pattern", patterns.UPSTREAM_PATTERNS)
    return partial(fill_upstream, choices.seed(), pattern, draw_layout(choices, "upstream", layouts))


def fill_upstream(seed: int, pattern: str, layout: str, outputs: Sequence[np.ndarray]) -> Upstream:
    rng = np.random.default_rng([seed, 1])
    return tuple(
        arrange(patterns.fill_upstream(rng, pattern, output.shape, output.dtype), layout, int(rng.integers(6)))
        if is_inexact(output.dtype)
        else None
        for output in outputs
    )
