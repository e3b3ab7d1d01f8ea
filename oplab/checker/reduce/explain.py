"""Finds the conditions that a failure needs, by undoing one property of the example at a time."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oplab.checker.arrangement import layout_name
from oplab.checker.domain import ORDINARY
from oplab.checker.example import Example
from oplab.checker.failure import Failure, format_index, format_number, unravel
from oplab.checker.judge.oracle import epsilon_of, magnitude
from oplab.checker.judge.rounding import LARGE
from oplab.checker.reduce.parts import Part, parts_of
from oplab.checker.reduce.resizing import allowed_sizes, cycled, free_sizes, resized
from oplab.checker.reduce.shrink import without_decoy
from oplab.types import is_float

_LAYOUT_WORDS = {"F": "in Fortran order", "offset": "at an unaligned address", "broadcast": "broadcast (stride 0)"}
_DISTINCT_VALUES = 6
_FEW = 4


@dataclass(frozen=True, eq=False, repr=False)
class Trigger:
    """A condition that the failure needs. `neighbour` is the example with it undone, which was run and passed."""

    kind: str
    """`size`, `magnitude`, `value`, `ties`, `nonfinite` or `layout`."""
    sentence: str
    neighbour: Example

    def __str__(self) -> str:
        return self.sentence

    def __repr__(self) -> str:
        return f"Trigger({self.kind!r}, {self.sentence!r})"


class Explainer:
    def __init__(self, failure: Failure, passes: Callable[[Example], Example | None]) -> None:
        """`passes` runs an example, and returns it as it was run if it passed."""
        self.example, self.passes = without_decoy(failure.example), passes
        self.parts = parts_of(self.example)
        self.floats = [part for part in self.parts if not part.is_upstream and is_float(part.array(self.example).dtype)]
        self.nudge = max(2.0**-9, 4 * epsilon_of(self.example.arrays))

    def triggers(self) -> list[Trigger]:
        found = [*self._layouts(), *self._nonfinite(), *self._repeated_indices(), *self._empty_segments()]
        if self.example.size < LARGE:
            exact = list(self._exact_values())
            found += exact or self._ties()
            explained = exact or any(trigger.kind == "nonfinite" for trigger in found)
            found += [] if explained else self._magnitudes(signs=not found)
            found += [] if found else self._upstream()
        sizes = list(self._sizes())
        # A tie or a layout cannot exist along an axis of one element, so that size says nothing more.
        return [trigger for trigger, size in sizes if not (found and size == 2)] + found

    def _first_passing(self, kind: str, attempts: Iterable[tuple[Example | None, str]]) -> list[Trigger]:
        for candidate, sentence in attempts:
            if candidate is not None and (neighbour := self.passes(candidate)):
                return [Trigger(kind, sentence, neighbour)]
        return []

    def _name(self, part: Part) -> str:
        return part.role(self.example).name

    def _values(self, part: Part) -> np.ndarray:
        return part.array(self.example).astype(np.float64)

    def _edited(self, edits: dict[Part, np.ndarray]) -> Example | None:
        """A neighbour may leave a range that was only guessed, and a broadcast layout."""
        example = self.example
        roles = tuple(replace(role, low=-np.inf, high=np.inf) if role.guessed else role for role in example.roles)
        result, changed = example.changed(domain=replace(example.domain, roles=roles)), False
        for part, values in edits.items():
            if edited := part.with_values(result, values):
                result, changed = edited, True
        return result.changed(domain=example.domain) if changed else None

    # One method for each kind

    def _sizes(self) -> Iterator[tuple[Trigger, int]]:
        for name in free_sizes(self.example):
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
        odd = [part for part in self.parts if layout_name(part.array(self.example)) != "C"]
        for part in odd:
            array, role = part.array(self.example), part.role(self.example)
            words = _LAYOUT_WORDS.get(layout_name(array), layout_name(array))
            if layout_name(plain := role.plain(array.copy())) != layout_name(array):
                yield from self._first_passing(
                    "layout",
                    [(part.replaced(self.example, plain), f"{role.name} is {words}; a contiguous copy passes")],
                )

    def _nonfinite(self) -> Iterator[Trigger]:
        for part in self.floats:
            values, role = self._values(part), part.role(self.example)
            if len(special := np.unique(values[~np.isfinite(values)])):
                sentence = f"{role.name} holds {' and '.join(map(str, special))}; finite values pass"
                finite = np.where(np.isfinite(values), values, np.clip(1, role.low, role.high))
                yield from self._first_passing("nonfinite", [(self._edited({part: finite}), sentence)])

    def _repeated_indices(self) -> Iterator[Trigger]:
        for part in self.parts:
            array, role = part.array(self.example), part.role(self.example)
            if role.below and np.unique(array).size < array.size:
                size = self.example.domain.sizes[role.below]
                roomy = (
                    resized(self.example, {role.below: cycled(size, array.size)}) if size < array.size else self.example
                )
                if roomy and (roomy is self.example or not self.passes(roomy)):
                    distinct = part.replaced(
                        roomy, role.plain(np.arange(array.size, dtype=array.dtype).reshape(array.shape))
                    )
                    distinct.make_upstream = roomy.make_upstream
                    yield from self._first_passing(
                        "ties", [(distinct, f"{role.name} repeats an index; distinct ones pass")]
                    )

    def _empty_segments(self) -> Iterator[Trigger]:
        for part in self.parts:
            array, role = part.array(self.example), part.role(self.example)
            if role.total and (empty := int(np.sum(array == 0))):
                size = self.example.domain.sizes[role.total]
                if grown := resized(self.example, {role.total: cycled(size, size + empty)}):
                    filled = part.replaced(grown, role.plain(np.maximum(array, 1).astype(array.dtype)))
                    yield from self._first_passing(
                        "value", [(filled, f"{role.name} holds a 0; with no empty segment it passes")]
                    )

    def _exact_values(self) -> Iterator[Trigger]:
        """Equal elements move together, so that a tie is not mistaken for a special value."""
        values = {part: self._values(part) for part in self.floats}
        distinct = np.unique(np.concatenate([np.zeros(0), *(each[np.isfinite(each)] for each in values.values())]))
        for number in distinct if distinct.size <= _DISTINCT_VALUES else ():
            moves = [
                number + sign * step * (abs(number) or 1) for step in (self.nudge, 3 * self.nudge) for sign in (1, -1)
            ]
            count = sum(int(np.sum(each == number)) for each in values.values())
            if count > _FEW and number != 0:
                continue  # in a long run of one value it is the rounding that differs
            moves += [number + 1, number - 1] if count > 1 else []  # near neighbours of a tie are excused as a jump
            near = [
                self._edited({part: np.where(each == number, move, each) for part, each in values.items()})
                for move in moves
            ]
            neighbours = [self.passes(example) for example in near if example]
            if neighbours and all(neighbours):
                part = next(part for part, each in values.items() if np.any(each == number))
                where = self._name(part) + format_index(unravel(np.argmax(values[part] == number), values[part].shape))
                moved = next(move for move, example in zip(moves, near, strict=True) if example)
                sentence = f"{where} is exactly {format_number(float(number))}; {moved:.4g} passes"
                yield Trigger("value", sentence, neighbours[0])  # type: ignore[arg-type]

    def _ties(self) -> list[Trigger]:
        values = {part: self._values(part) for part in self.floats}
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
        neighbours = []
        for sign in (1, -1):
            apart = np.split(
                flat + np.where(rank > 0, sign * rank * self.nudge * np.where(flat == 0, 1, abs(flat)), 0), ends[:-1]
            )
            if example := self._edited(
                {part: each.reshape(values[part].shape) for part, each in zip(values, apart, strict=True)}
            ):
                neighbours.append(self.passes(example))
        if not neighbours or not all(neighbours):
            return []
        return [Trigger("ties", f"{names[0]} and {names[1]} tie; moved apart they pass", neighbours[0])]  # type: ignore[arg-type]

    def _magnitudes(self, signs: bool) -> list[Trigger]:
        numbers = [
            part for part in self.parts if not part.is_upstream and part.array(self.example).dtype.kind not in "bS"
        ]
        numbers = [part for part in numbers if not part.role(self.example).below and not part.role(self.example).total]
        found = [trigger for part in numbers for trigger in self._passing_range(part, self._rescalings(part), (0.987,))]
        if not found and sum(magnitude(self._values(part)) > ORDINARY[1] for part in numbers) > 1:
            scaled = self._edited(
                {part: self._values(part) / max(magnitude(self._values(part)), 1) for part in numbers}
            )
            found = self._first_passing("magnitude", [(scaled, "the inputs are large; scaled down to 1 they pass")])
        if not found and signs:
            found = [
                trigger
                for part in numbers
                for trigger in self._passing_range(part, self._sign_changes(part), (0.002, 0.3, 2.7))
            ]
        for part in self.floats if not found and signs else ():
            if not (values := self._values(part)).any():
                found += self._passing_range(
                    part, [(values + 1, f"{self._name(part)} is small: 1.0 passes")], (-1, 0.7, 2.7)
                )
        return found

    def _passing_range(
        self, part: Part, attempts: Iterable[tuple[np.ndarray, str]], factors: Sequence[float]
    ) -> list[Trigger]:
        """One neighbour may pass by luck, so these multiples of it have to pass as well."""
        for values, sentence in attempts:
            others = [self._edited({part: values * factor}) for factor in factors] if part in self.floats else []
            found = self._first_passing("magnitude", [(self._edited({part: values}), sentence)])
            if found and all(self.passes(other) for other in others if other):
                return found
        return []

    def _rescalings(self, part: Part) -> Iterator[tuple[np.ndarray, str]]:
        values, name = self._values(part), self._name(part)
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

    def _sign_changes(self, part: Part) -> Iterator[tuple[np.ndarray, str]]:
        values, name = self._values(part), self._name(part)
        if not values.size or part.array(self.example).dtype.kind == "u":
            return
        if np.all(values < 0):
            yield -values, f"{name} is negative; made positive it passes"
        elif np.all(values > 0):
            yield -values, f"{name} is positive; made negative it passes"
        elif not values.any():
            yield values - 1, f"{name} is not negative; -1 passes"
            yield values + 1, f"{name} is not positive; 1 passes"

    def _upstream(self) -> list[Trigger]:
        ones = self._edited({part: np.ones(()) for part in self.parts if part.is_upstream})
        return self._first_passing("magnitude", [(ones, "the upstream gradient is not all ones; with ones it passes")])
