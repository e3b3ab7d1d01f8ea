"""A PyTorch function or module, called on NumPy arrays."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch

from oplab.adapters import torch_callables
from oplab.adapters.framework import FrameworkFunction, Selection, map_arrays, outputs_in
from oplab.adapters.torch_tensors import Loan, to_array
from oplab.checker.example import arrays_in
from oplab.checker.failure import NotTried
from oplab.checker.run.poison import bits_of
from oplab.errors import DefinitionError, DeviceError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_float

_RECOMPILATIONS = 128
"""Layouts, and sizes of 0 and 1, each make `torch.compile` compile again: far more often than it allows by default."""


def torch_adapter(function: Any, device: Any, no_grad: Selection) -> TorchFunction:
    if isinstance(function, type) and issubclass(function, torch.nn.Module):
        raise DefinitionError(f"from_torch takes a module, not its class; pass {function.__name__}(...)")
    if isinstance(function, torch.jit.ScriptModule | torch.nn.DataParallel):
        raise DefinitionError(
            f"from_torch: PyTorch cannot replace the parameters of a {type(function).__name__}; pass the module that "
            "it was made from, or check it with its parameters fixed, as in from_torch(lambda x: module(x))"
        )
    return (TorchModule if isinstance(function, torch.nn.Module) else TorchFunction)(function, device, no_grad)


class TorchFunction(FrameworkFunction):
    maker = "from_torch"
    refusal = r"not implemented for '\w+'|Low precision dtypes not supported"
    no_derivative = (
        r"no autograd formula was registered|must implement either the backward or vjp"
        r"|derivative for [\w:]+ is not implemented"
    )
    no_partial_derivative = r"derivative for '\w+' is not implemented|not differentiable with respect to argument"
    as_array = staticmethod(to_array)
    _reduce_part = staticmethod(torch_callables.reduce_operator)

    def __init__(self, function: Any, device: Any, no_grad: Selection) -> None:
        self.autograd_function = torch_callables.autograd_function_of(function)
        function = self.autograd_function or function
        super().__init__(function, no_grad, *torch_callables.describe(function))
        self.device = _usable("cpu" if device is None else device)

    def _options(self) -> dict[str, Any]:
        return ({} if self.device.type == "cpu" else {"device": str(self.device)}) | super()._options()

    def _apply(self, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        if not self.autograd_function:
            return self.function(*arguments, **attrs)
        if attrs:  # `apply` takes its arguments by position
            bound = self.__signature__.bind(*arguments, **attrs)
            bound.apply_defaults()
            arguments, attrs = bound.args, bound.kwargs
        return self.autograd_function.apply(*arguments, **attrs)

    def _forward(self, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> list[np.ndarray]:
        loan = Loan(self.device)
        with _same_random_numbers(self.device), _never_uncompiled():
            result = self._apply(map_arrays(loan, inputs), attrs)
        loan.settle()
        return [to_array(output) for output in outputs_in(result)]

    def _pull_back(
        self, upstream: list[Any], inputs: tuple[Any, ...], wanted: list[int], attrs: dict[str, Any]
    ) -> list[np.ndarray | None]:
        loan = Loan(self.device)
        with torch.inference_mode(False), torch.enable_grad(), _same_random_numbers(self.device), _never_uncompiled():
            flat, grads = map_arrays(loan, (leaves(inputs), upstream))
            sources = [flat[position].requires_grad_() for position in wanted]
            for position in wanted:
                flat[position] = _Intermediate.apply(flat[position])
            before = [(array, array.copy()) for array in arrays_in(inputs)]
            result = self._apply(with_leaves(inputs, flat), attrs)
            loan.settle()
            overwritten = [(now, then) for now, then in before if not np.array_equal(bits_of(now), bits_of(then))]
            outputs = self._differentiable(outputs_in(result))
            gradients = (
                torch.autograd.grad(outputs, sources, grads, allow_unused=True) if outputs else [None] * len(wanted)
            )
        loan.settle()
        arrays = [None if gradient is None else np.array(to_array(gradient)) for gradient in gradients]
        # What the forward writes was judged when it ran alone. Left there, it would be blamed on the backward.
        for array, original in overwritten:
            array[...] = original
        return arrays

    def _differentiable(self, outputs: list[Any]) -> list[torch.Tensor]:
        """The float outputs, or none if autograd recorded nothing."""
        floats = {position: each for position, each in enumerate(outputs) if is_float(np.asarray(to_array(each)).dtype)}
        detached = [position for position, each in floats.items() if not getattr(each, "requires_grad", False)]
        if 0 < len(detached) < len(floats):
            raise NotTried(
                f"output[{detached[0]}] of {self.__name__} does not require grad, though others do. If that is on "
                "purpose, leave it out, as in from_torch(lambda *inputs: f(*inputs)[0])"
            )
        return [] if detached else list(floats.values())


class TorchModule(TorchFunction):
    """The trainable parameters follow the inputs. A call without them uses the module's own."""

    def __init__(self, module: torch.nn.Module, device: Any, no_grad: Selection) -> None:
        state = [*module.parameters(), *module.buffers()]
        if any(map(torch.nn.parameter.is_lazy, state)):
            raise DefinitionError(f"{type(module).__name__} has no parameters yet; call it once before from_torch")
        self.extra_inputs = {
            name: np.array(to_array(parameter), order="C")
            for name, parameter in module.named_parameters()
            if parameter.requires_grad
        }
        super().__init__(module, state[0].device if device is None and state else device, no_grad)

    def _further_names(self) -> list[str]:
        return list(self.extra_inputs)

    def _own(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        count = len(inputs) - len(self.extra_inputs)
        shapes = [array.shape for array in self.extra_inputs.values()]
        has_parameters = count >= 1 and [getattr(each, "shape", None) for each in inputs[count:]] == shapes
        return inputs[:count] if has_parameters else inputs

    def _apply(self, arguments: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
        own = self._own(arguments)
        given = dict(zip(self.extra_inputs, arguments[len(own) :], strict=False))
        dtypes = {
            each.dtype for each in leaves(arguments) if isinstance(each, torch.Tensor) and each.is_floating_point()
        }
        wide = torch.float64 if dtypes == {torch.float64} else None
        # Copies, so that running statistics and the like stay as they were.
        others = {
            name: tensor.detach().to(self.device, wide if tensor.is_floating_point() else None, copy=True)
            for name, tensor in [*self.function.named_parameters(), *self.function.named_buffers()]
            if name not in given
        }
        return torch.func.functional_call(self.function, given | others, own, attrs)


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
