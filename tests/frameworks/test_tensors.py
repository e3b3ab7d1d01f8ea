"""A framework's functions on its own tensors, with no adapter."""

import collections
import dataclasses
from pathlib import Path

import numpy as np
import pytest

import oplab
from tests.frameworks.checks import check, failure_of, require_pass, rms_norm

torch = pytest.importorskip("torch", reason="needs the torch extra")
F, nn = torch.nn.functional, torch.nn
Pair = collections.namedtuple("Pair", "weight shift")


@dataclasses.dataclass
class Batch:
    x: object
    name: str = "batch"


def naive_softmax(x):
    return x.exp() / x.exp().sum(-1, keepdim=True)


def softmax(x):
    return x.softmax(-1)


def scaling(by_x, by_weight):
    class Scale(torch.autograd.Function):
        @staticmethod
        def forward(ctx, x, weight):
            ctx.save_for_backward(x, weight)
            return x * weight

        @staticmethod
        def backward(ctx, grad):
            x, weight = ctx.saved_tensors
            return by_x * grad * weight, by_weight and by_weight * grad * x

    return Scale


def test_the_report_tells_given_tensors_from_their_variations(device):
    inputs = [torch.randn(8, 64, dtype=torch.bfloat16), torch.randn(64, dtype=torch.bfloat16)]
    report = require_pass(lambda x, w: rms_norm(x.float(), w.float()).to(x.dtype), inputs, rms_norm)
    assert report.summary == "forward and backward right on your tensors and 11 variations"
    assert report.tried["your tensors"].startswith(f"bfloat16 on {inputs[0].device}; within 0.")
    assert "vary=" in report.tried["to narrow them"]


def test_a_variation_fails_and_replays_on_the_frameworks_tensors(device, tmp_path):
    x = torch.randn(8, 64)
    require_pass(naive_softmax, [x], softmax, vary=())
    require_pass(naive_softmax, [x], softmax, low=-20, high=20)
    found = check(naive_softmax, [x], softmax, examples=40).counterexample
    assert "your tensors did not fail" in found.notes[0]
    assert "vary=('layouts', 'sizes')" in found.notes[0]
    assert (type(found.inputs[0]), found.inputs[0].device, found.inputs[0].numel()) == (torch.Tensor, x.device, 1)
    assert "torch.tensor(" in found.replay
    with pytest.raises(AssertionError, match="nan"):
        exec(found.replay, {"naive_softmax": naive_softmax, "softmax": softmax})
    assert found.rerun(softmax).passed
    found.save(tmp_path / "found.oplab")
    assert check(naive_softmax, oplab.load(tmp_path / "found.oplab"), softmax).verdict == "fail"


def test_a_layout_is_replayed(device):
    def in_memory_order(x):
        return x.as_strided(x.shape, (x.shape[1], 1)) * 2

    found = check(in_memory_order, [torch.randn(5, 3).T], lambda x: 2 * x, order=0).counterexample
    assert found.notes[0] == "it fails on your tensors as they are"
    with pytest.raises(AssertionError):
        exec(found.replay, {"kernel": in_memory_order, "reference": lambda x: 2 * x})


def test_nested_arguments_keywords_scalars_and_none(device, tmp_path):
    def plain(batches, pair, nothing, factor, *, bias):
        return {"y": batches["first"].x * pair.weight + pair.shift + factor * bias}

    def kernel(*arguments, bias):
        return plain(*arguments, bias=bias * 1.1)

    inputs = [{"first": Batch(torch.randn(3, 5))}, Pair(torch.randn(5), 0.5), None, 2.0]
    attrs = {"bias": torch.randn(5)}
    assert "backward" in require_pass(plain, inputs, plain, attrs=attrs).resolution
    found = check(kernel, inputs, plain, attrs=attrs).counterexample
    assert found.example.names == ["x0[first][x]", "x1[weight]", "bias"]
    with pytest.raises(AssertionError):
        exec(found.replay, {"kernel": kernel, "reference": plain, "Batch": Batch, "Pair": Pair})
    found.save(tmp_path / "nested.oplab")
    require_pass(plain, oplab.load(tmp_path / "nested.oplab"), plain)


def test_the_sample_of_version_2_opens():
    found = oplab.load(Path(__file__).parents[1] / "samples" / "counterexample-v2.oplab")
    assert found.inputs[0]["x"].dtype == torch.bfloat16
    require_pass(lambda batch, *, bias: batch["x"] + bias, found, lambda batch, bias: bias + batch["x"])


@pytest.mark.parametrize(("by_x", "by_weight", "verdict"), [(1, 1, "pass"), (1, 1.1, "fail"), (1, None, "pass")])
def test_every_float_input_has_its_gradient_judged(by_x, by_weight, verdict, device):
    assert check(scaling(by_x, by_weight), [torch.randn(9), torch.randn(9)], torch.mul).verdict == verdict


