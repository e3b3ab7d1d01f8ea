"""What a simulation is asked to do, what it sees, and how it can end."""

from __future__ import annotations

import math
from dataclasses import dataclass, field
from typing import Literal


class OutOfBounds(IndexError):
    """A thread used an index outside an array."""


class Deadlock(RuntimeError):
    """Threads wait for each other at different barriers, or one is caught in a loop."""


class Unsupported(RuntimeError):
    """The simulator cannot tell what a GPU would do here, which is no fault of the kernel."""


class LeftOut(Unsupported):
    """This launch is empty, or would take too long. Those of other sizes still show what the kernel does."""


class LaunchError(RuntimeError):
    """A GPU would not start this launch."""


class Refused(TypeError):
    """Numba would not take these arguments for a GPU either."""


@dataclass(frozen=True)
class Schedule:
    """One of the ways in which a GPU is free to run a launch. By default, each thread runs on until it has to wait."""

    order: Literal["ascending", "descending"] | int = "ascending"
    """Of blocks and of threads. A number is the seed of a random order."""
    pause_at_reads: frozenset[str] = frozenset()
    pause_at_writes: frozenset[str] = frozenset()
    """The names of the arrays before whose use a thread lets all others, of other blocks too, catch up."""
    garbage: Literal["poison", "zeros"] = "poison"
    """What memory holds before it is written."""


@dataclass
class Simulation:
    """Any number of launches under one schedule, and what was seen in them."""

    schedule: Schedule = field(default_factory=Schedule)
    most_steps: float = math.inf
    """A step is the start of a thread, a memory access or a wait at a barrier."""
    must_compile: bool = False
    """Whether a kernel that Numba cannot compile is refused, and not run as plain Python."""

    steps: int = 0
    conflicts: dict[str, str] = field(default_factory=dict)
    """By array: the first two accesses to a cell, one a write, that nothing put in order. They may be harmless."""
    unwritten_read: str = ""
    """The first read of shared memory that no thread had written."""
    has_atomics: bool = False
    largest: float = 0.0
    """The largest finite float that was stored, which bounds the rounding of sums taken in another order."""

    def spend(self, steps: int = 1) -> None:
        self.steps += steps
        if self.steps > self.most_steps:
            raise LeftOut(f"it takes over {self.most_steps:,} steps to simulate; use smaller sizes or fewer threads")
