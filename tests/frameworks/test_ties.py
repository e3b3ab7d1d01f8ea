"""Results with more than one right answer."""

import numpy as np
import pytest

import oplab
from tests.frameworks.checks import check, failure_of, require_pass

torch = pytest.importorskip("torch", reason="needs the torch extra")
F, nn = torch.nn.functional, torch.nn
TIED = [[3.0, 3, 1, 3, 0], [2, 0, 1, 0, 0]]


def last_first(x, k):
    values, at = x.flip(-1).sort(descending=True, stable=True)
    return values[..., :k], x.shape[-1] - 1 - at[..., :k]


@pytest.mark.parametrize(
    ("kernel", "verdict"),
    [
        (lambda x: last_first(x, 2), "pass"),
        (lambda x: (last_first(x, 2)[0], last_first(x, 1)[1].repeat(1, 2)), "fail"),
        (lambda x: (last_first(x, 2)[0], last_first(x, 2)[1].flip(-1)), "fail"),
        (lambda x: (last_first(x, 2)[0], last_first(x, 4)[1][:, ::3]), "fail"),
    ],
)
def test_top_k(kernel, verdict, device):
    assert check(kernel, [torch.tensor(TIED)], lambda x: tuple(x.topk(2))).verdict == verdict


def test_an_order_that_the_reference_leaves_open_or_fixes():
    x = oplab.Example(torch.tensor(TIED))
    require_pass(lambda x: last_first(x, 3)[1].flip(-1), x, lambda x: x.topk(3, sorted=False)[1])
    require_pass(lambda x: last_first(x, 5)[1], x, lambda x: x.argsort(descending=True))
    require_pass(lambda x: last_first(x, 1)[1][:, 0], x, lambda x: x.argmax(-1))
    failure_of(lambda x: last_first(x, 5)[1], x, lambda x: x.argsort(descending=True, stable=True))


def test_numpy_jax_and_the_catalogue():
    x = np.float32(TIED)
    require_pass(lambda x: x.shape[1] - 1 - x[:, ::-1].argmax(1), [x], lambda x: x.argmax(1))
    require_pass(last_first, [torch.tensor(TIED)], like=oplab.ops.top_k, attrs={"k": 3})
    jax = pytest.importorskip("jax")
    reference = oplab.adapters.from_jax(lambda x: jax.lax.top_k(x, 2)[1])
    require_pass(lambda x: last_first(x, 2)[1], oplab.Example(torch.tensor(TIED)), reference)


@pytest.mark.parametrize("returns_indices", [True, False])
def test_a_router_on_near_ties(returns_indices, device):
    def router(top, experts=None):
        def route(x, weight):
            values, at = top((x @ weight).softmax(-1))
            return (values / values.sum(-1, keepdim=True), at) if returns_indices else (values * weight[0][at]).sum(-1)

        return route

    inputs = [torch.randn(200, 8, dtype=torch.bfloat16), torch.randn(8, 8, dtype=torch.bfloat16) / 30]
    reference = router(lambda p: p.topk(2))
    require_pass(router(lambda p: last_first(p, 2)), inputs, reference, examples=4)
    failure_of(router(lambda p: [each[..., ::2] for each in last_first(p, 3)]), inputs, reference, order=0)
