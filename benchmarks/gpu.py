"""Times the CUDA kernels beside a device-to-device copy, and beside PyTorch if it can use the GPU.

    python benchmarks/gpu.py [--rows 1048576] [--runs 20] [--dtype float32] [WORD ...]

Words pick the rows that have one of them in their name. Each result is compared with the CPU's before it is timed. The
exit status is 1 if a target was missed: a kernel that is bound by memory should reach 85% of the copy's bandwidth, and
none should be behind PyTorch. Products, and forward and backward passes together, are only given as a ratio.
"""

from __future__ import annotations

import argparse
import functools
import importlib.util
import math
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any, Literal, NamedTuple

import numba.cuda
import numpy as np

import oplab
from oplab import ops
from oplab.nesting import leaves, map_leaves
from oplab.runtime.devices import problem_with
from oplab.types import is_float

WIDTH, SEGMENT, PADDING = 64, 64, 2
TARGET = 0.85
"""The share of a copy's bandwidth that kernels bound by memory should reach."""


class Case(NamedTuple):
    operator: oplab.Operator
    inputs: list[Any]
    attrs: dict[str, Any]
    peer: Callable[..., Any] | None
    """The same in PyTorch, which it gets before the inputs."""
    target: Literal["copy", "PyTorch", None] = "copy"
    """What it is to keep up with. To keep up with a copy, it must also not be behind PyTorch."""
    reads_all: bool = True
    """Otherwise it reads only as much as it writes."""
    with_backward: bool = False

    @property
    def name(self) -> str:
        return self.operator.name + ", with backward" * self.with_backward

    def as_dtype(self, dtype: str) -> Case:
        return self._replace(inputs=map_leaves(lambda x: x.astype(dtype) if is_float(x.dtype) else x, self.inputs))


def cases(rows: int) -> Iterator[Case]:
    yield from movements(rows)
    for case in layers(rows):
        yield case
        if case.operator.gradient_rule:
            yield case._replace(target=None, with_backward=True)


def movements(rows: int) -> Iterator[Case]:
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
    yield Case(ops.gather_padding, [x, lengths], padded, sum_padding, target="PyTorch")
    yield Case(ops.find_duplicate_elements, [rng.integers(0, len(x), len(x))], {}, None, target="PyTorch")
    yield Case(ops.add, [x, -x / 2], {}, lambda torch, x, y: x + y)
    yield Case(ops.gelu, [x], {}, lambda torch, x: torch.nn.functional.gelu(x))
    yield Case(ops.segment_reduce, [x, lengths], {}, lambda torch, x, _: segments(x).sum(1))


