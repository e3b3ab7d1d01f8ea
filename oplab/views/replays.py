"""What the views make of a counterexample's replay code. It is read as syntax, and never run."""

from __future__ import annotations

import ast
import builtins
import hashlib
import os
import re
import textwrap
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from oplab.checker import Counterexample, Report
from oplab.checker.model.example import arrays_in
from oplab.checker.report.replay import FILL_IN, CodeWriter, TooLarge
from oplab.checker.report.sources import bound_in
from oplab.errors import DefinitionError, OplabError
from oplab.types import TensorType

_FROM_A_FILE = re.compile(r"^example = oplab\.load\(.*$", re.MULTILINE)
_PACKED_IN_A_TEST = 1 << 21
"""Bytes of one array. Every drawn example fits."""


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


def regression_test(found: Report | Counterexample, folder: str | os.PathLike[str] = ".") -> str:
    """The source of a pytest test that fails until the kernel is repaired.

    It holds the example, unless an array takes over 2 MB. That is saved in `folder`, for the test to find beside it.
    """
    found = counterexample_of(found)
    replay, name = Replay.read(found.replay), slug(found.name)
    if "target" not in replay.sources:
        raise DefinitionError(f"this counterexample of {found.name} has no replay code; rerun it to get some")
    head, _, body = found.replay.partition("\n\n")
    imports, after = head.splitlines(), ""
    if _FROM_A_FILE.search(body):  # which is a temporary one
        writer = CodeWriter({}, found._calling, _PACKED_IN_A_TEST)
        try:
            writer.lines.append(f"return {writer.example(found.example)}")
            example, imports = f"{name}_example()".lstrip("0123456789"), [*writer.imports, *imports]
            after = f"\n\ndef {example}:\n{_indented(writer.lines)}"
        except TooLarge:
            example = f"oplab.load(Path(__file__).with_name({_saved_in(folder, found).name!r}))"
            imports.insert(0, "from pathlib import Path")
        body = _FROM_A_FILE.sub(lambda _: f"example = {example}", body)
    imports = list(dict.fromkeys(imports))
    imports += [f"# Import {', '.join(replay.undefined)} here."] * bool(replay.undefined)
    return "\n".join([*imports, "", "", f"def test_{name}_regression():", _indented([body])]) + after


def _indented(lines: list[str]) -> str:
    return textwrap.indent("\n".join(lines), "    ") + "\n"


def _saved_in(folder: str | os.PathLike[str], found: Counterexample) -> Path:
    """Named by its values, so that it replaces no other example."""
    digest = hashlib.sha256()
    for array in arrays_in([found.example.inputs, found.example.upstream]):
        digest.update(array.tobytes())
    path = Path(folder) / f"{slug(found.name)}-{digest.hexdigest()[:8]}.oplab"
    if not path.exists():
        replace(found, steps=found.steps[-1:], trigger=[]).save(path)
    return path


def what_a_test_needs(test: str) -> list[str]:
    """What is left for the user to do, for one of `regression_test`."""
    names = re.search(r"^# Import (.*) here\.$", test, re.MULTILINE)
    file = re.search(r"with_name\('(.*?)'\)", test)
    return [
        *([f"import {names[1]} there"] if names else []),
        *(["fill in what has no name"] if FILL_IN in test else []),
        *([f"keep {file[1]} beside it, which is now in {Path.cwd()}"] if file else []),
    ]


@dataclass
class Replay:
    """How the check was called."""

    sources: dict[str, str] = field(default_factory=dict)
    """For `target` and each keyword that is code: its expression."""
    options: dict[str, Any] = field(default_factory=dict)
    """The keywords that are plain values, such as `rtol`."""
    imports: dict[str, str] = field(default_factory=dict)
    """By name, the dotted path that it stands for."""
    own: set[str] = field(default_factory=set)
    """The names that the replay itself assigns or defines."""
    undefined: list[str] = field(default_factory=list)
    """Those that it takes from where it is pasted."""

    @classmethod
    def read(cls, code: str) -> Replay:
        try:
            return cls._of(ast.parse(code))
        except (SyntaxError, ValueError, RecursionError, MemoryError):
            return cls()

    @classmethod
    def _of(cls, tree: ast.Module) -> Replay:
        replay = cls()
        for line in tree.body:
            if isinstance(line, ast.ImportFrom):
                replay.imports |= {each.asname or each.name: f"{line.module}.{each.name}" for each in line.names}
            elif isinstance(line, ast.Import):
                roots = [(each, each.name.partition(".")[0]) for each in line.names]
                replay.imports |= {each.asname or root: each.name if each.asname else root for each, root in roots}
            elif isinstance(line, ast.FunctionDef):
                replay.own.add(line.name)
            elif isinstance(line, ast.Assign):
                replay.own |= {each.id for each in line.targets if isinstance(each, ast.Name)}
        replay.undefined = sorted(
            {name for line in tree.body for name in free_names(line)} - {*replay.imports, *replay.own}
        )
        calls = [node for line in tree.body[-1:] for node in ast.walk(line) if isinstance(node, ast.Call)]
        if calls and calls[0].args:
            replay.sources["target"] = ast.unparse(calls[0].args[0])
            for keyword in filter(lambda each: each.arg, calls[0].keywords):
                try:
                    replay.options[str(keyword.arg)] = _plain(keyword.value)
                except (ValueError, TypeError, OplabError):
                    replay.sources[str(keyword.arg)] = ast.unparse(keyword.value)
        return replay


def free_names(tree: ast.AST) -> set[str]:
    used = {each.id for each in ast.walk(tree) if isinstance(each, ast.Name)}
    return used - bound_in(tree) - set(vars(builtins))


def _plain(node: ast.expr) -> Any:
    """A literal, in which the types that `out=` declares may stand."""
    if isinstance(node, ast.Call) and ast.unparse(node.func) == "oplab.TensorType":
        return TensorType(*map(ast.literal_eval, node.args))
    if isinstance(node, ast.Tuple | ast.List):
        return (tuple if isinstance(node, ast.Tuple) else list)(map(_plain, node.elts))
    return ast.literal_eval(node)
