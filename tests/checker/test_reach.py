"""How far the examples reach by default, and that a check which did not reach what was asked for is no pass."""

import numpy as np
import pytest

import oplab
from oplab import Example, floats
from tests.checker.kernels import double, verdict


def norm(x):
    return np.hypot.reduce(x, axis=1, initial=0)


def naive_norm(x):
    return np.sqrt((x * x).sum(1))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_values_reach_the_whole_range_unless_one_is_given(dtype):
    assert verdict(norm, [floats("n 2", dtype=dtype)], reference=norm, examples=100) == "pass"
    report = oplab.check(naive_norm, [floats("n 2", dtype=dtype)], reference=norm, seed=0)
    assert report.verdict == "fail"
    assert "if values so far from 1 are not valid inputs, give both low= and high=" in report.notes
    assert verdict(naive_norm, [floats("n 2", dtype=dtype, low=-9, high=9)], reference=norm, examples=100) == "pass"


@pytest.mark.parametrize(
    ("slope", "expected"), [(lambda x: 1 / np.hypot(x, 1), "pass"), (lambda x: 1 / np.sqrt(x * x + 1), "fail")]
)
def test_a_square_that_overflows_in_a_derivative_is_found(slope, expected):
    def backward(grad, y, inputs):
        return (grad * slope(inputs[0]),)

    assert verdict(np.arcsinh, [floats("n")], reference=np.arcsinh, backward=backward, examples=150) == expected


def test_one_bound_that_is_given_is_kept():
    seen = []

    def kernel(x):
        seen.extend([x.min(initial=1), x.max(initial=1)])
        return np.sqrt(x)

    assert verdict(kernel, [floats("n", low=0.5)], reference=np.sqrt, examples=100, isolate=False) == "pass"
    assert min(seen) == 0.5
    assert max(seen) > 1e30


def test_an_overflow_that_the_references_steps_share_is_no_fault():
    x = np.float32([[100] * 120 + [0.01] * 117, [1.01] * 237])
    with np.errstate(over="ignore"):
        assert np.isinf(x.cumprod(1)[0, -1])
    assert verdict(lambda x: x.cumprod(1)[:, -1], Example(x), reference=lambda x: x.prod(1)) == "pass"


@pytest.mark.parametrize(("reference", "expected"), [(naive_norm, "pass"), (norm, "fail")])
def test_the_same_holds_in_the_narrow_range_of_float16(reference, expected):
    assert verdict(naive_norm, Example(np.float16([[300, 400], [3, 4]])), reference=reference) == expected


@pytest.mark.parametrize(("extra", "expected"), [(0, "pass"), (1, "fail"), (-1, "fail")])
def test_sizes_reach_either_side_of_an_integer_attribute(extra, expected):
    def oldest(x, window):
        return x[:window].min(initial=0)

    options = {"attrs": {"window": 9000}, "reference": oldest, "examples": 20}
    assert verdict(lambda x, window: oldest(x, window + extra), [floats("n")], **options) == expected


def test_a_size_that_is_asked_for_runs_however_large():
    report = oplab.check(double, [floats("n", sizes={"n": 1_000_000})], reference=double, examples=3)
    assert (report.verdict, report.tried["sizes"]) == ("pass", "n 1000000")
    among_others = [floats("n", sizes={"n": [4, 500_000]})]
    assert verdict(lambda x: double(x) + (x.size > 400_000), among_others, reference=double, examples=5) == "fail"


def test_one_that_cannot_run_makes_it_inconclusive():
    report = oplab.check(double, [floats("n", sizes={"n": [4, 10**10]})], reference=double, examples=20)
    assert report.verdict == "inconclusive"
    assert "a size that was asked for never ran (n = 10,000,000,000)" in report.summary


def test_empty_examples_alone_are_inconclusive():
    report = oplab.check(double, [floats("n d", sizes={"n": 0})], reference=double, examples=20)
    assert (report.verdict, report.summary[:23]) == ("inconclusive", "only empty examples ran")


def test_an_unstable_reference_is_inconclusive():
    def variance(x):
        return (x * x).mean(1) - x.mean(1) ** 2

    report = oplab.check(variance, [floats("n 64", low=1000, high=1001)], reference=variance, seed=0, examples=20)
    assert report.verdict == "inconclusive"
    assert "the reference's own steps lose that much" in report.summary
