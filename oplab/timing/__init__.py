"""How fast an operator is: its kernels beside its definition and a plain copy, over a sweep of sizes."""

from oplab.timing.contest import benchmark
from oplab.timing.results import Benchmark

__all__ = ["Benchmark", "benchmark"]
