"""Memory for large arrays, used again once nothing refers to it.

The C library gives freed megabytes back to the system, and touching them afresh takes longer than most loops over them.
"""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

LEAST_BYTES, MOST_BYTES = 1 << 18, 1 << 27
"""Of an array that is worth it, and of all that is held on to."""
_LINE = 64
_held: list[tuple[np.ndarray, int]] = []
"""Each block, and where its first whole cache line starts."""


def empty(shape: tuple[Any, ...], dtype: np.dtype) -> np.ndarray:
    """A large one starts on a cache line, so that no vector straddles two."""
    size = math.prod(shape) * dtype.itemsize
    if not LEAST_BYTES <= size <= MOST_BYTES // 2 or dtype.hasobject:
        return np.empty(shape, dtype)
    # Every view refers to its block. So does this loop, which keeps another thread from taking the same one.
    for block, start in reversed(_held):
        if len(block) == size + _LINE and sys.getrefcount(block) <= _IDLE:
            return np.ndarray(shape, dtype, block, start)
    block = np.empty(size + _LINE, np.uint8)
    _held.append((block, start := -block.ctypes.data % _LINE))
    while sum(len(each) for each, _ in _held) > MOST_BYTES:
        del _held[:1]
    return np.ndarray(shape, dtype, block, start)


def _references_when_idle() -> int:
    """It depends on the version of Python."""
    blocks = [(np.empty(0), 0)]
    for block, _ in reversed(blocks):
        count = sys.getrefcount(block)
    return count


_IDLE = _references_when_idle()
