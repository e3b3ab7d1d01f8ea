"""Values, gradients and second derivatives beside PyTorch's, which shows that the definitions mean what they say."""

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.nesting import leaves

torch = pytest.importorskip("torch")
F = torch.nn.functional

X = [(3, 4)]
IDS = np.int64([2, 0, 2, 3, 2])
LENGTHS = np.int64([2, 1, 2])
MASK = np.arange(12).reshape(3, 4) % 3 == 0


def by_ids(reduce):
    index = torch.tensor(IDS)[:, None].expand(5, 2)
    return lambda x: x.new_zeros(4, 2).scatter_reduce(0, index, x, reduce, include_self=False)


def by_lengths(reduce):
    return lambda x: torch.stack([reduce(part, 0) for part in x.split(LENGTHS.tolist())])


def lifted(function, lift):
    return lambda x: function(lift(x))


SAME_NAME = "abs ceil cos erf exp expm1 floor negative reciprocal relu round sigmoid sign sin square tanh"
CASES = {name: (getattr(ops, name), getattr(torch, name), X) for name in SAME_NAME.split()}
for name in ("arctan", "cosh", "sinh", "tan"):
    CASES[name] = (getattr(ops, name), getattr(torch, name), X)
for name in ("arccos", "arcsin"):
    CASES[name] = (lifted(getattr(ops, name), ops.softsign), lifted(getattr(torch, name), F.softsign), X)
for name in ("elu", "gelu", "leaky_relu", "mish", "selu", "silu", "softplus", "softsign"):
    CASES[name] = (getattr(ops, name), getattr(F, name), X)
for name in ("log", "log1p", "rsqrt", "sqrt"):
    CASES[name] = (lifted(getattr(ops, name), ops.abs), lifted(getattr(torch, name), torch.abs), X)
for name in ("add", "divide", "maximum", "minimum", "multiply", "subtract"):
    CASES[name] = (getattr(ops, name), getattr(torch, name), [(2, 1, 4), (3, 1)])
for shapes in ([(4,), (4,)], [(4,), (2, 4, 3)], [(2, 3, 4), (4,)], [(2, 3, 4), (4, 2)], [(2, 1, 3, 4), (5, 4, 2)]):
    CASES[f"matmul {shapes}"] = (ops.matmul, torch.matmul, shapes)
for name, theirs in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax, "min": torch.amin}.items():
    for axis in (1, (0, 2), (-2, -1)):
        mine = getattr(ops, name)
        CASES[f"{name} {axis}"] = (lambda x, f=mine, a=axis: f(x, a), lambda x, f=theirs, a=axis: f(x, a), [(2, 3, 4)])
for name, theirs in {"sum": torch.sum, "mean": torch.mean, "max": torch.amax}.items():
    mine = getattr(ops, f"segment_{name}")
    CASES[f"segment_{name}"] = (lambda x, f=mine: f(x, IDS), by_ids(theirs.__name__), [(5, 2)])
    CASES[f"segment_reduce {name}"] = (
        lambda x, r=name: ops.segment_reduce(x, LENGTHS, r),
        by_lengths(theirs),
        [(5, 2)],
    )
for mine, theirs in {"constant": "constant", "edge": "replicate", "reflect": "reflect", "wrap": "circular"}.items():
    CASES[f"pad {mine}"] = (
        lambda x, mode=mine: ops.pad(x, ((0, 0), (1, 2), (3, 0)), mode),
        lambda x, mode=theirs: F.pad(x, (3, 0, 1, 2), mode),
        [(2, 3, 4)],
    )
for name, shapes in {
    "hstack": [(), (3,)],
    "vstack": [(3,), (2, 3)],
    "row_stack": [(), (2, 1)],
    "dstack": [(3,), (1, 3), (1, 3, 2)],
    "column_stack": [(3,), (3, 2)],
    "stack": [(2, 3), (2, 3)],
    "concatenate": [(2, 3), (1, 3)],
}.items():
    CASES[name] = (lambda *xs, n=name: getattr(ops, n)(list(xs)), lambda *xs, n=name: getattr(torch, n)(xs), shapes)
