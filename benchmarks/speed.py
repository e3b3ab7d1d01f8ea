"""Times Caffe2's operators on the CPU beside memcpy, NumPy, PyTorch and the real Caffe2.

    python benchmarks/speed.py [--caffe2 PYTHON] [--seconds 0.2] [WORD ...]

Words pick the rows that have one of them in their name. All use one thread, as Caffe2 does.
"""

from __future__ import annotations

import argparse
import json
import platform
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

import nets
import numba
import numpy as np
import peers
import torch
from oplab_kernels.cpu import threads

import oplab.caffe2
from oplab.nesting import leaves
from oplab.timing.clock import format_seconds, race

Times = dict[str, float]
Wanted = Callable[[str], bool]

_STARTS = {
    "`import oplab`": "import oplab",
    "import, and the first softmax": "import numpy, oplab; oplab.ops.softmax(numpy.ones((2, 3), 'float32'))",
}


def print_table(title: str, heading: list[str], rows: Iterable[list[str]]) -> None:
    for number, row in enumerate(rows):
        if not number:
            print(f"\n### {title}\n\n| {' | '.join(heading)} |\n| --- |{' ---: |' * (len(heading) - 1)}")
        print(f"| {' | '.join(row)} |", flush=True)


def best_times(calls: peers.Calls, seconds: float) -> Times:
    return {name: timing.best for name, timing in race(calls, seconds, pause=0.03).items()}


def ratio(times: Times, above: str, below: str) -> str:
    return f"{times[above] / times[below]:.2f}" if above in times else ""


def require_agreement(name: str, found: object, calls: peers.Calls) -> None:
    """A race means something only if all do the same work. Dropout's masks differ by right."""
    for library in calls.keys() & {"NumPy", "PyTorch"} if name != "Dropout" else ():
        for mine, theirs in zip(leaves(found), leaves(calls[library]()), strict=False):
            limit = 1e-3 * abs(mine).max() if mine.dtype.kind == "f" else 0
            if not abs(mine.ravel() - np.asarray(theirs).ravel()).max() <= limit:
                raise SystemExit(f"{name}: oplab and {library} disagree")


def caffe2_times(python: str | None, names: list[str]) -> dict[str, Times]:
    if python is None or not names:
        return {name: {} for name in names}
    done = subprocess.run([python, nets.__file__, *names], capture_output=True, text=True)
    if done.returncode:
        raise SystemExit(f"{python} could not run Caffe2:\n{done.stderr}")
    return {name: {"Caffe2": seconds} for name, seconds in json.loads(done.stdout.splitlines()[-1]).items()}


def kernel_rows(wanted: Wanted, seconds: float, python: str | None) -> Iterator[list[str]]:
    from caffe2.python import workspace

    memcpy, speedups = partial(np.copyto, np.empty_like(nets.X), nets.X), []
    for name, times in caffe2_times(python, list(filter(wanted, nets.KERNELS))).items():
        run, others = nets.prepare(name), peers.beside_a_net(name)
        run()
        require_agreement(name, workspace.FetchBlob("out0"), others)
        times |= best_times({"oplab": run, "memcpy": memcpy, **others}, seconds)
        speedups += [times["Caffe2"] / times["oplab"]] if python else []
        in_copies = [ratio(times, each, "memcpy") for each in ("oplab", "Caffe2", "NumPy", "PyTorch")]
        yield [name, format_seconds(times["oplab"]), *in_copies, ratio(times, "Caffe2", "oplab")]
    if speedups:
        yield ["Geometric mean", *[""] * 5, f"{statistics.geometric_mean(speedups):.2f}"]


def overhead_rows(wanted: Wanted, seconds: float, python: str | None) -> Iterator[list[str]]:
    for name, times in caffe2_times(python, list(filter(wanted, (nets.ROUND_TRIP, nets.TINY_NET)))).items():
        times |= best_times({"oplab": nets.prepare(name)}, seconds)
        theirs = [format_seconds(times["Caffe2"]), ratio(times, "oplab", "Caffe2")] if python else ["", ""]
        yield [name, format_seconds(times["oplab"]), *theirs]
    for name in filter(wanted, _STARTS):
        yield [name, format_seconds(min(process_seconds(_STARTS[name]) for _ in range(3))), "", ""]


def process_seconds(code: str) -> float:
    start = time.perf_counter()
    subprocess.run([sys.executable, "-c", code], check=True)
    return time.perf_counter() - start


def processor() -> str:
    lines = info.read_text().splitlines() if (info := Path("/proc/cpuinfo")).exists() else []
    return next((line.partition(": ")[2] for line in lines if line.startswith("model name")), platform.machine())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--caffe2", metavar="PYTHON", help="an interpreter that has the real Caffe2")
    parser.add_argument("--seconds", type=float, default=0.2, help="about how long to spend on each figure")
    options = parser.parse_args()

    def wanted(name: str) -> bool:
        return not options.words or any(word in name for word in options.words)

    oplab.caffe2.install()
    threads.COUNT = 1
    torch.set_num_threads(1)
    versions = f"NumPy {np.__version__}, Numba {numba.__version__}, PyTorch {torch.__version__}"
    print(f"{processor()}, one thread. {platform.system()}, Python {platform.python_version()}, {versions}.")
    in_copies = [f"{library} / memcpy" for library in ("oplab", "Caffe2", "NumPy", "PyTorch")]
    heading = ["Operator", "oplab", *in_copies, "Caffe2 / oplab"]
    print_table("Caffe2's operators", heading, kernel_rows(wanted, options.seconds, options.caffe2))
    heading = ["Workload", "oplab", "Caffe2", "oplab / Caffe2"]
    print_table("Overheads", heading, overhead_rows(wanted, options.seconds, options.caffe2))


if __name__ == "__main__":
    main()
