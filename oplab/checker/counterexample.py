"""The smallest failing example, how it was reached, and why it fails."""

from __future__ import annotations

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from oplab.checker.example import Example
from oplab.checker.failure import Failure
from oplab.checker.present import text
from oplab.checker.reduce.explain import Trigger
from oplab.display import Displayed
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.types import TensorType

if TYPE_CHECKING:
    from oplab.checker.report import Report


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
    _call: tuple[Any, Mapping[str, Any]] | None = None
    """The target and the keywords of the check, in the process that ran it."""

    @property
    def failure(self) -> Failure:
        """What went wrong on the smallest example."""
        return self.steps[-1]

    @property
    def example(self) -> Example:
        return self.failure.example

    @property
    def inputs(self) -> tuple[Any, ...]:
        return self.example.inputs

    @property
    def can_rerun(self) -> bool:
        """Whether the code is at hand. A file holds none, so after `load` you pass it yourself."""
        return self._call is not None

    def rerun(self, target: Any = None, example: Example | None = None, **keywords: Any) -> Report:
        """Checks one example as the original check did: on a repaired `target`, or an edited `example`."""
        from oplab.checker.api import check

        target, keywords = self._recalled("rerun", target, keywords)
        inputs = (
            self
            if example is None
            else Counterexample(self.name, [Failure(example, "", "", "")], _outputs=self._outputs)
        )
        return check(target, inputs, **keywords)

    def debug(self, target: Any = None, **keywords: Any) -> Any:
        """Runs the example with Numba kernels as plain Python, so that `print`, `%debug` and `--pdb` work inside them.

        Returns the output or, if it was the backward that failed, the gradients. Exceptions are not caught.
        """
        from oplab.checker.debugging import debug

        return debug(self, *self._recalled("debug", target, keywords))

    def _recalled(self, method: str, target: Any, keywords: Mapping[str, Any]) -> tuple[Any, dict[str, Any]]:
        original, given = self._call or (None, {})
        if target is None and original is None:
            raise DefinitionError(f"a saved counterexample holds no code; pass it in, as in .{method}({self.name})")
        return original if target is None else target, {**given, **keywords}

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes one file with every step, for `oplab.load`. An earlier file is replaced whole, or not at all."""
        from oplab.checker.present import saving

        saving.save(self, path)

    def __repr__(self) -> str:
        return text.describe_counterexample(self)
