"""How hard to look, and the hooks through which a test runner takes part in every check."""

from __future__ import annotations

import contextlib
import os
import secrets
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

from oplab.checker.model.example import Example
from oplab.checker.model.report import Report
from oplab.errors import DefinitionError


@dataclass(frozen=True)
class Profile:
    examples: int
    seed: int | None
    """`None` draws a fresh one for each check."""


PROFILES = {"dev": Profile(300, None), "ci": Profile(300, 0), "thorough": Profile(5000, None)}


@dataclass(frozen=True)
class Saved:
    example: Example
    tried: Callable[[str | None], None]
    """Is told why it could not be run, or `None` once it has been."""


@dataclass(frozen=True)
class Settings:
    """An argument of `check` comes first, then these, then `OPLAB_PROFILE` and `OPLAB_SEED`."""

    profile: str | None = None
    seed: int | None = None
    isolate: bool | None = None
    saved: Callable[[str], Iterable[Saved]] | None = None
    """Given the name of what is checked: the examples to try first."""
    verified: Callable[[Report], str | None] | None = None
    """Sees the report of each `verify`, and may return a remark to add to its error."""

    def chosen_profile(self) -> Profile:
        name = self.profile or os.environ.get("OPLAB_PROFILE") or "dev"
        if name not in PROFILES:
            raise DefinitionError(f"there is no profile {name!r}; use one of {', '.join(PROFILES)}")
        return PROFILES[name]

    def chosen_seed(self) -> int:
        if self.seed is not None:
            return self.seed
        if text := os.environ.get("OPLAB_SEED", "").strip():
            if not text.isdecimal():
                raise DefinitionError(f"OPLAB_SEED is {text!r}; set it to a whole number, or unset it")
            return int(text)
        fixed = self.chosen_profile().seed
        return secrets.randbelow(1_000_000) if fixed is None else fixed


_current = Settings()


def current() -> Settings:
    return _current


@contextlib.contextmanager
def using(**changes: Any) -> Iterator[None]:
    """Changes some `Settings` for every check in the block, on any thread."""
    global _current
    before, _current = _current, replace(_current, **changes)
    try:
        yield
    finally:
        _current = before
