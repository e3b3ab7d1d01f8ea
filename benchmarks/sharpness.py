"""How small an error one call shows, on standard normal inputs, beside `torch.testing.assert_close`.

    python -m benchmarks.sharpness [--seeds 1] [--only TEXT]

Each operator is a formula, which is also the reference. Three sound kernels must pass: PyTorch's own, the formula in
float32 with one rounding at the end, and the formula with every step in the dtype. Three faulty ones must fail: the
second, with its result, its gradient or its element of median size too large by the share in `ERRORS`.
"""

from __future__ import annotations

import argparse
import itertools
import math
from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch.nn import functional

import oplab
from oplab.adapters import from_torch
from oplab.checker.backends.pytorch.tensors import to_array

Function = Callable[..., torch.Tensor]
ERRORS = {
    torch.float32: {"result": 2e-5, "gradient": 2e-5, "element": 1e-3},
    torch.float16: {"result": 2e-3, "gradient": 2e-3, "element": 0.05},
    torch.bfloat16: {"result": 0.012, "gradient": 0.012, "element": 0.3},
}


@dataclass(frozen=True)
class Subject:
    formula: Function
    native: Function
    shapes: list[tuple[int, ...]]


def log_sum_exp(x: torch.Tensor) -> torch.Tensor:
    top = x.detach().amax(-1, keepdim=True)
    return top + (x - top).exp().sum(-1, keepdim=True).log()


def unit(x: torch.Tensor) -> torch.Tensor:
    return x / x.square().sum(-1, keepdim=True).sqrt()


def group_norm(x: torch.Tensor) -> torch.Tensor:
    groups = x.reshape(len(x), 4, -1)
    deviations = groups - groups.mean(-1, keepdim=True)
    return (deviations / (deviations.square().mean(-1, keepdim=True) + 1e-5).sqrt()).reshape(x.shape)


