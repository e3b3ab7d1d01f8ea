"""The notebook's variables: what the user calls an object, and what a name that they type stands for."""

from __future__ import annotations

import functools
import re
import sys
from types import ModuleType
from typing import Any

from oplab.checker import Counterexample, Report
from oplab.errors import DefinitionError

ALWAYS = {"oplab": "oplab", "np": "numpy", "functools": "functools"}
"""The modules that a box may name without a cell that imports them."""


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


def namespace() -> dict[str, Any]:
    """What an expression in a box can see."""
    return {name: sys.modules[module] for name, module in ALWAYS.items()} | _variables()


def look_up(name: str) -> Any:
    """A variable, or an attribute of one; `None` if there is none. Nothing is evaluated."""
    first, *attributes = name.split(".")
    return _attribute(namespace().get(first), attributes)


def _attribute(owner: Any, path: list[str]) -> Any:
    return functools.reduce(lambda value, each: getattr(value, each, None), path, owner)


def spelling(path: str) -> str | None:
    """How the notebook reaches what is imported by `path`: `np.tanh` for `numpy.tanh`. Nothing is imported."""
    parts, variables = path.split("."), {name: each for name, each in namespace().items() if name[:1] != "_"}
    found = []
    for count in range(len(parts), 0, -1):
        if (owner := sys.modules.get(".".join(parts[:count]))) is None:
            continue
        value = _attribute(owner, parts[count:])
        if value is None:
            continue
        through = [".".join([name, *parts[count:]]) for name, each in variables.items() if each is owner]
        # A function is often defined in another module than the one that it is imported from.
        modules = {name: each for name, each in variables.items() if isinstance(each, ModuleType)}
        found += through + [
            f"{name}.{parts[-1]}" for name, each in modules.items() if vars(each).get(parts[-1]) is value
        ]
        found += [name for name, each in variables.items() if each is value]
    return next(iter(found), None)


def evaluate(expression: str) -> Any:
    """Only for what the user has put in a box, or a check of theirs has written."""
    try:
        return eval(expression, namespace())
    except NameError as error:
        raise DefinitionError(
            f"{error.name!r} is not defined in this notebook; define or import it in a cell first"
        ) from None
    except (SyntaxError, AttributeError, ValueError) as error:
        raise DefinitionError(f"{expression!r} is neither a function's name nor a lambda: {error}") from None


def imports_for(code: str) -> list[str]:
    """The lines that `code` needs, to run in a cell."""
    missing = [
        name for name in ALWAYS if name not in _variables() and name != "oplab" and re.search(rf"\b{name}\.", code)
    ]
    return [f"import {ALWAYS[name]}" + f" as {name}" * (name != ALWAYS[name]) for name in missing]
