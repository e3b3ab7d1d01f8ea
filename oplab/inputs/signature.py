"""One family of valid calls: a description for each argument."""

from __future__ import annotations

import inspect
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from oplab.errors import DefinitionError
from oplab.inputs.arrays import Array, ListOf, Optional
from oplab.inputs.attributes import Axis, Choice, Number
from oplab.inputs.dims import SizeLimit, formula_in, is_group, name_of, parameters_of, parse_limits

_FACTORS, _ANY = range(1, 9), range(1, 4097)
"""The limits on a name that stands only in formulas: beside another name, and alone."""


def array_of(description: Any) -> Array | None:
    """The array description in an argument's description, if it has one."""
    if isinstance(description, ListOf | Optional):
        return description.element
    return description if isinstance(description, Array) else None


class Signature:
    """Descriptions of the positional `arguments` and of the keyword `attrs`, with the limits on their `sizes`."""

    def __init__(
        self, arguments: Sequence[Any], attrs: Mapping[str, Any] | None = None, sizes: Mapping[str, Any] | None = None
    ) -> None:
        self.arguments = tuple(arguments)
        self.attrs = dict(attrs or {})
        self.arrays = [array for array in map(array_of, self.arguments) if array]
        self.sizes: dict[str, SizeLimit] = {}
        for array in self.arrays:
            for name, limit in array.sizes.items():
                if self.sizes.setdefault(name, limit) != limit:
                    raise DefinitionError(f"size {name!r} has two different limits; give it on one argument only")
        self.sizes |= parse_limits(sizes)
        self._add_formulas()
        self._require_known_names()

    def _add_formulas(self) -> None:
        dims = [dim for array in self.arrays for dim in (*array.dims, array.below, array.total) if isinstance(dim, str)]
        for dim in dims:
            if formula := formula_in(dim):
                self.sizes[dim] = formula
                for name in parameters_of(formula):
                    if name not in dims and name not in self.attrs:
                        self.sizes.setdefault(
                            name, _FACTORS if "*" in dim and len(parameters_of(formula)) > 1 else _ANY
                        )

    def changed(self, arguments: Sequence[Any], attrs: Mapping[str, Any]) -> Signature:
        """Other arguments and attributes, under those of the limits that still apply to them."""
        result = Signature.__new__(Signature)
        result.arguments, result.attrs = tuple(arguments), dict(attrs)
        result.arrays = [array for array in map(array_of, arguments) if array]
        result.sizes = self.sizes
        return result

    @property
    def size_names(self) -> list[str]:
        """The single sizes, in order of first use. One that only `below=` or `sizes=` names is included."""
        names = [dim for array in self.arrays for dim in array.dims if isinstance(dim, str) and not is_group(dim)]
        names += [name for name in self.sizes if name not in self.group_names]
        return [name for name in dict.fromkeys(names) if name != "_"]

    @property
    def group_names(self) -> list[str]:
        return list(dict.fromkeys(name_of(dim) for array in self.arrays for dim in array.dims if is_group(dim)))

    def _require_known_names(self) -> None:
        in_dims = {name_of(dim) for array in self.arrays for dim in array.dims if isinstance(dim, str)}
        referred = [name for array in self.arrays for name in (array.below, array.total) if name is not None]
        referred += [name for formula in self._formulas() for name in parameters_of(formula)]
        listed = ", ".join(sorted(in_dims)) or "none"
        for name in referred:
            if name not in in_dims and name not in self.sizes and name not in self.attrs:
                raise DefinitionError(
                    f"no size or attribute is named {name!r} (the sizes are: {listed}); "
                    f"use it in some dims, or give it a limit as in sizes={{{name!r}: range(1, 100)}}"
                )
        if unused := set(self.sizes) - in_dims - set(referred):
            raise DefinitionError(f"there is a limit on {min(unused)!r}, but no such size; the sizes are: {listed}")
        for name, attribute in self.attrs.items():
            if array_of(attribute):
                raise DefinitionError(f"attribute {name!r} is described as an array; pass arrays as positional inputs")
        for attribute in (*self.arguments, *self.attrs.values()):
            if isinstance(attribute, Axis) and attribute.of >= len(self.arguments):
                raise DefinitionError(f"axis(of={attribute.of}) points past the {len(self.arguments)} argument(s)")

    def _formulas(self) -> Iterator[Any]:
        candidates = [*self.sizes.values(), *self.attrs.values()]
        for described in (*self.arrays, *self.arguments, *self.attrs.values()):
            if isinstance(described, Array | Number):
                candidates += [described.low, described.high, getattr(described, "or_value", None)]
            elif isinstance(described, Choice):
                candidates += described.values
        return filter(inspect.isfunction, candidates)

    def __repr__(self) -> str:
        words = [*map(repr, self.arguments), *(f"{name}={value!r}" for name, value in self.attrs.items())]
        return f"({', '.join(words)})"
