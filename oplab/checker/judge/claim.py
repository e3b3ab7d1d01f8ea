"""The gradient that a backward gave at an example, and what can be said of one entry of it."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from oplab.checker.judge.differences import Differences, Direction, flatten, shaped_like
from oplab.checker.judge.evidence import Evidence
from oplab.checker.model.failure import Fault, format_index, format_pair
from oplab.checker.model.precision import Arithmetic, Tolerance
from oplab.types import format_shape

Gradients = Sequence[np.ndarray | None]
NOT_SMOOTH, TOO_NOISY, NOT_FINITE = "not smooth", "too noisy", "not finite close by"


@dataclass(frozen=True)
class Focus:
    """Where a larger example's gradient was wrong, and by what. It spares a large example the whole search."""

    position: int
    index: tuple[int, ...]
    got: float
    expected: float


@dataclass
class Finding:
    """All are slopes along a direction, which moves one entry or one group of ties by its own size."""

    claimed: float
    slope: float = math.nan
    uncertainty: float = math.inf
    """How far the true slope, or a valid subgradient, may lie from `slope`."""
    allowance: float = 0.0
    """What the rounding of a sound backward may add to that."""
    undecided: str = ""
    """Why there is no verdict, if there is none."""

    @property
    def error(self) -> float:
        return abs(self.claimed - self.slope)

    @property
    def is_off(self) -> bool:
        return self.error > self.uncertainty + self.allowance or (
            math.isnan(self.claimed) and math.isfinite(self.slope)
        )

    @property
    def is_wrong(self) -> bool:
        return self.is_off and not self.undecided

    @property
    def severity(self) -> float:
        return self.error / (self.uncertainty + self.allowance + 1e-300) if math.isfinite(self.error) else math.inf


class CommonError(Fault):
    """No entry is wrong alone, but they are off together."""


class GradientJudge(Protocol):
    claim: Claim

    def judge(self, evidence: Evidence, focus: Focus | None = None) -> None:
        """Raises a `Fault` if an entry is wrong."""

    def entry(self, direction: Direction) -> Finding: ...

    def every_entry(self, position: int) -> tuple[np.ndarray, np.ndarray] | None:
        """The right gradient of one input, and where the claim clearly differs; `None` if that costs too much."""


def require_gradient_types(
    arrays: Sequence[np.ndarray], names: Sequence[str], gradients: Sequence[Any], positions: Sequence[int]
) -> None:
    for position in positions:
        array, gradient, label = arrays[position], gradients[position], f"gradient of {names[position]}"
        details = {"label": label, "got": gradient, "position": position}
        if gradient is not None and gradient.shape != array.shape:
            shapes = f"{format_shape(gradient.shape)} where {names[position]} has {format_shape(array.shape)}"
            raise Fault("shape", f"the {label} has shape {shapes}", **details)
        if gradient is not None and gradient.dtype != array.dtype:
            raise Fault("dtype", f"the {label} is {gradient.dtype} where {names[position]} is {array.dtype}", **details)


class Claim:
    def __init__(
        self,
        differences: Differences,
        gradients: Gradients,
        arithmetic: Arithmetic,
        tolerance: Tolerance,
        is_hurried: bool = False,
        is_chained: bool = False,
    ) -> None:
        """`is_chained` says that it comes from the chain rule over parts that are judged alone."""
        self.differences, self.gradients, self.flat = differences, gradients, differences.flat
        self.arithmetic, self.tolerance = arithmetic, tolerance
        self.is_hurried, self.is_chained = is_hurried, is_chained
        self.example = self.flat.example
        self.at_scaled_upstream: Callable[[float], Gradients] | None = None
        self.values = self.joined(gradients)
        self.judged = self.flat.sizes > 0
        for position, span in self.flat.spans.items():
            self.judged[span] &= gradients[position] is not None

    def joined(self, gradients: Gradients) -> np.ndarray:
        arrays = self.example.arrays
        each = [np.zeros_like(arrays[p]) if (given := gradients[p]) is None else given for p in self.flat.spans]
        return flatten(each, self.flat.dtype)

    def tolerance_at(self, slope: float, direction: Direction) -> float:
        amount = float(direction.amounts[0])
        return float(self.tolerance.at(slope / amount) * amount) if self.tolerance.is_given else 0.0

    def mask_for(self, position: int, marked: np.ndarray) -> np.ndarray:
        """From a flat one, which has two entries for a complex number."""
        array = self.example.arrays[position]
        return np.asarray(marked.reshape(*array.shape, 2 if array.dtype.kind == "c" else 1).any(-1))

    def fault(
        self,
        direction: Direction,
        finding: Finding,
        expected: np.ndarray | None = None,
        wrong: np.ndarray | None = None,
        common: str = "",
    ) -> Fault:
        """`expected` and `wrong` are flat, and cover the input of the first entry, if all of it was judged."""
        position, index = self.flat.locate(direction.first)
        span, name, got = self.flat.spans[position], self.example.names[position], self.gradients[position]
        assert got is not None
        amount, marked = float(direction.amounts[0]), np.zeros(self.values.size, bool)
        marked[direction.entries] = True
        if expected is None:
            expected = np.full(span.stop - span.start, np.nan, self.flat.dtype)
            expected[marked[span]] = finding.slope / amount if direction.amounts.size == 1 else np.nan
        claimed = got[index] if direction.amounts.size == 1 and got.dtype.kind != "c" else finding.claimed / amount
        have, want = format_pair(claimed, finding.slope / amount, digits=5)
        if direction.amounts.size == 1:
            part = ("real part of the ", "imaginary part of the ")[(direction.first - span.start) % 2]
            what = f"{part * (got.dtype.kind == 'c')}gradient of {name}{format_index(index)}"
            message = f"the {what} is {have} where the slope is {want}"
        else:
            places = [self.flat.locate(int(entry)) for entry in np.flatnonzero(marked)[:3]]
            tied = ", ".join(self.example.names[p] + format_index(at) for p, at in places)
            more = f" and {direction.amounts.size - 3} more" if direction.amounts.size > 3 else ""
            message = f"the gradients of the tied {tied}{more} add up to {have} where their joint slope is {want}"
        return (CommonError if common else Fault)(
            "value" if np.isfinite(got[index]) else "nonfinite",
            f"the gradient of {name} is {common}; {message}" if common else message,
            label=f"gradient of {name}",
            got=got,
            expected=shaped_like(expected, got),
            wrong=self.mask_for(position, marked[span] if wrong is None else wrong | marked[span]),
            index=index,
            position=position,
            severity=finding.severity,
        )

    def tied_groups(self, limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """The entries that share their value with another, in order of it, and the edges of the groups."""
        values = self.flat.values[:limit]
        order = np.argsort(values, kind="stable")
        # A value that also occurs in an input without a gradient can only move apart from it.
        order = order[self.judged[order]]
        equal = values[order][1:] == values[order][:-1]
        members = order[np.append(equal, False) | np.append(False, equal)] if equal.any() else order[:0]
        starts = np.flatnonzero(np.append(True, values[members][1:] != values[members][:-1])[: members.size])
        return members, np.append(starts, members.size)