CASES |= {
    "broadcast_to": (lambda x: ops.broadcast_to(x, (2, 3, 4)), lambda x: x.expand(2, 3, 4), [(3, 1)]),
    "cbrt": (ops.cbrt, lambda x: x.sign() * x.abs() ** (1 / 3), X),
    "clip": (lambda x: ops.clip(x, -0.5, 1), lambda x: x.clamp(-0.5, 1), X),
    "cumsum": (lambda x: ops.cumsum(x, 0), lambda x: x.cumsum(0), X),
    "cumsum of all": (ops.cumsum, lambda x: x.flatten().cumsum(0), X),
    "flip": (lambda x: ops.flip(x, 1), lambda x: x.flip(1), X),
    "gather": (lambda x: ops.gather(x, IDS[None]), lambda x: x[IDS[None]], [(4, 2)]),
    "gather columns": (lambda x: ops.gather(x, IDS, 1), lambda x: x[:, IDS], X),
    "gelu tanh": (lambda x: ops.gelu(x, "tanh"), lambda x: F.gelu(x, approximate="tanh"), X),
    "hard_sigmoid": (ops.hard_sigmoid, lambda x: F.relu6(x + 3) / 6, X),
    "linear": (ops.linear, F.linear, [(2, 3, 4), (5, 4), (5,)]),
    "linear of a vector": (ops.linear, F.linear, [(4,), (5, 4)]),
    "linear_relu": (ops.linear_relu, lambda *xs: F.linear(*xs).relu(), [(3, 4), (5, 4), (5,)]),
    "logsumexp": (lambda x: ops.logsumexp(x, 0), lambda x: x.logsumexp(0), X),
    "logsumexp of all": (ops.logsumexp, lambda x: x.logsumexp((0, 1)), X),
    "pack_segments": (
        lambda x: ops.pack_segments(x, LENGTHS),
        lambda x: torch.nn.utils.rnn.pad_sequence(x.split(LENGTHS.tolist()), batch_first=True),
        [(5, 2)],
    ),
    "power": (lambda x, y: ops.power(ops.abs(x), y), lambda x, y: x.abs() ** y, [(3, 4), (4,)]),
    "power of negatives": (lambda x: ops.power(x, 3), lambda x: x**3, X),
    "prelu": (ops.prelu, F.prelu, [(3, 4), (4,)]),
    "remove_data_blocks": (lambda x: ops.remove_data_blocks(x, IDS), lambda x: x[[1, 4]], [(5, 2)]),
    "repeat_rows": (lambda x: ops.repeat_rows(x, LENGTHS), lambda x: x.repeat_interleave(torch.tensor(LENGTHS), 0), X),
    "scatter_add": (
        lambda x, values: ops.scatter_add(x, IDS, values, 1),
        lambda x, values: x.index_add(1, torch.tensor(IDS), values),
        [(3, 4), (3, 5)],
    ),
    "slice": (lambda x: ops.slice(x, 1, None, 2, axis=1), lambda x: x[:, 1::2], X),
    "softmax": (ops.softmax, lambda x: x.softmax(-1), X),
    "softmax of columns": (lambda x: ops.softmax(x, 1), lambda x: x.softmax(1), [(2, 3, 17)]),
    "split": (lambda x: ops.split(x, (1, 3), 1)[1], lambda x: x[:, 1:3], X),
    "threshold": (lambda x: ops.threshold(x, 0.5, -1), lambda x: F.threshold(x, 0.5, -1), X),
    "tile": (lambda x: ops.tile(x, (2, 1, 3)), lambda x: x.tile(2, 1, 3), X),
    "transpose": (lambda x: ops.transpose(x, (-1, 0, 1)), lambda x: x.permute(2, 0, 1), [(2, 3, 4)]),
    "unpack_segments": (
        lambda x: ops.unpack_segments(x, LENGTHS),
        lambda x: torch.cat([x[0, :2], x[1, :1], x[2, :2]]),
        X,
    ),
    "where": (lambda x, y: ops.where(MASK, x, y), lambda x, y: torch.where(torch.tensor(MASK), x, y), [(3, 4), (4,)]),
}


