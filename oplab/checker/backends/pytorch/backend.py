"""Calling and differentiating in PyTorch."""

from __future__ import annotations

import contextlib
import re
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import array_api_compat.torch
import numpy as np
import torch

from oplab.checker.backends.noise import Noise, saving_values
from oplab.checker.backends.protocol import Backend, Launches, map_arrays
from oplab.checker.backends.pytorch import draws
from oplab.checker.backends.pytorch.calls import Call
from oplab.checker.backends.pytorch.steps import noisy
from oplab.checker.backends.pytorch.tensors import (
    NUMPY_DTYPES,
    TORCH_DTYPES,
    Transfer,
    bits_of,
    require_strides,
    span_of,
    to_array,
)
from oplab.checker.model.constants import LARGE, RESIDENT
from oplab.checker.model.example import arrays_in
from oplab.checker.model.failure import Detached, Fault, NoDerivative, NoPartialDerivative, NotTried
from oplab.checker.model.precision import DECLARED, FLOAT64, TF32, Arithmetic
from oplab.errors import DefinitionError, DeviceError
from oplab.inputs.arrays import LAYOUTS
from oplab.layout import ALIGNMENT, Layout
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.types import is_inexact

_REMEMBERED_CALLS = 3
_RECOMPILATIONS = 128
"""Layouts, and sizes of 0 and 1, each make `torch.compile` compile again: far more often than it allows by default."""
_CUTS = {"tf32": TF32, "bf16": DECLARED["bfloat16"].steps}
_NO_KERNEL = r"not implemented for '\w+'|Low precision dtypes not supported"
_NO_DERIVATIVE = (
    r"no autograd formula was registered|must implement either the backward or vjp"
    r"|derivative for [\w:]+ is not implemented|differentiate twice a function that was marked with @once"
    r"|don't support automatic differentiation|(Tensor|Variable|tensors) that requires? grad|optimize a non-leaf"
)
_OVERWRITTEN = "modified by an inplace operation"
_REENTRANT = r"use_reentrant=True|Checkpointing is not compatible"
_NO_PARTIAL_DERIVATIVE = r"derivative for '\w+' is not implemented|not differentiable with respect to argument"


