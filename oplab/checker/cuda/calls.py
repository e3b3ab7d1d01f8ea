"""Code that runs on a device, as a function of NumPy arrays."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from oplab.checker.failure import NotTried
from oplab.errors import DeviceError
from oplab.nesting import leaves, map_leaves
from oplab.operators import SparseGradient
from oplab.operators.launching import BareKernel, Launch
from oplab.runtime import devices


def not_tried(reason: object) -> NotTried:
    refusal = NotTried(str(reason))
    refusal.is_about_build = False
    return refusal


@dataclass(frozen=True)
class DeviceCall:
    function: Callable[..., Any]
    device: str
    takes: Literal["host", "native", "tensors"]
    """NumPy arrays, which it moves itself; Numba's device arrays; or oplab's."""

    def launches(self, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> list[Launch] | list[None]:
        if not isinstance(self.function, BareKernel):
            return [None]
        return self.function.launches(self.function.bind(arguments, attrs))

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        return self.launched(None, arguments, attrs)

    def launched(self, launch: Launch | None, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        """Whatever is written on the device, in an input too, is written to `arguments` afterwards."""
        try:
            with devices.using(self.device):
                placed = arguments if self.takes == "host" else map_leaves(self._placed, arguments)
                handed = (
                    map_leaves(lambda each: getattr(each, "native", each), placed) if self.takes == "native" else placed
                )
                if launch and isinstance(self.function, BareKernel):
                    self.function.run(self.function.bind(handed, attrs), launch)
                    returned = None
                else:
                    returned = map_leaves(_fetched, self.function(*handed, **attrs))
        except DeviceError as error:
            raise not_tried(error) from error
        for array, copy in zip(leaves(arguments), leaves(placed), strict=True):
            if copy is not array and (values := np.asarray(copy)).tobytes() != array.tobytes():
                array[...] = values
        return returned

    def _placed(self, argument: Any) -> Any:
        return devices.to_device(argument, self.device) if isinstance(argument, np.ndarray) else argument


def _fetched(result: Any) -> Any:
    if isinstance(result, SparseGradient):
        return SparseGradient(_fetched(result.indices), _fetched(result.values))
    if hasattr(result, "copy_to_host"):
        return result.copy_to_host()
    is_on_device = isinstance(result, devices.DeviceArray) or hasattr(result, "__cuda_array_interface__")
    return devices.to_device(result, "cpu") if is_on_device else result
