"""Descriptions of attributes: the arguments that are not arrays.

An attribute may also be a plain value, a function of sizes and other attributes, or a Hypothesis strategy.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from oplab.errors import DefinitionError
from oplab.inputs.dims import Formula


@dataclass(frozen=True)
class Axis:
    of: int


@dataclass(frozen=True)
class Choice:
    values: tuple[Any, ...]


@dataclass(frozen=True)
class Number:
    low: float | Formula
    high: float | Formula


def axis(*, of: int = 0) -> Axis:
    """An axis of the argument at position `of`, counted from the front or from the back."""
    if not isinstance(of, int) or of < 0:
        raise DefinitionError(f"axis: `of` is the position of an array argument, such as 0; got {of!r}")
    return Axis(of)


def choice(*values: Any) -> Choice:
    """One of `values`. Put the simplest first: counterexamples shrink towards it."""
    if not values:
        raise DefinitionError("choice needs at least one value, as in choice(False, True)")
    return Choice(values)


def number(low: float | Formula, high: float | Formula) -> Number:
    """A number from `low` to `high`, both included: an int if both are ints. A bound may be a function of sizes."""
    if not callable(low) and not callable(high) and not low <= high:
        raise DefinitionError(f"number({low!r}, {high!r}) allows nothing; put the lower bound first")
    return Number(low, high)
