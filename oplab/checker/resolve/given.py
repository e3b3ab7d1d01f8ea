"""What given arrays say of the valid calls around them, so that a variation of them is one too."""

from __future__ import annotations

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.model.case import Case, Varied
from oplab.checker.model.constants import LEAST_FOLLOWED, SAMPLE
from oplab.checker.model.domain import Domain, Role
from oplab.checker.model.example import Example, arrays_in
from oplab.checker.model.neighbours import Neighbours, Product
from oplab.checker.model.precision import Precision
from oplab.checker.model.resident import Resident
from oplab.checker.model.structure import AS_GIVEN, CUMULATIVE, NEAR_GIVEN, PROBABILITIES, lengths_in
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.inputs import floats
from oplab.inputs.dims import parse_limits
from oplab.nesting import leaves, map_leaves
from oplab.types import TensorType, is_inexact

_UNLIMITED = 1 << 31
_MOST_FACTORS = 3
_BY_CHANCE = 6
"""n random indices under m are all distinct one time in twenty or more, if n² is under this many m."""
_CORNER = 128
_FEW = 4
"""So few elements show no structure."""


def varied(
    example: Example, case: Case, request: Request, layouts: Sequence[str], max_elements: int, shapes: int | None
) -> Varied:
    """`layouts` are those that the functions can be given."""
    for keyword in ("dtype", "rank"):
        if getattr(request, keyword) is not None:
            raise DefinitionError(f"check: given arrays keep their {keyword}; convert them, and leave out {keyword}=")
    reading = _Reading(example, case, len(getattr(request.target, "extra_inputs", ())))
    if not callable(request.out) and any(isinstance(each, TensorType | np.ndarray) for each in leaves(request.out)):
        reading.fixed.update(example.domain.sizes)
    neighbours = reading.neighbours()
    # A launch that is no function was chosen for these sizes.
    bare = getattr(request.target, "function", request.target)
    launch = request.launch or getattr(bare, "launch", None)
    sizes = reading.limits() if "sizes" in request.varies and (launch is None or callable(launch)) else {}
    for block in bare.blocks(example.attrs) if hasattr(bare, "blocks") else ():
        fitting = [name for name in sizes if example.domain.sizes[name] < block]
        sizes |= {name: range(sizes[name][0], min(sizes[name][-1], block) + 1) for name in fitting}
    for name, limit in parse_limits(request.sizes).items():
        if name not in example.domain.sizes or callable(limit):
            known = ", ".join(example.domain.sizes) or "none"
            raise DefinitionError(f"check: sizes= takes numbers for the sizes of these arrays ({known}); got {name!r}")
        sizes |= {name: limit} if name in sizes else {}
    if request.layouts is not None:
        layouts = [each for each in floats("", layouts=request.layouts).layouts if each in layouts] or ["C"]
    is_varied = {"values": True, "layouts": list(layouts) != ["C"], "sizes": bool(sizes)}
    return Varied(
        example.changed(domain=replace(neighbours.given, resizer=neighbours)),
        tuple(each for each in request.varies if is_varied[each]),
        sizes,
        {role.name: request.bounds_of(role.name) for role in example.roles},
        tuple(layouts),
        max_elements,
        shapes,
        all(each is None for each in (request.vary, request.low, request.high, request.sizes, request.layouts)),
    )


