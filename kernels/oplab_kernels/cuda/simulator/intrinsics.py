"""What `cuda` means inside a simulated kernel."""

from __future__ import annotations

import operator
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import numpy as np

from oplab_kernels.cuda.simulator import arithmetic
from oplab_kernels.cuda.simulator.memory import Array, History, as_dtype, garbage
from oplab_kernels.cuda.simulator.scheduler import WARP, Dim3, Launch

_ALL_LANES = 2**WARP - 1
_ATOMICS: dict[str, Callable[..., Any]] = {
    "add": operator.add,
    "sub": operator.sub,
    "and_": operator.and_,
    "or_": operator.or_,
    "xor": operator.xor,
    "max": lambda old, value: value if value > old else old,
    "min": lambda old, value: value if value < old else old,
    "nanmax": np.fmax,
    "nanmin": np.fmin,
    "exch": lambda old, value: value,
    "inc": lambda old, limit: 0 if old >= limit else old + 1,
    "dec": lambda old, limit: limit if old == 0 or old > limit else old - 1,
    "cas": lambda old, expected, value: value if old == expected else old,
}


def _atomic(combine: Callable[..., Any]) -> Callable[..., Any]:
    def apply(array: Array, index: Any, *operands: Any) -> Any:
        cast = [np.asarray(operand).astype(array.dtype)[()] for operand in operands]
        return array.update(index, lambda old: combine(old, *cast))

    return apply


class _Position:
    """`threadIdx` or `blockIdx`: an object, so that a kernel may import it by name."""

    def __init__(self, read: Callable[[], Dim3]) -> None:
        self._read = read

    x = property(lambda self: self._read().x)
    y = property(lambda self: self._read().y)
    z = property(lambda self: self._read().z)


