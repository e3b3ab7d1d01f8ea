"""What a file's tensors would take, added up before any of them is made."""

from __future__ import annotations

import math
import mmap
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import Message

from oplab.errors import FormatError
from oplab.formats.tensor_pb2 import Tensor

_FREE_BYTES, _FACTOR = 1 << 28, 64
"""Opening a file may take so many bytes, and so many times its own size."""
_WIDEST = 16
_MOST_ELEMENTS = 1 << 31


def require_affordable(source: object, message: Message, size: int) -> None:
    """Only strides can make a tensor larger than its data: by the gaps between elements, or by repeating them."""
    total = 0
    for tensor in _tensors(message):
        axes = list(zip(tensor.shape[:64], tensor.strides, strict=False))
        if not axes or min(length for length, _ in axes) < 1:
            continue
        if (count := math.prod(length for length, _ in axes)) > _MOST_ELEMENTS:
            raise FormatError(f"{source} has a tensor of {count:,} elements, and the most is {_MOST_ELEMENTS:,}")
        stored = math.prod(length for length, stride in axes if stride)
        width = min(-(-len(tensor.data) // stored), _WIDEST) or 1
        span = width * (1 + sum(abs(stride) * (length - 1) for length, stride in axes))
        # A page that holds no element takes only its place in a table.
        total += min(span, stored * mmap.PAGESIZE) + span // _FACTOR
    if total > (most := _FREE_BYTES + _FACTOR * size):
        raise FormatError(
            f"{source} has tensors whose strides would take {total:,} bytes, and the most for a file of its size is "
            f"{most:,}; save contiguous copies"
        )


def _tensors(message: Any) -> Iterator[Tensor]:
    pending = [message]
    while pending:
        if isinstance(each := pending.pop(), Tensor):
            yield each
            continue
        for field, value in each.ListFields():
            if field.message_type:
                pending += [value] if isinstance(value, Message) else value
