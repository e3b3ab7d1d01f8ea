"""What a pass is worth, and what a failure says."""

import tracemalloc

import numpy as np
import pytest

import oplab
from oplab import floats
from tests.checker.kernels import double, double_backward, overflowing_softmax, softmax
from tests.faults import twins


def check(*arguments, examples=40, **keywords):
    return oplab.check(*arguments, examples=examples, seed=0, **keywords)


def test_a_pass_lists_what_was_tried():
    report = check(
        np.abs, [floats("n d")], reference=np.abs, backward=lambda g, y, i: (g * np.sign(i[0]),), examples=200
    )
    assert report.tried["layouts"] == "C, F, strided, reversed, offset, broadcast"
    assert report.tried["sizes"].startswith("n 0 to ")
    assert "large offset" in report.tried["values"]
    assert {"huge", "tiny"} <= set(report.tried["values"].split(", "))


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
@pytest.mark.parametrize("with_reference", [True, False])
def test_an_error_of_a_few_times_the_resolution_is_caught(dtype, with_reference):
    def off_by(forward, backward):
        return check(
            lambda x: np.asarray(np.tanh(x.astype("f8")) * (1 + forward), dtype),
            [floats("n", dtype=dtype)],
            reference=np.tanh if with_reference else None,
            backward=lambda g, y, i: (np.asarray(g / np.cosh(i[0].astype("f8")) ** 2 * (1 + backward), dtype),),
        )

    resolution = off_by(0, 0).resolution
    assert set(resolution) == {"backward"} | ({"forward"} if with_reference else set())
    assert off_by(0, 3 * resolution["backward"]).verdict == "fail"
    assert not with_reference or off_by(3 * resolution["forward"], 0).counterexample.failure.part == "forward"


def test_it_is_inconclusive_if_zeros_would_have_passed():
    assert "all zeros would have passed" in check(double, [floats("n")], reference=double, atol=1e9).summary
    drowned = check(lambda x: x + np.float32(1e9), [floats("n", low=-1, high=1)], backward=lambda g, y, i: (g,))
    assert drowned.verdict == "inconclusive"


@pytest.mark.parametrize("function", [np.zeros_like, np.sign, np.floor])
@pytest.mark.parametrize("with_reference", [True, False])
def test_a_gradient_that_is_zero_by_right_passes(function, with_reference):
    assert check(
        function, [floats("n")], reference=function if with_reference else None, backward=lambda g, y, i: (0 * g,)
    ).passed


def test_a_jump_is_not_taken_for_a_slope_that_zeros_would_miss():
    x = np.float64([-10000] * 2000 + [0.5])
    assert check(np.ceil, [x], reference=np.ceil, backward=lambda g, y, i: (0 * g,), examples=200).passed


def test_too_few_usable_inputs_is_inconclusive():
    def only_for_sevens(x):
        if x.shape != (7, 7, 7):
            raise ValueError("not sevens")
        return x

    report = check(double, [floats("a b c", sizes={"a": [6]})], reference=only_for_sevens)
    assert (report.verdict, report.examples) == ("inconclusive", 0)
    assert "the reference raised ValueError: not sevens" in report.summary


def test_with_no_reference_the_forward_is_listed_as_not_compared():
    report = check(double, [floats("n")], backward=double_backward)
    assert report.passed
    assert "forward: not compared, as there is no reference" in report.skipped
    assert report.tried["sizes"].startswith("n 1 to")
    assert check(double, [floats("n")], backward=lambda g, y, i: (None,)).verdict == "inconclusive"


def test_a_reference_that_refuses_float64_runs_in_its_own_dtype():
    def single_only(x):
        if x.dtype != np.float32:
            raise TypeError("float32 only")
        return softmax(x)

    assert "the reference computed in float32" in str(check(softmax, [floats("n d")], reference=single_only))
    assert check(overflowing_softmax, [floats("n d")], reference=single_only).verdict == "fail"


def test_a_reference_that_overflows_does_not_accuse_a_stable_kernel():
    report = check(softmax, [floats("n 5")], reference=overflowing_softmax, examples=100)
    assert report.passed, report
    assert any("the reference itself overflowed" in line for line in report.skipped)


def test_an_honest_overflow_passes():
    assert check(np.exp, [floats("n")], reference=np.exp, backward=lambda g, y, i: (g * y,)).passed


