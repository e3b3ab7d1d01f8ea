"""What elementwise operators do to one element, as plain Python that every device's template compiles.

A function is named after its operator, and takes the operator's inputs and then its attributes. Constants are
float32, or are cast with `type(x)`, because a Python float would make Numba compute in float64.
"""

import math
from typing import Any

import numpy as np

Real = Any
ZERO, HALF, ONE, TWO = map(np.float32, (0, 0.5, 1, 2))
SATURATED = np.float32(40)
"""Beyond this, the smooth activations are straight lines in float64, and up to it `exp(2 * x)` fits float32."""
ROOT_HALF = math.sqrt(0.5)
NORMAL_PEAK = 1 / math.sqrt(2 * math.pi)
GELU_LINEAR = math.sqrt(8 / math.pi)
GELU_CUBIC = 0.044715 * GELU_LINEAR
"""(1 + tanh(u)) / 2 is sigmoid(2 * u), which does not cancel for negative u; these are the coefficients of 2 * u."""


# A device may replace these with versions that suit it.


def exp(x: Real) -> Real:
    return np.exp(x)


def decay(x: Real) -> Real:
    """`exp(x)` for x <= 0."""
    return exp(x)


def expm1(x: Real) -> Real:
    return np.expm1(x)


def log1p_of_fraction(x: Real) -> Real:
    """`log(1 + x)` for x in [0, 1]."""
    return np.log1p(x)


def erf(x: Real) -> Real:
    return math.erf(x)


def erfc(x: Real) -> Real:
    return math.erfc(x)


# Activations. A backward function takes the input `x` or the output `y`, as its parameter is named.


def relu(x: Real) -> Real:
    return ZERO if x < ZERO else x


def relu_backward(grad: Real, y: Real) -> Real:
    return ZERO if y <= ZERO else grad


def leaky_relu(x: Real, negative_slope: Real) -> Real:
    return x if x > ZERO else x * negative_slope


def leaky_relu_backward(grad: Real, x: Real, negative_slope: Real) -> Real:
    return grad if x > ZERO else grad * negative_slope


prelu = leaky_relu


def threshold(x: Real, threshold: Real, value: Real) -> Real:
    return value if x <= threshold else x


def elu(x: Real, alpha: Real) -> Real:
    below = alpha * expm1(x)
    return x if x > ZERO else below


def elu_backward(grad: Real, x: Real, alpha: Real) -> Real:
    below = alpha * exp(x)
    return grad if x > ZERO else grad * below


def selu(x: Real, alpha: Real, scale: Real) -> Real:
    return scale * elu(x, alpha)


def selu_backward(grad: Real, x: Real, alpha: Real, scale: Real) -> Real:
    return scale * elu_backward(grad, x, alpha)


def sigmoid(x: Real) -> Real:
    small = decay(-abs(x))
    return (small if x < ZERO else ONE) / (ONE + small)


def sigmoid_slope(x: Real) -> Real:
    small = decay(-abs(x))
    return small / ((ONE + small) * (ONE + small))


def sigmoid_backward(grad: Real, y: Real) -> Real:
    return grad * (y * (ONE - y))


def hard_sigmoid(x: Real, alpha: Real, beta: Real) -> Real:
    line = alpha * x + beta
    return ZERO if line < ZERO else ONE if line > ONE else line


def hard_sigmoid_backward(grad: Real, x: Real, alpha: Real, beta: Real) -> Real:
    return grad * alpha if ZERO < alpha * x + beta < ONE else ZERO


def tanh_backward(grad: Real, y: Real) -> Real:
    return grad * ((ONE - y) * (ONE + y))


def softsign(x: Real) -> Real:
    return x / (ONE + abs(x))


def softsign_backward(grad: Real, x: Real) -> Real:
    inverse = ONE / (ONE + abs(x))
    return grad * inverse * inverse


def softplus(x: Real) -> Real:
    return relu(x) + log1p_of_fraction(decay(-abs(x)))


def softplus_backward(grad: Real, x: Real) -> Real:
    return grad * sigmoid(x)


def silu(x: Real) -> Real:
    return x * sigmoid(x)


def silu_backward(grad: Real, x: Real) -> Real:
    return grad * (sigmoid(x) + x * sigmoid_slope(x))


def at_most(x: Real, limit: Real) -> Real:
    """`min`, keeping NaN."""
    return limit if x > limit else x


def mish(x: Real) -> Real:
    power = exp(at_most(x, SATURATED))
    n = power * (power + TWO)  # tanh(softplus(x)) is n / (n + 2)
    return x * (n / (n + TWO))


def mish_backward(grad: Real, x: Real) -> Real:
    x = at_most(x, SATURATED)
    power = exp(x)
    n = power * (power + TWO)
    share = TWO / (n + TWO)
    return grad * (n / (n + TWO) + x * (power * share) * ((power + ONE) * share))


def gelu_none(x: Real) -> Real:
    return x * (HALF * erfc(x * type(x)(-ROOT_HALF)))


def gelu_none_backward(grad: Real, x: Real) -> Real:
    z = x * type(x)(-ROOT_HALF)
    return grad * (HALF * erfc(z) + x * (decay(-z * z) * type(x)(NORMAL_PEAK)))


def gelu_tanh(x: Real) -> Real:
    return x * sigmoid(x * (type(x)(GELU_LINEAR) + type(x)(GELU_CUBIC) * x * x))


def gelu_tanh_backward(grad: Real, x: Real) -> Real:
    x = -at_most(-at_most(x, SATURATED), SATURATED)
    inner = x * (type(x)(GELU_LINEAR) + type(x)(GELU_CUBIC) * x * x)
    return grad * (sigmoid(inner) + sigmoid_slope(inner) * x * (type(x)(GELU_LINEAR) + type(x)(3 * GELU_CUBIC) * x * x))


# The rest


def rsqrt(x: Real) -> Real:
    return ONE / np.sqrt(x)


def where(condition: bool, x: Real, y: Real) -> Real:
    return x if condition else y


def scramble(bits: Any) -> Any:
    """SplitMix64's finaliser: a one-to-one map of uint64 in which each input bit affects every output bit."""
    bits = (bits ^ (bits >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return bits ^ (bits >> np.uint64(31))


def random_bits(seed: Any, position: Any) -> Any:
    """53 random bits that depend on two uint64 alone, so that any thread of any device can draw any element's."""
    return scramble(scramble(seed) + (position + np.uint64(1)) * np.uint64(0x9E3779B97F4A7C15)) >> np.uint64(11)


def scale_kept(x: Real, mask: bool, scale: Real) -> Real:
    return x * (scale if mask else ZERO)
