"""A kernel as its author wrote it: one that returns its result, or one that writes into its outputs."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any

from oplab.errors import DefinitionError

_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def accepted_attributes(function: Callable[..., Any], attributes: Collection[str]) -> tuple[str, ...]:
    """The attributes that `function` asks for, by name or with `**`."""
    parameters = inspect.signature(function).parameters
    takes_all = any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values())
    return tuple(name for name in attributes if takes_all or name in parameters)


@dataclass(frozen=True)
class Hook:
    """A part of an operator, which is passed only the attributes that it names."""

    function: Callable[..., Any]
    attributes: tuple[str, ...]

    @classmethod
    def of(cls, function: Callable[..., Any], attributes: Collection[str]) -> Hook:
        return cls(function, accepted_attributes(function, attributes))

    def __call__(self, arguments: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        return self.function(*arguments, **{name: attrs[name] for name in self.attributes})

    def bound(self, attrs: Mapping[str, Any]) -> Callable[..., Any]:
        """The function with its attributes filled in, for a caller that will call it many times."""
        keywords = {name: attrs[name] for name in self.attributes}
        return functools.partial(self.function, **keywords) if keywords else self.function


@dataclass(frozen=True)
class Kernel:
    """`function(*inputs, *outputs, **attrs)` if it `writes`; else `function(*inputs, **attrs)`, with a result."""

    hook: Hook
    writes: bool

    @classmethod
    def of(
        cls, function: Callable[..., Any], owner: str, inputs: Collection[str], attributes: Collection[str]
    ) -> Kernel:
        parameters = inspect.signature(function).parameters.values()
        arrays = [p.name for p in parameters if p.kind in _POSITIONAL and p.name not in attributes]
        if len(arrays) < len(inputs) and not any(p.kind is p.VAR_POSITIONAL for p in parameters):
            raise DefinitionError(
                f"{owner}: the kernel takes ({', '.join(arrays)}), but the inputs are ({', '.join(inputs)}); "
                "take every input, then the outputs if it writes into them, then any attributes by name"
            )
        return cls(Hook.of(function, attributes), writes=len(arrays) > len(inputs))

    def __call__(self, inputs: tuple[Any, ...], outputs: Any, attrs: Mapping[str, Any]) -> Any:
        """The result: `outputs`, filled, if the kernel writes. Several outputs are spread, and a list is kept whole."""
        if not self.writes:
            return self.hook(inputs, attrs)
        self.hook(inputs + (outputs if isinstance(outputs, tuple) else (outputs,)), attrs)
        return outputs
