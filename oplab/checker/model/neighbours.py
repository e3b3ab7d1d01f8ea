"""Which calls are as valid as a given one, at other sizes."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from oplab.checker.model.domain import Domain, Role
from oplab.nesting import map_leaves

_MOST_SHARES = 4


@dataclass(frozen=True)
class Product:
    """A whole-number argument that is a product of sizes, such as a count of elements or a stride."""

    names: tuple[str, ...]


@dataclass(frozen=True)
class Neighbours:
    """A `Resizer` for given arrays."""

    given: Domain
    others: tuple[Any, ...]
    """The arguments that hold no array, with a `Product` for each number that follows the sizes."""
    attrs: Mapping[str, Any]
    bounds: Mapping[str, tuple[tuple[str, ...], ...]]
    """By integer array: the sizes, and products of sizes, that its values may be limited by."""
    one_more: Mapping[str, str]
    """The axes of cumulative lengths, and the size that each is one more than."""
    multiples: tuple[tuple[str, str], ...] = ()
    """Pairs of last axes, the second a multiple of the first."""

    def resized(self, sizes: Mapping[str, int]) -> tuple[Domain, tuple[Any, ...], dict[str, Any]] | None:
        sizes = {**sizes, **{name: sizes[other] + 1 for name, other in self.one_more.items()}}
        if any(sizes[name] not in allowed for name, allowed in self.given.allowed.items()):
            return None
        if any(self._would_broadcast(sizes, *pair) for pair in self.multiples):
            return None
        roles = tuple(self._role(role, sizes) for role in self.given.roles)
        if not all(self._has_room(role, sizes) for role in roles if role.name in self.bounds):
            return None

        def value(leaf: Any) -> Any:
            return math.prod(sizes[name] for name in leaf.names) if isinstance(leaf, Product) else leaf

        def filled(nested: Any) -> Any:
            return map_leaves(value, nested) if _follows(nested) else nested

        domain = replace(self.given, roles=roles, sizes=sizes, resizer=self)
        return domain, tuple(map(filled, self.others)), {name: filled(each) for name, each in self.attrs.items()}

    def _would_broadcast(self, sizes: Mapping[str, int], unit: str, whole: str) -> bool:
        """A row may be cut into a few shares that each meet the `unit`. If either is 1, a reference takes any sizes."""
        factor = self.given.sizes[whole] // self.given.sizes[unit]
        if sizes[whole] == factor * sizes[unit] or sizes[whole] == sizes[unit] == 1:
            return False
        return sizes[unit] == 1 or (factor <= _MOST_SHARES and sizes[whole] < 2 * factor)

    def _role(self, role: Role, sizes: Mapping[str, int]) -> Role:
        """Valid whichever of its possible bounds is the real one."""
        limits = [role.high]
        for names in self.bounds.get(role.name, ()):
            given, now = (math.prod(each[name] for name in names) for each in (self.given.sizes, sizes))
            limits.append(now if given == role.high else now - 1)  # a length may equal its bound
        return replace(role, high=min(limits))

    def _has_room(self, role: Role, sizes: Mapping[str, int]) -> bool:
        needed = math.prod(sizes[axis] for axis in role.axes if axis) if role.order == "distinct" else 1
        return role.high - role.low + 1 >= needed


def _follows(nested: Any) -> bool:
    return isinstance(nested, Product) or (isinstance(nested, list | tuple) and any(map(_follows, nested)))
