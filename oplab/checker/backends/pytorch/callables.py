"""PyTorch's kinds of callable, most of which hide their names and arguments."""

from __future__ import annotations

import functools
import inspect
from typing import Any

import torch
from torch._ops import OpOverload, OpOverloadPacket
from torch.library import CustomOpDef

from oplab.checker.backends.adapter import ANY_ARGUMENTS, signature_of
from oplab.checker.model.parameters import name_of


def autograd_function_of(function: Any) -> type[torch.autograd.Function] | None:
    """The class, given it or its `apply`."""
    owner = getattr(function, "__self__", None) if getattr(function, "__name__", "") == "apply" else function
    return owner if isinstance(owner, type) and issubclass(owner, torch.autograd.Function) else None


def describe(function: Any) -> tuple[str, inspect.Signature]:
    if isinstance(function, torch.nn.Module):
        return type(function).__name__, _with_room_for_parameters(signature_of(function.forward))
    if autograd_function_of(function):
        takes_context = function.setup_context is torch.autograd.Function.setup_context
        return function.__name__, signature_of(functools.partial(function.forward, *[None] * takes_context))
    if isinstance(function, CustomOpDef):
        function = function._opoverload
    if isinstance(function, OpOverloadPacket) and len(function.overloads()) == 1:
        function = getattr(function, function.overloads()[0])
    if isinstance(function, OpOverload):
        return function.overloadpacket.__name__, _schema_signature(function._schema)
    signature = signature_of(function)
    if all(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in signature.parameters.values()):
        signature = _built_in_signature(function)
    return name_of(function), signature


def _with_room_for_parameters(signature: inspect.Signature) -> inspect.Signature:
    room = inspect.Parameter("module_parameters", inspect.Parameter.VAR_POSITIONAL)
    others = [parameter for parameter in signature.parameters.values() if parameter.kind is not room.kind]
    return inspect.Signature(sorted([*others, room], key=lambda parameter: parameter.kind))


def _schema_signature(schema: torch.FunctionSchema) -> inspect.Signature:
    Parameter = inspect.Parameter
    try:
        return inspect.Signature(
            [
                Parameter(
                    argument.name,
                    Parameter.KEYWORD_ONLY if argument.kwarg_only else Parameter.POSITIONAL_OR_KEYWORD,
                    default=argument.default_value if argument.has_default_value() else Parameter.empty,
                )
                for argument in schema.arguments
            ]
        )
    except ValueError:  # an argument is called `from`
        return ANY_ARGUMENTS


def _built_in_signature(function: Any) -> inspect.Signature:
    """PyTorch keeps a stand-in for each built-in. It shows one overload, so it gives names and forbids nothing."""
    stand_in = next((each for key, each in torch.overrides.get_testing_overrides().items() if key is function), None)
    parameters = signature_of(stand_in).parameters.values()
    named = [p.replace(default=None) for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD]
    return inspect.Signature([*named, *ANY_ARGUMENTS.parameters.values()])
