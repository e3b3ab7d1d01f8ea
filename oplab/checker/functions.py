"""Plain functions as subjects: reads their parameters, and fits them to the inputs and to `like=`."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.checker.example import with_arrays
from oplab.errors import DefinitionError, InputError
from oplab.inputs import Array, Signature
from oplab.inputs.signature import array_of
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators.declared import DeclaredOutputs
from oplab.operators.kernel import Hook
from oplab.types import TensorType, is_float

OutputTypes = Callable[[tuple[Any, ...], Mapping[str, Any]], Any]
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


def require_arity(role: str, function: Callable[..., Any], count: int, attributes: Collection[str], fix: str) -> None:
    parameters = Parameters.of(function, attributes)
    if not parameters.takes(count):
        raise DefinitionError(
            f"{role} {name_of(function)}({', '.join(parameters.names)}) would be called with {count} argument(s); {fix}"
        )


def mutated_positions(mutates: int | str | Sequence[int | str], names: Sequence[str]) -> frozenset[int]:
    wanted = [mutates] if isinstance(mutates, int | str) else list(mutates)
    for each in wanted:
        if each not in names and each not in range(len(names)):
            raise DefinitionError(
                f"mutates={mutates!r}: there is no such argument; give one of {', '.join(names)}, or its position"
            )
    return frozenset(names.index(each) if isinstance(each, str) else each for each in wanted)


def output_count(out: Any) -> int | None:
    return None if callable(out) else len(leaves(out))


def declared_types(out: Any, signature: Signature | None, names: Sequence[str], reference: Hook | None) -> OutputTypes:
    """What `out=` says of the outputs: dims, descriptions, types, arrays to resemble, or a function of the inputs."""
    if callable(out):
        rule = hook(out, signature.attrs if signature else ())
        return lambda inputs, attrs: map_leaves(TensorType.of, _spread(rule(inputs, attrs)))
    if all(isinstance(each, TensorType | np.ndarray) for each in leaves(out)):
        types = map_leaves(TensorType.of, _spread(out))
        return lambda inputs, attrs: types
    if signature is not None and signature.arrays:
        declared = DeclaredOutputs(out, signature)

        def by_dims(inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
            described = zip(names, inputs, signature.arguments, strict=True)
            types = declared(signature, {name: value if array_of(d) else None for name, value, d in described}, attrs)
            if any(None in type_.shape for type_ in leaves(types)):
                return _like_reference(out, reference)(inputs, attrs)
            return types

        return by_dims
    return _like_reference(out, reference)


def _spread(outputs: Any) -> Any:
    return tuple(outputs) if isinstance(outputs, list) else outputs


def _like_reference(out: Any, reference: Hook | None) -> OutputTypes:
    """Concrete arrays have no named sizes, so the shapes come from the reference."""
    if reference is None:
        raise DefinitionError(
            f"out={out!r} names sizes that these inputs do not have; give an array that the output resembles, "
            "or a function of the inputs such as out=lambda x: x"
        )

    def by_reference(inputs: tuple[Any, ...], attrs: Mapping[str, Any]) -> Any:
        arrays = [leaf for leaf in leaves(inputs) if isinstance(leaf, np.ndarray)]
        try:
            results = leaves(reference(with_arrays(inputs, [array.copy() for array in arrays]), attrs))
        except Exception as error:
            raise InputError(f"the reference raised {type(error).__name__}: {error}") from error
        if len(results) != len(leaves(out)):
            raise DefinitionError(
                f"out={out!r} declares {len(leaves(out))} output(s), but the reference returned {len(results)}"
            )
        following = next((array.dtype for array in arrays if is_float(array.dtype)), arrays[0].dtype)
        dtypes = [
            each.dtypes[0] if isinstance(each, Array) and len(each.dtypes) == 1 else following for each in leaves(out)
        ]
        return with_leaves(_spread(out), map(TensorType, dtypes, map(np.shape, results)))

    return by_reference
