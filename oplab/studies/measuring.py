"""Measures a gradient where its kernel runs. An entry has the same judge as in a check."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from oplab.checker.engine.evaluator import Evaluator
from oplab.checker.judge.claim import NOT_SMOOTH, CommonError, Finding, GradientJudge
from oplab.checker.judge.comparison import magnitude
from oplab.checker.judge.differences import Direction, dot
from oplab.checker.judge.evidence import Evidence
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Fault, NotTried, format_index, output_labels
from oplab.errors import InputError
from oplab.studies.results import JACOBIAN_SIDE, Entry, Index, Jacobians, Section, StepErrors, Survey

MOST_ENTRIES = 256
_ELEMENT_BUDGET = 2**17
"""Entries judged at first, times the size of the example."""
_POINTS = 41


class Measuring:
    def __init__(self, evaluator: Evaluator, example: Example) -> None:
        self.name, self._evaluator = evaluator.case.name, evaluator
        self._judge = self._judge_at(example)
        self._claim = self._judge.claim
        self.example = self._claim.example
        self._candidates = np.flatnonzero(self._claim.judged)
        if not self._candidates.size:
            raise InputError(f"{self.name} has no gradient to study here: no finite float input was given one")
        if any(array.dtype.kind == "c" for array in self.example.arrays):
            raise InputError(f"{self.name} has complex inputs, whose gradient has no picture; read the report's text")
        self._ties: dict[float, dict[int, Entry]] = {}
        self._is_biased = False
        self._wrong = self._wrong_in_a_check()

    def _judge_at(self, example: Example) -> GradientJudge:
        try:
            judge = self._evaluator.judge_at(example)
        except (Fault, NotTried) as problem:
            raise InputError(f"{self.name} gives no gradient to study on this example: {problem}") from None
        if judge is None:
            raise InputError(f"this example is outside the domain of {self.name}; choose inputs that it accepts")
        return judge

    def _wrong_in_a_check(self) -> np.ndarray:
        """The worst first. Some are wrong only together, by a common factor."""
        try:
            self._judge_at(self.example).judge(Evidence(matters=False))
        except Fault as fault:
            self._is_biased = isinstance(fault, CommonError)
            position, flat = fault.details["position"], self._claim.flat
            others = flat.spans[position].start + np.flatnonzero(fault.details["wrong"])
            return np.r_[flat.entry_at(position, fault.details["index"]), others]
        return np.zeros(0, int)

    def first_look(self) -> tuple[Example, dict[str, np.ndarray], dict[str, Survey], dict[int, Entry], int | None]:
        """The example as it ran; gradients and surveys by name; entries by their place in `FlatInputs`; and the place
        of the one that a check would report."""
        candidates, flat, names = self._candidates, self._claim.flat, self.example.names
        gradients = {p: g for p in flat.spans if (g := self._claim.gradients[p]) is not None}
        count = min(max(_ELEMENT_BUDGET // self.example.size, 2), MOST_ENTRIES, candidates.size)
        chosen, surveys = [*candidates], {}
        if count < candidates.size:
            surveys = {p: survey for p in gradients if (survey := self._survey(p))}
            wrong = np.concatenate(
                [self._wrong[:0], *(flat.spans[p].start + np.flatnonzero(s.wrong) for p, s in surveys.items())]
            )
            # At random, since an even sample of a matrix may keep to a few of its columns.
            sample = np.random.default_rng(0).choice
            chosen = [
                *sample(candidates, count, replace=False),
                *sample(wrong, min(wrong.size, count // 8 + 1), replace=False),
            ]
            chosen += [*np.flatnonzero(~np.isfinite(self._claim.values))[:1], *self._wrong[:1]]
        entries: dict[int, Entry] = {}
        for at in chosen:
            if at not in entries:
                entries |= self.entry(int(at))
        claims, surveyed = {names[p]: each for p, each in gradients.items()}, {names[p]: s for p, s in surveys.items()}
        return self.example, claims, surveyed, entries, next(iter(self._wrong.tolist()), None)

    def _survey(self, position: int) -> Survey | None:
        if (found := self._judge_at(self.example).every_entry(position)) is None:
            return None
        slopes, wrong = found[0], found[1].copy()
        span = self._claim.flat.spans[position]
        together = self._wrong[(span.start <= self._wrong) & (self._wrong < span.stop)] if self._is_biased else []
        wrong.flat[np.asarray(together, int) - span.start] = True
        return Survey(np.where(self._claim.judged[span].reshape(wrong.shape), slopes, np.nan), wrong)

    def entry(self, at: int) -> dict[int, Entry]:
        """That entry; or the entries that are tied with it, if they are only wrong together."""
        entry = self._judged(self._claim.flat.coordinate(at))
        if entry.status == "subgradient" and entry.value not in self._ties:
            self._ties[entry.value] = self._wrong_together(at)
        return {at: entry} | self._ties.get(entry.value, {})

    def _wrong_together(self, at: int) -> dict[int, Entry]:
        """Each share of a tie may be a valid subgradient while their sum is not."""
        flat = self._claim.flat
        tied = np.flatnonzero(self._claim.judged & (flat.values == flat.values[at]))
        if tied.size > 1:
            together = self._judged(Direction(tied, np.full(tied.size, flat.sizes[at])))
            # If the sum is wrong through a member that is wrong by itself, the others are not to blame.
            alone = (self._judged(flat.coordinate(each)) for each in tied[:MOST_ENTRIES])
            if together.status == "wrong" and not any(each.status == "wrong" for each in alone):
                return dict.fromkeys(tied.tolist(), together)
        return {}

    def _judged(self, direction: Direction) -> Entry:
        claim, amount = self._claim, float(direction.amounts[0])
        places = np.r_[direction.entries]
        members, value = tuple(map(self._member, places)), float(claim.flat.values[direction.first])
        claimed = float(claim.values[places].sum(dtype=np.float64))
        entry = Entry(members, value, "noisy", claimed, direction=direction)
        if not amount:
            return entry
        finding = self._judge.entry(direction)
        is_biased = self._is_biased and places.size == 1 and places[0] in self._wrong
        status = "wrong" if finding.is_wrong or is_biased else self._status(direction, finding)
        measured, uncertainty, allowance = (
            float(each / amount) for each in (finding.slope, finding.uncertainty, finding.allowance)
        )
        return replace(entry, status=status, measured=measured, uncertainty=uncertainty, allowance=allowance)

    def _status(self, direction: Direction, finding: Finding) -> str:
        differences = self._claim.differences
        slope = differences.estimate(direction)
        if slope is None or not math.isfinite(finding.slope + finding.claimed):
            return "noisy"
        has_gap = slope.kink > max(0.9 * slope.uncertainty, finding.allowance)
        if finding.undecided == NOT_SMOOTH or (has_gap and self._gap_grows(direction, 1 / 4)):
            return "noisy" if self._gap_grows(direction, 4) else "subgradient"
        # A tolerance is always large beside a slope of exactly zero, which is no sign of noise.
        scale = magnitude(differences.weights) * float(direction.amounts[0])
        is_flat = finding.claimed == finding.slope == 0 and finding.uncertainty <= scale / 100
        return "right" if is_flat or not finding.undecided else "noisy"

    def _gap_grows(self, direction: Direction, factor: float) -> bool:
        """As the step shrinks, one-sided quotients differ less on a curve, alike at a kink, and more at a jump."""
        differences = self._claim.differences
        step = math.sqrt(differences.oracle.precision.epsilon)
        fine, coarse = (differences.quotients(direction, each) for each in (step, 8 * step))
        return fine is None or coarse is None or not magnitude(fine[1]) <= factor * magnitude(coarse[1])

    def _member(self, at: int) -> tuple[str, Index]:
        position, index = self._claim.flat.locate(int(at))
        return self.example.names[position], index

    # Curves

    def step_errors(self, entry: Entry) -> StepErrors:
        differences, amount = self._claim.differences, float(entry.direction.amounts[0])
        steps = np.geomspace(0.25, 8 * differences.oracle.precision.epsilon, 24).astype(np.float32).astype(np.float64)
        quotients = [differences.quotients(entry.direction, step) for step in steps]
        slopes = np.array([dot(differences.weights, each[0]) if each else np.nan for each in quotients]) / amount
        off_finer = abs(np.diff(slopes))
        # A quotient may meet the next by luck, so the best step is one whose neighbours agree too.
        padded = np.pad(np.nan_to_num(off_finer, nan=np.inf), 1, "edge")
        best = np.lib.stride_tricks.sliding_window_view(padded, 3).max(1).argmin()
        return StepErrors(steps[:-1] * amount, abs(slopes[:-1] - entry.claimed), off_finer, steps[best] * amount)

    def section(self, entry: Entry, close_up: bool = False) -> Section:
        """Over half the entry's own size; or `close_up`, where a wrong slope is not hidden by curvature."""
        differences, flat, direction = self._claim.differences, self._claim.flat, entry.direction
        amount = float(direction.amounts[0])
        role = self.example.roles[flat.locate(direction.first)[0]]

        def change(step: float) -> float:
            inside = role.guessed or role.low <= entry.value + step * amount <= role.high
            moved = differences.change(flat.moved(direction, step)) if inside else None
            return math.nan if moved is None else dot(differences.weights, moved)

        reach = 2.0**-4 if close_up else 0.5
        least = 64 * math.sqrt(differences.oracle.precision.epsilon)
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
        rows, cells = [], []
        for label, upstream in self._unit_upstreams():
            judge = self._judge_at(self.example.changed(upstream=upstream))
            parts = [
                judge.every_entry(at) if judge.claim.gradients[at] is not None else None
                for at in judge.claim.flat.spans
            ]
            sizes = [self.example.arrays[at].size for at in judge.claim.flat.spans]
            slopes, wrong = (
                np.concatenate(
                    [
                        np.zeros(size) if part is None else part[column].ravel()
                        for part, size in zip(parts, sizes, strict=True)
                    ]
                )
                for column in (0, 1)
            )
            rows.append(label)
            cells.append([judge.claim.values[columns], slopes[columns], wrong[columns]])
        claimed, measured, differs = np.transpose(cells, (1, 0, 2))
        labels = [name + format_index(index) for name, index in map(self._member, columns)]
        return Jacobians(rows, labels, claimed, measured, differs.astype(bool))

    def _unit_upstreams(self) -> Iterator[tuple[str, tuple[np.ndarray | None, ...]]]:
        given = self.example.upstream or ()
        for output, (label, model) in enumerate(zip(output_labels(len(given)), given, strict=True)):
            for index in () if model is None else np.ndindex(model.shape):
                upstream = [None if each is None else np.zeros(each.shape, each.dtype) for each in given]
                upstream[output][index] = 1  # type: ignore[index]
                yield label + format_index(index), tuple(upstream)
