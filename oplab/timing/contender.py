"""What takes part in a benchmark."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field

from oplab.checker.model.example import Example
from oplab.timing.clock import Call


class Contender:
    """Makes calls that return only when their work is done. All else is done beforehand, on copies of the inputs."""

    device = "cpu"

    def forward(self, example: Example) -> Call:
        raise NotImplementedError

    def backward(self, example: Example, with_forward: bool) -> Call | None:
        """`None` if it has none. One that can run only once for each forward is timed `with_forward`."""
        return None

    def copy(self, nbytes: int) -> Call:
        """Reads and writes so many bytes in all, on its device."""
        raise NotImplementedError


@dataclass
class Field:
    """The contenders, and the calls that they are to make."""

    name: str
    contenders: dict[str, Contender]
    examples: Iterator[Example]
    bytes_moved: Callable[[Example], int]
    skipped: list[str] = field(default_factory=list)
