"""The call that is being built, and what its text fields mean."""

from __future__ import annotations

import ast
import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.errors import InputError
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.types import dtype_name, is_float

MOST_RANDOM_ELEMENTS = 1 << 27
_NUMBERS_BY_NAME = {"nan": math.nan, "inf": math.inf}


@dataclass(frozen=True)
class Operand:
    name: str
    array: np.ndarray
    code: str | None = None
    """How to make the array, where that is shorter than its elements."""


@dataclass(frozen=True)
class Call:
    operator: Operator
    operands: tuple[Any, ...]
    """For each input, an `Operand`, a list of them, or `None`."""
    attrs: dict[str, Any]
    device: str

    @property
    def inputs(self) -> tuple[Any, ...]:
        return map_leaves(lambda operand: operand.array, self.operands)

    def infer(self) -> Any:
        """The output types, or `None` if only running can tell."""
        if not self.operator.has_shape_rule:
            return None
        return self.operator.prepare(*self.operator.bind(self.inputs, self.attrs))

    def run(self) -> Any:
        """On copies, so that a kernel that writes into its inputs cannot change the next run."""
        output = self.operator(*map_leaves(np.copy, self.inputs), **self.attrs, device=self.device)
        return map_leaves(np.asarray, output)

    @property
    def elements(self) -> int:
        return sum(array.size for array in leaves(self.inputs))


class _NamedNumbers(ast.NodeTransformer):
    def visit_Name(self, node: ast.Name) -> ast.AST:
        return ast.Constant(_NUMBERS_BY_NAME[node.id.lower()]) if node.id.lower() in _NUMBERS_BY_NAME else node


def parse_literal(name: str, text: str, example: str) -> Any:
    """A Python literal, with `nan` and `inf`. Nothing that is typed is run."""
    try:
        return ast.literal_eval(_NamedNumbers().visit(ast.parse(text.strip(), mode="eval")))
    except (SyntaxError, ValueError, TypeError, RecursionError, MemoryError):
        raise InputError(f"{name} cannot be read; write it as a Python literal, such as {example}") from None


def typed_operand(name: str, text: str, dtype: str) -> Operand:
    values = parse_literal(name, text, "[[1, 2], [3, nan]]")
    try:
        with np.errstate(over="ignore"):
            exact, array = np.array(values), np.array(values, dtype)
    except (ValueError, TypeError, OverflowError) as error:
        raise InputError(f"{name} is not an array of {dtype}: {error}") from None
    if exact.dtype == object or (array.dtype.kind in "iub" and not np.array_equal(exact, array)):
        raise InputError(f"{name} holds values that {dtype} cannot; change them, or the dtype")
    return Operand(name, array)


def random_operand(name: str, text: str, dtype: str, seed: int) -> Operand:
    shape = parse_literal(name, text or "()", "1024, 256")
    shape = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not all(type(size) is int and size >= 0 for size in shape):
        raise InputError(f"the shape of {name} is {shape}; give sizes of 0 or more, such as 1024, 256")
    if math.prod(shape) > MOST_RANDOM_ELEMENTS:
        raise InputError(f"{name} would have {math.prod(shape):,} elements; the limit is {MOST_RANDOM_ELEMENTS:,}")
    method, arguments = ("standard_normal", (shape,)) if is_float(np.dtype(dtype)) else ("integers", (0, 2, shape))
    array = getattr(np.random.default_rng(seed), method)(*arguments).astype(dtype)
    return Operand(
        name, array, f"np.random.default_rng({seed}).{method}({', '.join(map(str, arguments))}).astype({dtype!r})"
    )


def literal_of(array: np.ndarray) -> str:
    """Text that `typed_operand` reads back."""
    if array.ndim:
        return f"[{', '.join(literal_of(np.asarray(row, array.dtype)) for row in array)}]"
    return str(array[()]) if is_float(array.dtype) else repr(array.item())


def attribute_text(value: Any) -> str:
    """Text that `parse_literal` reads back, for what has any."""
    if isinstance(value, np.dtype) or (isinstance(value, type) and issubclass(value, np.generic)):
        return repr(dtype_name(np.dtype(value)))
    return repr(value.tolist() if isinstance(value, np.ndarray | np.generic) else value)
