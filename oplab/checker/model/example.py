"""One call of the code under test, with the exact layout of every array."""

from __future__ import annotations

import copy
import zlib
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from oplab.checker.model.domain import Domain, Role, guess_domain
from oplab.checker.model.resident import Resident
from oplab.errors import DefinitionError
from oplab.nesting import Record, leaves, map_leaves
from oplab.types import is_inexact, unmasked

Upstream = tuple[np.ndarray | None, ...]
"""A gradient for each output; `None` for one that is not a float array."""


_ARRAYS = (np.ndarray, Resident)


def arrays_in(nested: Any) -> list[np.ndarray]:
    """Among a given example's, some may be `Resident`. Those have only a shape and a dtype, until `on_host`."""
    return [leaf for leaf in leaves(nested) if isinstance(leaf, _ARRAYS)]  # type: ignore[misc]


def with_arrays(nested: Any, arrays: Iterable[Any]) -> Any:
    remaining = iter(arrays)
    return map_leaves(lambda leaf: next(remaining) if isinstance(leaf, _ARRAYS) else leaf, nested)


def array_names(inputs: Sequence[Any], names: Sequence[str]) -> list[str]:
    """A name for each array, given one for each argument."""
    padded = [*names, *(f"x{position}" for position in range(len(names), len(inputs)))]
    return [each for name, argument in zip(padded, inputs, strict=False) for each in _names_in(argument, name)]


def _names_in(argument: Any, name: str) -> list[str]:
    if isinstance(argument, Record):
        return [each for key, field in argument.items() for each in _names_in(field, f"{name}[{key}]")]
    if isinstance(argument, _ARRAYS):
        return [name]
    return [f"{name}[{position}]" for position in range(len(arrays_in(argument)))]


def is_tensor(value: Any) -> bool:
    """An array of any library."""
    return hasattr(type(value), "__dlpack__") or isinstance(value, Resident)


def fingerprint(values: Any) -> Hashable:
    """Equal for values that print alike, and whose arrays have the same bytes and strides."""
    return repr(values), *((array.tobytes(), array.strides) for array in arrays_in(values))


class Example:
    """The arguments of one call. Pass it to `check` as `inputs` to run exactly that call.

    `upstream` is the gradient of the output, or a tuple with one for each output. `earlier` is a call to make first.
    `ranges` gives the valid `(low, high)` of each array, where that is far from 1. The arrays may be PyTorch's, JAX's
    or CuPy's.
    """

    is_variation = False
    """Whether it was made up from given arrays, so that the kernel may refuse it."""
    configuration: int | None = None
    """Of an autotuned kernel. `None` is each in turn."""

    def __init__(
        self,
        *inputs: Any,
        attrs: Mapping[str, Any] | None = None,
        upstream: Any = None,
        earlier: Example | None = None,
        ranges: Sequence[tuple[float, float]] | None = None,
        _domain: Domain | None = None,
    ) -> None:
        self.inputs = inputs
        self.attrs = dict(attrs or {})
        self.upstream: Upstream | None = (upstream,) if is_tensor(upstream) else upstream
        self.earlier = earlier
        self.arrays = unmasked(arrays_in(inputs))
        self.domain = _domain or guess_domain(self.arrays, array_names(inputs, ()))
        self.make_upstream: Callable[[Sequence[np.ndarray]], Upstream] | None = None
        """Gives the upstream gradient once the outputs' shapes are known."""
        self.ranges = ranges
        if ranges is not None and sum(map(is_tensor, leaves(inputs))) == len(self.arrays) > 0:
            if len(ranges) != len(self.arrays):
                raise DefinitionError(f"Example: {len(ranges)} ranges for {len(self.arrays)} arrays; give one for each")
            bounded = zip(self.roles, ranges, strict=True)
            roles = tuple(replace(role, low=low, high=high, guessed=False) for role, (low, high) in bounded)
            self.domain = replace(self.domain, roles=roles)

    @property
    def roles(self) -> tuple[Role, ...]:
        return self.domain.roles

    @property
    def names(self) -> list[str]:
        """A name for each of `arrays`."""
        return [role.name for role in self.roles]

    @property
    def size(self) -> int:
        """The number of elements over all inputs."""
        return sum(array.size for array in self.arrays)

    def rng(self, *keys: int) -> np.random.Generator:
        """Seeded by the values, so that a verdict depends on the example alone, and replays."""
        return np.random.default_rng([*keys, *(zlib.crc32(array.flat[:256].tobytes()) for array in self.arrays)])

    @property
    def float_positions(self) -> list[int]:
        return [position for position, array in enumerate(self.arrays) if is_inexact(array.dtype)]

    def changed(self, **fields: Any) -> Example:
        """A copy with other `arrays`, `inputs`, `attrs`, `upstream`, `earlier` or `domain`."""
        result = copy.copy(self)
        if "upstream" in fields:
            result.make_upstream = None
        vars(result).update(fields)
        if "arrays" in fields:
            result.inputs = with_arrays(result.inputs, result.arrays)
        result.arrays = arrays_in(result.inputs)
        return result

    def on_host(self) -> Example:
        if not any(isinstance(each, Resident) for each in self.arrays):
            return self
        return self.changed(arrays=[each.on_host() if isinstance(each, Resident) else each for each in self.arrays])

    def with_array(self, position: int, array: np.ndarray) -> Example:
        return self.changed(arrays=[*self.arrays[:position], array, *self.arrays[position + 1 :]])

    def named(self, names: Sequence[str]) -> Example:
        """With the arguments' real names, where it only had stand-ins."""
        if self.domain.resizer or self.names != array_names(self.inputs, ()):
            return self
        renamed = dict(zip(self.names, array_names(self.inputs, names), strict=True))

        def rename(axis: str | None) -> Any:
            owner, dot, rest = (axis or "").rpartition(".")
            return axis and renamed.get(owner, owner) + dot + rest

        roles = tuple(
            replace(
                role,
                name=renamed[role.name],
                axes=tuple(map(rename, role.axes)),
                below=rename(role.below),
                total=rename(role.total),
            )
            for role in self.roles
        )
        sizes = {rename(axis): size for axis, size in self.domain.sizes.items()}
        return self.changed(domain=replace(self.domain, roles=roles, sizes=sizes))

    def __repr__(self) -> str:
        shown = [
            f"{name}={array.dtype}{list(array.shape)}" for name, array in zip(self.names, self.arrays, strict=True)
        ]
        return f"Example({', '.join([*shown, *(f'{name}={value!r}' for name, value in self.attrs.items())])})"
