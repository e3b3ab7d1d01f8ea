"""How near the errors of a result that passed came to their allowance. It is a few kilobytes of plain data."""

from __future__ import annotations

from typing import TypedDict

BLOCKS = (24, 64)
"""The most rows and columns of `by_position`."""


class Margin(TypedDict):
    """A share is an element's error over its allowance, from 0 to 1."""

    label: str
    """`output`, `output[1]` or `gradient of x`."""
    dtype: str
    shape: list[int]
    is_cut: bool
    """Whether `shape` is that of some rows of a larger result."""
    elements: int
    """How many the figures are of: all, or else the worst and a sample."""
    worst: float
    """The largest share."""
    index: list[int]
    """Where that is."""
    block: list[int]
    """The rows and columns of elements in a block. All axes but the last are stacked into rows."""
    by_position: list[list[float | None]]
    """The largest share in each block; `None` if it has none of those elements."""
    by_magnitude: list[tuple[float, float, int, float, float]]
    """For each range of the reference's magnitudes, rising: its ends, a count, the median and the largest share."""
