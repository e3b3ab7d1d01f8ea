"""How one example is to be judged."""

from __future__ import annotations

from dataclasses import dataclass

from oplab.checker.judge.claim import Focus


@dataclass(frozen=True)
class Scope:
    focus: Focus | None = None
    forward_only: bool = False
    is_hurried: bool = False
    """Whether a gross error may fail on few runs. What shrinking finds that way is judged again in full."""
    trusts_forward: bool = False
    """Whether the forward's values go unjudged, unless it is `forward_only`."""
    repeats: int = 0
    """How many further calls come before the last one that is judged."""
    precision: str | None = None
    """To judge it as if this had been declared."""


WHOLE = Scope()
