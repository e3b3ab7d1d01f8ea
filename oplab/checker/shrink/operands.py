"""The arrays of an example that can be edited, inputs and upstream gradients alike."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from oplab.checker.model.domain import Role
from oplab.checker.model.example import Example
from oplab.checker.model.layouts import arrange_like
from oplab.checker.model.structure import AS_GIVEN, STRUCTURED, conformed
from oplab.types import is_inexact


@dataclass(frozen=True)
class Operand:
    position: int
    is_upstream: bool = False

    def array(self, example: Example) -> np.ndarray:
        return (example.upstream or ())[self.position] if self.is_upstream else example.arrays[self.position]  # type: ignore[return-value]

    def role(self, example: Example) -> Role:
        if not self.is_upstream:
            return example.roles[self.position]
        name = "the upstream gradient" + (f" of output {self.position}" if len(example.upstream or ()) > 1 else "")
        layouts = next((role.layouts for role in example.roles if "C" not in role.layouts), ("C",))
        return Role(name, (), -math.inf, math.inf, layouts=layouts)

    def replaced(self, example: Example, array: np.ndarray) -> Example:
        if not self.is_upstream:
            return example.with_array(self.position, array)
        upstream = list(example.upstream or ())
        upstream[self.position] = array
        return example.changed(upstream=tuple(upstream))

    def with_values(self, example: Example, values: np.ndarray) -> Example | None:
        """In the same layout; `None` if that changes nothing, or leaves the range."""
        old, role = self.array(example), self.role(example)
        new = arrange_like(np.broadcast_to(values, old.shape).astype(old.dtype), old)
        if np.array_equal(new, old, equal_nan=is_inexact(old.dtype)):
            return None
        if role.order in STRUCTURED:
            is_valid = role.order != AS_GIVEN and np.array_equal(conformed(new, role.order), new)
            return self.replaced(example, new) if is_valid else None
        if old.dtype.kind not in "bS":
            changed = new[new != old].astype(np.complex128 if old.dtype.kind == "c" else np.float64).view(np.float64)
            if np.any((changed < role.low) | (changed > role.high)) and not role.nonfinite:
                return None
            finite = changed[np.isfinite(changed)]
            if np.any((finite < role.low) | (finite > role.high)):
                return None
        return self.replaced(example, new)


def operands_of(example: Example) -> list[Operand]:
    inputs = [Operand(position) for position, role in enumerate(example.roles) if not role.fixed]
    return inputs + [
        Operand(position, True) for position, each in enumerate(example.upstream or ()) if each is not None
    ]
