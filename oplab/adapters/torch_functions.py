"""A PyTorch function or module, called on NumPy arrays."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
import torch

from oplab.adapters.torch_callables import autograd_function_of, describe
from oplab.checker.backends.adapter import Adapter, Selection, outputs_in
from oplab.checker.backends.pytorch.backend import Torch
from oplab.checker.backends.pytorch.tensors import to_array
from oplab.errors import DefinitionError
from oplab.nesting import leaves


def torch_adapter(function: Any, device: Any, no_grad: Selection) -> TorchFunction:
    if isinstance(function, type) and issubclass(function, torch.nn.Module):
        raise DefinitionError(f"from_torch takes a module, not its class; pass {function.__name__}(...)")
    if isinstance(function, torch.jit.ScriptModule | torch.nn.DataParallel):
        raise DefinitionError(
            f"from_torch: PyTorch cannot replace the parameters of a {type(function).__name__}; pass the module that "
            "it was made from, or check it with its parameters fixed, as in from_torch(lambda x: module(x))"
        )
    return (TorchModule if isinstance(function, torch.nn.Module) else TorchFunction)(function, device, no_grad)


class TorchFunction(Adapter):
    def __init__(self, function: Any, device: Any, no_grad: Selection) -> None:
        self.autograd_function, backend = autograd_function_of(function), Torch(device)
        super().__init__("from_torch", backend, self.autograd_function or function, no_grad)
        self.device = backend.device

    def _describe(self, function: Any) -> tuple[str, inspect.Signature]:
        return describe(function)

    def _options(self) -> dict[str, Any]:
        return ({} if self.device.type == "cpu" else {"device": str(self.device)}) | super()._options()

    def outputs(self, *arguments: Any, **attrs: Any) -> list[Any]:
        if not self.autograd_function:
            return super().outputs(*arguments, **attrs)
        if attrs:  # `apply` takes its arguments by position
            bound = self.__signature__.bind(*arguments, **attrs)
            bound.apply_defaults()
            arguments, attrs = bound.args, bound.kwargs
        return outputs_in(self.autograd_function.apply(*arguments, **attrs))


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

    def _own(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        count = len(inputs) - len(self.extra_inputs)
        shapes = [array.shape for array in self.extra_inputs.values()]
        has_parameters = count >= 1 and [getattr(each, "shape", None) for each in inputs[count:]] == shapes
        return inputs[:count] if has_parameters else inputs

    def outputs(self, *arguments: Any, **attrs: Any) -> list[Any]:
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
        return outputs_in(torch.func.functional_call(self.function, given | others, own, attrs))
