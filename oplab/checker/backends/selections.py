"""The steps of a reference that have more than one right answer: top-k, sorting and argmax, on ties."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Selection:
    """The axis along which it chooses is last."""

    keys: np.ndarray
    indices: np.ndarray
    axis: int
    """Where that axis was."""
    is_stable: bool = False
    """Whether equal keys keep their order."""
    is_ordered: bool = True

    @classmethod
    def of(cls, keys: Any, indices: Any, axis: int | None, **kind: bool) -> Selection:
        keys = np.asarray(keys).reshape(-1) if axis is None else np.asarray(keys)
        axis = (axis or 0) % keys.ndim
        indices = np.asarray(indices).reshape(*keys.shape[:axis], -1, *keys.shape[axis + 1 :])
        keys = keys.astype(np.float64) if keys.dtype.kind not in "iub" else keys.copy()
        return cls(np.moveaxis(keys, axis, -1), np.moveaxis(indices, axis, -1), axis, **kind)

    def with_ties_broken(self, rng: np.random.Generator) -> np.ndarray:
        order, shuffled = np.argsort(self.keys, stable=True), np.lexsort((rng.random(self.keys.shape), self.keys))
        twins = np.empty_like(order)
        np.put_along_axis(twins, order, shuffled, -1)
        return np.take_along_axis(twins, self.indices, -1)


@dataclass
class Selections:
    """Those of one run, which are known by their order."""

    free_ties: str = "unstable"
    chosen: Mapping[int, tuple[np.ndarray, int]] = field(default_factory=dict)
    """The indices that some are to give, and their axes."""
    recorded: list[Selection] | None = None
    count: int = 0

    def next(self, get: Callable[[], Selection], rng: np.random.Generator | None) -> np.ndarray | None:
        """With `rng`, ties are broken at random."""
        number, self.count = self.count, self.count + 1
        if number in self.chosen:
            indices, axis = self.chosen[number]
            return np.moveaxis(indices, -1, axis)
        if self.recorded is None and (rng is None or self.free_ties == "none"):
            return None
        selection = get()
        if self.free_ties != "unstable":
            selection = replace(selection, is_stable=self.free_ties == "none")
        if self.recorded is not None:
            self.recorded.append(selection)
        if rng is None or selection.is_stable:
            return None
        return np.moveaxis(selection.with_ties_broken(rng), -1, selection.axis)
