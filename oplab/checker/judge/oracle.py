"""A function that the judges may call around an example: the reference or, failing that, the kernel itself."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from oplab.checker.model.example import Example, with_arrays
from oplab.checker.model.precision import FLOAT64, Precision
from oplab.nesting import leaves
from oplab.operators.kernel import Hook
from oplab.types import is_float

Arrays = Sequence[np.ndarray]


def handed_over(example: Example, arrays: Arrays, wide: bool) -> tuple[object, ...]:
    """The example's arguments with these arrays, which the callee may overwrite, in float64 if `wide`."""
    placed = []
    for array, own, role in zip(arrays, example.arrays, example.roles, strict=True):
        dtype = FLOAT64.dtype if wide and is_float(own.dtype) else own.dtype
        placed.append(role.plain(np.array(array, dtype, order="C", copy=True if array is own else None)))
    return with_arrays(example.inputs, placed)


@dataclass
class Oracle:
    example: Example
    function: Callable[[Arrays], list[np.ndarray]]
    value: list[np.ndarray]
    """The outputs at the example."""
    epsilon: float
    """The precision of what it computes."""

    def __call__(self, arrays: Arrays) -> list[np.ndarray] | None:
        """The outputs at other arrays; `None` if it refuses them, or if the shapes come out differently."""
        try:
            outputs = self.function(arrays)
        except Exception:
            return None
        return outputs if [each.shape for each in outputs] == [each.shape for each in self.value] else None


class Reference:
    """The user's reference. It gets float64 copies, unless it turns out to refuse them."""

    def __init__(self, hook: Hook) -> None:
        self.hook = hook
        self.takes_float64: bool | None = None
        self.narrowest: np.dtype | None = None
        """The dtype that it computed in, if that was ever less than float64."""

    def call(self, example: Example, arrays: Arrays, wide: bool) -> list[np.ndarray]:
        return [np.asarray(leaf) for leaf in leaves(self.hook(handed_over(example, arrays, wide), example.attrs))]

    def at(self, example: Example) -> Oracle:
        """Raises whatever the reference raises, for an example outside its domain."""
        wide = self.takes_float64 is not False
        try:
            value = self.call(example, example.arrays, wide)
        except Exception:
            if self.takes_float64 is not None:
                raise
            wide = False
            value = self.call(example, example.arrays, wide)
        if any(example.arrays[position].dtype != FLOAT64.dtype for position in example.float_positions):
            self.takes_float64 = wide
        coarsest = Precision.coarsest([*value, *(() if wide else example.arrays)])
        if coarsest != FLOAT64 and example.float_positions:
            self.narrowest = coarsest.dtype
        return Oracle(example, lambda arrays: self.call(example, arrays, wide), value, coarsest.epsilon)
