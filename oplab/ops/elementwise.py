"""The template for elementwise operators: a definition and a gradient are all that one needs to bring."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from types import ModuleType
from typing import Any

import numpy as np
from oplab_kernels import cpu, cuda

from oplab import inputs as described
from oplab.errors import DTypeError
from oplab.operators import Operator, op
from oplab.operators.registry import ops
from oplab.ops.rules import FLOATS, Array, Gradients, Tensor, broadcast, one_of, real, require_kind
from oplab.types import TensorType, is_float, kind_of


def reals(**values: Any) -> described.Array:
    """Describes a float operand of any shape."""
    return described.floats("...", dtype=FLOATS, **values)


def operand(dtypes: tuple[Any, ...], *, nonfinite: bool = False) -> described.Array:
    """Describes one of several operands that broadcast together."""
    return described.arrays("...", dtype=dtypes, nonfinite=nonfinite, broadcastable=True)


def by_element(function: Callable[[float], float], x: Array) -> Array:
    """For a definition that NumPy has no function for. As a ufunc, it is a step that a check can follow."""
    result = np.frompyfunc(function, 1, 1)(x)
    return result.astype(x.dtype) if hasattr(result, "astype") else np.asarray(result, x.dtype)


def elementwise(
    *inputs: described.Array,
    ufunc: np.ufunc | None = None,
    gradient: Callable[..., Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    name: str | None = None,
) -> Callable[[Callable[..., Any]], Operator]:
    """Makes an operator that broadcasts its inputs and treats each element alone.

    Its CPU and CUDA kernels apply `ufunc`, or else the function of the operator's name in `oplab_kernels.scalars`,
    where a string attribute picks a variant (`gelu_tanh`). `gradient(grad, output, *inputs, **attrs)` gives the
    gradient, or one for each input, in the output's shape.
    """

    def define(definition: Callable[..., Any]) -> Operator:
        operator = op(*inputs, attrs=attrs, name=name)(definition)
        operator.shape(_shape_rule(operator, ufunc))
        for device, kernels in {"cpu": cpu, "cuda": cuda}.items():
            operator.kernel(device)(_ufunc_kernel(kernels, ufunc) if ufunc else _scalar_kernel(kernels, operator))
        if gradient:
            operator.gradient(_gradient_rule(gradient))
        return operator

    return define


def _shape_rule(operator: Operator, ufunc: np.ufunc | None) -> Callable[..., TensorType]:
    signature = operator.signatures[0]

    def rule(*types: TensorType, **attrs: Any) -> TensorType:
        for position, (name, type_) in enumerate(zip(operator.input_names, types, strict=True)):
            kinds = sorted({kind_of(dtype) for each in operator.signatures for dtype in each.arrays[position].dtypes})
            if ufunc and kinds == ["float", "integer"]:
                kinds.append("boolean")  # Beside a number, a mask counts as zeros and ones.
            require_kind(name, type_, *kinds)
        for name, value in attrs.items():
            if isinstance(operator.attributes[name], str):
                one_of(name, value, signature.attrs[name].values)
            else:
                real(name, value)
        dtypes = [type_.dtype for type_ in types]
        try:
            dtype = ufunc.resolve_dtypes((*dtypes, None))[-1] if ufunc else np.result_type(*dtypes)
        except TypeError:
            raise DTypeError(
                f"it is not defined for {' and '.join(map(str, dtypes))}; cast to one number type"
            ) from None
        return TensorType(dtype, broadcast(**{n: t.shape for n, t in zip(operator.input_names, types, strict=True)}))

    return rule


def _ufunc_kernel(kernels: ModuleType, ufunc: np.ufunc) -> Callable[..., None]:
    def unary(x: Array, out: Array) -> None:
        kernels.elementwise.apply_ufunc(ufunc, out, x)

    def binary(x: Array, y: Array, out: Array) -> None:
        kernels.elementwise.apply_ufunc(ufunc, out, x, y)

    return unary if ufunc.nin == 1 else binary


def scalar_name(name: str, attrs: Mapping[str, Any]) -> str:
    """A string attribute picks a variant, as in `gelu_tanh_backward`."""
    stem = name.removesuffix("_backward")
    variants = [] if name == "cast" else [value for value in attrs.values() if isinstance(value, str)]
    return "_".join([stem, *variants]) + name.removeprefix(stem)


def _scalar_kernel(kernels: ModuleType, operator: Operator) -> Callable[..., None]:
    name = operator.name

    def launch(out: Array, operands: tuple[Array, ...], attrs: dict[str, Any]) -> None:
        numbers = [value for value in attrs.values() if not isinstance(value, str)]
        kernels.elementwise.apply(scalar_name(name, attrs), out, operands, numbers)

    def plain(x: Array, out: Array) -> None:
        cpu.elementwise.apply_to_one(name, x, out)

    def unary(x: Array, out: Array, **attrs: Any) -> None:
        launch(out, (x,), attrs)

    def binary(x: Array, y: Array, out: Array, **attrs: Any) -> None:
        launch(out, (x, y), attrs)

    def ternary(x: Array, y: Array, z: Array, out: Array, **attrs: Any) -> None:
        launch(out, (x, y, z), attrs)

    by_arity: list[Callable[..., None]] = [
        plain if kernels is cpu and not operator.attributes else unary,
        binary,
        ternary,
    ]
    return by_arity[len(operator.input_names) - 1]


def _gradient_rule(gradient: Callable[..., Any]) -> Callable[..., Gradients]:
    def rule(grad: Tensor, output: Tensor, inputs: tuple[Tensor, ...], **attrs: Any) -> Gradients:
        found = gradient(grad, output, *inputs, **attrs)
        return (found,) if len(inputs) == 1 else tuple(map(unbroadcast, found, inputs))

    return rule


def unbroadcast(grad: Tensor, x: Tensor) -> Tensor:
    """The gradient of `x`, from that of `x` as it was broadcast and promoted."""
    if grad is None or not is_float(x.dtype):
        return None
    if grad.shape != x.shape or None in x.shape:
        grad = ops.sum_like(grad, x)
    return grad if grad.dtype == x.dtype else ops.cast(grad, str(x.dtype))
