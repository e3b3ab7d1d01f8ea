"""What the kernels that work a row at a time share."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab_kernels.cpu.lanes import LANES, across, add, larger, load, store, vector_of, working
from oplab_kernels.cpu.launch import loadable, narrow, storable, working_dtype
from oplab_kernels.cpu.memory import prefetch
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import Real, decay

_SHORT_SUM = 16 * LANES
"""So many terms are added in their own dtype, which is quicker, before they join a sum in float64."""


def along_rows(work: Any, axis: int, out: np.ndarray, operands: list[np.ndarray], *settings: Any) -> None:
    """Runs `work(first, last, *operands, out, *settings)` on matrices whose rows lie along `axis`."""
    if not out.size:
        return
    size, target = out.shape[axis], out.swapaxes(axis, -1)
    matrices = [loadable(operand.swapaxes(axis, -1)).reshape(-1, size) for operand in operands]
    result = storable(target) if target.flags.c_contiguous else np.empty(target.shape, working_dtype(out.dtype))
    spread(work, out.size // size, 4 * out.size, *matrices, result.reshape(-1, size), *settings)
    narrow(result, target)


@inlined
def row_maximum(x: np.ndarray, row: int) -> Real:
    """A NaN is passed over. It shows in the sum of powers."""
    top = vector_of(-np.inf, working(x))
    for at in range(0, x.shape[1], LANES):
        top = larger(load(x, row, at, -np.inf), top)
    return across(larger, top)


@inlined
def add_powers(x: np.ndarray, row: int, shift: Real, powers: np.ndarray | None) -> float:
    """The sum of `exp(x - shift)` along a row whose maximum is `shift`. The terms go to the one row of `powers`."""
    size, total = x.shape[1], vector_of(0, np.float64)
    for at in range(0, size, LANES):
        prefetch(x, (row + 1) * size + at)
        power = decay(load(x, row, at, -np.inf) - shift)
        total += power
        if powers is not None:
            store(powers, 0, at, power)
    return across(add, total)


@inlined
def spare_row(x: np.ndarray) -> np.ndarray:
    return np.empty((1, x.shape[1]), working(x))


@inlined
def store_scaled(out: np.ndarray, row: int, powers: np.ndarray, factor: Real) -> None:
    for at in range(0, out.shape[1], LANES):
        prefetch(out, (row + 1) * out.shape[1] + at)
        store(out, row, at, load(powers, 0, at, 0) * factor)


@inlined
def inner_product(a: np.ndarray, b: np.ndarray, row: int) -> float:
    total = vector_of(0, np.float64)
    for start in range(0, a.shape[1], _SHORT_SUM):
        part = vector_of(0, working(a))
        for at in range(start, min(start + _SHORT_SUM, a.shape[1]), LANES):
            part += load(a, row, at, 0) * load(b, row, at, 0)
        total += part
    return across(add, total)
