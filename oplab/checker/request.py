"""The arguments of `check`, gathered and tested once."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from numbers import Integral, Real
from types import MappingProxyType
from typing import Any

import numpy as np

from oplab.errors import DefinitionError
from oplab.operators import Operator


class Adapter:
    """A framework's function as a target or a reference: called on NumPy arrays, with the framework's own backward."""

    __name__: str
    extra_inputs: Mapping[str, np.ndarray] = MappingProxyType({})
    """Arrays that follow the user's inputs as further arguments, by name: a module's parameters."""

    compiles_per_shape = False
    """Whether each new shape costs a compilation, so that examples had better share theirs."""

    def as_array(self, value: Any) -> Any:
        """The framework's tensor as a NumPy array; anything else as it is."""
        return value

    def code(self, name_of: Callable[[Any], str]) -> str:
        """An expression that makes this adapter again, given how to name what it wraps."""
        raise NotImplementedError

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        """Raises `NotTried` for arguments that the framework cannot express."""
        raise NotImplementedError

    def backward(self, grad: Any, output: Any, inputs: tuple[Any, ...], **attrs: Any) -> Any:
        raise NotImplementedError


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
    seed: int | None = None
    examples: int | None = None
    seconds: float | None = None
    isolate: bool = False
    timeout: float = 10.0
    executor: Executor | None = None
    blames_a_node: bool = True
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
            ("timeout", Real, 0),
            ("rtol", Real, 0),
            ("atol", Real, 0),
        ):
            if (value := getattr(self, name)) is not None and not (
                isinstance(value, kind) and not value < least and value == value
            ):
                raise DefinitionError(
                    f"check: {name} must be a {'whole ' * (kind is Integral)}number of {least} or more, got {value!r}"
                )

    def keywords(self) -> dict[str, Any]:
        """What another check of the same code needs, when it is given an example in place of `inputs`."""
        names = (
            "reference",
            "backward",
            "reference_backward",
            "like",
            "out",
            "launch",
            "mutates",
            "device",
            "rtol",
            "atol",
            "isolate",
            "timeout",
        )
        return {
            name: value
            for name in names
            if (value := getattr(self, name)) is not getattr(Request, name) and not (name == "mutates" and not value)
        }
