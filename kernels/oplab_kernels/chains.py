"""A chain of elementwise steps as data, and what each step that can be fused does to one element."""

from __future__ import annotations

from typing import NamedTuple

FLOATS = ("float16", "bfloat16", "float32", "float64")

_ACTIVATIONS = "relu leaky_relu elu selu sigmoid hard_sigmoid softsign softplus silu mish gelu_none gelu_tanh"
_OTHER_SCALARS = "tanh_backward prelu threshold rsqrt erf"
_CALLED = [*_OTHER_SCALARS.split(), *(name + end for name in _ACTIVATIONS.split() for end in ("", "_backward"))]

# In a formula, {0} is the first argument, {all} is all of them, and {real} is the type that the step computes in.
_ARITHMETIC = {
    "add": "{0} + {1}",
    "subtract": "{0} - {1}",
    "multiply": "{0} * {1}",
    "divide": "{0} / {1}",
    "negative": "-{0}",
    "abs": "abs({0})",
    "square": "{0} * {0}",
    "sqrt": "np.sqrt({0})",
    "reciprocal": "{real}(1) / {0}",
    "floor": "np.floor({0})",
    "ceil": "np.ceil({0})",
    "round": "np.rint({0})",
    "sign": "{real}(1) if {0} > 0 else {real}(-1) if {0} < 0 else abs({0})",
    "maximum": "{0} if ({0} > {1}) | ({0} != {0}) else {1}",
    "minimum": "{0} if ({0} < {1}) | ({0} != {0}) else {1}",
    "clip": "{1} if {0} < {1} else {2} if {0} > {2} else {0}",
    "cast": "{0}",
    "where": "{1} if {0} else {2}",
    **{name: f"scalars.{name}({{all}})" for name in _CALLED},
}
_FLOAT32_ONLY = {"exp": "scalars.exp({0})", "tanh": "tanh({0})"}
"""In float64 a loop would call the C library for each element, where NumPy uses vectors. So it would for `log`."""
_TESTS = {
    "equal": "{0} == {1}",
    "not_equal": "{0} != {1}",
    "less": "{0} < {1}",
    "less_equal": "{0} <= {1}",
    "greater": "{0} > {1}",
    "greater_equal": "{0} >= {1}",
    "isnan": "{0} != {0}",
    "isfinite": "abs({0}) < {real}(np.inf)",
    "logical_and": "({0} != 0) & ({1} != 0)",
    "logical_or": "({0} != 0) | ({1} != 0)",
    "logical_xor": "({0} != 0) ^ ({1} != 0)",
    "logical_not": "{0} == 0",
}
EXACT = ("negative", "abs", "floor", "ceil", "round", "sign", "maximum", "minimum", "clip", "relu", "relu_backward")
"""Their results fit the dtype of their operands."""


class Step(NamedTuple):
    name: str
    operands: tuple[int, ...]
    """Positions among the chain's inputs and then its steps."""
    parameters: int
    """How many numbers follow the operands."""
    dtype: str


class Chain(NamedTuple):
    inputs: tuple[str, ...]
    """Their dtypes."""
    steps: tuple[Step, ...]
    results: tuple[int, ...]


def working_type(dtypes: list[str]) -> str:
    return "float64" if "float64" in dtypes else "float32"


def formula(name: str, operands: list[str], result: str) -> str | None:
    """For these dtypes; `None` if a loop cannot do as well as the step's own kernel."""
    if not {*operands, result} <= {*FLOATS, "bool"}:
        return None
    if result == "bool":
        return _TESTS.get(name)
    if working_type([*operands, result]) == "float32":
        return _ARITHMETIC.get(name) or _FLOAT32_ONLY.get(name)
    return None if result in ("float16", "bfloat16") else _ARITHMETIC.get(name)  # It would be rounded twice.
