"""Loads and stores of up to 16 bytes at once. Numba emits none, as it knows only that an element is aligned."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

from llvmlite import ir
from numba.cuda import types
from numba.cuda.extending import intrinsic, overload

from oplab_kernels.cuda.arrays import Array, address_of

BYTES = 16


def width_for(arrays: Sequence[Array]) -> int:
    """How many elements make a vector in all of these arrays, or 1 if their sizes or addresses do not divide."""
    width = BYTES // max(2, *(array.dtype.itemsize for array in arrays))
    fits = all(each.size % width == address_of(each) % (width * each.dtype.itemsize) == 0 for each in arrays)
    return width if fits else 1


@functools.cache
def mover(width: int) -> Any:
    """A function for kernels that copies one aligned vector. To or from a local array, that is to or from registers."""

    def move(source: Array, start: int, target: Array, at: int) -> None:
        """The simulator runs this, and the compiler replaces it."""
        for i in range(width):
            target[at + i] = source[start + i]

    @intrinsic
    def instruction(typing: Any, source: Any, start: Any, target: Any, at: Any) -> Any:
        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            element = context.get_data_type(source.dtype)
            vector, size = ir.VectorType(element, width), width * max(getattr(source.dtype, "bitwidth", 8) // 8, 1)

            def pointer(kind: Any, array: Any, index: Any) -> Any:
                data = context.make_array(kind)(context, builder, array).data
                return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())

            value = builder.load(pointer(source, *values[:2]), align=size)
            builder.store(value, pointer(target, *values[2:]), align=size)

        return types.void(source, types.int64, target, types.int64), emit

    overload(move, strict=False)(
        lambda *kinds: lambda source, start, target, at: instruction(source, start, target, at)
    )
    return move
