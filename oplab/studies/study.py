"""A gradient at one example, measured entry by entry as it is looked at."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from oplab.checker import Counterexample, Example, Report
from oplab.checker.engine.local import Host, LocalHost
from oplab.checker.engine.remote import on_a_host
from oplab.checker.model.case import Varied
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, InputError
from oplab.studies.measuring import Measuring
from oplab.studies.results import STATUSES, Entry, Jacobians, Section, StepErrors
from oplab.workers.process import Stopped

T = TypeVar("T")


class GradientStudy:
    """A backward's claim at one example. Made by `study_gradient`."""

    def __init__(self, host: Host, example: Example) -> None:
        self.name, self._host, self.example = host.case.name, host, example
        self.example, self.gradients, self._entries = self._measure(Measuring.first_entries)

    def _measure(self, method: Callable[..., T], *arguments: Any) -> T:
        """A study may stay on screen for hours, so it holds a worker only while it measures."""
        with contextlib.closing(self._host):
            try:
                return self._host.call(_measure, self.example, method, *arguments)
            except Stopped as stopped:
                raise InputError(f"{self.name} gives no gradient to study on this example: it {stopped}") from None

    @property
    def entries(self) -> list[Entry]:
        """Those judged so far: all of a small example's; else a sample, a wrong one if any, and those asked for."""
        return list(dict.fromkeys(self._entries[at] for at in sorted(self._entries)))

    @property
    def coverage(self) -> tuple[int, int]:
        """How many elements have been judged, and how many there are."""
        return len(self._entries), sum(gradient.size for gradient in self.gradients.values())

    @property
    def worst(self) -> Entry:
        def rank(entry: Entry) -> tuple[int, float]:
            return STATUSES.index(entry.status), -np.nan_to_num(abs(entry.error), nan=math.inf)

        return min(self.entries, key=rank)

    def entry(self, name: str, index: Sequence[int] = ()) -> Entry:
        """Judges one element, if that has not been done."""
        if name not in self.gradients:
            raise InputError(f"there is no gradient of {name!r}; choose one of {', '.join(self.gradients)}")
        shape = self.gradients[name].shape
        if len(index) != len(shape) or not all(0 <= at < size for at, size in zip(index, shape, strict=True)):
            raise InputError(f"{name} has shape {list(shape)}, so it has no element {list(index)}")
        before = [p for p in self.example.float_positions if p < self.example.names.index(name)]
        at = sum(self.example.arrays[p].size for p in before) + int(np.ravel_multi_index(tuple(index), shape))
        if at not in self._entries:
            self._entries |= self._measure(Measuring.entry, at)
        return self._entries[at]

    def spread(self, name: str, quantity: str) -> np.ndarray:
        """A field of each `Entry` of an input, in its shape. `status` is its place in `STATUSES`; NaN is not judged."""
        result = np.full(self.gradients[name].shape, np.nan)
        for entry in self.entries:
            value = STATUSES.index(entry.status) if quantity == "status" else getattr(entry, quantity)
            for owner, index in entry.members:
                if owner == name:
                    result[index] = value
        return result

    def step_errors(self, entry: Entry) -> StepErrors:
        return self._measure(Measuring.step_errors, entry)

    def section(self, entry: Entry, close_up: bool = False) -> Section:
        return self._measure(Measuring.section, entry, close_up)

    def jacobians(self) -> Jacobians | None:
        return self._measure(Measuring.jacobians)


def _measure(host: LocalHost, example: Example, method: Callable[..., T], *arguments: Any) -> T:
    host.kept = host.kept or Measuring(host.evaluator, example)
    return method(host.kept, *arguments)


def study_gradient(target: Any = None, inputs: Any = None, *, step: int = -1, **keywords: Any) -> GradientStudy:
    """Studies `step` of a failing report or a counterexample; or a target, as `check` takes it, on concrete inputs.

    >>> study = study_gradient(np.abs, [np.float32([0, 2])], backward=lambda grad, y, inputs: (grad / 2,))
    >>> [(entry.label, entry.status) for entry in study.entries]
    [('x[0]', 'subgradient'), ('x[1]', 'wrong')]
    """
    if isinstance(target, Report | Counterexample):
        target, inputs = None, target
    if isinstance(inputs, Report):
        if inputs.counterexample is None:
            raise DefinitionError(f"{inputs.name} did not fail; to see its gradient, give the target and some arrays")
        inputs = inputs.counterexample
    if isinstance(inputs, Counterexample):
        if not -len(inputs.steps) <= step < len(inputs.steps):
            raise DefinitionError(f"there is no step {step}; they run from 0 to {len(inputs.steps) - 1}")
        target, keywords = inputs._recalled("rerun", target, keywords)
        inputs = replace(inputs, steps=[inputs.steps[step]])
    request = Request(target, inputs, **keywords)
    case = cases_for(request)[0]
    if case.backward is None:
        raise DefinitionError(f"{case.name} has no gradient to study; pass backward=")
    example = case.inputs.example if isinstance(case.inputs, Varied) else case.inputs
    if not isinstance(example, Example):
        raise DefinitionError("a gradient is studied at one example: give arrays, or the report of a failed check")
    return on_a_host(case, request.effort(case, 0), lambda host: GradientStudy(host, example.on_host()))
