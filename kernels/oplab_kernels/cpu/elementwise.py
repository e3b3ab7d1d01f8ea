"""The template that turns a function of `oplab_kernels.scalars`, or a NumPy ufunc, into a kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np

from oplab_kernels import scalars
from oplab_kernels.cpu import (
    buffers,
    copies,
    fused,
    halves,
    primitives,  # noqa: F401  (it makes the scalar functions callable from loops)
)
from oplab_kernels.cpu.launch import convert, loop, narrow, quietly, wide_output, widened, working_dtype
from oplab_kernels.cpu.threads import BYTES_PER_THREAD, spread

_SHARED_UFUNC_BYTES = 8 * BYTES_PER_THREAD
"""Cutting up a ufunc's operands takes a while."""


@cache
def _loop_for(name: str, arity: int) -> Any:
    # A plain function in the closure is pickled by name, so the cache key repeats. A compiled one would not.
    scalar = getattr(scalars, name)

    def unary(out: np.ndarray, x: np.ndarray, *parameters: Any) -> None:
        for i in range(out.size):
            out[i] = scalar(x[i], *parameters)

    def binary(out: np.ndarray, x: np.ndarray, y: np.ndarray, *parameters: Any) -> None:
        for i in range(out.size):
            out[i] = scalar(x[i], y[i], *parameters)

    def ternary(out: np.ndarray, x: np.ndarray, y: np.ndarray, z: np.ndarray, *parameters: Any) -> None:
        for i in range(out.size):
            out[i] = scalar(x[i], y[i], z[i], *parameters)

    template: Any = (unary, binary, ternary)[arity - 1]
    template.__qualname__ = name  # A cache file and a symbol of its own.
    return loop(template)


def _in_one_pass(name: str, out: np.ndarray, operands: Sequence[Any], parameters: Sequence[float] = ()) -> bool:
    """A large call is worth a loop of its own, which broadcasts and converts as it reads. False if there is none."""
    if out.size < halves.LEAST_PACKED or not out.flags.c_contiguous:
        return False
    numbers = tuple([float(each).hex() for each in parameters])
    if kernel := fused.one_step(name, numbers, *[(each.dtype, each.shape) for each in (*operands, out)]):
        kernel(operands, (out,))
    return kernel is not None


def apply(name: str, out: np.ndarray, operands: Sequence[np.ndarray], parameters: Sequence[float] = ()) -> None:
    """Fills `out` with the named scalar function of the broadcast operands."""
    if _in_one_pass(name, out, operands, parameters):
        return
    result = wide_output(out)
    flat = [result.ravel()]
    for operand in operands:
        if operand.dtype != bool:
            operand = np.asarray(widened(operand), working_dtype(out.dtype))
        if operand.shape != out.shape:
            copy(operand, operand := buffers.empty(out.shape, operand.dtype))
        flat.append(operand.ravel())
    numbers = [quietly(result.dtype.type, parameter) for parameter in parameters]
    spread(_on_range, out.size, result.nbytes, _loop_for(name, len(operands)), flat, numbers)
    narrow(result, out)


def apply_to_one(name: str, x: np.ndarray, out: np.ndarray) -> None:
    """`apply` for one operand and no parameters, with less overhead on small arrays."""
    if x.itemsize > 2 and x.nbytes < BYTES_PER_THREAD:
        _loop_for(name, 1)(out.ravel(), x.ravel())
    else:
        apply(name, out, (x,))


def _on_range(first: int, last: int, compiled: Any, arrays: list[np.ndarray], numbers: list[Any]) -> None:
    compiled(*[array[first:last] for array in arrays], *numbers)


def apply_ufunc(ufunc: Callable[..., Any], out: np.ndarray, *operands: Any) -> None:
    """Fills `out` with a NumPy ufunc of the operands, sharing a large one out among the threads."""
    if out.size >= halves.LEAST_PACKED and _has_halves(operands) and _in_one_pass(ufunc.__name__, out, operands):
        return
    if out.nbytes < _SHARED_UFUNC_BYTES:
        quietly(ufunc, *operands, out=out)
        return
    axis = next((axis for axis, size in enumerate(out.shape) if size >= 16), int(np.argmax(out.shape)))
    whole = [np.broadcast_to(operand, out.shape) if np.ndim(operand) else operand for operand in operands]

    def on_range(first: int, last: int) -> None:
        part = (*[slice(None)] * axis, slice(first, last))
        quietly(ufunc, *[operand[part] if np.ndim(operand) else operand for operand in whole], out=out[part])

    spread(on_range, out.shape[axis], out.nbytes)


def _has_halves(operands: Sequence[Any]) -> bool:
    """Arrays only, with 16-bit floats among them, on which NumPy takes an element at a time."""
    return all(type(each) is np.ndarray for each in operands) and any(map(halves.is_packed, operands))


def _assign(x: np.ndarray, out: np.ndarray) -> None:
    np.copyto(out, x, "unsafe")


def copy(x: np.ndarray, out: np.ndarray) -> None:
    """Fills `out` with `x`, broadcast and cast."""
    if copies.broadcast(x, out):
        return
    if x.itemsize == 2 and x.dtype == out.dtype and x.dtype.kind == "V":  # ml_dtypes copies an element at a time.
        x, out = (each.view(f"u{x.itemsize}") for each in (x, out))
    if not convert(x, out):
        apply_ufunc(_assign, out, x)
