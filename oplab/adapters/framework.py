"""What the adapters share: names, the choice of inputs to differentiate by, refusals, pickling and replay code."""

from __future__ import annotations

import contextlib
import inspect
import io
import pickle
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import cloudpickle
import numpy as np

from oplab.checker.example import arrays_in
from oplab.checker.failure import NotTried
from oplab.checker.functions import Parameters
from oplab.checker.request import Adapter
from oplab.errors import DefinitionError
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.types import is_float

Selection = int | str | Sequence[int | str]
ANY_ARGUMENTS = inspect.signature(lambda *inputs, **attrs: None)


class FrameworkFunction(Adapter):
    maker: ClassVar[str]
    """The public function that makes it."""
    refusal: ClassVar[str]
    """Matches the framework's errors for a call that it has no implementation of."""
    no_derivative: ClassVar[str]
    """Matches its errors for a kernel that was written without a backward."""
    no_partial_derivative: ClassVar[str]
    """Matches those for a kernel that has no gradient for one of its arguments."""

    def __init__(self, function: Any, no_grad: Selection, name: str, signature: inspect.Signature) -> None:
        if not callable(function) or isinstance(function, Adapter):
            found = repr(function) if isinstance(function, Adapter) else f"a {type(function).__name__}"
            raise DefinitionError(f"{self.maker} takes a function, got {found}; pass the function itself, uncalled")
        self.function, self.__name__, self.__signature__ = function, name, signature
        self.no_grad = (no_grad,) if isinstance(no_grad, int | str) else tuple(no_grad)
        self.parameters = Parameters.of(self)
        names = [*self.parameters.names, *self._further_names()]
        for each in self.no_grad:
            is_position = isinstance(each, int) and each >= 0 and (self.parameters.is_open or each < len(names))
            if not is_position and each not in names:
                raise DefinitionError(
                    f"{self.maker}: no_grad has {each!r}, but {name} takes ({', '.join(names)}); "
                    "give one of those, or a position"
                )

    # What each framework supplies

    def _forward(self, inputs: tuple[Any, ...], attrs: dict[str, Any]) -> list[np.ndarray]:
        """The outputs, in order."""
        raise NotImplementedError

    def _pull_back(
        self, upstream: list[Any], inputs: tuple[Any, ...], wanted: list[int], attrs: dict[str, Any]
    ) -> list[np.ndarray | None]:
        """The gradients of the `wanted` leaves of `inputs`, given one for each float output."""
        raise NotImplementedError

    @staticmethod
    def _reduce_part(value: Any) -> Any:
        """How to pickle one of the framework's objects that does not know how, or `NotImplemented`."""
        return NotImplemented

    def _further_names(self) -> list[str]:
        return []

    def _own(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        """The inputs that are arguments of the function."""
        return inputs

    def _options(self) -> dict[str, Any]:
        return {"no_grad": self.no_grad} if self.no_grad else {}

    # Calls

    def __call__(self, *inputs: Any, **attrs: Any) -> Any:
        with self._refusals():
            outputs = self._forward(inputs, attrs)
        return outputs[0] if len(outputs) == 1 else tuple(outputs) or None

    def backward(self, grad: Any, output: Any, inputs: tuple[Any, ...], **attrs: Any) -> Any:
        """One gradient or `None` for each input. The forward runs again, for the framework to record it."""
        inputs = tuple(inputs)
        attrs = {
            name: value
            for name, value in attrs.items()
            if self.parameters.keywords is None or name in self.parameters.keywords
        }
        wanted, gradients = self._wanted(inputs, attrs), {}
        if wanted:
            try:
                with self._refusals():
                    gradients = dict(zip(wanted, self._pull_back(leaves(grad), inputs, wanted, attrs), strict=True))
            except Exception as error:
                if re.search(self.no_partial_derivative, str(error)):
                    raise NotTried(f"{error}\nName that argument in {self.maker}(..., no_grad=)") from error
                if not re.search(self.no_derivative, str(error)):
                    raise
        nested = with_leaves(inputs, map(gradients.get, range(len(leaves(inputs)))))
        return tuple(each if arrays_in(argument) else None for each, argument in zip(nested, inputs, strict=True))

    def _wanted(self, inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> list[int]:
        """Which leaves of `inputs` to differentiate by."""
        own = len(self._own(inputs))
        parameters = Parameters.of(self, attrs) if attrs else self.parameters
        if parameters.required > own:  # it writes into outputs, where no framework follows it
            return []
        names = [*parameters.argument_names(own), *self._further_names()]
        chosen = [
            isinstance(leaf, np.ndarray) and is_float(leaf.dtype) and not {position, names[position]} & {*self.no_grad}
            for position, argument in enumerate(inputs)
            for leaf in leaves(argument)
        ]
        return [position for position, is_chosen in enumerate(chosen) if is_chosen]

    @contextlib.contextmanager
    def _refusals(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if re.search(self.refusal, str(error)):
                raise NotTried(str(error)) from error
            raise

    # Copies

    def code(self, name_of: Callable[[Any], str]) -> str:
        return f"oplab.adapters.{self._call_text(name_of(self.function))}"

    def __repr__(self) -> str:
        return self._call_text(self.__name__)

    def _call_text(self, function: str) -> str:
        options = "".join(f", {name}={value!r}" for name, value in self._options().items())
        return f"{self.maker}({function}{options})"

    def __getstate__(self) -> bytes:
        reduce_part = self._reduce_part

        class Pickler(cloudpickle.Pickler):
            def reducer_override(self, value: Any) -> Any:
                reduced = reduce_part(value)
                return super().reducer_override(value) if reduced is NotImplemented else reduced

        buffer = io.BytesIO()
        Pickler(buffer).dump(vars(self))
        return buffer.getvalue()

    def __setstate__(self, state: bytes) -> None:
        vars(self).update(pickle.loads(state))


def signature_of(function: Any) -> inspect.Signature:
    """Without annotations, which may not pickle."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except (TypeError, ValueError):
        return ANY_ARGUMENTS
    return inspect.Signature([parameter.replace(annotation=parameter.empty) for parameter in parameters])


def map_arrays(convert: Callable[[np.ndarray], Any], nested: Any) -> Any:
    return map_leaves(lambda leaf: convert(leaf) if isinstance(leaf, np.ndarray) else leaf, nested)


def outputs_in(result: Any) -> list[Any]:
    """A dictionary's values come in the order of its keys, as JAX has them."""
    if isinstance(result, Mapping):
        result = [result[key] for key in sorted(result)]
    if isinstance(result, list | tuple):
        return [output for entry in result for output in outputs_in(entry)]
    return [] if result is None else [result]
