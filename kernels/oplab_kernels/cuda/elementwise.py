"""The template that turns a function of one element into a kernel, and arithmetic's way with dtypes."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numba import cuda

from oplab_kernels.cuda import functions, movement
from oplab_kernels.cuda.arrays import Array, empty, flat, strides_of, view
from oplab_kernels.cuda.launch import device_function, over_rows


def working_type(dtype: np.dtype) -> Any:
    """The type to compute in."""
    if dtype.kind in "biu":
        return np.uint64 if dtype == np.uint64 else np.int64
    return np.float64 if dtype == np.float64 else np.float32


def widened(x: Array) -> Array:
    """`x`, in a dtype that kernels can read. Numba's own bfloat16 would call a library for each element."""
    if x.dtype.name != "bfloat16":
        return x
    wide = empty(x.shape, np.float32)
    apply("from_bfloat16", flat(wide, np.uint32), [flat(x, np.uint16)])
    return wide


@contextlib.contextmanager
def writing(out: Array) -> Iterator[Array]:
    """A flat array that kernels can write, and that becomes `out`."""
    if out.dtype.name != "bfloat16":
        yield flat(out)
        return
    wide = empty((out.size,), np.float32)
    yield wide
    apply("to_bfloat16", flat(out, np.uint16), [flat(wide, np.uint32)])


@functools.cache
def _kernel_for(name: str, types: tuple[Any, ...]) -> Any:
    scalar = functions.named(name)
    first, second, third = (types * 3)[:3]

    @device_function
    def read(operand: Any, row: int, column: int) -> Any:
        array, row_step, column_step = operand
        return array[row * row_step + column * column_step]

    def unary(operands: Any, row: int, i: int, parameters: Any) -> Any:
        return scalar(first(read(operands[0], row, i)), *parameters)

    def binary(operands: Any, row: int, i: int, parameters: Any) -> Any:
        return scalar(first(read(operands[0], row, i)), second(read(operands[1], row, i)), *parameters)

    def ternary(operands: Any, row: int, i: int, parameters: Any) -> Any:
        x, y, z = read(operands[0], row, i), read(operands[1], row, i), read(operands[2], row, i)
        return scalar(first(x), second(y), third(z), *parameters)

    element = device_function((unary, binary, ternary)[len(types) - 1])

    @cuda.jit
    def elementwise(out: Array, rows: int, width: int, operands: Any, parameters: Any) -> None:
        (left, top), (across, down) = cuda.grid(2), cuda.gridsize(2)
        for row in range(top, rows, down):
            for i in range(left, width, 2 * across):
                j = min(i + across, width - 1)  # Both loads start before either store, which might overlap them.
                one, other = element(operands, row, i, parameters), element(operands, row, j, parameters)
                out[row * width + i] = one
                if i + across < width:
                    out[row * width + j] = other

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
    operands = [widened(operand) for operand in operands]
    sizes, steps = movement.merged(out.shape, [_broadcast_steps(operand.shape, out.shape) for operand in operands])
    if len(sizes) > 2:  # A pattern that rows and columns cannot express is written out first.
        operands = [x if x.size in (1, out.size) else movement.broadcast(x, out.shape) for x in operands]
        sizes, steps = [out.size], [[int(operand.size > 1)] for operand in operands]
    rows, width = [1, *sizes][-2:]
    readers = tuple((flat(operand), *[0, *own][-2:]) for operand, own in zip(operands, steps, strict=True))
    with np.errstate(over="ignore"):
        numbers = tuple(map(types[0], parameters))
    with writing(out) as result:
        over_rows(_kernel_for(name, types), rows, width, result, rows, width, readers, numbers)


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
