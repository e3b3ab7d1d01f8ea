import copy

import pytest

import oplab

torch = pytest.importorskip("torch")
from torch import nn  # noqa: E402

from tests.models.networks import GPT, ResNet  # noqa: E402


@pytest.fixture
def gpt():
    torch.manual_seed(0)
    return GPT(layers=3, width=32, heads=2, words=50, context=16).eval()


def locate(model, reference, *inputs, **keywords):
    inputs = inputs or [torch.randint(50, (2, 9))]
    return oplab.locate(model, inputs, reference=reference, seed=0, isolate=False, **keywords)


def with_other_attention(model):
    other = copy.deepcopy(model)
    for block in other.blocks:
        block.attention.fused = not block.attention.fused
    return other


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_a_sound_model_passes_in_each_dtype(gpt, dtype):
    found = locate(with_other_attention(gpt).to(dtype), gpt)
    assert found.passed, found
    assert found.layers["blocks.1.norm1"].share == 0 < found.layers["blocks.1.attention"].share <= 1
    assert found.resolution["forward"] < 16 * torch.finfo(dtype).eps


def test_training_changes_neither_model():
    plain = ResNet(width=4, blocks=(1, 1), classes=3)
    fast = copy.deepcopy(plain).bfloat16()
    before = copy.deepcopy([each.state_dict() for each in (fast, plain)])
    assert locate(fast, plain, torch.randn(4, 3, 16, 16).bfloat16()).passed
    torch.testing.assert_close([each.state_dict() for each in (fast, plain)], before, rtol=0, atol=0)
    assert all(each.grad is None for each in fast.parameters())


def test_the_first_at_fault_is_named_shrunk_and_not_blamed_on_others(gpt):
    fast = with_other_attention(gpt)
    fast.blocks[1].norm2.eps = fast.norm.eps = 1e-3
    found = locate(fast, gpt)
    assert (found.counterexample.node, found.counterexample.inputs[0].shape) == ("blocks.1.norm2", (1, 1, 32))
    assert "oplab.verify(model.get_submodule('blocks.1.norm2'), example" in found.counterexample.replay
    unsound = {name: each.verdict for name, each in found.layers.items() if each.verdict != "pass"}
    assert unsound == {"blocks.1.norm2": "fail", "blocks.1": "inconclusive", "norm": "inconclusive", "": "inconclusive"}
    assert found.layers["norm"].report.verdict == "fail"
    fast.blocks[1].norm2.eps = 1e-5
    assert found.counterexample.rerun().passed


class Steep(nn.GELU):
    def forward(self, x):
        y = super().forward(x)
        return y.detach() + 1.1 * (y - y.detach())


def test_a_wrong_backward_in_bfloat16(gpt):
    fast = copy.deepcopy(gpt).bfloat16()
    fast.blocks[2].mlp[1] = Steep("tanh")
    found = locate(fast, gpt).counterexample
    assert (found.node, found.failure.part) == ("blocks.2.mlp.1", "backward")
    assert locate(fast, gpt, order=0).passed


class Gate(nn.Module):
    def __init__(self, fused=False, scale=1.0):
        super().__init__()
        self.scale, self.fused, self.norm = scale, fused, nn.LayerNorm(4)
        self.parts = nn.ModuleDict({"both": nn.Linear(4, 8)} if fused else {name: nn.Linear(4, 4) for name in "ab"})

    def forward(self, x, *, shift):
        x = self.norm(x)
        a, b = self.parts["both"](x).chunk(2, -1) if self.fused else (self.parts[name](x) for name in "ab")
        return {"y": self.scale * a * b.sigmoid() + shift}


@pytest.mark.parametrize("fused", [False, True])
@pytest.mark.parametrize(("scale", "node"), [(1.0, None), (1.001, "")])
def test_a_modules_own_code_is_judged_whatever_its_parameters(fused, scale, node):
    torch.manual_seed(0)
    plain, fast = Gate(), Gate(fused, scale)
    for name, each in fast.parts["both"].named_parameters() if fused else ():
        each.data = torch.cat([getattr(plain.parts[part], name) for part in "ab"])
    found = locate(fast, plain, torch.randn(5, 4), attrs={"shift": torch.randn(4)})
    assert found.counterexample.node == node if node is not None else found.passed, found
    assert found.layers["norm"].verdict == "pass"
    assert fused or "both got the reference's" in str(found)


def test_weights_that_were_loaded_wrongly_are_named(gpt):
    fast = copy.deepcopy(gpt)
    fast.blocks[1].attention.out.weight.data = fast.blocks[1].attention.out.weight.data.T
    found = locate(fast, gpt)
    assert found.verdict == "inconclusive"
    assert found.summary.endswith("blocks.1.attention.out.weight")


class Norm(nn.Module):
    def forward(self, x):
        return x * x.square().mean(-1, keepdim=True).rsqrt()


def test_a_layer_that_overflows_in_float16_is_at_fault_though_its_code_is_the_references():
    plain = nn.Sequential(nn.ReLU(), Norm(), nn.Tanh())
    found = locate(copy.deepcopy(plain).half(), plain, 400 * torch.rand(3, 8).half())
    assert found.counterexample.node == "1"


def test_bad_arguments(gpt):
    with pytest.raises(oplab.DefinitionError, match="reference must be a PyTorch module, got function"):
        locate(gpt, locate)
    with pytest.raises(oplab.DefinitionError, match="the model raised IndexError"):
        locate(gpt, gpt, torch.tensor([[99]]))


def test_a_notebook_draws_it_and_checks_a_later_suspect_only_when_asked(gpt):
    from oplab.views.located import view_of

    fast = copy.deepcopy(gpt)
    fast.blocks[1].norm2.eps = fast.norm.eps = 1e-3
    view = view_of(found := locate(fast, gpt))
    assert (view.selected, "report" in vars(found.layers["norm"])) == ("blocks.1.norm2", False)
    view.select("norm")
    assert vars(found.layers["norm"])["report"].counterexample.node == "norm"
