"""Turns host code's calls of `numba.cuda`, launches included, to the simulator."""

from __future__ import annotations

import contextlib
import functools
import inspect
import itertools
import math
import threading
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from numbers import Integral
from types import SimpleNamespace, TracebackType
from typing import Any, NoReturn

import numpy as np
from numba import config, cuda
from numba.cuda.cudadrv.error import CudaSupportError

from oplab_kernels.cuda import compiler
from oplab_kernels.cuda.simulator.arrays import SimulatedArray, require_contiguous
from oplab_kernels.cuda.simulator.casts import cast_to
from oplab_kernels.cuda.simulator.intrinsics import Intrinsics
from oplab_kernels.cuda.simulator.memory import Array, History, garbage, is_simulator
from oplab_kernels.cuda.simulator.scheduler import MOST_SHARED_BYTES, WARP, Dim3, Launch
from oplab_kernels.cuda.simulator.simulation import (
    Deadlock,
    LaunchError,
    LeftOut,
    OutOfBounds,
    Refused,
    Simulation,
    Unsupported,
)
from oplab_kernels.cuda.simulator.translation import Translator
from oplab_kernels.cuda.simulator.typed import Typed, typed

_MOST_THREADS, _LARGEST_BLOCK, _LARGEST_GRID = 1024, Dim3(1024, 1024, 64), Dim3(2**31 - 1, 65535, 65535)
_ENDLESS_STEPS, _TINY_ELEMENTS = 250_000, 100
_DEVICE = SimpleNamespace(
    name=b"simulator",
    compute_capability=(9, 0),
    MULTIPROCESSOR_COUNT=1,
    WARP_SIZE=WARP,
    MAX_THREADS_PER_BLOCK=_MOST_THREADS,
    MAX_SHARED_MEMORY_PER_BLOCK=MOST_SHARED_BYTES,
)
_current: ContextVar[Simulation | None] = ContextVar("simulation", default=None)
_lock = threading.RLock()


@contextlib.contextmanager
def simulating(simulation: Simulation | None = None) -> Iterator[Simulation]:
    """Within the block, this thread's kernels and device arrays are simulated. Other threads still reach the GPU.

    Without a `simulation`, one that is under way goes on.
    """
    outer = _current.get()
    simulation = simulation or outer or Simulation()
    with _lock, contextlib.ExitStack() as restore:
        for owner, name, original, stand_in in _replacements() if outer is None else ():
            setattr(owner, name, stand_in)
            restore.callback(setattr, owner, name, original)
        restore.callback(_current.reset, _current.set(simulation))
        yield simulation


def _dim3(what: str, sizes: Any, largest: Dim3) -> Dim3:
    entries = tuple(sizes) if isinstance(sizes, tuple | list) else (sizes,)
    if not 1 <= len(entries) <= 3 or not all(isinstance(entry, Integral) for entry in entries):
        raise TypeError(f"the {what} must be one to three whole numbers, got {sizes!r}")
    if 0 in entries:
        raise LeftOut(f"it launches an empty {what}, which a GPU refuses; return early if there is nothing to do")
    if not all(1 <= entry <= limit for entry, limit in zip(entries, largest, strict=False)):
        raise ValueError(f"a GPU cannot launch a {what} of {sizes!r}; each size must be from 1 to {tuple(largest)}")
    return Dim3(*map(int, entries))


