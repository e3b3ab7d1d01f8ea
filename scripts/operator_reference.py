"""Writes docs/reference.md from the registry. Run it after changing a public operator."""

from __future__ import annotations

import inspect
from pathlib import Path

from oplab import Operator, ops
from oplab.inputs import ListOf, Signature
from oplab.inputs.signature import array_of
from oplab.types import dtype_name

PAGE = Path(__file__).resolve().parents[1] / "docs" / "reference.md"
INTRODUCTION = """\
# Operator reference

<!-- Written by scripts/operator_reference.py. Edit the operators' docstrings, and run that. -->

Every public operator of `oplab.ops`. [Operators](operators.md) has the rules that they all follow.

Each table lists the inputs that `oplab.check(mine, like=...)` draws, with the size names that `sizes=` takes. The
operator itself may accept more, such as other ranks. In a shape, `...` and `*name` stand for any number of axes.
"""


def inputs_table(operator: Operator, signature: Signature) -> str:
    rows = ["| Input | Shape | Dtypes | Notes |", "| --- | --- | --- | --- |"]
    for position, (name, description) in enumerate(zip(operator.input_names, signature.arguments, strict=True)):
        if (array := array_of(description)) is None:
            continue
        notes = {
            "a list": isinstance(description, ListOf),
            "optional": operator.is_optional(position),
            "broadcasts": array.broadcastable,
            f"below `{array.below}`": array.below,
            f"adds up to `{array.total}`": array.total,
        }
        shape, dtypes = ", ".join(map(str, array.dims)), ", ".join(map(dtype_name, array.dtypes))
        rows.append(
            f"| `{name}` | `[{shape}]` | {dtypes} | {', '.join(note for note, holds in notes.items() if holds)} |"
        )
    return "\n".join(rows)


def entry(operator: Operator) -> str:
    prose, prompt, example = (inspect.getdoc(operator) or "").partition(">>>")
    devices = ", ".join(sorted({"cpu", *operator.kernels}))
    parts = [
        f"### {operator.name}",
        f"`{operator!r}`",
        prose.strip(),
        f"```text\n{prompt}{example.rstrip()}\n```" if prompt else "",
        inputs_table(operator, operator.signatures[0]),
        f"Devices: {devices}. Gradient: {'yes' if operator.gradient_rule else 'none'}.",
    ]
    return "\n\n".join(filter(None, parts))


def reference() -> str:
    operators = [getattr(ops, name) for name in ops.__all__]
    families: dict[str, list[Operator]] = {}
    for operator in operators:
        module = operator.definition.__module__.rpartition(".")[2]
        families.setdefault(module.replace("_", " ").capitalize(), []).append(operator)
    index, sections = ["| Family | Operators |", "| --- | --- |"], []
    for family, members in sorted(families.items()):
        index.append(f"| {family} | {', '.join(f'[{each.name}](#{each.name})' for each in members)} |")
        sections += [f"## {family}", *map(entry, members)]
    return "\n\n".join([INTRODUCTION.rstrip(), "\n".join(index), *sections]) + "\n"


if __name__ == "__main__":
    PAGE.write_text(reference(), encoding="utf-8")
