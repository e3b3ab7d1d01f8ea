import pickle

import numpy as np
import pytest

import oplab
from oplab.graph.modules import module_of
from oplab.operators.opaque import Opaque

torch = pytest.importorskip("torch")
from torch.nn import functional as F  # noqa: E402

from oplab.importers.pytorch.table import RULES  # noqa: E402
from tests.models.networks import GPT, ResNet  # noqa: E402


class Function(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.forward = function


def opaque(graph):
    return [node.op.removeprefix("torch.aten.") for node in graph.nodes if isinstance(node.operator, Opaque)]


def assert_agrees(got, expected, tolerance=1e-5):
    assert (f"torch.{got.dtype}", got.shape) == (str(expected.dtype), expected.shape)
    np.testing.assert_allclose(got.astype(float), expected.detach().double(), tolerance, tolerance)


@pytest.fixture(autouse=True)
def _seed():
    torch.manual_seed(0)


def test_a_resnet_agrees_and_folds_by_call():
    model, images = ResNet(width=4, blocks=(1, 1), classes=5).eval(), torch.randn(2, 3, 16, 16)
    graph = oplab.trace(model, images)
    assert not opaque(graph)
    assert_agrees(graph(images), model(images))
    boxes = [module_of(node) for node in graph.folded(["stages", "stages.0.0"]).order()]
    block = [f"stages.0.0{name}" for name in (".conv1", ".bn1", ".relu", ".conv2", ".bn2", "", ".relu")]
    assert boxes == ["stem", *block, "stages.1.0", "pool", "", "fc"]


def test_a_gpt_agrees_with_its_gradient_and_its_onnx_export(tmp_path, recwarn):
    model, tokens = GPT(layers=2, width=8, heads=2, words=11, context=6).eval(), torch.randint(11, (2, 5))
    graph = oplab.trace(model, tokens)
    assert not opaque(graph)
    assert_agrees(graph(tokens), expected := model(tokens))
    expected.sum().backward()
    assert_agrees(oplab.gradient_graph(graph, "words.weight", ones=True)(tokens), model.words.weight.grad, 1e-4)

    pytest.importorskip("onnx")
    varying = {"input_names": ["tokens"], "dynamic_axes": {"tokens": {0: "batch"}}}
    torch.onnx.export(model, (tokens,), tmp_path / "gpt.onnx", dynamo=False, **varying)
    loaded = oplab.load(tmp_path / "gpt.onnx")
    assert_agrees(loaded(tokens[:1]), expected[:1])
    assert {"blocks.1.attention.qkv", "blocks.0.mlp.1"} <= set(map(module_of, loaded.nodes))


MAPPED = [
    lambda x, n: (n * 0.5, n / 2, 1 - x, torch.add(x, n, alpha=3), n.exp(), x**2, n > 1, x.double() + x[0, 0, 0]),
    lambda x, n: (x.sum(), x.mean((0, 2), True), x.amax(-1), x.argmin(), n.cumsum(1), x.log_softmax(1)),
    lambda x, n: (x.clamp(max=0), F.relu6(x), F.elu(x, 2), F.hardswish(x), F.softplus(x), x.where(n > 0, 0.5)),
    lambda x, n: (x.mT, x[1, :, -1], x[..., 1::2], *x.chunk(2, 1), *x.unbind(), torch.cat([x, n]), x.triu(1)),
    lambda x, n: (F.pad(x, (1, 2), "reflect"), x.gather(1, n), x[:1].expand(3, -1, -1), x.repeat(1, 2, 1)),
    lambda x, n: (F.conv1d(x, x[..., :2], padding="same"), F.max_pool1d(x, 3, 2, 1), F.adaptive_avg_pool1d(x, 2)),
    lambda x, n: (F.rms_norm(x, (4,)), F.group_norm(x, 3), F.cross_entropy(x, n[:, 0], reduction="sum")),
]
DISAGREEING = {
    "softplus.default": lambda x, n: F.softplus(x, threshold=1),
    "embedding.default": lambda x, n: F.embedding(n, x[0], padding_idx=0),
    "max_pool2d.default": lambda x, n: F.max_pool2d(x, 2),  # with no batch axis
    "pad.default": lambda x, n: F.pad(x, (-1, 0)),
    "pow.Tensor_Scalar": lambda x, n: n**2,
    "lt.Scalar": lambda x, n: n < 0.5,
    "div.Tensor_mode": lambda x, n: torch.div(x, 2, rounding_mode="trunc"),
}


@pytest.mark.filterwarnings("ignore:Using padding='same'")
def test_an_operator_is_mapped_only_where_the_catalogue_agrees():
    model = Function(lambda x, n: [y for f in MAPPED for y in f(x, n)] + [f(x, n) for f in DISAGREEING.values()])
    x, n = 3 * torch.randn(2, 3, 4), torch.randint(3, (2, 3, 4))
    graph = oplab.trace(model, x, n)
    assert opaque(graph) == list(DISAGREEING)
    for got, expected in zip(graph(x, n), model(x, n), strict=True):
        assert_agrees(got, expected)


def test_the_table_names_operators_that_exist():
    for name in RULES:
        _, packet, overload = name.split(".")
        assert overload in getattr(torch.ops.aten, packet).overloads(), name


def test_a_number_is_not_rounded_to_bfloat16():
    x = torch.randn(200, dtype=torch.bfloat16, requires_grad=True)
    assert_agrees(oplab.trace(Function(lambda x: x * 0.1), x)(x), x * 0.1, 0)


def test_an_opaque_node_runs_saves_differentiates_twice_and_is_checked(tmp_path):
    model, x = Function(lambda x: x.cumprod(1).sort(descending=True)[0].tanh()[0].sum()), torch.randn(2, 3)
    oplab.trace(model, x).save(tmp_path / "graph.txtpb")
    graph = pickle.loads(pickle.dumps(oplab.load(tmp_path / "graph.txtpb")))
    assert "torch.aten.cumprod.default([x], dim=1)" in str(graph)
    assert_agrees(graph(x), model(x))
    (first,) = torch.autograd.grad(model(x.requires_grad_()), x, create_graph=True)
    gradient = oplab.grad(graph)
    assert_agrees(gradient(x), first)
    assert_agrees(oplab.gradient_graph(gradient, ones=True)(x), torch.autograd.grad(first.sum(), x)[0])
    assert_agrees(oplab.grad(graph.retyped(floats="float64"))(x.double()), first.double())
    oplab.verify(graph, [x.detach().numpy()], vary=(), isolate=False)
    with pytest.raises(oplab.InputError, match=r"cumprod.*known only for \[float32\[2, 3\]\]"):
        graph.retyped([np.ones((5, 3), "float32")])


def test_overwriting_no_grad_nesting_and_sizes_that_depend_on_data():
    def forward(x, factor, more):
        with torch.no_grad():
            frozen = x.sin()
        y = x * factor
        y[:, 0] = more["first"]
        return {"y": y * frozen, "none": None, "share": x.sum() / (x.relu().nonzero().shape[0] + 1)}

    x, first = torch.randn(2, 3, requires_grad=True), torch.ones(2)
    graph, expected = oplab.trace(Function(forward), x, 2, {"first": first}), forward(x, 2, {"first": first})
    assert graph.output_names == ("y", "share")
    for got, name in zip(graph(x, first), graph.output_names, strict=True):
        assert_agrees(got, expected[name])
    gradient = oplab.gradient_graph(graph, "x", ones=True)(x, first)
    assert_agrees(gradient, torch.autograd.grad(expected["y"].sum() + expected["share"], x)[0])


def test_what_cannot_be_done_is_refused_with_the_reason(tmp_path):
    x = torch.ones(40)
    with pytest.raises(oplab.DefinitionError, match=r"cannot trace Function.*trace a submodule"):
        oplab.trace(Function(lambda x: x.missing), x)
    graph = oplab.trace(torch.nn.Dropout(), x)
    with pytest.raises(oplab.DefinitionError, match="draws random numbers"):
        oplab.gradient_graph(graph, ones=True)(x)
    graph.nodes[0].attrs = graph.nodes[0].attrs | {"arguments": (("filename", str(tmp_path / "written")),)}
    for name in ("aten.save.default", "aten.from_file.default", "python.exec", "aten.missing.default"):
        graph.nodes[0].operator = f"torch.{name}"
        with pytest.raises(oplab.DefinitionError, match=r"run the module|has no operator"):
            graph(x)
    assert not list(tmp_path.iterdir())
