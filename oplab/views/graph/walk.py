"""A run of a graph that goes only as far as it is asked to, and remembers."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from oplab.graph import Graph, Node, Value
from oplab.runtime import Step
from oplab.types import is_float


@dataclass(frozen=True)
class Source:
    """Where a NaN or an infinity comes from."""

    flaw: str
    node: Node
    """The first to write one."""
    given: Value | None
    """The input or constant from which that node got it, if it did not make it."""


class Walk:
    """Each node runs once, when it is first reached, and every value is kept."""

    def __init__(self, graph: Graph, arrays: Sequence[np.ndarray]) -> None:
        self._order = graph.order()
        self._remaining = graph.steps(*[array.copy() for array in arrays])
        self.inputs = {value.name: array for value, array in zip(graph.inputs, arrays, strict=True)}
        self.steps: list[Step] = []
        self.error: BaseException | None = None
        """What the node after the last of `steps` raised."""

    def reach(self, count: int) -> bool:
        """Runs until `count` nodes have run, or one raises."""
        with np.errstate(all="ignore"):  # Overflow is shown on the node, not warned of.
            while len(self.steps) < count and self.error is None:
                try:
                    self.steps.append(_on_host(next(self._remaining)))
                except (Exception, KeyboardInterrupt) as error:
                    self.error = error
        return len(self.steps) >= count

    @property
    def failed(self) -> Node | None:
        return self._order[len(self.steps)] if self.error else None

    def sources(self) -> list[Source]:
        """That of the first NaN, and then that of the first infinity, if it came no later. Either may be missing."""
        nan = []
        for place in range(len(self._order)):
            if self.reach(place + 1) and flaw_of(self.steps[place]) == "NaN":
                nan = [_source(self.steps[place], "NaN")]
                break
        for step in self.steps[: place + 1] if nan else self.steps:
            inf, written = _source(step, "inf"), flaw_of(step)
            if written == "inf" or (written and inf.given):
                return [*nan, inf]
        return nan


def _source(step: Step, word: str) -> Source:
    given = (value for value in step.node.input_values if value.producer is None)
    return Source(word, step.node, next((value for value in given if flaw(step.inputs[value.name]) == word), None))


def _on_host(step: Step) -> Step:
    inputs, outputs = ({name: np.asarray(each) for name, each in side.items()} for side in (step.inputs, step.outputs))
    return replace(step, inputs=inputs, outputs=outputs)


def flaw(array: np.ndarray) -> str:
    """`"NaN"`, `"inf"` or nothing."""
    if not is_float(array.dtype) or np.isfinite(array).all():
        return ""
    return "NaN" if np.isnan(array).any() else "inf"


def flaw_of(step: Step) -> str:
    return worst_flaw(step.outputs.values())


def worst_flaw(arrays: Iterable[np.ndarray]) -> str:
    flaws = set(map(flaw, arrays))
    return "NaN" if "NaN" in flaws else "inf" if "inf" in flaws else ""