def layers(rows: int) -> Iterator[Case]:
    """With the default, rows of 4,096, a product of 4,096 cubed, and 64 heads of attention over 2,048 positions."""
    rng, width = np.random.default_rng(0), min(WIDTH**2, rows)

    def normal(*shape: int) -> np.ndarray:
        return rng.standard_normal(shape, "float32")

    def functional(name: str, *arguments: Any, **keywords: Any) -> Callable[..., Any]:
        return lambda torch, *inputs: getattr(torch.nn.functional, name)(*inputs, *arguments, **keywords)

    def norm(name: str) -> Callable[..., Any]:
        return lambda torch, x, *rest: getattr(torch.nn.functional, name)(x, (width,), *rest, eps=1e-5)

    def adamw(torch: Any, *inputs: Any) -> Any:
        param, grad, mean, square = inputs
        settings = {"lr": 1e-3, "beta1": 0.9, "beta2": 0.999, "weight_decay": 0.01, "eps": 1e-8}
        step = torch.ones((), device=param.device)
        torch._fused_adamw_([param], [grad], [mean], [square], [], [step], **settings, amsgrad=False, maximize=False)
        return param, mean, square

    x, side = normal(rows * WIDTH // width, width), min(WIDTH, math.isqrt(rows) // 2)
    images, bags = normal(max(rows // side**2, 1), WIDTH, side, side), rng.integers(0, len(x), (len(x), 4))
    yield Case(ops.sum, [x], {"axis": 1}, lambda torch, x: x.sum(1))
    yield Case(ops.max, [x], {"axis": 0}, lambda torch, x: x.amax(0))
    yield Case(ops.softmax, [x], {}, functional("softmax", -1))
    yield Case(ops.log_softmax, [x], {}, functional("log_softmax", -1))
    yield Case(ops.cross_entropy, [x, rng.integers(0, width, len(x))], {}, functional("cross_entropy"))
    yield Case(ops.layer_norm, [x, normal(width), normal(width)], {}, norm("layer_norm"))
    yield Case(ops.rms_norm, [x, normal(width)], {"eps": 1e-5}, norm("rms_norm"))
    yield Case(ops.max_pool, [images], {"kernel_size": 2}, functional("max_pool2d", 2))
    yield Case(ops.avg_pool, [images], {"kernel_size": 2}, functional("avg_pool2d", 2))
    yield Case(ops.embedding_bag, [bags, x], {}, functional("embedding_bag"), "PyTorch")
    yield Case(ops.adamw, [x, x / 2, x / 4, x * x + 1], {}, adamw)
    yield Case(ops.matmul, [x[:width], normal(width, width)], {}, lambda torch, a, b: a @ b, None)
    convolved = [images[: max(len(images) // 8, 1)], normal(WIDTH, WIDTH, 3, 3)]
    yield Case(ops.conv2d, convolved, {"padding": 1}, functional("conv2d", padding=1), None)
    heads = [normal(max(rows >> 18, 1), max(WIDTH // 4, 1), width // 2, WIDTH) for _ in range(3)]
    attention = functional("scaled_dot_product_attention", is_causal=True)
    yield Case(ops.scaled_dot_product_attention, heads, {"is_causal": True}, attention, None)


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
        limit = (1e-4 if right.itemsize > 2 else 5e-2) * float(abs(right).max()) if is_float(right.dtype) else 0
        if result.size != right.size or not np.allclose(*(x.ravel().astype(float) for x in (result, right)), 0, limit):
            raise SystemExit(f"{case.name}: {who} disagrees with the CPU")


def gradients(case: Case, inputs: list[Any]) -> Any:
    """The output serves as its own gradient, which takes no time to make."""
    output, pullback = oplab.vjp(functools.partial(case.operator, **case.attrs), *inputs)
    return pullback(output)


def on_the_cpu(case: Case) -> list[np.ndarray]:
    return leaves(gradients(case, case.inputs) if case.with_backward else case.operator(*case.inputs, **case.attrs))


def oplab_seconds(case: Case, expected: list[np.ndarray], runs: int) -> float:
    if case.with_backward:
        arrays = [oplab.to_device(each, "cuda") for each in case.inputs]
        require_agreement(case, "the CUDA kernel", list(map(np.asarray, leaves(gradients(case, arrays)))), expected)
        return median_seconds(lambda: gradients(case, arrays), runs)
    workspace, outputs = oplab.Workspace(), [f"out{at}" for at in range(len(expected))]
    inputs = [f"in{at}" for at in range(len(leaves(case.inputs)))]
    for name, array in zip(inputs, leaves(case.inputs), strict=True):
        workspace.feed(name, array, device="cuda")
    seconds = median_seconds(lambda: workspace.run(case.operator, inputs, outputs, **case.attrs), runs)
    require_agreement(case, "the CUDA kernel", list(map(workspace.fetch, outputs)), expected)
    return seconds


def torch_seconds(case: Case, expected: list[np.ndarray], runs: int, device: str) -> float:
    import torch

    def tensor(array: np.ndarray) -> Any:
        if not is_float(array.dtype):
            return torch.tensor(array, device=device)
        dtype = getattr(torch, array.dtype.name)
        return torch.tensor(array.astype("float32"), dtype=dtype, device=device, requires_grad=case.with_backward)

    def call() -> Any:
        assert case.peer
        output = case.peer(torch, *inputs)
        if not case.with_backward:
            return output
        return torch.autograd.grad(output, [x for x in inputs if x.requires_grad], output.detach())

    inputs = map_leaves(tensor, case.inputs)
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):  # Otherwise float32 has 10 bits in a convolution.
        if case.operator is not ops.dropout:  # Its mask differs by right.
            require_agreement(case, "PyTorch", [each.cpu().double().numpy() for each in leaves(call())], expected)
        return median_seconds(call, runs)


def torch_device() -> str | None:
    has_gpu = importlib.util.find_spec("torch") and importlib.import_module("torch").cuda.is_available()
    return "cuda" if has_gpu else None


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument(
        "--rows", type=int, default=2**20, help=f"of {WIDTH} floats each; by default 256 MiB of float32"
    )
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--dtype", choices=("float32", "float16", "bfloat16"), default="float32")
    options = parser.parse_args(arguments)
    if options.rows < SEGMENT or options.runs < 1:
        parser.error(f"--rows must be at least {SEGMENT}, and --runs at least 1")
    if problem := problem_with("cuda"):
        raise SystemExit(f"This needs a GPU, but {problem}.")

    size, peer_device, missed = np.dtype(options.dtype).itemsize * WIDTH * options.rows, torch_device(), []
    copy = copy_bandwidth(size, options.runs)
    print(f"{numba.cuda.get_current_device().name}: a copy of {size / 2**20:g} MiB moves {copy / 1e9:.0f} GB/s.")
    print("" if peer_device else "PyTorch was not compared, as it is not installed for this GPU.\n")
    print("| Operator | oplab, ms | Share of a copy's bandwidth | PyTorch / oplab |\n| --- | ---: | ---: | ---: |")
    for case in cases(options.rows):
        name = case.name
        if options.words and not any(word in name for word in options.words):
            continue
        expected = on_the_cpu(case := case.as_dtype(options.dtype))
        seconds = oplab_seconds(case, expected, options.runs)
        moved = sum(array.nbytes for array in [*expected, *(leaves(case.inputs) if case.reads_all else expected)])
        share, lead = moved / seconds / copy, math.nan
        if peer_device and case.peer:
            lead = torch_seconds(case, expected, options.runs, peer_device) / seconds
        is_bound = case.target == "copy"
        cells = [name, f"{seconds * 1e3:.3f}", f"{share:.0%}" * is_bound, f"{lead:.2f}" * math.isfinite(lead)]
        print(f"| {' | '.join(cells)} |", flush=True)
        if (case.target and lead < 1) or (is_bound and share < TARGET):
            missed.append(name)
    if missed:
        print(f"\nUnder {TARGET:.0%} of a copy's bandwidth, or behind PyTorch: {', '.join(missed)}.")
    return int(bool(missed))


if __name__ == "__main__":
    raise SystemExit(main())
