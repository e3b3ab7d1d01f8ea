"""Kernels that several test modules share."""

from unittest import mock

import numba
import numpy as np

import oplab
from oplab.checker.engine.reduction import Findings
from oplab.checker.engine.search import Search


@numba.njit
def naive_softmax(x, y):
    for i in range(x.shape[0]):
        total = np.float32(0)
        for j in range(x.shape[1]):
            y[i, j] = np.exp(x[i, j])
            total += y[i, j]
        for j in range(x.shape[1]):
            y[i, j] /= total


def softmax(x):
    e = np.exp(x - x.max(-1, keepdims=True, initial=-np.inf))
    return e / e.sum(-1, keepdims=True)


def overflowing_softmax(x):
    return np.exp(x) / np.exp(x).sum(-1, keepdims=True)


def double(x):
    return 2 * x


def double_backward(grad, output, inputs):
    return (2 * grad,)


def double_in_memory_order(x):
    return 2 * np.ravel(x, "K").reshape(x.shape)


def normal(*shape, dtype="float32", seed=0):
    return np.random.default_rng(seed).standard_normal(shape).astype(dtype)


def unshrunk():
    """For a test that asks only whether and how a kernel fails. Shrinking and explaining take most of the time."""
    return mock.patch.object(Search, "reduce", lambda search, number, steps: search.completed(Findings(steps=steps)))


def verdict(*arguments, examples=40, **keywords):
    with unshrunk():
        return oplab.check(*arguments, examples=examples, seed=0, **keywords).verdict
