"""Whole networks as graphs, forward and backward, beside PyTorch's."""

import numpy as np
import pytest

import oplab
from oplab import ops

torch = pytest.importorskip("torch", reason="PyTorch, the peer here, is not installed")
F = torch.nn.functional

LABELS = np.int64([2, 0, -100, 4])
HEADS, POSITIONS = 2, 6
ANGLES = np.arange(POSITIONS)[:, None] * 100.0 ** -np.linspace(0, 1, 4)
COS, SIN = np.float32(np.cos(ANGLES)), np.float32(np.sin(ANGLES))


def convnet(images, first, gain, shift, second, bias, readout):
    x = ops.relu(ops.group_norm(ops.conv2d(images, first, padding=1), gain, shift, num_groups=2))
    x = ops.gelu(ops.conv2d(ops.max_pool(x, 2), second, bias, stride=2, padding=1, groups=2))
    return ops.cross_entropy(ops.linear(ops.flatten(ops.avg_pool(x, 2), 1), readout), LABELS)


def torch_convnet(images, first, gain, shift, second, bias, readout):
    x = F.relu(F.group_norm(F.conv2d(images, first, padding=1), 2, gain, shift))
    x = F.gelu(F.conv2d(F.max_pool2d(x, 2), second, bias, stride=2, padding=1, groups=2))
    return F.cross_entropy(F.linear(F.avg_pool2d(x, 2).flatten(1), readout), torch.tensor(LABELS))


def block(x, gain, qkv, mix, second_gain, shift, gate, up, down):
    parts = ops.split(ops.linear(ops.rms_norm(x, gain), qkv), 3, -1)
    q, k, v = (ops.transpose(ops.unflatten(part, -1, (HEADS, -1)), (0, 2, 1, 3)) for part in parts)
    q, k = ops.rotary_embedding(q, COS, SIN), ops.rotary_embedding(k, COS, SIN)
    attended = ops.scaled_dot_product_attention(q, k, v, is_causal=True)
    x = x + ops.linear(ops.flatten(ops.transpose(attended, (0, 2, 1, 3)), 2), mix)
    normal = ops.layer_norm(x, second_gain, shift)
    return x + ops.linear(ops.swiglu(ops.linear(normal, gate), ops.linear(normal, up)), down)


def torch_block(x, gain, qkv, mix, second_gain, shift, gate, up, down):
    def turned(z):
        a, b = z.chunk(2, -1)
        return z * torch.tensor(COS).tile(2) + torch.cat([-b, a], -1) * torch.tensor(SIN).tile(2)

    parts = F.linear(F.rms_norm(x, (16,), gain, 1e-6), qkv).chunk(3, -1)
    q, k, v = (part.unflatten(-1, (HEADS, -1)).transpose(1, 2) for part in parts)
    attended = F.scaled_dot_product_attention(turned(q), turned(k), v, is_causal=True)
    x = x + F.linear(attended.transpose(1, 2).flatten(2), mix)
    normal = F.layer_norm(x, (16,), second_gain, shift)
    return x + F.linear(F.silu(F.linear(normal, gate)) * F.linear(normal, up), down)


NETWORKS = {
    "convnet": (convnet, torch_convnet, [(4, 3, 16, 16), (4, 3, 3, 3), (4,), (4,), (6, 2, 3, 3), (6,), (5, 24)]),
    "transformer block": (
        block,
        torch_block,
        [(2, POSITIONS, 16), (16,), (48, 16), (16, 16), (16,), (16,), (24, 16), (24, 16), (16, 24)],
    ),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_a_graph_and_its_gradient_graph_agree_with_torch(name):
    mine, theirs, shapes = NETWORKS[name]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 0.5, shape).astype("float32") for shape in shapes]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    upstream = np.asarray(rng.normal(size=expected.shape), "float32")

    graph = oplab.trace(mine, *arrays)
    found = graph(*arrays), *oplab.gradient_graph(graph)(*arrays, upstream)

    for got, wanted in zip(
        found, (expected, *torch.autograd.grad(expected, tensors, torch.tensor(upstream))), strict=True
    ):
        wanted = wanted.detach().numpy()
        np.testing.assert_allclose(got, wanted, rtol=0, atol=2e-5 * abs(wanted).max(), strict=True)
