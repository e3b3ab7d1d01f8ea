"""Arrays inside poisoned margins, so that stray reads, stray writes and missing writes leave a trace."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from functools import cache
from typing import Any

import array_api_compat
import numpy as np

from oplab.layout import Layout
from oplab.types import BFLOAT16, is_float

MARGIN = 64
AROUND_INPUTS, IN_OUTPUTS, IN_OUTPUTS_AGAIN, IN_FREE_MEMORY = 0x11, 0x1A, 0x25, 0x2B
_QUIET_NAN = {2: 0x7E00, 4: 0x7FC00000, 8: 0x7FF8000000000000}


class Memory:
    """What a backend does for a guard."""

    def allocate(self, layout: Layout, shape: tuple[int, ...], dtype: np.dtype, margin: int = 0) -> tuple[Any, Any]:
        """As `Layout.allocate` does."""
        return layout.allocate(shape, dtype, margin)

    def bits(self, array: Any) -> Any:
        """A view as integers."""
        return bits_of(array)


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


def bits_for(dtype: np.dtype, mark: int) -> Any:
    """The poison's bits, in a form that any backend's array of bits takes."""
    return _poison(dtype, mark).item()


def margin_for(shape: Sequence[int]) -> int:
    """A row, so that one row too many still lands in it."""
    return MARGIN + min(shape[-1] if shape else 0, 8192)


class Guarded:
    """An array whose surroundings, the gaps between its elements included, are poison."""

    def __init__(
        self, shape: tuple[int, ...], dtype: np.dtype, layout: Layout, mark: int, backend: Memory | None = None
    ) -> None:
        """With a `backend` it is that one's array, on its device."""
        margin, self._poison = margin_for(shape), bits_for(dtype, mark)
        self._bits_of = backend.bits if backend else bits_of
        self.array, self.buffer = (backend or Memory()).allocate(layout, shape, dtype, margin)
        self._bits_of(self.buffer)[...] = self._poison
        start, span = layout.extent(shape, dtype.itemsize, margin)[0], layout.span(shape)
        self._margins = (slice(start), slice(start + span, None)) if span == math.prod(shape) else ()
        self.distinct = (*(slice(None if stride else 1) for stride in layout.strides), ...)
        """The index that keeps one element along each broadcast axis."""

    @classmethod
    def copy_of(cls, values: np.ndarray) -> Guarded:
        guarded = cls(values.shape, values.dtype, Layout.of(values), AROUND_INPUTS)
        guarded.array[...] = values
        return guarded

    def refill(self, values: np.ndarray) -> bool:
        """Whether the values fitted."""
        have, want = ((each.shape, each.dtype, Layout.of(each)) for each in (self.array, values))
        if fits := have == want and self.array.flags.writeable:
            self.array[...] = values
        return fits

    def was_overrun(self) -> bool:
        """Whether anything outside the array was written."""
        around = self._bits_of(self.buffer)
        if self._margins:
            return not all((around[margin] == self._poison).all() for margin in self._margins)
        bits = self._bits_of(self.array[self.distinct])
        kept = array_api_compat.array_namespace(bits).asarray(bits, copy=True)
        bits[...] = self._poison
        intact = (around == self._poison).all()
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