class _Reading:
    def __init__(self, example: Example, case: Case, parameters: int) -> None:
        """The last arrays are a module's `parameters`."""
        self.example, self.sizes = example, example.domain.sizes
        self.others = tuple(None if arrays_in(each) else each for each in example.inputs)
        self.numbers = [each for each in leaves([self.others, *example.attrs.values()]) if type(each) is int]
        self.fixed = {name for name, size in self.sizes.items() if size == 0 or LEAST_FOLLOWED > size in self.numbers}
        self.writes = bool(case.mutates)
        self.bounds: dict[str, tuple[tuple[str, ...], ...]] = {}
        self.one_more: dict[str, str] = {}
        written = [at in case.mutates for at, each in enumerate(example.inputs) for _ in arrays_in(each)]
        self.roles = []
        for at, (array, role) in enumerate(zip(example.arrays, example.roles, strict=True)):
            is_parameter = at >= len(example.arrays) - parameters or 1 == array.size < example.size - _FEW
            role = replace(role, layouts=(*role.layouts, *["broadcast"] * (not written[at])), below=None, total=None)
            if is_inexact(array.dtype):
                self.roles.append(replace(role, order=NEAR_GIVEN if is_parameter else _float_structure(array)))
            else:
                self.roles.append(self._integers(array, role))
        # What one of several index arrays holds may depend on another, in a way that only the kernel knows.
        indexing = [at for at, role in enumerate(self.roles) if role.name in self.bounds or role.total]
        self.is_entangled = len({example.arrays[at].tobytes() for at in indexing}) > 1
        self.indexing = [self.roles[at] for at in indexing]
        for at in indexing if self.is_entangled else ():
            self.roles[at] = replace(self.roles[at], fixed=True)

    def _integers(self, array: np.ndarray, role: Role) -> Role:
        if array.dtype.kind not in "iu" or not array.size:
            return replace(role, order=AS_GIVEN)
        others, values = np.unique(array[array < 0]), array[array >= 0]
        if array.itemsize == 1 or len(others) > 1:  # numbers, such as quantised weights
            return replace(role, order=AS_GIVEN if role.high - role.low <= 1 else "any")
        if not values.size or (values.max() <= 1 and array.ndim > 1):
            return replace(role, order=AS_GIVEN)
        if not len(others) and (lengths := self._lengths(array, role)):
            return lengths
        # With one axis they may be lengths, for which 0 may not be valid.
        role = replace(role, low=min(int(values.min()), int(array.ndim < 2)), or_values=tuple(others.tolist()))
        shared = {name for each in self.example.roles if each.name != role.name for name in each.axes if name}
        self.bounds[role.name] = bounds = _products_above(
            role.high, {name: self.sizes[name] for name in sorted(shared)}
        )
        above = [names[0] for names in bounds if len(names) == 1 and self.sizes[names[0]] > role.high]
        is_distinct = 1 < values.size == np.unique(values).size
        # A few of many are distinct by chance. Repeating one is safe unless the kernel writes where they point.
        is_chance = values.size**2 < _BY_CHANCE * role.high and not self.writes
        is_sorted = values.size > 2 and bool(np.all(np.diff(values.astype(np.int64)) >= 0))
        order = (
            AS_GIVEN
            if is_distinct and is_sorted
            else "distinct"
            if is_distinct and not is_chance
            else "sorted"
            if is_sorted
            else "any"
        )
        below = min(
            [name for name in above if name not in role.axes] or above, key=self.sizes.__getitem__, default=None
        )
        return replace(role, below=below, order=order)

    def _lengths(self, array: np.ndarray, role: Role) -> Role | None:
        if array.ndim != 1 or (own := role.axes[0]) is None:
            return None
        named = {size: name for name, size in self.sizes.items() if name != own}
        is_cumulative = array[0] == 0 and np.all(array[1:] >= array[:-1]) and int(array[-1]) in named
        order = CUMULATIVE if is_cumulative else "any"
        lengths = lengths_in(array, order)
        if (total := named.get(int(lengths.sum()))) is None:
            return None
        if is_cumulative and lengths.size in named and named[lengths.size] != total:
            self.one_more[own] = named[lengths.size]
        elif is_cumulative and lengths.size in (1, *self.numbers):
            self.fixed.add(own)
        # A number beside them may promise the longest.
        longest = min((each for each in self.numbers if each >= lengths.max()), default=math.inf)
        return replace(role, low=min(int(lengths.min()), 1), high=longest, total=total, order=order)

    def neighbours(self) -> Neighbours:
        runs = {
            math.prod(self.sizes[name] for name in run): run
            for length in range(_MOST_FACTORS + 1, 0, -1)
            for role in reversed(self.roles)
            for names in [tuple(name for name in role.axes if name)]
            for run in (names[start : start + length] for start in range(len(names) - length + 1))
        }

        def following(nested: Any) -> Any:
            def follows(leaf: Any) -> bool:
                return type(leaf) is int and leaf >= LEAST_FOLLOWED and leaf in runs

            is_followed = any(map(follows, leaves(nested)))
            return map_leaves(lambda x: Product(runs[x]) if follows(x) else x, nested) if is_followed else nested

        allowed = {
            name: (size,) if name in self.fixed else range(1, _UNLIMITED)
            for name, size in self.sizes.items()
            if name not in self.one_more
        }
        attrs = {name: following(each) for name, each in self.example.attrs.items()}
        domain = Domain(tuple(self.roles), self.sizes, allowed)
        last = sorted({name for role in self.roles for name in role.axes[-1:] if name and self.sizes[name] > 1})
        multiples = tuple((a, b) for a, b in itertools.permutations(last, 2) if self.sizes[b] % self.sizes[a] == 0)
        return Neighbours(domain, tuple(map(following, self.others)), attrs, self.bounds, self.one_more, multiples)

    def limits(self) -> dict[str, Sequence[int]]:
        """The sizes that a variation may change. What is kept as it was given cannot grow."""
        least, most = dict.fromkeys(self.sizes, 1), dict.fromkeys(self.sizes, _UNLIMITED)
        for role in self.roles:
            most |= {name: self.sizes[name] for name in role.axes if name and role.order == AS_GIVEN}
        fixed = {*self.fixed, *self.one_more}
        for role in self.indexing if self.is_entangled else ():
            fixed |= {name for name in (*role.axes, role.total) if name}
            fixed |= {self.one_more[name] for name in role.axes if name in self.one_more}
            least |= {name: self.sizes[name] for names in self.bounds.get(role.name, ()) for name in names}
        return {name: range(least[name], most[name] + 1) for name in self.sizes if name not in fixed}


