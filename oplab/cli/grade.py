"""`oplab grade`."""

from __future__ import annotations

import argparse
import importlib.util
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from oplab.checker import Report
from oplab.checker.model.case import VARIATIONS
from oplab.checker.model.precision import DECLARED
from oplab.cli import output
from oplab.errors import DefinitionError, OplabError
from oplab.timing.clock import format_seconds

HELP = """\
grade solutions to KernelBench's problems

A problem defines Model, get_inputs and get_init_inputs, and a solution defines
ModelNew. Given two folders, it pairs the files that have the same path in each.

examples:
  oplab grade problem.py solution.py --time
  oplab grade level1 generated --json"""

_EXAMPLES = 40
_LONGEST_SUMMARY = 90


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("problem", type=Path, metavar="PROBLEM", help="a file, or a folder of them")
    parser.add_argument("solution", type=Path, metavar="SOLUTION", help="a file, or a folder of them")
    parser.add_argument("--time", action="store_true", help="time each passing solution against its problem")
    parser.add_argument("--device", help="default: cuda if PyTorch has a GPU, and otherwise cpu")
    parser.add_argument("--precision", choices=DECLARED, help="arithmetic that solutions may use on purpose")
    parser.add_argument("--vary", nargs="*", choices=VARIATIONS, default=["values"], help="default: values")
    parser.add_argument("--examples", metavar="N", type=int, default=_EXAMPLES, help=f"default: {_EXAMPLES}")
    parser.add_argument("--seconds", metavar="S", type=float, help="a time budget for each solution")
    parser.add_argument("--seed", metavar="N", type=int, help="the same seed gives the same report")
    parser.add_argument("--timeout", metavar="S", type=float, help="a call this long is a hang; default: 60")
    output.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    if not importlib.util.find_spec("torch"):
        raise DefinitionError("grade needs PyTorch; install it with: pip install torch")
    import torch

    from oplab.grading.grade import grade

    pairs, times = _pairs(options.problem, options.solution), dict[int, tuple[float, float]]()
    device = options.device or ("cuda" if torch.cuda.is_available() else "cpu")
    keywords = {
        name: getattr(options, name) for name in ("precision", "vary", "examples", "seconds", "seed", "timeout")
    }

    def graded() -> Iterator[Report | OplabError]:
        for name, problem, solution in pairs:
            try:
                result = grade(problem, solution, device, options.time, **keywords)
            except OplabError as error:
                yield error
                continue
            result.report.name = name
            if result.seconds:
                times[id(result.report)] = own, new = result.seconds
                result.report.tried["speed"] = (
                    f"{own / new:.2f} times the problem's: {format_seconds(new)} against {format_seconds(own)}"
                )
            yield result.report

    def speed(report: Report) -> dict[str, Any]:
        own, new = times.get(id(report), (None, None))
        return {"problem_seconds": own, "solution_seconds": new, "speedup": own and new and own / new}

    width = max(len(name) for name, *_ in pairs)

    def row(report: Report) -> str:
        speedup = f"{found:.2f}x" if (found := speed(report)["speedup"]) else ""
        summary = report.summary.partition("\n")[0]
        summary = summary if len(summary) <= _LONGEST_SUMMARY else summary[: _LONGEST_SUMMARY - 3] + "..."
        return f"{report.name:<{width}}  {report.verdict.upper():<12}  " + f"{speedup:>8}  " * options.time + summary

    return output.present(graded(), options, row if options.problem.is_dir() else None, speed if options.time else None)


def _pairs(problems: Path, solutions: Path) -> list[tuple[str, Path, Path]]:
    if problems.is_dir() != solutions.is_dir():
        raise DefinitionError(f"only one of {problems} and {solutions} is a folder; name two files, or two folders")
    if not problems.is_dir():
        return [(solutions.name, problems, solutions)]
    found = sorted(
        each.relative_to(problems) for each in problems.rglob("*.py") if not each.name.startswith(("_", "."))
    )
    if not found:
        raise DefinitionError(f"{problems} holds no Python file; name the folder of the problems")
    return [(str(each), problems / each, solutions / each) for each in found]
