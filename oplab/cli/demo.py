"""`oplab demo`."""

from __future__ import annotations

import argparse
import inspect
import textwrap
from typing import Any

import oplab
from oplab.cli.output import Exit, complain

HELP = """\
find, shrink and repair a fault in a Numba kernel, live

It checks a softmax that overflows, then the repaired one, and exits 0 if the
first failed and the second passed."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--seed", metavar="N", type=int, default=0, help="another search (default: 0)")


def run(options: argparse.Namespace) -> int:
    from oplab.cli import demo_kernels

    faulty = _check("A softmax in Numba. Is it right?", demo_kernels.softmax, options.seed)
    repaired = _check("The repair: subtract the row's maximum first.", demo_kernels.repaired_softmax, options.seed)
    if faulty.verdict != "fail" or not repaired.passed:
        complain(f"the demo expected a fail and a pass, and got: {faulty.verdict}, {repaired.verdict}")
        return Exit.FAIL
    print("Next: `oplab lab` opens the tour, where you can step through the shrinking.")
    return Exit.PASS


def _check(heading: str, kernel: Any, seed: int) -> oplab.Report:
    from oplab.cli.demo_kernels import softmax_numpy

    call = f'oplab.check({kernel.__name__}, [oplab.floats("n d")], out="n d", reference=softmax_numpy)'
    code = textwrap.indent(f"{inspect.getsource(kernel)}\n{call}", "    ")
    print(f"{heading}\n\n{code}\n", flush=True)
    report = oplab.check(kernel, [oplab.floats("n d")], out="n d", reference=softmax_numpy, seed=seed)
    print(report, end="\n\n", flush=True)
    if report.interrupted:
        raise KeyboardInterrupt
    return report
