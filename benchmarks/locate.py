"""The cost of `oplab.locate`, in passes of the model: one forward and one backward, in its dtype.

python -m benchmarks.locate
"""

from __future__ import annotations

import copy
import time
from collections.abc import Callable, Iterator
from typing import Any

import torch

import oplab
from tests.models.networks import GPT, ResNet


class PlainNorm(torch.nn.LayerNorm):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        centred = x - x.mean(-1, keepdim=True)
        return centred / (centred.square().mean(-1, keepdim=True) + self.eps).sqrt() * self.weight + self.bias


def cases() -> Iterator[tuple[str, Any, torch.Tensor, Any]]:
    plain, tokens = GPT(width=256, heads=4, words=2048).eval(), torch.randint(2048, (2, 128))
    fast = copy.deepcopy(plain)
    for ours, theirs in zip(fast.blocks, plain.blocks, strict=True):
        ours.attention.fused, theirs.attention.fused = True, False
        theirs.norm1.__class__ = theirs.norm2.__class__ = PlainNorm
    yield "GPT, fused attention and norms", fast, tokens, plain
    yield "A bfloat16 copy of the plain GPT", copy.deepcopy(plain).bfloat16(), tokens, plain
    yield "The fused one in bfloat16", copy.deepcopy(fast).bfloat16(), tokens, plain
    fast.blocks[7].norm2.eps = 1e-3
    yield "In float32, with a wrong epsilon in layer 7", fast, tokens, plain
    net, images = ResNet().eval(), torch.randn(2, 3, 128, 128)
    yield "ResNet-18 in bfloat16", copy.deepcopy(net).bfloat16(), images.bfloat16(), net


def seconds(work: Callable[[], Any]) -> tuple[float, Any]:
    start, result = time.perf_counter(), work()
    return time.perf_counter() - start, result


def row(name: str, model: Any, x: torch.Tensor, reference: Any) -> str:
    one = sorted(seconds(lambda: model(x).sum().backward())[0] for _ in range(3))[1]
    model.zero_grad()
    whole, found = seconds(lambda: oplab.locate(model, [x], reference=reference, seed=0))
    verdict = found.verdict + (f" at `{found.counterexample.node}`" if found.counterexample else "")
    return f"| {name} | {len(found.layers)} | {verdict} | {one:.2f} s | {whole:.1f} s | {whole / one:.0f} |"


if __name__ == "__main__":
    torch.manual_seed(0)
    print("| Model | Layers | Verdict | One pass | `locate` | Passes |\n| --- | ---: | --- | ---: | ---: | ---: |")
    for case in cases():
        print(row(*case), flush=True)
