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
from oplab.checker.model.blocks import Band, Blocks
from oplab.checker.model.case import Varied
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, InputError
from oplab.studies.measuring import Measuring
from oplab.studies.results import MAP_STATUSES, STATUSES, Entry, ErrorMap, Index, Jacobians, Section, StepErrors
from oplab.workers.process import Stopped

T = TypeVar("T")
_MOST_PIXELS = (64, 96)


class GradientStudy:
    """A backward's claim at one example. Made by `study_gradient`."""

    def __init__(self, host: Host, example: Example) -> None:
        self.name, self._host, self.example = host.case.name, host, example
        self.example, self.gradients, self._surveys, self._entries, self._reported = self._measure(Measuring.first_look)

    def _measure(self, method: Callable[..., T], *arguments: Any) -> T:
        """A study may stay on screen for hours, so it holds a worker only while it measures."""
        with contextlib.closing(self._host):
            try:
                return self._host.call(_measure, self.example, method, *arguments)
            except Stopped as stopped:
                raise InputError(f"{self.name} gives no gradient to study on this example: it {stopped}") from None

    @property
    def entries(self) -> list[Entry]:
        """Those judged one by one: all of a small example's; else a sample, some wrong ones, and those asked for."""
        return list(dict.fromkeys(self._entries[at] for at in sorted(self._entries)))

    def tally(self) -> dict[str, int]:
        """How many elements have each of `MAP_STATUSES`."""
        counts = sum(np.bincount(self.statuses(name).ravel(), minlength=len(MAP_STATUSES)) for name in self.gradients)
        return dict(zip(MAP_STATUSES, np.asarray(counts).tolist(), strict=True))

    @property
    def worst(self) -> Entry:
        """Of a counterexample, it is the one that the report names."""
        reported = self._entries.get(self._reported) if self._reported is not None else None
        if self._host.case.failed_part and reported and reported.status == "wrong":
            return reported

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

    def statuses(self, name: str) -> np.ndarray:
        """Of every element of one gradient, as places in `MAP_STATUSES`."""
        result = np.full(self.gradients[name].shape, MAP_STATUSES.index("unjudged"), np.int8)
        if survey := self._surveys.get(name):
            result[np.isfinite(survey.slopes)] = MAP_STATUSES.index("not wrong")
            result[survey.wrong] = MAP_STATUSES.index("wrong")
        for index, entry in self._entries_of(name):
            result[index] = MAP_STATUSES.index(entry.status)
        return result

    def _entries_of(self, name: str) -> list[tuple[Index, Entry]]:
        return [(index, entry) for entry in self.entries for owner, index in entry.members if owner == name]

    def error_map(self, name: str) -> ErrorMap:
        """A block shows a wrong entry if it has one, the furthest off; else that whose status most needs a look."""
        claimed, statuses = self.gradients[name], self.statuses(name)
        errors, blocks = np.zeros(claimed.shape), Blocks.of(claimed.shape, _MOST_PIXELS)
        if survey := self._surveys.get(name):
            with np.errstate(invalid="ignore", over="ignore"):
                errors[...] = claimed.astype(np.float64) - survey.slopes
        for index, entry in self._entries_of(name):
            errors[index] = entry.error
        errors, statuses = errors.reshape(blocks.matrix), statuses.reshape(blocks.matrix)
        errors[statuses != MAP_STATUSES.index("wrong")] = 0

        def badness(band: Band) -> np.ndarray:
            return np.nan_to_num(abs(errors[band]), nan=math.inf) - statuses[band]

        places = blocks.worst(badness)
        return ErrorMap(blocks, places, statuses.flat[places], errors.flat[places])

    def step_errors(self, entry: Entry) -> StepErrors:
        return self._measure(Measuring.step_errors, entry)

    def section(self, entry: Entry, close_up: bool = False) -> Section:
        return self._measure(Measuring.section, entry, close_up)

    def jacobians(self) -> Jacobians | None:
        return self._measure(Measuring.jacobians)


def _measure(host: LocalHost, example: Example, method: Callable[..., T], *arguments: Any) -> T:
    host.kept = host.kept or Measuring(host.evaluator, example)
    return method(host.kept, *arguments)


def study_gradient(
    target: Any = None, inputs: Any = None, *, step: int = -1, example: Example | None = None, **keywords: Any
) -> GradientStudy:
    """Studies `step` of a failing report or a counterexample; or a target, as `check` takes it, on concrete inputs.

    An edited `example` takes the place of that step's, as in `rerun`.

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
        inputs = inputs if example is None else inputs._edited(example)
    elif example is not None:
        raise DefinitionError("example= edits a step of a counterexample; give any other example as the inputs")
    request = Request(target, inputs, **keywords)
    case = cases_for(request)[0]
    if case.backward is None:
        raise DefinitionError(f"{case.name} has no gradient to study; pass backward=")
    given = case.inputs.example if isinstance(case.inputs, Varied) else case.inputs
    if not isinstance(given, Example):
        raise DefinitionError("a gradient is studied at one example: give arrays, or the report of a failed check")
    return on_a_host(case, request.effort(case, 0), lambda host: GradientStudy(host, given.on_host()))
