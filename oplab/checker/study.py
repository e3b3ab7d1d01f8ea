"""The numbers behind the gradient plots. Each entry is judged by the `Accusation` that gives a check its verdict."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from oplab.checker.counterexample import Counterexample
from oplab.checker.example import Example
from oplab.checker.failure import Fault, NotTried, format_index, unravel
from oplab.checker.generate.sources import Concrete
from oplab.checker.judge.accusation import Accusation, Claim
from oplab.checker.judge.differences import Direction, dot
from oplab.checker.judge.evidence import Evidence
from oplab.checker.judge.gradients import GradientJudge
from oplab.checker.judge.oracle import magnitude
from oplab.checker.report import Report
from oplab.checker.request import Request
from oplab.checker.run.runner import output_labels
from oplab.checker.running import quietly, searching
from oplab.checker.targets import jobs_for
from oplab.checker.trial import Bench, claim_at
from oplab.errors import DefinitionError, InputError

STATUSES = ("wrong", "subgradient", "noisy", "right")
"""From the most to the least in need of a look."""
MOST_ENTRIES = 256
JACOBIAN_SIDE = 24
_ELEMENT_BUDGET = 2**17
"""Entries judged at first, times the size of the example."""
_POINTS = 41
Index = tuple[int, ...]


@dataclass(frozen=True)
class Entry:
    """One element of a gradient. Or several, for tied inputs whose gradients are only wrong when added up."""

    members: tuple[tuple[str, Index], ...]
    """The name of the input and the index of each element."""
    value: float
    """Of the input."""
    status: str
    """One of `STATUSES`. A `subgradient` lies between the slopes at a kink; `noisy` has no verdict."""
    claimed: float
    measured: float = math.nan
    doubt: float = math.inf
    """How far the true slope, or a valid subgradient, may lie from `measured`."""
    allowance: float = 0.0
    """What the rounding of a sound backward may add to that."""
    direction: Direction = field(kw_only=True, repr=False, compare=False)

    @property
    def label(self) -> str:
        names = [name + format_index(index) for name, index in self.members]
        return " + ".join(names if len(names) <= 3 else [*names[:2], f"{len(names) - 2} more"])

    @property
    def error(self) -> float:
        return self.claimed - self.measured

    @property
    def tolerance(self) -> float:
        return self.doubt + self.allowance


@dataclass(frozen=True)
class Ladder:
    """Central difference quotients, from coarse steps to fine ones."""

    steps: np.ndarray
    off_claim: np.ndarray
    """How far each is from the claim. It levels off at the error of a wrong gradient."""
    off_finer: np.ndarray
    """How far each is from the next: truncation at coarse steps, rounding at fine ones."""
    best_step: float
    """Where the one gives way to the other."""


@dataclass(frozen=True)
class Section:
    """`<upstream, output>` as an entry moves by `offsets`, less its value at the example. NaN outside the domain."""

    offsets: np.ndarray
    function: np.ndarray
    tangent: np.ndarray


@dataclass(frozen=True)
class Jacobians:
    """A row for each element of the outputs, and a column for each element of the inputs."""

    rows: list[str]
    columns: list[str]
    claimed: np.ndarray
    measured: np.ndarray
    differs: np.ndarray
    """Where neither rounding nor a kink explains the difference."""


class GradientStudy:
    """A backward's claim at one example. Made by `study_gradient`; `close` it if the kernel runs isolated."""

    def __init__(self, bench: Bench, example: Example, resources: contextlib.ExitStack) -> None:
        self.name, self._bench, self._resources = bench.subject.name, bench, resources
        self._claim = claim = self._claim_at(example)
        self.example = claim.flat.example
        self.gradients = {
            self.example.names[position]: gradient
            for position in claim.flat.spans
            if (gradient := claim.gradients[position]) is not None
        }
        """What the backward gave, by the name of the input."""
        self._claimed, self._candidates = claim.values, np.flatnonzero(claim.judged)
        if not self._candidates.size:
            raise InputError(f"{self.name} has no gradient to study here: no finite float input was given one")
        # As in a check, an entry that is not finite must not spoil the verdict on the others.
        claim.judged = claim.judged & np.isfinite(claim.values)
        claim.values = np.where(claim.judged, claim.values, 0)
        self._entries: dict[int, Entry] = {}
        self._tied_values: set[float] = set()
        self._judge_first_entries()

    def close(self) -> None:
        self._resources.close()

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
        start = self._claim.flat.spans[self.example.names.index(name)].start
        return self._entry(start + int(np.ravel_multi_index(tuple(index), shape)))

    def spread(self, name: str, quantity: str) -> np.ndarray:
        """A field of each `Entry` of an input, in its shape. `status` is its place in `STATUSES`; NaN is not judged."""
        result = np.full(self.gradients[name].shape, np.nan)
        for entry in self.entries:
            value = STATUSES.index(entry.status) if quantity == "status" else getattr(entry, quantity)
            for owner, index in entry.members:
                if owner == name:
                    result[index] = value
        return result

    # Judging

    def _claim_at(self, example: Example) -> Claim:
        try:
            claim = claim_at(self._bench, example)
        except (Fault, NotTried) as problem:
            raise InputError(f"{self.name} gives no gradient to study on this example: {problem}") from None
        if claim is None:
            raise InputError(f"this example is outside the domain of {self.name}; choose inputs that it accepts")
        return claim

    def _judge_first_entries(self) -> None:
        candidates, flat = self._candidates, self._claim.flat
        count = min(max(_ELEMENT_BUDGET // self.example.size, 2), MOST_ENTRIES, candidates.size)
        chosen = [*candidates[np.linspace(0, candidates.size - 1, count).round().astype(int)]]
        if count < candidates.size:
            chosen += [*np.flatnonzero(~np.isfinite(self._claimed))[:1]]
            try:
                GradientJudge(self._claim, Evidence(matters=False)).judge()
            except Fault as fault:
                chosen.append(flat.spans[fault.details["position"]].start + fault.details["wrong"].argmax())
        for at in chosen:
            self._entry(int(at))

    def _entry(self, at: int) -> Entry:
        if at not in self._entries:
            with quietly():
                self._entries[at] = self._judged(self._claim.flat.coordinate(at))
                if self._entries[at].status == "subgradient" and self._entries[at].value not in self._tied_values:
                    self._judge_ties(at)
        return self._entries[at]

    def _judge_ties(self, at: int) -> None:
        """Each share of a tie may be a valid subgradient while their sum is not."""
        flat = self._claim.flat
        self._tied_values.add(self._entries[at].value)
        tied = np.flatnonzero(self._claim.judged & (flat.values == flat.values[at]))
        if tied.size > 1:
            together = self._judged(Direction(tied, np.full(tied.size, flat.sizes[at])))
            # If the sum is wrong through a member that is wrong by itself, the others are not to blame.
            alone = (self._judged(flat.coordinate(each)) for each in tied[:MOST_ENTRIES])
            if together.status == "wrong" and not any(each.status == "wrong" for each in alone):
                self._entries.update(dict.fromkeys(tied.tolist(), together))

    def _judged(self, direction: Direction) -> Entry:
        claim, amount = self._claim, float(direction.amounts[0])
        places = np.r_[direction.entries]
        members, value = tuple(map(self._member, places)), float(claim.flat.values[direction.first])
        claimed = float(self._claimed[places].sum(dtype=np.float64))
        entry = Entry(members, value, "noisy", claimed, direction=direction)
        if not amount:
            return entry
        if not math.isfinite(claimed):
            slope = claim.bounded_slope(direction)
            return entry if slope is None else replace(entry, status="wrong", measured=slope / amount, doubt=0.0)
        accusation = Accusation(claim, direction)
        status = "wrong" if accusation.holds() else self._excuse(accusation)
        measured, doubt, allowance = (
            float(each / amount) for each in (accusation.slope, accusation.doubt, accusation.allowance)
        )
        return replace(entry, status=status, measured=measured, doubt=doubt, allowance=allowance)

    def _excuse(self, accusation: Accusation) -> str:
        claim, direction = self._claim, accusation.direction
        slope = claim.differences.estimate(direction)
        if slope is None or not math.isfinite(accusation.slope):
            return "noisy"
        if accusation.excuse == "not smooth" or slope.kink > max(0.9 * slope.doubt, accusation.allowance):
            return "noisy" if self._jumps(direction) else "subgradient"
        # A tolerance is always large beside a slope of exactly zero, which is no sign of noise.
        scale = magnitude(claim.differences.weights) * float(direction.amounts[0])
        is_flat = accusation.claimed == accusation.slope == 0 and accusation.doubt <= scale / 100
        return "right" if is_flat or not accusation.excuse else "noisy"

    def _jumps(self, direction: Direction) -> bool:
        """At a kink the one-sided quotients differ alike at every step; at a jump, more as the step shrinks."""
        differences = self._claim.differences
        step = math.sqrt(differences.oracle.epsilon)
        fine, coarse = (differences.quotients(direction, each) for each in (step, 8 * step))
        return fine is None or coarse is None or not magnitude(fine[1]) <= 4 * magnitude(coarse[1])

    def _member(self, at: int) -> tuple[str, Index]:
        position, offset = self._claim.flat.locate(int(at))
        return self.example.names[position], unravel(offset, self.example.arrays[position].shape)

    # Curves

    def ladder(self, entry: Entry) -> Ladder:
        differences, amount = self._claim.differences, float(entry.direction.amounts[0])
        steps = np.geomspace(0.25, 8 * differences.oracle.epsilon, 24).astype(np.float32).astype(np.float64)
        with quietly():
            quotients = [differences.quotients(entry.direction, step) for step in steps]
            slopes = np.array([dot(differences.weights, each[0]) if each else np.nan for each in quotients]) / amount
            off_finer = abs(np.diff(slopes))
            # A quotient may meet the next by luck, so the best step is one whose neighbours agree too.
            padded = np.pad(np.nan_to_num(off_finer, nan=np.inf), 1, "edge")
            best = np.lib.stride_tricks.sliding_window_view(padded, 3).max(1).argmin()
            return Ladder(steps[:-1] * amount, abs(slopes[:-1] - entry.claimed), off_finer, steps[best] * amount)

    def section(self, entry: Entry, close_up: bool = False) -> Section:
        """Over half the entry's own size; or `close_up`, where a wrong slope is not hidden by curvature."""
        differences, flat, direction = self._claim.differences, self._claim.flat, entry.direction
        amount = float(direction.amounts[0])
        role = self.example.roles[flat.locate(direction.first)[0]]

        def change(step: float) -> float:
            inside = role.guessed or role.low <= entry.value + step * amount <= role.high
            moved = differences.change(flat.moved(direction, step)) if inside else None
            return math.nan if moved is None else dot(differences.weights, moved)

        with quietly():
            reach = 2.0**-4 if close_up else 0.5
            least = 64 * math.sqrt(differences.oracle.epsilon)
            while close_up and entry.status == "wrong" and reach > least:
                if not abs(change(reach) + change(-reach)) > abs(entry.error) * reach * amount / 2:
                    break
                reach /= 2
            steps = np.linspace(-reach, reach, _POINTS).astype(np.float32).astype(np.float64)
            return Section(steps * amount, np.array(list(map(change, steps))), steps * amount * entry.claimed)

    def jacobians(self) -> Jacobians | None:
        """`None` past `JACOBIAN_SIDE` elements in or out. The claimed one takes a call of the backward for each row."""
        if self._candidates.size > JACOBIAN_SIDE or not 0 < self._claim.differences.weights.size <= JACOBIAN_SIDE:
            return None
        columns = self._candidates.tolist()
        sizes, rows, cells = self._claim.flat.sizes[columns], [], []
        with quietly():
            for label, upstream in self._unit_upstreams():
                claim = self._claim_at(self.example.changed(upstream=upstream))
                slopes = [claim.estimate(claim.flat.coordinate(at)) for at in columns]
                bounds = [(s.value, 4 * s.doubt - 3 * s.kink) if s else (np.nan, np.nan) for s in slopes]
                rows.append(label)
                cells.append([claim.values[columns], *(np.transpose(bounds) / sizes)])
            claimed, measured, doubt = np.transpose(cells, (1, 0, 2))
            tolerance = (
                doubt + 256 * self._claim.epsilon * magnitude(measured) + self._claim.subject.own_tolerance(measured)
            )
            differs = np.isfinite(measured) & ~(abs(claimed - measured) <= tolerance)
        labels = [name + format_index(index) for name, index in map(self._member, columns)]
        return Jacobians(rows, labels, claimed, measured, differs)

    def _unit_upstreams(self) -> Iterator[tuple[str, tuple[np.ndarray | None, ...]]]:
        given = self.example.upstream or ()
        for output, (label, model) in enumerate(zip(output_labels(len(given)), given, strict=True)):
            for index in () if model is None else np.ndindex(model.shape):
                upstream = [None if each is None else np.zeros(each.shape, each.dtype) for each in given]
                upstream[output][index] = 1  # type: ignore[index]
                yield label + format_index(index), tuple(upstream)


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
    keywords["attrs"] = dict(keywords.get("attrs") or {})
    request = Request(target, inputs, **keywords)
    with quietly(), contextlib.ExitStack() as resources:
        job = jobs_for(request)[0]
        if job.subject.backward is None:
            raise DefinitionError(f"{job.subject.name} has no gradient to study; pass backward=")
        if not isinstance(job.source, Concrete):
            raise DefinitionError("a gradient is studied at one example: give arrays, or the report of a failed check")
        bench = resources.enter_context(searching(job, request, 0)).bench
        study = GradientStudy(bench, job.source.example, resources)
        study._resources = resources.pop_all()
    return study
