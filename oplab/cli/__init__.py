"""The `oplab` command."""

from __future__ import annotations

import argparse
import importlib.metadata
import io
import os
import sys
import traceback
from collections.abc import Sequence

from oplab.cli import check, demo, grade, lab, replay, show
from oplab.cli.output import Exit, complain
from oplab.errors import OplabError

__all__ = ["main"]

_COMMANDS = {"lab": lab, "demo": demo, "check": check, "grade": grade, "replay": replay, "show": show}
_EXIT_CODES = """\
exit status:
  0  everything passed          3    nothing failed, but something was inconclusive
  1  something failed           4    an unexpected error
  2  misuse, or a bad file      130  interrupted"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Runs the command, and returns its exit status."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # a user's names may not fit the terminal's encoding
    try:
        return options.run(options)
    except BrokenPipeError:  # as under `| head`; Python would complain again on flushing at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.ERROR
    except (OplabError, OSError) as error:
        complain(error)
        return Exit.MISUSE
    except KeyboardInterrupt:
        complain("interrupted")
        return Exit.INTERRUPTED
    except (Exception, SystemExit):
        traceback.print_exc(file=sys.stderr)
        return Exit.ERROR  # Python's own status would read as a verdict


def _parser() -> argparse.ArgumentParser:
    as_written = argparse.RawDescriptionHelpFormatter
    parser = argparse.ArgumentParser(
        "oplab",
        description="Is this tensor operator right, and if not, what is the smallest input that shows it?",
        epilog=_EXIT_CODES,
        formatter_class=as_written,
        allow_abbrev=False,
    )
    parser.add_argument("--version", action="version", version=f"oplab {importlib.metadata.version('oplab')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(
            name,
            help=module.HELP.partition("\n")[0],
            description=module.HELP,
            epilog=_EXIT_CODES if module in (check, grade, replay) else None,
            formatter_class=as_written,
            allow_abbrev=False,
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    return parser
