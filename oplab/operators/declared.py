"""The shape rule that follows from input descriptions and an `out=` declaration."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from oplab.errors import DefinitionError
from oplab.inputs import Array, Signature
from oplab.inputs.dims import Dim, evaluate, formula_in, is_group, name_of, parameters_of, parse_dims
from oplab.inputs.matching import Sizes, match_sizes
from oplab.nesting import leaves, map_leaves
from oplab.types import TensorType, is_float


class DeclaredOutputs:
    """Outputs declared as dims (the dtype follows the float inputs), as descriptions, or as a tuple of those."""

    def __init__(self, out: Any, signature: Signature) -> None:
        self.out = tuple(out) if isinstance(out, list) else out
        known = {*signature.size_names, *signature.group_names, *signature.attrs}
        for declared in leaves(self.out):
            if not isinstance(declared, str | Array):
                raise DefinitionError(
                    f"out={out!r} is not understood; give dims such as 'n d', a description such as "
                    "integers('n'), or a tuple of those for several outputs"
                )
            for dim in _dims_of(declared):
                names = parameters_of(formula) if (formula := formula_in(dim)) else [name_of(dim)]
                if isinstance(dim, str) and not known.issuperset(names):
                    raise DefinitionError(
                        f"out={out!r} uses the size {dim!r}, but the sizes are: {', '.join(sorted(known))}; "
                        f"derive it, as in sizes={{{name_of(dim)!r}: lambda n: n + 1}}"
                    )

    def __call__(self, signature: Signature, operands: Mapping[str, Any], attrs: Mapping[str, Any]) -> Any:
        sizes = {**attrs, **match_sizes(signature, operands, attrs)}
        dtypes = [tensor.dtype for tensor in leaves(tuple(operands.values())) if hasattr(tensor, "dtype")]
        following = next(filter(is_float, dtypes), dtypes[0] if dtypes else "float32")

        def type_of(declared: str | Array) -> TensorType:
            follows = isinstance(declared, str) or len(declared.dtypes) > 1
            return TensorType(following if follows else declared.dtypes[0], _shape(_dims_of(declared), sizes))  # type: ignore[union-attr]

        return map_leaves(type_of, self.out)


def _dims_of(declared: str | Array) -> tuple[Dim, ...]:
    return parse_dims(declared) if isinstance(declared, str) else declared.dims


def _shape(dims: tuple[Dim, ...], sizes: Sizes) -> list[int | None]:
    shape: list[int | None] = []
    for dim in dims:
        if (formula := formula_in(dim)) and all(sizes.get(name) is not None for name in parameters_of(formula)):
            sizes = {**sizes, str(dim): evaluate(formula, sizes.__getitem__)}
        shape += sizes.get(name_of(dim), ()) if is_group(dim) else [dim if isinstance(dim, int) else sizes.get(dim)]
    return shape
