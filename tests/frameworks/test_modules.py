"""Two modules, with their parameters tied."""

import pytest

import oplab
from tests.frameworks.checks import check, failure_of, require_pass

torch = pytest.importorskip("torch", reason="needs the torch extra")
F, nn = torch.nn.functional, torch.nn


class Block(nn.Module):
    def __init__(self, reentrant=None, dropout=0.0):
        super().__init__()
        self.up, self.down, self.reentrant, self.dropout = nn.Linear(3, 5), nn.Linear(5, 3), reentrant, dropout

    def inner(self, x):
        return self.down(F.dropout(self.up(x).tanh(), self.dropout))

    def forward(self, x):
        if self.reentrant is None:
            return self.inner(x)
        return torch.utils.checkpoint.checkpoint(self.inner, x, use_reentrant=self.reentrant)


class Affine(nn.Module):
    def __init__(self, names, formula):
        super().__init__()
        self.formula = formula
        for name, value in names.items():
            self.register_parameter(name, nn.Parameter(torch.full((4,), value)))

    def forward(self, x):
        return self.formula(x, self)


def plain():
    return Affine({"weight": 1.0, "bias": 0.0}, lambda x, own: x * own.weight + own.bias)


def test_parameters_are_tied_by_name_and_else_by_order(device):
    x = [torch.randn(2, 4)]
    require_pass(Affine({"bias": 5.0, "weight": 5.0}, lambda x, own: own.bias + x * own.weight), x, plain())
    report = require_pass(Affine({"gamma": 5.0, "beta": 5.0}, lambda x, own: own.beta + x * own.gamma), x, plain())
    assert "parameters were tied by their order: gamma to weight, beta to bias" in report.notes
    with pytest.raises(oplab.DefinitionError, match="rename or reorder"):
        check(Affine({"bias": 1.0, "gamma": 1.0}, None), x, plain())
    with pytest.raises(oplab.DefinitionError, match=r"\(gamma \[4\]\) are not those of Affine \(weight \[4\], bias"):
        check(Affine({"gamma": 1.0}, None), x, plain())


@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_fault_that_ones_and_zeros_hide_is_found(is_frozen, device):
    swapped = Affine({"weight": 1.0, "bias": 0.0}, lambda x, own: (x + own.bias) * own.weight)
    found = check(swapped.requires_grad_(not is_frozen), [torch.randn(2, 4)], plain()).counterexample
    assert found.failure.part == "forward"
    assert found.rerun(plain()).passed
    assert swapped.weight.tolist() == [1] * 4


def test_a_parameters_gradient_is_judged(device):
    off = Affine({"weight": 1.0, "bias": 0.0}, lambda x, own: x * own.weight + (2 * own.bias - own.bias.detach()))
    assert failure_of(off, [torch.randn(2, 4)], plain()).label == "gradient of bias"


@pytest.mark.parametrize("reentrant", [False, True])
def test_dropout_and_checkpointing_pass(reentrant, device):
    report = require_pass(Block(reentrant, 0.3), [torch.randn(6, 3)], Block(None, 0.3), examples=6)
    assert not any("no gradient" in line for line in report.skipped)


def test_a_sixteen_bit_copy_passes_and_a_wrong_dropout_fails(device):
    x = torch.randn(6, 3)
    require_pass(Block(None, 0.5).bfloat16(), [x.bfloat16()], Block(None, 0.5), examples=6)
    assert failure_of(Block(), [x], Block(None, 0.5)).kind == "value"


def test_other_random_numbers_are_inconclusive(device):
    report = check(
        lambda x: x * 2 * torch.randint(2, (2, *x.shape))[1], [torch.randn(999)], lambda x: F.dropout(x, 0.5)
    )
    assert (report.verdict, "other random numbers" in report.summary) == ("inconclusive", True)


def test_running_statistics_are_varied_and_judged(device):
    class Forgetful(nn.BatchNorm1d):
        def forward(self, x):
            return F.batch_norm(x, self.running_mean * 0, self.running_var, self.weight, self.bias)

    x = [torch.randn(9, 4)]
    require_pass(nn.BatchNorm1d(4), x, nn.BatchNorm1d(4), examples=6)
    assert failure_of(nn.BatchNorm1d(4, momentum=0.2), x, nn.BatchNorm1d(4)).label.startswith("running_")
    assert failure_of(Forgetful(4).eval(), x, nn.BatchNorm1d(4).eval()).kind == "value"


def test_modules_beside_descriptions():
    require_pass(Block(), [oplab.floats("n 3", low=-3, high=3)], Block(), examples=6)


def test_the_fast_path_of_a_transformer_layer_rounds_at_each_of_its_steps():
    torch.manual_seed(0)
    fast, slow = (nn.TransformerEncoderLayer(16, 4, 32, batch_first=True).eval() for _ in range(2))
    require_pass(fast.half(), [torch.randn(2, 5, 16).half()], slow, order=0, vary=())


def test_a_result_in_a_dict_goes_by_its_key():
    failure = failure_of(lambda x: {"y": x, "h": 3 * x}, [torch.randn(4)], lambda x: {"y": x, "h": 2 * x})
    assert failure.label == "output['h']"
