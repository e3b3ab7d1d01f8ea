"""Watches one call through PyTorch's dispatcher: what it allocates, and which streams it uses."""

from __future__ import annotations

from collections import deque
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from oplab.checker.backends import poison
from oplab.checker.backends.pytorch import draws
from oplab.checker.backends.pytorch.tensors import NUMPY_DTYPES, bits_of, span_of
from oplab.checker.model.constants import RESIDENT
from oplab.checker.model.failure import Fault
from oplab.layout import Layout
from oplab.nesting import leaves

_EMPTY = {"empty", "empty_like", "empty_strided", "empty_permuted", "new_empty", "new_empty_strided"}
_ALIGNMENT = 512
"""Bytes, as PyTorch's allocator has it on a GPU."""
_MOST_HELD = 64
_DELAY_CYCLES = 50_000_000
"""About 25 ms: longer than the host takes to finish the call."""


class Call(TorchDispatchMode):
    """What `torch.empty` and its kin give starts as poison, inside margins."""

    supports_higher_order_operators = True

    def __init__(self, device: torch.device, arguments: Any) -> None:
        super().__init__()
        self._stream = torch.cuda.current_stream(device) if device.type == "cuda" else None
        self._delayed: set[Any] = set()
        self._held: deque[tuple[torch.Tensor, torch.Size, list[torch.Tensor]]] = deque()
        """Each allocation's tensor, the shape that it had, and its margins."""
        self._spans = {each.untyped_storage().data_ptr(): span for each in leaves(arguments) if (span := span_of(each))}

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
        if (
            torch.Tag.nondeterministic_seeded in op.tags
            and (made := draws.drawn(op, args, kwargs)) is not NotImplemented
        ):
            return made
        result = op(*args, **kwargs)
        return self._poisoned(result) if op.overloadpacket.__name__ in _EMPTY and "out" not in kwargs else result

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
        bits = bits_of(buffer).fill_(poison.bits_for(dtype, poison.IN_FREE_MEMORY))
        tensor = buffer.new_empty(0).set_(buffer.untyped_storage(), margin, shape, strides)
        self._spans[buffer.untyped_storage().data_ptr()] = span_of(tensor)
        self._held.append((tensor, shape, [bits[:margin], bits[margin + span :]]))
        while len(self._held) > _MOST_HELD or (len(self._held) > 2 and self._held[0][0].numel() > RESIDENT):
            self._release()
        return tensor

    def _release(self) -> None:
        tensor, shape, margins = self._held.popleft()
        self._spans.pop(tensor.untyped_storage().data_ptr(), None)
        if tensor.numel() <= shape.numel():  # `out=` may have made it grow.
            value = poison.bits_for(NUMPY_DTYPES[tensor.dtype], poison.IN_FREE_MEMORY)
            if any(bool((margin != value).any()) for margin in margins):
                raise Fault("bounds", f"wrote outside an array of shape {list(shape)} that it made with torch.empty")

    def finish(self) -> None:
        while self._held:
            self._release()

    def bounds(self, tensor: torch.Tensor) -> range:
        """The memory that a kernel may reach from a tensor: that of the whole allocation, without its margins."""
        start = (storage := tensor.untyped_storage()).data_ptr()
        return self._spans.get(start, range(start, start + storage.nbytes()))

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


def _is_special(tensor: torch.Tensor) -> bool:
    """Pinned, or a part of a CUDA graph that is being recorded."""
    return bool(torch.cuda.is_current_stream_capturing() if tensor.is_cuda else tensor.is_pinned())
