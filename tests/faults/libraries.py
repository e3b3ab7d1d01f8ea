"""NumPy's and SciPy's own functions, with textbook gradients, in every float dtype. All are taken to be sound."""

import numpy as np
from scipy import ndimage, signal, special

from oplab import floats
from tests.faults.model import sound

POSITIVE, UNIT, MODEST = {"low": 1e-3}, {"low": -1, "high": 1}, {"low": -10, "high": 10}
ROOT_PI = np.sqrt(np.pi).item()

ELEMENTWISE = [
    (np.sin, lambda x, y: np.cos(x), {}),
    (np.cos, lambda x, y: -np.sin(x), {}),
    (np.tan, lambda x, y: 1 + y * y, {}),
    (np.tanh, lambda x, y: 1 - y * y, {}),
    (np.sinh, lambda x, y: np.cosh(x), MODEST),
    (np.arcsin, lambda x, y: 1 / np.sqrt((1 - x) * (1 + x)), UNIT),
    (np.arctan, lambda x, y: 1 / (1 + x * x), {}),
    (np.arctanh, lambda x, y: 1 / ((1 - x) * (1 + x)), UNIT),
    (np.arcsinh, lambda x, y: 1 / np.hypot(x, 1), {}),
    (np.exp, lambda x, y: y, {}),
    (np.expm1, lambda x, y: y + 1, {}),
    (np.log, lambda x, y: 1 / x, {}),
    (np.log1p, lambda x, y: 1 / (1 + x), {"low": -1}),
    (np.sqrt, lambda x, y: 0.5 / y, {}),
    (np.cbrt, lambda x, y: 1 / (3 * y * y), {}),
    (np.reciprocal, lambda x, y: -y * y, {}),
    (np.square, lambda x, y: 2 * x, {}),
    (np.floor, lambda x, y: 0 * x, {}),
    (np.sign, lambda x, y: 0 * x, {}),
    (special.erf, lambda x, y: 2 / ROOT_PI * np.exp(-x * x), {}),
    (special.erfinv, lambda x, y: ROOT_PI / 2 * np.exp(y * y), UNIT),
    (special.expit, lambda x, y: y * (1 - y), {}),
    (special.logit, lambda x, y: 1 / (x * (1 - x)), {"low": 0, "high": 1}),
    (special.log_expit, lambda x, y: special.expit(-x), {}),
    (special.gammaln, lambda x, y: special.digamma(x), POSITIVE),
    (special.ndtr, lambda x, y: np.exp(-x * x / 2) / (ROOT_PI * 2**0.5), {}),
    (special.j0, lambda x, y: -special.j1(x), {}),
    (special.i0, lambda x, y: special.i1(x), MODEST),
]
SOME = {"sizes": {"d": range(2, 5000)}}
OTHERS = {
    "hypot": (np.hypot, ["n", "n"], {}),
    "arctan2": (np.arctan2, ["n", "n"], {}),
    "logaddexp": (np.logaddexp, ["n", "n"], {"nonfinite": True}),
    "fmod": (np.fmod, ["n", "n"], {}),
    "power": (np.power, ["n", "n"], MODEST),
    "xlogy": (special.xlogy, ["n", "n"], {"low": 0}),
    "sum": (np.sum, ["n d"], {"nonfinite": True}),
    "mean": (lambda x: x.mean(0), ["d n"], SOME),
    "std": (lambda x: x.std(1), ["n d"], SOME),
    "cumprod": (np.cumprod, ["n"], UNIT),
    "median": (lambda x: np.median(x, 1), ["n d"], SOME),
    "argsort": (lambda x: np.argsort(x, kind="stable"), ["n"], {}),
    "diff": (np.diff, ["n d"], {}),
    "dot": (np.dot, ["n", "n"], {}),
    "matmul": (np.matmul, ["b m k", "b k n"], {}),
    "cross": (np.cross, ["n 3", "n 3"], {}),
    "norm": (lambda x: np.linalg.norm(x, axis=1), ["n d"], {}),
    "det": (np.linalg.det, ["n 3 3"], MODEST),
    "convolve": (np.convolve, ["n", "m"], {}),
    "fftconvolve": (signal.fftconvolve, ["d", "m"], {"sizes": {"d": range(1, 5000), "m": range(1, 5000)}}),
    "rfft": (lambda x: np.fft.rfft(x).real, ["n"], {}),
    "polyval": (np.polyval, ["4", "n"], MODEST),
    "softmax": (lambda x: special.softmax(x, 1), ["n d"], {}),
    "log_softmax": (lambda x: special.log_softmax(x, 1), ["n d"], {}),
    "logsumexp": (lambda x: special.logsumexp(x, 1), ["n d"], SOME),
    "uniform_filter": (ndimage.uniform_filter, ["n d"], {}),
}


def in_dtype(dtype, function):
    """16-bit kernels compute in float32 and round once, as real ones do."""
    if dtype not in ("float16", "bfloat16"):
        return function

    def widen(value):
        return tuple(map(widen, value)) if isinstance(value, tuple) else value.astype("float32")

    def narrow(value):
        if isinstance(value, tuple):
            return tuple(map(narrow, value))
        return np.asarray(value, dtype) if value.dtype.kind == "f" else value

    return lambda *arguments: narrow(function(*widen(arguments)))


def cases(dtype):
    for function, slope, limits in ELEMENTWISE:
        backward = in_dtype(dtype, lambda g, y, i, f=function, slope=slope: (g * slope(i[0], f(i[0])),))
        inputs = [floats("n", dtype=dtype, **limits)]
        yield sound(f"{function.__name__}[{dtype}]", inputs, in_dtype(dtype, function), backward, function)
    for name, (function, shapes, limits) in OTHERS.items():
        inputs = [floats(dims, dtype=dtype, **limits) for dims in shapes]
        yield sound(f"{name}[{dtype}]", inputs, in_dtype(dtype, function), reference=function)


CASES = [case for dtype in ("float32", "float64", "float16", "bfloat16") for case in cases(dtype)]
