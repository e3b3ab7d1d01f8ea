"""Times the CPU kernels beside PyTorch's, at equal thread counts, and prints the table of docs/speed.md.

    python benchmarks/against_torch.py [--dtype NAME] [--seconds 0.1] [--times] [WORD ...]

Words pick the rows that have one of them in their name. `NUMBA_NUM_THREADS` sets the threads of both.
"""

from __future__ import annotations

import argparse
import statistics
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from oplab_kernels.cpu import threads

import oplab
from oplab import ops
from oplab.nesting import leaves
from oplab.timing.clock import format_seconds, race

ROWS, WIDTH = (128, 3000), 768
DTYPES = ("float32", "bfloat16", "float16")
PARTS = ("forward", "backward", "both")
Case = tuple[str, Callable[..., Any], Callable[..., Any], list[np.ndarray]]


def cases(rows: int) -> Iterator[Case]:
    rng = np.random.default_rng(0)
    x, weight, bias = rng.standard_normal((rows, WIDTH), "float32"), *rng.standard_normal((2, WIDTH), "float32")
    narrow, count = x.reshape(-1, 64), rows * WIDTH // 2048
    ids = rng.integers(count, size=len(narrow))
    lengths, picks = np.bincount(ids, minlength=count), rng.integers(len(narrow), size=len(narrow))
    starts, spread = torch.from_numpy(np.cumsum(lengths) - lengths), torch.from_numpy(ids)
    for name, each in (("", x), (", rows of 64", narrow)):
        yield f"softmax{name}", ops.softmax, lambda x: x.softmax(-1), [each]
        parameters = [each, weight[: each.shape[1]], bias[: each.shape[1]]]
        yield f"layer_norm{name}", ops.layer_norm, lambda x, *rest: F.layer_norm(x, x.shape[1:], *rest), parameters
    yield "log_softmax", ops.log_softmax, lambda x: x.log_softmax(-1), [x]
    yield "rms_norm", ops.rms_norm, lambda x, weight: F.rms_norm(x, x.shape[1:], weight, 1e-6), [x, weight]
    images = [x.reshape(-1, 24, 16, 16), weight[:24], bias[:24]]
    yield (
        "group_norm",
        lambda x, *rest: ops.group_norm(x, *rest, num_groups=4),
        lambda x, *rest: F.group_norm(x, 4, *rest),
        images,
    )
    yield "cross_entropy", ops.cross_entropy, F.cross_entropy, [x, rng.integers(WIDTH, size=rows)]
    yield "gelu", ops.gelu, F.gelu, [x]
    yield "gelu, tanh", partial(ops.gelu, approximate="tanh"), partial(F.gelu, approximate="tanh"), [x]
    yield "silu", ops.silu, F.silu, [x]
    for mine, theirs in ((ops.sum, torch.sum), (ops.max, torch.amax)):
        for name, axis in (("all", None), ("rows", 1), ("columns", 0)):
            yield (
                f"{mine.name} of {name}",
                partial(mine, axis=axis),
                partial(theirs, dim=() if axis is None else axis),
                [x],
            )
    yield (
        "segment_reduce",
        partial(ops.segment_reduce, reduce="sum"),
        lambda x, n: torch.segment_reduce(x, "sum", lengths=n),
        [narrow, lengths],
    )
    yield (
        "segment_sum",
        lambda x: ops.segment_sum(x, ids, count),
        lambda x: x.new_zeros(count, 64).index_add_(0, spread, x),
        [narrow],
    )
    yield (
        "embedding_bag",
        lambda picks, table: ops.embedding_bag(picks, table, lengths, mode="sum"),
        lambda picks, table: F.embedding_bag(picks, table, starts, mode="sum"),
        [picks, narrow],
    )
    yield "transpose", ops.transpose, lambda x: x.T.contiguous(), [x]
    quarters = np.split(x, 4)
    for name in ("hstack", "vstack", "dstack"):
        yield name, partial(_on_a_list, getattr(ops, name)), partial(_on_a_list, getattr(torch, name)), quarters


