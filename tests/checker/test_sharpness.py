"""Errors of a stated size fail, beside the sound kernels that they were planted in."""

import tracemalloc

import numpy as np
import pytest

import oplab
from oplab import Example, floats, ops
from tests.checker.kernels import normal, softmax, unshrunk, verdict

# The share by which a whole result is off, and by which one element is.
ERRORS = {"float32": (2e-5, 1e-3), "float16": (2e-3, 0.05), "bfloat16": (0.012, 0.3)}
by_dtype = pytest.mark.parametrize("dtype", ERRORS)


def standardize(x, xp=np):
    centred = x - x.mean(-1, keepdims=True)
    return centred / xp.sqrt((centred * centred).mean(-1, keepdims=True) + 1e-5)


def standardize_backward(grad, x):
    y, scale = standardize(x), np.sqrt(x.var(-1, keepdims=True) + 1e-5)
    return (grad - grad.mean(-1, keepdims=True) - y * (grad * y).mean(-1, keepdims=True)) / scale


@pytest.fixture(params=["numpy", "torch", "jax"])
def reference(request):
    if request.param == "numpy":
        return standardize
    xp = pytest.importorskip("jax.numpy" if request.param == "jax" else "torch")
    return getattr(oplab.adapters, f"from_{request.param}")(lambda x: standardize(x, xp))


def report_on(reference, dtype, result=1.0, gradient=1.0):
    def kernel(x):
        return (standardize(x.astype("f4")) * result).astype(dtype)

    def backward(grad, y, inputs):
        return ((standardize_backward(grad.astype("f4"), inputs[0].astype("f4")) * gradient).astype(dtype),)

    example = Example(normal(24, 128, dtype=dtype))
    return oplab.check(kernel, example, reference=reference, backward=backward, isolate=False)


@by_dtype
def test_a_sound_kernel_passes_by_the_steps_of_any_frameworks_reference(reference, dtype):
    report = report_on(reference, dtype)
    assert report.passed, report
    assert report.tried["rounding"] == "forward and backward by noise after each step of the reference"
    assert max(report.resolution.values()) < ERRORS[dtype][0]


@by_dtype
@pytest.mark.parametrize(("keyword", "part"), [("result", "forward"), ("gradient", "backward")])
def test_a_small_common_factor_fails(reference, dtype, keyword, part):
    with unshrunk():
        assert report_on(reference, dtype, **{keyword: 1 + ERRORS[dtype][0]}).counterexample.failure.part == part


@by_dtype
def test_one_wrong_element_fails_and_is_the_only_one_counted(dtype):
    sizes = abs(standardize(normal(24, 128)))
    chosen = sizes == np.sort(sizes, None)[sizes.size // 2]
    failure = report_on(standardize, dtype, result=1 + ERRORS[dtype][1] * chosen).counterexample.failure
    assert np.array_equal(failure.wrong, chosen)


def test_an_error_that_no_element_shows_is_described_as_a_common_one():
    assert "output is too large by 1.2% on the whole" in report_on(standardize, "bfloat16", result=1.012).summary


@pytest.mark.parametrize("keyword", ["result", "gradient"])
def test_every_wrong_element_is_counted(keyword):
    report = report_on(standardize, "float32", **{keyword: 1.1})
    assert 3060 <= report.counterexample.failure.wrong.sum() <= 3072
    assert f"{report.counterexample.failure.wrong.sum()} of 3072" in str(report)


def test_a_mismatch_shows_enough_digits_to_differ():
    example = Example(np.float64([1]), upstream=np.float64([1]))
    report = oplab.check(np.copy, example, reference=np.copy, backward=lambda g, y, i: (g * (1 + 1e-9),))
    assert "is 1.000000001 where the slope is 1.0" in report.summary


@pytest.mark.parametrize("shape", [(256, 32), (1, 2, 4, 32, 32)])
@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.0001, "fail")])
def test_the_rank_plays_no_part(shape, factor, expected):
    assert verdict(lambda x: softmax(x) * np.float32(factor), Example(normal(*shape)), reference=softmax) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.0001, "fail")])
