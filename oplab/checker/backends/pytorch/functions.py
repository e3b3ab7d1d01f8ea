"""A PyTorch function, called on NumPy arrays."""

from __future__ import annotations

import inspect
from typing import Any

from oplab.checker.backends.adapter import Adapter, Selection, outputs_in
from oplab.checker.backends.pytorch.backend import Torch
from oplab.checker.backends.pytorch.callables import autograd_function_of, describe


class TorchFunction(Adapter):
    backend: Torch

    def __init__(self, function: Any, device: Any, no_grad: Selection) -> None:
        self.autograd_function, backend = autograd_function_of(function), Torch(device)
        super().__init__("from_torch", backend, self.autograd_function or function, no_grad)
        self.device = backend.device

    def _describe(self, function: Any) -> tuple[str, inspect.Signature]:
        return describe(function)

    def _options(self) -> dict[str, Any]:
        return ({} if self.device.type == "cpu" else {"device": str(self.device)}) | super()._options()

    def outputs(self, *arguments: Any, **attrs: Any) -> list[Any]:
        """An argument that was overwritten unknown to autograd, as under `no_grad`, has no gradient."""
        mutated = [(x, x.grad_fn) for _, x in self.mutated.among(arguments)] if self.mutated else []
        results = super().outputs(*arguments, **attrs)
        unseen = [x for x, history in mutated if history is not None and x.grad_fn is history]
        return [y.detach() if any(y is x or getattr(y, "_base", None) is x for x in unseen) else y for y in results]

    def _apply(self, arguments: tuple[Any, ...], attrs: dict[str, Any], extra: tuple[Any, ...]) -> list[Any]:
        if not self.autograd_function:
            return super()._apply(arguments, attrs, extra)
        if attrs:  # `apply` takes its arguments by position
            bound = describe(self.autograd_function)[1].bind(*arguments, **attrs)
            bound.apply_defaults()
            arguments, attrs = bound.args, bound.kwargs
        return outputs_in(self.autograd_function.apply(*arguments, **attrs))
