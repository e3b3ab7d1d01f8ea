"""A row of the operator table, and how an `OperatorDef` is read against it."""

from __future__ import annotations

import functools
import inspect
import typing
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, NamedTuple, Protocol

from oplab.caffe2.errors import Caffe2Error, UnsupportedError, unsupported
from oplab.caffe2.messages import arguments_of
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.graph.names import suggest

Tensor = Any
"""An array or a traced value. Its dtype and all its sizes are known; its elements are not."""
Fixed = Annotated[Any, "fixed"]
"""A tensor that gets no gradient, such as indices."""


class GradientSlice(NamedTuple):
    """The blobs of a sparse gradient."""

    indices: Any
    values: Any


Gradient = str | GradientSlice | None
GradientMaker = Callable[[OperatorDef, Sequence[Gradient]], tuple[list[OperatorDef], list[Gradient]]]
"""From an operator and its outputs' gradients, to the gradient operators and its inputs' gradients."""


@dataclass(frozen=True)
class Call:
    """An operator with its arguments filled in. `function` takes the inputs, and `random_seed` if it is `seeded`."""

    function: Callable[..., Any]
    seeded: bool = False


class Entry(Protocol):
    gradient: GradientMaker | None

    def bind(self, op: OperatorDef) -> Call: ...


ENTRIES: dict[str, Entry] = {}


def lookup(kind: str) -> Entry:
    if kind not in ENTRIES:
        hint = suggest(kind, ENTRIES, "so does workspace.RegisteredOperators()")
        raise UnsupportedError(f"{unsupported(f'the operator {kind!r}')}; {hint}")
    return ENTRIES[kind]


def outputs_of(result: Any) -> list[Tensor]:
    return list(result) if isinstance(result, list | tuple) else [result]


class Row:
    def __init__(
        self, function: Callable[..., Any], gradient: GradientMaker | None, inplace: bool | Collection[int]
    ) -> None:
        self.function, self.gradient, self.inplace = function, gradient, inplace
        parameters = inspect.signature(function).parameters.values()
        self._inputs = [each for each in parameters if each.kind < each.KEYWORD_ONLY]
        self._keywords = {each.name: each for each in parameters if each.kind is each.KEYWORD_ONLY}
        self._group = next((each.name for each in parameters if each.kind is each.VAR_KEYWORD), None)

    @functools.cached_property
    def _hints(self) -> dict[str, Any]:
        return typing.get_type_hints(self.function, include_extras=True)

    @functools.cached_property
    def _grouped(self) -> dict[str, Any]:
        """The optional arguments that come as `**group: Unpack[Group]`."""
        return typing.get_type_hints(typing.get_args(self._hints[self._group])[0]) if self._group else {}

    def fixed(self, count: int) -> list[int]:
        """Which of `count` inputs get no gradient."""
        names = [self._inputs[min(position, len(self._inputs) - 1)].name for position in range(count)]
        return [position for position, name in enumerate(names) if "fixed" in _marks(self._hints.get(name))]

    def bind(self, op: OperatorDef) -> Call:
        self._require_input_count(len(op.input))
        self._require_overwritable(op)
        given = arguments_of(op)
        keywords = {name: _typed(name, given[name], hint) for name, hint in self._grouped.items() if name in given}
        for name, parameter in self._keywords.items():
            if name == "output_count":
                keywords[name] = len(op.output)
            elif name == "overwritten":
                keywords[name] = [at for at, blob in enumerate(op.input) if blob in op.output]
            elif name in given:
                keywords[name] = _typed(name, given[name], self._hints.get(name, Any))
            elif parameter.default is parameter.empty and name != "random_seed":
                raise Caffe2Error(f"the argument {name!r} is missing; pass {name}=...")
        return Call(functools.partial(self.function, **keywords), "random_seed" in self._keywords)

    def _require_input_count(self, count: int) -> None:
        named = [each for each in self._inputs if each.kind is not each.VAR_POSITIONAL]
        least = sum(each.default is each.empty for each in named)
        if count < least or count > len(named) == len(self._inputs):
            shown = inspect.Signature([each.replace(annotation=each.empty) for each in self._inputs])
            raise Caffe2Error(f"it takes the inputs {shown}, and was given {count}")

    def _require_overwritable(self, op: OperatorDef) -> None:
        if self.inplace is True:
            return
        allowed = {op.input[position] for position in self.inplace or () if position < len(op.input)}
        for position, name in enumerate(op.output):
            if name in op.input and (position or name not in allowed):
                raise Caffe2Error(f"output {position} cannot be written in place over {name!r}; give it another name")


def _marks(hint: Any) -> set[str]:
    return {*getattr(hint, "__metadata__", ()), *(mark for part in typing.get_args(hint) for mark in _marks(part))}


def _typed(name: str, value: Any, hint: Any) -> Any:
    """As in Caffe2, an int is not a float, nor the other way round."""
    if hint is Any:
        return value
    if type(None) in typing.get_args(hint):
        hint = typing.get_args(hint)[0]
    if parts := typing.get_args(hint):
        if not isinstance(value, list):
            raise Caffe2Error(f"the argument {name!r} is {value!r}; pass a list")
        return [_typed(name, item, parts[0]) for item in value]
    if type(value) is not {bool: int, str: bytes}.get(hint, hint):
        raise Caffe2Error(f"the argument {name!r} has {value!r}; pass it as {hint.__name__}")
    return value.decode(errors="replace") if hint is str and isinstance(value, bytes) else hint(value)
