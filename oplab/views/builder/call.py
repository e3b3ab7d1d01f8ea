"""The call that is being built, and what its text fields mean."""

from __future__ import annotations

import ast
import math
import reprlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from oplab.errors import InputError
from oplab.nesting import leaves, map_leaves
from oplab.operators import Operator
from oplab.types import dtype_name, format_shape, is_float

MOST_RANDOM_ELEMENTS = 1 << 27
_DEEPEST = 32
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
    _shape_of(name, values, np.dtype(dtype))
    with np.errstate(over="ignore"):
        return Operand(name, np.array(values, dtype))


def _shape_of(name: str, values: Any, dtype: np.dtype, depth: int = 0) -> tuple[int, ...]:
    """Refuses, by its position, whatever NumPy would refuse or silently change."""
    if not isinstance(values, list | tuple):
        if problem := _problem_with(values, dtype):
            raise InputError(f"{name} is {reprlib.repr(values)}, which {dtype} cannot hold; {problem}")
        return ()
    if depth == _DEEPEST:
        raise InputError(f"{name.partition('[')[0]} has more than {_DEEPEST} axes; take some brackets away")
    shapes = [_shape_of(f"{name}[{at}]", each, dtype, depth + 1) for at, each in enumerate(values)]
    for at, shape in enumerate(shapes):
        if shape != shapes[0]:
            first, other = (
                f"has shape {format_shape(each)}" if each else "is one value" for each in (shapes[0], shape)
            )
            raise InputError(
                f"{name} is ragged: {name}[0] {first}, but {name}[{at}] {other}; make the rows equally long"
            )
    return len(shapes), *(shapes[0] if shapes else ())


def _problem_with(value: Any, dtype: np.dtype) -> str | None:
    if dtype.kind == "S":
        fits = (
            isinstance(value, bytes | str)
            and len(value) <= dtype.itemsize
            and (type(value) is bytes or value.isascii())
        )
        return None if fits else f"write at most {dtype.itemsize} bytes, such as b'a'"
    if not isinstance(value, complex | float | int if dtype.kind == "c" else float | int):
        return "write numbers in square brackets, such as [[1, 2], [3, nan]]"
    if dtype.kind not in "iub":
        is_too_long = isinstance(value, int) and abs(value) >= 2**63
        return "write it as a float, such as 1e30, or as inf" if is_too_long else None
    low, high = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    fits = low <= value <= high and value == int(value)  # type: ignore[operator, arg-type]
    return None if fits else f"write a whole number from {low} to {high}, or choose another dtype"


def random_operand(name: str, text: str, dtype: str, seed: int) -> Operand:
    shape = parse_literal(name, text or "()", "1024, 256")
    shape = tuple(shape) if isinstance(shape, list | tuple) else (shape,)
    if not all(type(size) is int and size >= 0 for size in shape):
        raise InputError(f"the shape of {name} is {shape}; give sizes of 0 or more, such as 1024, 256")
    if len(shape) > _DEEPEST or max(shape, default=0) > MOST_RANDOM_ELEMENTS >= math.prod(shape):
        limits = f"at most {_DEEPEST} sizes, of at most {MOST_RANDOM_ELEMENTS:,}"
        raise InputError(f"the shape of {name} is {reprlib.repr(shape)}; give {limits}")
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