def _launch(kernel: Any, configuration: tuple[Any, ...], *arguments: Any) -> None:
    simulation = _current.get()
    assert simulation
    grid, block = _dim3("grid", configuration[0], _LARGEST_GRID), _dim3("block", configuration[1], _LARGEST_BLOCK)
    if math.prod(block) > _MOST_THREADS:
        raise ValueError(f"a GPU cannot launch a block of {tuple(block)}; use at most {_MOST_THREADS} threads")
    bounds = getattr(kernel, "targetoptions", {}).get("launch_bounds")
    if bounds and math.prod(block) > (most := bounds if isinstance(bounds, int) else bounds[0]):
        raise LaunchError(
            f"a GPU cannot launch {math.prod(block)} threads a block with launch_bounds={most}; use fewer"
        )
    if len(configuration) > 2 and configuration[2]:
        _stream()
    launch = Launch(simulation, grid, block, configuration[3] if len(configuration) > 3 else 0)
    names = inspect.signature(kernel.py_func).bind(*arguments).arguments
    aliased = [(each, each.tobytes()) for each in _aliased(arguments)]
    arguments = tuple(map(_as_passed, arguments))
    form = _typed_form(kernel, arguments, simulation.must_compile)
    history = History()

    def seen_by_kernel(name: str, value: Any) -> Any:
        if isinstance(value, tuple):
            entries = [seen_by_kernel(f"{name}[{at}]", entry) for at, entry in enumerate(value)]
            return getattr(value, "_make", tuple)(entries)
        if isinstance(value, np.ndarray):
            if value.dtype.names:
                raise Unsupported(f"{name} is an array of records, which the simulator does not follow")
            return Array(value, launch, history, name)
        return np.float64(value) if type(value) is float else value

    translator = Translator(Intrinsics(launch))
    seen = tuple(map(seen_by_kernel, names, arguments))
    if form:
        body = functools.partial(translator.with_types(form[0]), *form[1](seen))
    else:
        body = functools.partial(translator.translate(kernel), *seen)
    try:
        with np.errstate(all="ignore"):
            launch.run(body, is_cooperative="this_grid" in translator.names)
    except OutOfBounds as error:
        error.__traceback__ = _kernel_frames(error.__traceback__)
        raise
    except LeftOut:
        alone, size = simulation.steps - launch.turn_began, sum(getattr(each, "size", 0) for each in arguments)
        if alone > _ENDLESS_STEPS and size <= _TINY_ELEMENTS:
            message = f"{launch.who(launch.thread)} had not ended after {alone:,} memory accesses to {size} elements"
            raise Deadlock(f"{message}, so it seems to loop for ever") from None
        raise
    except (ArithmeticError, AttributeError, NotImplementedError, TypeError, ValueError) as error:
        # A compiled kernel raises none of these, so what it would have done instead is not known.
        raise Unsupported(f"{kernel.py_func.__name__} raised {type(error).__name__} as Python: {error}") from error
    if any(each.tobytes() != before for each, before in aliased):
        raise Unsupported(
            "it writes to a host array that it also gets as another argument, and Numba copies each apart"
        )


def _aliased(arguments: tuple[Any, ...]) -> list[np.ndarray]:
    flat = [x for each in arguments for x in (each if isinstance(each, tuple) else (each,))]
    pairs = itertools.permutations([each for each in flat if isinstance(each, np.ndarray)], 2)
    return [first for first, second in pairs if np.may_share_memory(first, second)]


def _typed_form(kernel: Any, arguments: tuple[Any, ...], must_compile: bool) -> tuple[Typed, Any] | None:
    """With what converts its arguments. Compiling all of the catalogue's kernels would take minutes."""
    if kernel.py_func.__module__.startswith("oplab_kernels."):
        return None
    try:
        if config.ENABLE_CUDASIM:
            raise Unsupported("NUMBA_ENABLE_CUDASIM is set, which hides the compiler and its types; unset it")
        try:
            signature = compiler.types_of(arguments)
        except ValueError as error:
            raise Refused(f"Numba cannot pass this to a kernel: {error}") from error
        if isinstance(compiled := _compiled(kernel, signature), str):
            raise Refused(compiled)
        return typed(kernel.py_func, compiled), cast_to(cuda.types.Tuple(signature))
    except (Refused, Unsupported):
        if must_compile:
            raise
        return None


@functools.lru_cache(maxsize=256)
def _compiled(kernel: Any, signature: tuple[Any, ...]) -> Any:
    """Or why it does not compile. Python runs much that the compiler rejects, and a pass for that would be empty."""
    try:
        return compiler.with_types(kernel, signature)
    except CudaSupportError as error:
        raise Unsupported(f"compiling {kernel.__name__} takes a GPU's driver") from error
    except Exception as error:
        return f"{kernel.__name__} does not compile for a GPU: {type(error).__name__}: {error}"


