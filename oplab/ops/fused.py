"""The operator that stands for a chain of elementwise nodes. It holds their calls as plain attributes.

A step is `(operator, operands, attributes)`, where an operand is a position among the inputs and then the steps. A
`cast` takes its dtype from a second operand, so that `Graph.retyped` reaches it.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from oplab_kernels import chains, cpu

from oplab.autodiff import vjp
from oplab.errors import InputError
from oplab.inputs import Signature, arrays, lists
from oplab.operators import Operator, registry
from oplab.ops.elementwise import scalar_name
from oplab.ops.rules import Array, Gradients, Tensor
from oplab.types import TensorType, dtype_name, is_float

__all__: list[str] = []

Steps = tuple[tuple[str, tuple[int, ...], tuple[tuple[str, Any], ...]], ...]
Apply = Callable[[Operator, tuple[Any, ...], dict[str, Any]], Any]


def _walk(apply: Apply, inputs: Sequence[Any], steps: Steps) -> list[Any]:
    """The inputs, and then what `apply` gives for each step."""
    values = list(inputs)
    for name, positions, settings in steps:
        operator, operands, attrs = registry.lookup(name), _chosen(values, positions), dict(settings)
        if name == "cast":
            operands, attrs = operands[:1], {"dtype": dtype_name(operands[-1].dtype)}
        values.append(apply(operator, *operator.bind(operands, attrs)))
    return values


def _chosen(values: Sequence[Any], positions: Sequence[int]) -> tuple[Any, ...]:
    if not positions or not all(type(each) is int and 0 <= each < len(values) for each in positions):
        raise InputError(f"{positions} are not among its {len(values)} values; make the node with fuse_elementwise")
    return tuple(values[each] for each in positions)


def _results(apply: Apply, inputs: Sequence[Any], steps: Steps, results: tuple[int, ...]) -> list[Any]:
    return list(_chosen(_walk(apply, inputs, steps), results))


def _call(operator: Operator, operands: tuple[Any, ...], attrs: dict[str, Any]) -> Any:
    return operator(*operands, **attrs)


def _definition(inputs: list[Array], steps: Steps, results: tuple[int, ...]) -> list[Array]:
    """A chain of elementwise operators, which the CPU runs as one loop."""
    return _results(lambda operator, operands, attrs: operator.definition(*operands, **attrs), inputs, steps, results)


class _Fused(Operator):
    def settings(self, attrs: Mapping[str, Any]) -> dict[str, Any]:
        steps = attrs.get("steps")
        is_sound = isinstance(steps, tuple) and all(isinstance(step, tuple) and step for step in steps)
        return {"steps": " ".join(str(step[0]) for step in attrs["steps"])} if is_sound else dict(attrs)

    def __reduce__(self) -> str:
        return "fused"


fused = _Fused(_definition, Signature([lists(arrays("...", dtype="float32"))]), None, "fused")
registry.register(fused, listed=False)


@fused.shape
def _(inputs: list[TensorType], steps: Steps, results: tuple[int, ...]) -> list[TensorType]:
    return _results(Operator.infer, inputs, steps, results)


@fused.kernel("cpu")
def _(inputs: list[Array], outputs: list[Array], steps: Steps, results: tuple[int, ...]) -> None:
    # The text tells 0.0 from -0.0, which are equal.
    if kernel := _kernel_for(tuple([(x.dtype, x.shape) for x in inputs]), steps, results, repr(steps)):
        kernel(inputs, outputs)
        return
    for out, result in zip(outputs, _results(_call, inputs, steps, results), strict=True):
        out[...] = result


@fused.gradient
def _(grads: list[Tensor], outputs: list[Tensor], inputs: tuple[list[Tensor]], **attrs: Any) -> Gradients:
    wanted = [at for at, grad in enumerate(grads) if grad is not None and is_float(outputs[at].dtype)]
    results = tuple(attrs["results"][at] for at in wanted)
    _, pullback = vjp(lambda *given: tuple(_results(_call, given, attrs["steps"], results)), *inputs[0])
    return (list(pullback(tuple(grads[at] for at in wanted))),)


@functools.lru_cache(256)
def _kernel_for(inputs: tuple[Any, ...], steps: Steps, results: tuple[int, ...], text: str) -> Any:
    """`None` if one loop cannot serve these types, as may be after `Graph.retyped`."""
    types = _walk(Operator.infer, [TensorType(*each) for each in inputs], steps)
    dtypes, shape = [dtype_name(each.dtype) for each in types], types[-1].shape
    lowered: list[chains.Step] = []
    numbers: list[float] = []
    for at, (name, operands, settings) in enumerate(steps, len(inputs)):
        attrs = registry.lookup(name).attributes | dict(settings)
        own = [] if name == "cast" else [value for value in attrs.values() if not isinstance(value, str)]
        if name == "clip":  # Its bounds are in the array's dtype.
            bounds = [limit if each is None else each for each, limit in zip(own, (-math.inf, math.inf), strict=True)]
            with np.errstate(over="ignore"):
                own = list(np.array(bounds, np.float64).astype(types[at].dtype))
        step = chains.Step(scalar_name(name, attrs), operands, len(own), dtypes[at])
        if types[at].shape != shape or not chains.formula(step.name, [dtypes[each] for each in operands], step.dtype):
            return None
        lowered.append(step)
        numbers += map(float, own)
    if not cpu.fused.can_compile(dtypes) or min(results) < len(inputs):
        return None
    chain = chains.Chain(tuple(dtypes[: len(inputs)]), tuple(lowered), results)
    return cpu.fused.prepare(chain, numbers, [each for _, each in inputs], shape)