def _on_a_list(function: Callable[..., Any], *arrays: Any) -> Any:
    return function(list(arrays))


def contenders(case: Case, dtype: str) -> dict[str, tuple[Callable[[], Any], Callable[[], Any]]]:
    """PyTorch may give a gradient as a view. Both end with arrays of their own here, as `.grad` would be."""
    _, mine, theirs, given = case

    def tensor(x: np.ndarray) -> torch.Tensor:
        return torch.tensor(x.astype("float32")).to(getattr(torch, dtype)) if x.dtype.kind != "i" else torch.tensor(x)

    arrays = [x.astype(dtype) if x.dtype.kind == "f" else x for x in given]
    plain, recorded = [tensor(x) for x in arrays], [tensor(x).requires_grad_(x.dtype.kind != "i") for x in arrays]
    (output, pullback), expected = oplab.vjp(mine, *arrays), theirs(*recorded)
    grad = np.asarray(np.random.default_rng(1).standard_normal(output.shape)).astype(dtype)
    sources, upstream = [x for x in recorded if x.requires_grad], tensor(grad)

    def backward(y: torch.Tensor, keeps: bool) -> list[torch.Tensor]:
        found = torch.autograd.grad(y, sources, upstream, retain_graph=keeps)
        return [each.clone(memory_format=torch.contiguous_format) if each._is_view() else each for each in found]

    return {
        "forward": (partial(mine, *arrays), partial(theirs, *plain)),
        "backward": (partial(pullback, grad), partial(backward, expected, True)),
        "both": (lambda: oplab.vjp(mine, *arrays)[1](grad), lambda: backward(theirs(*recorded), False)),
    }


def require_agreement(name: str, mine: Any, theirs: Any) -> None:
    """A race means something only if both do the same work. In 16 bits, PyTorch adds parameters' gradients up in 16."""
    for at, (ours, other) in enumerate(zip(leaves(mine), leaves(theirs), strict=True)):
        ours, slack = ours.astype("float32"), 1e-3 if ours.itemsize > 2 else np.inf if at else 0.15
        if not abs(ours - other.float().numpy()).max() <= slack * abs(ours).max():
            raise SystemExit(f"{name}: oplab and PyTorch disagree")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--dtype", choices=DTYPES, action="append")
    parser.add_argument("--seconds", type=float, default=0.1, help="about how long to spend on each figure")
    parser.add_argument("--times", action="store_true", help="show oplab's times beside the ratios")
    options = parser.parse_args()
    torch.set_num_threads(threads.COUNT)
    print(f"Threads: {threads.COUNT}. NumPy {np.__version__}, PyTorch {torch.__version__}.")
    for dtype in options.dtype or DTYPES:
        columns = [f"{part}, {rows}" for rows in ROWS for part in PARTS]
        print(f"\n| {dtype} | {' | '.join(columns)} |\n| --- |{' ---: |' * len(columns)}")
        table = []
        for sized in zip(*map(cases, ROWS), strict=True):
            if options.words and not any(word in sized[0][0] for word in options.words):
                continue
            ratios, cells = [], []
            for mine, theirs in (pair for case in sized for pair in contenders(case, dtype).values()):
                require_agreement(sized[0][0], mine(), theirs())
                times = race({"oplab": mine, "PyTorch": theirs}, options.seconds, pause=0.01)
                ratios.append(times["PyTorch"].best / times["oplab"].best)
                cells.append(f"{ratios[-1]:.2f}" + f" ({format_seconds(times['oplab'].best)})" * options.times)
            table.append(ratios)
            print(f"| {sized[0][0]} | {' | '.join(cells)} |", flush=True)
        means = [f"**{statistics.geometric_mean(column):.2f}**" for column in zip(*table, strict=True)]
        print(f"| **Geometric mean** | {' | '.join(means)} |")


if __name__ == "__main__":
    main()