def test_a_gradient_that_a_tensor_requires_may_not_be_left_out(device):
    inputs = [torch.randn(9), torch.randn(9, requires_grad=True)]
    found = check(scaling(1, None).apply, inputs, torch.mul).counterexample
    assert found.failure.label == "gradient of weight"
    assert "requires_grad_()" in found.replay
    assert list(require_pass(scaling(1, None), inputs, torch.mul, order=0).resolution) == ["forward"]


def test_a_backward_that_is_given_gets_tensors_too():
    options = {"backward": lambda grad, y, inputs: (grad * (1 - y.square()),)}
    require_pass(lambda x: x.tanh(), [torch.randn(9)], torch.tanh, **options)
    assert failure_of(lambda x: x.sin(), [torch.randn(9)], torch.sin, **options).part == "backward"


@pytest.mark.parametrize("reference", [np.multiply, lambda x, w: np.multiply(x, w), lambda x, w: x.mul(w), torch.mul])
def test_a_frameworks_own_kind_of_callable_is_recognised_beside_descriptions(reference):
    assert failure_of(scaling(2, 1), [oplab.floats("n")] * 2, reference).label == "gradient of x"


@pytest.mark.parametrize("works_in_place", [True, False])
def test_mutated_arguments_are_results(works_in_place, device):
    def step(p, g, m, v, beta2=0.999):
        m.lerp_(g, 0.1)
        v.mul_(beta2).addcmul_(g, g, value=1 - beta2)
        p.mul_(1 - 1e-5).addcdiv_(m / 0.1, (v / 0.001).sqrt().add_(1e-8), value=-1e-3)

    inputs = [*(torch.randn(50) for _ in "pgm"), torch.rand(50)]
    before = [each.clone() for each in inputs]
    options = {"mutates": ("p", "m", "v"), **({"reference": step} if works_in_place else {"like": oplab.ops.adamw})}
    for kernel in (lambda p, g, m, v: step(p, g, m, v), torch.no_grad()(lambda p, g, m, v: step(p, g, m, v))):
        require_pass(kernel, inputs, **options)
    assert failure_of(lambda p, g, m, v: step(p, g, m, v, 0.99), inputs, **options).label in ("p", "v")
    assert all(map(torch.equal, before, inputs))


@pytest.mark.parametrize("convert", [np.asarray, torch.asarray])
def test_a_mutated_argument_beside_a_returned_result(convert):
    def fused(x, residual, factor=1):
        residual += factor * x
        return 2 * x

    inputs = [convert(np.float32([1, 2, 3])), convert(np.float32([4, 5, 7]))]
    require_pass(fused, inputs, fused, mutates="residual")
    require_pass(fused, inputs, lambda x, residual: (2 * x, residual + x), mutates="residual")
    assert failure_of(lambda x, residual: fused(x, residual, 0), inputs, fused, mutates=1).label == "residual"


def test_a_compiled_function_is_compiled_while_it_is_watched():
    compiled = torch.compile(lambda x: x + torch.compiler.is_compiling(), backend="eager")
    require_pass(compiled, [torch.randn(5)], lambda x: x + 1, examples=4)


def test_jax_arrays_and_pallas():
    jax = pytest.importorskip("jax")
    from jax.experimental import pallas

    def scaled(factor):
        def kernel(x, y):
            y[...] = x[...] * factor

        return lambda x: pallas.pallas_call(kernel, jax.ShapeDtypeStruct(x.shape, x.dtype), interpret=True)(x)

    x = jax.random.normal(jax.random.key(0), (8, 16))
    require_pass(scaled(2), [x], lambda x: x + x, examples=3)
    found = check(scaled(2.1), oplab.Example(x), lambda x: x + x).counterexample
    assert isinstance(found.inputs[0], jax.Array)
    assert "jnp.asarray(" in found.replay
    assert found.rerun(scaled(2)).passed


@pytest.mark.parametrize(
    ("keywords", "words"),
    [
        ({"vary": "shapes"}, "vary must be some of"),
        ({"low": {"y": 0}}, "low= names 'y'; the arguments are: x"),
        ({"sizes": {"d": 4}}, r"sizes of these arrays \(x.shape\[0\]\)"),
        ({"dtype": "float16"}, "keep their dtype"),
        ({"order": 0, "backward": lambda *_: None}, "leave one out"),
    ],
)
def test_misuse_names_the_fix(keywords, words):
    with pytest.raises(oplab.DefinitionError, match=words):
        check(softmax, [torch.randn(5)], softmax, **keywords)


def test_tensors_that_the_reference_refuses_are_inconclusive():
    report = check(softmax, [torch.randn(5)], lambda x: x.softmax(3))
    assert (report.verdict, "your tensors could not be judged" in report.summary) == ("inconclusive", True)


def test_halves_of_a_row_are_not_varied_to_sizes_that_the_reference_would_broadcast():
    def plain(x, scale):
        return torch.cat([half * scale for half in x.chunk(2, -1)], -1)

    def kernel(x, scale):
        return x * scale[torch.arange(x.shape[-1]) % len(scale)]

    require_pass(kernel, [torch.randn(3, 8), torch.randn(4)], plain, vary="sizes", order=0, examples=150)
