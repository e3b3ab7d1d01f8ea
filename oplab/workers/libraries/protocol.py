"""What it takes for a library's objects to behave in a worker as they do in the caller."""

from __future__ import annotations

from collections.abc import Callable, Collection
from typing import Any


class Library:
    def reduce(self, value: Any) -> Any:
        """As `__reduce__`, for an object of the library's that pickles wrongly or not at all; else `NotImplemented`."""
        return NotImplemented

    def is_compiled(self, value: Any) -> bool:
        """Whether `value` keeps compiled code that a second copy of it would have to compile again."""
        return False

    def setup(self, functions: Collection[Any], names: Collection[str]) -> list[Callable[[], Any]]:
        """What a worker must call for these functions, which look up these names, to behave as they do here."""
        return []

    def random_state(self) -> list[Callable[[], Any]]:
        """What a worker must call to draw the numbers that would be drawn here."""
        return []

    def warm_up(self) -> None:
        """After a crash, does what each next worker would wait for. It starts no thread or device."""
