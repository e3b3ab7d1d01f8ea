"""The `dims` notation, and limits on named sizes.

A dimension is a name (`n`), a number (`3`), `_` for a size that is shared with nothing, or a group of any number of
axes (`...` or `*name`). Equal names and equal groups have equal sizes across the arguments of a call. Names and numbers
may be multiplied and added: `2*k`, `kv_heads*group`, `n+1`.
"""

from __future__ import annotations

import inspect
import keyword
import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from numbers import Integral
from typing import Any

from oplab.errors import DefinitionError

Dim = str | int
Formula = Callable[..., Any]
"""A function whose parameters are named after sizes, groups or attributes: `lambda d: d // 2`."""
SizeLimit = Sequence[int] | Formula

OWN_SIZE = "_"
ELLIPSIS = "..."
_HOW_TO_WRITE = 'write names or numbers with spaces between, such as "n d", "3 2*n" or "... d", and "" for a scalar'


def parse_dims(text: str) -> tuple[Dim, ...]:
    if not isinstance(text, str):
        raise DefinitionError(f"dims must be a string, got {text!r}; {_HOW_TO_WRITE}")
    dims: list[Dim] = []
    for token in text.split():
        if token.isascii() and token.isdigit():
            dims.append(int(token))
        elif token == ELLIPSIS or _is_name(token.removeprefix("*")) or formula_in(token):
            dims.append(token)
        else:
            raise DefinitionError(f"dims {text!r} has {token!r}, which is neither a name nor a size; {_HOW_TO_WRITE}")
    return tuple(dims)


def _is_name(token: str) -> bool:
    return token.isidentifier() and not keyword.iskeyword(token)


@cache
def formula_in(dim: Dim) -> Formula | None:
    """For a dimension such as `2*k+1`."""
    terms = [term.split("*") for term in str(dim).split("+")]
    words = [word for term in terms for word in term]
    names = list(dict.fromkeys(word for word in words if _is_name(word) and word != OWN_SIZE))
    if len(words) < 2 or not names or not all(word in names or (word.isascii() and word.isdigit()) for word in words):
        return None

    def formula(*sizes: int) -> int:
        known = dict(zip(names, sizes, strict=True))
        return sum(math.prod(known[word] if word in known else int(word) for word in term) for term in terms)

    parameters = [inspect.Parameter(name, inspect.Parameter.POSITIONAL_ONLY) for name in names]
    formula.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return formula


def is_group(dim: Dim) -> bool:
    return isinstance(dim, str) and (dim == ELLIPSIS or dim.startswith("*"))


def name_of(dim: Dim) -> str:
    """The name under which formulas and size limits know a dimension."""
    return str(dim).removeprefix("*")


def parse_limits(sizes: Mapping[str, Any] | None) -> dict[str, SizeLimit]:
    """Each limit as a formula, or as the allowed sizes in ascending order."""
    return {name: _parse_limit(name, limit) for name, limit in (sizes or {}).items()}


def _parse_limit(name: str, limit: Any) -> SizeLimit:
    if callable(limit):
        return limit
    allowed: Sequence[int] = ()
    if isinstance(limit, range):
        allowed = limit if limit.step > 0 else limit[::-1]
    elif isinstance(limit, Integral):
        allowed = (int(limit),)
    elif isinstance(limit, list | set) and all(isinstance(size, Integral) for size in limit):
        allowed = tuple(sorted(set(map(int, limit))))
    if not allowed or allowed[0] < 0:
        raise DefinitionError(
            f"the limit {limit!r} on size {name!r} is not usable; give sizes of 0 or more as a number, a list such as "
            "[32, 64], a range such as range(1, 100), multiples such as range(4, 257, 4), or a function of other sizes"
        )
    return allowed


@cache
def parameters_of(formula: Formula) -> tuple[str, ...]:
    return tuple(inspect.signature(formula).parameters)


def evaluate(value: Any, lookup: Callable[[str], Any]) -> Any:
    """`value`, or its result if it is a formula."""
    return value(*map(lookup, parameters_of(value))) if inspect.isfunction(value) else value
