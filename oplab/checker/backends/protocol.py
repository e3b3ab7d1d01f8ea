"""What a kind of array has to supply. The other rooms see only functions of NumPy arrays."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Protocol

import numpy as np

from oplab.checker.backends.noise import Noise
from oplab.checker.model.failure import NoDerivative, NotTried
from oplab.checker.model.precision import Arithmetic
from oplab.nesting import map_leaves

# The errors after which, by the CUDA driver's documentation, no further call in the process can succeed.
_STICKY = re.compile(
    r"(?s)cuda.*(illegal.(memory access|address|instruction)|misaligned.address|launch.(fail|timeout|timed out)"
    r"|device-side assert|error_assert|hardware.stack.error|invalid.(pc|program counter|address.space))",
    re.IGNORECASE,
)


class Backend(Protocol):
    """The defaults suit arrays that are NumPy's already."""

    compiles_per_shape: bool = False
    """Whether each new shape costs a compilation, so that examples had better share theirs."""
    has_own_derivative: bool = True
    """Whether `differentiate` is the framework's, so that what it gives at a kink is what its users expect."""

    def arithmetic(self) -> Arithmetic:
        """What the framework is set to compute more coarsely than the dtype says."""
        return Arithmetic()

    def placed(self, inputs: Any) -> contextlib.AbstractContextManager[Any]:
        """`inputs` with the backend's arrays for NumPy's, in the same layouts and margins as far as it can.

        Leaving the block waits for the device, and brings back whatever was written in or around them.
        """
        return contextlib.nullcontext(inputs)

    def fetch(self, value: Any) -> Any:
        """One of the backend's arrays as NumPy's; anything else as it is."""
        return value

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

    def is_fatal(self, error: Exception) -> bool:
        """Whether the process is of no further use."""
        return bool(_STICKY.search(f"{type(error).__name__} {error}"))

    def call(
        self,
        function: Callable[..., Any],
        inputs: tuple[Any, ...],
        attrs: Mapping[str, Any],
        noise: Noise | None = None,
    ) -> Any:
        called = partial(function, **attrs)
        with self.refusals(), self.placed(inputs) as placed:
            return map_leaves(self.fetch, (self.with_noise(called, noise) if noise else called)(*placed))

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
