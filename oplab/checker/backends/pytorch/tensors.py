"""NumPy arrays as tensors and back, with their strides and in the same memory."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch

from oplab.checker.model.failure import NotTried
from oplab.layout import Layout, owner_of
from oplab.types import BFLOAT16, FLOAT8_DTYPES

_NAMES = "bool uint8 uint16 uint32 uint64 int8 int16 int32 int64 float16 bfloat16 float32 float64 complex64 complex128"
TORCH_DTYPES: dict[np.dtype, torch.dtype] = {np.dtype(name): getattr(torch, name) for name in _NAMES.split()}
TORCH_DTYPES |= {dtype: getattr(torch, str(dtype)) for dtype in FLOAT8_DTYPES if hasattr(torch, str(dtype))}
_AS_INTEGERS: dict[np.dtype | None, np.dtype] = {
    BFLOAT16: np.dtype("int16"),
    **dict.fromkeys(FLOAT8_DTYPES, np.dtype("int8")),
}
"""PyTorch does not know that NumPy has these, so they cross as their bits."""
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


class Transfer:
    """Gives arrays to one call on a device. Whatever the call wrote, in or around them, is in them afterwards."""

    def __init__(self, device: torch.device) -> None:
        self.device = device
        self._copies: list[tuple[torch.Tensor, torch.Tensor]] = []

    def __call__(self, array: np.ndarray) -> torch.Tensor:
        if array.dtype not in TORCH_DTYPES:
            raise NotTried(f"PyTorch has no dtype for {array.dtype}")
        layout = Layout.of(array)
        if any(stride < 0 and size > 1 for stride, size in zip(layout.strides, array.shape, strict=True)):
            raise NotTried("a tensor cannot have negative strides; pass a contiguous copy")
        if not array.size:
            return torch.empty(array.shape, dtype=TORCH_DTYPES[array.dtype], device=self.device)
        memory, first = _memory_of(array) or _memory_of(layout.place(array))  # type: ignore[misc]
        # In place, the storage starts where a slice's would. A copy takes along the margins that the checker watches.
        start = max(first - layout.offset, 0) if self._shares_memory() else 0
        storage = to_tensor(memory[start:])
        if not self._shares_memory():
            self._copies.append((storage, storage.to(self.device, copy=True)))
            storage = self._copies[-1][1]
        return storage.as_strided(array.shape, tuple(map(abs, layout.strides)), first - start).detach()

    def _shares_memory(self) -> bool:
        return self.device.type == "cpu"

    def finish(self) -> None:
        """Waits for the device, which raises any error of a kernel, and brings back what was written."""
        if self.device.type != "cpu":
            torch.get_device_module(self.device).synchronize()
        for original, copy in self._copies:
            original.copy_(copy)


def _memory_of(array: np.ndarray) -> tuple[np.ndarray, int] | None:
    """The flat block that holds the array, and where its first element is; `None` if a tensor cannot view it."""
    owner = owner_of(array)
    first, misaligned = divmod(array.ctypes.data - owner.ctypes.data, array.itemsize)
    if misaligned or owner.nbytes % array.itemsize or any(stride % array.itemsize for stride in array.strides):
        return None
    if not (array.flags.writeable and array.flags.aligned and owner.flags.forc):
        return None
    return owner.reshape(-1, order="A").view(array.dtype), first
