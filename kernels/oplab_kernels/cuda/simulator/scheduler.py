"""One launch: its threads, the barriers at which they wait, and whose turn it is."""

from __future__ import annotations

import contextvars
import itertools
import math
import random
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

from greenlet import getcurrent, greenlet

from oplab_kernels.cuda.simulator.simulation import Deadlock, LaunchError, Simulation

WARP = 32
MOST_SHARED_BYTES = 48 * 1024
"""For a block, static and dynamic together. Numba does not ask the driver for more."""
_RESIDENT_THREADS = 2048


class Dim3(NamedTuple):
    x: int
    y: int = 1
    z: int = 1

    def points(self) -> list[Dim3]:
        return [Dim3(x, y, z) for z, y, x in itertools.product(*map(range, self[::-1]))]

    def name_of(self, point: Dim3) -> str:
        return str(point.x if self.y == self.z == 1 else point[:2] if self.z == 1 else tuple(point))


class Group:
    """Threads that can wait for each other: a warp, a block or the grid. As on a GPU, one that has ended is let off."""

    __slots__ = ("alive", "last_barrier", "meetings", "ordered_until")

    def __init__(self, size: int) -> None:
        self.alive = (1 << size) - 1
        """A bit for each member."""
        self.meetings: dict[int, dict[int, tuple[Thread, Any]]] = {}
        """By mask and then by member, those who wait, and what they brought."""
        self.last_barrier: object = None
        self.ordered_until = 0
        """What members did before this time comes before anything that they do now."""


class Block(Group):
    __slots__ = ("index", "number", "shared")

    def __init__(self, size: int, index: Dim3, number: int) -> None:
        super().__init__(size)
        self.index, self.number = index, number
        self.shared: dict[Any, Any] = {}


class Thread:
    __slots__ = ("block", "index", "number", "received", "stack", "warp")
    received: dict[int, Any]

    def __init__(self, index: Dim3, number: int, block: Block, warp: Group) -> None:
        self.index, self.number, self.block, self.warp = index, number, block, warp
        self.stack: Any = None


