"""Runs `check` on built-in PyTorch and JAX functions, forward and backward, against NumPy and SciPy.

    python benchmarks/frameworks.py [--framework torch] [--examples 100] [--seed 0] [--verbose] [NAME ...]

These functions are mature, so most failures would be false alarms. docs/frameworks.md explains each one that is not.
"""

from __future__ import annotations

import argparse
import collections
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import torch
import torch.nn.functional as F
from jax import lax, nn
from jax.scipy import special as jsp
from scipy import special

import oplab
from oplab import floats, indices
from oplab.adapters import from_jax, from_torch

Function = Callable[..., Any]


class Case(NamedTuple):
    name: str
    inputs: list[Any]
    reference: Function
    torch: Function
    jax: Function
    no_grad: tuple[int, ...] = ()


def normalized(x: np.ndarray, centre: bool) -> np.ndarray:
    x = x - x.mean(-1, keepdims=True) if centre else x
    return x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-5)


def cross_entropy(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    return -special.log_softmax(logits, -1)[np.arange(len(labels)), labels]


def scatter_add(x: np.ndarray, rows: np.ndarray, values: np.ndarray) -> np.ndarray:
    np.add.at(total := x.copy(), rows, values)
    return total


def attention(q: np.ndarray, k: np.ndarray, v: np.ndarray) -> np.ndarray:
    return special.softmax(q @ k.T / np.sqrt(q.shape[1]), -1) @ v


FILLED = {"d": range(1, 5000)}
ANY, POSITIVE, UNIT = [floats("n")], [floats("n", low=1e-4)], [floats("n", low=-0.99, high=0.99)]
ROWS = [floats("n d", sizes=FILLED)]
# fmt: off
CASES = [
    Case("exp", ANY, np.exp, torch.exp, jnp.exp),
    Case("expm1", ANY, np.expm1, torch.expm1, jnp.expm1),
    Case("log", POSITIVE, np.log, torch.log, jnp.log),
    Case("log1p", [floats("n", low=-0.99)], np.log1p, torch.log1p, jnp.log1p),
    Case("sqrt", [floats("n", low=0)], np.sqrt, torch.sqrt, jnp.sqrt),
    Case("rsqrt", POSITIVE, lambda x: x**-0.5, torch.rsqrt, lax.rsqrt),
    Case("sin", ANY, np.sin, torch.sin, jnp.sin),
    Case("cos", ANY, np.cos, torch.cos, jnp.cos),
    Case("tanh", ANY, np.tanh, torch.tanh, jnp.tanh),
    Case("asin", UNIT, np.arcsin, torch.asin, jnp.arcsin),
    Case("atan", ANY, np.arctan, torch.atan, jnp.arctan),
    Case("asinh", ANY, np.arcsinh, torch.asinh, jnp.arcsinh),
    Case("erf", ANY, special.erf, torch.erf, jsp.erf),
    Case("erfinv", UNIT, special.erfinv, torch.erfinv, jsp.erfinv),
    Case("lgamma", POSITIVE, special.gammaln, torch.lgamma, jsp.gammaln),
    Case("sinc", ANY, np.sinc, torch.sinc, jnp.sinc),
    Case("abs", ANY, np.abs, torch.abs, jnp.abs),
    Case("floor", ANY, np.floor, torch.floor, jnp.floor),
    Case("clip", ANY, lambda x: x.clip(-1, 1), lambda x: x.clamp(-1, 1), lambda x: jnp.clip(x, -1, 1)),
    Case("relu", ANY, lambda x: np.maximum(x, 0), F.relu, nn.relu),
    Case("leaky_relu", ANY, lambda x: np.maximum(x, 0.01 * x), F.leaky_relu, nn.leaky_relu),
    Case("elu", ANY, lambda x: np.where(x > 0, x, np.expm1(x)), F.elu, nn.elu),
    Case("gelu", ANY, lambda x: x * special.ndtr(x), F.gelu, lambda x: nn.gelu(x, approximate=False)),
    Case("sigmoid", ANY, special.expit, torch.sigmoid, nn.sigmoid),
    Case("log_sigmoid", ANY, special.log_expit, F.logsigmoid, nn.log_sigmoid),
    Case("silu", ANY, lambda x: x * special.expit(x), F.silu, nn.silu),
    Case("softplus", ANY, lambda x: np.logaddexp(x, 0), F.softplus, nn.softplus),
    Case("mish", ANY, lambda x: x * np.tanh(np.logaddexp(x, 0)), F.mish, nn.mish),
    Case("hardswish", ANY, lambda x: x * (x + 3).clip(0, 6) / 6, F.hardswish, nn.hard_swish),
    Case("multiply", [floats("n d"), floats("d")], np.multiply, torch.mul, jnp.multiply),
    Case("divide", ANY + POSITIVE, np.divide, torch.div, jnp.divide),
    Case("maximum", ANY * 2, np.maximum, torch.maximum, jnp.maximum),
    Case("power", [floats("n", low=0.01, high=10), floats("n", low=-4, high=4)], np.power, torch.pow, jnp.power),
    Case("hypot", ANY * 2, np.hypot, torch.hypot, jnp.hypot),
    Case("logaddexp", ANY * 2, np.logaddexp, torch.logaddexp, jnp.logaddexp),
    Case("sum", ROWS, lambda x: x.sum(1), lambda x: x.sum(1), lambda x: x.sum(1)),
    Case("mean", ROWS, lambda x: x.mean(1), lambda x: x.mean(1), lambda x: x.mean(1)),
    Case("max", ROWS, lambda x: x.max(1), lambda x: x.amax(1), lambda x: x.max(1)),
    Case("argmax", ROWS, lambda x: x.argmax(1), lambda x: x.argmax(1), lambda x: x.argmax(1)),
    Case("var", ROWS, lambda x: x.var(1), lambda x: x.var(1, correction=0), lambda x: x.var(1)),
    Case("norm", ROWS, lambda x: np.linalg.norm(x, axis=1), lambda x: torch.linalg.norm(x, dim=1),
         lambda x: jnp.linalg.norm(x, axis=1)),
    Case("cumsum", ANY, np.cumsum, lambda x: x.cumsum(0), jnp.cumsum),
    Case("sort", ANY, np.sort, lambda x: x.sort().values, jnp.sort),
    Case("logsumexp", ROWS, lambda x: special.logsumexp(x, 1), lambda x: x.logsumexp(1), lambda x: nn.logsumexp(x, 1)),
    Case("logcumsumexp", ANY, np.logaddexp.accumulate, lambda x: x.logcumsumexp(0), lax.cumlogsumexp),
    Case("softmax", ROWS, lambda x: special.softmax(x, 1), lambda x: x.softmax(1), nn.softmax),
    Case("log_softmax", ROWS, lambda x: special.log_softmax(x, 1), lambda x: x.log_softmax(1), nn.log_softmax),
    Case("layer_norm", ROWS, lambda x: normalized(x, centre=True), lambda x: F.layer_norm(x, x.shape[1:]),
         nn.standardize),
    Case("batch_norm", [floats("n d", sizes=FILLED), floats("d"), floats("d", low=0.01)],
         lambda x, mean, variance: (x - mean) / np.sqrt(variance + 1e-5), F.batch_norm,
         lambda x, mean, variance: nn.standardize(x, 0, mean, variance), no_grad=(1, 2)),
    Case("cross_entropy", [*ROWS, indices("n", below="d")], cross_entropy,
         lambda x, labels: F.cross_entropy(x, labels, reduction="none"),
         lambda x, labels: -jnp.take_along_axis(nn.log_softmax(x), labels[:, None], 1)[:, 0]),
    Case("matmul", [floats("n k"), floats("k m")], np.matmul, torch.matmul, jnp.matmul),
    Case("convolve", [floats("n", sizes={"n": range(3, 5000)}), floats("3")], lambda x, w: np.correlate(x, w),
         lambda x, w: F.conv1d(x[None], w[None, None])[0], lambda x, w: jnp.correlate(x, w)),
    Case("attention", [floats(dims, low=-10, high=10) for dims in ("n 4", "d 4")] + [floats("d 4", sizes=FILLED)],
         attention, lambda q, k, v: F.scaled_dot_product_attention(q[None, None], k[None, None], v[None, None])[0, 0],
         lambda q, k, v: nn.dot_product_attention(q[:, None], k[:, None], v[:, None])[:, 0]),
    Case("gather", [floats("d 3", sizes=FILLED), indices("k", below="d")], lambda x, rows: x[rows],
         lambda x, rows: F.embedding(rows, x), lambda x, rows: jnp.take(x, rows, 0)),
    Case("scatter_add", [floats("d", sizes=FILLED), indices("k", below="d"), floats("k")], scatter_add,
         lambda x, rows, values: x.index_add(0, rows, values), lambda x, rows, values: x.at[rows].add(values)),
]
# fmt: on
IN_16_BITS = ("exp", "tanh", "gelu", "silu", "sum", "softmax", "logsumexp", "matmul")


def trials(framework: str, names: list[str]) -> Iterator[tuple[Case, str, Any]]:
    for case in CASES:
        if not names or case.name in names:
            adapt, function = (from_torch, case.torch) if framework == "torch" else (from_jax, jax.jit(case.jax))
            for dtype in ("float32", "float16", "bfloat16") if case.name in IN_16_BITS else ("float32",):
                yield case, dtype, adapt(function, no_grad=case.no_grad)
            jax.clear_caches()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help="the functions to check; all by default")
    parser.add_argument("--framework", choices=["torch", "jax"], help="both by default")
    parser.add_argument("--examples", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="print the whole report unless it is a pass")
    options = parser.parse_args()
    if unknown := set(options.names) - {case.name for case in CASES}:
        parser.error(f"no case is named {min(unknown)}; there are: {', '.join(case.name for case in CASES)}")
    torch.set_num_threads(1)
    for module in (torch, jax):
        if options.framework not in (None, module.__name__):
            continue
        verdicts: collections.Counter[str] = collections.Counter()
        started = time.perf_counter()
        for case, dtype, target in trials(module.__name__, options.names):
            before = time.perf_counter()
            report = oplab.check(
                target, case.inputs, reference=case.reference, dtype=dtype, seed=options.seed, examples=options.examples
            )
            verdicts[report.verdict] += 1
            label = f"{module.__name__:6}{case.name:14}{dtype:9}{time.perf_counter() - before:5.1f} s"
            print(f"{label}  {report.verdict}: {report.summary}", flush=True)
            if options.verbose and not report.passed:
                print(report, end="\n\n", flush=True)
        counts = ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common())
        print(f"{module.__name__} {module.__version__}: {counts}, in {time.perf_counter() - started:.0f} s\n")


if __name__ == "__main__":
    main()
