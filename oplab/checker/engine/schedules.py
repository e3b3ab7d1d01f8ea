"""A call on the simulator, repeated under whichever other launch shapes and thread orders might change its result.

Two accesses that nothing puts in order are not yet a fault: they may write one value, or lie inside a lock. They say
which schedules to try. A kernel fails when two schedules that a GPU is free to choose give different results.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any
from unittest import mock

import numpy as np
from numba.cuda.cudadrv.error import CudaSupportError
from oplab_kernels.cuda.simulator import LeftOut, OutOfBounds, Refused, Schedule, Simulation, Unsupported, simulating

from oplab.checker.backends.numba_cuda import DeviceCall
from oplab.checker.judge.comparison import Mismatch, between_runs, distance, magnitude
from oplab.checker.model.failure import Fault, NotTried, Obstructed, format_index, output_labels
from oplab.checker.model.precision import Precision
from oplab.nesting import leaves, map_leaves
from oplab.operators import SparseGradient
from oplab.operators.kernel import Hook
from oplab.operators.launching import Launch
from oplab.types import is_inexact

MOST_STEPS = 300_000
"""About a second."""


@dataclass(frozen=True)
class _Run:
    launch: Launch | None
    simulation: Simulation
    returned: Any
    results: list[np.ndarray]
    """What was returned, or else the arguments that are there to be written."""


class _ScheduledFault(Fault):
    """A fault that shows with this launch shape and schedule, though perhaps not with the usual ones."""

    def __init__(self, launch: Launch | None, schedule: Schedule, kind: str, message: str, **details: Any) -> None:
        super().__init__(kind, message, **details)
        self.launch, self.schedule = launch, schedule


@dataclass(frozen=True)
class Simulated:
    call: DeviceCall
    outputs_from: int | None = None
    """The position of the first output, if it writes into outputs."""
    mutates: frozenset[int] = frozenset()
    reference: Hook | None = None
    """It only says which of two results that differ is the wrong one."""

    def __call__(self, *arguments: Any, **attrs: Any) -> Any:
        start = map_leaves(_copy, arguments)
        first, *others = self.call.launches(arguments, attrs)
        usual = self._run(first, Schedule(), arguments, attrs, MOST_STEPS)
        self._look_under_poison(usual, start, attrs)
        runs = [usual, *self._reordered(usual, start, attrs)]
        for launch in others:
            with contextlib.suppress(NotTried):
                run = self._run(launch, Schedule(), map_leaves(_copy, start), attrs, MOST_STEPS)
                runs += [run, *self._reordered(run, start, attrs)]
                self._require_alike(usual, run, start, attrs)
        # What is left may be rounding. The judge of values knows, so it gets the result that strays furthest.
        furthest = max(runs, key=lambda run: _gap(usual.results, run.results)) if len(runs) > 1 else usual
        if usual.returned is None and furthest is not usual:
            for array, values in zip(usual.results, furthest.results, strict=True):
                array[...] = values
        return furthest.returned

    def once(self, *arguments: Any, **attrs: Any) -> Any:
        """A single unguarded run for the debugger, with the launch shape and in the order that show the fault."""
        launch, schedule = self.call.launches(arguments, attrs)[0], Schedule()
        with contextlib.redirect_stdout(None), mock.patch("sys.breakpointhook"):
            try:
                replace(self, call=replace(self.call, must_compile=False))(*map_leaves(_copy, arguments), **attrs)
            except _ScheduledFault as fault:
                launch, schedule = fault.launch, fault.schedule
            except Exception:  # The run below raises it again.
                pass
        with simulating(Simulation(schedule)):
            return self.call.launched(launch, arguments, attrs)

    def _run(self, launch: Launch | None, schedule: Schedule, arguments: Any, attrs: Any, most_steps: int) -> _Run:
        simulation = Simulation(schedule, most_steps, self.call.must_compile)
        try:
            with simulating(simulation):
                returned = self.call.launched(launch, arguments, attrs)
        except OutOfBounds as error:
            message = f"{error}{_when(launch, schedule)}"
            raise _ScheduledFault(launch, schedule, "bounds", message, **Fault.raised(error).details) from None
        except Refused as error:
            raise NotTried(str(error)) from error
        except LeftOut as error:
            raise NotTried(error, is_about_build=False) from error
        except Unsupported as error:
            raise Obstructed(error) from error
        except (CudaSupportError, AttributeError) as error:
            if isinstance(error, AttributeError) and not type(error.obj).__module__.startswith("oplab_kernels"):
                raise
            raise Obstructed(f"it uses a part of CUDA that the simulator does not have: {error}") from error
        written = (
            arguments[self.outputs_from :] if self.outputs_from else [arguments[at] for at in sorted(self.mutates)]
        )
        returned = None if self.outputs_from else returned
        results = leaves(written if returned is None else returned)
        arrays = [np.asarray(each.values if isinstance(each, SparseGradient) else each) for each in results]
        return _Run(launch, simulation, returned, arrays)

    def _reordered(self, usual: _Run, start: Any, attrs: Any) -> Iterator[_Run]:
        seen = usual.simulation
        for schedule in _schedules(seen):
            # Under another order, a thread may wait for ever for a block that a GPU would have started by then.
            with contextlib.suppress(NotTried):
                run = self._run(usual.launch, schedule, map_leaves(_copy, start), attrs, 4 * seen.steps + 10_000)
                if seen.conflicts or schedule.garbage == "zeros":
                    self._require_alike(usual, run, start, attrs)
                yield run

    def _look_under_poison(self, usual: _Run, start: Any, attrs: Any) -> None:
        """Outputs start as NaN, and so stay NaN in every order if threads add to them. From zeros, a race shows."""
        if usual.simulation.conflicts and self.outputs_from is not None and any(map(_has_nan, usual.results)):
            start = (*start[: self.outputs_from], *map_leaves(np.zeros_like, start[self.outputs_from :]))
            again = self._run(usual.launch, Schedule(), map_leaves(_copy, start), attrs, MOST_STEPS)
            list(self._reordered(again, start, attrs))

    def _require_alike(self, usual: _Run, run: _Run, start: Any, attrs: Any) -> None:
        if [array.shape for array in usual.results] != [array.shape for array in run.results]:
            return  # The run that strays furthest is judged, and its shape with it.
        for at, label in enumerate(output_labels(len(run.results))[: len(run.results)]):
            if mismatch := Mismatch.find(usual.results[at], run.results[at], _allowance(usual, run, at)):
                index, wrong = mismatch.index, mismatch.wrong
                message = _explanation(usual, run, label + format_index(index), *mismatch.values)
                fallback = run if _has_nan(usual.results[at]) else usual
                right = self._expected(start, attrs, usual.results) or fallback.results
                worse = max(run, usual, key=lambda each: _gap(right, each.results))
                details = {"got": worse.results[at].copy(), "expected": right[at].copy(), "wrong": wrong}
                schedule = worse.simulation.schedule
                raise _ScheduledFault(worse.launch, schedule, "value", message, label=label, index=index, **details)

    def _expected(self, start: Any, attrs: Any, models: list[np.ndarray]) -> list[np.ndarray] | None:
        if self.reference is None:
            return None
        try:
            results = leaves(self.reference(map_leaves(_copy, start[: self.outputs_from]), attrs))
            return [np.reshape(each, model.shape) for each, model in zip(results, models, strict=True)]
        except Exception:  # Two results that differ are a fault whatever the reference makes of the input.
            return None


def _copy(argument: Any) -> Any:
    return np.array(argument) if isinstance(argument, np.ndarray) else argument


def _has_nan(array: np.ndarray) -> bool:
    return is_inexact(array.dtype) and bool(np.isnan(array).any())


def _schedules(seen: Simulation) -> Iterator[Schedule]:
    contested = frozenset(seen.conflicts)
    if contested:
        yield Schedule(pause_at_reads=contested, pause_at_writes=contested)  # In step, as a warp mostly is.
        yield Schedule(pause_at_writes=contested)  # All read before any writes, which loses updates.
    if contested or seen.has_atomics:
        yield Schedule("descending")
    if contested:
        yield Schedule(0, contested, contested)
    if seen.unwritten_read:
        yield Schedule(garbage="zeros")


def _when(launch: Launch | None, schedule: Schedule) -> str:
    shape = f"; launched as {list(launch)}" if launch else ""
    return shape if schedule == Schedule() else f"{shape}; it takes another order of threads to get there"


def _gap(first: list[np.ndarray], second: list[np.ndarray]) -> float:
    if [array.shape for array in first] != [array.shape for array in second]:
        return math.inf
    return max((float(distance(*pair).max(initial=0)) for pair in zip(first, second, strict=True)), default=0)


def _allowance(usual: _Run, run: _Run, position: int) -> float:
    scale = magnitude(result := usual.results[position])
    if usual.simulation.has_atomics or run.launch != usual.launch:  # Sums may be taken in another order.
        scale = max(scale, usual.simulation.largest, run.simulation.largest)
    return between_runs(Precision.coarsest([result]), scale)


def _explanation(usual: _Run, run: _Run, cell: str, one: str, other: str) -> str:
    seen = usual.simulation
    if usual.launch and run.launch and run.launch != usual.launch:
        results = f"{cell} is {one} with {list(usual.launch)} and {other} with {list(run.launch)}"
        return f"the result depends on the launch shape: {results}"
    if run.simulation.schedule.garbage == "zeros":
        return (
            f"the result depends on what shared memory held before: {cell} is {one} or {other}; {seen.unwritten_read}"
        )
    conflicts = "; ".join(list(dict.fromkeys(seen.conflicts.values()))[:2])
    return f"the result depends on the order of threads: {cell} is {one} or {other}; {conflicts}"
