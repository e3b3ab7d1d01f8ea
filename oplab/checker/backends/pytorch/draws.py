"""Random numbers that are the same for a kernel and for its reference, whatever their dtypes and layouts."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from typing import Any

import torch

aten = torch.ops.aten
_FILLS = (aten.bernoulli_.float, aten.uniform_.default, aten.normal_.default)
_MAKES = (aten.rand.default, aten.randn.default, aten.rand_like.default, aten.randn_like.default)


def generators_of(device: torch.device) -> list[torch.Generator]:
    own = () if device.type == "cpu" else getattr(torch.get_device_module(device), "default_generators", ())
    return [torch.default_generator, *own]


@contextlib.contextmanager
def seeded(device: torch.device) -> Iterator[None]:
    """Each call starts from the same state, and the generators are left as they were."""
    generators = generators_of(device)
    states = [generator.get_state() for generator in generators]
    try:
        for generator in generators:
            generator.manual_seed(0)
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            generator.set_state(state)


def state_of(device: torch.device) -> bytes:
    return b"".join(generator.get_state().numpy().tobytes() for generator in generators_of(device))


def drawn(op: Any, args: Any, kwargs: dict[str, Any]) -> Any:
    """A random operation's result, drawn in float32 and in C order. `NotImplemented` for one that is not known."""
    if op is aten.native_dropout.default and args[2] is not False and 0 < args[1] < 1:
        is_kept = _like(args[0]).bernoulli_(1 - args[1]).bool()
        return aten.native_dropout_backward(args[0], is_kept, 1 / (1 - args[1])), is_kept
    if op in _FILLS and not args[0].is_complex():
        return args[0].copy_(op(_like(args[0]), *args[1:], **kwargs))
    if op is aten.bernoulli.p:
        return _like(args[0]).bernoulli_(*args[1:], **kwargs).to(args[0].dtype)
    if op in _MAKES:
        model = args[0] if torch.is_tensor(args[0]) else None
        dtype = kwargs.get("dtype") or (torch.get_default_dtype() if model is None else model.dtype)
        if not dtype.is_complex:
            first = args[0] if model is None else _like(model)
            return op(first, **kwargs | {"dtype": torch.float32}).to(dtype)
    return NotImplemented


def _like(model: torch.Tensor) -> torch.Tensor:
    return torch.empty(model.shape, dtype=torch.float32, device=model.device)
