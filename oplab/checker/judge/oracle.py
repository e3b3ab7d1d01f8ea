"""A function that the judges may call around an example: the reference or, failing that, the kernel itself."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache

import ml_dtypes
import numpy as np

from oplab.checker.example import Example, with_arrays
from oplab.nesting import leaves
from oplab.operators.kernel import Hook
from oplab.types import is_float

FLOAT64 = np.dtype("float64")
Arrays = Sequence[np.ndarray]


@cache
def _epsilon(dtype: np.dtype) -> float:
    return float(ml_dtypes.finfo(dtype).eps)


def epsilon_of(arrays: Iterable[np.ndarray]) -> float:
    """The spacing at 1 of the coarsest float dtype among the arrays."""
    return max((_epsilon(array.dtype) for array in arrays if is_float(array.dtype)), default=_epsilon(FLOAT64))


@cache
def limits_of(dtype: np.dtype) -> tuple[float, float]:
    """The smallest normal and the largest finite number."""
    info = ml_dtypes.finfo(dtype)
    return float(info.tiny), float(info.max)


def magnitude(array: np.ndarray) -> float:
    """The largest finite absolute value."""
    if not array.size or not is_float(array.dtype):
        return 0.0
    largest = max(float(array.max()), -float(array.min()))
    return largest if largest < np.inf else float(abs(array).max(where=np.isfinite(array), initial=0))


def handed_over(example: Example, arrays: Arrays, wide: bool) -> tuple[object, ...]:
    """The example's arguments with these arrays, which the callee may overwrite, in float64 if `wide`."""
    placed = []
    for array, own, role in zip(arrays, example.arrays, example.roles, strict=True):
        dtype = FLOAT64 if wide and is_float(own.dtype) else own.dtype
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
        if any(example.arrays[position].dtype != FLOAT64 for position in example.float_positions):
            self.takes_float64 = wide
        seen = [array for array in [*value, *(() if wide else example.arrays)] if is_float(array.dtype)]
        coarsest = max(seen, key=lambda array: _epsilon(array.dtype), default=None)
        if coarsest is not None and coarsest.dtype != FLOAT64 and example.float_positions:
            self.narrowest = coarsest.dtype
        return Oracle(example, lambda arrays: self.call(example, arrays, wide), value, epsilon_of(seen))
