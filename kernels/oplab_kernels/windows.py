"""Where a sliding window lies along one axis."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np


class Window(NamedTuple):
    """`taps` elements, `dilation` apart, that move by `stride` over an axis with padding `before` and `after` it."""

    taps: int
    stride: int
    before: int
    after: int
    dilation: int = 1

    @property
    def span(self) -> int:
        return (self.taps - 1) * self.dilation + 1

    def count(self, size: int, ceil_mode: bool = False) -> int:
        """The number of positions. With `ceil_mode` the last may overhang the padding, if it starts before that."""
        room = size + self.before + self.after - self.span
        count = room // self.stride + 1
        return count + bool(ceil_mode and room % self.stride and count * self.stride < size + self.before)

    def starts(self, count: int) -> np.ndarray:
        """The first tap of each position, which is negative in the padding."""
        return np.arange(count, dtype=np.int64) * self.stride - self.before
