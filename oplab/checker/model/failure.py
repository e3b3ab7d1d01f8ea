"""What went wrong on one example."""

from __future__ import annotations

import math
import traceback
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from oplab.checker.model.example import Example

OWN_FILES = tuple(str(Path(__file__).parents[2] / package) for package in ("checker", "operators", "workers"))
"""Left out of tracebacks."""
SECOND_ORDER = "in the second derivative, "
"""How the message of such a failure starts."""
EDITED = "edited"
"""The `change` of a step that was made by hand, and has yet to be run."""


@dataclass(frozen=True, eq=False, repr=False)
class Failure:
    """A failing example. `Counterexample.steps` is a list of these."""

    example: Example
    part: str
    """`"forward"` or `"backward"`."""
    kind: str
    """One of value, nonfinite, shape, dtype, raised, bounds, wrote-input, unwritten, reused, patched, crash, hang."""
    message: str
    label: str = ""
    """What `got` is: `output`, `output[1]`, `gradient of x`, or an input's name."""
    got: np.ndarray | None = None
    expected: np.ndarray | None = None
    """Shaped like `got`. For a gradient it is NaN where the slope was not measured."""
    wrong: np.ndarray | None = None
    """True where `got` is wrong."""
    index: tuple[int, ...] | None = None
    """The worst element of `got`."""
    position: int | None = None
    """For a gradient, which of the example's arrays it belongs to."""
    severity: float = math.inf
    """The error over what rounding can explain."""
    change: str = "first found"
    """What shrinking did to the step before."""
    traceback: str = ""
    error_type: str = ""
    """The name of the exception, if one was raised."""

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.example.inputs

    @property
    def is_fatal(self) -> bool:
        """Whether running the example again needs a process to spare."""
        return self.kind in ("crash", "hang")

    def is_like(self, earlier: Failure) -> bool:
        """Whether this shows the same fault as `earlier`. A wrong value may turn out NaN, which is plainer."""
        same_kind = self.kind == earlier.kind
        if (earlier.kind, self.kind) == ("value", "nonfinite"):  # though not the reference's
            same_kind = self.expected is None or self.index is None or bool(np.isfinite(self.expected[self.index]))
        return self.part == earlier.part and same_kind and self.error_type == earlier.error_type

    def __repr__(self) -> str:
        return f"Failure({self.part}: {self.message}; {self.example!r})"


class Fault(Exception):
    """Carries a failure out of a guarded call, which does not know the example or the part."""

    def __init__(self, kind: str, message: str, **details: Any) -> None:
        super().__init__(message)
        self.kind, self.message, self.details = kind, message, details

    @classmethod
    def raised(cls, error: BaseException, kind: str = "raised", message: str = "") -> Fault:
        summary, name = traceback.TracebackException.from_exception(error), type(error).__name__
        summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(OWN_FILES)]
        first_line = str(error).strip().partition("\n")[0]
        return cls(
            kind, message or f"raised {name}: {first_line}", traceback="".join(summary.format()), error_type=name
        )

    def on(self, example: Example, part: str) -> Failure:
        return Failure(example, part, self.kind, self.message, **self.details)


class NotTried(Exception):
    """The kernel's compiler or framework cannot take these arguments. That is no fault of the kernel."""

    def __init__(self, reason: object, is_about_build: bool = True) -> None:
        """`is_about_build` says that it is the dtypes or layouts that were refused, so that another layout may do."""
        super().__init__(str(reason))
        self.is_about_build = is_about_build


class Obstructed(NotTried):
    """The machine or the simulator could not run a valid example. The check then cannot pass."""

    def __init__(self, reason: object) -> None:
        super().__init__(reason, is_about_build=False)


class NoDerivative(NotTried):
    """A function has no backward at all, which is not the same as having one that gives `None`."""

    def __init__(self, reason: object = "it has no derivative") -> None:
        super().__init__(reason, is_about_build=False)


class NoPartialDerivative(NoDerivative):
    """It has none by one of the inputs that were asked for."""


class Detached(Exception):
    """Some of the float outputs, by their places among those, have no gradient. The others do."""

    def __init__(self, places: list[int]) -> None:
        super().__init__(places)
        self.places = places


class TooCostly(BaseException):
    """An example would take `factor` times as long as it may. No handler of the kernel's errors must stop this."""

    def __init__(self, factor: float, programs: int = 0) -> None:
        """`programs` is the size of the grid, if it is known."""
        super().__init__(factor, programs)
        self.factor, self.programs = factor, programs


class OutOfTime(BaseException):
    """`seconds=` ran out during an example."""


@dataclass(frozen=True)
class Skipped:
    """An example that says nothing about the kernel."""

    reason: str
    refused: bool = False
    """The kernel's compiler would not take it. Otherwise it is outside the domain."""
    example: Example | None = None
    is_fatal: bool = False
    """The worker was stopped, though not by the kernel on this example."""
    is_obstructed: bool = False

    def __str__(self) -> str:
        return self.reason


Outcome = Failure | Skipped | Example
"""A pass gives back the example as it was run, upstream gradient included."""


def output_labels(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output[{position}]" for position in range(count)]


def format_number(value: Any) -> str:
    """The shortest text that reads back as `value`, where its dtype has no more than seven digits."""
    if isinstance(value, float) and math.isfinite(value):
        return repr(float(f"{value:.8g}"))
    return repr(bytes(value)) if isinstance(value, bytes) else str(value)


def format_pair(got: Any, expected: Any, digits: int = 8) -> tuple[str, str]:
    """Two numbers, with enough digits to tell them apart. A float64 is cut to `digits`, if that does."""
    if not (isinstance(got, float) or isinstance(expected, float)) or "complex" in type(got).__name__:
        return format_number(got), format_number(expected)
    pair = float(got), float(expected)
    if math.isfinite(gap := abs(pair[0] - pair[1])) and gap:
        digits = min(max(digits, 2 + math.ceil(math.log10(max(map(abs, pair)) / gap))), 17)
    is_short = not isinstance(got, float) and format_number(got) != format_number(type(got)(expected))
    have, want = (repr(float(f"{each:.{digits}g}")) for each in pair)
    return format_number(got) if is_short or not math.isfinite(pair[0]) else have, want


def format_index(index: tuple[int, ...]) -> str:
    return f"[{', '.join(map(str, index))}]" if index else ""


def unravel(flat: Any, shape: tuple[int, ...]) -> tuple[int, ...]:
    return tuple(map(int, np.unravel_index(flat, shape)))
