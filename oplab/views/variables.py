"""The notebook's variables: what the user calls an object, and what a name that they type stands for."""

from __future__ import annotations

import sys
from typing import Any

from oplab.checker import Counterexample, Report
from oplab.errors import DefinitionError


def _variables() -> dict[str, Any]:
    return dict(vars(sys.modules["__main__"]))


def name_of(value: Any, default: str) -> str:
    """An expression for `value`. IPython's `_7` serves when it has no better name; its `_` changes with every cell."""
    names = []
    for name, each in _variables().items():
        if each is value:
            names.append(name)
        elif type(each) is Report and isinstance(value, Counterexample) and each.counterexample is value:
            names.append(f"{name}.counterexample")
    lasting = [name for name in names if name.partition(".")[0].strip("_")]
    return min(lasting, key=lambda name: name.startswith("_"), default=default)


def offer(name: str, value: Any) -> None:
    """Gives the notebook a variable, unless the name stands for a different kind of thing."""
    if isinstance(_variables().get(name, value), type(value)):
        setattr(sys.modules["__main__"], name, value)


def callables() -> list[str]:
    variables = _variables().items()
    return sorted(name for name, each in variables if callable(each) and not isinstance(each, type) and name[0] != "_")


def look_up(name: str) -> Any:
    """A variable, or an attribute of one. Nothing is evaluated or imported."""
    first, *attributes = name.split(".")
    try:
        value = {"oplab": sys.modules["oplab"], **_variables()}[first]
        for attribute in attributes:
            value = getattr(value, attribute)
    except (KeyError, AttributeError):
        raise DefinitionError(
            f"{name!r} is not defined in this notebook; define or import it in a cell first"
        ) from None
    return value


def is_defined(name: str) -> bool:
    try:
        return callable(look_up(name))
    except DefinitionError:
        return False
