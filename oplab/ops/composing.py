"""For gradient rules that are made of several operators."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from oplab.autodiff import vjp
from oplab.nesting import map_leaves
from oplab.operators.registry import ops
from oplab.ops.rules import Gradients, Tensor
from oplab.types import is_float


def as_dtype_of(x: Tensor, model: Tensor) -> Tensor:
    return x if x is None or x.dtype == model.dtype else ops.cast(x, str(model.dtype))


def widened(x: Tensor, dtype: str = "float32") -> Tensor:
    """A float in at least this precision, so that the steps of a rule do not each round to 16 bits."""
    is_narrower = x is not None and is_float(x.dtype) and x.dtype not in (dtype, "float64")
    return ops.cast(x, dtype) if is_narrower else x


def gradient_through(formula: Callable[..., Any], precision: str = "float64") -> Callable[..., Gradients]:
    """The gradient rule of an operator that `formula(*inputs, **attrs)` computes with other operators."""

    def rule(grad: Any, output: Any, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
        given = [position for position, x in enumerate(inputs) if x is not None]

        def widely(*tensors: Tensor) -> Any:
            wide = {position: widened(x, precision) for position, x in zip(given, tensors, strict=True)}
            result = formula(*map(wide.get, range(len(inputs))), **attrs)
            return map_leaves(lambda each: as_dtype_of(each, grad[0] if isinstance(grad, tuple) else grad), result)

        found = dict(zip(given, vjp(widely, *(inputs[position] for position in given))[1](grad), strict=True))
        return tuple(map(found.get, range(len(inputs))))

    return rule
