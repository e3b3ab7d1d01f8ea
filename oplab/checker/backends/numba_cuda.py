"""Numba's CUDA kernels, on a GPU or on the simulator."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import FunctionType
from typing import Any, Literal

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.protocol import Backend, map_arrays
from oplab.checker.model.failure import NotTried
from oplab.errors import DeviceError
from oplab.nesting import leaves, map_leaves
from oplab.operators import SparseGradient
from oplab.operators.launching import BareKernel, Launch
from oplab.runtime import devices
from oplab.workers.walk import is_users, names_in, reached


class NumbaCuda(Backend):
    def __init__(self, device: str, takes: Literal["host", "native", "tensors"]) -> None:
        """The code `takes` NumPy arrays, which it moves itself; Numba's device arrays; or oplab's."""
        self.device, self.takes = device, takes

    @contextlib.contextmanager
    def placed(self, inputs: Any, noise: Noise | None = None) -> Iterator[Any]:
        with devices.using(self.device):
            copies = inputs if self.takes == "host" else map_arrays(lambda x: devices.to_device(x, self.device), inputs)
            yield map_leaves(lambda each: getattr(each, "native", each), copies) if self.takes == "native" else copies
        for array, copy in zip(leaves(inputs), leaves(copies), strict=True):
            if copy is not array and (values := np.asarray(copy)).tobytes() != array.tobytes():
                array[...] = values

    def fetch(self, value: Any) -> Any:
        if isinstance(value, SparseGradient):
            return SparseGradient(self.fetch(value.indices), self.fetch(value.values))
        if hasattr(value, "copy_to_host"):
            return value.copy_to_host()
        is_on_device = isinstance(value, devices.DeviceArray) or hasattr(value, "__cuda_array_interface__")
        return devices.to_device(value, "cpu") if is_on_device else value

    def refusal(self, error: Exception) -> NotTried | None:
        return NotTried(error, is_about_build=False) if isinstance(error, DeviceError) else None


@dataclass(frozen=True)
class DeviceCall:
    """Code that runs on a device, as a function of NumPy arrays."""

    function: Callable[..., Any]
    backend: NumbaCuda
    must_compile: bool = False
    """On the simulator: whether each kernel must also compile for the arguments that it gets."""

    def launches(self, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> list[Launch] | list[None]:
        if not isinstance(self.function, BareKernel):
            return [None]
        return self.function.launches(self.function.bind(arguments, attrs))

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        return self.launched(None, arguments, attrs)

    def launched(self, launch: Launch | None, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        if launch and isinstance(bare := self.function, BareKernel):
            return self.backend.call(lambda *placed: bare.run(bare.bind(placed, attrs), launch), arguments, {})
        return self.backend.call(self.function, arguments, attrs)


def reaches_cuda(function: Any) -> bool:
    """Whether a plain function launches CUDA kernels, which has to be known before it is called."""

    def is_cuda(value: Any) -> bool:
        if isinstance(value, FunctionType) and is_users(value.__module__):  # It may import the module itself.
            return "numba.cuda" in (names := names_in(value.__code__)) or {"numba", "cuda"} <= names
        return value is sys.modules["numba.cuda"] or str(type(value).__module__).startswith("numba.cuda.")

    return "numba.cuda" in sys.modules and any(map(is_cuda, reached(function)))
