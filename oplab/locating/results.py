"""What `locate` gives back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from oplab.checker import Report


@dataclass(eq=False)
class Layer:
    name: str
    verdict: str
    share: float
    """Its error over its allowance; 0 if it gives the reference's own bits, and NaN if it was not judged."""
    _report: Callable[[], Report] = field(repr=False)

    @cached_property
    def report(self) -> Report:
        """For a suspect after the first fault, the check runs now."""
        return self._report()


@dataclass(eq=False, repr=False)
class Location(Report):
    """A report whose `counterexample.node` is the dotted name of the first submodule at fault."""

    layers: dict[str, Layer] = field(default_factory=dict)
    """By dotted name, in the order in which they end. The model's own is empty."""
    _drawn: Callable[[], tuple[Any, Sequence[Any]]] = field(kw_only=True)
    """Gives a module with the reference's submodules, and positional arguments for it."""
