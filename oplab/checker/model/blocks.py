"""An array cut into as many blocks as a picture has pixels, each of which stands for its worst element."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

Band = tuple[slice, slice]


@dataclass(frozen=True)
class Blocks:
    """The last axis runs across, and all the others are stacked into rows."""

    matrix: tuple[int, int]
    """The rows and columns of elements."""
    size: tuple[int, int]
    """Those of one block."""

    @classmethod
    def of(cls, shape: tuple[int, ...], most: tuple[int, int]) -> Blocks:
        rows, columns = math.prod(shape[:-1]), math.prod(shape[-1:])
        return cls((rows, columns), (-(-rows // most[0]) or 1, -(-columns // most[1]) or 1))

    @property
    def grid(self) -> tuple[int, int]:
        return -(-self.matrix[0] // self.size[0]), -(-self.matrix[1] // self.size[1])

    def worst(self, score: Callable[[Band], np.ndarray]) -> np.ndarray:
        """The flat index of each block's highest score. `score` is asked for one band of the matrix at a time."""
        (height, width), (rows, columns) = self.size, self.grid
        places = np.zeros(self.grid, np.intp)
        bands = [(row, 1, 0, columns) for row in range(rows)]
        for row, down, column, across in bands if rows >= 16 else [(0, rows, each, 1) for each in range(columns)]:
            top, left = row * height, column * width
            scores = score((slice(top, top + down * height), slice(left, left + across * width)))
            padded = np.full((down * height, across * width), -np.inf)
            padded[: scores.shape[0], : scores.shape[1]] = scores
            by_block = padded.reshape(down, height, across, width).swapaxes(1, 2).reshape(down, across, -1)
            y, x = np.divmod(by_block.argmax(-1), width)
            y, x = y + top + height * np.arange(down)[:, None], x + left + width * np.arange(across)
            places[row : row + down, column : column + across] = y * self.matrix[1] + x
        return places

    def largest(self, places: np.ndarray, values: np.ndarray) -> np.ndarray:
        """By block, of values at some flat indices. NaN where there is none."""
        result, (rows, columns) = np.full(self.grid, np.nan), np.divmod(places, self.matrix[1])
        np.fmax.at(result, (rows // self.size[0], columns // self.size[1]), values)
        return result
