import numpy as np
import pytest

import oplab
from oplab import floats, ops
from oplab.adapters import from_torch, to_torch
from oplab.nesting import leaves, map_leaves, with_leaves

torch = pytest.importorskip("torch", reason="needs the torch extra")

X = np.random.default_rng(0).normal(size=(4, 3))
CALLS = [
    (ops.softmax, (X.T,), {"axis": 0}),
    (ops.linear, (X, X), {}),
    (ops.identity, (X,), {}),
    (ops.gather, (X, np.int64([1, 1, 3])), {}),
    (ops.concatenate, ([X, X[:1]],), {}),
    (ops.split, (X,), {"indices_or_sections": (1, 3)}),
    (ops.pad, (X,), {"pad_width": ((1, 0), (0, 2)), "mode": "edge"}),
    (ops.sum, (X,), {"axis": (0, 1), "keepdims": True}),
    (ops.add_padding, (X, np.int32([1, 3])), {"padding_width": 2}),
    (ops.segment_sum, (X, np.int64([0, 0, 2, 2])), {}),
    (ops.argmax, (X,), {}),
]


def tensors(arrays):
    return map_leaves(lambda array: torch.tensor(array, requires_grad=array.dtype.kind == "f"), arrays)


@pytest.mark.parametrize(("operator", "arrays", "attrs"), CALLS, ids=[call[0].name for call in CALLS])
def test_values_gradients_and_opcheck(operator, arrays, attrs):
    custom, inputs = to_torch(operator), tensors(arrays)
    for got, expected in zip(leaves(custom(*inputs, **attrs)), leaves(operator(*arrays, **attrs)), strict=True):
        np.testing.assert_array_equal(got.detach().numpy(), expected, strict=True)
    assert set(torch.library.opcheck(custom, inputs, attrs).values()) == {"SUCCESS"}
    if operator.gradient_rule:
        assert torch.autograd.gradcheck(
            lambda *flat: tuple(leaves(custom(*with_leaves(inputs, flat), **attrs))), leaves(inputs)
        )


def test_a_users_operator_compiles_and_can_be_defined_again():
    def define(factor):
        @oplab.op(floats("n", dtype=("float32", "bfloat16")), out="n")
        def stretch(x, by=2):
            return x * x.dtype.type(by * factor)

        stretch.gradient(lambda grad, y, inputs, by: (np.asarray(grad) * grad.dtype.type(by * factor),))
        return to_torch(stretch)

    define(1)
    stretch, x = define(10), torch.ones(2, dtype=torch.bfloat16, requires_grad=True)
    torch.compile(lambda x: stretch(x, by=0.5).sum(), backend="aot_eager", fullgraph=True)(x).backward()
    assert x.grad.tolist() == [5, 5]


def test_the_gradient_uses_the_saved_mask():
    x = torch.ones(100, requires_grad=True)
    y, _ = to_torch(ops.dropout)(x)
    y.sum().backward()
    assert torch.equal(x.grad, y)


def test_there_and_back_again():
    assert oplab.check(from_torch(to_torch(ops.softmax)), like=ops.softmax, seed=0, examples=20).passed


def test_the_shape_rule_refuses_real_and_meta_tensors_alike():
    for device in ("cpu", "meta"):
        with pytest.raises(oplab.InputError, match="matmul"):
            to_torch(ops.matmul)(torch.ones(2, 3, device=device), torch.ones(2, 3, device=device))


def test_misuse_names_the_fix():
    with pytest.raises(oplab.DefinitionError, match=r"@oplab\.op"):
        to_torch(np.tanh)
    with pytest.raises(oplab.DefinitionError, match="no shape rule"):
        to_torch(oplab.op(floats("n"), name="shapeless")(lambda x: x))
