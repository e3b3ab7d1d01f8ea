"""The code under test, with everything that is claimed about it, in one form whatever the user passed."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from oplab.operators.kernel import Hook, Kernel


@dataclass(frozen=True)
class Subject:
    name: str
    argument_names: tuple[str, ...]
    kernel: Kernel
    output_types: Callable[[tuple[Any, ...], Mapping[str, Any]], Any] | None = None
    """Declares the outputs. It raises `InputError` for a call that is outside the domain."""
    reference: Hook | None = None
    backward: Hook | None = None
    reference_backward: Hook | None = None
    mutates: frozenset[int] = frozenset()
    """The positions of the arguments that the kernel writes on purpose."""
    rtol: float | None = None
    atol: float | None = None
    device: str | None = None
    max_elements: int | None = None
    """For a slow device: the most elements to put in one array."""
    most_examples: int | None = None
    """For a slow device: how many examples to try, unless the caller says."""
    notes: tuple[str, ...] = ()
    skipped: tuple[str, ...] = ()

    @property
    def has_own_tolerance(self) -> bool:
        return self.rtol is not None or self.atol is not None

    def own_tolerance(self, expected: Any) -> Any:
        return (self.atol or 0.0) + (self.rtol or 0.0) * abs(expected)
