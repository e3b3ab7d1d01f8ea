"""How fast a kernel is: beside its reference and a plain copy, on given arrays or over a sweep of sizes."""

from oplab.timing.contest import benchmark
from oplab.timing.results import Benchmark

__all__ = ["Benchmark", "benchmark"]
