"""The ways of saying that code has to run in the caller's process."""

from __future__ import annotations

from typing import Any


class Unsendable(Exception):
    """The code cannot run in a worker as it would here. The message says why."""


class NeedsCaller(BaseException):
    """Found while the code runs. Not an `Exception`, which would count as that code's own."""


class LeftBehind:
    """Stands for an object of a test runner, which a test's `self` or `request` leads to but a kernel seldom uses."""

    def __init__(self, kind: str, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes, _kind=kind)

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name) if name.startswith("_") else NeedsCaller(f"it uses the test's {self._kind}")
