"""NumPy arrays as tensors and back, with their strides and in the same memory."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch

from oplab.checker.model.failure import NotTried
from oplab.layout import Layout, block_of
from oplab.types import BFLOAT16, FLOAT8_DTYPES

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
TORCH_DTYPES: dict[np.dtype, torch.dtype] = {np.dtype(name): getattr(torch, name) for name in _NAMES.split()}
TORCH_DTYPES |= {dtype: getattr(torch, str(dtype)) for dtype in FLOAT8_DTYPES if hasattr(torch, str(dtype))}
_AS_INTEGERS: dict[np.dtype | None, np.dtype] = {
    BFLOAT16: np.dtype("int16"),
    **dict.fromkeys(FLOAT8_DTYPES, np.dtype("int8")),
}
"""PyTorch does not know that NumPy has these, so they cross as their bits."""
_BITS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
NUMPY_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}


def to_array(value: Any) -> Any:
    """A view of a dense tensor on the CPU, a copy of any other. What is not a tensor stays as it is."""
    if not isinstance(value, torch.Tensor):
        return value
    value = value.detach() if value.layout == torch.strided else value.detach().to_dense()
    if (dtype := NUMPY_DTYPES.get(value.dtype)) in _AS_INTEGERS:
        return value.resolve_neg().view(TORCH_DTYPES[_AS_INTEGERS[dtype]]).numpy(force=True).view(dtype)
    return value.numpy(force=True)


def to_tensor(array: np.ndarray) -> torch.Tensor:
    """A view of a writable array without negative strides."""
    if array.dtype in _AS_INTEGERS:
        return torch.from_numpy(array.view(_AS_INTEGERS[array.dtype])).view(TORCH_DTYPES[array.dtype])
    return torch.from_numpy(array)


def bits_of(tensor: torch.Tensor) -> torch.Tensor:
    """A view as integers."""
    tensor = tensor.detach().resolve_conj().resolve_neg()
    return bits_of(torch.view_as_real(tensor)) if tensor.is_complex() else tensor.view(_BITS[tensor.itemsize])


def span_of(value: Any) -> range:
    """The addresses that a plain tensor lies within."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter) or value.layout != torch.strided or not value.numel():
        return range(0)
    return range(value.data_ptr(), value.data_ptr() + Layout(value.stride()).span(value.shape) * value.itemsize)


def require_strides(layout: Layout, shape: tuple[int, ...]) -> None:
    if any(stride < 0 and size > 1 for stride, size in zip(layout.strides, shape, strict=True)):
        raise NotTried("a tensor cannot have negative strides; pass a contiguous copy")


@dataclass
class _Placed:
    tensor: torch.Tensor
    host: torch.Tensor
    storage: torch.Tensor
    """The same as `host`, unless the device has memory of its own."""


class Transfer:
    """Gives arrays to one call on a device. Whatever the call wrote, in or around them, is in them afterwards."""

    def __init__(self, device: torch.device, earlier: Iterable[Transfer] = ()) -> None:
        """An array that one of the `earlier` calls had too is the same tensor again, overwritten."""
        self.device = device
        self._earlier = {key: placed for each in earlier for key, placed in each._placed.items()}
        self._placed: dict[Hashable, _Placed] = {}

    def __call__(self, array: np.ndarray) -> torch.Tensor:
        if array.dtype not in TORCH_DTYPES:
            raise NotTried(f"PyTorch has no dtype for {array.dtype}")
        layout = Layout.of(array)
        require_strides(layout, array.shape)
        if not array.size:
            return torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device=self.device)
        memory, first = block_of(array)
        strides = tuple(map(abs, layout.strides))
        key = memory.ctypes.data, first, array.dtype, array.shape, strides
        placed = self._earlier.get(key)
        if placed and (placed.tensor.shape, placed.tensor.stride(), placed.tensor.requires_grad) == (*key[3:], False):
            # A cache that looks at the tensor's version is sound, and must see the change.
            torch.autograd.graph.increment_version(placed.tensor)
            placed.storage.copy_(placed.host)
        else:
            # In place, the storage starts where a slice's would. A copy takes along the margins that are watched.
            start = max(first - layout.offset, 0) if self._shares_memory() else 0
            host = to_tensor(memory[start:])
            storage = host if self._shares_memory() else host.to(self.device, copy=True)
            placed = _Placed(storage.as_strided(array.shape, strides, first - start).detach(), host, storage)
        self._placed[key] = placed
        return placed.tensor

    def _shares_memory(self) -> bool:
        return self.device.type == "cpu"

    def finish(self) -> None:
        """Waits for the device, which raises any error of a kernel, and brings back what was written."""
        self._earlier = {}
        if self.device.type != "cpu":
            torch.get_device_module(self.device).synchronize(self.device)
        for placed in self._placed.values():
            if placed.storage is not placed.host:
                placed.host.copy_(placed.storage)
