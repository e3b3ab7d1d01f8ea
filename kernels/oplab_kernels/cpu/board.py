"""Hands pieces of a compiled loop to other threads without the GIL: in a microsecond, where Python takes twenty.

The board is a few integers. A caller posts a function, its arguments and a number of tickets there. Whoever takes a
ticket runs that piece, the caller too, so a loop ends even if no other thread looks.
"""

from __future__ import annotations

import sys
import zlib
from types import FunctionType
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, register_jitable

from oplab_kernels.cpu.cache import cached, stamp_of

_TAKEN, _FUNCTION, _ARGUMENTS, _COUNT, _PIECES, _TICKETS, _DONE, _FAILED = range(8)
_POLLS, _POLLS_FOR_THE_GIL = 1 << 12, 1 << 4
"""About a millisecond, and a few microseconds."""
_PIECE = (types.intp,) * 3
"""What a posted function takes: the address of the arguments, and a range."""


def empty() -> np.ndarray:
    return np.zeros(8, np.int64)


def _cell(context: Any, builder: Any, signature: Any, values: Any) -> Any:
    return builder.gep(context.make_array(signature.args[0])(context, builder, values[0]).data, [values[1]])


@intrinsic
def _read(typing: Any, cells: Any, at: Any) -> Any:
    def emit(context: Any, builder: Any, *call: Any) -> Any:
        return builder.load_atomic(_cell(context, builder, *call), "acquire", 8, typ=cgutils.intp_t)

    return types.int64(cells, types.intp), emit


@intrinsic
def _add(typing: Any, cells: Any, at: Any, amount: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return builder.atomic_rmw("add", _cell(context, builder, signature, values), values[2], "acq_rel")

    return types.int64(cells, types.intp, types.int64), emit


@intrinsic
def _exchanged(typing: Any, cells: Any, at: Any, old: Any, new: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        outcome = builder.cmpxchg(_cell(context, builder, signature, values), *values[2:], "acq_rel", "acquire")
        return builder.extract_value(outcome, 1)

    return types.boolean(cells, types.intp, types.int64, types.int64), emit


@intrinsic
def _give_way(typing: Any) -> Any:
    """To another thread that is ready to run on this core, which may be the very one that is waited for."""

    def emit(context: Any, builder: Any, *_: Any) -> Any:
        name = "SwitchToThread" if sys.platform == "win32" else "sched_yield"
        return builder.call(
            cgutils.get_or_insert_function(builder.module, ir.FunctionType(cgutils.int32_t, []), name), []
        )

    return types.int32(), emit


@intrinsic
def _addresses(typing: Any, loop: Any, arguments: Any) -> Any:
    """Of a function that runs a piece of the loop, and of the arguments, which stay on the caller's stack."""
    call = loop.get_call_type(typing, (types.intp, types.intp, *arguments), {})

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        compiled, convention = loop.dispatcher.overloads[call.args], context.call_conv
        context.add_linking_libs([compiled.library])
        kept, kind = cgutils.alloca_once_value(builder, values[1]), convention.get_function_type(types.none, _PIECE)
        piece = cgutils.get_or_insert_function(builder.module, kind, builder.module.get_unique_name("piece"))
        piece.linkage, inner = "internal", type(builder)(piece.append_basic_block())
        address, first, last = convention.get_arguments(piece)
        given = [first, last, *cgutils.unpack_tuple(inner, inner.load(inner.inttoptr(address, kept.type)))]
        casts = zip(given, (types.intp, types.intp, *arguments), call.args, strict=True)
        context.call_internal(inner, compiled.fndesc, call, [context.cast(inner, *each) for each in casts])
        convention.return_native_none(inner)
        return cgutils.pack_array(builder, [builder.ptrtoint(each, cgutils.intp_t) for each in (piece, kept)])

    return types.UniTuple(types.intp, 2)(loop, arguments), emit


@intrinsic
def _fails(typing: Any, function: Any, arguments: Any, first: Any, last: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        piece = builder.inttoptr(values[0], context.call_conv.get_function_type(types.none, _PIECE).as_pointer())
        piece = cgutils.alloca_once_value(builder, piece)
        return context.call_conv.call_function(builder, builder.load(piece), types.none, _PIECE, values[1:])[0].is_error

    return types.boolean(types.intp, *_PIECE), emit


@register_jitable(error_model="numpy")
def _take_pieces(board: np.ndarray) -> bool:
    """Whether there was one. A post stays until its last piece is done, so a ticket's holder may read it."""
    took = False
    while True:
        left = _read(board, _TICKETS)
        if not left:
            return took
        if _exchanged(board, _TICKETS, left, left - 1):
            count, pieces, took = board[_COUNT], board[_PIECES], True
            first, last = count * (pieces - left) // pieces, count * (pieces - left + 1) // pieces
            if _fails(board[_FUNCTION], board[_ARGUMENTS], first, last):
                board[_FAILED] = 1
            _add(board, _DONE, 1)


@cached
@numba.njit(nogil=True)
def watch(board: np.ndarray, cell: np.ndarray, old: int) -> None:
    """Takes pieces until none has come for a while, or another thread changes the cell.

    That one holds the GIL a little longer, and to ask for it is to sleep.
    """
    polls = _POLLS
    while polls and _read(cell, 0) == old:
        polls = _POLLS if _take_pieces(board) else polls - 1
        _give_way()
    for _ in range(_POLLS_FOR_THE_GIL if polls else 0):
        _give_way()


_loop: Any = None


def _post(board: np.ndarray, count: int, pieces: int, *arguments: Any) -> None:
    if not _exchanged(board, _TAKEN, 0, 1):  # Another Python thread has the helpers.
        _loop(0, count, *arguments)
        return
    board[_FUNCTION], board[_ARGUMENTS] = _addresses(_loop, arguments)
    board[_COUNT], board[_PIECES], board[_DONE], board[_FAILED] = count, pieces, 0, 0
    _add(board, _TICKETS, pieces)
    _take_pieces(board)
    while _read(board, _DONE) < pieces:
        _give_way()
    has_failed = board[_FAILED]
    _add(board, _TAKEN, -1)
    if has_failed:  # A loop raises nothing else.
        raise MemoryError("a kernel could not allocate its scratch space")


def posting(loop: Any) -> Any:
    """A function of `(board, count, pieces, *arguments)` that runs `loop(first, last, *arguments)` in pieces."""
    # Numba's cache would take a loop in a closure for another in each process, so it is a global of this copy.
    post = FunctionType(_post.__code__, {**globals(), "_loop": loop})
    post.__qualname__ = f"{loop.py_func.__qualname__}_{zlib.crc32(repr(stamp_of(loop.py_func)).encode()):08x}"
    return cached(numba.njit(nogil=True, no_cfunc_wrapper=True)(post))
