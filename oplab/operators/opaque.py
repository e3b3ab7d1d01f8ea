"""Another framework's operator, which the catalogue lacks: `torch.aten.cumprod.default`, or `onnx.Einsum`.

A node holds all that is known of its call as plain attributes, so it is typed, drawn and saved without the framework.
"""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from oplab.errors import DefinitionError, InputError
from oplab.inputs import Signature, arrays, lists
from oplab.operators.operator import Operator
from oplab.slots import Slot
from oplab.types import TensorType, as_dtype, dtype_name, is_float, shapes_agree

runners = {"torch": Slot(), "onnx": Slot()}
"""By framework. Each takes the operator's name there, the arrays, `arguments`, the dtype that floats were changed to
if they were, and `backward`; and gives a list of arrays."""
_DIFFERENTIATING = ("torch",)

Types = Sequence[TensorType | None]
Arguments = tuple[tuple[str, Any], ...]


def attributes(arguments: Arguments, takes: Types, gives: Types) -> dict[str, Any]:
    """Those of a node. `dtype` is there for `Graph.retyped` to change."""
    dtype = _first_float([*gives, *takes])
    stored = [tuple(each and (dtype_name(each.dtype), each.shape) for each in types) for types in (takes, gives)]
    return {"arguments": arguments, "takes": stored[0], "gives": stored[1], "dtype": dtype}


def _first_float(types: Types) -> np.dtype | None:
    return next((each.dtype for each in types if each and is_float(each.dtype)), None)


def _restored(stored: Any) -> list[TensorType | None]:
    return [each and TensorType(*each) for each in stored]


class Opaque(Operator):
    """`backward` makes it the gradient of the call: it has the number of forward inputs, once for each order."""

    def __init__(self, key: str) -> None:
        self.framework, _, self.foreign_name = key.partition(".")

        def definition(
            inputs: list[np.ndarray],
            arguments: Arguments = (),
            takes: Any = (),
            gives: Any = (),
            dtype: Any = None,
            backward: tuple[int, ...] = (),
        ) -> Any:
            inputs = [np.asarray(each) for each in inputs]
            floats = _changed_floats(inputs, takes, gives, dtype)
            results = runners[self.framework].call(self.foreign_name, inputs, arguments, floats, backward)
            if floats is not None:
                results = [each.astype(floats) if is_float(each.dtype) else each for each in results]
            return results[0] if len(results) == 1 else tuple(results)

        super().__init__(definition, Signature([lists(arrays("...", dtype="float32"), count=range(4))]), None, key)
        self.key, self.__doc__ = key, f"Run by {self.framework}."
        self.shape(_output_types)
        if self.framework in _DIFFERENTIATING:
            self.gradient(self._gradient)

    def _gradient(self, grad: Any, output: Any, inputs: tuple[list[Any]], **attrs: Any) -> Any:
        (tensors,), grads = inputs, [each for each in (grad if isinstance(grad, tuple) else [grad]) if each is not None]
        takes = [TensorType.of(each) for each in (*tensors, *grads)]
        gives = [each for each in takes[: len(tensors)] if is_float(each.dtype)]
        floats = _changed_floats(tensors, attrs["takes"], attrs["gives"], attrs["dtype"])
        settings = attributes(attrs["arguments"], takes, gives)
        if floats is not None:  # The gradient must know as well, for the dtypes among its arguments.
            recorded = _restored(attrs["takes"])
            recorded += [each for each in _restored(attrs["gives"]) if each and is_float(each.dtype)]
            floating = [each for each in recorded[: len(tensors)] if each and is_float(each.dtype)]
            settings = attributes(attrs["arguments"], recorded, floating) | {"dtype": floats}
        found = self([*tensors, *grads], **settings, backward=(*attrs["backward"], len(tensors)))
        remaining = iter(found if isinstance(found, tuple) else [found])
        return ([next(remaining) if is_float(each.dtype) else None for each in tensors],)

    def missing_gradient(self) -> str:
        return (
            f"{self.name} is run by {self.framework}, which gives no gradient; "
            "replace the node with operators of the catalogue, with oplab.rewrite.replace"
        )

    def settings(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        pairs = attrs.get("arguments")
        pairs = pairs if isinstance(pairs, tuple | list) else ()
        shown = {str(pair[0]): pair[1] for pair in pairs if isinstance(pair, tuple) and len(pair) == 2}
        return {name: value for name, value in shown.items() if not _is_wiring(value)}

    def __reduce__(self) -> tuple[Any, ...]:
        return named, (self.key,)

    def __repr__(self) -> str:
        return self.key


def _is_wiring(value: Any) -> bool:
    """A tuple stands for an input, or for what only the framework can read."""
    return isinstance(value, tuple) or (isinstance(value, list) and any(isinstance(each, tuple) for each in value))


def _changed_floats(inputs: Sequence[Any], takes: Any, gives: Any, dtype: Any) -> np.dtype | None:
    recorded = _restored(takes)
    if dtype is None:
        return None
    has_changed = any(was and was.dtype != now.dtype for was, now in zip(recorded, inputs, strict=False))
    return as_dtype(dtype) if has_changed or as_dtype(dtype) != _first_float([*_restored(gives), *recorded]) else None


def _output_types(inputs: list[TensorType], takes: Any, gives: Any, dtype: Any) -> Any:
    """Those that the framework gave for the inputs that it was traced on. `None`, if it could not tell."""
    try:
        recorded, results = _restored(takes), _restored(gives)
    except TypeError:
        results = []
    if not results:
        raise DefinitionError("the node lacks the types of its call; make it with oplab.trace or oplab.load")
    floats = _changed_floats(inputs, takes, gives, dtype)

    def changed(type_: TensorType) -> TensorType:
        return TensorType(floats, type_.shape) if floats is not None and is_float(type_.dtype) else type_

    if len(inputs) != len(recorded) or not all(
        was is None or (now.dtype == changed(was).dtype and shapes_agree(was.shape, now.shape))
        for was, now in zip(recorded, inputs, strict=True)
    ):
        raise InputError(
            f"it is opaque, and known only for {recorded}, not {inputs}; trace or export the model for those"
        )
    types = tuple(changed(each) for each in results if each)
    return None if len(types) < len(results) else types[0] if len(types) == 1 else types


@functools.cache
def named(key: str) -> Opaque:
    return Opaque(key)


def is_opaque_name(key: str) -> bool:
    framework, _, name = key.partition(".")
    return framework in runners and bool(name)
