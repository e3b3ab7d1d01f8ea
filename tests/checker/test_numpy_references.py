"""A NumPy reference is followed step by step: with the same values, small noise, and the right derivative."""

import numpy as np
import pytest

from oplab.checker.backends.noise import Noise
from oplab.checker.backends.numpy import derivatives
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.model.failure import NoDerivative
from oplab.checker.model.precision import FLOAT32, Arithmetic

A, B = np.random.default_rng(0).uniform(0.2, 0.9, (2, 3, 3))


def in_place(a, b):
    total = np.zeros_like(a)
    total[1:] += a[:-1] * b[1:]
    np.add.at(total, [0, 0, 2], b)
    total.T[0] *= a[2]
    return np.multiply(total, total, out=total)


def by_loop(a, b):
    state = a[0]
    for row in b:
        state = np.tanh(state * row + a[1, 1])
    return state


UFUNCS = [getattr(np, name) for name in derivatives._UFUNCS if hasattr(np, name) and name != "arccosh"]
FUNCTIONS = {
    **{f.__name__: lambda a, b, f=f: f(*(a, b)[: f.nin]) for f in UFUNCS},
    "arccosh": lambda a, b: np.arccosh(a + 1),
    "broadcast": lambda a, b: a[:, None, :1] * b[0] + a[0, 0],
    "moves": lambda a, b: np.pad(np.concatenate([a.T, np.roll(b, 1)])[::-1], 1, "reflect")[[0, 0, 3]],
    "selections": lambda a, b: np.where(a > b, a, 2 * b).clip(0.5, 1.5) + np.sort(a) + np.maximum(a, b).max(0),
    "reductions": lambda a, b: a.sum(0) * b.prod(1) + a.mean() * b.std(1, ddof=1) + np.logaddexp.reduce(a),
    "running sums": lambda a, b: np.diff(a.cumsum(1) * b, axis=0),
    "vector products": lambda a, b: a @ b[0] + a[1] @ b + np.dot(a[0], b[1]) + np.cross(a[2], b[2]),
    "contractions": lambda a, b: np.einsum("ij,kj->ik", a, b) + np.tensordot(a, b, (0, 1)) + np.outer(a[0], b[0]),
    "norms": lambda a, b: np.linalg.norm(a, axis=1) + np.linalg.norm(b) + np.polyval(a[0], b[0]),
    "in place": in_place,
    "a loop": by_loop,
}
by_function = pytest.mark.parametrize("function", FUNCTIONS.values(), ids=FUNCTIONS)


def noisy(function):
    noise = Noise(Arithmetic(FLOAT32, FLOAT32), np.random.default_rng(0))
    return NUMPY.call(function, (A.copy(), B.copy()), {}, noise), noise


def gradients(function, upstream):
    return NUMPY.differentiate(lambda *inputs: [function(*inputs)], (A.copy(), B.copy()), [0, 1], [upstream])


@by_function
def test_noise_leaves_the_values_within_rounding(function):
    result, noise = noisy(function)
    assert noise.is_complete
    np.testing.assert_allclose(result, function(A, B), rtol=1e-5, atol=1e-5)


@by_function
def test_the_derivative_is_the_slope(function):
    rng, step = np.random.default_rng(1), 1e-6
    upstream, direction = rng.standard_normal(function(A, B).shape), rng.standard_normal((2, 3, 3))
    after, before = (function(*(np.stack([A, B]) + signed * direction)) for signed in (step, -step))
    slope = np.vdot(after - before, upstream) / (2 * step)
    assert np.vdot(gradients(function, upstream), direction) == pytest.approx(slope, rel=1e-6, abs=1e-8)


def test_moves_have_no_noise_and_equal_values_round_alike():
    assert np.array_equal(noisy(FUNCTIONS["moves"])[0], FUNCTIONS["moves"](A, B))
    first, second = noisy(lambda a, b: np.exp(np.stack([a, a]) * b))[0]
    assert np.array_equal(first, second)
    assert np.all(first != np.exp(A * B))


@pytest.mark.parametrize("escape", [np.asarray, lambda x: float(x[0, 0]), lambda x: np.array(x.tolist())])
def test_values_that_leave_are_noticed(escape):
    def function(a, b):
        return escape(a) * b

    assert not noisy(function)[1].is_complete
    with pytest.raises(NoDerivative):
        gradients(function, B)


def test_a_step_with_no_known_derivative_gives_none_rather_than_zeros():
    with pytest.raises(NoDerivative):
        gradients(np.linalg.solve, B)
