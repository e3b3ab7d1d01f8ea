"""PyTorch's functions and modules as contenders, and with them Triton's kernels."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch

from oplab.checker.backends.adapter import outputs_in
from oplab.checker.backends.pytorch.callables import describe
from oplab.checker.backends.pytorch.functions import TorchFunction
from oplab.checker.backends.pytorch.modules import TorchModule
from oplab.checker.model.example import Example
from oplab.nesting import leaves, with_leaves
from oplab.timing.clock import Call
from oplab.timing.frameworks import Framework


class PyTorch(Framework):
    adapter: TorchFunction

    def wait(self, results: Any) -> None:
        if self.device != "cpu":
            device = torch.device(self.device)
            torch.get_device_module(device.type).synchronize(*[device] * (device.type != "mps"))

    def awaited(self, call: Call) -> Call:
        if self.device == "cpu":
            return call
        if not self.device.startswith("cuda") or torch.device(self.device).index == torch.cuda.current_device():
            return super().awaited(call)

        def on_its_device() -> Any:  # Triton launches on the current one.
            with torch.cuda.device(self.device):
                return call()

        return super().awaited(on_its_device)

    def function(self, extra: Sequence[Any]) -> Callable[..., Any]:
        adapter = self.adapter
        if isinstance(adapter, TorchModule):
            return _copy_with(adapter, extra)
        return adapter.autograd_function.apply if adapter.autograd_function else adapter.function

    def bound(self, arguments: tuple[Any, ...], example: Example) -> Call:
        call: Any = super().bound(arguments, example)
        if not (self.adapter.autograd_function and call.keywords):
            return call
        given = describe(self.adapter.autograd_function)[1].bind(*call.args, **call.keywords)
        given.apply_defaults()  # `apply` takes its arguments by position.
        return functools.partial(call.func, *given.args, **given.kwargs)

    def copier(self, source: Any, target: Any) -> Call:
        return functools.partial(target.copy_, source)

    def own_backward(self, example: Example, with_forward: bool) -> Call | None:
        flat = leaves(arguments := self.arguments(example))
        wanted = self.adapter.wanted(arguments, self.attrs(example))
        with torch.inference_mode(False), torch.enable_grad():
            sources = [flat[at].requires_grad_() for at in wanted]
            if self.adapter.mutated:  # Autograd lets nothing overwrite a leaf.
                flat = [each.clone() if at in wanted else each for at, each in enumerate(flat)]
            forward = self.bound(with_leaves(arguments, flat), example)
            if not sources or not (outputs := _recorded(forward())):
                return None
        upstream = list(map(self.upstream, outputs))

        def both() -> None:
            for source in sources:
                source.grad = None
            with torch.enable_grad():
                torch.autograd.backward(_recorded(forward()), upstream)

        alone = functools.partial(torch.autograd.grad, outputs, sources, upstream, retain_graph=True, allow_unused=True)
        return self.awaited(both if with_forward else alone)


def _recorded(result: Any) -> list[torch.Tensor]:
    return [each for each in outputs_in(result) if getattr(each, "requires_grad", False)]


def _copy_with(adapter: TorchModule, extra: Sequence[Any]) -> torch.nn.Module:
    """A module of its own, so that the user's keeps its running statistics and gets no gradients."""
    module, given = adapter.function, dict(zip(adapter.extra_inputs, extra, strict=False))
    tensors = {
        id(own): given[name]
        if name in given
        else adapter.borrowed.get(name, own).detach().to(adapter.device, copy=True)
        for name, own in (*module.named_parameters(), *module.named_buffers())
    }
    return copy.deepcopy(module, tensors)
