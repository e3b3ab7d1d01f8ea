"""A bare `@cuda.jit` kernel together with its launch shape, as a function of device arrays."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Collection
from numbers import Integral
from typing import Any

from oplab_kernels import cuda

from oplab.errors import DefinitionError

Launch = tuple[Any, ...]
"""`(blocks, threads)`, or `(blocks, threads, stream, shared bytes)`: what goes in the square brackets."""

_COVERING_THREADS = (128, 32, 48)
_SETS_ITS_OWN_SHAPE = {"shared", "y", "z", "shfl_sync", "shfl_up_sync", "shfl_down_sync", "shfl_xor_sync"}


def is_cuda_kernel(value: Any) -> bool:
    """Whether `@cuda.jit` made it, for a GPU or under `NUMBA_ENABLE_CUDASIM`."""
    return type(value).__name__ in ("CUDADispatcher", "FakeCUDAKernel")


class BareKernel:
    """`launch` is a shape, a list of shapes that must all work, a function that gives either, or `None` for any."""

    def __init__(self, kernel: Any, launch: Any, owner: str, input_count: int, attributes: Collection[str]) -> None:
        functools.update_wrapper(self, kernel.py_func, updated=())
        self.kernel, self.launch, self.owner = kernel, launch, owner
        self.parameters = inspect.signature(kernel.py_func)
        self.arrays = [name for name in self.parameters.parameters if name not in attributes]
        self.accumulators: dict[str, str] = cuda.bare.accumulators(kernel, self.arrays[input_count:])
        if launch is None and (cuda.bare.names_of(kernel) & _SETS_ITS_OWN_SHAPE or cuda.bare.grid_rank(kernel) > 1):
            raise DefinitionError(
                f"{owner}: the kernel depends on the shape of its blocks, so say how to launch it, as in "
                f"launch=lambda {self.arrays[0]}: (({self.arrays[0]}.size + 127) // 128, 128)"
            )
        if launch is not None and not callable(launch):
            self._listed(launch)

    def launches(self, arguments: dict[str, Any]) -> list[Launch]:
        if self.launch is None:
            size = max((getattr(value, "size", 1) for value in arguments.values()), default=1)
            covering = [(size // threads + 1, threads) for threads in _COVERING_THREADS]
            strides = cuda.bare.names_of(self.kernel) & {"gridsize", "gridDim"}
            return [*covering[:2], (3, 5), (1, 1)] if strides else covering
        if not callable(self.launch):
            return self._listed(self.launch)
        wanted = inspect.signature(self.launch).parameters
        if wanted.keys() <= arguments.keys():
            return self._listed(self.launch(*map(arguments.get, wanted)))
        takes_all = any(parameter.kind is parameter.VAR_POSITIONAL for parameter in wanted.values())
        return self._listed(self.launch(*list(arguments.values())[: None if takes_all else len(wanted)]))

    def _listed(self, given: Any) -> list[Launch]:
        launches = given if isinstance(given, list) and all(isinstance(each, tuple) for each in given) else [given]
        if not launches or not all(map(_is_launch, launches)):
            raise DefinitionError(
                f"{self.owner}: launch gives {given!r}; give (blocks, threads), each a whole number or a tuple of "
                "them, or a list of such pairs, or a function of the kernel's arguments that returns either"
            )
        return [tuple(launch) for launch in launches]

    def bind(self, arrays: tuple[Any, ...], attrs: dict[str, Any]) -> dict[str, Any]:
        bound = self.parameters.bind(**dict(zip(self.arrays, arrays, strict=False)), **attrs)
        bound.apply_defaults()
        return bound.arguments

    def run(self, arguments: dict[str, Any], launch: Launch) -> None:
        for name, operation in self.accumulators.items():
            cuda.movement.fill(arguments[name], cuda.bare.starting_value(operation, arguments[name].dtype))
        if 0 not in _sizes(launch[0]) + _sizes(launch[1]):  # A GPU refuses an empty grid.
            self.kernel[launch](*arguments.values())

    def __call__(self, *arrays: Any, **attrs: Any) -> None:
        arguments = self.bind(arrays, attrs)
        self.run(arguments, self.launches(arguments)[0])


def _sizes(entry: Any) -> tuple[Any, ...]:
    return tuple(entry) if isinstance(entry, tuple | list) else (entry,)


def _is_launch(launch: Any) -> bool:
    if not isinstance(launch, tuple | list) or not 2 <= len(launch) <= 4:
        return False
    sizes = [_sizes(entry) for entry in launch[:2]]
    return all(
        1 <= len(each) <= 3 and all(isinstance(size, Integral) and int(size) >= 0 for size in each) for each in sizes
    )
