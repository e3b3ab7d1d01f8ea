"""`oplab check`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from concurrent.futures import Executor

import oplab
from oplab.checker import Report, api
from oplab.checker.model import settings
from oplab.checker.resolve.request import Request
from oplab.cli import output, targets
from oplab.cli.targets import Target
from oplab.errors import DefinitionError, OplabError

HELP = """\
check the operators in a file or module

Without ::NAME it checks every operator defined there, every graph, and every
dict of arguments for oplab.check, such as {"target": f, "like": ops.softmax}.

examples:
  oplab check kernels.py
  oplab check kernels.py::fast_softmax --like softmax --out 'n d'
  oplab check mypackage.ops --profile thorough --workers 8 --save findings"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("code", nargs="+", metavar=targets.SYNTAX, help="the code to import and check")
    group = parser.add_argument_group("how hard to look")
    group.add_argument("--profile", choices=settings.PROFILES, help="default: OPLAB_PROFILE, or dev")
    group.add_argument("--examples", metavar="N", type=int, help="for each target; default: as the profile says")
    group.add_argument("--seconds", metavar="S", type=float, help="a time budget for each target")
    group.add_argument("--seed", metavar="N", type=int, help="the same seed gives the same report")
    targets.add_arguments(parser)
    group = parser.add_argument_group("campaigns (any of these goes on past a failure, to report each distinct fault)")
    where = group.add_mutually_exclusive_group()
    where.add_argument("--workers", metavar="N", type=int, help="local processes; default: one for each core")
    where.add_argument("--scheduler", metavar="ADDRESS", help="run on this Dask cluster")
    group.add_argument("--save", metavar="FOLDER", help="save findings here as they come, and resume from here")
    output.add_arguments(parser)


def run(options: argparse.Namespace) -> int:
    with output.user_output(options):
        found = [target for text in options.code for target in targets.find(text, options)]
    effort = {name: value for name in ("seed", "examples", "seconds") if (value := getattr(options, name)) is not None}
    found = [target | effort for target in found]
    is_campaign = any(flag is not None for flag in (options.workers, options.scheduler, options.save))
    with settings.using(profile=options.profile):
        return output.present(_campaign(found, options) if is_campaign else _one_by_one(found), options)


def _one_by_one(found: list[Target]) -> Iterator[Report | OplabError]:
    for target in found:
        try:
            yield api.run(Request(**target))
        except OplabError as error:
            yield error


def _campaign(found: list[Target], options: argparse.Namespace) -> Iterator[Report]:
    with _executor(options.scheduler) as executor:
        reports = oplab.campaign(
            found,
            executor=executor,
            workers=options.workers,
            seed=options.seed,
            examples=options.examples or settings.current().chosen_profile().examples,
            folder=options.save,
        )
    for each in reports.values():
        yield from each


@contextlib.contextmanager
def _executor(scheduler: str | None) -> Iterator[Executor | None]:
    if scheduler is None:
        yield None
        return
    try:
        import distributed
    except ModuleNotFoundError:
        raise DefinitionError("--scheduler needs Dask; install it with: pip install 'dask[distributed]'") from None
    try:
        client = distributed.Client(scheduler)
    except ValueError as error:
        raise DefinitionError(f"--scheduler {scheduler}: {error}; write it as tcp://HOST:PORT") from None
    with client:
        # Otherwise Dask would answer a lost batch's second try from its record of the first.
        yield client.get_executor(pure=False)
