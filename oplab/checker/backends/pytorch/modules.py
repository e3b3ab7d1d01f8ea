"""A PyTorch module as a function of its inputs and its parameters, and two modules as functions of the same ones."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import torch

from oplab.checker.backends.adapter import Selection
from oplab.checker.backends.pytorch.functions import TorchFunction
from oplab.checker.backends.pytorch.tensors import to_array
from oplab.errors import DefinitionError
from oplab.nesting import leaves

State = dict[str, torch.Tensor]


def torch_adapter(function: Any, device: Any, no_grad: Selection) -> TorchFunction:
    if isinstance(function, type) and issubclass(function, torch.nn.Module):
        raise DefinitionError(f"oplab takes a module, not its class; pass {function.__name__}(...)")
    if isinstance(function, torch.jit.ScriptModule | torch.nn.DataParallel):
        raise DefinitionError(
            f"PyTorch cannot replace the parameters of a {type(function).__name__}; pass the module that "
            "it was made from, or check it with its parameters fixed, as in lambda x: module(x)"
        )
    return (TorchModule if isinstance(function, torch.nn.Module) else TorchFunction)(function, device, no_grad)


class TorchModule(TorchFunction):
    """The trainable parameters follow the inputs. A call without them uses the module's own."""

    def __init__(self, module: torch.nn.Module, device: Any, no_grad: Selection) -> None:
        state = _state(module)
        if any(map(torch.nn.parameter.is_lazy, state.values())):
            raise DefinitionError(f"{type(module).__name__} has no parameters yet; call it once before the check")
        self.extra_inputs = {name: _array(each) for name, each in state.items() if each.requires_grad}
        self.borrowed: State = {}
        """Buffers whose values are the other module's."""
        self.reported: list[str] = []
        """Buffers that count as results, such as running statistics."""
        first_names = {id(each): name for name, each in state.items()}
        every = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
        self._places = {place: first_names[id(each)] for place, each in every}
        super().__init__(module, next((x.device for x in state.values()), None) if device is None else device, no_grad)

    def _own(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        shapes = [array.shape for array in self.extra_inputs.values()]
        count = len(inputs) - len(shapes)
        has_parameters = count >= 1 and [getattr(each, "shape", None) for each in inputs[count:]] == shapes
        return inputs[:count] if has_parameters else inputs

    def _apply(self, arguments: tuple[Any, ...], attrs: dict[str, Any], extra: tuple[Any, ...]) -> list[Any]:
        given = dict(zip(self.extra_inputs, extra, strict=False))
        floats = [each for each in leaves((arguments, extra)) if torch.is_tensor(each) and each.is_floating_point()]
        wide = torch.float64 if {each.dtype for each in floats} == {torch.float64} else None
        # Copies, so that running statistics and the like stay as they were.
        state = {
            name: tensor.detach().to(self.device, wide if tensor.is_floating_point() else None, copy=True)
            for name, tensor in (_state(self.function) | self.borrowed).items()
            if name not in given
        }
        state |= {name: each.clone() if name in self.frozen else each for name, each in given.items()}
        # Until the backward has run: a checkpoint calls the module again in it.
        self.backend.scope.enter_context(_replaced(self.function, {at: state[x] for at, x in self._places.items()}))
        outputs = self._flattened(self.function(*arguments, **attrs))
        self.labels = {**self.labels, **dict(enumerate(self.reported, len(outputs)))}
        return [*outputs, *(self.function.get_buffer(name).detach() for name in self.reported)]


def _state(module: torch.nn.Module) -> State:
    return dict([*module.named_parameters(), *module.named_buffers()])


def _array(tensor: torch.Tensor) -> np.ndarray:
    return np.array(to_array(tensor), order="C")


@contextlib.contextmanager
def _replaced(module: torch.nn.Module, tensors: Mapping[str, torch.Tensor]) -> Iterator[None]:
    before = []
    try:
        for place, tensor in tensors.items():
            path, _, name = place.rpartition(".")
            owner = module.get_submodule(path)
            table = owner._parameters if name in owner._parameters else owner._buffers
            before.append((table, name, table[name]))
            table[name] = tensor
        yield
    finally:
        for table, name, tensor in reversed(before):
            table[name] = tensor


def tied(target: TorchModule, reference: TorchModule, reports_buffers: bool = True) -> tuple[TorchModule, TorchModule]:
    """Both take the same further inputs: the reference's values, in the target's dtypes."""
    ours, theirs = _state(target.function), _state(reference.function)
    parameters = paired(*(dict(each.function.named_parameters()) for each in (target, reference)))
    if parameters is None:
        raise DefinitionError(
            f"the parameters of {target.__name__} ({_listed(target.function)}) are not those of {reference.__name__} "
            f"({_listed(reference.function)}), by name or by order and shape; rename or reorder them, or set the "
            "values yourself and check lambda x: module(x)"
        )
    buffers = [dict(each.function.named_buffers()) for each in (target, reference)]
    shared = paired(*buffers) or _namesakes(*buffers)
    # A buffer that is all ones or zeros is a statistic yet to be learnt. Any other may be a mask or a table.
    untrained = [name for name, twin in shared.items() if ours[name].is_floating_point() and _is_constant(theirs[twin])]
    twins = parameters | shared
    names = sorted([*parameters, *untrained], key=lambda name: not ours[name].requires_grad)
    values = {name: theirs[twin].detach().to(ours[name].dtype) for name, twin in twins.items()}
    arrays = {name: _array(values[name]) for name in names}
    frozen = [name for name in names if not ours[name].requires_grad]
    is_training = reports_buffers and target.function.training and reference.function.training
    reported = [name for name in shared if is_training and ours[name].is_floating_point() and ours[name].ndim <= 1]

    def with_state(adapter: TorchModule, own: Mapping[str, str]) -> TorchModule:
        return adapter.changed(
            extra_inputs={own[name]: array for name, array in arrays.items()},
            frozen=frozenset(own[name] for name in frozen),
            borrowed={own[name]: values[name] for name in shared if name not in arrays},
            reported=[own[name] for name in reported],
        )

    renamed = [f"{name} to {twin}" for name, twin in parameters.items() if plain_name(name) != plain_name(twin)]
    notes = (f"parameters were tied by their order: {', '.join(renamed)}",) if renamed else ()
    return with_state(target, {name: name for name in twins}).changed(notes=notes), with_state(reference, twins)


def paired(ours: State, theirs: State) -> dict[str, str] | None:
    """All of them by name, or else all by their order within a shape, unless that would part two namesakes."""
    if len(by_name := _namesakes(ours, theirs)) == len(ours) == len(theirs):
        return by_name
    shapes = [{name: tuple(each.shape) for name, each in state.items()} for state in (ours, theirs)]
    if sorted(shapes[0].values()) != sorted(shapes[1].values()):
        return None
    twins = dict(zip(*(sorted(each, key=each.__getitem__) for each in shapes), strict=True))
    by_order = {name: twins[name] for name in ours}
    return by_order if by_name.items() <= by_order.items() else None


def _namesakes(ours: State, theirs: State) -> dict[str, str]:
    known = {(plain_name(name), each.shape): name for name, each in theirs.items()}
    return {name: known[key] for name, each in ours.items() if (key := (plain_name(name), each.shape)) in known}


def plain_name(name: str) -> str:
    return name.replace("_orig_mod.", "")  # `torch.compile` adds it


def _is_constant(tensor: torch.Tensor) -> bool:
    return bool((tensor == 0).all() or (tensor == 1).all())


def _listed(module: torch.nn.Module) -> str:
    return ", ".join(f"{name} {list(each.shape)}" for name, each in module.named_parameters()) or "none"
