"""Dtypes and `precision=`: what a sound kernel may round, and what it may not."""

import ml_dtypes
import numpy as np
import pytest

import oplab
from oplab import Example, floats
from tests.checker.kernels import normal, verdict

FLOAT8 = ["float8_e4m3fn", "float8_e5m2"]


def as_tf32(x):
    """Truncated, as tensor cores do."""
    return (x.view("uint32") >> 13 << 13).view("float32")


def tf32_product(a, b):
    return as_tf32(a) @ as_tf32(b)


MATRICES = Example(normal(24, 96), normal(96, 16, seed=1))


def test_tf32_fails_unless_declared_and_is_named():
    report = oplab.check(tf32_product, MATRICES, reference=np.matmul)
    assert report.verdict == "fail"
    assert "tf32 arithmetic would explain this error; if it is used on purpose, say precision='tf32'" in report.notes
    assert verdict(tf32_product, MATRICES, reference=np.matmul, precision="tf32") == "pass"


def test_tf32_excuses_only_products_and_only_so_much():
    assert verdict(lambda a, b: tf32_product(a, b) * 1.01, MATRICES, reference=np.matmul, precision="tf32") == "fail"
    assert verdict(lambda x: np.exp(as_tf32(x)), Example(normal(99)), reference=np.exp, precision="tf32") == "fail"


def test_a_plain_fault_names_no_precision():
    assert not oplab.check(lambda a, b: a[:, 1:] @ b[1:], MATRICES, reference=np.matmul).notes


def test_pytorchs_own_setting_is_followed(request):
    torch = pytest.importorskip("torch")
    kernel = oplab.adapters.from_torch(lambda a, b: a.bfloat16().float() @ b.bfloat16().float(), no_grad=(0, 1))
    assert verdict(kernel, MATRICES, reference=np.matmul) == "fail"
    request.addfinalizer(lambda: setattr(torch.backends.mkldnn.matmul, "fp32_precision", "none"))
    torch.backends.mkldnn.matmul.fp32_precision = "bf16"
    assert verdict(kernel, MATRICES, reference=np.matmul) == "pass"


@pytest.mark.parametrize(("setting", "expected"), [(None, "pass"), ("highest", "fail")])
def test_jax_multiplies_in_tf32_on_a_gpu_unless_told_otherwise(monkeypatch, setting, expected):
    jax = pytest.importorskip("jax")
    monkeypatch.setattr(jax, "default_backend", lambda: "gpu")

    def product(a, b):
        return jax.lax.reduce_precision(a, 8, 10) @ jax.lax.reduce_precision(b, 8, 10)

    with jax.default_matmul_precision(setting):
        assert verdict(oplab.adapters.from_jax(product), MATRICES, reference=np.matmul, isolate=False) == expected


def test_an_unknown_precision_is_refused():
    with pytest.raises(oplab.DefinitionError, match=r"must be .tf32.*got .fp4"):
        oplab.check(np.matmul, MATRICES, reference=np.matmul, precision="fp4")


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_a_sum_in_16_bits_fails_unless_declared(dtype):
    def by_steps(x):
        return sum(x[1:], x[0])

    example, options = Example(normal(400, 32, dtype=dtype)), {"reference": lambda x: x.sum(0)}
    assert verdict(lambda x: by_steps(x.astype("f4")).astype(dtype), example, **options) == "pass"
    report = oplab.check(by_steps, example, **options)
    assert (report.verdict, report.notes[0].split()[0]) == ("fail", dtype)
    assert verdict(by_steps, example, precision=dtype, **options) == "pass"


@pytest.mark.parametrize(("accumulator", "expected"), [("float32", "pass"), ("bfloat16", "fail")])
def test_so_does_a_gradient(accumulator, expected):
    def backward(grad, y, inputs):
        terms = (grad.astype("f4") * inputs[0]).astype(accumulator)
        return None, sum(terms[1:], terms[0]).astype(grad.dtype)

    example = Example(normal(400, 32, dtype="bfloat16"), normal(32, dtype="bfloat16"))
    assert verdict(lambda x, w: x * w, example, reference=np.multiply, backward=backward) == expected


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.001, "fail")])
def test_float8_inputs(dtype, factor, expected):
    def dequantize(x):
        return x.astype("f4") * np.float32(0.3 * factor)

    assert verdict(dequantize, [floats("n d", dtype=dtype)], reference=lambda x: x * 0.3) == expected


