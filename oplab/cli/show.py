"""`oplab show`."""

from __future__ import annotations

import argparse
from collections import Counter
from pathlib import Path
from typing import Any

import oplab
from oplab.cli import output
from oplab.errors import DefinitionError
from oplab.loading import is_onnx

HELP = """\
print a saved counterexample, graph or workspace, or an ONNX model

No code is run, from the file or anywhere else.

examples:
  oplab show overflow.oplab
  oplab show model.onnx --svg model.svg"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", type=Path, metavar="FILE", help="what to open")
    parser.add_argument(
        "--svg", metavar="FILE", type=output.output_file, help="also draw a graph, with its modules folded"
    )
    output.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    opened = oplab.load(options.file)
    kind = type(opened).__name__.lower()
    for flag, needs in (("svg", "graph"), ("html", "counterexample")):
        if (path := getattr(options, flag)) and kind != needs:
            raise DefinitionError(f"--{flag} is for a {needs}, and {options.file} holds a {kind}; leave it out")
        if path and path.exists() and path.samefile(options.file):
            raise DefinitionError(f"--{flag} would overwrite {options.file} itself; name another file")
    if options.json:
        output.print_json(**{kind: _data(opened, is_onnx(options.file))})
    else:
        print(output.printable(opened))
    if options.svg:
        output.write(options.svg, opened.folded().to_svg())
    if options.html:
        output.write_html(options.html, [opened])
    return output.Exit.PASS


def _data(opened: Any, is_model: bool) -> dict[str, Any]:
    if isinstance(opened, oplab.Counterexample):
        return output.counterexample_data(opened)
    if isinstance(opened, oplab.Graph):
        from oplab.formats import graph_to_text

        summary = {"name": opened.name, "operators": Counter(node.op for node in opened.nodes)}
        return summary if is_model else summary | {"text": graph_to_text(opened)}  # The text spells out every weight.
    return {name: {"dtype": str(each.dtype), "shape": each.shape} for name, each in opened.types.items()}
