"""Arrays inside poisoned margins, so that stray reads, stray writes and missing writes leave a trace."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache

import numpy as np

from oplab.layout import Layout
from oplab.types import BFLOAT16, is_float

MARGIN = 64
AROUND_INPUTS, IN_OUTPUTS, IN_OUTPUTS_AGAIN, IN_FREE_MEMORY = 0x11, 0x1A, 0x25, 0x2B
_QUIET_NAN = {2: 0x7E00, 4: 0x7FC00000, 8: 0x7FF8000000000000}


@cache
def _poison(dtype: np.dtype, mark: int) -> np.ndarray:
    """A NaN that carries `mark`; for other dtypes, `mark` in every byte."""
    if is_float(dtype):
        return np.array((0x7FC0 if dtype == BFLOAT16 else _QUIET_NAN[dtype.itemsize]) | mark, f"u{dtype.itemsize}")
    return np.frombuffer(bytes([mark]) * dtype.itemsize, _bits(dtype)).reshape(())


@cache
def _bits(dtype: np.dtype) -> np.dtype:
    return np.dtype(f"{'u' if dtype.itemsize in (1, 2, 4, 8) else 'S'}{dtype.itemsize}")


def bits_of(array: np.ndarray) -> np.ndarray:
    return array.view(_bits(array.dtype))


def same_bits(first: np.ndarray, second: np.ndarray) -> bool:
    return first.dtype == second.dtype and np.array_equal(bits_of(first), bits_of(second))


def is_poison(array: np.ndarray, mark: int) -> np.ndarray:
    return np.asarray(bits_of(array) == _poison(array.dtype, mark))


class Guarded:
    """An array whose surroundings, the gaps between its elements included, are poison."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype, layout: Layout, mark: int) -> None:
        self.mark = mark
        self.array, self.buffer = layout.allocate(shape, dtype, MARGIN + min(shape[-1] if shape else 0, 8192))
        bits_of(self.buffer)[...] = _poison(dtype, mark)

    @classmethod
    def copy_of(cls, values: np.ndarray) -> Guarded:
        guarded = cls(values.shape, values.dtype, Layout.of(values), AROUND_INPUTS)
        guarded.array[...] = values
        return guarded

    def was_overrun(self) -> bool:
        """Whether anything outside the array was written."""
        bits = bits_of(self.array)
        kept = bits.copy()
        bits[...] = _poison(self.array.dtype, self.mark)
        intact = is_poison(self.buffer, self.mark).all()
        bits[...] = kept  # the kernel may hold on to its arguments
        return not intact


def poison_free_memory(models: Iterable[np.ndarray]) -> None:
    """Leaves poison in the blocks that `np.empty` is likely to hand out next, in NumPy and in Numba."""
    for model in models:
        if 0 < model.nbytes < 1 << 17:
            poison = _poison(model.dtype, IN_FREE_MEMORY)
            header = -(-112 // model.itemsize)  # Numba puts its bookkeeping in the same block
            blocks = [np.full(model.size + extra, poison) for extra in (0, 0, 0, header, header)]
            del blocks