@pytest.mark.parametrize("dtype", FLOAT8)
@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.02, "fail")])
def test_float8_results_of_a_pytorch_kernel(dtype, factor, expected):
    torch = pytest.importorskip("torch")
    kernel = oplab.adapters.from_torch(lambda x: (x * 0.3 * factor).to(getattr(torch, dtype)), no_grad=0)
    assert verdict(kernel, [floats("n d", low=-100, high=100)], reference=lambda x: x * 0.3) == expected


def quantize(x):
    return np.rint(x / 0.3).astype("int8")


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (lambda x: np.rint(x * np.float32(1 / 0.3)).astype("int8"), "pass"),
        (lambda x: np.floor(x / np.float32(0.3) + np.float32(0.5)).astype("int8"), "pass"),
        (lambda x: np.floor(x / np.float32(0.3) + np.float32(0.499)).astype("int8"), "fail"),
    ],
    ids=["by the reciprocal", "halves up", "a thousandth late"],
)
def test_a_quantiser_may_round_either_way_only_within_noise_of_a_half(kernel, expected):
    halves = np.arange(-100, 100) + 0.5
    x = np.float32(np.concatenate([halves, halves + 5e-4]) * 0.3)
    assert np.any(kernel(x) != quantize(x.astype("f8")))
    assert verdict(kernel, Example(x), reference=quantize) == expected


@pytest.mark.parametrize(("dtype", "error"), [("complex64", 2e-5), ("complex128", 1e-13)])
def test_complex_values(dtype, error):
    inputs, options = [floats("n", dtype=dtype, low=-9, high=9)] * 2, {"reference": np.multiply}

    def by_parts(a, b):
        return (a.real * b.real - a.imag * b.imag + 1j * (a.real * b.imag + a.imag * b.real)).astype(dtype)

    assert verdict(by_parts, inputs, **options) == "pass"
    assert verdict(lambda a, b: by_parts(a, b) * (1 + error * 1j), inputs, **options) == "fail"


@pytest.mark.parametrize("framework", ["numpy", "torch", "jax"])
@pytest.mark.parametrize(("slope", "expected"), [(np.conj, "pass"), (np.positive, "fail")])
def test_a_complex_gradient_takes_the_conjugate_slope(framework, slope, expected):
    pytest.importorskip(framework)
    reference = getattr(oplab.adapters, f"from_{framework}", lambda f: f)(lambda z: z * z)
    example = Example(normal(6, 2).view("complex64"))
    assert verdict(np.square, example, reference=reference, backward=lambda g, y, i: (2 * slope(i[0]) * g,)) == expected


@pytest.mark.parametrize("dtype", ["complex64", *FLOAT8])
def test_a_counterexample_in_these_dtypes_is_shrunk_replayed_and_saved(dtype, tmp_path):
    def kernel(x):
        return np.where(np.arange(x.size) == 2, -x, x)

    found = oplab.check(kernel, [floats("n", dtype=dtype)], reference=np.copy, seed=0).counterexample
    assert (found.inputs[0].dtype, found.inputs[0].shape) == (np.dtype(dtype), (3,))
    found.save(tmp_path / "found.oplab")
    assert str(oplab.load(tmp_path / "found.oplab")) == str(found)
    with pytest.raises(AssertionError, match=r"output\[2\]"):
        exec(found.replay, {"kernel": kernel})


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.02, "fail")])
def test_a_result_may_be_wider_than_the_inputs(factor, expected):
    def loss(x):
        return np.square(x.astype("f4")).mean(1) * np.float32(factor)

    assert verdict(loss, [floats("n d", dtype="bfloat16")], reference=lambda x: (x * x).mean(1)) == expected


def test_unless_another_dtype_is_declared_and_it_may_never_be_coarser():
    x = Example(normal(9, dtype="float16"))
    assert "float32 where float16 is declared" in oplab.check(lambda x: x.astype("f4"), x, like=oplab.ops.abs).summary
    coarser = oplab.check(lambda x: x.astype(ml_dtypes.bfloat16), Example(normal(9)), reference=np.copy)
    assert "bfloat16 where the inputs are float32" in coarser.summary
