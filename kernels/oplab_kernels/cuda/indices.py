"""Indices that stay on the GPU. Fetching them to be validated would make the host wait before each launch.

So a kernel reads each through `movement.guarded`, and a small kernel that runs first notes one that is wrong.
The host reads that note when it next waits for the GPU anyway.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numba import cuda

from oplab_kernels.cuda import movement
from oplab_kernels.cuda.arrays import Array, download, empty, flat
from oplab_kernels.cuda.launch import over_elements


class Fault(NamedTuple):
    name: str
    value: np.ndarray
    size: int


_sources: dict[tuple[str, np.dtype], int] = {}
"""The number, from 1, by which a note names its indices."""
_notes: dict[int, Array] = {}
"""By GPU, if it has inspected any since the last report: the number of the source or 0, the index, and the size."""


@cuda.jit
def _inspect(indices: Array, size: int, allowed: int, source: int, note: Array) -> None:
    for i in range(cuda.grid(1), indices.size, cuda.gridsize(1)):
        index = np.int64(indices[i])
        if not (0 <= index < size or index == allowed) and cuda.atomic.cas(note, 0, 0, source) == 0:
            note[1], note[2] = index, size


def inspect(name: str, indices: Array, size: int, allowed: int = 0) -> None:
    """Notes an index outside `[0, size)`, other than `allowed`, without waiting."""
    gpu = cuda.get_current_device().id
    if gpu not in _notes:
        movement.fill(note := empty((3,), np.int64), 0)
        _notes[gpu] = note
    source = _sources.setdefault((name, indices.dtype), len(_sources) + 1)
    allowed = max(allowed, 0) if indices.dtype.kind == "u" else allowed  # A huge uint64 reads as negative.
    over_elements(_inspect, indices.size, flat(indices), size, allowed, source, _notes[gpu])


def first_fault() -> Fault | None:
    """Since the last call."""
    if not _notes or (note := _notes.pop(cuda.get_current_device().id, None)) is None:
        return None
    source, index, size = download(note)
    if not source:
        return None
    name, dtype = list(_sources)[source - 1]
    return Fault(name, np.array([index]).astype(dtype), int(size))
