"""Watches one call through PyTorch's dispatcher: what it allocates, and which streams it uses."""

from __future__ import annotations

from typing import Any

import torch

from oplab.checker.backends import poison
from oplab.checker.backends.pytorch import draws
from oplab.checker.backends.pytorch.modes import Mode
from oplab.checker.backends.pytorch.tensors import NUMPY_DTYPES, bits_of, span_of
from oplab.checker.model.constants import RESIDENT
from oplab.checker.model.failure import Fault
from oplab.layout import Layout
from oplab.nesting import leaves

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_ALIGNMENT = 512
"""Bytes, as PyTorch's allocator has it on a GPU."""
_MOST_HELD, _MOST_LARGE_HELD = 64, 8
"""The margins of older allocations are looked at, and then let go."""
_DELAY_CYCLES = 50_000_000
"""About 25 ms: longer than the host takes to finish the call."""


class Call(Mode):
    """What `torch.empty` and its kin give starts as poison, inside margins."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device, arguments: Any) -> None:
        super().__init__()
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._delayed: set[Any] = set()
        self._held: dict[int, tuple[torch.Size, list[torch.Tensor], int]] = {}
        """By storage, oldest first: the shape of each allocation, its margins and their poison."""
        self._spans = {_storage_of(each): span for each in leaves(arguments) if (span := span_of(each))}
        self.draws: list[str] = []
        """The operations that drew random numbers."""

    @classmethod
    def ignore_compile_internals(cls) -> bool:
        """Without this, `torch.compile` would run the plain function."""
        return True

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if not isinstance(op, torch._ops.OpOverload) or set(types) - {torch.Tensor}:
            return op(*args, **kwargs)
        self.note_stream()
        if op.namespace != "aten":
            return self._inside(op, args, kwargs)
        name = op.overloadpacket.__name__
        if torch.Tag.nondeterministic_seeded in op.tags:
            self.draws.append(name)
            if (made := draws.drawn(op, args, kwargs)) is not NotImplemented:
                return made
        result = op(*args, **kwargs)
        if op._schema.is_mutable and (name.startswith("resize") or not name.endswith("_")):
            for each in leaves(result):  # It may have grown into its margin.
                if (span := span_of(each)) and span[-1] not in self._spans.get(_storage_of(each), span):
                    self._held.pop(_storage_of(each), None)
                    del self._spans[_storage_of(each)]
            return result
        return self._poisoned(result) if name in _EMPTY else result

    def _inside(self, op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
        """A custom operator allocates too."""
        tensors = [each for each in leaves(list(args)) if torch.is_tensor(each)]
        if not tensors or not all(map(span_of, tensors)) or op.namespace in ("prim", "profiler"):
            return op(*args, **kwargs)
        key = torch._C.DispatchKey.CUDA if any(each.is_cuda for each in tensors) else torch._C.DispatchKey.CPU
        with self:
            return op.redispatch(torch._C.DispatchKeySet(key), *args, **kwargs)

    def _poisoned(self, model: torch.Tensor) -> torch.Tensor:
        dtype = NUMPY_DTYPES.get(model.dtype)
        if dtype is None or model.is_meta or not span_of(model) or model.is_complex() or _is_special(model):
            return model
        if dtype.kind == "b":  # Only 0 and 1 are booleans.
            return model.fill_(True)
        shape, strides, device, block = model.shape, model.stride(), model.device, _ALIGNMENT // model.itemsize
        margin, span = -(-poison.margin_for(shape) // block) * block, Layout(strides).span(shape)
        buffer = torch.empty(span + 2 * margin, dtype=model.dtype, device=device)
        bits = bits_of(buffer).fill_(value := poison.bits_for(dtype, poison.IN_FREE_MEMORY))
        tensor = buffer.new_empty(0).set_(buffer.untyped_storage(), margin, shape, strides)
        self._spans[_storage_of(tensor)] = span_of(tensor)
        self._held[_storage_of(tensor)] = shape, [bits[:margin], bits[margin + span :]], value
        while len(self._held) > (_MOST_HELD if span <= RESIDENT else _MOST_LARGE_HELD):
            self._release()
        return tensor

    def _release(self) -> None:
        shape, margins, value = self._held.pop(storage := next(iter(self._held)))
        del self._spans[storage]
        if self._delayed:  # The margins may have been filled on one of those.
            torch.cuda.synchronize()
        if any(bool((margin != value).any()) for margin in margins):
            raise Fault("bounds", f"wrote outside an array of shape {list(shape)} that it made with torch.empty")

    def finish(self) -> None:
        while self._held:
            self._release()

    def bounds(self, tensor: torch.Tensor) -> range:
        """The memory that a kernel may reach from a tensor: that of the whole allocation, without its margins."""
        start = (storage := tensor.untyped_storage()).data_ptr()
        return self._spans.get(_storage_of(tensor), range(start, start + storage.nbytes()))

    @property
    def has_other_streams(self) -> bool:
        return bool(self._delayed)

    def note_stream(self) -> None:
        """Holds up any other stream, so that a result which nothing waits for is sure to come late."""
        if self._stream is None or (stream := torch.cuda.current_stream(self._stream.device)) == self._stream:
            return
        if stream not in self._delayed and not torch.cuda.is_current_stream_capturing():
            self._delayed.add(stream)
            torch.cuda._sleep(_DELAY_CYCLES)


def _storage_of(tensor: torch.Tensor) -> int:
    return int(tensor.untyped_storage()._cdata)


def _is_special(tensor: torch.Tensor) -> bool:
    """Pinned, or a part of a CUDA graph that is being recorded."""
    return bool(torch.cuda.is_current_stream_capturing() if tensor.is_cuda else tensor.is_pinned())
