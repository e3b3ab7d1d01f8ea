"""Reports as text, JSON, HTML and an exit status."""

from __future__ import annotations

import argparse
import contextlib
import enum
import json
import math
import re
import sys
from collections import Counter
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from oplab.checker import Counterexample, Report
from oplab.errors import DefinitionError, OplabError

JSON_VERSION = 1
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


class Exit(enum.IntEnum):
    PASS = 0
    FAIL = 1
    MISUSE = 2
    INCONCLUSIVE = 3
    ERROR = 4
    INTERRUPTED = 130


def printable(value: object) -> str:
    """Text from a file must not be able to drive the terminal."""
    return _CONTROL_CHARACTERS.sub(lambda match: ascii(match[0])[1:-1], str(value))


def complain(problem: object) -> None:
    print(f"oplab: {printable(problem)}", file=sys.stderr)


def output_file(text: str) -> Path:
    """As an argument's type: refuses before the work, not after it."""
    path = Path(text)
    if path.is_dir() or not path.parent.is_dir():
        raise argparse.ArgumentTypeError(f"{text!r} is not a file in a folder that exists")
    return path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("output")
    group.add_argument("--json", action="store_true", help="print one JSON object in place of the text")
    group.add_argument("--html", metavar="FILE", type=output_file, help="also write a self-contained HTML report")


def write(path: Path, text: str) -> None:
    from oplab.writing import write_atomically

    write_atomically(path, text.encode(errors="backslashreplace"))


def write_html(path: Path, reports: Iterable[Report | Counterexample]) -> None:
    from oplab.views import html_report

    write(path, html_report(reports))


def print_json(**fields: Any) -> None:
    print(json.dumps({"version": JSON_VERSION, **fields}, indent=2, allow_nan=False))


def user_output(options: argparse.Namespace) -> contextlib.AbstractContextManager[Any]:
    """Keeps what the code under test prints out of the JSON."""
    return contextlib.redirect_stdout(sys.stderr if options.json else sys.stdout)


def present(
    results: Iterable[Report | OplabError],
    options: argparse.Namespace,
    row: Callable[[Report], str] | None = None,
    fields: Callable[[Report], dict[str, Any]] | None = None,
) -> Exit:
    """Prints each result as it comes. An error stands for something that could not be checked, and stops no other.

    `row` gives one line in place of a report's text, and `fields` more for its JSON.
    """
    reports: list[Report] = []
    errors: list[str] = []
    interrupted = False
    with user_output(options):
        try:
            for result in results:
                if isinstance(result, OplabError):
                    complain(result)
                    errors.append(str(result))
                    continue
                reports.append(result)
                if not options.json:
                    print(printable(row(result) if row else f"{result}\n"), flush=True)
                if result.interrupted:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            interrupted = True
    if not (reports or errors or interrupted):
        raise DefinitionError("there was nothing to check")
    verdicts = Counter(report.verdict for report in reports)
    status = _status(verdicts, errors, interrupted)
    if options.json:
        data = [report_data(report) | (fields(report) if fields else {}) for report in reports]
        print_json(status=status.name.lower(), reports=data, errors=errors)
    else:
        others = {"inconclusive": verdicts["inconclusive"], "not checked": len(errors)}
        words = [f"{verdicts['pass']} passed", f"{verdicts['fail']} failed"]
        words += [f"{count} {word}" for word, count in others.items() if count]
        print(", ".join(words) + "; interrupted" * interrupted)
    if options.html:
        write_html(options.html, reports)
    return status


def _status(verdicts: Counter[str], errors: list[str], interrupted: bool) -> Exit:
    if interrupted:
        return Exit.INTERRUPTED
    if errors:
        return Exit.MISUSE
    if verdicts["fail"]:
        return Exit.FAIL
    return Exit.INCONCLUSIVE if verdicts["inconclusive"] else Exit.PASS


def report_data(report: Report) -> dict[str, Any]:
    return {
        "name": report.name,
        "verdict": report.verdict,
        "summary": report.summary,
        "seed": report.seed,
        "examples": report.examples,
        "resolution": {part: float(each) if math.isfinite(each) else None for part, each in report.resolution.items()},
        "tried": report.tried,
        "skipped": report.skipped,
        "notes": report.notes,
        "counterexample": report.counterexample and counterexample_data(report.counterexample),
    }


def counterexample_data(found: Counterexample) -> dict[str, Any]:
    """A description. The exact values are in `replay`, and in a saved file."""
    example = found.example
    return {
        "name": found.name,
        "part": found.failure.part,
        "kind": found.failure.kind,
        "message": found.failure.message,
        "inputs": [
            {"name": name, "dtype": str(array.dtype), "shape": array.shape}
            for name, array in zip(example.names, example.arrays, strict=True)
        ],
        "attrs": {name: repr(value) for name, value in example.attrs.items()},
        "trigger": [{"kind": each.kind, "sentence": str(each)} for each in found.trigger],
        "steps": len(found.steps),
        "node": found.node,
        "traceback": found.failure.traceback,
        "replay": found.replay,
    }
