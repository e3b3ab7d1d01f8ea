"""What a function is called, and which arguments it takes."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any

from oplab.operators.kernel import Hook

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def name_of(target: Any) -> str:
    return str(
        getattr(target, "name", None) or getattr(getattr(target, "func", target), "__name__", type(target).__name__)
    )


@dataclass(frozen=True)
class Parameters:
    """A function's positional parameters, other than those that attributes fill."""

    names: tuple[str, ...]
    required: int
    is_open: bool
    """It takes `*args`, or its signature cannot be read."""
    keywords: Collection[str] | None
    """`None` if it takes any."""

    @classmethod
    def of(cls, function: Callable[..., Any], attributes: Collection[str] = ()) -> Parameters:
        try:
            parameters = inspect.signature(function).parameters.values()
        except ValueError:  # many built-in functions
            return cls((), 0, True, None)
        kinds = {parameter.kind for parameter in parameters}
        positional = [p for p in parameters if p.kind in _POSITIONAL and p.name not in attributes]
        return cls(
            tuple(p.name for p in positional),
            sum(p.default is p.empty for p in positional),
            inspect.Parameter.VAR_POSITIONAL in kinds,
            None if inspect.Parameter.VAR_KEYWORD in kinds else {p.name for p in parameters},
        )

    def takes(self, count: int) -> bool:
        return self.required <= count and (self.is_open or count <= len(self.names))

    def argument_names(self, count: int) -> tuple[str, ...]:
        spare = ["x"] if count == 1 else [f"x{position}" for position in range(count)]
        return tuple(self.names[p] if p < len(self.names) else spare[p] for p in range(count))


def hook(function: Callable[..., Any], attributes: Collection[str]) -> Hook:
    keywords = Parameters.of(function).keywords
    return Hook(function, tuple(name for name in attributes if keywords is None or name in keywords))
