"""Rotary position embedding, and the gated activation."""

from __future__ import annotations

import numpy as np

from oplab_kernels.cpu import primitives  # noqa: F401  (it makes the scalar functions callable from loops)
from oplab_kernels.cpu.launch import loop, narrow, wide_output, widened
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import silu


@loop
def _rotate(
    first: int,
    last: int,
    x: np.ndarray,
    cos: np.ndarray,
    sin: np.ndarray,
    rows: np.ndarray,
    out: np.ndarray,
    interleaved: bool,
) -> None:
    """`rows` has the row of the tables for each row of `x`."""
    half = np.uint64(cos.shape[1])
    for row in range(first, last):
        table = rows[row]
        if interleaved:
            for pair in range(cos.shape[1]):
                a, b = x[row, 2 * pair], x[row, 2 * pair + 1]
                out[row, 2 * pair] = a * cos[table, pair] - b * sin[table, pair]
                out[row, 2 * pair + 1] = b * cos[table, pair] + a * sin[table, pair]
        else:
            for at in range(half):
                out[row, at] = x[row, at] * cos[table, at] - x[row, half + at] * sin[table, at]
            for at in range(half):
                out[row, half + at] = x[row, half + at] * cos[table, at] + x[row, at] * sin[table, at]


def rotate(x: np.ndarray, cos: np.ndarray, sin: np.ndarray, out: np.ndarray, interleaved: bool) -> None:
    if out.size:
        size, result = x.shape[-1], wide_output(out)
        rows = np.broadcast_to(np.arange(cos.size * 2 // size).reshape(cos.shape[:-1]), x.shape[:-1]).flatten()
        operands = widened(x).reshape(-1, size), *(widened(table).reshape(-1, size // 2) for table in (cos, sin))
        spread(_rotate, len(rows), result.nbytes, *operands, rows, result.reshape(-1, size), bool(interleaved))
        narrow(result, out)


@loop
def _swiglu(first: int, last: int, gate: np.ndarray, up: np.ndarray, out: np.ndarray) -> None:
    for at in range(np.uint64(first), np.uint64(last)):
        out[at] = silu(gate[at]) * up[at]


def swiglu(gate: np.ndarray, up: np.ndarray, out: np.ndarray) -> None:
    result = wide_output(out)
    spread(_swiglu, out.size, result.nbytes, widened(gate).ravel(), widened(up).ravel(), result.ravel())
    narrow(result, out)