class Launch:
    thread: Thread
    """The one that is running."""

    def __init__(self, simulation: Simulation, grid: Dim3, block: Dim3, shared_bytes: int) -> None:
        self.simulation, self.grid, self.block, self.shared_bytes = simulation, grid, block, shared_bytes
        self.block_size = math.prod(block)
        self.static_bytes: dict[Any, int] = {}
        """Of each shared array, by where it is declared."""
        self.require_shared_memory()
        simulation.spend(math.prod(grid) * self.block_size)
        self.everyone = Group(0)
        self.time = 0
        self.turn_began = 0
        """The step since which the running thread has run alone."""
        self._ready: deque[Thread] = deque()
        self._paused: list[Thread] = []
        self._random = random.Random(order) if isinstance(order := simulation.schedule.order, int) else None

    def require_shared_memory(self) -> None:
        static = sum(self.static_bytes.values())
        if not 0 <= self.shared_bytes <= MOST_SHARED_BYTES - static:
            raise LaunchError(
                f"a GPU cannot launch a block with {static:,} bytes of static shared memory and {self.shared_bytes:,} "
                f"of dynamic; use at most {MOST_SHARED_BYTES:,} in all"
            )

    def who(self, thread: Thread) -> str:
        return f"thread {self.block.name_of(thread.index)} of block {self.grid.name_of(thread.block.index)}"

    def are_in_order(self, earlier: Thread, time: int) -> bool:
        """Whether what a thread did at `time` is bound to come before what the running one does now."""
        now = self.thread
        if earlier is now or time < self.everyone.ordered_until:
            return True
        if earlier.block is not now.block:
            return False
        return time < now.block.ordered_until or (earlier.warp is now.warp and time < now.warp.ordered_until)

    # For the running thread

    def pause(self) -> None:
        if not self._random or self._random.random() < 0.5:
            self._paused.append(self.thread)
            getcurrent().parent.switch()

    def meet(self, group: Group, member: int, value: Any = None, mask: int = -1) -> dict[int, Any]:
        """Waits for the members in `mask`, and gives the value that each brought."""
        thread = self.thread
        self.simulation.spend()
        group.meetings.setdefault(mask, {})[member] = thread, value
        self._release(group, mask)
        getcurrent().parent.switch()
        return thread.received

    def barrier(self, group: Group, member: int, value: Any = None, mask: int = -1) -> dict[int, Any]:
        """A meeting that also puts the members' memory accesses in order."""
        values = self.meet(group, member, value, mask)
        if group.last_barrier is not values:  # The first to go on does this for all.
            self.time += 1
            group.last_barrier, group.ordered_until = values, self.time
        return values

    def _release(self, group: Group, mask: int) -> None:
        waiting = group.meetings[mask]
        if len(waiting) >= (group.alive & mask).bit_count():
            del group.meetings[mask]
            values = {member: value for member, (_, value) in waiting.items()}
            threads = [thread for thread, _ in waiting.values()]
            for thread in threads:
                thread.received = values
            if self._random:
                self._random.shuffle(threads)
            self._ready.extendleft(reversed(threads))  # At the front, so that one warp gets ahead of the others.

    # Running

    def run(self, body: Callable[[], object], is_cooperative: bool) -> None:
        blocks, schedule = self._in_order(list(enumerate(self.grid.points()))), self.simulation.schedule
        at_once = max(_RESIDENT_THREADS // self.block_size, 2) if schedule.pause_at_writes else 1
        if is_cooperative:
            at_once, self.everyone = len(blocks), Group(len(blocks) * self.block_size)
        points = self._in_order(list(enumerate(self.block.points())))
        for first in range(0, len(blocks), at_once):
            threads = []
            for number, index in blocks[first : first + at_once]:
                block = Block(self.block_size, index, number)
                warps = [Group(min(WARP, self.block_size - start)) for start in range(0, self.block_size, WARP)]
                threads += [Thread(point, place, block, warps[place // WARP]) for place, point in points]
            self._run_together(threads, body)

    def _in_order(self, items: list[Any]) -> list[Any]:
        if self._random:
            self._random.shuffle(items)
        return items[::-1] if self.simulation.schedule.order == "descending" else items

    def _run_together(self, threads: list[Thread], body: Callable[[], object]) -> None:
        ready, context = self._ready, contextvars.copy_context()
        ready.extend(threads)
        try:
            while ready or self._paused:
                if not ready:
                    ready.extend(self._paused)
                    self._paused.clear()
                if ready[0].stack is None:
                    stack = greenlet(self._start_threads)
                    stack.gr_context = context  # It holds NumPy's error state.
                    stack.switch(body)
                else:
                    self.thread, self.turn_began = ready.popleft(), self.simulation.steps
                    self.thread.stack.switch()
            if stuck := next((thread for thread in threads if thread.stack), None):
                raise Deadlock(f"{self.who(stuck)} waits for ever for threads that wait at another barrier")
        finally:
            for thread in threads:
                if thread.stack:
                    thread.stack.throw()

    def _start_threads(self, body: Callable[[], object]) -> None:
        """A thread that ends hands its stack on, so a kernel with no barrier needs just one."""
        ready = self._ready
        while ready and ready[0].stack is None:
            thread = self.thread = ready.popleft()
            thread.stack, self.turn_began = getcurrent(), self.simulation.steps
            body()
            thread.stack = None
            self._leave(thread.warp, thread.number % WARP)
            self._leave(thread.block, thread.number)
            if self.everyone.alive:
                self._leave(self.everyone, self.number_in_grid(thread))

    def number_in_grid(self, thread: Thread) -> int:
        return thread.block.number * self.block_size + thread.number

    def _leave(self, group: Group, member: int) -> None:
        group.alive ^= 1 << member
        if group.meetings:
            for mask in list(group.meetings):
                self._release(group, mask)
