"""Says what NVIDIA's compiler makes of the CUDA kernels for sm_90, and how their accesses coalesce. It needs no GPU.

    python benchmarks/ptx.py [--dtype float32] [--ptx] [WORD ...]

Words pick the operators that have one of them in their name. Each runs once on the simulator, and every kernel that it
launches is compiled for those arguments. The exit status is 1 if one has a stack frame or spills, or computes in
float64 where the data is narrower.

Registers and local memory are from ptxas. The rest is counted in the PTX, an instruction once however often it
runs. Memory is in bytes, and a load is the widest one, in bits.
Coalescing is the share of the 32-byte sectors that the simulated warps touch which they also use.
"""

from __future__ import annotations

import argparse
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
from oplab_kernels.cuda import compiler
from oplab_kernels.cuda.simulator import host, memory

from oplab.operators import registry
from oplab.types import FLOAT_DTYPES

SECTOR = 32
CHAINS = ("scan", "reduce_segments")
"""These add float32 up in float64 on purpose, as one thread's sum may be of any length."""
Call = tuple[str, list[Any], dict[str, Any]]


def calls(dtype: str) -> Iterator[Call]:
    """The sizes fill the blocks, and are no larger, as the simulator is slow."""
    rng = np.random.default_rng(0)

    def floats(*shape: int) -> np.ndarray:
        return rng.random(shape).astype(dtype)

    rows, row, ids, image = floats(2, 1024), floats(1024), np.int64([1, 0]), floats(1, 2, 16, 64)
    heads, pixels, filters, maps = floats(64, 32), floats(1, 2, 6, 34), floats(4, 2, 3, 3), floats(1, 4, 4, 32)
    yield from [(name, [rows], {}) for name in ("gelu", "dropout", "softmax", "log_softmax", "transpose")]
    yield "add", [rows, rows], {}
    yield "adamw", [rows] * 4, {}
    yield "sum", [rows], {"axis": 1}
    yield "log_softmax_backward", [rows, rows], {}
    yield "layer_norm", [rows, row, row], {}
    yield "layer_norm_backward", [rows, rows, row], {}
    yield "cross_entropy", [rows, ids], {"reduction": "none"}
    yield "cross_entropy_backward", [floats(2), rows, ids], {}
    yield "gather", [rows, ids], {}
    yield "scatter_add", [rows, ids, rows], {}
    yield "embedding_bag", [ids[None], rows], {}
    yield from [(name, [image], {"kernel_size": 2}) for name in ("max_pool", "avg_pool")]
    yield "avg_pool_backward", [floats(1, 2, 8, 32), image], {"kernel_size": 2}
    yield "matmul", [heads, floats(32, 64)], {}
    yield "conv2d", [pixels, filters], {}
    yield "conv2d_input_gradient", [maps, filters, pixels], {}
    yield "conv2d_weight_gradient", [maps, pixels, filters], {}
    yield "scaled_dot_product_attention", [heads] * 3, {}
    yield "attention_backward", [heads] * 4, {}


class Launched(NamedTuple):
    kernel: Any
    signature: tuple[Any, ...]
    coalescing: float


def launches(name: str, inputs: list[Any], attrs: dict[str, Any]) -> list[Launched]:
    """A warp's n-th accesses to an array are taken for one request."""
    found, launch, note = [], host._launch, memory.Array._note
    requests: defaultdict[Any, set[tuple[int, int]]] = defaultdict(set)
    counts: Counter[Any] = Counter()

    def noting(array: Any, index: Any, address: int, verb: str, *rest: Any) -> None:
        if not array._history.starts_unwritten:  # That would be shared memory.
            thread, use = array._launch.thread, (array._root, verb)
            caller = sys._getframe(2)
            is_rest_of_vector = caller.f_code.co_name == "move" and caller.f_locals["i"] > 0
            counts[thread, use] += not is_rest_of_vector
            requests[thread.warp, use, counts[thread, use]].add((address - array._start, array.itemsize))
        note(array, index, address, verb, *rest)

    def launching(kernel: Any, configuration: Any, *arguments: Any) -> None:
        requests.clear()
        launch(kernel, configuration, *arguments)
        used = sum(size for request in requests.values() for _, size in request)
        touched = sum(len({at // SECTOR for at, _ in request}) for request in requests.values()) * SECTOR
        found.append(Launched(kernel, compiler.types_of(tuple(map(host._as_passed, arguments))), used / touched))

    with mock.patch.object(host, "_launch", launching), mock.patch.object(memory.Array, "_note", noting):
        registry.lookup(name)(*inputs, **attrs, device="cuda-sim")
    return found


class Figures(NamedTuple):
    registers: int
    shared: int
    stack: int
    spilled: int
    doubles: int
    """Instructions on float64."""
    loads: dict[str, int]
    """The widest from each kind of memory, in bits."""

    @classmethod
    def of(cls, ptx: str) -> Figures:
        log = compiler.assembly_log(ptx)

        def total(pattern: str) -> int:
            return sum(map(int, re.findall(pattern, log)))

        loads = {"global": 0, "shared": 0}
        for space, count, bits in re.findall(r"\bld\.(global|shared)(?:\.nc)?(?:\.v(\d))?\.[a-z](\d+)", ptx):
            loads[space] = max(loads[space], int(count or 1) * int(bits))
        sizes = r"[Uu]sed (\d+) registers", r"(\d+) bytes stack frame", r"(\d+) bytes spill stores"
        registers, stack, spilled = map(total, sizes)
        shared = sum(map(int, re.findall(r"\.shared \.align \d+ \.b8 \S+\[(\d+)\]", ptx)))
        if not registers:
            raise SystemExit(f"ptxas did not say how many registers it used:\n{log}")
        doubles = len(re.findall(r"^\s+(?!\.|ld\.|st\.|mov\.)[\w.]*\.f64\b", ptx, re.MULTILINE))
        return cls(registers, shared, stack, spilled, doubles, loads)


def main(arguments: list[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("words", nargs="*", metavar="WORD")
    parser.add_argument("--dtype", choices=list(map(str, FLOAT_DTYPES)), default="float32")
    parser.add_argument("--ptx", action="store_true", help="print each kernel's PTX too")
    options = parser.parse_args(arguments)
    if not compiler.is_available():
        raise SystemExit("This needs NVIDIA's compiler; pip install 'numba-cuda[cu13]' greenlet 'numpy<2.5'.")

    print("| Operator | Kernel | Registers | Shared | Local | Float64 | Global load | Shared load | Coalescing |")
    print("| --- | --- |" + " ---: |" * 7)
    seen, faulty = set(), []
    for name, inputs, attrs in calls(options.dtype):
        if options.words and not any(word in name for word in options.words):
            continue
        for kernel, signature, coalescing in launches(name, inputs, attrs):
            if (kernel, signature) in seen:
                continue
            seen.add((kernel, signature))
            figures = Figures.of(ptx := compiler.ptx(kernel, signature))
            local, label = figures.stack + figures.spilled, kernel.__name__.lstrip("_")
            cells = figures.registers, figures.shared, local, figures.doubles, *figures.loads.values()
            print(f"| {name} | {label} | {' | '.join(map(str, cells))} | {coalescing:.0%} |", flush=True)
            if options.ptx:
                print(ptx)
            if local or (figures.doubles and options.dtype != "float64" and label not in CHAINS):
                faulty.append(f"{name} ({label})")
    if faulty:
        print(f"\nLocal memory, or float64 arithmetic: {', '.join(faulty)}.")
    return int(bool(faulty))


if __name__ == "__main__":
    raise SystemExit(main())
