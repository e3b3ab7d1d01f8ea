"""What a check gives back: the verdict and, for a failure, the smallest example and why it fails."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from oplab.checker.model.case import Calling
from oplab.checker.model.example import Example
from oplab.checker.model.failure import EDITED, Failure
from oplab.checker.model.margins import Margin
from oplab.display import Displayed
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.slots import Slot
from oplab.types import TensorType

check, debug, save, describe, arguments = Slot(), Slot(), Slot(), Slot(), Slot()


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


@dataclass(eq=False, repr=False)
class Counterexample(Displayed):
    """Found by `check`, or opened by `load`. Pass it to `check` as `inputs` to run it again."""

    name: str
    steps: list[Failure]
    """The failing examples, from the first found to the smallest."""
    trigger: list[Trigger] = field(default_factory=list)
    """The conditions that the failure needs."""
    pattern: str = ""
    """For a wrong gradient, the pattern of the error, if it has one."""
    notes: list[str] = field(default_factory=list)
    replay: str = ""
    """Code that runs the smallest example again."""
    seed: int | None = None
    node: str | None = None
    """In a graph, the name of the first node at fault."""
    graph: Graph | None = None
    """The graph, cut down to what shows the fault."""
    cause: Counterexample | None = None
    """The smallest inputs on which that cut-down graph fails."""
    _outputs: tuple[TensorType, ...] = ()
    """What a kernel that writes into its outputs was given."""
    _calling: Calling | None = None
    _call: tuple[Any, Mapping[str, Any]] | None = None
    """The target and the keywords of the check, in the process that ran it."""
    _local_names: frozenset[str] = frozenset()
    """Those in `replay` that only the caller of the check could see, and not the notebook or the script."""

    @property
    def failure(self) -> Failure:
        """What went wrong on the smallest example."""
        return self.steps[-1]

    @property
    def example(self) -> Example:
        return self.failure.example

    @property
    def inputs(self) -> tuple[Any, ...]:
        """As the kernel takes them: tensors on their device, if it was checked with no adapter."""
        return self.example.inputs if self._calling is None else arguments.call(self.example, self._calling)

    @property
    def can_rerun(self) -> bool:
        """Whether the code is at hand. A file holds none, so after `load` you pass it yourself."""
        return self._call is not None

    def rerun(self, target: Any = None, example: Example | None = None, **keywords: Any) -> Report:
        """Checks one example as the original check did: on a repaired `target`, or an edited `example`."""
        target, keywords = self._recalled("rerun", target, keywords)
        return check.call(target, self if example is None else self._edited(example), **keywords)

    def _edited(self, example: Example) -> Counterexample:
        return replace(self, steps=[replace(self.failure, example=example, change=EDITED)])

    def debug(self, target: Any = None, **keywords: Any) -> Any:
        """Runs the example with Numba kernels as plain Python, so that `print`, `%debug` and `--pdb` work inside them.

        Returns the output or, if it was the backward that failed, the gradients. It runs in this process, unguarded:
        exceptions are not caught, and a crash is a crash.
        """
        return debug.call(self, *self._recalled("debug", target, keywords))

    def _recalled(self, method: str, target: Any, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        original, given = self._call or (None, {})
        if target is None and original is None:
            raise DefinitionError(f"a saved counterexample holds no code; pass it in, as in .{method}({self.name})")
        return original if target is None else target, {**given, **keywords}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file with every step, for `oplab.load`. An earlier file is replaced whole, or not at all."""
        save.call(self, path)

    def __repr__(self) -> str:
        return describe.call(self)


@dataclass(eq=False, repr=False)
class Report(Displayed):
    """A notebook shows it as a widget, and `print` as text. It is true only if it passed."""

    name: str
    verdict: str
    """`"pass"`, `"fail"` or `"inconclusive"`."""
    summary: str
    seed: int
    examples: int
    """How many examples passed."""
    counterexample: Counterexample | None = None
    resolution: dict[str, float] = field(default_factory=dict)
    """By part: the relative error of the whole result that would have failed on ordinary inputs; inf for zeros."""
    tried: dict[str, str] = field(default_factory=dict)
    """By topic: given arrays, sizes, dtypes, layouts, values, memory guards, and how rounding was measured."""
    skipped: list[str] = field(default_factory=list)
    """What was not tried or not judged."""
    notes: list[str] = field(default_factory=list)
    interrupted: bool = False
    margins: dict[str, list[Margin]] = field(default_factory=dict)
    """For a pass, by part: how near the errors came to failing, on the given arrays or on one ordinary example."""

    @property
    def passed(self) -> bool:
        return self.verdict == "pass"

    def __bool__(self) -> bool:
        return self.passed

    def __repr__(self) -> str:
        return describe.call(self)
