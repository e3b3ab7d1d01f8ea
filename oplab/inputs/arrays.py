"""Descriptions of array arguments."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypedDict, Unpack

import ml_dtypes
import numpy as np

from oplab.errors import DefinitionError
from oplab.inputs.dims import Dim, Formula, SizeLimit, is_group, parse_dims, parse_limits
from oplab.types import as_dtype, dtype_name, is_inexact, kind_of

LAYOUTS = ("C", "F", "transposed", "strided", "reversed", "offset", "broadcast")
MAX_GROUP_RANK = 3
DEFAULT_BOUND = 1e4


class Shaping(TypedDict, total=False):
    """The keywords that every array description takes."""

    layouts: str | Sequence[str]
    """The memory layouts to try, out of `LAYOUTS`. All of them by default."""
    sizes: Mapping[str, Any]
    """Limits on named sizes: a number, a list, a `range`, or a function of other sizes."""
    rank: int | range
    """The allowed ranks, where `dims` has a group."""
    broadcastable: bool
    """Whether any axis may be 1, and leading axes absent, as NumPy's broadcasting allows."""


@dataclass(frozen=True, eq=False, repr=False)
class Array:
    """The valid values of one array argument. Made by `floats` and its siblings."""

    maker: str
    dims: tuple[Dim, ...]
    dtypes: tuple[np.dtype, ...]
    layouts: tuple[str, ...]
    ranks: range
    sizes: Mapping[str, SizeLimit] = field(default_factory=dict)
    broadcastable: bool = False
    low: float | Formula = -DEFAULT_BOUND
    high: float | Formula = DEFAULT_BOUND
    open_ends: tuple[bool, bool] = (False, False)
    """Whether `low` and `high` were left out, so that some examples may go past them."""
    nonfinite: bool = False
    below: str | None = None
    total: str | None = None
    order: str = "any"
    or_value: int | Formula | None = None

    def __repr__(self) -> str:
        words = [repr(" ".join(map(str, self.dims)))]
        words += [f"{key}={value!r}" for key, value in (("below", self.below), ("total", self.total)) if value]
        names = tuple(map(dtype_name, self.dtypes))
        return f"{self.maker}({', '.join(words)}, dtype={names[0] if len(names) == 1 else names!r})"


@dataclass(frozen=True)
class ListOf:
    element: Array
    counts: range


@dataclass(frozen=True)
class Optional:
    element: Array


def floats(
    dims: str,
    *,
    dtype: Any = "float32",
    low: float | None = None,
    high: float | None = None,
    nonfinite: bool = False,
    **shaping: Unpack[Shaping],
) -> Array:
    """A float array with values in `[low, high]`, and with inf and NaN too if `nonfinite`.

    Without a bound, most values lie within 10,000 of zero, and some examples reach the dtype's whole range. A complex
    dtype has both parts in the range.
    With several dtypes, one is drawn for each example and shared by the arguments that name the same ones.

    >>> floats("n d", dtype=("float32", "float16"), sizes={"d": range(4, 257, 4)})
    floats('n d', dtype=('float32', 'float16'))
    """
    bounds = {"low": -DEFAULT_BOUND if low is None else low, "high": DEFAULT_BOUND if high is None else high}
    open_ends = low is None, high is None
    return _describe("floats", dims, dtype, {"float"}, shaping, **bounds, open_ends=open_ends, nonfinite=nonfinite)


def integers(
    dims: str,
    *,
    dtype: Any = "int64",
    low: int | Formula = -int(DEFAULT_BOUND),
    high: int | Formula = int(DEFAULT_BOUND),
    **shaping: Unpack[Shaping],
) -> Array:
    """An integer array with values in `[low, high]` that fit its dtype. A bound may be a function of sizes."""
    return _describe("integers", dims, dtype, {"integer"}, shaping, low=low, high=high)


def booleans(dims: str, **shaping: Unpack[Shaping]) -> Array:
    """A boolean array."""
    return _describe("booleans", dims, "bool", {"boolean"}, shaping)


