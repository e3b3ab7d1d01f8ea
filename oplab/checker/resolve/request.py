"""The arguments of `check`, gathered and tested once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from oplab.checker.model import settings
from oplab.checker.model.case import Case, Effort
from oplab.checker.model.precision import DECLARED
from oplab.errors import DefinitionError
from oplab.operators import Operator

SIMULATED_EXAMPLES = 60


@dataclass(frozen=True)
class Request:
    target: Any
    inputs: Any = None
    reference: Any = None
    backward: Callable[..., Any] | None = None
    reference_backward: Callable[..., Any] | None = None
    like: Operator | None = None
    out: Any = None
    launch: Any = None
    mutates: int | str | Sequence[int | str] = ()
    device: str | None = None
    attrs: Mapping[str, Any] | None = None
    sizes: Mapping[str, Any] | None = None
    dtype: Any = None
    low: float | None = None
    high: float | None = None
    layouts: str | Sequence[str] | None = None
    rank: int | range | None = None
    rtol: float | None = None
    atol: float | None = None
    precision: str | None = None
    order: int = 1
    seed: int | None = None
    examples: int | None = None
    seconds: float | None = None
    isolate: bool | None = None
    timeout: float | None = None
    executor: Executor | None = None
    variables: Mapping[str, Any] = field(default_factory=dict, repr=False)
    """What the caller can see, for the names in replay code."""

    def __post_init__(self) -> None:
        for name in ("target", "reference", "backward", "reference_backward"):
            if not callable(value := getattr(self, name)) and (value is not None or name == "target"):
                raise DefinitionError(
                    f"check: {name} must be a function, got {type(value).__name__}; pass it without calling it"
                )
        if self.like is not None and not isinstance(self.like, Operator):
            raise DefinitionError(f"check: like must be an operator, such as oplab.ops.softmax; got {self.like!r}")
        for name, kind, least in (
            ("seed", Integral, 0),
            ("examples", Integral, 1),
            ("seconds", Real, 0),
            ("timeout", Real, 0.01),
            ("rtol", Real, 0),
            ("atol", Real, 0),
        ):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, kind) and not value < least and value == value
            ):
                raise DefinitionError(
                    f"check: {name} must be a {'whole ' * (kind is Integral)}number of {least} or more, got {value!r}"
                )
        if self.precision is not None and (not isinstance(self.precision, str) or self.precision not in DECLARED):
            raise DefinitionError(
                f"check: precision must be {' or '.join(map(repr, DECLARED))}, got {self.precision!r}"
            )
        if self.precision and (self.rtol is not None or self.atol is not None):
            raise DefinitionError("check: rtol= and atol= take the place of what precision= explains; leave one out")
        if self.order not in (1, 2):
            raise DefinitionError(f"check: order must be 1, or 2 for second derivatives too; got {self.order!r}")
        if self.isolate is False and self.timeout is not None:
            raise DefinitionError(
                f"check: timeout={self.timeout!r} stops a worker process, and isolate=False uses none; leave one out"
            )

    def effort(self, case: Case, seed: int) -> Effort:
        current = settings.current()
        usual = current.chosen_profile().examples
        examples = self.examples or (min(usual, SIMULATED_EXAMPLES) if case.device == "cuda-sim" else usual)
        isolate = current.isolate if self.isolate is None and self.timeout is None else self.isolate
        return Effort(seed, examples, self.seconds, isolate, self.timeout, self.executor)

    def chosen_seed(self) -> int:
        return settings.current().chosen_seed() if self.seed is None else int(self.seed)

    def keywords(self) -> dict[str, Any]:
        """What another check of the same code needs, when it is given an example in place of `inputs`."""
        names = """reference backward reference_backward like out launch mutates device rtol atol precision order
        isolate timeout"""
        return {
            name: value
            for name in names.split()
            if (value := getattr(self, name)) is not getattr(Request, name) and not (name == "mutates" and not value)
        }
