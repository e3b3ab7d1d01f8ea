"""A framework's function as a target or a reference: called on NumPy arrays, with the framework's own backward."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any

import numpy as np

from oplab.checker.backends.protocol import Backend
from oplab.checker.model.example import arrays_in
from oplab.checker.model.failure import NoDerivative
from oplab.checker.model.parameters import Parameters, name_of
from oplab.errors import DefinitionError
from oplab.nesting import leaves, with_leaves
from oplab.types import is_inexact

Selection = int | str | Sequence[int | str]
ANY_ARGUMENTS = inspect.signature(lambda *inputs, **attrs: None)


class Adapter:
    extra_inputs: Mapping[str, np.ndarray] = MappingProxyType({})
    """Arrays that follow the user's inputs as further arguments, by name: a module's parameters."""

    def __init__(self, maker: str, backend: Backend, function: Any, no_grad: Selection) -> None:
        """`maker` is the public function that makes it."""
        if not callable(function) or isinstance(function, Adapter):
            found = repr(function) if isinstance(function, Adapter) else f"a {type(function).__name__}"
            raise DefinitionError(f"{maker} takes a function, got {found}; pass the function itself, uncalled")
        self.maker, self.backend, self.function = maker, backend, function
        self.__name__, self.__signature__ = self._describe(function)
        self.no_grad = (no_grad,) if isinstance(no_grad, int | str) else tuple(no_grad)
        self.parameters = Parameters.of(self)
        names = [*self.parameters.names, *self.extra_inputs]
        for each in self.no_grad:
            is_position = isinstance(each, int) and each >= 0 and (self.parameters.is_open or each < len(names))
            if not is_position and each not in names:
                raise DefinitionError(
                    f"{maker}: no_grad has {each!r}, but {self.__name__} takes ({', '.join(names)}); "
                    "give one of those, or a position"
                )

    # What a kind of callable may change

    def _describe(self, function: Any) -> tuple[str, inspect.Signature]:
        return name_of(function), signature_of(function)

    def outputs(self, *arguments: Any, **attrs: Any) -> list[Any]:
        return outputs_in(self.function(*arguments, **attrs))

    def _own(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The inputs that are arguments of the function."""
        return inputs

    def _options(self) -> dict[str, Any]:
        return {"no_grad": self.no_grad} if self.no_grad else {}

    # Calls

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        """Raises `NotTried` for arguments that the framework cannot express."""
        outputs = self.backend.call(self.outputs, inputs, attrs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def backward(self, grad: Any, output: Any, inputs: tuple[Any, ...], **attrs: Any) -> Any:
        """One gradient or `None` for each input. The forward runs again, for the framework to record it."""
        inputs, known = tuple(inputs), self.parameters.keywords
        attrs = {name: value for name, value in attrs.items() if known is None or name in known}
        if not (wanted := self.wanted(inputs, attrs)):
            raise NoDerivative
        with self.backend.refusals():
            found = self.backend.differentiate(partial(self.outputs, **attrs), inputs, wanted, leaves(grad))
        gradients = dict(zip(wanted, found, strict=True))
        nested = with_leaves(inputs, map(gradients.get, range(len(leaves(inputs)))))
        return tuple(each if arrays_in(argument) else None for each, argument in zip(nested, inputs, strict=True))

    def wanted(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> list[int]:
        """Which leaves of `inputs` to differentiate by."""
        own = len(self._own(inputs))
        parameters = Parameters.of(self, attrs) if attrs else self.parameters
        if parameters.required > own:  # it writes into outputs, where no framework follows it
            return []
        names = [*parameters.argument_names(own), *self.extra_inputs]
        chosen = [
            isinstance(leaf, np.ndarray)
            and is_inexact(leaf.dtype)
            and not {position, names[position]} & {*self.no_grad}
            for position, argument in enumerate(inputs)
            for leaf in leaves(argument)
        ]
        return [position for position, is_chosen in enumerate(chosen) if is_chosen]

    # Text

    def code(self, name_of: Callable[[Any], str]) -> str:
        """An expression that makes this adapter again, given how to name what it wraps."""
        return f"oplab.adapters.{self._call_text(name_of(self.function))}"

    def __repr__(self) -> str:
        return self._call_text(self.__name__)

    def _call_text(self, function: str) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options().items())
        return f"{self.maker}({function}{options})"


def signature_of(function: Any) -> inspect.Signature:
    """Without annotations, which may not pickle."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ANY_ARGUMENTS
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def outputs_in(result: Any) -> list[Any]:
    """A dictionary's values come in the order of its keys, as JAX has them."""
    if isinstance(result, Mapping):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, list | tuple):
        return [output for entry in result for output in outputs_in(entry)]
    return [] if result is None else [result]
