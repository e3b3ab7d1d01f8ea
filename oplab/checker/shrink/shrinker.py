"""The array-level shrinker: cuts named axes, then simplifies layouts and values, while the same failure persists."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.generate.resizing import Selections, allowed_sizes, free_sizes, resized
from oplab.checker.judge.claim import Focus
from oplab.checker.model.constants import LARGE
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Failure, format_index, format_number, unravel
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.structure import MASKS, STRUCTURED, as_mask, conformed
from oplab.checker.shrink.groups import ONE_BY_ONE, in_groups, most_telling
from oplab.checker.shrink.operands import Operand, operands_of
from oplab.types import is_inexact

Attempt = Callable[[Example, Focus | None], Failure | None]
Edit = Callable[[Operand, Example], Example | None]

_CUT_SIZES = (0, 1, 2, 3, 4, *(2**power + extra for power in range(2, 31) for extra in (1, 2**power)))
_CONVINCING = 8
"""A simpler value is not worth an error that only just exceeds the tolerance."""
_BY_ELEMENT = 36
_ROUNDS = 5


def focus_of(failure: Failure) -> Focus | None:
    if failure.position is None or failure.index is None or failure.got is None or failure.expected is None:
        return None
    return Focus(
        failure.position, failure.index, float(failure.got[failure.index]), float(failure.expected[failure.index])
    )


def without_like_call(example: Example) -> Example:
    """An earlier call of the same shapes need not be carried along: every trial makes one."""
    earlier = example.earlier
    same = earlier is not None and [a.shape for a in earlier.arrays] == [a.shape for a in example.arrays]
    return example.changed(earlier=None) if same else example


class Shrinker:
    def __init__(self, steps: list[Failure], attempt: Attempt) -> None:
        """Accepted steps are appended to `steps` as they are found, so an interruption loses none."""
        self.steps, self.attempt = steps, attempt

    @property
    def example(self) -> Example:
        return without_like_call(self.steps[-1].example)

    def run(self) -> None:
        for _ in range(_ROUNDS):
            before = len(self.steps)
            self._cut()
            self._simplify_in_groups()
            for operand in most_telling(operands_of(self.example), self.example):
                self._simplify_layout(operand)
                self._simplify_values(operand)
            if len(self.steps) == before or self.example.size >= LARGE:
                return

    def _accept(self, candidate: Example | None, change: str, focus: Focus | None, severity: float = 0) -> bool:
        failure = candidate and self.attempt(candidate, focus)
        if (
            not failure
            or not failure.is_like(self.steps[-1])
            or failure.severity < min(severity, self.steps[-1].severity)
        ):
            return False
        if failure.position is not None and failure.example.size >= LARGE:
            # Each such step would hold three more arrays of its size, and they differ only in length.
            self.steps[-1] = replace(self.steps[-1], got=None, expected=None, wrong=None)
        self.steps.append(replace(failure, change=change))
        return True

    # Sizes

    def _cut(self) -> None:
        self._cut_together(free_sizes(self.example))
        for size in range(3) if len(free_sizes(self.example)) > ONE_BY_ONE else ():
            in_groups(self._longer(free_sizes(self.example), size), partial(self._cut_all, size=size))
        for name in free_sizes(self.example)[:ONE_BY_ONE]:
            self._cut_one(name)
        sizes = self.example.domain.sizes
        for size in sorted({size for size in sizes.values() if size > 1}, reverse=True):
            self._cut_together([name for name in free_sizes(self.example) if self.example.domain.sizes[name] == size])

    def _cut_together(self, names: list[str]) -> None:
        """Some faults need equal sizes, and most need neither axis long."""
        for size in (1, 2, 3, 4) if len(names) > 1 else ():
            if len(longer := self._longer(names, size)) > 1 and self._cut_all(longer, size):
                return

    def _longer(self, names: list[str], size: int) -> list[str]:
        return [name for name in names if self._size(name) > size and size in allowed_sizes(self.example, name)]

    def _cut_all(self, names: Sequence[str], size: int) -> bool:
        return any(self._select({name: self._window(name, size, end) for name in names}) for end in (True, False))

    def _cut_one(self, name: str) -> None:
        passing = -1
        for size in self._snapped(name, (*_CUT_SIZES, self._wrong_position(name) + 1)):
            if self._cut_to(name, size):
                break
            passing = size
        while between := self._snapped(name, [(passing + self._size(name) + 1) // 2], above=passing):
            if not self._cut_to(name, between[0]):
                passing = between[0]
        self._remove_runs(name)

    def _size(self, name: str) -> int:
        return self.example.domain.sizes[name]

    def _snapped(self, name: str, sizes: Iterator[int] | list[int] | tuple[int, ...], above: int = -1) -> list[int]:
        """The allowed sizes nearest to these, and under the present one."""
        allowed = allowed_sizes(self.example, name)
        snapped = {allowed[min(bisect_left(allowed, size), len(allowed) - 1)] for size in sizes}
        return sorted(size for size in snapped if above < size < self._size(name))

    def _cut_to(self, name: str, size: int) -> bool:
        windows = [self._window(name, size, True), self._window(name, size, False)]
        if size <= 4:
            windows.append(np.arange(self._size(name) - size, self._size(name)))
        distinct = {int(kept[0]) if size else 0: kept for kept in windows}
        return any(self._select({name: kept}) for kept in distinct.values())

    def _window(self, name: str, size: int, ends_at_wrong_position: bool) -> np.ndarray:
        start = max(self._wrong_position(name) + 1 - size, 0) if ends_at_wrong_position else 0
        return np.arange(start, start + size)

    def _wrong_position(self, name: str) -> int:
        """Where along this axis the wrong element is, as far as one can tell."""
        failure = self.steps[-1]
        if failure.index is None or failure.got is None:
            return 0
        if failure.position is not None:
            return dict(zip(self.example.roles[failure.position].axes, failure.index, strict=True)).get(name, 0)
        alike = [
            role.axes
            for role, array in zip(self.example.roles, self.example.arrays, strict=True)
            if array.shape == failure.got.shape
        ]
        if alike and name in alike[0]:
            return failure.index[alike[0].index(name)]
        return dict(zip(failure.got.shape, failure.index, strict=True)).get(self._size(name), 0)

    def _remove_runs(self, name: str) -> None:
        """For a failure that needs a few elements far apart."""
        run, misses = self._size(name) // 2, 0
        while run and misses < 12 and self.example.size < LARGE:
            start = 0
            while start < self._size(name) and misses < 12:
                kept = np.delete(np.arange(self._size(name)), slice(start, start + run))
                if len(kept) in allowed_sizes(self.example, name) and self._select({name: kept}):
                    misses = 0
                else:
                    start, misses = start + run, misses + 1
            run = min(run, self._size(name)) // 2

    def _select(self, selections: Selections) -> bool:
        candidate, focus = resized(self.example, selections), focus_of(self.steps[-1])
        if candidate is None:
            return False
        if focus:
            focus = _followed(focus, self.example, candidate, selections)
            if focus is None and candidate.size >= LARGE // 16:
                return False  # searching a large example afresh costs more than it is likely to bring
        change = ", ".join(f"{name}: {self._size(name)} → {len(kept)}" for name, kept in selections.items())
        return self._accept(candidate, change, focus)

    # Layouts and values

    def _simplify_in_groups(self) -> None:
        if len(operands := operands_of(self.example)) <= ONE_BY_ONE:
            return

        def contiguous(operand: Operand, example: Example) -> Example | None:
            plain = operand.role(example).plain((array := operand.array(example)).copy())
            return None if layout_name(plain) == layout_name(array) else operand.replaced(example, plain)

        self._change_in_groups(operands, contiguous, "made contiguous")
        floats = [each for each in operands if is_inexact(each.array(self.example).dtype)]
        for simpler, change in ((np.zeros_like, "all zeros"), (np.ones_like, "all ones"), (np.rint, "rounded")):
            rest = [each for each in floats if not (each.is_upstream and simpler is np.zeros_like)]
            rest = [each for each in rest if each.array(self.example).any()]
            self._change_in_groups(rest, partial(_with_simpler, simpler), change)

    def _change_in_groups(self, operands: list[Operand], edit: Edit, change: str) -> None:
        def attempt(group: Sequence[Operand]) -> bool:
            candidate, names = self.example, [each.role(self.example).name for each in group]
            for operand in group:
                candidate = edit(operand, candidate) or candidate
            who = ", ".join(names) if len(names) <= 3 else f"{len(names)} arrays from {names[0]} to {names[-1]}"
            return self._accept(candidate, f"{who}: {change}", focus_of(self.steps[-1]), _CONVINCING)

        in_groups([each for each in operands if edit(each, self.example)], attempt)

    def _simplify_layout(self, operand: Operand) -> None:
        array, role = operand.array(self.example), operand.role(self.example)
        plain = role.plain(array.copy())
        if layout_name(array) != layout_name(plain):
            self._accept(
                operand.replaced(self.example, plain), f"{role.name}: made contiguous", focus_of(self.steps[-1])
            )

    def _set(self, operand: Operand, values: np.ndarray | float, change: str) -> bool:
        candidate = operand.with_values(self.example, np.asarray(values))
        return self._accept(
            candidate, f"{operand.role(self.example).name}{change}", focus_of(self.steps[-1]), _CONVINCING
        )

    def _simplify_values(self, operand: Operand) -> None:
        array, role = operand.array(self.example), operand.role(self.example)
        if not array.size or role.total or (role.guessed and not role.below and array.dtype.kind in "iu"):
            return
        if role.order in STRUCTURED:
            plainest = as_mask(np.ones(array.shape, bool), array.dtype) if role.order in MASKS else np.ones_like(array)
            self._set(operand, conformed(plainest, role.order), ": all alike")
        elif role.order == "distinct":
            self._set(operand, np.arange(array.size).reshape(array.shape), ": counting up")
        elif array.dtype.kind == "c":
            self._simplify_complex(operand)
        elif role.below or array.dtype.kind in "bS":
            self._set(operand, np.zeros((), array.dtype), ": all empty" if array.dtype.kind == "S" else ": all zeros")
        else:
            self._simplify_whole(operand)
            if array.size <= _BY_ELEMENT:
                self._simplify_elements(operand)

    def _simplify_complex(self, operand: Operand) -> None:
        values = operand.array(self.example)
        candidates = [(1, ": all ones"), (1j, ": all 1j"), (np.round(values) + 0, ": rounded to whole numbers")]
        for simpler, change in candidates if operand.is_upstream else [(0, ": all zeros"), *candidates]:
            if np.all(values == simpler) or self._set(operand, np.asarray(simpler), change):
                return

    def _values(self, operand: Operand) -> np.ndarray:
        array = operand.array(self.example)
        return array.astype(np.float64) if is_inexact(array.dtype) else array.copy()

    def _simplify_whole(self, operand: Operand) -> None:
        values = operand.array(self.example)
        # An upstream gradient of zeros hides which term is wrong.
        if (not operand.is_upstream and self._set(operand, 0, ": all zeros")) or np.all((values == 0) | (values == 1)):
            return
        if self._set(operand, 1, ": all ones") or values.size >= LARGE:
            return
        values = self._values(operand)
        if self._set(operand, np.sign(values) + 0, ": reduced to signs"):
            return
        if is_inexact(values.dtype):
            any(
                self._set(operand, rounded, change)
                or np.array_equal(rounded.astype(operand.array(self.example).dtype), operand.array(self.example))
                for rounded, change in _roundings(values)
            )
        self._set(operand, abs(self._values(operand)), ": made positive")
        for factor in (256, 16, 4, 2):
            while (
                abs(values := self._values(operand))[np.isfinite(values)].max(initial=0) >= 2 * factor
                and values.size > 1
            ):
                if not self._set(operand, np.trunc(values / factor) + 0, f": divided by {factor}"):
                    break

    def _simplify_elements(self, operand: Operand) -> None:
        shape = operand.array(self.example).shape
        for flat in range(operand.array(self.example).size):
            index = unravel(flat, shape)
            values = self._values(operand)
            if (tied := np.asarray(values == values[index])).sum() > 1 and not tied.flat[:flat].any():
                self._simplify_number(operand, tied, f": every {format_number(operand.array(self.example)[index])}")
            alone = np.zeros(shape, bool)
            alone[index] = True
            self._simplify_number(operand, alone, format_index(index))

    def _simplify_number(self, operand: Operand, cells: np.ndarray, label: str) -> None:
        def put(number: float) -> bool:
            values = self._values(operand)
            values[cells] = number
            return self._set(
                operand, values, f"{label} → {format_number(operand.array(self.example).dtype.type(number))}"
            )

        def current() -> float:
            return float(self._values(operand)[cells].flat[0])

        unsigned = operand.array(self.example).dtype.kind == "u"
        for number in (1, -1) if operand.is_upstream and cells.all() else (0, 1) if unsigned else (0, 1, -1):
            if current() == number or put(number):
                return
        dtype = operand.array(self.example).dtype
        if not np.isfinite(current()) or (abs(current()) > 2**53 and not is_inexact(dtype)):
            return
        if current() < 0 and (is_inexact(dtype) or -current() <= np.iinfo(dtype).max):
            put(-current())
        if current() != round(current()) and not any(
            put(float(rounded)) for rounded, _ in _roundings(np.array(current()))
        ):
            return
        passing, sign = 1, 1 if current() > 0 else -1
        while abs(current()) - passing > (1 if passing < 1e6 else passing / 4) and current() == round(current()):
            # Geometric at first, since the threshold may be orders of magnitude away.
            size = abs(current())
            middle = round(passing**0.5 * size**0.5 if size > 4 * passing else passing / 2 + size / 2)
            middle = middle if passing < 1e6 else round(float(f"{middle:.2g}"))
            if not put(sign * (float(middle) if is_inexact(dtype) else middle)):
                passing = middle


def _with_simpler(simpler: Callable[..., Any], operand: Operand, example: Example) -> Example | None:
    return operand.with_values(example, simpler(operand.array(example)) + 0)


def _followed(focus: Focus, before: Example, after: Example, selections: Selections) -> Focus | None:
    """Where the wrong entry is after a cut; `None` if it was cut away."""
    index = []
    for name, at, size in zip(
        before.roles[focus.position].axes, focus.index, after.arrays[focus.position].shape, strict=True
    ):
        found = np.flatnonzero(selections[name] == at) if name and name in selections else [at]
        if not len(found) or found[0] >= size:
            return None
        index.append(int(found[0]))
    return replace(focus, index=tuple(index))


def _roundings(values: np.ndarray) -> Iterator[tuple[np.ndarray, str]]:
    yield np.rint(values) + 0, ": rounded to whole numbers"
    exponents = np.floor(np.log10(abs(np.where(np.isfinite(values) & (values != 0), values, 1))))
    for digits in (1, 2, 3, 5):
        scale = 10.0 ** (exponents + 1 - digits)
        yield np.rint(values / scale) * scale, f": rounded to {digits} digit{'s' * (digits > 1)}"
