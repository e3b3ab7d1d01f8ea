"""How a campaign's throughput grows with its workers, start-up included.

python -m benchmarks.campaign [--examples 5000] [--workers 1 2]
"""

import argparse
import time

import oplab
from oplab import ops

TARGETS = [ops.softmax, ops.layer_norm, ops.matmul]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--examples", type=int, default=5000, help="for each operator")
    parser.add_argument("--workers", type=int, nargs="+", default=[1, 2])
    options = parser.parse_args()

    targets = [{"target": operator, "device": "cpu"} for operator in TARGETS]
    oplab.campaign(targets, workers=1, seed=0, examples=100)  # fills Numba's cache, so that no run pays for that
    print("| Workers | Examples | Seconds | Examples a second | Speed-up |\n" + "| --- " * 5 + "|")
    first = None
    for workers in options.workers:
        start = time.perf_counter()
        found = oplab.campaign(targets, workers=workers, seed=0, examples=options.examples)
        seconds = time.perf_counter() - start
        reports = [report for each in found.values() for report in each]
        assert all(reports), reports
        examples = sum(report.examples for report in reports)
        first = first or examples / seconds
        print(
            f"| {workers} | {examples} | {seconds:.0f} | {examples / seconds:.0f} | {examples / seconds / first:.2f} |"
        )


if __name__ == "__main__":
    main()
