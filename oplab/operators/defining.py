"""The decorator that makes an operator and registers it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from oplab.errors import DefinitionError
from oplab.inputs import Signature
from oplab.inputs.signature import array_of
from oplab.operators import registry
from oplab.operators.operator import Operator


def op(
    *inputs: Any,
    out: Any = None,
    attrs: Mapping[str, Any] | None = None,
    sizes: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an operator from its NumPy definition. Defining a name again replaces the earlier operator.

    The definition's first parameters are the `inputs`, one description each; the rest are attributes, and `attrs`
    says how to draw them. `out` declares the outputs, unless the operator gets a shape rule of its own.

    >>> import numpy as np, oplab
    >>> @oplab.op(oplab.floats("n d"), out="n")
    ... def row_norm(x):
    ...     return np.sqrt((x * x).sum(axis=1))
    >>> row_norm(np.float32([[3, 4]]))
    array([5.], dtype=float32)
    """
    for description in inputs:
        if not array_of(description):
            raise DefinitionError(
                f"oplab.op takes a description of each input, got {description!r}; "
                "write @oplab.op(oplab.floats('n d'), out='n d'), and describe attributes with attrs={...}"
            )

    def define(definition: Callable[..., Any]) -> Operator:
        operator = Operator(definition, Signature(inputs, attrs, sizes), out, name or definition.__name__)
        registry.register(operator)
        return operator

    return define
