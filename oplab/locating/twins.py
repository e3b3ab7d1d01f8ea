"""Copies of a model and of its reference that hold the same values, so that only their code differs."""

from __future__ import annotations

import copy
import sys
from collections import Counter
from collections.abc import Iterator

import torch

from oplab.checker.backends.pytorch.modules import State, paired, plain_name
from oplab.errors import DefinitionError


class Twins:
    def __init__(self, model: torch.nn.Module, reference: torch.nn.Module) -> None:
        self.fast, self.narrow = _copy(model), _copy(reference)
        """The model; and the reference, in the model's dtypes."""
        self.names = sorted(submodules(model).keys() & submodules(reference).keys())
        self.tied = self._pairs()
        """For each parameter and buffer of the model that has one, the name of its twin."""
        ours, theirs = state_of(self.fast), state_of(self.narrow)
        floats = Counter(each.dtype for each in ours.values() if each.is_floating_point())
        usual = next((dtype for dtype, _ in floats.most_common(1)), None)
        dtypes = {twin: ours[name].dtype for name, twin in self.tied.items()}
        self.device = next((each.device for each in ours.values()), None)
        for name, each in theirs.items():
            each.data = each.data.to(self.device, dtypes.get(name, usual) if each.is_floating_point() else None)
        differing = [name for name, twin in self.tied.items() if not torch.equal(ours[name], theirs[twin])]
        self.differing = [name for name in differing if ours[name].is_floating_point()]
        """Those whose values were not the reference's."""
        self.is_separate = 2 * len(self.differing) > sum(not _is_constant(theirs[x]) for x in self.tied.values()) > 0
        """Whether the two were initialised apart."""
        for name in differing:
            ours[name].data = theirs[self.tied[name]].data.clone()
        self.wide = _copy(self.narrow)
        for each in state_of(self.wide).values():
            each.data = each.data.double() if each.is_floating_point() else each.data

    def _pairs(self) -> dict[str, str]:
        """As a check of the smallest module that pairs them all would."""
        found: dict[str, str] = {}
        modules = [submodules(each) for each in (self.fast, self.narrow)]
        for name in sorted(self.names, key=len, reverse=True):
            ours, theirs = (each[name] for each in modules)
            for kind in ("named_parameters", "named_buffers"):
                own, twins = (dict(getattr(each, kind)(name)) for each in (ours, theirs))
                found = {plain_name(a): plain_name(b) for a, b in (paired(own, twins) or {}).items()} | found
        ours, theirs = state_of(self.fast), state_of(self.narrow)
        namesakes = {name: name for name in ours if name in theirs and ours[name].shape == theirs[name].shape}
        return {name: twin for name, twin in (found | namesakes).items() if name in ours and twin in theirs}


def submodules(root: torch.nn.Module) -> dict[str, torch.nn.Module]:
    return dict(_walk(root, ""))


def _walk(module: torch.nn.Module, name: str) -> Iterator[tuple[str, torch.nn.Module]]:
    """A compiled module is one layer: its parts no longer run apart."""
    yield name, module
    dynamo = sys.modules.get("torch._dynamo")
    if not (dynamo and isinstance(module, dynamo.OptimizedModule)):
        for key, child in module.named_children():
            yield from _walk(child, f"{name}.{key}".removeprefix("."))


def state_of(module: torch.nn.Module) -> State:
    every = [*module.named_parameters(remove_duplicate=False), *module.named_buffers(remove_duplicate=False)]
    return {plain_name(name): each for name, each in every}


def _is_constant(tensor: torch.Tensor) -> bool:
    return not tensor.is_floating_point() or bool((tensor == tensor.flatten()[:1].sum()).all())


def _copy(module: torch.nn.Module) -> torch.nn.Module:
    try:
        return copy.deepcopy(module)
    except Exception as error:
        raise DefinitionError(
            f"locate works on copies, and {type(module).__name__} cannot be copied ({error}); "
            "detach or remove what it keeps from earlier calls"
        ) from error