def _kernel_frames(traceback: TracebackType | None) -> TracebackType | None:
    """Without the simulator's own, so that a debugger opens at the line that is at fault."""
    if traceback is None:
        return None
    traceback.tb_next = _kernel_frames(traceback.tb_next)
    return traceback.tb_next if is_simulator(traceback.tb_frame) else traceback


def _as_passed(argument: Any) -> Any:
    if type(argument) is tuple:
        return tuple(map(_as_passed, argument))
    if isinstance(argument, np.ndarray):
        return require_contiguous(argument)
    return argument.values if isinstance(argument, SimulatedArray) else argument


def _forall(kernel: Any, ntasks: int, tpb: int = 0, stream: Any = 0, sharedmem: int = 0) -> Callable[..., None]:
    threads = tpb or 128
    launch = functools.partial(_launch, kernel, (-(-ntasks // threads), threads, stream, sharedmem))
    return launch if ntasks else lambda *arguments: None


def _device_array(shape: Any, dtype: Any = np.float64, strides: Any = None, order: Any = "C", stream: Any = 0) -> Any:
    simulation = _current.get()
    assert simulation
    return SimulatedArray(np.asarray(garbage(shape, np.dtype(dtype), simulation.schedule), order=order))


def _device_array_like(ary: Any, stream: Any = 0) -> Any:
    flags = np.asarray(getattr(ary, "values", ary)).flags
    return _device_array(ary.shape, ary.dtype, order="F" if flags.f_contiguous and not flags.c_contiguous else "C")


def _to_device(obj: Any, stream: Any = 0, copy: bool = True, to: Any = None) -> Any:
    if to is None and isinstance(obj, SimulatedArray):
        return obj
    target = _device_array_like(np.asarray(obj)) if to is None else to
    if copy:
        target.copy_to_device(np.asarray(obj))
    return target


def _stream(*arguments: Any) -> NoReturn:
    raise Unsupported("it uses a stream, and the simulator cannot tell whether it waits for that; check it on a GPU")


class _Event:
    """Everything has finished by the time that its call returns."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        pass

    synchronize = record = wait = __init__


_HOST_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "to_device": _to_device,
    "as_cuda_array": lambda obj, sync=True: _to_device(obj),
    "is_cuda_array": lambda obj: isinstance(obj, SimulatedArray),
    "device_array": _device_array,
    "device_array_like": _device_array_like,
    "get_current_device": lambda: _DEVICE,
    "is_available": lambda: True,
    "synchronize": lambda: None,
    **dict.fromkeys(("pinned", "defer_cleanup"), lambda *arrays: contextlib.nullcontext()),
    **dict.fromkeys(("stream", "default_stream", "legacy_default_stream", "per_thread_default_stream"), _stream),
    "external_stream": _stream,
    "event": _Event,
    **dict.fromkeys(
        ("pinned_array", "mapped_array", "managed_array"), lambda *how, **more: _device_array(*how, **more).values
    ),
}
_KERNEL_METHODS: dict[str, Callable[..., Any]] = {
    "__getitem__": lambda kernel, configuration: functools.partial(_launch, kernel, configuration),
    "forall": _forall,
    "specialize": lambda kernel, *arguments: kernel,
}


@functools.cache
def _replacements() -> list[tuple[Any, str, Any, Any]]:
    """Replacing them in Numba itself also catches a kernel that is kept in a table, or made during the call."""

    def either(original: Callable[..., Any], simulated: Callable[..., Any]) -> Callable[..., Any]:
        return lambda *arguments, **keywords: (simulated if _current.get() else original)(*arguments, **keywords)

    return [
        (owner, name, getattr(owner, name), either(getattr(owner, name), simulated))
        for owner, table in ((cuda, _HOST_FUNCTIONS), (type(cuda.jit(lambda: None)), _KERNEL_METHODS))
        for name, simulated in table.items()
        if hasattr(owner, name)
    ]
