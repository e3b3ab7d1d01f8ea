"""For examples of many arrays. A run costs as much as they are many, so there cannot be a few runs for each."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Sequence
from typing import TypeVar

from oplab.checker.model.example import Example
from oplab.checker.model.layouts import layout_name
from oplab.checker.shrink.operands import Operand

T = TypeVar("T")
ONE_BY_ONE = 8
"""The most arrays, or sizes, that are looked at singly."""
_MISSES_PER_LEVEL = 2


def in_groups(items: Sequence[T], attempt: Callable[[Sequence[T]], bool]) -> None:
    """Attempts a change to all of them, and then to each half of a group that failed. A few exceptions are found."""
    groups, misses = deque([items] if items else []), _MISSES_PER_LEVEL * len(items).bit_length()
    while groups and misses:
        if not attempt(group := groups.popleft()):
            misses, half = misses - 1, len(group) // 2
            groups += [group[:half], group[half:]] if half else []


def most_telling(operands: Sequence[Operand], example: Example) -> list[Operand]:
    """In their order: those that are the least plain."""

    def plainness(operand: Operand) -> tuple[bool, bool, bool]:
        array = operand.array(example)
        is_number = array.dtype.kind != "S"
        return layout_name(array) == "C", is_number and not array.any(), is_number and bool((array == 1).all())

    chosen = set(sorted(operands, key=plainness)[:ONE_BY_ONE] if len(operands) > ONE_BY_ONE else operands)
    return [each for each in operands if each in chosen]
