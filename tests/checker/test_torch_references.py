"""PyTorch's fused functions as references: their steps are followed, and its own kernels pass against them."""

import numpy as np
import pytest

import oplab
from oplab import Example
from oplab.adapters import from_torch
from oplab.checker.backends import noise
from tests.checker.kernels import normal, verdict

torch = pytest.importorskip("torch", reason="needs the torch extra")
F = torch.nn.functional


def attention(q, k, v):
    return F.scaled_dot_product_attention(q, k, v, is_causal=True)


FUSED = {
    "layer_norm": lambda x: F.layer_norm(x, x.shape[-1:]),
    "group_norm": lambda x: F.group_norm(x, 2),
    "rms_norm": lambda x: F.rms_norm(x, x.shape[-1:]),
    "gelu": F.gelu,
    "logsigmoid": F.logsigmoid,
    "cross_entropy": lambda x: F.cross_entropy(x[0, 0], torch.arange(8)),
    "attention": lambda x: attention(x, x.flip(-1), x.flip(-2)),
    "convolution": lambda x: F.conv2d(x, x[..., :3, :3], x[:, 0, 0, 0]),
}


@pytest.mark.parametrize("function", FUSED.values(), ids=FUSED)
def test_no_step_of_a_fused_function_is_opaque(function, monkeypatch):
    opaque = []
    monkeypatch.setitem(noise._RULES, noise.Kind.OPAQUE, lambda *arguments: opaque.append(arguments))
    adapter = from_torch(function)
    report = oplab.check(adapter, Example(normal(2, 4, 8, 8)), reference=adapter, examples=1, isolate=False)
    assert (report.verdict, opaque) == ("pass", [])
    assert report.tried["rounding"] == "forward and backward by noise after each step of the reference"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.1, "fail")])
def test_flash_attention_may_work_from_what_it_saved_where_the_softmax_is_saturated(dtype, factor, expected):
    def kernel(q, k, v):
        return attention(q, k, v.detach() + (v - v.detach()) * factor)

    q, k, v = (normal(1, 2, 24, 8, seed=seed) for seed in range(3))
    q[:, 1] *= 60
    v[:, 1] = 3
    upstream = np.sign(normal(1, 2, 24, 8, dtype=dtype, seed=3))
    example = Example(*(each.astype(dtype) for each in (q, k, v)), upstream=upstream)
    assert verdict(from_torch(kernel), example, reference=from_torch(attention)) == expected