class Intrinsics:
    warpsize = WARP
    atomic = SimpleNamespace(
        **{name: _atomic(combine) for name, combine in _ATOMICS.items()},
        compare_and_swap=lambda array, *operands: _atomic(_ATOMICS["cas"])(array, (0,) * array.ndim, *operands),
    )
    const = SimpleNamespace(array_like=lambda array: array)

    def __init__(self, launch: Launch) -> None:
        self._launch = launch
        self.gridDim, self.blockDim = launch.grid, launch.block
        self.threadIdx = _Position(lambda: launch.thread.index)
        self.blockIdx = _Position(lambda: launch.thread.block.index)
        self.shared = SimpleNamespace(array=self._shared_array)
        self.local = SimpleNamespace(array=self._local_array)
        self.cg = SimpleNamespace(this_grid=lambda: SimpleNamespace(sync=self._sync_grid))
        vars(self).update(arithmetic.CUDA_FUNCTIONS)

    def __getattr__(self, name: str) -> Any:
        """Half-precision functions and vector types are those of Numba's simulator, and types are Numba's own."""
        from numba import cuda, types
        from numba.cuda.simulator.kernelapi import FakeCUDAModule

        found = getattr(FakeCUDAModule((1, 1, 1), (1, 1, 1), 0), name, None)
        if found is None and not hasattr(types, name):
            raise AttributeError(f"the simulator has no cuda.{name}")
        vars(self)[name] = found or getattr(cuda, name)
        return vars(self)[name]

    # Where a thread is

    def grid(self, rank: int) -> Any:
        thread = self._launch.thread
        if rank == 1:
            return thread.block.index.x * self.blockDim.x + thread.index.x
        return tuple(thread.block.index[axis] * self.blockDim[axis] + thread.index[axis] for axis in range(rank))

    def gridsize(self, rank: int) -> Any:
        if rank == 1:
            return self.gridDim.x * self.blockDim.x
        return tuple(self.gridDim[axis] * self.blockDim[axis] for axis in range(rank))

    @property
    def laneid(self) -> int:
        return self._launch.thread.number % WARP

    def lanemask_lt(self) -> int:
        return (1 << self.laneid) - 1

    # Memory

    def _shared_array(self, shape: Any, dtype: Any, alignment: int | None = None) -> Array:
        launch, caller = self._launch, sys._getframe(1)
        arrays, site = launch.thread.block.shared, (caller.f_code, caller.f_lasti)
        if site not in arrays:
            dtype, schedule = as_dtype(dtype), launch.simulation.schedule
            values, history = garbage(shape, dtype, schedule), History(starts_unwritten=True)
            launch.static_bytes[site] = values.nbytes
            launch.require_shared_memory()
            if shape == 0:  # Dynamic shared memory, which all such arrays share.
                whole = garbage(launch.shared_bytes, np.dtype("S1"), schedule)
                whole, history = arrays.setdefault("dynamic", (whole, history))
                values = whole[: whole.size - whole.size % dtype.itemsize].view(dtype)
            arrays[site] = Array(values, launch, history, f"{caller.f_code.co_name}@{caller.f_lasti}", "shared")
        return arrays[site]

    def _local_array(self, shape: Any, dtype: Any, alignment: int | None = None) -> Array:
        return Array(garbage(shape, as_dtype(dtype), self._launch.simulation.schedule), self._launch, None, "local")

    def threadfence(self) -> None:
        """Every write is seen at once here, so a missing fence goes unnoticed. The thread may be polling a flag."""
        self._launch.pause()

    threadfence_block = threadfence_system = threadfence

    def nanosleep(self, nanoseconds: int) -> None:
        self._launch.pause()

    # Barriers

    def _sync_grid(self) -> int:
        self._launch.barrier(self._launch.everyone, self._launch.number_in_grid(self._launch.thread))
        return 0

    def _poll_block(self, predicate: Any) -> list[bool]:
        thread = self._launch.thread
        return list(self._launch.barrier(thread.block, thread.number, bool(predicate)).values())

    def syncthreads(self) -> None:
        thread = self._launch.thread
        self._launch.barrier(thread.block, thread.number)

    def syncthreads_count(self, predicate: Any) -> int:
        return sum(self._poll_block(predicate))

    def syncthreads_and(self, predicate: Any) -> int:
        return int(all(self._poll_block(predicate)))

    def syncthreads_or(self, predicate: Any) -> int:
        return int(any(self._poll_block(predicate)))

    def syncwarp(self, mask: int = _ALL_LANES) -> None:
        self._launch.barrier(self._launch.thread.warp, self.laneid, mask=int(mask) & _ALL_LANES)

    # Within a warp

    def _exchange(self, mask: int, value: Any) -> dict[int, Any]:
        return self._launch.meet(self._launch.thread.warp, self.laneid, value, int(mask) & _ALL_LANES)

    def _shuffle(self, mask: int, value: Any, lane: int) -> Any:
        """A lane outside the warp gives the caller its own value, and one that takes no part gives garbage."""
        values = self._exchange(mask, value)
        if lane in values or not 0 <= lane < WARP:
            return values.get(lane, value)
        return garbage((), np.asarray(value).dtype, self._launch.simulation.schedule)[()]

    def shfl_sync(self, mask: int, value: Any, src_lane: int) -> Any:
        return self._shuffle(mask, value, src_lane % WARP)

    def shfl_up_sync(self, mask: int, value: Any, delta: int) -> Any:
        return self._shuffle(mask, value, self.laneid - delta)

    def shfl_down_sync(self, mask: int, value: Any, delta: int) -> Any:
        return self._shuffle(mask, value, self.laneid + delta)

    def shfl_xor_sync(self, mask: int, value: Any, lane_mask: int) -> Any:
        return self._shuffle(mask, value, self.laneid ^ lane_mask)

    def ballot_sync(self, mask: int, predicate: Any) -> int:
        return sum(1 << lane for lane, vote in self._exchange(mask, predicate).items() if vote)

    def all_sync(self, mask: int, predicate: Any) -> bool:
        return all(self._exchange(mask, predicate).values())

    def any_sync(self, mask: int, predicate: Any) -> bool:
        return any(self._exchange(mask, predicate).values())

    def eq_sync(self, mask: int, predicate: Any) -> bool:
        return len(set(self._exchange(mask, bool(predicate)).values())) == 1

    def match_any_sync(self, mask: int, value: Any) -> int:
        return sum(1 << lane for lane, other in self._exchange(mask, value).items() if other == value)
