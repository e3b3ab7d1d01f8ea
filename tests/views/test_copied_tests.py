"""A copied test runs with nothing but what it says, and fails as the check did."""

import functools
import re
from pathlib import Path

import numba
import numpy as np
import pytest

import oplab
from oplab import views
from oplab.views import replays

OFFSET = 0.5
X = np.float32([1, 2])


def scale(x, factor, offset=0):
    return factor * x + offset


def calling(function):
    return lambda x: function(x)


def scaling(factor):
    def scaled(x: "NotImported") -> np.ndarray:  # noqa: F821
        return np.multiply(x, factor) + OFFSET

    return scaled


def wrapped(function):
    @functools.wraps(function)
    def wrapper(x):
        return function(x) * 2

    return wrapper


def pairs():
    weight, factor = np.float32([3, 4]), -2
    yield "closures of one wrapper", calling(np.sin), calling(np.cos)
    yield "nested definitions", scaling(2), scaling(3)
    yield "partials", functools.partial(scale, factor=2), functools.partial(lambda k, x: k * x, weight)
    yield "lambdas on one line", lambda x: factor**2 * x + OFFSET, lambda x: np.tanh(x) * weight
    yield "defaults", lambda x, *, k=factor: k * x, lambda x, k=weight: k * x
    yield "jitted", numba.njit(error_model="numpy")(lambda x: x), calling(np.cos)
    yield "decorators", wrapped(np.sin), wrapped(scaling(5))


def failure_in(test, **namespace):
    exec(test, namespace)
    with pytest.raises(AssertionError) as caught:
        next(each for name, each in namespace.items() if name.startswith("test_"))()
    return caught.value.report.counterexample


@pytest.mark.parametrize(("kernel", "reference"), [pytest.param(*pair, id=name) for name, *pair in pairs()])
def test_code_without_a_name_is_written_out_with_what_it_holds(kernel, reference):
    found = oplab.check(kernel, oplab.Example(X), reference=reference, isolate=False).counterexample
    again = failure_in(views.regression_test(found)).failure
    assert (again.got.tolist(), again.expected.tolist()) == (kernel(X).tolist(), found.failure.expected.tolist())


def test_what_cannot_be_written_out_is_named_as_left_to_the_user():
    def counting(calls=0):
        def kernel(x):
            nonlocal calls
            calls += 1
            return -x

        return kernel

    reference = np.vectorize(abs, ["float64"])
    test = views.regression_test(oplab.check(counting(), oplab.Example(X), reference=reference, isolate=False))
    assert replays.what_a_test_needs(test) == ["import reference there", "fill in what has no name"]


@pytest.mark.parametrize("is_held", [True, False], ids=["in the test", "in a file beside it"])
def test_a_large_example_does_not_depend_on_a_temporary_file(tmp_path, monkeypatch, is_held):
    x = np.random.default_rng(0).standard_normal((100, 100), np.float32).T
    found = oplab.check(np.sin, oplab.Example(x), reference=np.cos, isolate=False).counterexample
    Path(re.search(r"oplab.load\('(.*)'\)", found.replay)[1]).unlink()
    if not is_held:
        monkeypatch.setattr(replays, "_PACKED_IN_A_TEST", 1000)
    test = views.regression_test(found, tmp_path)
    assert len(list(tmp_path.iterdir())) == (not is_held)
    (again,) = failure_in(test, __file__=tmp_path / "test_sin.py").inputs
    assert (again.strides, again.tobytes()) == (x.strides, x.tobytes())
