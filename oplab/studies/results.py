"""What a study of a gradient finds."""

from __future__ import annotations

import math
from dataclasses import dataclass, field

import numpy as np

from oplab.checker.judge.differences import Direction
from oplab.checker.model.blocks import Blocks
from oplab.checker.model.failure import format_index

STATUSES = ("wrong", "subgradient", "noisy", "right")
"""From the most to the least in need of a look."""
MAP_STATUSES = ("wrong", "unjudged", "subgradient", "noisy", "not wrong", "right")
"""The same for all entries. One that is `not wrong` has only been judged along with all the others."""
JACOBIAN_SIDE = 24
Index = tuple[int, ...]


@dataclass(frozen=True)
class Entry:
    """One element of a gradient. Or several, for tied inputs whose gradients are only wrong when added up."""

    members: tuple[tuple[str, Index], ...]
    """The name of the input and the index of each element."""
    value: float
    """Of the input."""
    status: str
    """One of `STATUSES`. A `subgradient` lies between the slopes at a kink; `noisy` has no verdict."""
    claimed: float
    measured: float = math.nan
    uncertainty: float = math.inf
    """How far the true slope, or a valid subgradient, may lie from `measured`."""
    allowance: float = 0.0
    """What the rounding of a sound backward may add to that."""
    direction: Direction = field(kw_only=True, repr=False, compare=False)

    @property
    def label(self) -> str:
        names = [name + format_index(index) for name, index in self.members]
        return " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])

    @property
    def error(self) -> float:
        return self.claimed - self.measured

    @property
    def tolerance(self) -> float:
        return self.uncertainty + self.allowance


@dataclass(frozen=True)
class Survey:
    """All of one gradient at once, as the checker marks it in a failure. It tells no kink from a smooth place."""

    slopes: np.ndarray
    """NaN where none was measured."""
    wrong: np.ndarray


@dataclass(frozen=True)
class ErrorMap:
    """One gradient in blocks, each of which shows its worst entry."""

    blocks: Blocks
    places: np.ndarray
    """The flat index of that entry."""
    statuses: np.ndarray
    """Its place in `MAP_STATUSES`."""
    errors: np.ndarray
    """Claimed less measured, if it is wrong; else 0."""


@dataclass(frozen=True)
class StepErrors:
    """Central difference quotients, from coarse steps to fine ones."""

    steps: np.ndarray
    off_claim: np.ndarray
    """How far each is from the claim. It levels off at the error of a wrong gradient."""
    off_finer: np.ndarray
    """How far each is from the next: truncation at coarse steps, rounding at fine ones."""
    best_step: float
    """Where the one gives way to the other."""


@dataclass(frozen=True)
class Section:
    """`<upstream, output>` as an entry moves by `offsets`, less its value at the example. NaN outside the domain."""

    offsets: np.ndarray
    function: np.ndarray
    tangent: np.ndarray


@dataclass(frozen=True)
class Jacobians:
    """A row for each element of the outputs, and a column for each element of the inputs."""

    rows: list[str]
    columns: list[str]
    claimed: np.ndarray
    measured: np.ndarray
    differs: np.ndarray
    """Where neither rounding nor a kink explains the difference."""