def rotary(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    first, second = x.chunk(2, -1)
    return torch.cat([first * angles.cos() - second * angles.sin(), first * angles.sin() + second * angles.cos()], -1)


def rotary_by_complex_numbers(x: torch.Tensor, angles: torch.Tensor) -> torch.Tensor:
    turned = torch.complex(*x.float().chunk(2, -1)) * torch.polar(torch.ones(angles.shape), angles.float())
    return torch.cat([turned.real, turned.imag], -1).to(x.dtype)


def grouped_attention(q: torch.Tensor, k: torch.Tensor, v: torch.Tensor) -> torch.Tensor:
    return (q @ k.mT / math.sqrt(q.shape[-1])).softmax(-1) @ v


def rounded_once(formula: Function) -> Function:
    return lambda *inputs: formula(*(x.float() for x in inputs)).to(inputs[0].dtype)


SUBJECTS = {
    "swiglu": Subject(lambda a, b: a / (1 + (-a).exp()) * b, lambda a, b: functional.silu(a) * b, [(48, 192)] * 2),
    "gelu_tanh": Subject(
        lambda x: x / 2 * (1 + (math.sqrt(2 / math.pi) * (x + 0.044715 * x**3)).tanh()),
        lambda x: functional.gelu(x, approximate="tanh"),
        [(48, 192)],
    ),
    "mish": Subject(lambda x: x * x.exp().log1p().tanh(), functional.mish, [(48, 192)]),
    "soft_cap": Subject(lambda x: 3 * (x / 3).tanh(), lambda x: 3 * functional.tanh(x / 3), [(48, 192)]),
    "log_softmax": Subject(lambda x: x - log_sum_exp(x), lambda x: x.log_softmax(-1), [(48, 300)]),
    "logsumexp": Subject(log_sum_exp, lambda x: x.logsumexp(-1, keepdim=True), [(96, 200)]),
    "kl_divergence": Subject(
        lambda a, b: (b.softmax(-1) * (b.log_softmax(-1) - a.log_softmax(-1))).sum(-1),
        lambda a, b: functional.kl_div(a.log_softmax(-1), b.log_softmax(-1), reduction="none", log_target=True).sum(-1),
        [(96, 128)] * 2,
    ),
    "normalize": Subject(unit, lambda x: functional.normalize(x, dim=-1), [(48, 256)]),
    "cosine_similarity": Subject(
        lambda a, b: (unit(a) * unit(b)).sum(-1),
        lambda a, b: functional.cosine_similarity(a, b, -1),
        [(128, 96)] * 2,
    ),
    "variance": Subject(
        lambda x: (x - x.mean(-1, keepdim=True)).square().mean(-1), lambda x: x.var(-1, False), [(96, 256)]
    ),
    "group_norm": Subject(group_norm, lambda x: functional.group_norm(x, 4), [(4, 16, 12, 12)]),
    "rotary": Subject(rotary, rotary_by_complex_numbers, [(4, 48, 64), (48, 32)]),
    "cumsum": Subject(lambda x: x.cumsum(-1), lambda x: x @ torch.ones(256, 256, dtype=x.dtype).triu(), [(32, 256)]),
    "linear": Subject(lambda x, w, b: x @ w.T + b, functional.linear, [(40, 384), (56, 384), (56,)]),
    "mlp": Subject(
        lambda x, up, down: functional.silu(x @ up / 8) @ down,
        lambda x, up, down: functional.linear(functional.silu(functional.linear(x, up.T) / 8), down.T),
        [(40, 64), (64, 128), (128, 48)],
    ),
    "grouped_attention": Subject(
        grouped_attention,
        lambda q, k, v: functional.scaled_dot_product_attention(q, k, v, enable_gqa=True),
        [(1, 4, 40, 32), (1, 1, 64, 32), (1, 1, 64, 32)],
    ),
    "average_pool": Subject(
        lambda x: x.reshape(2, 8, 8, 4, 8, 4).mean((3, 5)), lambda x: functional.avg_pool2d(x, 4), [(2, 8, 32, 32)]
    ),
}


def faulty(formula: Function, part: str, error: float) -> Function:
    def spoiled(first: torch.Tensor, *rest: torch.Tensor) -> torch.Tensor:
        if part == "gradient":
            return formula(first.detach() + (first - first.detach()) * (1 + error), *rest)
        right = formula(first, *rest)
        size = right.detach().abs()
        chosen = torch.arange(size.numel()).reshape(size.shape) == size.flatten().median(0).indices
        return right + right.detach() * error * (chosen if part == "element" else 1)

    return rounded_once(spoiled)


def by_oplab(kernel: Function, formula: Function, inputs: list[torch.Tensor]) -> str:
    example = oplab.Example(*map(to_array, inputs))
    return oplab.check(from_torch(kernel), example, reference=from_torch(formula), seed=0, isolate=False).verdict


def by_assert_close(kernel: Function, formula: Function, inputs: list[torch.Tensor]) -> str:
    def with_gradients(function: Function, dtype: Any) -> list[torch.Tensor]:
        result, pullback = torch.func.vjp(function, *(x.to(dtype) for x in inputs))
        upstream = torch.randn(result.shape, generator=torch.Generator().manual_seed(0)).to(inputs[0].dtype)
        return [each.to(inputs[0].dtype) for each in (result, *pullback(upstream.to(dtype)))]

    try:
        torch.testing.assert_close(with_gradients(kernel, inputs[0].dtype), with_gradients(formula, torch.float64))
    except AssertionError:
        return "fail"
    return "pass"


def verdicts(judge: Callable[..., str], subject: Subject, dtype: torch.dtype, seed: int) -> dict[str, str]:
    """By kernel. The faulty ones are named as in `ERRORS`."""
    generator, formula = torch.Generator().manual_seed(seed), subject.formula
    inputs = [torch.randn(shape, generator=generator).to(dtype) for shape in subject.shapes]
    kernels = {"native": subject.native, "rounded once": rounded_once(formula), "by steps": formula}
    kernels |= {part: faulty(formula, part, error) for part, error in ERRORS[dtype].items()}
    return {name: judge(kernel, formula, inputs) for name, kernel in kernels.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--only", default="")
    options = parser.parse_args()
    torch.set_num_threads(1)
    names = [name for name in SUBJECTS if any(text in name for text in options.only.split(","))]
    rows = ["| Checker | Dtype | Faults found | Sound kernels not passed |", "| --- " * 4 + "|"]
    for (label, judge), dtype in itertools.product(
        {"oplab": by_oplab, "`assert_close`": by_assert_close}.items(), ERRORS
    ):
        counts: Counter[tuple[bool, bool]] = Counter()
        for name, seed in itertools.product(names, range(options.seeds)):
            for kernel, verdict in verdicts(judge, SUBJECTS[name], dtype, seed).items():
                is_faulty = kernel in ERRORS[dtype]
                counts[is_faulty, is_right := verdict == ("fail" if is_faulty else "pass")] += 1
                if not is_right and judge is by_oplab:
                    print(f"{name}, {dtype}, seed {seed}, {kernel}: {verdict}", flush=True)
        each, dtype_name = counts.total() // 2, str(dtype).removeprefix("torch.")
        rows.append(f"| {label} | {dtype_name} | {counts[True, True]} of {each} | {counts[False, False]} of {each} |")
    print(*rows, sep="\n")


if __name__ == "__main__":
    main()
