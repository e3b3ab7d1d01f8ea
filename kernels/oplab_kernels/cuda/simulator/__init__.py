"""Runs `@cuda.jit` kernels as Python, one thread at a time, in an order that the caller chooses.

Numba's own simulator leaves that order to the operating system, so a race shows by luck or not at all. It also has no
warp functions, lets a negative index wrap, and computes with Python's numbers in place of the GPU's.
"""

from oplab_kernels.cuda.simulator.arrays import SimulatedArray
from oplab_kernels.cuda.simulator.host import simulating
from oplab_kernels.cuda.simulator.simulation import (
    Deadlock,
    LeftOut,
    OutOfBounds,
    Refused,
    Schedule,
    Simulation,
    Unsupported,
)

__all__ = [
    "Deadlock",
    "LeftOut",
    "OutOfBounds",
    "Refused",
    "Schedule",
    "SimulatedArray",
    "Simulation",
    "Unsupported",
    "simulating",
]
