"""The derivatives of NumPy's operations. They run on traced arrays, so that their own steps round too."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

Rule = Callable[..., Any]
"""`rule(grad, result, *operands)` gives the gradient of one operand."""


def _slope(slope: Callable[..., Any]) -> Rule:
    return lambda grad, *rest: grad * slope(*rest)


def _same(grad: Any, *_: Any) -> Any:
    return grad


def _negated(grad: Any, *_: Any) -> Any:
    return -grad


def _flat(grad: Any, *_: Any) -> Any:
    return np.zeros(grad.shape)


_UNARY: dict[str, Callable[[Any, Any], Any]] = {
    "absolute": lambda y, x: np.sign(x),
    "fabs": lambda y, x: np.sign(x),
    "square": lambda y, x: 2 * x,
    "sqrt": lambda y, x: 0.5 / y,
    "cbrt": lambda y, x: 1 / (3 * y * y),
    "reciprocal": lambda y, x: -y * y,
    "exp": lambda y, x: y,
    "exp2": lambda y, x: y * math.log(2),
    "expm1": lambda y, x: np.exp(x),
    "log": lambda y, x: 1 / x,
    "log2": lambda y, x: 1 / x / math.log(2),
    "log10": lambda y, x: 1 / x / math.log(10),
    "log1p": lambda y, x: 1 / (1 + x),
    "sin": lambda y, x: np.cos(x),
    "cos": lambda y, x: -np.sin(x),
    "tan": lambda y, x: 1 + y * y,
    "arcsin": lambda y, x: 1 / np.sqrt((1 - x) * (1 + x)),
    "arccos": lambda y, x: -1 / np.sqrt((1 - x) * (1 + x)),
    "arctan": lambda y, x: np.square(1 / np.hypot(x, 1)),
    "sinh": lambda y, x: np.cosh(x),
    "cosh": lambda y, x: np.sinh(x),
    "tanh": lambda y, x: (1 - y) * (1 + y),
    "arcsinh": lambda y, x: 1 / np.hypot(x, 1),
    "arccosh": lambda y, x: 1 / np.sqrt(x - 1) / np.sqrt(x + 1),
    "arctanh": lambda y, x: 1 / ((1 - x) * (1 + x)),
    "erf": lambda y, x: np.exp(-x * x) * (2 / math.sqrt(math.pi)),
    "erfc": lambda y, x: np.exp(-x * x) * (-2 / math.sqrt(math.pi)),
    "expit": lambda y, x: y * (1 - y),
}
_UFUNCS: dict[str, tuple[Rule, ...]] = {
    **{name: (_slope(slope),) for name, slope in _UNARY.items()},
    **dict.fromkeys(("sign", "floor", "ceil", "rint", "trunc", "floor_divide", "heaviside"), (_flat, _flat)),
    "positive": (_same,),
    "conjugate": (_same,),
    "negative": (_negated,),
    "add": (_same, _same),
    "subtract": (_same, _negated),
    "multiply": (_slope(lambda y, a, b: b), _slope(lambda y, a, b: a)),
    "divide": (lambda g, y, a, b: g / b, lambda g, y, a, b: -g * y / b),
    "power": (
        _slope(lambda y, a, b: b * a ** np.where(b == 0, 0, b - 1)),
        _slope(lambda y, a, b: y * np.log(np.where(a == 0, 1, a))),
    ),
    "hypot": (_slope(lambda y, a, b: a / y), _slope(lambda y, a, b: b / y)),
    "arctan2": (
        _slope(lambda y, a, b: b / np.hypot(a, b) / np.hypot(a, b)),
        _slope(lambda y, a, b: -a / np.hypot(a, b) / np.hypot(a, b)),
    ),
    "logaddexp": (_slope(lambda y, a, b: np.exp(a - y)), _slope(lambda y, a, b: np.exp(b - y))),
    "remainder": (_same, _slope(lambda y, a, b: -np.floor_divide(a, b))),
    "fmod": (_same, _slope(lambda y, a, b: -np.rint((a - y) / b))),
    "copysign": (_slope(lambda y, a, b: np.sign(a) * np.sign(y)), _flat),
    "matmul": (
        lambda g, y, a, b: g[..., None] * b if np.ndim(b) == 1 else _by_left(g, a, b),
        lambda g, y, a, b: g[..., None] * a if np.ndim(b) == 1 else _by_right(g, a, b),
    ),
}


def _by_left(grad: Any, a: Any, b: Any) -> Any:
    return (b @ grad[..., None])[..., 0] if a.ndim == 1 else grad @ np.swapaxes(b, -1, -2)


def _by_right(grad: Any, a: Any, b: Any) -> Any:
    return a[:, None] * grad[..., None, :] if a.ndim == 1 else np.swapaxes(a, -1, -2) @ grad


def of_ufunc(name: str) -> tuple[Rule | None, ...]:
    """A rule for each operand. One that is missing leaves the gradient to differences."""
    return _UFUNCS.get(name.removesuffix(" (vectorized)"), ())


def of_reduction(name: str, axis: Any, keepdims: bool, where: Any) -> tuple[Rule, ...]:
    def spread(array: Any) -> Any:
        return array if keepdims or axis is None else np.expand_dims(array, axis)

    def of_product(grad: Any, y: Any, x: Any) -> Any:
        is_zero = x == 0
        rest = np.prod(np.where(is_zero, 1, x), axis, keepdims=True)
        zeros = np.sum(is_zero, axis, keepdims=True)
        return spread(grad) * np.where(zeros > is_zero, 0, rest / np.where(is_zero, 1, x))

    rules = {
        "add": lambda grad, y, x: spread(grad) if where is True else np.where(where, spread(grad), 0),
        "multiply": of_product,
        "logaddexp": lambda grad, y, x: spread(grad) * np.exp(x - spread(y)),
    }
    return (rules[name],) if name in rules and (where is True or name == "add") else ()


def of_running_sum(axis: int) -> tuple[Rule, ...]:
    return (lambda grad, y, x: np.flip(np.cumsum(np.flip(grad, axis), axis), axis),)


def of_einsum(subscripts: str, count: int) -> tuple[Rule | None, ...]:
    terms, arrow, result = subscripts.replace(" ", "").partition("->")
    labels = terms.split(",")

    def rule_for(position: int) -> Rule | None:
        own, others = labels[position], labels[:position] + labels[position + 1 :]
        letters, seen = own.removeprefix("..."), "".join([result, *others])
        if not arrow or len(set(letters)) < len(letters):
            return None
        kept = "".join(letter for letter in letters if letter in seen)
        summed = tuple(at - len(letters) for at, letter in enumerate(letters) if letter not in seen)
        formula = f"{','.join([result, *others])}->{'...' * ('...' in seen)}{kept}"
        return lambda grad, y, *operands: np.expand_dims(
            np.einsum(formula, grad, *operands[:position], *operands[position + 1 :]), summed
        )

    return tuple(map(rule_for, range(count)))
