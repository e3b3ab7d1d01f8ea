"""The arguments of `check`, gathered and tested once."""

from __future__ import annotations

from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from numbers import Integral, Real
from typing import Any

from oplab.checker.backends.lookup import is_triton_kernel
from oplab.checker.model import settings
from oplab.checker.model.case import VARIATIONS, Case, Effort
from oplab.checker.model.precision import DECLARED
from oplab.errors import DefinitionError
from oplab.operators import Operator

Bound = float | Mapping[str, float] | None
SIMULATED_EXAMPLES = {"cuda-sim": 60, "interpreter": 100}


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
    low: Bound = None
    high: Bound = None
    empty: bool = True
    layouts: str | Sequence[str] | None = None
    rank: int | range | None = None
    vary: str | Sequence[str] | None = None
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
            value = getattr(self, name)
            if not (callable(value) or (is_triton_kernel(value) if name == "target" else value is None)):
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
        if self.order not in (0, 1, 2):
            raise DefinitionError(
                f"check: order must be 1, or 2 for second derivatives too, or 0 for no gradient; got {self.order!r}"
            )
        if self.order == 0 and (self.backward or self.reference_backward):
            raise DefinitionError("check: order=0 judges no gradient, so a backward would go unused; leave one out")
        words = [self.vary] if isinstance(self.vary, str) else self.vary or ()
        if not isinstance(words, Collection) or not all(each in VARIATIONS for each in words):
            raise DefinitionError(f"check: vary must be some of {VARIATIONS}, or () for none; got {self.vary!r}")
        if self.isolate is False and self.timeout is not None:
            raise DefinitionError(
                f"check: timeout={self.timeout!r} stops a worker process, and isolate=False uses none; leave one out"
            )

    @property
    def varies(self) -> tuple[str, ...]:
        words = VARIATIONS if self.vary is None else [self.vary] if isinstance(self.vary, str) else self.vary
        return tuple(each for each in VARIATIONS if each in words)

    def bounds_of(self, name: str) -> tuple[float | None, float | None]:
        """`low=` and `high=` for one argument, or for an array in it."""
        low, high = (
            each.get(name, each.get(name.partition("[")[0])) if isinstance(each, Mapping) else each
            for each in (self.low, self.high)
        )
        return low, high

    def require_bounded(self, names: Sequence[str]) -> None:
        for keyword, bound in (("low", self.low), ("high", self.high)):
            if isinstance(bound, Mapping) and (unknown := [each for each in bound if each not in names]):
                raise DefinitionError(f"check: {keyword}= names {unknown[0]!r}; the arguments are: {', '.join(names)}")

    def effort(self, case: Case, seed: int) -> Effort:
        current = settings.current()
        usual = current.chosen_profile().examples
        examples = self.examples or min(usual, SIMULATED_EXAMPLES.get(case.device or "", usual))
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
