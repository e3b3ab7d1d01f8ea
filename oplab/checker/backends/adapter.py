"""A framework's function as a target or a reference: called on NumPy arrays, with the framework's own backward."""

from __future__ import annotations

import copy
import dataclasses
import inspect
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from types import MappingProxyType
from typing import Any, Self

import numpy as np

from oplab.checker.backends.protocol import Backend
from oplab.checker.backends.results import Mutated, Returned
from oplab.checker.model.example import is_tensor
from oplab.checker.model.failure import NoDerivative, NoPartialDerivative
from oplab.checker.model.parameters import Parameters, name_of
from oplab.errors import DefinitionError
from oplab.nesting import leaves, without_records
from oplab.types import is_inexact

Selection = int | str | Sequence[int | str]
ANY_ARGUMENTS = inspect.signature(lambda *inputs, **attrs: None)


class Adapter:
    extra_inputs: Mapping[str, np.ndarray] = MappingProxyType({})
    """Arrays that follow the user's inputs as further arguments, by name: a module's parameters."""
    keywords: Mapping[str, int] = MappingProxyType({})
    """The arguments that the function takes by keyword, and their positions here."""
    frozen: frozenset[str] = frozenset()
    """The extra inputs that have no gradient."""
    owed: tuple[int, ...] = ()
    """The leaves of the inputs for which a gradient of `None` claims zeros."""
    notes: tuple[str, ...] = ()
    mutated: Mutated | None = None
    labels: Mapping[int, str] = MappingProxyType({})
    """The results of the last call that have names of their own, by position."""

    def __init__(self, maker: str, backend: Backend, function: Any, no_grad: Selection = ()) -> None:
        """`maker` is the public function that makes it."""
        if not callable(function) or isinstance(function, Adapter):
            found = repr(function) if isinstance(function, Adapter) else f"a {type(function).__name__}"
            raise DefinitionError(f"{maker} takes a function, got {found}; pass the function itself, uncalled")
        self.maker, self.backend, self.function = maker, backend, function
        self.__name__, self.__signature__ = self._describe(function)
        self.no_grad = (no_grad,) if isinstance(no_grad, int | str) else tuple(no_grad)
        self.parameters = Parameters.of(self)
        self.returned: Returned | None = None
        """The engine sets it, to have results watched."""
        self._refused: frozenset[int] = frozenset()
        names = [*self.parameters.names, *self.extra_inputs]
        for each in self.no_grad:
            is_position = isinstance(each, int) and each >= 0 and (self.parameters.is_open or each < len(names))
            if not is_position and each not in names:
                raise DefinitionError(
                    f"{maker}: no_grad has {each!r}, but {self.__name__} takes ({', '.join(names)}); "
                    "give one of those, or a position"
                )

    def changed(self, **fields: Any) -> Self:
        result = copy.copy(self)
        vars(result).update(fields)
        return result

    def with_keywords(self, keywords: Mapping[str, int]) -> Self:
        if not keywords:
            return self
        names = [*self.parameters.argument_names(min(keywords.values())), *keywords]
        first = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
        rest = [each for each in self.__signature__.parameters.values() if each.name not in names]
        result = self.changed(keywords=keywords, __signature__=inspect.Signature([*first, *rest]))
        result.parameters = Parameters.of(result)
        return result

    # What a kind of callable may change

    def _describe(self, function: Any) -> tuple[str, inspect.Signature]:
        return name_of(function), signature_of(function)

    def _apply(self, arguments: tuple[Any, ...], attrs: dict[str, Any], extra: tuple[Any, ...]) -> list[Any]:
        return self._flattened(self.function(*arguments, **attrs))

    def _flattened(self, result: Any, flatten: Callable[[Any], list[Any]] | None = None) -> list[Any]:
        flatten = flatten or outputs_in
        keys = [key for key in sorted(result) for _ in flatten(result[key])] if type(result) is dict else []
        self.labels = {at: f"output[{key!r}]" for at, key in enumerate(keys) if keys.count(key) == 1}
        return flatten(result)

    def _own(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The inputs that are arguments of the function."""
        return inputs

    def _options(self) -> dict[str, Any]:
        return {"no_grad": self.no_grad} if self.no_grad else {}

    # Calls

    def outputs(self, *arguments: Any, **attrs: Any) -> list[Any]:
        """On the backend's own arrays."""
        own = without_records(self._own(arguments))
        attrs |= {name: own[position] for name, position in self.keywords.items()}
        positional = tuple(each for position, each in enumerate(own) if position not in self.keywords.values())
        returned = self._apply(positional, attrs, arguments[len(own) :])
        return self.mutated.results(returned, arguments, self.backend) if self.mutated else returned

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        """Raises `NotTried` for arguments that the framework cannot express."""

        def watched(*arguments: Any, **attrs: Any) -> list[Any]:
            outputs = self.outputs(*arguments, **attrs)
            kept[:] = outputs, arguments
            return outputs

        kept: list[Any] = []
        outputs = self.backend.run_kernel(watched, inputs, attrs)
        if self.returned:
            self.returned.add(*kept)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def backward(self, grad: Any, output: Any, inputs: tuple[Any, ...], **attrs: Any) -> Any:
        """One gradient or `None` for each input. The forward runs again, for the framework to record it."""
        inputs, known = tuple(inputs), self.parameters.keywords
        attrs = {name: value for name, value in attrs.items() if known is None or name in known}
        gradients, flat = self._gradients(leaves(grad), inputs, attrs), leaves(inputs)
        for place in self.owed if any(each is not None for each in gradients.values()) else ():
            if place in gradients and gradients[place] is None:
                gradients[place] = (np if isinstance(flat[place], np.ndarray) else self.backend.xp).zeros_like(
                    flat[place]
                )
        places = iter(range(len(flat)))

        def of_argument(argument: Any) -> Any:
            own = [
                gradients.get(place) for leaf, place in zip(leaves(argument), places, strict=False) if is_tensor(leaf)
            ]
            return own[0] if is_tensor(argument) else own or None

        return tuple(map(of_argument, inputs))

    def _gradients(self, upstream: list[Any], inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> dict[int, Any]:
        """By leaf. The inputs that the framework refuses to differentiate by are found once, and left out."""

        def of(wanted: list[int]) -> dict[int, Any]:
            with self.backend.refusals():
                found = self.backend.differentiate(partial(self.outputs, **attrs), inputs, wanted, upstream)
            return dict(zip(wanted, found, strict=True))

        if not (wanted := [place for place in self.wanted(inputs, attrs) if place not in self._refused]):
            raise NoDerivative
        try:
            return of(wanted)
        except NoPartialDerivative:
            for place in wanted:
                try:
                    of([place])
                except NoDerivative:
                    self._refused |= {place}
            if self._refused.isdisjoint(wanted):
                raise
        return self._gradients(upstream, inputs, attrs)

    def wanted(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> list[int]:
        """Which leaves of `inputs` to differentiate by."""
        own = len(self._own(inputs))
        parameters = Parameters.of(self, attrs) if attrs else self.parameters
        if parameters.required > own:  # it writes into outputs, where no framework follows it
            return []
        names = [*parameters.argument_names(own), *self.extra_inputs]
        chosen = [
            is_tensor(leaf)
            and is_inexact(leaf.dtype if isinstance(leaf, np.ndarray) else self.backend.dtype_of(leaf))
            and not {position, names[position]} & {*self.no_grad}
            and (position < own or names[position] not in self.frozen)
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


class Placed:
    """A backward that is written for a framework's arrays, as a function of NumPy's."""

    def __init__(self, backend: Backend, function: Callable[..., Any]) -> None:
        self.backend, self.function = backend, function
        self.__name__, self.__signature__ = name_of(function), signature_of(function)

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        return self.backend.call(self.function, arguments, attrs)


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
    elif dataclasses.is_dataclass(result):
        result = [getattr(result, each.name) for each in dataclasses.fields(result)]
    if isinstance(result, list | tuple):
        return [output for entry in result for output in outputs_in(entry)]
    return [] if result is None else [result]
