"""Faulty and repaired code for the views to show. It is plain NumPy, so that nothing waits for a compiler."""

import numpy as np

import oplab


def softmax_numpy(x):
    e = np.exp(x - x.max(axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def softmax(x):
    return np.exp(x) / np.exp(x).sum(axis=1, keepdims=True)


def tanh_backward(grad, y, inputs):
    """Twice too steep where the input is positive."""
    return (np.where(y > 0, 2 * grad, grad) * (1 - y * y),)


def overflow():
    return oplab.check(softmax, [np.float32([[1, 2, 3], [4, 500, 6]])], reference=softmax_numpy, seed=0)


def wrong_gradient():
    return oplab.check(np.tanh, [np.float32([-1, 0.5, 2])], reference=np.tanh, backward=tanh_backward, seed=0)
