"""Finds the conditions that a failure needs, by undoing one property of the example at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from oplab.checker.generate.resizing import allowed_sizes, cycled, free_sizes, resized
from oplab.checker.judge.comparison import magnitude
from oplab.checker.model.constants import LARGE
from oplab.checker.model.domain import ORDINARY
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Failure, format_index, format_number, unravel
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.precision import Precision
from oplab.checker.model.report import Trigger
from oplab.checker.model.structure import CUMULATIVE, STRUCTURED, from_lengths, lengths_in
from oplab.checker.shrink.groups import ONE_BY_ONE, most_telling
from oplab.checker.shrink.integers import special_integers
from oplab.checker.shrink.operands import Operand, operands_of
from oplab.checker.shrink.shrinker import without_like_call
from oplab.types import is_float, is_inexact

_LAYOUT_WORDS = {"F": "in Fortran order", "offset": "at an unaligned address", "broadcast": "broadcast (stride 0)"}
_DISTINCT_VALUES = 6
_FEW = 4


class Explainer:
    def __init__(self, failure: Failure, passes: Callable[[Example], Example | None]) -> None:
        """`passes` runs an example, and returns it as it was run if it passed."""
        self.example, self.passes = without_like_call(failure.example), passes
        self.operands = operands_of(self.example)
        self.telling = most_telling(self.operands, self.example)
        self.floats = [
            operand
            for operand in self.operands
            if not operand.is_upstream and is_float(operand.array(self.example).dtype)
            if operand.role(self.example).order not in STRUCTURED
        ]
        self.nudge = max(2.0**-9, 4 * Precision.coarsest(self.example.arrays).epsilon)

    def triggers(self) -> list[Trigger]:
        sizes = list(self._sizes())  # first, as `passes` may run out of budget
        found = [*self._layouts(), *self._nonfinite(), *self._repeated_indices(), *self._empty_segments()]
        found += self._first_passing("value", special_integers(self.example))
        is_special = found and found[-1].kind == "value"
        if self.example.size < LARGE and not is_special:
            exact = list(self._exact_values())
            found += exact or self._ties()
            explained = exact or any(trigger.kind == "nonfinite" for trigger in found)
            found += [] if explained else self._magnitudes(signs=not found)
            found += [] if found else self._upstream()
        # A tie or a layout cannot exist along an axis of one element, so that size says nothing more.
        return [trigger for trigger, size in sizes if not (found and size == 2)] + found

    def _first_passing(self, kind: str, attempts: Iterable[tuple[Example | None, str]]) -> list[Trigger]:
        for candidate, sentence in attempts:
            if candidate is not None and (neighbour := self.passes(candidate)):
                return [Trigger(kind, sentence, neighbour)]
        return []

    def _all_passing(self, candidates: Iterable[Example | None]) -> list[Example]:
        """Nothing, unless every one passes."""
        neighbours = []
        for candidate in filter(None, candidates):
            if (neighbour := self.passes(candidate)) is None:
                return []
            neighbours.append(neighbour)
        return neighbours

    def _name(self, operand: Operand) -> str:
        return operand.role(self.example).name

    def _values(self, operand: Operand) -> np.ndarray:
        return operand.array(self.example).astype(np.float64)

    def _edited(self, edits: dict[Operand, np.ndarray]) -> Example | None:
        """A neighbour may leave a range that was only guessed, and a broadcast layout."""
        example = self.example
        roles = tuple(replace(role, low=-np.inf, high=np.inf) if role.guessed else role for role in example.roles)
        result, changed = example.changed(domain=replace(example.domain, roles=roles)), False
        for operand, values in edits.items():
            if edited := operand.with_values(result, values):
                result, changed = edited, True
        return result.changed(domain=example.domain) if changed else None

    # One method for each kind

    def _sizes(self) -> Iterator[tuple[Trigger, int]]:
        for name in free_sizes(self.example)[:ONE_BY_ONE]:
            size, allowed = self.example.domain.sizes[name], allowed_sizes(self.example, name)
            at = bisect_left(allowed, size)
            others = [other for other in (*allowed[max(at - 1, 0) : at], *allowed[at + 1 : at + 2]) if other]
            if others and others[0] < size:
                others = others[:1]
            attempts = (
                (neighbour, f"{name} is {size}; {other} passes")
                for other in others
                for neighbour in self._at_size(name, size, other)
            )
            yield from ((trigger, size) for trigger in self._first_passing("size", attempts))

    def _at_size(self, name: str, size: int, other: int) -> list[Example]:
        """Cut at either end. The one that keeps more values is first, as a pass on all zeros shows little."""
        picks = [cycled(size, other)]
        if other < size and self.example.size < LARGE:
            picks.append(np.arange(size - other, size))
        neighbours = filter(None, (resized(self.example, {name: each}) for each in picks))
        return sorted(neighbours, key=lambda each: -sum(map(np.count_nonzero, each.arrays)))

    def _layouts(self) -> Iterator[Trigger]:
        odd = [operand for operand in self.telling if layout_name(operand.array(self.example)) != "C"]
        for operand in odd:
            array, role = operand.array(self.example), operand.role(self.example)
            words = _LAYOUT_WORDS.get(layout_name(array), layout_name(array))
            if layout_name(plain := role.plain(array.copy())) != layout_name(array):
                yield from self._first_passing(
                    "layout",
                    [(operand.replaced(self.example, plain), f"{role.name} is {words}; a contiguous copy passes")],
                )

    def _nonfinite(self) -> Iterator[Trigger]:
        for operand in self.floats:
            values, role = self._values(operand), operand.role(self.example)
            if len(special := np.unique(values[~np.isfinite(values)])):
                sentence = f"{role.name} holds {' and '.join(map(str, special))}; finite values pass"
                finite = np.where(np.isfinite(values), values, np.clip(1, role.low, role.high))
                yield from self._first_passing("nonfinite", [(self._edited({operand: finite}), sentence)])

    def _repeated_indices(self) -> Iterator[Trigger]:
        for operand in self.operands:
            array, role = operand.array(self.example), operand.role(self.example)
            if role.below and np.unique(array).size < array.size:
                size = self.example.domain.sizes[role.below]
                roomy = (
                    resized(self.example, {role.below: cycled(size, array.size)}) if size < array.size else self.example
                )
                if roomy and (roomy is self.example or not self.passes(roomy)):
                    distinct = operand.replaced(
                        roomy, role.plain(np.arange(array.size, dtype=array.dtype).reshape(array.shape))
                    )
                    distinct.make_upstream = roomy.make_upstream
                    yield from self._first_passing(
                        "ties", [(distinct, f"{role.name} repeats an index; distinct ones pass")]
                    )

    def _empty_segments(self) -> Iterator[Trigger]:
        for operand in self.operands:
            array, role = operand.array(self.example), operand.role(self.example)
            if role.total and (empty := int(np.sum((lengths := lengths_in(array, role.order)) == 0))):
                size = self.example.domain.sizes[role.total]
                holds = "repeats a value" if role.order == CUMULATIVE else "holds a 0"
                if grown := resized(self.example, {role.total: cycled(size, size + empty)}):
                    filled = operand.replaced(grown, role.plain(from_lengths(np.maximum(lengths, 1), role.order)))
                    yield from self._first_passing(
                        "value", [(filled, f"{role.name} {holds}; with no empty segment it passes")]
                    )

    def _exact_values(self) -> Iterator[Trigger]:
        """Equal elements move together, so that a tie is not mistaken for a special value."""
        values = {operand: self._values(operand) for operand in self.floats}
        distinct = np.unique(np.concatenate([np.zeros(0), *(each[np.isfinite(each)] for each in values.values())]))
        for number in distinct if distinct.size <= _DISTINCT_VALUES else ():
            moves = [
                number + sign * step * (abs(number) or 1) for step in (self.nudge, 3 * self.nudge) for sign in (1, -1)
            ]
            count = sum(int(np.sum(each == number)) for each in values.values())
            if count > _FEW and number != 0:
                continue  # in a long run of one value it is the rounding that differs
            moves += [number + 1, number - 1] if count > 1 else []  # near neighbours of a tie pass as a jump
            near = [
                self._edited({operand: np.where(each == number, move, each) for operand, each in values.items()})
                for move in moves
            ]
            if neighbours := self._all_passing(near):
                operand = next(operand for operand, each in values.items() if np.any(each == number))
                where = self._name(operand) + format_index(
                    unravel(np.argmax(values[operand] == number), values[operand].shape)
                )
                moved = next(move for move, example in zip(moves, near, strict=True) if example)
                sentence = f"{where} is exactly {format_number(float(number))}; {moved:.4g} passes"
                yield Trigger("value", sentence, neighbours[0])

    def _ties(self) -> list[Trigger]:
        values = {operand: self._values(operand) for operand in self.floats}
        flat = np.concatenate([np.zeros(0), *(each.reshape(-1) for each in values.values())])
        order = np.argsort(flat, kind="stable")
        rank = np.empty(flat.size)
        rank[order] = np.arange(flat.size) - np.searchsorted(flat[order], flat[order])
        rank[~np.isfinite(flat)] = 0
        if not rank.any():
            return []
        ends = np.cumsum([each.size for each in values.values()])
        second = int(np.argmax(rank > 0))
        names = []
        for entry in (int(np.argmax(flat == flat[second])), second):
            which = int(np.searchsorted(ends, entry, side="right"))
            shape = values[self.floats[which]].shape
            names.append(
                self._name(self.floats[which])
                + format_index(unravel(entry - ends[which] + np.prod(shape, dtype=int), shape))
            )

        def moved_apart(sign: int) -> Example | None:
            moves = np.where(rank > 0, sign * rank * self.nudge * np.where(flat == 0, 1, abs(flat)), 0)
            apart = zip(values, np.split(flat + moves, ends[:-1]), strict=True)
            return self._edited({operand: each.reshape(values[operand].shape) for operand, each in apart})

        neighbours = self._all_passing(map(moved_apart, (1, -1)))
        return [
            Trigger("ties", f"{names[0]} and {names[1]} tie; moved apart they pass", each) for each in neighbours[:1]
        ]

    def _magnitudes(self, signs: bool) -> list[Trigger]:
        numbers = [
            operand
            for operand in self.operands
            if not operand.is_upstream
            and operand.array(self.example).dtype.kind not in "bS"
            and (operand in self.floats or not is_inexact(operand.array(self.example).dtype))
        ]
        numbers = [
            operand
            for operand in numbers
            if not operand.role(self.example).below and not operand.role(self.example).total
        ]
        singly = [operand for operand in numbers if operand in self.telling]
        found = [
            trigger
            for operand in singly
            for trigger in self._passing_range(operand, self._rescalings(operand), (0.987,))
        ]
        if not found and sum(magnitude(self._values(operand)) > ORDINARY[1] for operand in numbers) > 1:
            scaled = self._edited(
                {operand: self._values(operand) / max(magnitude(self._values(operand)), 1) for operand in numbers}
            )
            found = self._first_passing("magnitude", [(scaled, "the inputs are large; scaled down to 1 they pass")])
        if not found and signs:
            found = [
                trigger
                for operand in singly
                for trigger in self._passing_range(operand, self._sign_changes(operand), (0.002, 0.3, 2.7))
            ]
        for operand in self.floats if not found and signs else ():
            if operand in self.telling and not (values := self._values(operand)).any():
                found += self._passing_range(
                    operand, [(values + 1, f"{self._name(operand)} is small: 1.0 passes")], (-1, 0.7, 2.7)
                )
        return found

    def _passing_range(
        self, operand: Operand, attempts: Iterable[tuple[np.ndarray, str]], factors: Sequence[float]
    ) -> list[Trigger]:
        """One neighbour may pass by luck, so these multiples of it have to pass as well."""
        for values, sentence in attempts:
            others = [self._edited({operand: values * factor}) for factor in factors] if operand in self.floats else []
            found = self._first_passing("magnitude", [(self._edited({operand: values}), sentence)])
            if found and all(self.passes(other) for other in others if other):
                return found
        return []

    def _rescalings(self, operand: Operand) -> Iterator[tuple[np.ndarray, str]]:
        values, name = self._values(operand), self._name(operand)
        largest = magnitude(values)
        peak = abs(values) == largest
        if largest > ORDINARY[1]:
            words = "very negative" if np.all(values[peak] < 0) else "large"
            if np.unique(abs(values[values != 0])).size == 1 and largest == round(largest):
                nearer = np.where(peak, values - np.sign(values), values)
                yield nearer, f"{name} is {words}: {format_number(float(nearer[peak].flat[0]))} passes"
            for factor in (2, 16, largest) if largest > 16 else (largest,):
                yield values / factor, f"{name} is {words}: divided by {factor:.6g} it passes"
        elif 0 < largest < ORDINARY[0]:
            for factor in (2, 16, 1 / largest) if largest < 1 / 16 else (1 / largest,):
                yield values * factor, f"{name} is small: multiplied by {factor:.6g} it passes"

    def _sign_changes(self, operand: Operand) -> Iterator[tuple[np.ndarray, str]]:
        values, name = self._values(operand), self._name(operand)
        if not values.size or operand.array(self.example).dtype.kind == "u":
            return
        if np.all(values < 0):
            yield -values, f"{name} is negative; made positive it passes"
        elif np.all(values > 0):
            yield -values, f"{name} is positive; made negative it passes"
        elif not values.any():
            yield values - 1, f"{name} is not negative; -1 passes"
            yield values + 1, f"{name} is not positive; 1 passes"

    def _upstream(self) -> list[Trigger]:
        ones = self._edited({operand: np.ones(()) for operand in self.operands if operand.is_upstream})
        return self._first_passing("magnitude", [(ones, "the upstream gradient is not all ones; with ones it passes")])
