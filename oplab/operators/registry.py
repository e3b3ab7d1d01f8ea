"""Operators by name: how graphs and lower layers reach the catalogue without importing it."""

from __future__ import annotations

import difflib

from oplab.errors import DefinitionError
from oplab.operators import changes, opaque
from oplab.operators.operator import USER_PREFIX, Operator


class _BuiltIns:
    """The built-in operators as attributes, for the families of `oplab.ops`, whose rules use each other's."""

    def __getattr__(self, name: str) -> Operator:
        raise AttributeError(f"no built-in operator is named {name!r}")

    def __reduce__(self) -> str:
        return "ops"  # By name, or a rule that is sent to another process would take the whole catalogue along.


ops = _BuiltIns()
_operators: dict[str, Operator] = {}
_unlisted: dict[str, Operator] = {}


def register(operator: Operator, listed: bool = True) -> None:
    """Adds an operator, in place of any earlier one with its key. One that only rewrites make is not `listed`."""
    (_operators if listed else _unlisted)[operator.key] = operator
    if operator.built_in and listed:
        setattr(ops, operator.name, operator)
    changes.note()


def find(key: str) -> Operator | None:
    return _operators.get(key) or _unlisted.get(key) or (opaque.named(key) if opaque.is_opaque_name(key) else None)


def lookup(key: str) -> Operator:
    if operator := find(key):
        return operator
    close = difflib.get_close_matches(key, _operators, n=1)
    hint = f"did you mean {close[0]!r}?" if close else "define it with @oplab.op, or import the module that does"
    raise DefinitionError(f"no operator is named {key!r}; {hint}")


def catalogue() -> list[Operator]:
    """The built-in operators, by name."""
    return [operator for key, operator in sorted(_operators.items()) if not key.startswith(USER_PREFIX)]


def everything() -> list[Operator]:
    return [operator for _, operator in sorted(_operators.items())]
