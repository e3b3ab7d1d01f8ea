"""A JAX function, called on NumPy arrays."""

from __future__ import annotations

import contextlib
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oplab.adapters.framework import FrameworkFunction, Selection, map_arrays, outputs_in, signature_of
from oplab.checker.arrangement import layout_name
from oplab.checker.example import arrays_in
from oplab.checker.failure import NotTried
from oplab.checker.functions import name_of
from oplab.nesting import leaves, with_leaves
from oplab.types import is_float, kind_of


class JaxFunction(FrameworkFunction):
    maker = "from_jax"
    compiles_per_shape = True
    refusal = r"Unsupported dtype \w+"
    no_derivative = (
        r"Differentiation rule for .* not implemented|callbacks do not support JVP|FFI call .* cannot be differentiated"
        r"|Reverse-mode differentiation does not work for"
    )
    no_partial_derivative = r"(?i)(gradient|derivative) with respect to .* not supported"

    def __init__(self, function: Any, no_grad: Selection) -> None:
        super().__init__(function, no_grad, name_of(function), signature_of(function))

    def _forward(self, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> list[np.ndarray]:
        with _precision_for(inputs):
            result = self.function(*map_arrays(_to_jax, inputs), **attrs)
            return [self.as_array(output) for output in _outputs(result)]

    def _pull_back(
        self, upstream: list[Any], inputs: tuple[Any, ...], wanted: list[int], attrs: dict[str, Any]
    ) -> list[np.ndarray | None]:
        with _precision_for((inputs, upstream)):
            flat, cotangents = map_arrays(_to_jax, (leaves(inputs), upstream))

            def float_outputs(*chosen: Any) -> list[Any]:
                replaced = dict(zip(wanted, chosen, strict=True))
                arguments = with_leaves(inputs, (replaced.get(position, leaf) for position, leaf in enumerate(flat)))
                return [
                    each for each in _outputs(self.function(*arguments, **attrs)) if is_float(jnp.result_type(each))
                ]

            outputs, pullback = jax.vjp(float_outputs, *(flat[position] for position in wanted))
            jax.block_until_ready(outputs)
            return [self.as_array(gradient) for gradient in pullback(cotangents)]

    @staticmethod
    def as_array(value: Any) -> Any:
        """Waits for a JAX array, which raises any error from computing it."""
        return np.array(value) if isinstance(value, jax.Array) else value

    @staticmethod
    def _reduce_part(value: Any) -> Any:
        if isinstance(value, jax.custom_vjp):  # its __new__ wants the function, which pickle does not pass
            return object.__new__, (type(value),), vars(value)
        return NotImplemented


def _outputs(result: Any) -> list[Any]:
    return outputs_in(jax.tree.leaves(result))


def _precision_for(inputs: Any) -> contextlib.AbstractContextManager[Any]:
    """64 bits only where the inputs call for them: beside float32, they would widen what the function makes."""
    dtypes = [array.dtype for array in arrays_in(inputs)]
    deciding = [dtype for dtype in dtypes if is_float(dtype)] or dtypes
    return jax.enable_x64(True) if any(dtype.itemsize == 8 for dtype in deciding) else contextlib.nullcontext()


def _to_jax(array: np.ndarray) -> jax.Array:
    if kind_of(array.dtype) not in ("float", "integer", "boolean"):
        raise NotTried(f"JAX has no dtype for {array.dtype}")
    if (layout := layout_name(array)) != "C":
        raise NotTried(f"a JAX array has no strides, so it cannot have the layout {layout!r}; pass a contiguous copy")
    # Always a copy: JAX may share NumPy's memory, and a function that donates its argument may then overwrite it.
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if narrowed.dtype != array.dtype and not np.array_equal(narrowed, array):
        raise NotTried(f"without float64, JAX takes {array.dtype} as {narrowed.dtype}, which cannot hold these values")
    return jax.device_put(narrowed)
