"""Checks Liger's Triton kernels against plain PyTorch, in one line each. It needs `pip install liger-kernel`.

    python -m benchmarks.liger [--examples 40] [--verbose] [NAME ...]

Without a GPU they run in Triton's interpreter, as far as they can.
"""

from __future__ import annotations

import argparse
import time
from collections.abc import Iterator
from typing import Any

import torch
import torch.nn.functional as F
from liger_kernel.transformers import functional as liger

import oplab

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def normal(*shape: int) -> Any:
    return torch.randn(shape, dtype=torch.bfloat16, device=DEVICE)


def copied(function: Any) -> Any:
    """Liger saves memory by overwriting its inputs and the upstream gradient, which a check calls a fault."""

    def on_copies(*arguments: Any) -> Any:
        result = function(*(each.clone() for each in arguments))
        return tuple(each * 1 for each in result) if isinstance(result, tuple) else result * 1

    return on_copies


def rotated(x: Any, cos: Any, sin: Any) -> Any:
    first, second = x.chunk(2, -1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin], -1)


def cases() -> Iterator[tuple[str, Any, list[Any], Any]]:
    x, weight, targets = normal(24, 256), normal(256), torch.randint(256, (24,), device=DEVICE)
    targets[3] = -100
    yield "rms_norm as it is", lambda x, w: liger.liger_rms_norm(x, w, 1e-6), [x, weight], rms_norm
    yield "rms_norm", copied(lambda x, w: liger.liger_rms_norm(x, w, 1e-6)), [x, weight], rms_norm
    yield (
        "layer_norm",
        copied(lambda x, w, b: liger.liger_layer_norm(x, w, b, 1e-6)),
        [x, weight, normal(256)],
        lambda x, w, b: F.layer_norm(x, w.shape, w, b, 1e-6),
    )
    yield "swiglu", copied(liger.liger_swiglu), [x, normal(24, 256)], lambda a, b: F.silu(a) * b
    yield "geglu", copied(liger.liger_geglu), [x, normal(24, 256)], lambda a, b: F.gelu(a, approximate="tanh") * b
    yield "softmax", copied(liger.liger_softmax), [x], lambda x: x.softmax(-1)
    yield "cross_entropy", copied(liger.liger_cross_entropy), [x, targets], F.cross_entropy
    yield (
        "rope",
        copied(lambda q, k, cos, sin: liger.liger_rope(q, k, *(each.detach().repeat(1, 1, 2) for each in (cos, sin)))),
        [normal(2, 4, 9, 32), normal(2, 4, 9, 32), normal(1, 9, 16), normal(1, 9, 16)],
        lambda q, k, cos, sin: (rotated(q, cos, sin), rotated(k, cos, sin)),
    )


def rms_norm(x: Any, weight: Any) -> Any:
    return x * torch.rsqrt(x.square().mean(-1, keepdim=True) + 1e-6) * weight


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME")
    parser.add_argument("--examples", type=int, default=40)
    parser.add_argument("--verbose", action="store_true")
    options = parser.parse_args()
    torch.manual_seed(0)
    for name, kernel, inputs, reference in cases():
        if not options.names or name in options.names:
            start = time.perf_counter()
            report = oplab.check(kernel, inputs, reference=reference, seed=0, examples=options.examples)
            print(f"| {name} | {report.verdict} | {time.perf_counter() - start:.0f} s | {report.summary} |", flush=True)
            if options.verbose:
                print(report, flush=True)


if __name__ == "__main__":
    main()
