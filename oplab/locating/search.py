"""Screens every call of a model's submodules, and has the checker judge the suspects until one fails."""

from __future__ import annotations

import copy
import math
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.utils._pytree import tree_map_only

from oplab.checker import Report, api
from oplab.checker.backends.pytorch.functions import TorchFunction
from oplab.checker.backends.pytorch.modules import TorchModule, paired, plain_name
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.locating.calls import Call, recorded
from oplab.locating.results import Layer, Location
from oplab.locating.screen import Screened, screen
from oplab.locating.twins import Twins, state_of, submodules

_LISTED = 5


class Search:
    def __init__(self, request: Request) -> None:
        self.request = replace(request, seed=request.chosen_seed())
        self.twins = twins = Twins(request.target, request.reference)
        self.copies = [submodules(each) for each in (twins.fast, twins.narrow, twins.wide)]
        self.states = [state_of(each) for each in (twins.fast, twins.narrow, twins.wide)]
        root = _root(request)
        ours, theirs = self._recorded("model", twins.fast, root), self._recorded("reference", twins.wide, root)
        shapes = defaultdict(list)
        for call in theirs:
            shapes[call.name].append(call.shapes)
        self.calls = [call for call in ours if not call.name or call.shapes in shapes[call.name]]
        self.names = dict.fromkeys(call.name for call in self.calls)
        self.unlike = list(dict.fromkeys(call.name for call in ours if call.name not in self.names))
        self.owners = {name: self._around(name) for name in self.states[0]}
        """For each parameter, the smallest layer that holds it."""

    def _recorded(self, role: str, module: torch.nn.Module, root: Call) -> list[Call]:
        try:
            return recorded(module, root, self.twins.names, is_wide=module is self.twins.wide)
        except Exception as error:
            if module is self.twins.wide:  # It may not take float64.
                return self._recorded(role, self.twins.narrow, root)
            raise DefinitionError(
                f"locate: the {role} raised {type(error).__name__} on these inputs: {error}"
            ) from error

    def _around(self, name: str) -> str:
        while (name := name.rpartition(".")[0]) not in self.names:
            pass
        return name

    def run(self) -> Location:
        worst: dict[str, tuple[Call, Screened]] = {}
        for call in self.calls:
            found = self._screen(call)
            if call.name not in worst or found.share > worst[call.name][1].share:
                worst[call.name] = call, found
        layers: dict[str, Layer] = {}
        for name, (call, found) in worst.items():
            layers[name] = self._layer(call, found, layers)
        return self._location(layers, {name: found for name, (_, found) in worst.items()})

    def _screen(self, call: Call) -> Screened:
        """A parameter's gradient is judged once, with the layer that owns it."""
        own = [name for name, owner in self.owners.items() if owner == call.name and name in self.twins.tied]
        parameters = {
            name: (self.states[0][name], *(each[self.twins.tied[name]] for each in self.states[1:]))
            for name in own
            if self.states[0][name].requires_grad
        }
        return screen(call, tuple(each[call.name] for each in self.copies), parameters, self.request.order)

    def _layer(self, call: Call, found: Screened, earlier: dict[str, Layer]) -> Layer:
        name = call.name
        if found.share <= 1:
            return self._decided(call, found.share, "pass", _screened(found))
        inside = [each for each in earlier.values() if each.verdict != "pass" and _is_within(each.name, name)]
        if inside:
            return self._decided(call, math.nan, "inconclusive", f"not judged, as it inherits from {inside[0].name}")
        if any(each.verdict == "fail" for each in earlier.values()):
            return Layer(name, "inconclusive", found.share, partial(self._check, call, found))
        report = self._check(call, found)
        return Layer(name, report.verdict, min(found.share, 1) if report.passed else found.share, lambda: report)

    def _decided(self, call: Call, share: float, verdict: str, summary: str) -> Layer:
        report = Report(self._title(call.name), verdict, summary, self.request.seed or 0, int(verdict == "pass"))
        return Layer(call.name, verdict, share, lambda: report)

    def _title(self, name: str) -> str:
        kind = type(self.copies[0][name]).__name__
        return f"{name} ({kind})" if name else kind

    def _check(self, call: Call, found: Screened) -> Report:
        """On the user's own modules, so that the counterexample runs again once they are repaired."""
        request, name = self.request, call.name
        target, reference = (submodules(each)[name] for each in (request.target, request.reference))
        prefix = f"{name}." * bool(name)
        if paired(dict(target.named_parameters()), dict(reference.named_parameters())) is None:
            target, reference = (TorchFunction(self.copies[at][name], self.twins.device, ()) for at in (0, 2))
        elif inner := [x for x, _ in target.named_parameters() if self.owners[prefix + plain_name(x)] != name]:
            trainable = dict(target.named_parameters())
            target = TorchModule(target, None, [each for each in inner if trainable[each].requires_grad])
        request = replace(request, target=target, reference=reference, inputs=list(call.arguments), attrs=call.keywords)
        request = replace(request, vary=(), examples=2)
        report = _reported(request)
        is_leaf = not any(_is_within(each, name) and each != name for each in self.names)
        if found.lost and is_leaf and not report.counterexample and request.rtol is request.atol is None:
            report = _reported(
                replace(request, rtol=found.lost, atol=found.lost * found.scale, precision=None, order=0)
            )
            report.notes.append("the reference's own code loses as much in this dtype; keep this layer in a wider one")
        report.name = self._title(name)
        if report.counterexample:
            report.counterexample.node, report.counterexample.name = name, report.name
        return report

    def _location(self, layers: dict[str, Layer], screened: dict[str, Screened]) -> Location:
        request, twins = self.request, self.twins
        notes = ["the two hold different parameters, so both got the reference's"] * twins.is_separate
        skipped = []
        if self.unlike:
            skipped.append(f"judged only within their parents, as their calls differ: {_listed(self.unlike)}")
        if without := [name for name, each in screened.items() if each.share <= 1 and not each.has_backward]:
            skipped += [f"backward: none passes through {_listed(without)}"] * request.order
        parts = "forward and backward" if any(each.has_backward for each in screened.values()) else "forward"
        count = f"{len(layers)} layer{'s' * (len(layers) > 1)}"
        report = Report(self._title(""), "pass", f"{parts} right in {count}", request.seed or 0, 1)
        if first := next((each for each in layers.values() if each.verdict == "fail"), None):
            report = first.report
            later = [each.name for each in layers.values() if each.verdict == "inconclusive" and each.share > 1]
            notes += [f"it is the first at fault among {count}, judged alone on what reaches it"]
            notes += [f"later suspects, checked when you ask for their reports: {_listed(later)}"] * bool(later)
            if first.name and screened[self._around(first.name)].share <= 1:
                notes.append("the module around it is as near to its reference as rounding allows")
        elif unsure := next((each for each in layers.values() if each.verdict != "pass"), None):
            report = replace(report, verdict="inconclusive", summary=f"{unsure.report.name}: {unsure.report.summary}")
        elif twins.differing and not twins.is_separate:
            summary = f"the code is right, but these hold other values than the reference's: {_listed(twins.differing)}"
            report = replace(report, verdict="inconclusive", summary=summary)
        elif resolutions := [each.resolution for each in screened.values() if each.resolution > 0]:
            report.resolution = {"forward": max(resolutions)}
            nearest = max(layers.values(), key=lambda each: each.share)
            report.tried = (
                {"nearest": f"{nearest.report.name}, at {nearest.share:.2g} of its allowance"} if nearest.share else {}
            )
        report.notes += notes
        report.skipped += skipped
        return Location(**vars(report), layers=layers, _drawn=partial(_traceable, request))


