"""Applies `attrs=`, `sizes=`, `dtype=` and the like to descriptions that came from elsewhere."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.inputs import Array, Signature, floats
from oplab.inputs.dims import parse_limits
from oplab.inputs.signature import array_of
from oplab.types import as_dtype, is_inexact


def narrowed(
    signature: Signature, request: Request, written: frozenset[int] = frozenset(), names: Sequence[str] = ()
) -> Signature:
    """`written` are the arguments that the kernel writes, which therefore cannot be broadcast."""
    sizes = dict(request.sizes or {})

    def narrow(position: int, description: Any) -> Any:
        if (array := array_of(description)) is None:
            return description
        array = _narrowed_array(array, request, names[position] if position < len(names) else "")
        if request.rank is not None and position == 0:
            array = replace(array, ranks=floats(" ".join(map(str, array.dims)), rank=request.rank).ranks)
        if position in written:
            array = replace(array, layouts=tuple(name for name in array.layouts if name != "broadcast") or ("C",))
        return array if isinstance(description, Array) else replace(description, element=array)

    arguments = [narrow(position, description) for position, description in enumerate(signature.arguments)]
    if unknown := set(sizes) - {*signature.size_names, *signature.group_names}:
        known = ", ".join([*signature.size_names, *signature.group_names])
        raise DefinitionError(f"check: sizes= names {min(unknown)!r}, but the sizes of {signature!r} are: {known}")
    result = signature.changed(arguments, {**signature.attrs, **(request.attrs or {})})
    result.sizes = {**signature.sizes, **parse_limits(sizes)}
    if not request.empty:
        result.sizes = {name: _without_zero(limit) for name, limit in result.sizes.items()}
    return result


def _without_zero(limit: Any) -> Any:
    return limit if callable(limit) or limit[0] or len(limit) == 1 else limit[1:]


def _narrowed_array(array: Array, request: Request, name: str) -> Array:
    if request.layouts is not None:
        array = replace(array, layouts=floats("", layouts=request.layouts).layouts)
    bounds = request.bounds_of(name)
    if not any(map(is_inexact, array.dtypes)):
        named = [each.get(name) if isinstance(each, Mapping) else None for each in (request.low, request.high)]
        return _bounded(array, *named) if array.maker == "integers" else array
    if request.dtype is not None:
        wanted = request.dtype if isinstance(request.dtype, list | tuple) else [request.dtype]
        dtypes = tuple(map(as_dtype, wanted))
        if odd := [str(dtype) for dtype in dtypes if not is_inexact(dtype) and dtype not in array.dtypes]:
            raise DefinitionError(f"check: dtype={odd[0]!r} does not suit {array!r}; give a float dtype")
        array = replace(array, dtypes=dtypes)
    elif request.like is not None:
        # An operator takes many dtypes; a kernel written to be like it takes float32, unless its author says more.
        array = replace(array, dtypes=tuple(dtype for dtype in array.dtypes if dtype == "float32") or array.dtypes[:1])
    return _bounded(array, *bounds) if array.order == "any" else array


def _bounded(array: Array, low: Any, high: Any) -> Array:
    if low is None and high is None:
        return array
    open_ends = array.open_ends[0] and low is None, array.open_ends[1] and high is None
    low, high = (old if new is None else new for old, new in ((array.low, low), (array.high, high)))
    floats("", low=low, high=high)  # refuses an empty range
    return replace(array, low=low, high=high, open_ends=open_ends)
