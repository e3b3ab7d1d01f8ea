"""`oplab replay`."""

from __future__ import annotations

import argparse
from collections.abc import Iterator
from pathlib import Path

from oplab.checker import Counterexample, Report, api
from oplab.checker.model.parameters import name_of
from oplab.checker.resolve.request import Request
from oplab.cli import output, targets
from oplab.cli.targets import Target
from oplab.errors import DefinitionError, FormatError, OplabError

HELP = """\
run saved counterexamples again

A saved file holds no code, so you say which code to run. With ::NAME, every
file runs on that; without, each runs on the target that it was found in.

examples:
  oplab replay kernels.py findings/
  oplab replay kernels.py::fixed_softmax overflow.oplab --like softmax"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", metavar=targets.SYNTAX, help="the code to import and run")
    parser.add_argument("saved", nargs="+", type=Path, metavar="SAVED", help="a counterexample, or a folder of them")
    targets.add_arguments(parser)
    output.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    paths = [path for given in options.saved for path in _files(given)]
    with output.user_output(options):
        found = targets.find(options.code, options)
    return output.present(_replays(paths, found, is_named="::" in options.code), options)


def _files(given: Path) -> list[Path]:
    if not given.exists():
        raise DefinitionError(f"{given} does not exist; name a saved counterexample, or a folder of them")
    if not (paths := sorted(given.rglob("*.oplab")) if given.is_dir() else [given]):
        raise DefinitionError(f"{given} holds no .oplab file, so there is nothing to replay")
    return paths


def _replays(paths: list[Path], found: list[Target], is_named: bool) -> Iterator[Report | OplabError]:
    from oplab.checker.report import saving

    for path in paths:
        try:
            saved = saving.load(path)
        except (FormatError, OSError) as error:
            yield FormatError(str(error))
            continue
        try:
            for target in found if is_named else _origins(saved, found):
                report = api.run(_request(saved, target))
                report.notes.append(f"replayed from {path}")
                yield report
        except OplabError as error:
            yield DefinitionError(f"{path}: {error}")


def _origins(saved: Counterexample, found: list[Target]) -> list[Target]:
    # One of an operator's several kernels goes by "softmax on cpu".
    names = (saved.name, saved.name.rpartition(" on ")[0])
    if not (origins := [target for target in found if name_of(target["target"]) in names]):
        raise DefinitionError(f"it was found in {saved.name!r}, which is not among the targets; choose one with ::NAME")
    return origins


def _request(saved: Counterexample, target: Target) -> Request:
    keywords = Request(**target).keywords()
    return Request(target["target"], saved, variables=target["variables"], **keywords)