def _traceable(request: Request) -> tuple[torch.nn.Module, list[Any]]:
    """The inputs may be in the model's dtype, and not in the reference's."""
    module = copy.copy(request.reference)
    floats = (each.dtype for each in module.parameters() if each.is_floating_point())
    dtype = next(floats, None)
    inputs, attrs = tree_map_only(
        torch.Tensor, lambda x: x.to(dtype) if x.is_floating_point() else x, (list(request.inputs), request.attrs)
    )
    if attrs:
        module.forward = lambda *arguments: type(module).forward(module, *arguments, **attrs)
    return module, inputs


def _root(request: Request) -> Call:
    """The first float input has a gradient, as it would inside a larger model."""
    root = Call("", *tree_map_only(torch.Tensor, _detached, (request.inputs, dict(request.attrs or {}))))
    if not root.tensors:
        raise DefinitionError("locate: inputs holds no PyTorch tensor; pass the model's arguments, as in [x, mask]")
    if root.tensors[0].is_floating_point():
        root.tensors[0].requires_grad_()
    return root


def _detached(tensor: torch.Tensor) -> torch.Tensor:
    return tensor.detach().clone().requires_grad_(tensor.requires_grad)


def _reported(request: Request) -> Report:
    try:
        return api.run(request)
    except DefinitionError as error:
        return Report("", "inconclusive", str(error), request.seed or 0, 0)


def _screened(found: Screened) -> str:
    parts = "forward and backward" if found.has_backward else "forward"
    if not found.share:
        return f"{parts} as the reference gives in this dtype, bit for bit"
    return f"{parts} within {found.share:.2g} of what the reference's own rounding in this dtype allows"


def _is_within(name: str, module: str) -> bool:
    return not module or f"{name}.".startswith(f"{module}.")


def _listed(names: list[Any]) -> str:
    return ", ".join(each or "the model itself" for each in names[:_LISTED]) + f" and {len(names) - _LISTED} more" * (
        len(names) > _LISTED
    )
