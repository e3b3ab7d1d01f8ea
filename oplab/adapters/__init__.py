"""PyTorch and JAX functions as targets and references for `check`, and operators as PyTorch's.

Each framework is imported when its adapter is first made.
"""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any

from oplab.checker.backends.adapter import Adapter
from oplab.operators import Operator

__all__ = ["from_jax", "from_torch", "to_torch"]


def from_torch(
    function: Callable[..., Any], *, device: Any = None, no_grad: int | str | Sequence[int | str] = ()
) -> Adapter:
    """A target or a reference for `check` that runs in PyTorch, and brings autograd's backward.

    Args:
        function: A function of tensors, a `torch.autograd.Function` or its `apply`, a custom operator, or a module,
            whose parameters become further inputs.
        device: Where the tensors go. By default the module's device, or the CPU.
        no_grad: The arguments or parameters, by name or position, that have no gradient on purpose.
    """
    _require("torch")
    from oplab.checker.backends.pytorch.modules import torch_adapter

    return torch_adapter(function, device, no_grad)


def from_jax(function: Callable[..., Any], *, no_grad: int | str | Sequence[int | str] = ()) -> Adapter:
    """A target or a reference for `check` that runs in JAX, and brings `jax.vjp` as its backward.

    Args:
        function: A function of arrays. It is called as it is, so it is compiled as a whole only if it is jitted.
        no_grad: The arguments, by name or position, that have no gradient on purpose.
    """
    _require("jax")
    from oplab.checker.backends.jax.backend import Jax, JaxFunction

    return JaxFunction("from_jax", Jax(), function, no_grad)


def to_torch(operator: Operator) -> Any:
    """Registers an operator as a `torch.library` custom operator, with its shape rule and gradient."""
    _require("torch")
    from oplab.adapters.torch_operators import custom_operator

    return custom_operator(operator)


def _require(framework: str) -> None:
    try:
        importlib.import_module(framework)
    except ModuleNotFoundError as error:
        error.add_note(f"this adapter needs {framework}; install it with: pip install {framework}")
        raise
