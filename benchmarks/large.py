"""What it costs to check given tensors of production size: memory beside theirs, and time beside the reference's.

    python -m benchmarks.large [--elements 100000000] [--device cuda] [--isolate]

Each row is measured in a process of its own. Memory is the peak on the device, over what was in use before the check.
The time is that of the check on the tensors as they are, over one call of the reference on all of them in float64.
"""

from __future__ import annotations

import argparse
import concurrent.futures
import multiprocessing
import resource
import time
from typing import Any

import torch
import torch.nn.functional as F

import oplab

WIDTH = 4096


def rms_norm(x: Any, weight: Any) -> Any:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def layer_norm(x: Any, weight: Any) -> Any:
    centred = x - x.mean(-1, keepdim=True)
    return rms_norm(centred, weight)


CASES = {
    "GELU": (F.gelu, lambda x: x * (1 + torch.erf(x / 2**0.5)) / 2, 1),
    "softmax": (lambda x: x.softmax(-1), lambda x: (e := (x - x.amax(-1, True)).exp()) / e.sum(-1, True), 1),
    "layer norm": (lambda x, weight: F.layer_norm(x, weight.shape, weight, eps=1e-6), layer_norm, 2),
}


def seconds(call: Any, device: str) -> tuple[float, Any]:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start, result = time.perf_counter(), call()
    synchronize()
    return time.perf_counter() - start, result


def peak(device: str) -> int:
    is_cpu = device == "cpu"
    return 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss if is_cpu else torch.cuda.max_memory_allocated()


def row(name: str, dtype: str, order: int, options: argparse.Namespace) -> str:
    kernel, reference, count = CASES[name]
    device = options.device

    def inputs(rows: int) -> list[Any]:
        shapes = [(rows, WIDTH), (WIDTH,)][:count]
        return [torch.randn(shape, dtype=getattr(torch, dtype), device=device) for shape in shapes]

    def check(given: list[Any]) -> oplab.Report:
        return oplab.check(kernel, given, reference=reference, vary=(), order=order, seed=0, isolate=options.isolate)

    def in_float64() -> None:
        wide = [each.double().requires_grad_(order == 1) for each in given]
        output = reference(*wide)
        if order:
            torch.autograd.grad(output, wide, torch.ones_like(output))

    check(inputs(300))  # imports, and the worker
    given = inputs(options.elements // WIDTH)
    before = peak(device)
    taken, report = seconds(lambda: check(given), device)
    memory = "" if options.isolate else f"{(peak(device) - before) / given[0].nbytes:.1f}"
    one = min(seconds(in_float64, device)[0] for _ in range(1 if device == "cpu" else 3))
    parts = "forward and backward" if order else "forward"
    return f"| {name}, {dtype} | {parts} | {report.verdict} | {memory} | {taken:.2f} | {taken / one:.1f} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--elements", type=int, default=100_000_000)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--isolate", action="store_true", help="in the worker, whose memory is not measured")
    options = parser.parse_args()
    print("| Kernel | Judged | Verdict | Memory / inputs | Seconds | Calls of the reference |")
    print("| --- | --- | --- | ---: | ---: | ---: |")
    rows = [
        ("GELU", "float32", 0),
        ("softmax", "bfloat16", 0),
        ("softmax", "bfloat16", 1),
        ("layer norm", "float32", 1),
    ]
    context = multiprocessing.get_context("spawn")
    for each in rows:
        with concurrent.futures.ProcessPoolExecutor(1, context) as pool:
            print(pool.submit(row, *each, options).result(), flush=True)


if __name__ == "__main__":
    main()
