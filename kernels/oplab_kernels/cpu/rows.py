"""What the kernels that work a row at a time share."""

from __future__ import annotations

from typing import Any

import numpy as np

from oplab_kernels.cpu.lanes import LANES, across, add, larger, load, store, vector_of
from oplab_kernels.cpu.launch import narrow, wide_output, widened
from oplab_kernels.cpu.memory import prefetch
from oplab_kernels.cpu.primitives import inlined
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import Real, decay

_SHORT_SUM = 16 * LANES
"""So many terms are added in their own dtype, which is quicker, before they join a sum in float64."""


def along_rows(work: Any, axis: int, out: np.ndarray, *operands: np.ndarray) -> None:
    """Runs `work(first, last, *operands, out)` on matrices whose rows lie along `axis`."""
    if not out.size:
        return
    size = out.shape[axis]
    matrices = [widened(operand.swapaxes(axis, -1)).reshape(-1, size) for operand in operands]
    target = out.swapaxes(axis, -1)
    result = wide_output(target) if target.flags.c_contiguous else np.empty(target.shape, matrices[0].dtype)
    spread(work, out.size // size, result.nbytes, *matrices, result.reshape(-1, size))
    narrow(result, target)


@inlined
def row_maximum(x: np.ndarray, row: int) -> Real:
    """A NaN is passed over. It shows in the sum of powers."""
    top = vector_of(-np.inf, x.dtype)
    for at in range(0, x.shape[1], LANES):
        top = larger(load(x, row, at, -np.inf), top)
    return across(larger, top)


@inlined
def add_powers(x: np.ndarray, row: int, shift: Real, out: np.ndarray | None) -> float:
    """The sum of `exp(x - shift)` along a row whose maximum is `shift`. The terms go to `out`, if there is one."""
    size, total = x.shape[1], vector_of(0, np.float64)
    for at in range(0, size, LANES):
        prefetch(x, (row + 1) * size + at)
        power = decay(load(x, row, at, -np.inf) - shift)
        total += power
        if out is not None:
            store(out, row, at, power)
    return across(add, total)


@inlined
def scale_row(out: np.ndarray, row: int, factor: Real) -> None:
    for at in range(0, out.shape[1], LANES):
        store(out, row, at, load(out, row, at, 0) * factor)


@inlined
def inner_product(a: np.ndarray, b: np.ndarray, row: int) -> float:
    total = vector_of(0, np.float64)
    for start in range(0, a.shape[1], _SHORT_SUM):
        part = vector_of(0, a.dtype)
        for at in range(start, min(start + _SHORT_SUM, a.shape[1]), LANES):
            part += load(a, row, at, 0) * load(b, row, at, 0)
        total += part
    return across(add, total)
