"""What `out=` says of a function's outputs."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oplab.checker.model.case import OutputTypes
from oplab.checker.model.example import with_arrays
from oplab.checker.model.parameters import hook
from oplab.errors import DefinitionError, InputError
from oplab.inputs import Array, Signature
from oplab.inputs.signature import array_of
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators.declared import DeclaredOutputs
from oplab.operators.kernel import Hook
from oplab.types import TensorType, is_inexact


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
        following = next((array.dtype for array in arrays if is_inexact(array.dtype)), arrays[0].dtype)
        dtypes = [
            each.dtypes[0] if isinstance(each, Array) and len(each.dtypes) == 1 else following for each in leaves(out)
        ]
        return with_leaves(_spread(out), map(TensorType, dtypes, map(np.shape, results)))

    return by_reference
