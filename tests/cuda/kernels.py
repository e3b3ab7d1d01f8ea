"""Kernels as their authors write them. Each maker gives a sound one, or its twin with the named fault."""

import math

import numpy as np
from numba import cuda, float32

from oplab import floats, indices

BLOCK, TILE = 32, 4


def covering(x):
    return (x.size + BLOCK - 1) // BLOCK, BLOCK


def softplus(fault=None):
    is_naive, slack, short = fault == "overflow", int(fault == "past the end"), int(fault == "last cell")

    @cuda.jit
    def softplus(x, out):
        i = cuda.grid(1)
        if i < x.size + slack - short:
            v = x[i]
            out[i] = math.log1p(math.exp(v)) if is_naive else max(v, 0) + math.log1p(math.exp(-abs(v)))

    return softplus, {
        "inputs": [floats("n")],
        "out": "n",
        "launch": covering,
        "reference": lambda x: np.logaddexp(0, x),
    }


def difference(fault=None):
    first = 0 if fault else 1

    @cuda.jit
    def difference(x, out):
        i = cuda.grid(1)
        if i < x.size:
            before = x[i - 1] if i >= first else float32(0)
            out[i] = x[i] - before if i else x[i]

    return difference, {
        "inputs": [floats("n")],
        "out": "n",
        "launch": covering,
        "reference": lambda x: np.diff(x, prepend=0),
    }


def running_total(fault=None):
    """A grid-stride loop, given no launch shape. The twin strides by one block, which only one block survives."""
    is_sound = not fault

    @cuda.jit
    def total(x, out):
        step = cuda.gridsize(1) if is_sound else cuda.blockDim.x
        for i in range(cuda.grid(1), x.size, step):
            cuda.atomic.add(out, 0, x[i])

    return total, {"inputs": [floats("n")], "out": "1", "reference": lambda x: x.sum(keepdims=True)}


def row_sum(fault=None):
    waits, clears = fault != "barrier", fault != "stale shared"

    @cuda.jit
    def row_sum(x, out):
        partial, row, lane = cuda.shared.array(BLOCK, float32), cuda.blockIdx.x, cuda.threadIdx.x
        if clears:
            partial[lane] = 0
        for column in range(lane, x.shape[1], BLOCK):
            partial[lane] += x[row, column]
        cuda.syncthreads()
        half = BLOCK // 2
        while half:
            if lane < half:
                partial[lane] += partial[lane + half]
            if waits:
                cuda.syncthreads()
            half //= 2
        if lane == 0:
            out[row] = partial[0]

    return row_sum, {
        "inputs": [floats("n d")],
        "out": "n",
        "launch": lambda x: (len(x), BLOCK),
        "reference": lambda x: x.sum(1),
    }


def matmul(fault=None):
    """The twin lacks the second barrier, so it is right until there is a second tile."""
    waits = not fault

    @cuda.jit
    def matmul(a, b, out):
        left, right = cuda.shared.array((TILE, TILE), float32), cuda.shared.array((TILE, TILE), float32)
        (column, row), x, y = cuda.grid(2), cuda.threadIdx.x, cuda.threadIdx.y
        total = float32(0)
        for start in range(0, a.shape[1], TILE):
            left[y, x] = a[row, start + x] if row < a.shape[0] and start + x < a.shape[1] else 0
            right[y, x] = b[start + y, column] if column < b.shape[1] and start + y < b.shape[0] else 0
            cuda.syncthreads()
            for k in range(TILE):
                total += left[y, k] * right[k, x]
            if waits:
                cuda.syncthreads()
        if row < out.shape[0] and column < out.shape[1]:
            out[row, column] = total

    def launch(out):
        return (-(-out.shape[1] // TILE), -(-out.shape[0] // TILE)), (TILE, TILE)

    return matmul, {"inputs": [floats("m k"), floats("k n")], "out": "m n", "launch": launch, "reference": np.matmul}


def warp_max(fault=None):
    reach = 8 if fault else 16

    @cuda.jit
    def warp_max(x, out):
        best = x[cuda.blockIdx.x, 0]
        for column in range(cuda.laneid, x.shape[1], 32):
            best = max(best, x[cuda.blockIdx.x, column])
        distance = reach
        while distance:
            best = max(best, cuda.shfl_down_sync(0xFFFFFFFF, best, distance))
            distance //= 2
        if cuda.laneid == 0:
            out[cuda.blockIdx.x] = best

    return warp_max, {
        "inputs": [floats("n d")],
        "out": "n",
        "launch": lambda x: (len(x), 32),
        "reference": lambda x: x.max(1),
    }


def scatter_add(fault=None):
    """A Python function that moves the arrays and launches the kernel itself."""
    is_atomic = not fault

    @cuda.jit
    def kernel(rows, values, out):
        i = cuda.grid(1)
        if i < rows.size:
            if is_atomic:
                cuda.atomic.add(out, rows[i], values[i])
            else:
                out[rows[i]] += values[i]

    def scatter_add(x, rows, values):
        rows, values, out = (cuda.to_device(np.array(each)) for each in (rows, values, x))
        if rows.size:
            kernel[covering(rows)](rows, values, out)
        return out.copy_to_host()

    def reference(x, rows, values):
        return x + np.bincount(rows, values, len(x))

    return scatter_add, {"inputs": [floats("n"), indices("k", below="n"), floats("k")], "reference": reference}
