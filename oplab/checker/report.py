"""The verdict of a check, and what it is worth."""

from __future__ import annotations

from dataclasses import dataclass, field

from oplab.checker.counterexample import Counterexample
from oplab.checker.present import text
from oplab.display import Displayed


@dataclass(eq=False, repr=False)
class Report(Displayed):
    """A notebook shows it as a widget, and `print` as text. It is true only if it passed."""

    name: str
    verdict: str
    """`"pass"`, `"fail"` or `"inconclusive"`."""
    summary: str
    seed: int
    examples: int
    """How many examples passed."""
    counterexample: Counterexample | None = None
    resolution: dict[str, float] = field(default_factory=dict)
    """By part: the smallest relative error of the whole result that would have been caught; inf for all zeros."""
    tried: dict[str, str] = field(default_factory=dict)
    """By topic: sizes, dtypes, layouts, values and memory guards."""
    skipped: list[str] = field(default_factory=list)
    """What was not tried or not judged."""
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return text.describe_report(self)
