"""JAX as a backend."""

from __future__ import annotations

import contextlib
import re
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.jax.steps import noisy
from oplab.checker.backends.noise import Noise, saving_values
from oplab.checker.backends.protocol import Backend, map_arrays
from oplab.checker.model.failure import NoDerivative, NoPartialDerivative, NotTried
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.precision import DECLARED, TF32, Arithmetic
from oplab.errors import DeviceError
from oplab.layout import Layout
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact, kind_of

_NO_DERIVATIVE = (
    r"Differentiation rule for .* not implemented|callbacks do not support JVP|FFI call .* cannot be differentiated"
    r"|Reverse-mode differentiation does not work for|Linearization failed to produce known values"
)
_WIDE = tuple(map(np.dtype, ("float64", "complex128", "int64", "uint64")))


class Jax(Backend):
    name = "jax"
    is_mutable = False
    layouts = ("C",)
    shapes = 32
    chunk = 1 << 20
    xp = property(lambda self: jnp)

    def __init__(self, device: str | None = None) -> None:
        """`device` is a platform and a number, as in `"gpu:0"`. By default it is JAX's own."""
        self.device = device
        try:
            self._device()
        except (RuntimeError, ValueError, StopIteration) as error:
            raise DeviceError(f"JAX has no device {device!r}; use device='cpu'") from error

    def _device(self) -> Any:
        if self.device is None:
            return None
        platform, _, number = self.device.partition(":")
        return next(each for each in jax.devices(platform) if not number or each.id == int(number))

    @contextlib.contextmanager
    def placed(self, inputs: Any, noise: Noise | None = None) -> Iterator[Any]:
        with _precision_for(inputs), jax.default_device(self._device()) if self.device else contextlib.nullcontext():
            yield map_arrays(_to_jax, inputs)

    def native(self, array: np.ndarray) -> Any:
        with self.placed(np.asarray(array, order="C")) as placed:
            return placed

    def layout_of(self, array: Any) -> Layout:
        return Layout.contiguous(array.shape)

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        with jax.enable_x64(True):
            return jnp.array(array, dtype)

    def in_float64(self) -> contextlib.AbstractContextManager[Any]:
        return jax.enable_x64(True)

    def digest(self, array: Any) -> Hashable:
        bits = jax.lax.bitcast_convert_type(array, f"uint{8 * array.itemsize}") if is_inexact(array.dtype) else array
        return int(bits.sum(dtype="uint32"))

    def fetch(self, value: Any) -> Any:
        """Waits for the array, which raises any error from computing it."""
        return np.array(value) if isinstance(value, jax.Array) else value

    def arithmetic(self) -> Arithmetic:
        """By default a GPU multiplies float32 as TF32, and a TPU as bfloat16."""
        setting = jax.config.jax_default_matmul_precision
        cuts = {"gpu": (TF32, TF32), "tpu": (DECLARED["bfloat16"].steps, TF32)}.get(
            (self.device or jax.default_backend()).partition(":")[0]
        )
        if cuts is None or setting in ("highest", "float32"):
            return Arithmetic()
        cut = cuts[setting in ("high", "tensorfloat32", "bfloat16_3x")]
        return Arithmetic(matmul=cut, convolution=cut)

    def with_noise(self, function: Callable[..., Any], noise: Noise) -> Callable[..., Any]:
        return noisy(function, noise)

    def pullback(
        self, function: Callable[..., list[Any]], inputs: tuple[Any, ...], wanted: Sequence[int], upstream: list[Any]
    ) -> list[Any]:
        """For complex numbers JAX takes and gives the conjugates of PyTorch's gradients, which are oplab's."""
        flat = leaves(inputs)

        def float_outputs(*chosen: Any) -> list[Any]:
            replaced = dict(zip(wanted, chosen, strict=True))
            arguments = with_leaves(inputs, (replaced.get(position, leaf) for position, leaf in enumerate(flat)))
            return [each for each in function(*arguments) if is_inexact(jnp.result_type(each))]

        outputs, pullback = jax.vjp(float_outputs, *(flat[position] for position in wanted))
        jax.block_until_ready(outputs)
        return [each.conj() for each in pullback([each.conj() for each in upstream])]

    def differentiate(
        self,
        function: Callable[..., list[Any]],
        inputs: tuple[Any, ...],
        wanted: Sequence[int],
        upstream: list[Any],
        noise: Noise | None = None,
    ) -> list[np.ndarray | None]:
        def gradients(arguments: tuple[Any, ...], cotangents: list[Any]) -> list[Any]:
            return self.pullback(function, arguments, wanted, cotangents)

        try:
            # One jaxpr holds both passes.
            with self.placed((inputs, upstream)) as placed, saving_values(noise):
                return list(map(self.result, (noisy(gradients, noise) if noise else gradients)(*placed)))
        except Exception as error:
            if re.search(_NO_DERIVATIVE, str(error)):
                raise NoDerivative from error
            raise

    def refusal(self, error: Exception) -> NotTried | None:
        if re.search(r"(?i)(gradient|derivative) with respect to .* not supported", str(error)):
            return NoPartialDerivative(error)
        if "Only interpret mode is supported" in str(error):
            return NotTried("Pallas needs an accelerator, or pallas_call(..., interpret=True)")
        return NotTried(error) if re.search(r"Unsupported dtype \w+", str(error)) else None


class JaxFunction(Adapter):
    def _apply(self, arguments: tuple[Any, ...], attrs: dict[str, Any], extra: tuple[Any, ...]) -> list[Any]:
        return self._flattened(self.function(*arguments, **attrs), jax.tree.leaves)


def _precision_for(inputs: Any) -> contextlib.AbstractContextManager[Any]:
    """64 bits only where the inputs call for them: beside float32, they would widen what the function makes."""
    dtypes = [leaf.dtype for leaf in leaves(inputs) if isinstance(leaf, np.ndarray | jax.Array)]
    deciding = [dtype for dtype in dtypes if is_inexact(dtype)] or dtypes
    return jax.enable_x64(True) if any(dtype in _WIDE for dtype in deciding) else contextlib.nullcontext()


def _to_jax(array: np.ndarray) -> jax.Array:
    if not is_inexact(array.dtype) and kind_of(array.dtype) not in ("integer", "boolean"):
        raise NotTried(f"JAX has no dtype for {array.dtype}")
    if (layout := layout_name(array)) != "C":
        raise NotTried(f"a JAX array has no strides, so it cannot have the layout {layout!r}; pass a contiguous copy")
    # Always a copy: JAX may share NumPy's memory, and a function that donates its argument may then overwrite it.
    narrowed = array.astype(jax.dtypes.canonicalize_dtype(array.dtype))
    if narrowed.dtype != array.dtype and not np.array_equal(narrowed, array):
        raise NotTried(f"without float64, JAX takes {array.dtype} as {narrowed.dtype}, which cannot hold these values")
    return jax.device_put(narrowed)