class Torch(Backend):
    name = "torch"
    layouts = tuple(each for each in LAYOUTS if each != "reversed")
    xp = property(lambda self: array_api_compat.torch)
    _is_kernel = False

    def __init__(self, device: Any = None) -> None:
        self.device = torch.device("cpu") if device is None else _usable(device)
        self.chunk = Backend.chunk if self.device.type == "cpu" else 1 << 22
        self.launches = Launches()
        self.scope = contextlib.ExitStack()
        """What is entered here lasts until the call ends, its backward included."""
        self._call: Call | None = None
        self._transfers: deque[Transfer] = deque(maxlen=_REMEMBERED_CALLS)

    def __reduce__(self) -> tuple[Any, ...]:
        return Torch, (self.device,)

    @contextlib.contextmanager
    def placed(self, inputs: Any, noise: Noise | None = None) -> Iterator[Any]:
        transfer = Transfer(self.device, self._transfers if self._is_kernel else ())
        placed = map_arrays(transfer, inputs)
        if self._is_kernel:
            self._transfers.append(transfer)
        with self._calling(placed, noise):
            yield placed
        transfer.finish()

    @contextlib.contextmanager
    def _calling(self, arguments: Any, noise: Noise | None) -> Iterator[None]:
        with draws.seeded(self.device), _never_uncompiled(), _current(self.device), self.scope:
            if noise is not None:
                with _one_thread_if_small(arguments):
                    yield
                return
            before, self._call = draws.state_of(self.device), Call(self.device, arguments)
            with _triton_launches(self.launches, self._call):
                yield
            after, call, self._call = draws.state_of(self.device), self._call, None
            self.draws = b"" if after == before else after + repr(call.draws).encode()
            call.finish()

    def _watched(self, noise: Noise | None) -> contextlib.AbstractContextManager[Any]:
        return noisy(noise) if noise else self._call or contextlib.nullcontext()

    def call(
        self,
        function: Callable[..., Any],
        inputs: tuple[Any, ...],
        attrs: Mapping[str, Any],
        noise: Noise | None = None,
    ) -> Any:
        with self.refusals(), self.placed(inputs, noise) as placed:
            with self._watched(noise):
                outputs = function(*placed, **attrs)
            if self._is_kernel and self.device.type == "cuda":
                self._require_finished([each for each in leaves(outputs) if span_of(each)])
            return map_leaves(self.result, outputs)

    def run_kernel(self, function: Callable[..., Any], inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        assert self.launches
        self._is_kernel, self.launches.tunes = True, not self.launches.tunes
        try:
            return self.call(function, inputs, attrs)
        finally:
            self._is_kernel = False

    def _require_finished(self, outputs: list[torch.Tensor]) -> None:
        """The caller's next operation runs on this stream, and waits for no other."""
        assert self._call
        watched = [each for each in outputs if self._call.has_other_streams or each.numel() <= RESIDENT]
        seen = [each.clone() for each in watched]
        torch.cuda.synchronize(self.device)
        if not all(torch.equal(bits_of(now), bits_of(then)) for now, then in zip(watched, seen, strict=True)):
            raise Fault("unwritten", "returned while another stream was still writing its result; wait for that stream")

    def fetch(self, value: Any) -> Any:
        return to_array(value)

    def result(self, value: Any) -> Any:
        if self.stays_on_device and torch.is_tensor(value):
            return value.detach() if value.layout == torch.strided else value.detach().to_dense()
        return self.fetch(value)

    def native(self, array: np.ndarray) -> Any:
        return Transfer(self.device)(array if min(array.strides, default=0) >= 0 else array.copy())

    def dtype_of(self, array: Any) -> np.dtype:
        if array.dtype not in NUMPY_DTYPES:
            raise DefinitionError(
                f"oplab has no dtype for {array.dtype}; pass it as integers, and view it in the kernel"
            )
        return NUMPY_DTYPES[array.dtype]

    def layout_of(self, array: Any) -> Layout:
        if not span_of(array):
            return Layout.contiguous(tuple(array.shape))
        return Layout(array.stride(), array.data_ptr() % ALIGNMENT // array.itemsize)

    def cast(self, array: Any, dtype: np.dtype) -> Any:
        return array.detach().to(TORCH_DTYPES[dtype], memory_format=torch.contiguous_format, copy=True)

    def allocate(self, layout: Layout, shape: tuple[int, ...], dtype: np.dtype, margin: int = 0) -> tuple[Any, Any]:
        require_strides(layout, shape)
        _, first, length = layout.extent(shape, dtype.itemsize, margin)
        buffer = torch.empty(length, dtype=TORCH_DTYPES[dtype], device=self.device)
        return buffer.as_strided(shape, tuple(map(abs, layout.strides)), first).detach(), buffer

    def bits(self, array: Any) -> Any:
        return bits_of(array)

    def span(self, array: Any) -> range:
        return span_of(array)

    def arithmetic(self) -> Arithmetic:
        backends = torch.backends
        settings: dict[str, tuple[Any, ...]] = {
            "cuda": (backends.cuda.matmul, backends.cudnn.conv),
            "cpu": (backends.mkldnn.matmul, backends.mkldnn.conv),
        }
        cuts = [_CUTS.get(each.fp32_precision, FLOAT64) for each in settings.get(self.device.type, ())]
        return Arithmetic(FLOAT64, FLOAT64, *cuts)

    def pullback(
        self, function: Callable[..., list[Any]], inputs: tuple[Any, ...], wanted: Sequence[int], upstream: list[Any]
    ) -> list[Any]:
        flat = leaves(inputs)
        with torch.enable_grad():
            for position in wanted:
                flat[position] = flat[position].view_as(flat[position]).requires_grad_()
            sources = [flat[position] for position in wanted]
            outputs, upstream = _differentiable(function(*with_leaves(inputs, flat)), upstream)
            found = torch.autograd.grad(outputs, sources, upstream, create_graph=True, materialize_grads=True)
            # A gradient that depends on nothing has a second derivative of zero, unless none can be had at all.
            anchor = next((0 * each.sum() for each in found if each.requires_grad), None)
            return [each if each.requires_grad or anchor is None else each + anchor for each in found]

    def differentiate(
        self,
        function: Callable[..., list[Any]],
        inputs: tuple[Any, ...],
        wanted: Sequence[int],
        upstream: list[Any],
        noise: Noise | None = None,
    ) -> list[np.ndarray | None]:
        before = [(array, array.copy()) for array in arrays_in(inputs)]
        overwritten: list[tuple[np.ndarray, np.ndarray]] = []
        works_in_place = False

        def attempt(accumulates: bool) -> Sequence[Any]:
            nonlocal works_in_place
            transfer = Transfer(self.device)
            flat, grads = map_arrays(transfer, (leaves(inputs), upstream))
            with self._calling((flat, grads), noise):
                sources = [flat[position].detach().requires_grad_() for position in wanted]
                for position, source in zip(wanted, sources, strict=True):
                    flat[position] = _Intermediate.apply(source)
                versions = [each._version for each in sources]
                try:
                    with saving_values(noise), self._watched(noise):
                        returned = function(*with_leaves(inputs, flat))
                finally:
                    transfer.finish()
                    overwritten[:] = [(now, then) for now, then in before if now.tobytes() != then.tobytes()]
                works_in_place = versions != [each._version for each in sources]
                outputs, grads = _differentiable(returned, grads)
                with self._watched(noise):
                    found = _backward(outputs, grads, sources, accumulates)
            transfer.finish()
            return [each if each is None or self.stays_on_device else np.array(to_array(each)) for each in found]

        def restore() -> None:
            """What the forward writes was judged when it ran alone. Left there, it would be blamed on the backward."""
            for array, original in overwritten:
                array[...] = original

        with torch.inference_mode(False), torch.enable_grad():
            try:
                return list(map(self.result, attempt(accumulates=False)))
            except Exception as error:
                if re.search(_NO_DERIVATIVE, str(error)) or (works_in_place and _OVERWRITTEN in str(error)):
                    raise NoDerivative from error
                if not re.search(_REENTRANT, str(error)):
                    raise
                restore()
                return list(map(self.result, attempt(accumulates=True)))
            finally:
                restore()

    def refusal(self, error: Exception) -> NotTried | None:
        if re.search(_NO_PARTIAL_DERIVATIVE, str(error)):
            return NoPartialDerivative(error)
        return NotTried(error) if re.search(_NO_KERNEL, str(error)) else None


def _differentiable(results: list[Any], upstream: list[Any]) -> tuple[list[torch.Tensor], list[Any]]:
    """The float results that autograd has recorded, and their upstream gradients. The others' must be zeros."""
    floats = [each for each in results if _is_float(each)]
    recorded = [at for at, each in enumerate(floats) if getattr(each, "requires_grad", False)]
    if not recorded:
        raise NoDerivative
    if detached := [at for at, grad in enumerate(upstream) if at not in recorded and bool((grad != 0).any())]:
        raise Detached(detached)
    return [floats[at] for at in recorded], [upstream[at] for at in recorded]


def _is_float(value: Any) -> bool:
    if torch.is_tensor(value):
        return bool(value.is_floating_point() or value.is_complex())
    return is_inexact(np.asarray(value).dtype)


def _backward(outputs: list[Any], upstream: list[Any], sources: list[Any], accumulates: bool) -> Sequence[Any]:
    """A reentrant checkpoint works only if gradients are accumulated into the leaves."""
    if not accumulates:
        return list(torch.autograd.grad(outputs, sources, upstream, allow_unused=True))
    torch.autograd.backward(outputs, upstream)
    return [source.grad for source in sources]


class _Intermediate(torch.autograd.Function):
    """The same memory, but not a leaf: autograd lets a kernel work in place on it, as it would inside a model."""

    @staticmethod
    def forward(ctx: Any, tensor: torch.Tensor) -> torch.Tensor:
        ctx.set_materialize_grads(False)
        return tensor.detach()

    @staticmethod
    def backward(ctx: Any, grad: Any) -> Any:
        return grad


def _usable(device: Any) -> torch.device:
    try:
        probe = torch.zeros(1, device=device)
        probe.cpu()
    except (AssertionError, ImportError, RuntimeError, TypeError) as error:
        reason = str(error).partition("\n")[0]
        raise DeviceError(f"PyTorch cannot compute on {device!r} ({reason}); use device='cpu'") from error
    return probe.device


@contextlib.contextmanager
def _one_thread_if_small(arguments: Any) -> Iterator[None]:
    """Noise is thousands of small operations, between which threads would spin: six times slower, on busy cores."""
    count = torch.get_num_threads()
    if count == 1 or sum(each.numel() for each in leaves(arguments) if torch.is_tensor(each)) >= LARGE:
        yield
        return
    torch.set_num_threads(1)
    try:
        yield
    finally:
        torch.set_num_threads(count)


def _current(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    return torch.cuda.device(device) if device.type == "cuda" else contextlib.nullcontext()


def _triton_launches(launches: Launches | None, call: Call) -> contextlib.AbstractContextManager[Any]:
    if launches is None or "triton" not in sys.modules:
        return contextlib.nullcontext()
    from oplab.checker.backends.pytorch.triton.launches import watched

    return watched(launches, call)


@contextlib.contextmanager
def _never_uncompiled() -> Iterator[None]:
    """Past its limit of recompilations, `torch.compile` runs the plain function, which is not the code under test."""
    dynamo = sys.modules.get("torch._dynamo")
    if dynamo is None:
        yield
        return
    limit = max(dynamo.config.recompile_limit, _RECOMPILATIONS)
    try:
        with dynamo.config.patch(recompile_limit=limit, fail_on_recompile_limit_hit=True, suppress_errors=False):
            yield
    except dynamo.exc.FailOnRecompileLimitHit as error:
        raise NotTried("torch.compile has reached its limit of recompilations; narrow layouts= and sizes=") from error
