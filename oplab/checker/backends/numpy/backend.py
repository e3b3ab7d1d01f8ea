"""Plain functions of NumPy arrays, which may call Numba's compiled loops or C."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oplab.checker.backends.noise import Noise, saving_values
from oplab.checker.backends.numpy.steps import Steps
from oplab.checker.backends.numpy.tape import Tape
from oplab.checker.backends.numpy.traced import Traced, plain
from oplab.checker.backends.protocol import Backend, map_arrays
from oplab.checker.model.failure import NoDerivative, NotTried
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.types import is_inexact


class NumPy(Backend):
    has_own_derivative = False

    def with_noise(self, function: Callable[..., Any], noise: Noise) -> Callable[..., Any]:
        def traced(*inputs: Any) -> Any:
            steps = Steps(noise)
            result = map_leaves(plain, function(*map_arrays(steps.wrap, inputs)))
            noise.is_complete &= steps.is_complete
            return result

        return traced

    def pullback(
        self, function: Callable[..., list[Any]], inputs: tuple[Any, ...], wanted: Sequence[int], upstream: list[Any]
    ) -> list[Any]:
        """Its own steps cannot be traced, so it is differentiated again by differences."""
        inputs, upstream = map_leaves(lambda x: np.asarray(x) if isinstance(x, Traced) else x, (inputs, upstream))
        return self.differentiate(function, inputs, wanted, upstream)

    def differentiate(
        self,
        function: Callable[..., list[Any]],
        inputs: tuple[Any, ...],
        wanted: Sequence[int],
        upstream: list[Any],
        noise: Noise | None = None,
    ) -> list[np.ndarray | None]:
        flat, tape = leaves(inputs), Tape()
        if any(flat[position].dtype.kind == "c" for position in wanted):
            raise NoDerivative
        steps = Steps(noise, tape)
        traced = [
            Traced(steps, tape.record(leaf), leaf.dtype) if position in wanted else map_arrays(steps.wrap, leaf)
            for position, leaf in enumerate(flat)
        ]
        with saving_values(noise):
            outputs = function(*with_leaves(inputs, traced))
        floats = [each for each in outputs if is_inexact(getattr(each, "dtype", None) or np.result_type(each))]
        seeds = [(y.data, grad) for y, grad in zip(floats, upstream, strict=True) if isinstance(y, Traced)]
        return list(tape.gradients(seeds, len(wanted), steps.total))

    def refusal(self, error: Exception) -> NotTried | None:
        """Numba would not compile for these argument types, or has no signature for them."""
        errors = sys.modules.get("numba.core.errors")
        is_refusal = errors is not None and (
            isinstance(error, errors.NumbaError | errors.UnsupportedBytecodeError)
            or (isinstance(error, TypeError) and str(error).startswith("No matching definition"))
            or (isinstance(error, NotImplementedError) and "float16" in str(error))
        )
        return NotTried(error) if is_refusal else None


NUMPY = NumPy()
