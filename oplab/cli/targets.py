"""From `FILE_OR_MODULE[::NAME]` to the arguments of `check`."""

from __future__ import annotations

import argparse
import difflib
import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Mapping
from pathlib import Path
from types import ModuleType
from typing import Any

import oplab
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.operators import Operator, registry

Target = dict[str, Any]
"""The fields of a `Request`."""
SYNTAX = "FILE_OR_MODULE[::NAME]"
_ARGUMENTS_OF_CHECK = set(inspect.signature(oplab.check).parameters)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("for a plain function (CODE is a NAME beside it, or FILE_OR_MODULE::NAME)")
    group.add_argument("--like", metavar="OPERATOR", help="borrow the inputs and definition of a catalogue operator")
    group.add_argument("--reference", metavar="CODE", help="the function that is right by definition")
    group.add_argument("--backward", metavar="CODE", help="its gradient: backward(grad, output, inputs)")
    group.add_argument("--out", metavar="DIMS", help="the dims of the output that it writes into, such as 'n d'")
    group = parser.add_argument_group("crashes and hangs")
    group.add_argument(
        "--isolate", action=argparse.BooleanOptionalAction, help="insist on a worker process, or use none"
    )
    group.add_argument("--timeout", metavar="S", type=float, help="a call this long is a hang; default: 30 or more")


def find(text: str, options: argparse.Namespace) -> list[Target]:
    """Imports the code, which runs it."""
    source, separator, name = text.partition("::")
    module = _import(source)
    found = [_member(module, name)] if separator else _defined_in(module)
    flags = {
        "like": options.like and registry.lookup(options.like),
        "reference": options.reference and _code(options.reference, module),
        "backward": options.backward and _code(options.backward, module),
        "out": options.out,
        "isolate": options.isolate,
        "timeout": options.timeout,
    }
    given = {flag: value for flag, value in flags.items() if value is not None}
    return [_arguments(each, text) | given | {"variables": vars(module)} for each in found]


def _arguments(value: Any, text: str) -> Target:
    arguments = dict(value) if isinstance(value, Mapping) else {"target": value}
    if not callable(arguments.get("target")):
        raise DefinitionError(
            f"{text} is a {type(value).__name__}; name an operator, a graph, a function, "
            "or a dict of check's arguments with a 'target'"
        )
    if unknown := [name for name in arguments if name not in _ARGUMENTS_OF_CHECK]:
        raise DefinitionError(f"{text}: check has no argument {unknown[0]!r}; take it out of the dict")
    return arguments


def _defined_in(module: ModuleType) -> list[Any]:
    def is_target(value: Any) -> bool:
        if isinstance(value, Operator):
            return f"{value.definition.__module__}.".startswith(f"{module.__name__}.")
        return isinstance(value, Graph) or (isinstance(value, dict) and callable(value.get("target")))

    values = [value for value in [*vars(module).values(), *registry.everything()] if is_target(value)]
    # A dict that has an operator as its target says how to check that operator.
    described = {id(value["target"]) for value in values if isinstance(value, dict)}
    found = list({id(value): value for value in values if id(value) not in described}.values())
    if not found:
        raise DefinitionError(
            f"{module.__name__} defines no operator, graph or dict of check's arguments; "
            "add ::NAME for a plain function, and say what is right with --like or --reference"
        )
    return found


def _code(text: str, beside: ModuleType) -> Any:
    source, separator, name = text.rpartition("::")
    return _member(_import(source) if separator else beside, name)


def _member(module: ModuleType, name: str) -> Any:
    value: Any = module
    for part in name.split("."):
        if not hasattr(value, part):
            close = difflib.get_close_matches(part, dir(value), n=1)
            raise DefinitionError(
                f"{module.__name__} has no {name!r}" + (f"; did you mean {close[0]!r}?" if close else "")
            )
        value = getattr(value, part)
    return value


def _import(source: str) -> ModuleType:
    if source.endswith(".py") or os.sep in source or os.path.isfile(source):
        return _import_file(Path(source))
    if not all(part.isidentifier() for part in source.split(".")):
        raise DefinitionError(f"{source!r} is neither a Python file nor a module; write {SYNTAX}")
    return _import_from(Path.cwd(), source)


def _import_file(given: Path) -> ModuleType:
    """Under the name that its neighbours would import it by, so that relative imports and replay code work."""
    path = (given / "__init__.py" if given.is_dir() else given).resolve()
    if path.suffix != ".py" or "." in path.stem or not path.is_file():
        problem = "cannot be imported as Python" if given.exists() else "does not exist"
        raise DefinitionError(f"{given} {problem}; name a file such as kernels.py, or a module")
    root = next(folder for folder in path.parents if not (folder / "__init__.py").exists())
    name = ".".join(path.relative_to(root).with_suffix("").parts).removesuffix(".__init__")
    module = _import_from(root, name)
    if Path(getattr(module, "__file__", None) or "").resolve() != path:
        raise DefinitionError(f"{given} has the name of a module that is already loaded, {module!r}; rename the file")
    return module


def _import_from(folder: Path, name: str) -> ModuleType:
    sys.path.insert(0, str(folder))
    try:
        return importlib.import_module(name)
    except (Exception, SystemExit) as error:
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise DefinitionError(f"there is no module {name!r} here or installed; write {SYNTAX}") from None
        report = traceback.TracebackException.from_exception(error)
        machinery = (__file__, importlib.__file__, "<frozen importlib")
        report.stack[:] = [frame for frame in report.stack if not frame.filename.startswith(machinery)]
        raise DefinitionError(f"importing {name} failed:\n{''.join(report.format()).rstrip()}") from None