def torch_gradients(loss, tensors):
    connected = loss + 0 * tensors[0].sum()  # PyTorch refuses to differentiate a constant.
    return torch.autograd.grad(connected, tensors, create_graph=True, materialize_grads=True)


@pytest.mark.parametrize("name", CASES)
def test_agrees_up_to_the_second_derivative(name):
    mine, theirs, shapes = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.normal(0, 2, shape)) for shape in shapes]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    expected = theirs(*tensors)
    np.testing.assert_allclose(mine(*arrays), expected.detach().numpy(), rtol=1e-9, atol=1e-12, strict=True)

    # The sine gives even a linear operator a second derivative, which then passes through its backward operators.
    def gradients(*xs):
        output, pullback = oplab.vjp(mine, *xs)
        return pullback(ops.cos(output))

    def size_of_gradients(*xs):
        return ops.sum(ops.stack([ops.sum(ops.square(each)) for each in gradients(*xs)]))

    first = torch_gradients(expected.sin().sum(), tensors)
    second = torch_gradients(sum(each.square().sum() for each in first), tensors)
    found = [*gradients(*arrays), *oplab.vjp(size_of_gradients, *arrays)[1](np.float64(1))]
    for got, wanted in zip(found, first + second, strict=True):
        np.testing.assert_allclose(got, wanted.detach().numpy(), rtol=1e-7, atol=1e-9, strict=True)


@pytest.mark.parametrize("name", ["relu", "abs", "clip", "maximum", "max 1", "segment_max", "power of negatives"])
def test_kinks_and_ties_get_the_same_gradient(name):
    mine, theirs, shapes = CASES[name]
    arrays = [np.arange(np.prod(shape), dtype=float).reshape(shape) // 3 % 2 for shape in shapes]
    tensors = [torch.tensor(array, requires_grad=True) for array in arrays]
    output, pullback = oplab.vjp(mine, *arrays)
    if name == "segment_max":  # PyTorch counts the zeros that it starts from among the ties.
        tensors = [torch.tensor(arrays[0] + 1, requires_grad=True)]
    for got, wanted in zip(
        pullback(np.ones_like(output)), torch_gradients(theirs(*tensors).sum(), tensors), strict=True
    ):
        np.testing.assert_allclose(got, wanted.detach().numpy())


def test_softmax_and_logsumexp_treat_infinities_alike():
    x = np.float32([[-np.inf, -np.inf], [np.inf, 0], [np.nan, 0], [-np.nan, 0], [-np.inf, 3], [-3e38, 3e38]])
    np.testing.assert_array_equal(ops.softmax(x), torch.tensor(x).softmax(1).numpy())
    np.testing.assert_array_equal(ops.logsumexp(x, 1), torch.tensor(x).logsumexp(1).numpy())
    columns = np.tile(x.T, 4)
    np.testing.assert_array_equal(ops.softmax(columns, 0), torch.tensor(columns).softmax(0).numpy())


@pytest.mark.parametrize("name", CASES)
def test_a_gradient_graph_needs_no_sizes(name):
    mine, _, shapes = CASES[name]
    rng = np.random.default_rng(0)
    arrays = [np.asarray(rng.normal(0, 2, shape)) for shape in shapes]

    def gradients(*xs):
        output, pullback = oplab.vjp(mine, *xs)
        return pullback(ops.cos(output))

    graph = oplab.trace(gradients, *[oplab.TensorType("float64", [None] * len(shape)) for shape in shapes])
    for traced, eager in zip(leaves(graph(*arrays)), gradients(*arrays), strict=True):
        np.testing.assert_allclose(traced, eager, rtol=1e-12, strict=True)