def test_no_element_borrows_from_a_larger_one(factor, expected):
    example = Example(normal(8), np.float32([0] * 7 + [-1e30]))
    assert verdict(lambda x, bias: x * np.float32(factor) + bias, example, reference=np.add) == expected


def test_nor_does_it_in_a_golden(tmp_path):
    path, example = tmp_path / "biased.oplab", Example(normal(8), np.float32([0] * 7 + [-1e30]))
    oplab.verify_golden(path, lambda x, bias: x + bias, example, record=True)
    with pytest.raises(AssertionError, match=r"where biased\.oplab has"):
        oplab.verify_golden(path, lambda x, bias: x * np.float32(1.0001) + bias, example)


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.012, "fail")])
def test_a_catalogue_definition_is_as_sharp(factor, expected):
    def kernel(x):
        return (softmax(x.astype("f4")) * factor).astype(x.dtype)

    assert verdict(kernel, None, like=ops.softmax, dtype="bfloat16") == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.0001, "fail")])
def test_a_graph_is_as_sharp(factor, expected):
    x = np.ones((4, 16), "float32")
    rewritten = oplab.trace(lambda x: x * ops.sigmoid(x) * np.float32(factor), x)
    assert verdict(rewritten, None, reference=oplab.trace(ops.silu, x)) == expected


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.0001, "fail")])
def test_a_reference_that_cannot_be_followed_counts_as_one_operation(factor, expected):
    def reference(x):
        return np.tanh(np.asarray(x))

    report = oplab.check(lambda x: np.tanh(x) * np.float32(factor), Example(normal(200)), reference=reference)
    assert report.verdict == expected
    assert not report.passed or "a part of the reference cannot be followed" in report.tried["rounding"]


@pytest.mark.parametrize(("factor", "expected"), [(1, "pass"), (1.003, "fail")])
def test_such_a_reference_allows_for_steps_in_16_bits(factor, expected):
    example, options = Example(normal(150, 150, dtype="float16")), {"reference": lambda x: softmax(np.asarray(x))}
    assert verdict(lambda x: softmax(x) * np.float16(factor), example, **options) == expected


@pytest.mark.parametrize(("kernel", "expected"), [(np.expm1, "pass"), (lambda x: np.exp(x) - 1, "fail")])
def test_a_result_that_is_small_because_its_input_is_keeps_its_digits(kernel, expected):
    assert verdict(lambda x: kernel(x), [floats("n", low=-1, high=1)], reference=np.expm1) == expected


def test_a_tail_may_lose_its_digits():
    def sigmoid(x):
        return (1 + np.tanh(x / 2)) / 2

    assert verdict(sigmoid, [floats("n", low=-30, high=30)], reference=lambda x: 1 / (1 + np.exp(-x))) == "pass"


@pytest.mark.parametrize("total", [lambda x: x.sum(-1), lambda x: x.cumsum(-1)[:, -1]], ids=["pairwise", "one by one"])
@pytest.mark.parametrize(
    "x", [normal(8, 5000), np.sort(normal(8, 5000)), np.full((2, 50_000), 0.1, "f4")], ids=["normal", "sorted", "equal"]
)
def test_a_sum_may_go_in_any_order(total, x):
    assert verdict(total, Example(x), reference=lambda x: x.sum(-1)) == "pass"


def test_a_close_pass_on_a_large_example_is_cheap():
    x, calls = normal(4, 1000, 1000), []

    def reference(x):
        calls.append(x.size)
        return np.tanh(x)

    tracemalloc.start()
    report = oplab.check(np.tanh, Example(x), reference=reference, isolate=False)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert report.passed
    assert sum(calls) <= 2 * x.size
    assert peak <= 6 * x.nbytes
