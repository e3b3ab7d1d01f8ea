"""Arrays as a kernel sees them. Every index is checked, and every access is compared with the ones before it."""

from __future__ import annotations

import math
import operator
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any

import numpy as np

from oplab_kernels.cuda.simulator.scheduler import Launch, Thread
from oplab_kernels.cuda.simulator.simulation import OutOfBounds, Schedule

Access = tuple[Thread, int, int, str]
"""By whom, at what time, on which line, and under which name of the array."""
_NO_BARRIER = "with no cuda.syncthreads() between them, and no atomic"
_OTHER_BLOCK = "but blocks run in any order, so this takes an atomic or a second launch"


class FromEnd(int):
    """A negative number that is written in the source. As an index it counts from the end on purpose."""


def garbage(shape: Any, dtype: np.dtype, schedule: Schedule) -> np.ndarray:
    """Memory that nothing has written: NaN for floats, and a large number for integers."""
    byte = 0 if schedule.garbage == "zeros" else 1 if dtype.kind == "b" else 0x5A if dtype.kind in "iu" else 0xFF
    array = np.empty(shape, dtype)
    array.reshape(-1).view(np.uint8).fill(byte)
    return array


@dataclass
class History:
    """By address: the last plain write, and a read and an atomic update that later accesses may conflict with."""

    starts_unwritten: bool = False
    writes: dict[int, Access] = field(default_factory=dict)
    reads: dict[int, Access] = field(default_factory=dict)
    updates: dict[int, Access] = field(default_factory=dict)


def is_simulator(frame: FrameType) -> bool:
    return frame.f_globals.get("__package__") == __package__


def _kernel_frame() -> FrameType:
    frame = sys._getframe(3)
    while frame.f_back and is_simulator(frame):
        frame = frame.f_back
    return frame


