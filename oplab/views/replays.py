"""What the views make of a counterexample's replay code. It is read as syntax, and never run."""

from __future__ import annotations

import ast
import contextlib
import re
import textwrap
from dataclasses import dataclass, field
from typing import Any

from oplab.checker import Counterexample, Report
from oplab.errors import DefinitionError

CODE_KEYWORDS = ("backward", "reference", "reference_backward", "like")


def counterexample_of(found: Any) -> Counterexample:
    if isinstance(found, Report):
        if found.counterexample is None:
            raise DefinitionError(f"the check of {found.name} did not fail, so it has no counterexample; display it")
        return found.counterexample
    if not isinstance(found, Counterexample):
        raise DefinitionError(f"expected a failing report or a counterexample, got {type(found).__name__}")
    return found


def slug(name: str) -> str:
    """A part of an identifier or of a file name."""
    return re.sub(r"\W+", "_", name, flags=re.ASCII).strip("_")[:60] or "kernel"


def regression_test(found: Report | Counterexample) -> str:
    """The source of a pytest test that fails until the kernel is repaired."""
    found = counterexample_of(found)
    if not found.replay:
        raise DefinitionError(f"this counterexample of {found.name} has no replay code; rerun it to get some")
    imports, _, body = found.replay.partition("\n\n")
    return f"{imports}\n\n\ndef test_{slug(found.name)}_regression():\n{textwrap.indent(body, '    ')}\n"


@dataclass
class Call:
    """How the check was called."""

    names: dict[str, str] = field(default_factory=dict)
    """For `target` and each of `CODE_KEYWORDS` that was given: its name, or nothing if it had none."""
    options: dict[str, Any] = field(default_factory=dict)
    """The keywords that are plain values, such as `rtol`."""


def call_in(replay: str) -> Call:
    try:
        nodes = [node for node in ast.walk(ast.parse(replay.rpartition("\n")[2])) if isinstance(node, ast.Call)]
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        nodes = []
    if not nodes or not nodes[0].args:
        return Call({"target": ""})
    call = Call({"target": _dotted(nodes[0].args[0])})
    for keyword in nodes[0].keywords:
        if keyword.arg in CODE_KEYWORDS:
            call.names[keyword.arg] = _dotted(keyword.value)
        elif keyword.arg:
            with contextlib.suppress(ValueError, TypeError):
                call.options[keyword.arg] = ast.literal_eval(keyword.value)
    return call


def _dotted(node: ast.expr) -> str:
    text = ast.unparse(node)
    return text if all(part.isidentifier() for part in text.split(".")) else ""