def _float_structure(array: Any) -> str:
    values = array.sample(SAMPLE) if isinstance(array, Resident) else array
    if values.size <= _FEW or values.dtype.kind == "c":
        return "any"
    if array.ndim > 1 and array.shape[-1] == array.shape[-2] > 2 and _is_triangular_or_symmetric(array):
        return AS_GIVEN
    wide = values.astype(np.float64)
    if not np.isfinite(wide).all() or (wide.min() < wide.max() and np.all((wide == wide.min()) | (wide == wide.max()))):
        is_one_hot = wide.ndim > 1 and wide.min() == 0 and np.all(wide.sum(-1) == 1)
        return PROBABILITIES if is_one_hot else AS_GIVEN  # a mask
    slack = 8 * Precision.of(values.dtype).epsilon
    return PROBABILITIES if wide.min() >= 0 and wide.shape[-1] > 1 and np.all(abs(wide.sum(-1) - 1) < slack) else "any"


def _is_triangular_or_symmetric(array: Any) -> bool:
    shape = (*[1] * (array.ndim - 2), _CORNER, _CORNER)
    corner = array.corner(shape) if isinstance(array, Resident) else array[tuple(map(slice, shape))]
    x = corner.astype(np.float64)
    return bool(x.min() < x.max()) and any(np.array_equal(x, each) for each in (np.triu(x), np.tril(x), x.mT))


def _products_above(value: float, sizes: Mapping[str, int]) -> tuple[tuple[str, ...], ...]:
    """Those that reach the value, and have no factor to spare."""
    found: list[tuple[str, ...]] = []
    for count in range(1, _MOST_FACTORS + 1):
        for names in itertools.combinations(sizes, count):
            if math.prod(map(sizes.__getitem__, names)) >= value and not any({*each} <= {*names} for each in found):
                found.append(names)
    return tuple(found)
