"""The template that turns a function of one element into a kernel."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import functions, movement, vectors
from oplab_kernels.cuda.arrays import Array, empty, strides_of, view
from oplab_kernels.cuda.launch import PER_THREAD, device_function, over_elements, over_rows
from oplab_kernels.cuda.storage import storage_of, stored, stored_type, working_type

_LEAST_FOR_VECTORS = 1024
"""Elements. Fewer are not worth compiling a second kernel for."""


@functools.cache
def _reader(dtype: np.dtype, kind: Any) -> Any:
    load = storage_of(dtype).load

    @device_function
    def read(operand: Any, row: int, column: int) -> Any:
        array, row_step, column_step = operand
        return kind(load(array, row * row_step + column * column_step))

    return read


@functools.cache
def _element(name: str, dtypes: tuple[np.dtype, ...], kinds: tuple[Any, ...]) -> Any:
    """A device function that reads the operands at a row and a column, and applies the named function."""
    scalar, (first, second, third) = functions.named(name), (list(map(_reader, dtypes, kinds)) * 3)[:3]

    def unary(operands: Any, row: int, i: int, parameters: Any) -> Any:
        return scalar(first(operands[0], row, i), *parameters)

    def binary(operands: Any, row: int, i: int, parameters: Any) -> Any:
        return scalar(first(operands[0], row, i), second(operands[1], row, i), *parameters)

    def ternary(operands: Any, row: int, i: int, parameters: Any) -> Any:
        x, y, z = first(operands[0], row, i), second(operands[1], row, i), third(operands[2], row, i)
        return scalar(x, y, z, *parameters)

    return device_function((unary, binary, ternary)[len(dtypes) - 1])


@functools.cache
def _vector_kernel(element: Any, dtypes: tuple[np.dtype, ...], out_dtype: np.dtype, width: int) -> Any:
    """For operands that all have the shape of the result."""
    move, store = vectors.mover(width), storage_of(out_dtype).store
    x_type, y_type, z_type, out_type = map(stored_type, (*(dtypes * 3)[:3], out_dtype))

    @cuda.jit
    def by_vectors(out: Array, operands: Any, parameters: Any) -> None:
        x, y = cuda.local.array(width, x_type, alignment=16), cuda.local.array(width, y_type, alignment=16)
        z, results = cuda.local.array(width, z_type, alignment=16), cuda.local.array(width, out_type, alignment=16)
        for start in range(cuda.grid(1) * width, out.size, cuda.gridsize(1) * width):
            move(operands[0], start, x, 0)
            move(operands[1], start, y, 0)  # The compiler drops the loads of operands that are only repeats.
            move(operands[2], start, z, 0)
            for i in range(width):
                store(results, i, element(((x, 0, 1), (y, 0, 1), (z, 0, 1)), 0, i, parameters))
            move(results, 0, out, start)

    return by_vectors


@functools.cache
def _kernel_for(element: Any, out_dtype: np.dtype) -> Any:
    store = storage_of(out_dtype).store

    @cuda.jit
    def elementwise(out: Array, rows: int, width: int, operands: Any, parameters: Any) -> None:
        (left, top), (across, down) = cuda.grid(2), cuda.gridsize(2)
        for row in range(top, rows, down):
            for i in range(left, width, 2 * across):
                j = min(i + across, width - 1)  # Both loads start before either store, which might overlap them.
                one, other = element(operands, row, i, parameters), element(operands, row, j, parameters)
                store(out, row * width + i, one)
                if i + across < width:
                    store(out, row * width + j, other)

    return elementwise


def _broadcast_steps(shape: tuple[int, ...], whole: tuple[int, ...]) -> list[int]:
    steps = [step if size > 1 else 0 for size, step in zip(shape, strides_of(shape), strict=True)]
    return [0] * (len(whole) - len(shape)) + steps


def apply(
    name: str, out: Array, operands: Sequence[Array], parameters: Sequence[Any] = (), dtypes: Sequence[np.dtype] = ()
) -> None:
    """Fills `out` with the named function of the broadcast operands, taken as `dtypes`: by default, that of `out`."""
    if not out.size:
        return
    types = tuple(map(working_type, dtypes or [out.dtype] * len(operands)))
    element = _element(name, given := tuple(operand.dtype for operand in operands), types)
    with np.errstate(over="ignore"):
        numbers = tuple(map(types[0], parameters))
    is_dense = out.size >= _LEAST_FOR_VECTORS and all(operand.size == out.size for operand in operands)
    if is_dense and (width := vectors.width_for([out, *operands])) > 1:
        kernel, arrays = _vector_kernel(element, given, out.dtype, width), (tuple(map(stored, operands)) * 3)[:3]
        over_elements(kernel, out.size // width * PER_THREAD, stored(out), arrays, numbers)
        return
    sizes, steps = movement.merged(out.shape, [_broadcast_steps(operand.shape, out.shape) for operand in operands])
    if len(sizes) > 2:  # A pattern that rows and columns cannot express is written out first.
        operands = [x if x.size in (1, out.size) else movement.broadcast(x, out.shape) for x in operands]
        sizes, steps = [out.size], [[int(operand.size > 1)] for operand in operands]
    rows, width = [1, *sizes][-2:]
    walks = tuple((stored(operand), *[0, *own][-2:]) for operand, own in zip(operands, steps, strict=True))
    over_rows(_kernel_for(element, out.dtype), rows, width, stored(out), rows, width, walks, numbers)


def apply_ufunc(ufunc: np.ufunc, out: Array, *operands: Array) -> None:
    dtypes = ufunc.resolve_dtypes((*[operand.dtype for operand in operands], None))[:-1]
    name = ufunc.__name__
    if ufunc is np.power and out.dtype.kind in "iu":
        name = "whole_power"
    elif ufunc is np.invert and out.dtype == bool:
        name = "logical_not"
    apply(name, out, operands, dtypes=dtypes)


def cast(x: Array, out: Array) -> None:
    if x.dtype == out.dtype:
        movement.copy(x, out)
    else:
        apply("identity", view(out, x.shape), [x], dtypes=[x.dtype])


def converted(x: Array, dtype: Any) -> Array:
    if x.dtype == dtype:
        return x
    cast(x, out := empty(x.shape, dtype))
    return out
