"""Calling and differentiating in PyTorch."""

from __future__ import annotations

import contextlib
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch

from oplab.checker.backends.noise import Noise, saving_values
from oplab.checker.backends.protocol import Backend, map_arrays
from oplab.checker.backends.pytorch.steps import noisy
from oplab.checker.backends.pytorch.tensors import Transfer, to_array
from oplab.checker.model.example import arrays_in
from oplab.checker.model.failure import NoDerivative, NotTried
from oplab.checker.model.precision import DECLARED, FLOAT64, TF32, Arithmetic
from oplab.errors import DeviceError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact

_RECOMPILATIONS = 128
"""Layouts, and sizes of 0 and 1, each make `torch.compile` compile again: far more often than it allows by default."""
_CUTS = {"tf32": TF32, "bf16": DECLARED["bfloat16"].steps}
_NO_KERNEL = r"not implemented for '\w+'|Low precision dtypes not supported"
_NO_DERIVATIVE = (
    r"no autograd formula was registered|must implement either the backward or vjp"
    r"|derivative for [\w:]+ is not implemented|differentiate twice a function that was marked with @once"
)
_NO_PARTIAL_DERIVATIVE = r"derivative for '\w+' is not implemented|not differentiable with respect to argument"


class Torch(Backend):
    def __init__(self, device: Any = None) -> None:
        self.device = torch.device("cpu") if device is None else _usable(device)

    @contextlib.contextmanager
    def placed(self, inputs: Any) -> Iterator[Any]:
        transfer = Transfer(self.device)
        with _same_random_numbers(self.device), _never_uncompiled():
            yield map_arrays(transfer, inputs)
        transfer.finish()

    def fetch(self, value: Any) -> Any:
        return to_array(value)

    def arithmetic(self) -> Arithmetic:
        backends = torch.backends
        settings: dict[str, tuple[Any, ...]] = {
            "cuda": (backends.cuda.matmul, backends.cudnn.conv),
            "cpu": (backends.mkldnn.matmul, backends.mkldnn.conv),
        }
        cuts = [_CUTS.get(each.fp32_precision, FLOAT64) for each in settings.get(self.device.type, ())]
        return Arithmetic(FLOAT64, FLOAT64, *cuts)

    def with_noise(self, function: Callable[..., Any], noise: Noise) -> Callable[..., Any]:
        return noisy(noise)(function)

    def pullback(
        self, function: Callable[..., list[Any]], inputs: tuple[Any, ...], wanted: Sequence[int], upstream: list[Any]
    ) -> list[Any]:
        flat = leaves(inputs)
        with torch.enable_grad():
            for position in wanted:
                flat[position] = flat[position].view_as(flat[position]).requires_grad_()
            sources = [flat[position] for position in wanted]
            outputs = _differentiable(function(*with_leaves(inputs, flat)))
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
        transfer, before = Transfer(self.device), [(array, array.copy()) for array in arrays_in(inputs)]
        gradients: Sequence[Any] = ()
        with torch.inference_mode(False), torch.enable_grad(), _same_random_numbers(self.device), _never_uncompiled():
            flat, grads = map_arrays(transfer, (leaves(inputs), upstream))
            sources = [flat[position].requires_grad_() for position in wanted]
            for position in wanted:
                flat[position] = _Intermediate.apply(flat[position])
            with saving_values(noise), noisy(noise):
                returned = function(*with_leaves(inputs, flat))
            outputs = _differentiable(returned)
            transfer.finish()
            overwritten = [(now, then) for now, then in before if now.tobytes() != then.tobytes()]
            try:
                with noisy(noise):
                    gradients = torch.autograd.grad(outputs, sources, grads, allow_unused=True) if outputs else ()
            except Exception as error:
                if not re.search(_NO_DERIVATIVE, str(error)):
                    raise
        transfer.finish()
        arrays = [None if gradient is None else np.array(to_array(gradient)) for gradient in gradients]
        # What the forward writes was judged when it ran alone. Left there, it would be blamed on the backward.
        for array, original in overwritten:
            array[...] = original
        if not arrays:
            raise NoDerivative
        return arrays

    def refusal(self, error: Exception) -> NotTried | None:
        if re.search(_NO_PARTIAL_DERIVATIVE, str(error)):
            return NotTried(f"{error}\nName that argument in from_torch(..., no_grad=)")
        return NotTried(error) if re.search(_NO_KERNEL, str(error)) else None


def _differentiable(outputs: list[Any]) -> list[torch.Tensor]:
    """The float outputs, or none if autograd recorded nothing."""
    floats = {position: each for position, each in enumerate(outputs) if is_inexact(np.asarray(to_array(each)).dtype)}
    detached = [position for position, each in floats.items() if not getattr(each, "requires_grad", False)]
    if 0 < len(detached) < len(floats):
        raise NotTried(
            f"output[{detached[0]}] does not require grad, though others do. If that is on purpose, "
            "leave it out, as in from_torch(lambda *inputs: f(*inputs)[0])"
        )
    return [] if detached else list(floats.values())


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
        raise DeviceError(f"from_torch: PyTorch cannot compute on {device!r} ({reason}); use device='cpu'") from error
    return probe.device


@contextlib.contextmanager
def _same_random_numbers(device: torch.device) -> Iterator[None]:
    """Each call draws the same dropout mask, and the generators are left as they were."""
    generators = [torch.default_generator]
    if device.type != "cpu":
        generators += getattr(torch.get_device_module(device), "default_generators", ())
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(0)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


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