def strings(dims: str, *, width: int = 8, **shaping: Unpack[Shaping]) -> Array:
    """An array of byte strings of at most `width` bytes."""
    if not isinstance(width, int) or width < 1:
        raise DefinitionError(f"strings({dims!r}): width must be a whole number of 1 or more, got {width!r}")
    return _describe("strings", dims, f"S{width}", {"byte-string"}, shaping)


def arrays(dims: str, *, dtype: Any, nonfinite: bool = False, **shaping: Unpack[Shaping]) -> Array:
    """An array whose dtypes may be of different kinds, for an operator that only moves or compares data."""
    kinds = {"float", "integer", "boolean", "byte-string"}
    return _describe("arrays", dims, dtype, kinds, shaping, open_ends=(True, True), nonfinite=nonfinite)


def indices(
    dims: str,
    *,
    below: str,
    dtype: Any = "int64",
    order: str = "any",
    or_value: int | Formula | None = None,
    **shaping: Unpack[Shaping],
) -> Array:
    """Integers from 0 to one under the size named `below`.

    `order` is `"any"`, `"sorted"` (ascending, with repeats) or `"distinct"` (any order, without repeats).
    `or_value` is one further value to mix in, such as an ignore index. It may be a function of attributes.
    """
    if order not in ("any", "sorted", "distinct"):
        raise DefinitionError(f"indices({dims!r}): order must be 'any', 'sorted' or 'distinct', got {order!r}")
    return _describe("indices", dims, dtype, {"integer"}, shaping, below=below, low=0, order=order, or_value=or_value)


def lengths(
    dims: str, *, total: str, least: int | Formula = 0, dtype: Any = "int32", **shaping: Unpack[Shaping]
) -> Array:
    """Integers of `least` or more that add up to the size named `total`."""
    return _describe("lengths", dims, dtype, {"integer"}, shaping, total=total, low=least, high=math.inf)


def cumulative_lengths(
    dims: str, *, total: str, least: int | Formula = 0, dtype: Any = "int32", **shaping: Unpack[Shaping]
) -> Array:
    """Where each of several sequences starts, and then the size named `total`: FlashAttention's `cu_seqlens`.

    Each sequence has `least` elements or more.

    >>> cumulative_lengths("batch+1", total="tokens")
    cumulative_lengths('batch+1', total='tokens', dtype='int32')
    """
    values = {"total": total, "low": least, "high": math.inf, "order": "cumulative"}
    return _with_rank(1, 1, _describe("cumulative_lengths", dims, dtype, {"integer"}, shaping, **values))


def block_table(dims: str, *, below: str, dtype: Any = "int32", **shaping: Unpack[Shaping]) -> Array:
    """For a paged cache: the pages of each sequence, out of the size named `below`, in any order and none twice."""
    return _describe("block_table", dims, dtype, {"integer"}, shaping, below=below, low=0, order="distinct")


def probabilities(dims: str, *, dtype: Any = "float32", **shaping: Unpack[Shaping]) -> Array:
    """Floats from 0 to 1 that add up to 1 along the last axis, as nearly as their dtype allows."""
    values = {"low": 0, "high": 1, "order": "probabilities"}
    return _with_rank(1, None, _describe("probabilities", dims, dtype, {"float"}, shaping, **values))


def causal_mask(dims: str, *, dtype: Any = "bool", **shaping: Unpack[Shaping]) -> Array:
    """True, or 1, on and below the diagonal of the last two axes. As floats it is 0 there, and -inf elsewhere."""
    return _with_rank(2, None, _mask("causal", dims, dtype, shaping))


def padding_mask(dims: str, *, dtype: Any = "bool", **shaping: Unpack[Shaping]) -> Array:
    """True, or 1, for one or more elements at the start of the last axis. As floats it is 0 there, and then -inf."""
    return _with_rank(1, None, _mask("padding", dims, dtype, shaping))


def _mask(order: str, dims: str, dtype: Any, shaping: Shaping) -> Array:
    kinds = {"boolean", "integer", "float"}
    return _describe(f"{order}_mask", dims, dtype, kinds, shaping, low=0, high=1, order=order)


