"""Times the CUDA kernels beside a device-to-device copy, and beside PyTorch if it can use the GPU.

    python benchmarks/gpu.py [--rows 1048576] [--runs 20] [WORD ...]

Words pick the rows that have one of them in their name. Each result is compared with the CPU's before it is timed. The
exit status is 1 if a target was missed.
"""

from __future__ import annotations

import argparse
import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numba.cuda
import numpy as np

import oplab
from oplab import ops
from oplab.nesting import leaves, map_leaves
from oplab.runtime.devices import problem_with

WIDTH, SEGMENT, PADDING = 64, 64, 2
TARGET = 0.8
"""The share of a copy's bandwidth that the operators which move data should reach."""


class Case(NamedTuple):
    operator: oplab.Operator
    inputs: list[Any]
    attrs: dict[str, Any]
    peer: Callable[..., Any] | None
    """The same in PyTorch, which it gets before the inputs."""
    has_target: bool = True
    """Whether it is to run at the speed of a copy."""
    reads_all: bool = True
    """Otherwise it reads only as much as it writes."""


def cases(rows: int) -> Iterator[Case]:
    """The segments are all of one length, which lets PyTorch take them as an axis. oplab reads the lengths."""
    rng, count = np.random.default_rng(0), rows // SEGMENT
    x, lengths = rng.standard_normal((count * SEGMENT, WIDTH), "float32"), np.full(count, SEGMENT, "int32")
    padded, parts = {"padding_width": PADDING}, np.split(x, 4)
    some = rng.integers(0, len(x), len(x) // 8)

    def segments(x: Any) -> Any:
        return x.reshape(count, SEGMENT, WIDTH)

    def reverse(torch: Any, x: Any, lengths: Any) -> Any:
        steps, entries = (torch.arange(size, device=x.device) for size in x.shape[:2])
        return x[torch.where(steps[:, None] < lengths, lengths - 1 - steps[:, None], steps[:, None]), entries]

    def remove(torch: Any, x: Any, indices: Any) -> Any:
        return x[torch.ones(len(x), dtype=torch.bool, device=x.device).index_fill(0, indices, False)]

    def pad(torch: Any, x: Any, lengths: Any) -> Any:
        return torch.nn.functional.pad(segments(x), (0, 0, PADDING, PADDING))

    def unpad(torch: Any, x: Any, lengths: Any) -> Any:
        return segments(x)[:, PADDING:-PADDING].contiguous()

    def sum_padding(torch: Any, x: Any, lengths: Any) -> Any:
        return segments(x)[:, :PADDING].sum((0, 1)), segments(x)[:, -PADDING:].sum((0, 1))

    yield Case(ops.dropout, [x], {}, lambda torch, x: torch.native_dropout(x, 0.5, True))
    yield Case(ops.add_padding, [x, lengths], padded, pad)
    yield Case(ops.remove_padding, [x, lengths], padded, unpad, reads_all=False)
    steps = rng.integers(0, SEGMENT + 1, count)
    yield Case(ops.reverse_packed_segs, [x.reshape(SEGMENT, count, WIDTH), steps], {}, reverse)
    yield Case(ops.remove_data_blocks, [x, some], {}, remove, reads_all=False)
    yield Case(ops.concatenate, [parts], {}, lambda torch, parts: torch.cat(parts))
    yield Case(ops.hstack, [parts], {}, lambda torch, parts: torch.hstack(parts))
    yield Case(ops.gather, [x, rng.permutation(len(x))], {}, lambda torch, x, rows: x.index_select(0, rows))
    yield Case(ops.gather_padding, [x, lengths], padded, sum_padding, has_target=False)
    yield Case(ops.find_duplicate_elements, [rng.integers(0, len(x), len(x))], {}, None, has_target=False)
    yield Case(ops.softmax, [x.reshape(count, -1)], {}, lambda torch, x: x.softmax(-1), has_target=False)
    yield Case(ops.add, [x, -x / 2], {}, lambda torch, x, y: x + y, has_target=False)
    yield Case(ops.gelu, [x], {}, lambda torch, x: torch.nn.functional.gelu(x), has_target=False)
    yield Case(ops.sum, [x.reshape(count, -1)], {"axis": 1}, lambda torch, x: x.sum(1), has_target=False)
    yield Case(ops.segment_reduce, [x, lengths], {}, lambda torch, x, _: segments(x).sum(1), has_target=False)


def median_seconds(call: Callable[[], object], runs: int) -> float:
    """Of single calls, each waited for, so the host's share counts too. Two come first, to compile and allocate."""
    times = []
    for _ in range(runs + 2):
        numba.cuda.synchronize()
        start = time.perf_counter()
        call()
        numba.cuda.synchronize()
        times.append(time.perf_counter() - start)
    return statistics.median(times[2:])


def copy_bandwidth(size: int, runs: int) -> float:
    source, target = (numba.cuda.device_array(size, np.uint8) for _ in range(2))
    return 2 * size / median_seconds(lambda: target.copy_to_device(source), runs)


def require_agreement(case: Case, who: str, results: list[np.ndarray], expected: list[np.ndarray]) -> None:
    for result, right in zip(results, expected, strict=False):
        limit = 1e-4 * abs(right).max() if right.dtype.kind == "f" else 0
        if result.size != right.size or not np.allclose(result.ravel(), right.ravel(), 0, limit):
            raise SystemExit(f"{case.operator.name}: {who} disagrees with the CPU")


def oplab_seconds(case: Case, expected: list[np.ndarray], runs: int) -> float:
    workspace, outputs = oplab.Workspace(), [f"out{at}" for at in range(len(expected))]
    inputs = [f"in{at}" for at in range(len(leaves(case.inputs)))]
    for name, array in zip(inputs, leaves(case.inputs), strict=True):
        workspace.feed(name, array, device="cuda")
    seconds = median_seconds(lambda: workspace.run(case.operator, inputs, outputs, **case.attrs), runs)
    require_agreement(case, "the CUDA kernel", list(map(workspace.fetch, outputs)), expected)
    return seconds


def torch_seconds(case: Case, expected: list[np.ndarray], runs: int, device: str) -> float:
    import torch

    peer, inputs = case.peer, map_leaves(lambda array: torch.from_numpy(array).to(device), case.inputs)
    assert peer
    if case.operator is not ops.dropout:  # Its mask differs by right.
        require_agreement(case, "PyTorch", [each.cpu().numpy() for each in leaves(peer(torch, *inputs))], expected)
    return median_seconds(lambda: peer(torch, *inputs), runs)


def torch_device() -> str | None:
    has_gpu = importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available()
    return "cuda" if has_gpu else None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--rows", type=int, default=2**20, help=f"of {WIDTH} float32 each; the default makes 256 MiB")
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args(arguments)
    if options.rows < SEGMENT or options.runs < 1:
        parser.error(f"--rows must be at least {SEGMENT}, and --runs at least 1")
    if problem := problem_with("cuda"):
        raise SystemExit(f"This needs a GPU, but {problem}.")

    size, peer_device, missed = 4 * WIDTH * options.rows, torch_device(), []
    copy = copy_bandwidth(size, options.runs)
    print(f"{numba.cuda.get_current_device().name}: a copy of {size / 2**20:g} MiB moves {copy / 1e9:.0f} GB/s.")
    print("" if peer_device else "PyTorch was not compared, as it is not installed for this GPU.\n")
    print("| Operator | oplab, ms | Share of a copy's bandwidth | PyTorch / oplab |\n| --- | ---: | ---: | ---: |")
    for case in cases(options.rows):
        name = case.operator.name
        if options.words and not any(word in name for word in options.words):
            continue
        expected = leaves(case.operator(*case.inputs, **case.attrs))
        seconds = oplab_seconds(case, expected, options.runs)
        moved = sum(array.nbytes for array in [*expected, *(leaves(case.inputs) if case.reads_all else expected)])
        share, lead = moved / seconds / copy, math.nan
        if peer_device and case.peer:
            lead = torch_seconds(case, expected, options.runs, peer_device) / seconds
        cells = [name, f"{seconds * 1e3:.3f}", f"{share:.0%}" * case.has_target, f"{lead:.2f}" * math.isfinite(lead)]
        print(f"| {' | '.join(cells)} |", flush=True)
        if lead < 1 or (case.has_target and share < TARGET):
            missed.append(name)
    if missed:
        print(f"\nUnder {TARGET:.0%} of a copy's bandwidth, or behind PyTorch: {', '.join(missed)}.")
    return int(bool(missed))


if __name__ == "__main__":
    raise SystemExit(main())
