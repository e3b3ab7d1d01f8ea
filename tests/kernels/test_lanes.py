import numba
import numpy as np
import pytest
from oplab_kernels.cpu.lanes import LANES, across, add, keep_first, load, maximum, minimum, store, vector_of

from oplab import ops
from oplab.checker.backends.numba_builds import interpreted


@numba.njit(boundscheck=True)
def exercise(x, row, out):
    total, top, bottom = vector_of(0, np.float64), vector_of(-np.inf, x.dtype), vector_of(np.inf, x.dtype)
    for at in range(0, x.shape[1] + LANES, LANES):
        total += load(x, row, at, 0)
        top = maximum(load(x, row, at, -np.inf), top)
        bottom = minimum(keep_first(x.shape[1] - at, load(x, row, at, -99), np.inf), bottom)
        store(out, row, at, (1 - load(x, row, at, 0)) * 3 / 2)
    return across(add, total), across(maximum, top), across(minimum, bottom)


@pytest.mark.parametrize("function", [exercise, exercise.py_func], ids=["compiled", "as Python"])
def test_a_row_of_any_length_is_read_and_written_exactly(function):
    for size in range(1, 3 * LANES):
        x = np.random.default_rng(size).integers(-50, 50, (3, size)).astype("float32")
        x[::2], out = np.nan, np.zeros_like(x)
        assert function(x, 1, out) == (x[1].sum(), x[1].max(), x[1].min())
        np.testing.assert_array_equal(out, [0 * x[1], (1 - x[1]) * 1.5, 0 * x[1]])


def test_a_nan_in_any_lane_is_kept():
    for x in np.where(np.eye(2 * LANES + 1), np.float32("nan"), 1)[:, None]:
        assert np.isnan(exercise(x, 0, x.copy())).all()


@pytest.mark.parametrize("row", [-1, 2])
def test_a_bounds_checked_build_checks_the_row(row):
    x = np.zeros((2, 3), "float32")
    with pytest.raises(IndexError):
        exercise(x, row, x)


@pytest.mark.parametrize("operator", [ops.softmax, ops.log_softmax, ops.layer_norm, ops.normalize, ops.sum, ops.max])
def test_a_kernel_runs_as_python_for_a_debugger(operator):
    inputs, attrs = operator.bind((np.random.default_rng(0).normal(size=(3, 70)).astype("float32"),), {})
    expected, hook = operator(*inputs, **attrs), operator.kernels["cpu"].hook
    as_python = interpreted(hook.function)
    as_python(*inputs, found := np.empty_like(expected), **{name: attrs[name] for name in hook.attributes})
    assert as_python is not hook.function
    np.testing.assert_allclose(found, expected, rtol=1e-5, atol=1e-6)
