"""An example with some of its values changed by hand, and the code that makes the same changes."""

from __future__ import annotations

import ast
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from oplab.checker import Example, with_strides
from oplab.checker.model.failure import format_index
from oplab.checker.model.layouts import layout_name
from oplab.checker.report.replay import CodeWriter
from oplab.checker.shrink.operands import Operand
from oplab.errors import InputError
from oplab.layout import Layout
from oplab.types import dtype_name, is_float
from oplab.views.steps import named_arrays
from oplab.views.tensors import Index


def element(value: Any, dtype: np.dtype) -> Any:
    """`value`, or the text that a user typed for it, as a Python scalar that `dtype` can hold."""
    try:
        if is_float(dtype):
            with np.errstate(over="raise"):
                if np.isinf(dtype.type(float(value))) and np.isfinite(float(value)):
                    raise OverflowError
            return float(value)
        parsed = ast.literal_eval(value.strip()) if isinstance(value, str) else value
        if np.array(parsed, dtype).item() == parsed:
            return parsed
    except (ValueError, TypeError, SyntaxError, ArithmeticError):
        pass
    hint = "2.5, -1e4, inf or nan" if is_float(dtype) else repr(np.ones((), dtype).item())
    raise InputError(f"{value!r} is not a value that {dtype_name(dtype)} holds; write one such as {hint}")


@dataclass(frozen=True)
class Edits:
    original: Example
    values: dict[str, dict[Index, Any]] = field(default_factory=dict)
    """By the name of the array, and then by index."""
    latest: tuple[str, Index, Any] | None = None
    """With its value as it was given."""

    def with_value(self, name: str, index: Index, value: Any) -> Edits:
        arrays = named_arrays(self.original)
        if name not in arrays:
            raise InputError(f"there is no input {name!r}; choose one of {', '.join(arrays)}")
        shape = arrays[name].shape
        if len(index) != len(shape) or not all(0 <= at < size for at, size in zip(index, shape, strict=True)):
            raise InputError(f"{name} has shape {list(shape)}, so it has no element {list(index)}")
        parsed = element(value, arrays[name].dtype)
        # The latest comes last, since elements along a stride of 0 are one.
        others = {at: each for at, each in self.values.get(name, {}).items() if at != index}
        return Edits(self.original, self.values | {name: others | {index: parsed}}, (name, index, value))

    def _parts(self) -> dict[str, Operand]:
        upstream = [Operand(at, True) for at, each in enumerate(self.original.upstream or ()) if each is not None]
        parts = [*map(Operand, range(len(self.original.arrays))), *upstream]
        return {
            name: part for name, part in zip(named_arrays(self.original), parts, strict=True) if name in self.values
        }

    def example(self) -> Example:
        """In the original's layouts, which may be what the failure needs."""
        example = self.original
        for name, part in self._parts().items():
            layout = Layout.of(part.array(example))
            array = with_strides(part.array(example), layout.strides, layout.offset)
            for index, value in self.values[name].items():
                array[index] = value
            example = part.replaced(example, array)
        return example

    def code(self, original: str) -> str:
        """Lines that leave the edited example in `example`, given an expression for the original."""
        lines = [f"example = {original}"]
        for name, part in self._parts().items():
            array, at = part.array(self.original), part.position
            source, layout = f"example.{'upstream' if part.is_upstream else 'arrays'}[{at}]", Layout.of(array)
            strided = f"oplab.with_strides({source}, {layout.strides}, {layout.offset})"
            lines.append(f"edited = {f'{source}.copy()' if layout_name(array) == 'C' else strided}")
            for index, value in self.values[name].items():
                lines.append(f"edited{format_index(index) or '[()]'} = {CodeWriter({}).value(value)}")
            count = len(self.original.upstream or ())
            upstream = "".join("edited, " if each == at else f"example.upstream[{each}], " for each in range(count))
            change = f"changed(upstream=({upstream.strip()}))" if part.is_upstream else f"with_array({at}, edited)"
            lines.append(f"example = example.{change}")
        return "\n".join(lines)
