"""What the checker knows about the valid neighbours of an example."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Protocol

import numpy as np

from oplab.checker.model.constants import SAMPLE
from oplab.checker.model.layouts import arrange, layout_name
from oplab.checker.model.resident import Resident
from oplab.types import is_inexact

ORDINARY = (0.5, 2.0)
"""The magnitudes of an ordinary input: neither large nor small."""


@dataclass(frozen=True)
class Role:
    """One array of a call. Axes with equal names are cut together; an axis without a name is never cut."""

    name: str
    axes: tuple[str | None, ...]
    low: float
    high: float
    nonfinite: bool = False
    layouts: tuple[str, ...] = ("C",)
    below: str | None = None
    total: str | None = None
    order: str = "any"
    """`"sorted"` or `"distinct"` for indices, or one of those in `structure.py`."""
    or_values: tuple[int, ...] = ()
    """What indices may hold besides positions."""
    guessed: bool = False
    """The range was read off concrete values, so the real one is probably wider."""
    fixed: bool = False
    """The caller gave this array among descriptions, so shrinking leaves it alone."""

    @property
    def reach(self) -> tuple[float, float]:
        """The range within which the judges may move a value."""
        if not self.guessed:
            return self.low, self.high
        return (-np.inf if self.low < 0 else 0.0), (np.inf if self.high > 0 or self.low >= 0 else 0.0)

    def holding(self, array: np.ndarray) -> Role:
        """With a range that takes in these values. A move that is clipped back into it would pass for rounding."""
        if not is_inexact(array.dtype) or isinstance(array, Resident):
            return self
        values = np.stack([array.real, array.imag]) if array.dtype.kind == "c" else array
        values = values[np.isfinite(values)].astype(np.float64)
        return replace(self, low=float(values.min(initial=self.low)), high=float(values.max(initial=self.high)))

    def plain(self, values: np.ndarray) -> np.ndarray:
        """`values` in the simplest layout that is allowed."""
        return arrange(values, "C" if self.layouts[0] == "broadcast" else self.layouts[0])


class Resizer(Protocol):
    """Whatever made an example, and can say what follows from other sizes."""

    def resized(self, sizes: Mapping[str, int]) -> tuple[Domain, tuple[Any, ...], dict[str, Any]] | None:
        """The domain, the positional arguments that are not arrays, and the attributes; `None` if not allowed."""


@dataclass(frozen=True)
class Domain:
    roles: tuple[Role, ...]
    sizes: Mapping[str, int]
    allowed: Mapping[str, Sequence[int]] = field(default_factory=dict)
    resizer: Resizer | None = None
    opaque: bool = False
    """Its arrays may not be cut or edited: it is a replay, or only the strategy that made it knows what is valid."""


def guess_domain(arrays: Sequence[np.ndarray], names: Sequence[str], opaque: bool = False) -> Domain:
    """The domain that concrete arrays suggest: equal sizes go together, and values stay within those seen."""
    labels: dict[Any, str] = {}
    sizes: dict[str, int] = {}
    all_axes = []
    for array, name in zip(arrays, names, strict=True):
        axes = []
        for axis, size in enumerate(array.shape):
            shared = size > 1
            label = labels.setdefault(size if shared else (name, axis), f"{name}.shape[{axis}]")
            sizes[label] = size
            axes.append(label if size != 1 or len(arrays) == 1 else None)
        all_axes.append(tuple(axes))
    used = {label: size for label, size in sizes.items() if any(label in axes for axes in all_axes)}
    roles = [_guess_role(*each, used) for each in zip(arrays, names, all_axes, strict=True)]
    return Domain(tuple(roles), used, opaque=opaque)


def _guess_role(array: np.ndarray, name: str, axes: tuple[str | None, ...], sizes: Mapping[str, int]) -> Role:
    if isinstance(array, Resident):
        return _guess_role(array.sample(SAMPLE), name, axes, sizes)
    layouts = ("F", "C") if layout_name(array) == "F" else ("C",)
    whole, array = array, array[(*(slice(None if stride else 1) for stride in array.strides), ...)]  # if broadcast
    if array.dtype.kind == "c":
        return _guess_role(np.stack([array.real, array.imag]), name, axes, sizes)
    if is_inexact(array.dtype):
        finite = np.isfinite(array)
        seen = array if finite.all() else array[finite]
        seen = seen.astype(np.float32) if seen.itemsize == 1 else seen
        low, high = (float(seen.min()), float(seen.max())) if seen.size else (-1.0, 1.0)
        # Values of one sign may come closer to zero, but zero itself may be outside the domain.
        low, high = min(low, 1.0), max(high, -1.0)
        return Role(name, axes, low, high, not finite.all(), layouts, guessed=True)
    if array.dtype.kind not in "iu" or not array.size:
        return Role(name, axes, 0, 0, layouts=layouts, guessed=True)
    low, high = int(array.min()), int(array.max())
    others = {label: size for label, size in sizes.items() if label not in axes and low >= 0}
    total = next((label for label, size in others.items() if array.ndim == 1 and size == whole.sum()), None)
    above = [label for label in others if others[label] > high and not total]
    below = min(above, key=others.__getitem__, default=None)
    return Role(name, axes, min(low, 1), high, layouts=layouts, below=below, total=total, guessed=True)
