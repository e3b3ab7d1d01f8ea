"""A loop that works on several vectors side by side.

LLVM interleaves only short loops. In a long one each instruction then waits for the last, and half the processor idles.
Numba has no way to ask for it, so this emits the loop itself.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from oplab_kernels.cpu.lanes import compiled_as

VECTORS = 4


def _interleaved(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    (body, _, _, given), (_, first, last, packed) = signature.args, arguments
    inner = body.get_call_type(context.typing_context, (types.uint64, *given), {})
    unpacked = cgutils.unpack_tuple(builder, packed)
    with cgutils.for_range_slice(builder, first, last, first.type(1)) as (index, _):
        context.get_function(body, inner)(builder, [index, *unpacked])
        latch = builder.basic_block
    module = builder.module
    count = module.add_metadata([ir.MetaDataString(module, "llvm.loop.interleave.count"), cgutils.int32_t(VECTORS)])
    # A loop's metadata starts with itself, which llvmlite's `add_metadata` cannot express.
    identity = ir.values.MDValue(module, [], name=str(len(module.metadata)))
    identity.operands = (identity, count)
    latch.terminator.set_metadata("llvm.loop", identity)
    return context.get_dummy_value()


@compiled_as(lambda body, first, last, arguments: types.none, _interleaved)
def interleaved(body: Callable[..., None], first: np.uint64, last: np.uint64, arguments: tuple[Any, ...]) -> None:
    """`body` is a function that is `inlined`."""
    for index in range(first, last):
        body(np.uint64(index), *arguments)
