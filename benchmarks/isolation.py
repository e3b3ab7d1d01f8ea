"""What a worker costs, beside the same check in this process; and how long a crash or a hang takes to shrink.

python -m benchmarks.isolation
"""

import ctypes
import statistics
import time
from collections.abc import Callable
from typing import Any

import numba
import numpy as np

import oplab
from oplab import floats, ops

SEEDS = range(1, 8)
MOST_EXTRA_SECONDS, MOST_CRASH_SECONDS = 0.1, 10


def softmax(x: Any) -> Any:
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def tanh_backward(grad: Any, y: Any, inputs: Any) -> Any:
    return (grad * (1 - y * y),)


@numba.njit
def double(x: Any) -> Any:
    return x + x


def segfaults(x: Any) -> Any:
    return ctypes.string_at(0) if len(x) > 5 else 2 * x


@numba.njit
def numba_segfaults(x: Any) -> Any:
    far = np.lib.stride_tricks.as_strided(x, (2,), ((1 << 45) * (len(x) > 5),))
    return x + x + np.float32(len(x) > 5 and far[1] > 0)


def hangs(x: Any) -> Any:
    while len(x) > 5:
        pass
    return 2 * x


CHECKS: dict[str, Callable[..., oplab.Report]] = {
    "One example": lambda **more: oplab.check(np.tanh, [np.float32([1, 2])], reference=np.tanh, **more),
    "A pass, forward": lambda **more: oplab.check(np.tanh, [floats("n d")], reference=np.tanh, **more),
    "A pass, with a backward": lambda **more: oplab.check(
        np.tanh, [floats("n d")], reference=np.tanh, backward=tanh_backward, **more
    ),
    "A Numba kernel": lambda **more: oplab.check(double, [floats("n")], reference=lambda x: 2 * x, **more),
    "`ops.add`": lambda **more: oplab.check(ops.add, **more),
    "A failure, shrunk and explained": lambda **more: oplab.check(softmax, like=ops.softmax, **more),
}


def timed(check: Callable[..., oplab.Report], *arguments: Any, **keywords: Any) -> tuple[float, oplab.Report]:
    start = time.perf_counter()
    report = check(*arguments, **keywords)
    return time.perf_counter() - start, report


def fatal_kernels() -> dict[str, tuple[Any, dict[str, Any]]]:
    kernels: dict[str, tuple[Any, dict[str, Any]]] = {
        "A segfault, NumPy": (segfaults, {}),
        "A segfault, Numba": (numba_segfaults, {}),
        "A hang, `timeout=1`": (hangs, {"timeout": 1}),
        "A hang, no option": (hangs, {}),
    }
    try:
        return {**kernels, "A segfault, PyTorch": (oplab.adapters.from_torch(segfaults), {})}
    except ModuleNotFoundError:
        return kernels


def main() -> int:
    print(f"Starting the worker: {timed(CHECKS['One example'], seed=0)[0]:.2f} s\n")
    print("| Check | In this process | In the worker | Ratio |\n| --- | --- | --- | --- |")
    missed = False
    for name, check in CHECKS.items():
        for isolate in (False, True):
            check(seed=0, isolate=isolate)
        pairs = [[timed(check, seed=seed, isolate=isolate)[0] for isolate in (False, True)] for seed in SEEDS]
        here, there = map(statistics.median, zip(*pairs, strict=True))
        missed |= there - here > MOST_EXTRA_SECONDS
        print(f"| {name} | {here:.3f} s | {there:.3f} s | {there / here:.2f} |", flush=True)
    print("\n| Kernel | Shrunk to | Seconds |\n| --- | --- | --- |")
    for name, (kernel, options) in fatal_kernels().items():
        seconds, report = timed(oplab.check, kernel, [floats("n")], reference=lambda x: 2 * x, seed=0, **options)
        assert report.counterexample, report
        assert report.counterexample.failure.is_fatal, report
        missed |= "segfault" in name and seconds > MOST_CRASH_SECONDS
        print(f"| {name} | {report.counterexample.example.size} elements | {seconds:.1f} |", flush=True)
    return int(missed)


if __name__ == "__main__":
    raise SystemExit(main())
