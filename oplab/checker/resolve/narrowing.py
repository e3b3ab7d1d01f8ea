"""Applies `attrs=`, `sizes=`, `dtype=` and the like to descriptions that came from elsewhere."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.inputs import Array, Signature, floats
from oplab.inputs.dims import parse_limits
from oplab.inputs.signature import array_of
from oplab.types import as_dtype, is_inexact


def narrowed(signature: Signature, request: Request, written: frozenset[int] = frozenset()) -> Signature:
    """`written` are the arguments that the kernel writes, which therefore cannot be broadcast."""
    sizes = dict(request.sizes or {})

    def narrow(position: int, description: Any) -> Any:
        if (array := array_of(description)) is None:
            return description
        array = _narrowed_array(array, request)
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
    return result


def _narrowed_array(array: Array, request: Request) -> Array:
    if request.layouts is not None:
        array = replace(array, layouts=floats("", layouts=request.layouts).layouts)
    if not any(map(is_inexact, array.dtypes)):
        return array
    if request.dtype is not None:
        wanted = request.dtype if isinstance(request.dtype, list | tuple) else [request.dtype]
        dtypes = tuple(map(as_dtype, wanted))
        if odd := [str(dtype) for dtype in dtypes if not is_inexact(dtype) and dtype not in array.dtypes]:
            raise DefinitionError(f"check: dtype={odd[0]!r} does not suit {array!r}; give a float dtype")
        array = replace(array, dtypes=dtypes)
    elif request.like is not None:
        # An operator takes many dtypes; a kernel written to be like it takes float32, unless its author says more.
        array = replace(array, dtypes=tuple(dtype for dtype in array.dtypes if dtype == "float32") or array.dtypes[:1])
    if request.low is not None or request.high is not None:
        low, high = (old if new is None else new for old, new in ((array.low, request.low), (array.high, request.high)))
        floats("", low=low, high=high)  # type: ignore[arg-type]  # refuses an empty range
        open_ends = array.open_ends[0] and request.low is None, array.open_ends[1] and request.high is None
        array = replace(array, low=low, high=high, open_ends=open_ends)
    return array
