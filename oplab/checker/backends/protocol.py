"""What a kind of array has to supply. Unless an example is large, the other rooms see only functions of NumPy's."""

from __future__ import annotations

import contextlib
import math
import zlib
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.poison import Memory
from oplab.checker.model.failure import NoDerivative, NotTried
from oplab.checker.model.precision import Arithmetic
from oplab.inputs.arrays import LAYOUTS
from oplab.layout import Layout, pieces
from oplab.nesting import map_leaves


@dataclass
class Launches:
    """What the engine asks of a Triton kernel's launches in the next call, and what they have shown."""

    configuration: int = 0
    most_accesses: float = math.inf
    """Loads and stores in the interpreter: a measure of its time that is the same in every run."""
    deadline: float = math.inf
    tunes: bool = False
    """Whether an autotuner acts as on its first call, when it runs the kernel more than once."""
    configurations: int = 1
    chosen: str = ""
    """The configuration of the last call, in words."""
    accesses: int = 0
    is_interpreted: bool = False


class Backend(Memory):
    """The defaults suit arrays that are NumPy's already."""

    name = "numpy"
    device: Any = "cpu"
    xp: Any = np
    chunk = 1 << 18
    """How many elements of a large array are handled at a time."""
    is_mutable = True
    layouts: tuple[str, ...] = LAYOUTS
    shapes: int | None = None
    """How many shapes a check's examples had better share, if each new one costs a compilation."""
    stays_on_device = False
    """Whether a call gives the backend's own arrays, and not NumPy's."""
    launches: Launches | None = None
    draws = b""
    """How the last call used the random generators, if it did."""
    has_own_derivative: bool = True
    """Whether `differentiate` is the framework's, so that what it gives at a kink is what its users expect."""

    def arithmetic(self) -> Arithmetic:
        """What the framework is set to compute more coarsely than the dtype says."""
        return Arithmetic()

    def placed(self, inputs: Any, noise: Noise | None = None) -> contextlib.AbstractContextManager[Any]:
        """`inputs` with the backend's arrays for NumPy's, in the same layouts and margins as far as it can.

        Leaving the block waits for the device, and brings back whatever was written in or around them.
        """
        return contextlib.nullcontext(inputs)

    def fetch(self, value: Any) -> Any:
        """One of the backend's arrays as NumPy's; anything else as it is."""
        return value

    def native(self, array: np.ndarray) -> Any:
        """The same values as one of the backend's arrays, which may share their memory."""
        return array

    def dtype_of(self, array: Any) -> np.dtype:
        return np.dtype(array.dtype)

    def layout_of(self, array: Any) -> Layout:
        return Layout.of(array)

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        """A contiguous copy."""
        return array.astype(dtype, order="C")

    def span(self, array: Any) -> range:
        """The addresses that an array lies within; none if that cannot be told, or it cannot be written."""
        is_known = isinstance(array, np.ndarray) and array.size and not array.dtype.hasobject
        return range(*np.lib.array_utils.byte_bounds(array)) if is_known else range(0)

    @property
    def is_on_host(self) -> bool:
        return str(self.device) == "cpu"

    def digest(self, array: Any) -> Hashable:
        """Equal for arrays with the same bits."""
        parts = (array[index] for index in pieces(tuple(array.shape), self.chunk))
        if self.is_on_host:
            return tuple(zlib.crc32(np.ascontiguousarray(self.fetch(part)).view(np.uint8).data) for part in parts)
        return tuple(int(self.xp.sum(self.bits(part))) for part in parts)

    @contextlib.contextmanager
    def on_device(self) -> Iterator[None]:
        """Calls in the block leave their results on the device."""
        before, self.stays_on_device = self.stays_on_device, True
        try:
            yield
        finally:
            self.stays_on_device = before

    def in_float64(self) -> contextlib.AbstractContextManager[Any]:
        """Around arithmetic on its arrays, which needs that dtype."""
        return contextlib.nullcontext()

    def result(self, value: Any) -> Any:
        return value if self.stays_on_device else self.fetch(value)

    def differentiate(
        self,
        function: Callable[..., list[Any]],
        inputs: tuple[Any, ...],
        wanted: Sequence[int],
        upstream: list[Any],
        noise: Noise | None = None,
    ) -> list[np.ndarray | None]:
        """The gradients of the `wanted` leaves of `inputs`, given one for each float output; `None` for none."""
        raise NoDerivative

    def pullback(
        self, function: Callable[..., list[Any]], inputs: tuple[Any, ...], wanted: Sequence[int], upstream: list[Any]
    ) -> list[Any]:
        """The same on the backend's own arrays, in a way that can be differentiated again."""
        raise NoDerivative("its backward cannot be differentiated")

    def with_noise(self, function: Callable[..., Any], noise: Noise) -> Callable[..., Any]:
        """`function` of the backend's arrays, with each of its steps shown to `noise`."""
        noise.is_complete = False
        return function

    def refusal(self, error: Exception) -> NotTried | None:
        """What to raise in place of an error that only says the backend cannot take the arguments."""
        return None

    def call(
        self,
        function: Callable[..., Any],
        inputs: tuple[Any, ...],
        attrs: Mapping[str, Any],
        noise: Noise | None = None,
    ) -> Any:
        called = partial(function, **attrs)
        with self.refusals(), self.placed(inputs, noise) as placed:
            return map_leaves(self.result, (self.with_noise(called, noise) if noise else called)(*placed))

    def run_kernel(self, function: Callable[..., Any], inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        """A call of the code under test, on which the backend may keep a closer watch."""
        return self.call(function, inputs, attrs)

    @contextlib.contextmanager
    def refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if refusal := self.refusal(error):
                raise refusal from error
            raise


def map_arrays(convert: Callable[[np.ndarray], Any], nested: Any) -> Any:
    return map_leaves(lambda leaf: convert(leaf) if isinstance(leaf, np.ndarray) else leaf, nested)
