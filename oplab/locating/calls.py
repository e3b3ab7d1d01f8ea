"""The calls that a model makes of its submodules, recorded so that each can be made again alone."""

from __future__ import annotations

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_leaves, tree_map_only

from oplab.checker.backends.adapter import outputs_in
from oplab.checker.backends.pytorch import draws
from oplab.locating.twins import submodules


@dataclass
class Call:
    name: str
    arguments: tuple[Any, ...]
    keywords: dict[str, Any]
    """Tensors in these are copies, which require a gradient if the real ones did."""
    shapes: Any = None
    """Of its arguments and results. Two modules that differ in them are no twins, whatever their names."""

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [each for each in tree_leaves((self.arguments, self.keywords)) if torch.is_tensor(each)]


def recorded(model: torch.nn.Module, root: Call, names: Collection[str], is_wide: bool) -> list[Call]:
    """In the order in which they end, so a module comes after those inside it."""
    started: list[Call] = []
    ended: list[Call] = []

    def before(name: str, module: Any, arguments: Any, keywords: Any) -> None:
        started.append(Call(name, *tree_map_only(torch.Tensor, _snapshot, (arguments, keywords))))

    def after(module: Any, arguments: Any, keywords: Any, result: Any) -> None:
        ended.append(call := started.pop())
        call.shapes = [each.shape for each in call.tensors], [each.shape for each in results_in(result)]

    with contextlib.ExitStack() as hooks:
        once = {id(module): (name, module) for name, module in reversed(submodules(model).items()) if name in names}
        for name, module in once.values():
            hooks.enter_context(module.register_forward_pre_hook(partial(before, name), with_kwargs=True, prepend=True))
            hooks.enter_context(module.register_forward_hook(after, with_kwargs=True))
        with running(model, root, is_wide) as (_, arguments, keywords):
            model(*arguments, **keywords)
    return ended


@contextlib.contextmanager
def running(
    module: torch.nn.Module, call: Call, is_wide: bool = False
) -> Iterator[tuple[list[torch.Tensor], Sequence[Any], Mapping[str, Any]]]:
    """Fresh arguments, and the sources of their gradients. Random numbers and buffers are the same for every call."""
    sources = []

    def fresh(tensor: torch.Tensor) -> torch.Tensor:
        copy = _snapshot(tensor, torch.float64 if is_wide and tensor.is_floating_point() else None)
        sources.extend([copy] * copy.requires_grad)
        return copy.clone() if copy.requires_grad else copy  # A leaf could not be changed in place.

    buffers = [(each, each.clone()) for each in module.buffers()] if module.training else []
    device = next((each.device for each in call.tensors), torch.device("cpu"))
    with draws.seeded(device), torch.inference_mode(False), torch.enable_grad():
        arguments, keywords = tree_map_only(torch.Tensor, fresh, (call.arguments, call.keywords))
        yield sources, arguments, keywords
    for buffer, before in buffers:
        buffer.data.copy_(before)


def results_in(result: Any) -> list[torch.Tensor]:
    return [each for each in outputs_in(result) if torch.is_tensor(each)]


def _snapshot(tensor: torch.Tensor, dtype: torch.dtype | None = None) -> torch.Tensor:
    return tensor.detach().to(dtype=dtype, copy=True).requires_grad_(tensor.requires_grad)
