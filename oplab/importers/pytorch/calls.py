"""The call of an opaque PyTorch node: as attributes that can be saved, and run again from those."""

from __future__ import annotations

import math
import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import torch

from oplab.checker.backends.pytorch.tensors import NUMPY_DTYPES, TORCH_DTYPES, to_array, to_tensor
from oplab.errors import DefinitionError
from oplab.nesting import leaves
from oplab.operators.opaque import Arguments
from oplab.runtime.tracer import Tracer
from oplab.types import is_float

_OPERATORS = "add sub mul truediv floordiv mod pow neg eq ne lt le gt ge and_ or_"
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in _OPERATORS.split()},
    **{name: getattr(math, name) for name in ("floor", "ceil", "trunc")},
    **{name: getattr(torch, name) for name in ("sym_float", "sym_int", "sym_max", "sym_min", "sym_not", "sym_ite")},
}
"""What a program does to sizes that depend on data."""
_SETTINGS = torch.memory_format | torch.layout
Function = Callable[[Sequence[torch.Tensor]], list[torch.Tensor]]


def name_of(target: Any) -> str:
    if isinstance(target, torch._ops.OpOverload):
        return str(target)
    return f"{'higher_order' if isinstance(target, torch._ops.HigherOrderOperator) else 'python'}.{target.__name__}"


def is_repeatable(target: Any) -> bool:
    """Whether it is one of PyTorch's own, and draws no random numbers."""
    is_own = isinstance(target, torch._ops.OpOverload) and target.namespace == "aten"
    return is_own and torch.Tag.nondeterministic_seeded not in target.tags


def named_arguments(target: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, Any]:
    """All of the schema's, with defaults filled in."""
    if not isinstance(target, torch._ops.OpOverload):
        return {str(position): value for position, value in enumerate(args)} | dict(kwargs)
    return {
        each.name: args[position] if position < len(args) else kwargs.get(each.name, each.default_value)
        for position, each in enumerate(target._schema.arguments)
    }


def encode(target: Any, arguments: Mapping[str, Any], operands: Mapping[Any, Any]) -> tuple[list[Tracer], Arguments]:
    """The node's inputs, and the arguments that are not at their defaults. A tuple is what is not plain data."""
    inputs: list[Tracer] = []

    def stored(value: Any) -> Any:
        if isinstance(value, torch.fx.Node):
            if not isinstance(operands[value], Tracer):
                return stored(operands[value])
            inputs.append(operands[value])
            return "tensor" if torch.is_tensor(value.meta["val"]) else "number", len(inputs) - 1
        if isinstance(value, list | tuple):
            return [stored(each) for each in value]
        if isinstance(value, torch.dtype):
            return NUMPY_DTYPES[value]
        if isinstance(value, _SETTINGS):
            return "setting", str(value).removeprefix("torch.")
        if isinstance(value, complex):
            return "complex", value.real, value.imag
        return (
            ("device",) if isinstance(value, torch.device) else value if isinstance(value, int | float | str) else None
        )

    schema = target._schema.arguments if isinstance(target, torch._ops.OpOverload) else ()
    defaults = {each.name: repr(each.default_value) for each in schema if each.has_default_value()}
    pairs = ((name, stored(value)) for name, value in arguments.items())
    return inputs, tuple((name, value) for name, value in pairs if defaults.get(name) != repr(value))


def _decoded(value: Any, tensors: Sequence[torch.Tensor], floats: np.dtype | None) -> Any:
    match value:
        case list():
            return [_decoded(each, tensors, floats) for each in value]
        case np.dtype():
            return TORCH_DTYPES[floats if floats is not None and is_float(value) else value]
        case ("tensor", position):
            return tensors[position]
        case ("number", position):
            return tensors[position].item()
        case ("setting", name) if isinstance(vars(torch).get(name), _SETTINGS):
            return vars(torch)[name]
        case ("complex", real, imaginary):
            return complex(real, imaginary)
        case ("device",):
            return torch.device("cpu")
    return value


def _callable(name: str) -> Callable[[dict[str, Any]], Any]:
    """The name may come from a file, so it must be that of an operator that only computes."""
    namespace, _, rest = name.partition(".")
    if namespace == "python" and rest in _ON_NUMBERS:
        return lambda arguments: _ON_NUMBERS[rest](*arguments.values())
    if namespace in ("python", "higher_order"):
        raise DefinitionError(f"{name} can be drawn but not run, as the graph holds none of its code; run the module")
    packet, _, overload = rest.partition(".")
    found = getattr(getattr(getattr(torch.ops, namespace, None), packet, None), overload, None)
    if not isinstance(found, torch._ops.OpOverload):
        raise DefinitionError(f"PyTorch has no operator {name}; import the module that registers it")
    schema = found._schema
    on_files = any(word in each.name for each in schema.arguments for word in ("file", "path"))
    if schema.is_mutable or not schema.returns or on_files or not torch._C._dispatch_has_kernel(found.name()):
        raise DefinitionError(f"{name} does more than compute a result, so a graph does not run it; run the module")
    return lambda arguments: found(**arguments)


def run(
    name: str, arrays: list[np.ndarray], arguments: Arguments, floats: np.dtype | None, backward: tuple[int, ...]
) -> list[np.ndarray]:
    """On the CPU."""
    call = _callable(name)

    def forward(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        results = leaves(call({key: _decoded(value, tensors, floats) for key, value in arguments}))
        return [each if torch.is_tensor(each) else torch.from_numpy(np.array(each)) for each in results]

    function: Function = forward
    for count in backward:
        function = _gradient(name, function, count)
    with torch.enable_grad():
        results = function([to_tensor(np.array(each, order="C")) for each in arrays])
    return [to_array(each.contiguous()) for each in results]


def _has_gradient(tensor: torch.Tensor) -> bool:
    return is_float(NUMPY_DTYPES[tensor.dtype])


def _gradient(name: str, function: Function, count: int) -> Function:
    """From `count` inputs and a gradient for each float output, to one for each float input."""

    def accepts(inputs: Sequence[torch.Tensor], position: int) -> bool:
        try:
            function([each.detach().requires_grad_(at == position) for at, each in enumerate(inputs)])
        except RuntimeError:
            return False
        return True

    def backward(tensors: Sequence[torch.Tensor]) -> list[torch.Tensor]:
        inputs, state = list(tensors[:count]), torch.get_rng_state()
        floating = [at for at, each in enumerate(inputs) if _has_gradient(each)]
        # PyTorch refuses to differentiate by some arguments, such as running statistics. Those get NaN, not zero.
        watched = [at for at in floating if len(floating) == 1 or accepts(inputs, at)]
        outputs = function(
            [each.requires_grad_() if at in watched else each.detach() for at, each in enumerate(inputs)]
        )
        if not torch.equal(state, torch.get_rng_state()):
            raise DefinitionError(f"{name} draws random numbers, so its gradient cannot be rerun; trace module.eval()")
        pairs = [
            pair for pair in zip(filter(_has_gradient, outputs), tensors[count:], strict=True) if pair[0].requires_grad
        ]
        found = dict.fromkeys(watched)
        if pairs:
            ends, upstream = zip(*pairs, strict=True)
            starts = [inputs[at] for at in watched]
            found.update(
                zip(
                    watched,
                    torch.autograd.grad(ends, starts, upstream, create_graph=True, allow_unused=True),
                    strict=True,
                )
            )
        fills = {at: 0 if at in found else math.nan for at in floating}
        return [torch.full_like(inputs[at], fills[at]) if found.get(at) is None else found[at] for at in floating]

    return backward