class Array:
    """`root` tells the whole array from others in every run, and `name` is this view's. A local has no `history`."""

    def __init__(self, values: np.ndarray, launch: Launch, history: History | None, root: str, name: str = "") -> None:
        self.shape, self.strides, self.dtype = values.shape, values.strides, values.dtype
        self.size, self.ndim, self.itemsize = values.size, values.ndim, values.itemsize
        self._values, self._launch, self._history, self._root, self._name = values, launch, history, root, name or root
        self._start = values.ctypes.data
        self._length = len(values) if values.ndim == 1 else 0
        # Numba does all integer arithmetic in 64 bits, where NumPy would keep to the array's width.
        self._is_narrow = values.dtype.kind in "iu" and values.itemsize < 8
        self._is_float = values.dtype.kind == "f"
        schedule = launch.simulation.schedule
        self._pauses_at_reads, self._pauses_at_writes = (
            root in schedule.pause_at_reads,
            root in schedule.pause_at_writes,
        )

    def _view(self, values: np.ndarray, suffix: str) -> Array:
        return Array(values, self._launch, self._history, self._root, self._name + suffix)

    def __len__(self) -> int:
        return len(self._values)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    @property
    def T(self) -> Array:
        return self._view(self._values.T, ".T")

    def reshape(self, *shape: Any) -> Array:
        return self._view(np.reshape(self._values, shape[0] if len(shape) == 1 else shape, copy=False), ".reshape(...)")

    def ravel(self) -> Array:
        return self.reshape(-1)

    def view(self, dtype: Any) -> Array:
        return self._view(self._values.view(as_dtype(dtype)), ".view(...)")

    def __repr__(self) -> str:
        return repr(self._values)

    def __getitem__(self, index: Any) -> Any:
        address = self._address(index, "read")
        if address is None:
            return self._view(self._values[index], _format(index))
        if self._pauses_at_reads:
            self._launch.pause()
        if history := self._history:
            self._note(index, address, "read", history.reads, history.updates, "updated")
        return np.int64(self._values[index]) if self._is_narrow else self._values[index]

    def __setitem__(self, index: Any, value: Any) -> None:
        address = self._address(index, "wrote")
        if address is None:
            part = self[index]
            for position in range(len(part)):
                part[position] = value[position] if isinstance(value, Array | tuple) else value
            return
        if self._pauses_at_writes:
            self._launch.pause()
        if history := self._history:
            self._note(index, address, "wrote", history.writes, history.reads, "read")
        self._store(index, value)

    def update(self, index: Any, combine: Callable[[Any], Any]) -> Any:
        """Atomically replaces a cell with a function of it, and gives what it held."""
        address = self._address(index, "updated")
        if address is None:
            raise TypeError(f"an atomic operation on {self._name} needs {self.ndim} indices")
        self._launch.simulation.has_atomics = True
        if self._pauses_at_writes:
            self._launch.pause()
        if history := self._history:
            self._note(index, address, "updated", history.updates, history.reads, "read")
        old = self._values[index]
        self._store(index, combine(old))
        if self._values[index] == old:  # It may be waiting for a lock or a flag.
            self._launch.pause()
        return np.int64(old) if self._is_narrow else old

    def _store(self, index: Any, value: Any) -> None:
        try:
            self._values[index] = value
        except (OverflowError, ValueError):  # A GPU wraps an integer that does not fit.
            self._values[index] = np.array(value % 2**64 if type(value) is int else value).astype(self.dtype)
        if self._is_float and self._launch.simulation.largest < abs(float(value)) < math.inf:
            self._launch.simulation.largest = abs(float(value))

    def _address(self, index: Any, verb: str) -> int | None:
        """Of the cell, or `None` if the index picks a view."""
        if type(index) is int and 0 <= index < self._length:
            return self._start + index * self.strides[0]
        entries = index if type(index) is tuple else (index,)
        address, is_cell = self._start, len(entries) == self.ndim
        for entry, size, stride in zip(entries, self.shape, self.strides, strict=False):
            if type(entry) is slice:
                is_cell = False
                continue
            if entry is None or entry is ...:
                return None
            position = entry + size if type(entry) is FromEnd else operator.index(entry)
            if not 0 <= position < size:
                wraps = "; Numba would wrap it round to the far end" if -size <= position < 0 else ""
                raise OutOfBounds(
                    f"{self._describe(verb, index)}, out of bounds for its shape {list(self.shape)}{wraps}"
                )
            address += position * stride
        return address if is_cell else None

    def _note(
        self, index: Any, address: int, verb: str, own: dict[int, Access], other: dict[int, Access], other_verb: str
    ) -> None:
        """Adds an access to its `own` kind. It conflicts with any write, and with the `other` kind."""
        launch, history = self._launch, self._history
        assert history
        launch.simulation.spend()
        if earlier := history.writes.get(address):
            self._compare(earlier, "wrote", verb, index)
        elif history.starts_unwritten and verb != "wrote" and not launch.simulation.unwritten_read:
            launch.simulation.unwritten_read = f"{self._describe(verb, index)} before any thread had written it"
        if earlier := other.get(address):
            self._compare(earlier, other_verb, verb, index)
        if verb == "wrote" and (earlier := history.updates.get(address)):
            self._compare(earlier, "updated", verb, index)
        kept = own.get(address)
        if kept is None or verb == "wrote" or launch.are_in_order(kept[0], kept[1]):
            own[address] = launch.thread, launch.time, _kernel_frame().f_lineno, self._root

    def _compare(self, earlier: Access, earlier_verb: str, verb: str, index: Any) -> None:
        launch, (thread, time, line, root) = self._launch, earlier
        if self._root not in launch.simulation.conflicts and not launch.are_in_order(thread, time):
            lacks = _NO_BARRIER if thread.block is launch.thread.block else _OTHER_BLOCK
            text = f"{self._describe(verb, index)}, and {launch.who(thread)} {earlier_verb} it on line {line}, {lacks}"
            launch.simulation.conflicts.update({root: text, self._root: text})

    def _describe(self, verb: str, index: Any) -> str:
        frame = _kernel_frame()
        name = next((name for name, value in frame.f_locals.items() if value is self and name[0] != "_"), self._name)
        return f"{self._launch.who(self._launch.thread)} {verb} {name}{_format(index)} on line {frame.f_lineno}"


def _format(index: Any) -> str:
    entries = index if type(index) is tuple else (index,)
    return f"[{', '.join(':' if type(entry) is slice else str(entry) for entry in entries) or '()'}]"


def as_dtype(dtype: Any) -> np.dtype:
    """From NumPy's types or Numba's."""
    return np.dtype(getattr(dtype, "name", dtype))
