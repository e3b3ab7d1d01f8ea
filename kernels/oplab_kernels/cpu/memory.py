"""What loops need of memory and Numba lacks: `memcpy`, stores that bypass the cache, and prefetching.

Each function's Python body says what it does, and is what runs when a kernel is debugged.
"""

from __future__ import annotations

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from oplab_kernels.cpu.lanes import compiled_as
from oplab_kernels.cpu.primitives import inlined

STREAMED_BYTES = 8 << 20
"""An output of this size will have left the cache before anything reads it, so it need not pass through."""
_INLINE_COPIES = (1, 2, 4, 8, 16, 32, 64, 128, 256)
_LINE, _PIECE = 64, 16


def _address(context: Any, builder: Any, kind: Any, value: Any, at: Any, *others: Any, width: Any) -> Any:
    """Of `array[at]`. A bounds-checked build checks `width` bytes there, and at the `others`."""
    array = context.make_array(kind)(context, builder, value)
    for start in (at, *others) if context.enable_boundscheck else ():
        for end in (start, builder.add(start, width)):
            with builder.if_then(builder.icmp_unsigned(">", end, array.nitems), likely=False):
                context.call_conv.return_user_exc(builder, IndexError, ("copy is out of bounds",))
    return builder.gep(array.data, [at])


def _copy(builder: Any, target: Any, step: Any, source: Any, stride: Any, width: Any, count: Any) -> None:
    # A copy of a constant size is a move or a few, where a call would cost more than the little that it copies.
    general, done = builder.append_basic_block("copy.any"), builder.append_basic_block("copy.done")
    switch = builder.switch(width, general)
    for size in (*_INLINE_COPIES, None):
        block = builder.append_basic_block(f"copy.{size}") if size else general
        if size:
            switch.add_case(width.type(size), block)
        builder.position_at_end(block)
        with cgutils.for_range(builder, count) as cell:
            to = builder.gep(target, [builder.mul(cell.index, step)])
            of = builder.gep(source, [builder.mul(cell.index, stride)])
            cgutils.raw_memcpy(builder, to, of, width.type(size) if size else width, 1)
        builder.branch(done)
    builder.position_at_end(done)


def _copy_cells(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (width, count), sides = arguments[6:], []
    for position in (0, 3):
        array, first, step = arguments[position : position + 3]
        last = builder.add(first, builder.mul(builder.sub(count, count.type(1)), step))
        sides += [_address(context, builder, signature.args[position], array, first, last, width=width), step]
    _copy(builder, *sides, width, count)  # type: ignore[call-arg]
    return context.get_dummy_value()


@compiled_as(lambda target, at, step, source, start, stride, width, count: types.none, _copy_cells)
def copy_cells(
    target: np.ndarray, at: int, step: int, source: np.ndarray, start: int, stride: int, width: int, count: int
) -> None:
    """Copies one or more cells of `width` bytes, which lie `step` apart in the target and `stride` in the source.

    The arrays are flat bytes. Compiled, a cell is a `memcpy`: a slice assignment is several times slower.
    """
    for cell in range(count):
        append_bytes(target, at + cell * step, source, start + cell * stride, width, False)


def _stream(builder: Any, target: Any, source: Any, count: Any) -> None:
    """Whole lines where it can, then aligned pieces, and any odd bytes at the ends in the ordinary way."""
    number = count.type
    address, bypass = builder.ptrtoint(target, number), builder.module.add_metadata([cgutils.int32_t(1)])

    def aligned(size: int, least: Any, most: Any) -> tuple[Any, Any]:
        """The first and the last multiple of `size` in a range, as offsets from the target."""
        first = builder.add(least, builder.and_(builder.neg(builder.add(address, least)), number(size - 1)))
        first = builder.select(builder.icmp_signed("<", first, most), first, most)
        return first, builder.add(first, builder.and_(builder.sub(most, first), number(-size)))

    start, stop = aligned(_PIECE, number(0), count)
    for first, last in ((number(0), start), (stop, count)):
        with builder.if_then(builder.icmp_signed("<", first, last), likely=False):
            to, of = builder.gep(target, [first]), builder.gep(source, [first])
            cgutils.raw_memcpy(builder, to, of, builder.sub(last, first), 1)
    # The processor's own prefetching starts afresh on each page. What follows a short run may be of no use, though.
    ahead = builder.select(builder.icmp_signed(">=", count, number(512)), number(2048), number(0))
    lines = aligned(_LINE, start, stop)
    for first, last, size in ((start, lines[0], _PIECE), (*lines, _LINE), (lines[1], stop, _PIECE)):
        kind = ir.VectorType(cgutils.int32_t, size // 4).as_pointer()
        with cgutils.for_range_slice(builder, first, last, number(size)) as (at, _):
            to, of = (builder.bitcast(builder.gep(pointer, [at]), kind) for pointer in (target, source))
            if size == _LINE:
                _hint(builder, builder.gep(source, [builder.add(at, ahead)]))
            builder.store(builder.load(of, align=1), to, align=size).set_metadata("nontemporal", bypass)


def _append_bytes(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    count, streaming = arguments[4:]
    target = _address(context, builder, signature.args[0], *arguments[:2], width=count)
    source = _address(context, builder, signature.args[2], *arguments[2:4], width=count)
    with builder.if_else(streaming) as (streamed, ordinary):
        with streamed:
            _stream(builder, target, source, count)
        with ordinary:
            _copy(builder, target, count, source, count, count, count.type(1))
    return context.get_dummy_value()


@compiled_as(lambda target, at, source, start, count, streaming: types.none, _append_bytes)
def append_bytes(target: np.ndarray, at: int, source: np.ndarray, start: int, count: int, streaming: bool) -> None:
    """Copies between flat byte arrays, to a target that is being written from front to back.

    An ordinary store first reads its cache line from memory. A `streaming` one does not, which saves a third of a
    copy's traffic. Call `flush` after the last.
    """
    target[at : at + count] = source[start : start + count]


def _flush(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    builder.fence("seq_cst")
    return context.get_dummy_value()


@compiled_as(lambda: types.none, _flush)
def flush() -> None:
    """Lets other threads see what was streamed."""


def streams(out: np.ndarray, width: int = 0) -> bool:
    """Whether streaming pays for an output that is appended to in multiples of `width` bytes, or else in long runs."""
    return out.nbytes >= STREAMED_BYTES and not width % _PIECE


def _hint(builder: Any, pointer: Any) -> None:
    kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
    for_reading, in_every_cache, as_data = map(cgutils.int32_t, (0, 3, 1))
    hint = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
    builder.call(hint, [builder.bitcast(pointer, cgutils.voidptr_t), for_reading, in_every_cache, as_data])


def _prefetch(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    array = context.make_array(signature.args[0])(context, builder, arguments[0])
    _hint(builder, builder.gep(array.data, [arguments[1]]))
    return context.get_dummy_value()


@compiled_as(lambda array, at: types.none, _prefetch)
def prefetch(array: np.ndarray, at: int | np.integer) -> None:
    """A hint that an element of a contiguous array, counted in C order, is about to be used. Any is harmless."""


AHEAD = 32
"""How many scattered rows ahead of its reads a loop prefetches."""


@inlined
def prefetch_row(data: np.ndarray, start: int, count: int) -> None:
    """Prefetches the start of a run of bytes. The processor notices a longer one by itself."""
    for offset in range(0, min(count, 512) + 63, 64):
        prefetch(data, start + offset)
