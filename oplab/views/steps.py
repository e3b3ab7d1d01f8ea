"""One step of the shrinking, and the trigger, as tensors and markup. The explorer and the static report share them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from oplab.checker import Counterexample, Example
from oplab.checker.judge.comparison import distance
from oplab.checker.model.example import arrays_in
from oplab.checker.model.failure import Failure, unravel
from oplab.checker.model.report import Trigger
from oplab.types import is_inexact
from oplab.views.markup import Html, badge, heading, join, tag
from oplab.views.tensors import Group, Tensor, tensors_html


def named_arrays(example: Example) -> dict[str, np.ndarray]:
    """The inputs, then the upstream gradients."""
    upstream = example.upstream or ()
    arrays = dict(zip(example.names, example.arrays, strict=True))
    for position, each in enumerate(upstream):
        name = f"upstream[{position}]" if len(upstream) > 1 else "upstream"
        arrays |= {} if each is None else {f"{name} gradient" if name in arrays else name: each}
    return arrays


def input_tensors(example: Example, before: Example | None = None) -> list[Tensor]:
    """With the elements that differ from `before` marked, and the first of them in focus."""
    earlier = named_arrays(before) if before else {}
    tensors = []
    for name, array in named_arrays(example).items():
        other, changed = earlier.get(name), None
        if other is not None and other is not array and (other.shape, other.dtype) == (array.shape, array.dtype):
            changed = np.asarray((array != other) & ~((array != array) & (other != other)))
        focus = unravel(changed.argmax(), array.shape) if changed is not None and changed.any() else None
        tensors.append(Tensor(name, array, changed=changed, focus=focus))
    return tensors


def step_inputs(step: Failure, before: Failure | None = None) -> list[Tensor]:
    """They open where the result is worst, as far as they share its axes."""
    return [_near_the_worst(each, step) for each in input_tensors(step.example, before.example if before else None)]


def _near_the_worst(tensor: Tensor, step: Failure) -> Tensor:
    """Axes are paired by their sizes: in the same place, counted from the front or the back, or else anywhere."""
    if step.got is None or step.index is None or not tensor.array.size:
        return tensor
    shape, own = step.got.shape, tensor.array.shape
    free, focus = set(range(len(shape))), dict[int, int]()
    front, back = [(at, at) for at in range(len(own))], [(at, at + len(shape) - len(own)) for at in range(len(own))]
    aligned = [*back, *front] if len(own) < len(shape) else [*front, *back]
    for axis, other in [*aligned, *itertools.product(range(len(own)), range(len(shape)))]:
        if axis not in focus and other in free and own[axis] == shape[other]:
            focus[axis] = step.index[other]
            free.remove(other)
    if not focus and own != shape:
        return tensor
    return replace(tensor, focus=tuple(focus.get(axis, at) for axis, at in enumerate(tensor.start)))


def result_tensors(step: Failure) -> list[Tensor]:
    got, expected = step.got, step.expected
    if got is None:
        return []
    tensors = [Tensor("got", got, step.wrong, step.index)]
    if expected is None:
        return tensors
    if expected.shape != got.shape:
        return [*tensors, Tensor("expected", expected)]
    is_measured = step.position is not None
    unknown = np.asarray(np.isnan(expected)) if is_measured else None
    with np.errstate(all="ignore"):
        if is_inexact(got.dtype) and step.kind != "dtype" and not is_measured:
            expected = expected.astype(got.dtype, copy=False)
        tensors.append(
            Tensor("expected", expected, None, step.index, unknown=unknown, digits=6 if is_measured else None)
        )
        if is_inexact(got.dtype) or got.dtype.kind in "iu":
            error = np.asarray(distance(got, expected) if is_inexact(got.dtype) else _gap(got, expected))
            error = (
                np.where(np.isnan(got) != np.isnan(expected), np.nan, error) if not np.isfinite(error).all() else error
            )
            tensors.append(Tensor("error", error, step.wrong, step.index, unknown=unknown, digits=3))
    return tensors


def _gap(got: np.ndarray, expected: np.ndarray) -> np.ndarray:
    """Exact for large integers that are close, and free of wrapping for those that are far apart."""
    rough = abs(got.astype(np.float64) - expected.astype(np.float64))
    return np.where(rough < 100, np.maximum(got, expected) - np.minimum(got, expected), rough)


def has_slopes(step: Failure) -> bool:
    """Whether the backward gave a gradient whose values are wrong, so that there is something to plot."""
    return step.position is not None and step.kind in ("value", "nonfinite")


def result_title(step: Failure) -> str:
    if step.got is None or step.wrong is None:
        return step.label or "result"
    return f"{step.label}: {int(np.count_nonzero(step.wrong)):,} of {step.got.size:,} wrong"


def other_arguments(example: Example) -> Html:
    """Attributes, and arguments that are not arrays."""
    plain = [
        (f"argument {at}", each) for at, each in enumerate(example.inputs) if each is not None and not arrays_in(each)
    ]
    return join([tag("span.chip.mono", f"{name} = {value!r}"), " "] for name, value in [*plain, *example.attrs.items()])


def step_groups(step: Failure, before: Failure | None = None) -> list[Group]:
    """What there is to see of one example, under titles."""
    inputs: list[Tensor | Html] = [*step_inputs(step, before)]
    if others := other_arguments(step.example):
        inputs.append(tag("div", others))
    groups: list[Group] = [("inputs", inputs)]
    if step.example.earlier:
        groups.insert(
            0, ("after a call on", [_near_the_worst(each, step) for each in input_tensors(step.example.earlier)])
        )
    if results := result_tensors(step):
        groups.append((result_title(step), results))
    if step.traceback:
        groups.append(("traceback", [tag("pre", step.traceback.rstrip())]))
    return groups


def timeline(steps: Sequence[Failure], current: int, live: bool = False) -> Html:
    """A bar for each step. Its height is the logarithm of the number of elements."""
    sizes = [step.example.size for step in steps]
    tallest = math.log2(max(sizes) + 2)
    bars = [
        tag(
            "span",
            tag("i", style=f"height:{max(math.log2(size + 1) / tallest, 0.05):.0%}"),
            title=f"step {at}: {step.change}; {_elements(size)}",
            aria_current=at == current and "step",
            **({"data_act": "step", "data_step": at} if live else {}),
        )
        for at, (step, size) in enumerate(zip(steps, sizes, strict=True))
    ]
    slider = {"tabindex": 0, "role": "slider", "aria_label": "step", "aria_valuenow": current, "data_arrows": "move"}
    return tag(
        "div.timeline", bars, **({**slider, "aria_valuemax": len(steps) - 1, "data_key": "steps"} if live else {})
    )


def _elements(size: int) -> str:
    return f"{size:,} element{'s' * (size != 1)}"


def step_caption(steps: Sequence[Failure], at: int) -> Html:
    step, last, size = steps[at], len(steps) - 1, steps[at].example.size
    before = steps[at - 1].example.size if at else size
    title = "First found" if not at else f"Step {at} of {last}" + ", the smallest" * (at == last)
    fall = f"{before:,} → " * (before != size) + _elements(size)
    origin = f", down from {steps[0].example.size:,}" * (at == last and before < steps[0].example.size)
    return tag(
        "div.caption",
        tag("b", title),
        at > 0 and [" · ", tag("span.mono", step.change)],
        tag("span.faint", f" · {fall}{origin}"),
    )


def steps_table(steps: Sequence[Failure]) -> Html:
    rows = [(at, step.change, f"{step.example.size:,}") for at, step in enumerate(steps)]
    head = tag("tr", (tag("th", each) for each in ("step", "change", "elements")))
    return tag("table.steps", head, (tag("tr", (tag("td", each) for each in row)) for row in rows))


def triggers_html(found: Counterexample) -> Html:
    if not found.trigger:
        return Html()
    return join(heading("fails when"), (_trigger_html(each, found.failure) for each in found.trigger))


def _where_to_look(failing: Tensor, passing: Tensor, step: Failure) -> tuple[Tensor, Tensor]:
    """At the end of the array, if a size is what matters; else at the worst element, unless only others differ."""
    if failing.array.shape != passing.array.shape:
        first, second = (replace(x, focus=tuple(size - 1 for size in x.array.shape)) for x in (failing, passing))
        return first, second
    worst = _near_the_worst(failing, step).start
    focus = (
        worst if failing.focus is None or (failing.changed is not None and failing.changed[worst]) else failing.focus
    )
    return replace(failing, focus=focus), replace(passing, focus=focus)


def _trigger_html(trigger: Trigger, step: Failure) -> Html:
    """The arrays in which the smallest example and its passing neighbour differ."""
    example = step.example
    failing, passing = input_tensors(example, trigger.neighbour), input_tensors(trigger.neighbour, example)
    pairs = [
        (ours, theirs)
        for ours, theirs in zip(failing, passing, strict=False)
        if ours.focus is not None
        or (ours.array.shape, ours.array.strides) != (theirs.array.shape, theirs.array.strides)
    ] or list(zip(failing, passing, strict=False))
    pairs = [_where_to_look(*pair, step) for pair in pairs]
    sides = [
        tag("div.side", badge(words, tone), tensors_html([pair[side] for pair in pairs]))
        for side, (words, tone) in enumerate((("FAILS", "wrong"), ("PASSES", "right")))
    ]
    return tag("div.trigger", tag("span.chip", trigger.kind), " ", tag("b", trigger.sentence), tag("div.cards", sides))
