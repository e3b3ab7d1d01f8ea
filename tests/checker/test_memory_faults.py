import itertools

import numba
import numpy as np
import pytest

import oplab
from oplab import floats
from tests.checker.kernels import double

CONTIGUOUS = [floats("n", layouts="C")]


def check(*arguments, examples=40, **keywords):
    return oplab.check(*arguments, examples=examples, seed=0, reference=double, **keywords)


@numba.njit(parallel=True)
def one_too_far(x, y):
    for i in numba.prange(len(x) + (len(x) > 4)):
        y[min(i, len(x) - 1)] = 2 * x[min(i, len(x) - 1)] + 0 * np.isnan(x[i])


def test_a_bounds_checked_build_reports_the_index_even_behind_a_launcher():
    def launcher(x, y):
        one_too_far.py_func(x, y) if len(x) < 0 else one_too_far(x, y)

    found = check(launcher, [floats("n", layouts="C", sizes={"n": range(5, 99)})], out="n").counterexample
    assert found.failure.message == "index 5 is out of bounds for axis 0 with size 5"
    assert "np.isnan(x[i])" in found.failure.traceback


def test_a_write_past_the_end_is_seen_in_the_margin():
    def overrun(x, y):
        np.lib.stride_tricks.as_strided(y, (len(y) + 1,))[:] = np.append(2 * x, 0)

    assert check(overrun, CONTIGUOUS, out="n").counterexample.failure.message == "wrote outside output"


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_a_cell_that_is_never_written(dtype):
    def skips_the_last(x, y):
        y[:16] = 2 * x[:16]

    inputs = [oplab.arrays("n", dtype=dtype)]
    assert check(lambda x, y: np.add(x, x, out=y), inputs, out="n", examples=100).passed
    found = check(skips_the_last, inputs, out="n").counterexample
    assert (found.failure.kind, found.failure.index, found.inputs[0].shape) == ("unwritten", (16,), (17,))


def test_a_failure_that_needs_an_earlier_call_keeps_it():
    def leaky():
        last = [np.float32(0)]

        def kernel(x):
            leaked, last[0] = last[0], x.sum()
            return 2 * x + leaked

        return kernel

    found = check(leaky(), CONTIGUOUS).counterexample
    assert found.example.earlier is not None
    assert "after a call on" in str(found)
    assert found.rerun(leaky()).verdict == "fail"


def test_a_wrong_result_seen_once_is_a_failure_that_says_it_did_not_repeat():
    calls = itertools.count()
    report = check(lambda x: 2 * x + (next(calls) == 31), [floats("n", sizes={"n": [3]})])
    assert report.verdict == "fail"
    assert "did not fail again" in str(report)


def test_summing_in_a_different_order_each_time_passes():
    rng = np.random.default_rng(0)
    assert oplab.check(
        lambda x: np.cumsum(rng.permutation(x))[-1],
        [floats("n")],
        reference=lambda x: np.cumsum(x)[-1],
        seed=0,
        examples=60,
    ).passed