@pytest.mark.parametrize(
    ("name", "triggers", "pattern"),
    [
        ("column_sum/unrolled-by-eight", ["n is 9; 8 passes"], ""),
        ("maximum/ties-to-both", ["x1[0] and x2[0] tie; moved apart they pass"], ""),
        ("abs/two-at-zero", ["x[0] is exactly 0.0; 0.001953 passes"], ""),
        ("scale/memory-order", ["x is in Fortran order; a contiguous copy passes"], ""),
        ("faint_sine/sign-flipped", [], "its sign is flipped"),
        ("huber/target-not-negated", [], "its sign is flipped"),
        ("gelu/cubic-not-differentiated", [], ""),
        ("row_scale/mean-for-sum", ["d is 2; 1 passes"], "it is off by a constant factor of 0.5"),
        (
            "scale/upstream-in-memory-order",
            ["the upstream gradient is in Fortran order; a contiguous copy passes"],
            "it is the transpose of the right gradient",
        ),
        (
            "row_norm/nan-at-origin",
            ["x[0, 0] is exactly 0.0; 0.001953 passes"],
            "it is NaN where the true slope is finite",
        ),
    ],
)
def test_the_cause_is_named_and_nothing_else(name, triggers, pattern):
    found = next(case for case in twins.CASES if case.name == name).check(seed=0).counterexample
    assert (list(map(str, found.trigger)), found.pattern) == (triggers, pattern)
    assert all(found.rerun(example=trigger.neighbour).passed for trigger in found.trigger)


def test_a_smaller_size_is_shown_to_pass_on_more_than_zeros():
    report = check(lambda x: x[:16].sum(), [floats("n")], reference=np.sum)
    (trigger,) = report.counterexample.trigger
    assert str(trigger) == "n is 17; 16 passes"
    assert trigger.neighbour.arrays[0].any()


@pytest.mark.parametrize(("with_reference", "by_position"), [(True, False), (False, False), (False, True)])
def test_one_wrong_entry_in_a_million_is_cheap_to_find(with_reference, by_position):
    x = np.random.default_rng(0).uniform(-2, 2, 1_000_000).astype("float32")
    x[777_777] = 2.25 if not by_position else 0.75
    elements = []

    def forward(x):
        elements.append(x.size)
        return np.tanh(x)

    def backward(grad, y, inputs):
        result = grad * (1 - y * y)
        result[slice(777_777, 777_778) if by_position else inputs[0] > 2.1] *= 2
        return (result,)

    tracemalloc.start()
    found = check(
        forward, [x], reference=forward if with_reference else None, backward=backward, isolate=False
    ).counterexample
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert found.steps[0].index == (777_777,)
    assert found.example.size == (777_778 if by_position else 1)
    assert x.size < sum(elements) <= 1000 * x.size
    assert peak <= (72 if with_reference else 20) * x.nbytes


def test_a_verdict_depends_on_the_example_alone():
    """Kinks and ties make the search for the wrong entry a matter of luck, which must be the same luck each time."""
    rng = np.random.default_rng(0)

    def leaky(x):
        return np.maximum(x, x / 100)

    def backward(grad, y, inputs):
        return (np.where(inputs[0] > 0, grad, grad / 90),)

    for _ in range(6):
        x = rng.choice(np.float32([-16, 0, 2, 16, 16]), (8, 4))
        report = check(leaky, [x], reference=leaky, backward=backward)
        assert not any("race" in note for note in report.notes)
        assert report.passed or not report.counterexample.rerun().passed


@pytest.mark.parametrize("dtype", ["float16", "float32", "float64"])
def test_the_wrong_side_of_a_jump_is_caught_in_every_dtype(dtype):
    example = oplab.Example(np.array([2], dtype))
    assert check(lambda x: x * (x > 2), example, reference=lambda x: x * (x >= 2)).verdict == "fail"


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_a_slope_that_holds_only_inside_a_tiny_eps_is_right(dtype):
    zeros, upstream = np.zeros((1, 9), dtype), np.eye(1, 9, dtype=dtype)
    example = oplab.Example(zeros, zeros.copy(), attrs={"p": 1.0, "axis": -1, "eps": 1e-12}, upstream=upstream)
    assert check(oplab.operators.registry.lookup("normalize_backward"), example).passed


def test_among_thousands_of_short_rows_the_rounding_of_each_is_found():
    def standardize(x):
        centred = x - x.mean(1, keepdims=True)
        return centred / np.sqrt((centred * centred).mean(1, keepdims=True) + x.dtype.type(1e-5))

    for seed in range(10):
        x = (5017 + np.random.default_rng(seed).standard_normal((16_000, 2)) / 3).astype("float32")
        assert check(standardize, oplab.Example(x), reference=standardize).passed
