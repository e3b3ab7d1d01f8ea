"""The Caffe2 operator for a node of the catalogue, where there is one with the same meaning."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from oplab.caffe2.errors import UnsupportedError, unsupported
from oplab.caffe2.messages import data_type_of, make_operator
from oplab.caffe2.proto.caffe2_pb2 import OperatorDef
from oplab.caffe2.table.basics import GIVEN_FILLS
from oplab.graph import Node
from oplab.nesting import leaves
from oplab.operators.kernel import Hook

Counterpart = tuple[str, dict[str, Any]] | None
"""A type and its arguments, or `None` if this call has none."""

_SAME_NAME = "abs add cbrt ceil cos cosh erf exp floor log mish negative reciprocal relu rsqrt sigmoid sign sin"
_SAME_NAME += " sinh softplus softsign sqrt tan tanh find_duplicate_elements remove_data_blocks reverse_packed_segs"
_PLAIN = {name: name.title().replace("_", "") for name in _SAME_NAME.split()} | {
    "arccos": "Acos", "arcsin": "Asin", "arctan": "Atan", "divide": "Div", "equal": "EQ", "greater": "GT",
    "greater_equal": "GE", "identity": "Copy", "less": "LT", "less_equal": "LE", "log1p": "Log1p", "logical_and": "And",
    "logical_not": "Not", "logical_or": "Or", "logical_xor": "Xor", "multiply": "Mul", "not_equal": "NE",
    "silu": "Swish", "square": "Sqr", "stop_gradient": "StopGradient", "subtract": "Sub",
}  # fmt: skip


def _last(x: Any) -> int:
    return len(x.shape) - 1


def _reshape(node: Node) -> Counterpart:
    shape = node.output_values[0].shape
    is_expressible = len(node.input_values) == 1 and shape.count(None) < 2
    return ("Reshape", {"shape": [-1 if size is None else size for size in shape]}) if is_expressible else None


def _reduction(kind: str) -> Callable[..., Counterpart]:
    def counterpart(node: Node, axis: Any, keepdims: bool) -> Counterpart:
        rank = len(node.input_values[0].shape)
        axes = range(rank) if axis is None else [each % rank for each in leaves(axis)]
        return (kind, {"axes": axes, "keepdims": keepdims}) if axes else ("Copy", {})

    return counterpart


def _padding(kind: str) -> Callable[..., Counterpart]:
    def counterpart(node: Node, padding_width: int, end_padding_width: int | None) -> Counterpart:
        widths = {"padding_width": padding_width, "end_padding_width": end_padding_width}
        return (kind, widths) if kind != "GatherPadding" or len(node.input_values) > 1 else None

    return counterpart


_WITH_ARGUMENTS: dict[str, Callable[..., Counterpart]] = {
    "elu": lambda node, alpha: ("Elu", {"alpha": float(alpha)}),
    "leaky_relu": lambda node, negative_slope: ("LeakyRelu", {"alpha": float(negative_slope)}),
    "selu": lambda node, alpha, scale: ("Selu", {"alpha": float(alpha), "scale": float(scale)}),
    "hard_sigmoid": lambda node, alpha, beta: ("HardSigmoid", {"alpha": float(alpha), "beta": float(beta)}),
    "gelu": lambda node, approximate: ("Gelu", {"fast_gelu": approximate == "tanh"}),
    "softmax": lambda node, axis: (
        ("Softmax", {"axis": _last(node.outputs)}) if axis in (-1, _last(node.outputs)) else None
    ),
    "matmul": lambda node: ("BatchMatMul", {"broadcast": 1}) if node.outputs.shape else None,
    "linear": lambda node: ("FC", {"axis": _last(node.outputs)}) if len(node.input_values) == 3 else None,
    "transpose": lambda node, axes: ("Transpose", {"axes": axes and [each % len(axes) for each in axes]}),
    "concatenate": lambda node, axis: ("Concat", {"axis": axis}),
    "stack": lambda node, axis: ("Concat", {"axis": axis, "add_axis": 1}),
    "gather": lambda node, axis: ("Gather", {"axis": axis}),
    **dict.fromkeys(["reshape", "flatten", "unflatten", "squeeze", "expand_dims"], _reshape),
    **{name: _reduction(f"Reduce{name.title()}") for name in ("sum", "mean", "max", "min")},
    **{f"{name}_padding": _padding(f"{name.title()}Padding") for name in ("add", "remove", "gather")},
}


def _promotes(node: Node) -> bool:
    """Caffe2's arithmetic keeps one dtype, so that integers are divided as in C."""
    dtypes = {value.dtype for value in (*node.input_values, *node.output_values) if value.type}
    return node.op in ("add", "subtract", "multiply", "divide") and len(dtypes) > 1


def counterpart(node: Node, inputs: list[str], outputs: list[str], fresh: Callable[[str], str]) -> OperatorDef:
    _, operands, attrs = node.bound()
    found: Counterpart = (_PLAIN[node.op], {}) if node.op in _PLAIN and not _promotes(node) else None
    given = [operand is not None for operand in operands]
    if node.op in _WITH_ARGUMENTS and given == sorted(given, reverse=True):
        if not all(value.type for value in (*node.input_values, *node.output_values)):
            raise UnsupportedError("its types are not known; give the graph's inputs theirs with graph.retyped")
        found = Hook.of(_WITH_ARGUMENTS[node.op], attrs)((node,), attrs)
    if found is None:
        raise UnsupportedError(unsupported(f"writing {node!r} as a Caffe2 operator"))
    kind, arguments = found
    sizes = [fresh(f"{outputs[0]}_sizes")] if kind in ("Reshape", "Concat") else []
    return make_operator(kind, inputs, [*outputs, *sizes], **arguments)


def fill(name: str, data: np.ndarray) -> OperatorDef:
    kind = GIVEN_FILLS.get(data_type_of(data.dtype))
    if kind is None or (data.dtype == np.float64 and not np.array_equal(data, data.astype("float32"), equal_nan=True)):
        raise UnsupportedError(f"no Caffe2 fill holds the {data.dtype} constant {name!r} exactly; make it an input")
    return make_operator(kind, [], [name], shape=data.shape, values=data)
