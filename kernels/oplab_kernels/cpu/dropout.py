"""Dropout: the mask is drawn and applied while the data is in the cache."""

from __future__ import annotations

import math

import numpy as np

from oplab_kernels.cpu import elementwise
from oplab_kernels.cpu.launch import loop, narrow, wide_output, widened
from oplab_kernels.cpu.threads import spread
from oplab_kernels.scalars import Real, random_bits, scale_kept


@loop
def _dropout(
    first: int, last: int, x: np.ndarray, out: np.ndarray, mask: np.ndarray, seed: Real, cutoff: Real, scale: Real
) -> None:
    positions = range(np.uint64(first), np.uint64(last))
    # Told of two arrays that turn out to be one, LLVM would fall back to its scalar loop.
    if x.ctypes.data == out.ctypes.data:
        for i in positions:
            mask[i] = kept = random_bits(seed, i) >= cutoff
            out[i] = scale_kept(out[i], kept, scale)
    else:
        for i in positions:
            mask[i] = kept = random_bits(seed, i) >= cutoff
            out[i] = scale_kept(x[i], kept, scale)


def dropout(x: np.ndarray, out: np.ndarray, mask: np.ndarray, ratio: float, seed: int) -> None:
    """`out` may be `x`. Like the kept values, the dropped ones are multiplied, so NaN stays; ratio 1 gives zeros."""
    if ratio == 1:
        out.fill(0)
        mask.fill(False)
        return
    result = wide_output(out)
    numbers = np.uint64(seed % 2**64), np.uint64(math.ceil(ratio * 2**53)), result.dtype.type(1 / (1 - ratio))
    spread(_dropout, x.size, result.nbytes, widened(x).ravel(), result.ravel(), mask.ravel(), *numbers)
    narrow(result, out)


def dropout_backward(grad: np.ndarray, mask: np.ndarray, out: np.ndarray, ratio: float) -> None:
    if ratio == 1:
        out.fill(0)
    else:
        elementwise.apply("scale_kept", out, (grad, mask), (1 / (1 - ratio),))
