"""Rewrites that put one of the catalogue's operators in the place of several."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
from oplab_kernels import chains, cpu

from oplab.graph import Graph, Node, Value
from oplab.ops.activations import relu
from oplab.ops.elementwise import scalar_name
from oplab.ops.fused import Steps, fused
from oplab.ops.linalg import linear, linear_relu
from oplab.rewrite import Match, Pattern, Rewrite, replace
from oplab.rewrite.groups import groups
from oplab.runtime.plan import COMPILATION_BYTES, LEAST_FUSED_BYTES, is_exact
from oplab.types import TensorType, dtype_name

__all__ = ["fuse_elementwise", "fuse_linear_relu"]

fuse_linear_relu = Rewrite(
    Pattern(
        lambda x, weight, bias: relu(linear(x, weight, bias)),
        where=lambda match: len({node.device for node in match.nodes}) == 1,
    ),
    linear_relu,
)
"""Fuses each `linear` whose only reader is a `relu` on the same device."""

_LONGEST_CHAIN = 32
"""Beyond this, a loop takes longer to compile and gains little more."""


def fuse_elementwise(graph: Graph) -> Graph:
    """The graph with a `fused` node, which is one loop on the CPU, for each group of elementwise nodes of one shape.

    >>> import oplab
    >>> fuse_elementwise(oplab.trace(lambda x: relu(x * x - x), np.ones(2))).nodes
    [fused: float64[2] = fused([x], steps='multiply subtract relu')]
    """
    result = graph.copy()
    result.problems()  # Brings the types up to date.
    for nodes in groups(result, _kind, _LONGEST_CHAIN):
        _fuse(result, nodes)
    return result


def fuse_what_pays(graph: Graph, types: Sequence[TensorType], runs: float) -> tuple[Graph | None, float]:
    """For the executor: fuses the chains whose `runs` so far have cost as much as compiling them would.

    Gives `None` if there are none; and the number of runs at which the next will have.
    """
    result = graph.retyped(types)
    for value in result.values:
        if value.data is not None:  # A model's weights are not kept twice.
            value.data = graph.value(value.name).data
    found = [nodes for nodes in groups(result, _kind, _LONGEST_CHAIN) if _is_worth_a_loop(nodes)]
    keys = [_steps(nodes, result.boundary(nodes)[0])[0] for nodes in found]
    saved: Counter[Steps] = Counter()  # The layers of a model repeat a chain, and share its loop.
    for key, nodes in zip(keys, found, strict=True):
        saved[key] += sum(map(_bytes, nodes[:-1]))
    due = {key: COMPILATION_BYTES / max(nbytes, 1) for key, nbytes in saved.items()}
    chosen = [nodes for key, nodes in zip(keys, found, strict=True) if due[key] <= runs]
    for nodes in chosen:
        _fuse(result, nodes)
    return result if chosen else None, min((each for each in due.values() if each > runs), default=math.inf)


def _is_worth_a_loop(nodes: list[Node]) -> bool:
    dtypes = (dtype_name(value.dtype) for node in nodes for value in (*node.input_values, *node.output_values))
    return max(map(_bytes, nodes)) >= LEAST_FUSED_BYTES and cpu.fused.can_compile(dtypes)


def _bytes(node: Node) -> int:
    (value,) = node.output_values
    return math.prod(value.shape) * value.dtype.itemsize  # type: ignore[arg-type]


def _kind(node: Node) -> Hashable:
    """The shape and the device of a node that can be fused."""
    operator, types = node.operator, [value.type for value in (*node.input_values, *node.output_values)]
    if not (operator and operator.built_in and len(node.output_values) == 1 and node.device in (None, "cpu")):
        return None
    # Someone who has given a built-in operator a kernel of their own wants that to run.
    home = str(getattr(operator.kernel_for("cpu").hook.function, "__module__", ""))
    if not all(map(is_exact, types)) or not home.startswith(("oplab.ops.", "oplab_kernels.")):
        return None
    *operands, result = (dtype_name(each.dtype) for each in types if each)
    is_known = chains.formula(scalar_name(operator.name, node.bound()[2]), operands, result)
    return (node.output_values[0].shape, node.device) if is_known else None


def _steps(nodes: list[Node], inputs: list[Value]) -> tuple[Steps, list[Value], list[np.ndarray]]:
    """Also gives the values by position, and the constants that follow the inputs to tell each cast its dtype."""
    casts = list(dict.fromkeys(node.output_values[0].dtype for node in nodes if node.op == "cast"))
    values: list[Any] = [*inputs, *map(dtype_name, casts), *(node.output_values[0] for node in nodes)]
    position = {value: at for at, value in enumerate(values)}

    def step(node: Node) -> Any:
        operands = tuple(position[value] for value in node.input_values)
        if node.op == "cast":
            return node.op, (*operands, position[dtype_name(node.output_values[0].dtype)]), ()
        attrs = node.bound()[2].items()
        return node.op, operands, tuple((k, v if v is None or isinstance(v, str) else float(v)) for k, v in attrs)

    return tuple(map(step, nodes)), values, [np.zeros((), dtype) for dtype in casts]


def _fuse(graph: Graph, nodes: list[Node]) -> None:
    inputs, outputs = graph.boundary(nodes)
    steps, values, models = _steps(nodes, inputs)
    results = tuple(map(values.index, outputs))
    match = Match(nodes=nodes, inputs={value.name: value for value in inputs}, outputs=outputs, attrs={})
    replace(graph, match, lambda *given: fused([*given, *models], steps, results))