def _with_rank(least: int, most: int | None, described: Array) -> Array:
    if min(described.ranks) < least or max(described.ranks) > (most or math.inf):
        wanted = "one axis" if most else f"{least} or more axes"
        raise DefinitionError(f"{described!r} needs {wanted}; name {'it' if most else 'them'} in dims")
    return described


def lists(element: Array, *, count: int | range = range(1, 5)) -> ListOf:
    """A list of arrays. Named sizes are shared between its elements; `_` gives each a size of its own."""
    counts = range(count, count + 1) if isinstance(count, int) else count
    if not isinstance(counts, range) or not counts or min(counts) < 0:
        raise DefinitionError(f"lists: count must be a number or a range such as range(1, 5), got {count!r}")
    return ListOf(_require_array("lists", element), counts)


def optional(element: Array) -> Optional:
    """An array, or `None`."""
    return Optional(_require_array("optional", element))


def _require_array(maker: str, element: Any) -> Array:
    if not isinstance(element, Array):
        raise DefinitionError(f"{maker} takes an array description such as floats('n d'), got {element!r}")
    return element


def _describe(maker: str, dims: str, dtype: Any, kinds: set[str], shaping: Shaping, **values: Any) -> Array:
    call = f"{maker}({dims!r})"
    if unknown := set(shaping) - set(Shaping.__annotations__):
        raise TypeError(f"{call} has no keyword {min(unknown)!r}; see help(oplab.{maker})")
    parsed = parse_dims(dims)
    dtypes = tuple(map(as_dtype, dtype if isinstance(dtype, list | tuple) else [dtype]))
    if not dtypes or any(("float" if is_inexact(each) else kind_of(each)) not in kinds for each in dtypes):
        raise DefinitionError(f"{call} needs a {' or '.join(sorted(kinds))} dtype, got {dtype!r}")
    described = Array(
        maker,
        parsed,
        dtypes,
        _parse_layouts(call, shaping.get("layouts", LAYOUTS)),
        _parse_ranks(call, parsed, shaping.get("rank")),
        parse_limits(shaping.get("sizes")),
        shaping.get("broadcastable", False),
        **values,
    )
    _require_values(call, described)
    return described


def _parse_layouts(call: str, layouts: str | Sequence[str]) -> tuple[str, ...]:
    known = {layout.lower(): layout for layout in LAYOUTS} | {"contiguous": "C", "fortran": "F"}
    names = layouts.split() if isinstance(layouts, str) else list(layouts)
    if not names or any(str(name).lower() not in known for name in names):
        raise DefinitionError(f"{call}: layouts must be some of {', '.join(LAYOUTS)}; got {layouts!r}")
    chosen = {known[name.lower()] for name in names}
    return tuple(layout for layout in LAYOUTS if layout in chosen)


def _parse_ranks(call: str, dims: tuple[Dim, ...], rank: int | range | None) -> range:
    fixed = sum(not is_group(dim) for dim in dims)
    if rank is None:
        return range(fixed, fixed + 1 + (MAX_GROUP_RANK if fixed < len(dims) else 0))
    ranks = range(rank, rank + 1) if isinstance(rank, int) else rank
    if not isinstance(ranks, range) or not ranks or min(ranks) < fixed or (fixed == len(dims) and max(ranks) > fixed):
        raise DefinitionError(
            f"{call} names {fixed} axes, which does not fit rank={rank!r}; "
            "give a number or a range, and put '...' in dims for the axes that vary"
        )
    return ranks


def _require_values(call: str, described: Array) -> None:
    low, high = described.low, described.high
    if callable(low) or callable(high) or described.maker not in ("floats", "integers"):
        return
    for dtype in described.dtypes:
        limits = ml_dtypes.finfo(dtype) if is_inexact(dtype) else np.iinfo(dtype)
        if not max(low, float(limits.min)) <= min(high, float(limits.max)):
            raise DefinitionError(f"{call}: no {dtype} lies between low={low!r} and high={high!r}; widen the range")
