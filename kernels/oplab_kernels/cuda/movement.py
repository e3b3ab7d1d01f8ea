"""Kernels that only move data. They work on the widest words that fit, so one kernel serves every dtype."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda.arrays import Array, address_of, empty, flat, strides_of, upload
from oplab_kernels.cuda.launch import device_function, divide, over_elements, over_rows


def as_words(multiple: int, *arrays: Array) -> tuple[int, list[Array]]:
    """The widest word that divides `multiple` bytes and the arrays' addresses, and the arrays as flat words."""
    width = math.gcd(8, multiple, *map(address_of, arrays))
    return width, [flat(array, f"u{width}") for array in arrays]


@device_function
def copy_run(source: Array, start: int, target: Array, at: int, count: int) -> None:
    """The threads of a row of the grid copy one run. Four loads at a time hide the wait for memory."""
    i, step = cuda.grid(1), cuda.gridsize(1)
    while i + 3 * step < count:
        s, t = start + i, at + i
        a, b, c, d = source[s], source[s + step], source[s + 2 * step], source[s + 3 * step]
        target[t], target[t + step], target[t + 2 * step], target[t + 3 * step] = a, b, c, d
        i += 4 * step
    for j in range(i, count, step):
        target[at + j] = source[start + j]


@device_function
def own_rows(rows: int) -> range:
    return range(cuda.grid(2)[1], rows, cuda.gridsize(2)[1])


@cuda.jit
def _copy_rows(x: Array, start: int, x_step: int, out: Array, at: int, out_step: int, rows: int, width: int) -> None:
    for row in own_rows(rows):
        copy_run(x, start + row * x_step, out, at + row * out_step, width)


def copy(x: Array, out: Array) -> None:
    """The elements of `x`, in C order, whatever the shape of `out`."""
    _, (source, target) = as_words(out.nbytes, x, out)
    over_rows(_copy_rows, 1, target.size, source, 0, 0, target, 0, 0, 1, target.size)


@cuda.jit
def _fill(out: Array, word: int) -> None:
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = word


def fill(out: Array, value: Any) -> None:
    with np.errstate(over="ignore"):
        word = np.asarray(value).astype(out.dtype).view(f"u{out.dtype.itemsize}")[()]
    over_elements(_fill, out.size, flat(out, word.dtype), word)


