"""Times chains of eight elementwise nodes on 32 MB: fused, node by node, in PyTorch eager, and beside one copy.

    python benchmarks/fusion.py

`NUMBA_NUM_THREADS` sets the threads of oplab, of PyTorch and of the copy alike. Each figure is the best of 45 samples.
The graphs and PyTorch return a new array, and the copy writes into an old one.
"""

from __future__ import annotations

import time
from collections.abc import Callable
from typing import Any

import ml_dtypes
import numpy as np
import torch
import torch.nn.functional as F
from oplab_kernels.cpu import threads

import oplab
from oplab import ops
from oplab.timing.clock import format_seconds, race

BYTES, WIDTH, ROUNDS = 32_000_000, 1000, 3


def arithmetic(x: Any, bias: Any, library: Any) -> Any:
    return abs(library.relu(x * 1.5 + 0.25) * x - 2.0) * 0.5 + x


def gated(x: Any, bias: Any, library: Any) -> Any:
    shifted = x * 1.5 + bias
    return library.relu(library.sigmoid(shifted) * shifted - 0.25) * 0.5 + x


def tanh_gelu(x: Any, bias: Any, library: Any) -> Any:
    return (library.tanh((x * x * 0.0356774 + 0.7978846) * x) + 1.0) * x * 0.5


def copy(x: np.ndarray, out: np.ndarray) -> None:
    source, target = x.view(np.uint8), out.view(np.uint8)
    threads.spread(lambda first, last: np.copyto(target[first:last], source[first:last]), len(x), x.nbytes)


def row(chain: Callable[..., Any], dtype: Any) -> list[str]:
    dtype, rng = np.dtype(dtype), np.random.default_rng(0)
    x = rng.standard_normal((BYTES // dtype.itemsize // WIDTH, WIDTH), np.float32).astype(dtype)
    bias, out = x[0].copy(), np.empty_like(x)
    tensors = [torch.from_numpy(each.astype(np.float32)).to(getattr(torch, dtype.name)) for each in (x, bias)]
    graph = oplab.trace(lambda x, bias: chain(x, bias, ops), x, bias, outputs="y")
    assert len(graph.nodes) == 8
    workspace = oplab.Workspace()
    workspace.feed("x", x)
    workspace.feed("bias", bias)
    plain = workspace.profile(graph, runs=5).total
    expected, longest = graph(x, bias).astype(np.float32), 0.0
    for _ in range(40):  # The executor fuses by itself, once that pays.
        start = time.perf_counter()
        found = graph(x, bias)
        longest = max(longest, time.perf_counter() - start)
    slack = 16 * float(ml_dtypes.finfo(dtype).eps)
    for other in (expected, chain(*tensors, F).float().numpy()):
        np.testing.assert_allclose(found.astype(np.float32), other, rtol=slack, atol=slack)
    calls = {
        "fused": lambda: graph(x, bias),
        "copy": lambda: copy(x, out),
        "torch": lambda: chain(*tensors, F),
    }
    rounds = [race(calls, 0.3, pause=0.02) for _ in range(ROUNDS)]
    best = {name: min(each[name].best for each in rounds) for name in calls}
    fused = best["fused"]
    ratios = (fused / best["copy"], plain / fused, best["torch"] / fused)
    return [
        f"{chain.__name__}, {dtype}",
        format_seconds(fused),
        *(f"{each:.2f}" for each in ratios),
        f"{longest:.1f} s",
    ]


def main() -> None:
    torch.set_num_threads(threads.COUNT)
    print(f"{threads.COUNT} thread(s) each\n")
    heading = ["Chain", "Fused", "Fused / copy", "Unfused / fused", "PyTorch / fused"]
    print(f"| {' | '.join(heading)} | Slowest call |\n| --- |{' ---: |' * len(heading)}")
    cases = [(each, np.float32) for each in (arithmetic, gated, tanh_gelu)]
    for chain, dtype in [*cases, (arithmetic, ml_dtypes.bfloat16), (arithmetic, np.float16)]:
        print(f"| {' | '.join(row(chain, dtype))} |", flush=True)


if __name__ == "__main__":
    main()