def _exchange(axis: int, whole: Array, parts: Sequence[Array], joining: bool) -> None:
    if not whole.size:
        return
    rows, offset = math.prod(whole.shape[:axis]), 0
    step = whole.nbytes // rows
    for part in parts:
        length = part.nbytes // rows
        word, (part_words, whole_words) = as_words(math.gcd(step, offset, length), part, whole)
        width = length // word
        ends = [(part_words, 0, width), (whole_words, offset // word, step // word)]
        source, target = ends if joining else ends[::-1]
        over_rows(_copy_rows, rows, width, *source, *target, rows, width)
        offset += length


def concatenate(parts: Sequence[Array], out: Array, axis: int) -> None:
    """Joins along `axis` of `out`. The parts' own shapes are not read, so they may lack axes of size 1."""
    _exchange(axis, out, parts, joining=True)


def split(x: Array, parts: Sequence[Array], axis: int) -> None:
    _exchange(axis, x, parts, joining=False)


@device_function
def guarded(indices: Array, i: int, size: int) -> Any:
    """An index, or 0 if it is outside an axis of this size. See `indices`, which reports that."""
    index = np.int64(indices[np.uint64(i)])
    return index if 0 <= index < size else 0


@cuda.jit
def _gather(x: Array, indices: Array, out: Array, rows: int, size: int, width: int) -> None:
    for row in own_rows(rows):
        outer, pick = divide(row, indices.size)
        source = outer * size + guarded(indices, pick, size)
        copy_run(x, source * width, out, row * width, width)


def gather(x: Array, indices: Array, out: Array, axis: int = 0) -> None:
    if out.size:
        rows = math.prod(x.shape[:axis]) * indices.size
        _, (source, target) = as_words(out.nbytes // rows, x, out)
        width = target.size // rows
        over_rows(_gather, rows, width, source, flat(indices), target, rows, x.shape[axis], width)


def around(x: Array, indices: Array, axis: int | None) -> tuple[int, int, int]:
    """The axis's size in `x` and in `indices`, and the elements after it. No axis stands for all of them."""
    if axis is None:
        return x.size, indices.size, 1
    return x.shape[axis], indices.shape[axis], math.prod(x.shape[axis % x.ndim + 1 :])


@device_function
def along_axis(indices: Array, i: int, axis: tuple[int, int, int]) -> int:
    """The offset of the element that an index picks."""
    size, picks, inner = axis
    row, column = divide(i, inner)
    return (divide(row, picks)[0] * size + guarded(indices, i, size)) * inner + column


@cuda.jit
def _take(x: Array, indices: Array, out: Array, axis: tuple[int, int, int]) -> None:
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = x[along_axis(indices, i, axis)]


def take_along_axis(x: Array, indices: Array, out: Array, axis: int | None) -> None:
    word = f"u{x.dtype.itemsize}"
    over_elements(_take, out.size, flat(x, word), flat(indices), flat(out, word), around(x, indices, axis))


@cuda.jit
def _copy_runs(x: Array, out: Array, runs: Array) -> None:
    for run in own_rows(len(runs)):
        copy_run(x, runs[run, 0], out, runs[run, 1], runs[run, 2])


def copy_runs(x: Array, out: Array, row_bytes: int, starts: Any, targets: Any, counts: Any) -> None:
    """Copies runs of rows. The three vectors are on the host, and count rows."""
    if x.size and out.size:
        word, words = as_words(row_bytes, x, out)
        runs = np.stack(np.broadcast_arrays(starts, targets, counts), axis=1).astype(np.int64) * (row_bytes // word)
        over_rows(_copy_runs, len(runs), math.ceil(runs[:, 2].mean()), *words, upload(runs))


def merged(shape: Sequence[int], steps: Sequence[Sequence[int]]) -> tuple[list[int], list[list[int]]]:
    """The fewest axes that walk each of several arrays as `shape` and its own `steps` do."""
    axes: list[tuple[int, list[int]]] = []
    for size, *own in zip(shape, *steps, strict=True):
        if axes and axes[-1][1] == [step * size for step in own]:
            axes[-1] = axes[-1][0] * size, own
        elif size != 1:
            axes.append((size, own))
    axes = axes or [(1, [0] * len(steps))]
    return [size for size, _ in axes], [[own[position] for _, own in axes] for position in range(len(steps))]


@cuda.jit
def _walk(strided: Array, start: int, sizes: Any, steps: Any, dense: Array, gathering: bool) -> None:
    for i in range(cuda.grid(1), dense.size, cuda.gridsize(1)):
        at, rest = start, i
        for axis in range(len(sizes) - 1, -1, -1):
            rest, position = divide(rest, sizes[axis])
            at += position * steps[axis]
        if gathering:
            dense[i] = strided[at]
        else:
            strided[at] = dense[i]


def walk(strided: Array, start: int, shape: Any, steps: Any, dense: Array, gathering: bool = True) -> None:
    """Copies to `dense` the elements that `steps` visit, or from it."""
    if dense.size:
        (sizes, (own,)), word = merged(shape, [steps]), f"u{dense.dtype.itemsize}"
        over_elements(_walk, dense.size, flat(strided, word), start, (*sizes,), (*own,), flat(dense, word), gathering)


def rearrange(x: Array, as_view: Callable[[np.ndarray], np.ndarray], dense: Array, gathering: bool = True) -> None:
    """Copies to `dense`, or from it, the view of `x` that `as_view` would make of a NumPy array."""
    model = np.lib.stride_tricks.as_strided(np.empty(1, np.uint8), x.shape, strides_of(x.shape))  # Never read.
    if dense.size:
        seen = as_view(model) if x.ndim else np.broadcast_to(model, dense.shape)
        walk(x, seen.ctypes.data - model.ctypes.data, seen.shape, seen.strides, dense, gathering)


def broadcast(x: Array, shape: tuple[int, ...], out: Array = None) -> Array:
    out = empty(shape, x.dtype) if out is None else out
    rearrange(x, lambda model: np.broadcast_to(model, shape), out)
    return out


@cuda.jit
def _arange(out: Array) -> None:
    for i in range(cuda.grid(1), out.size, cuda.gridsize(1)):
        out[i] = i


def arange(out: Array) -> None:
    over_elements(_arange, out.size, out)
