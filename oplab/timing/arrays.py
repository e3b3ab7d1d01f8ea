"""Contenders on NumPy's arrays and Numba's: an operator's kernels, graphs and plain functions."""

from __future__ import annotations

import functools
import math
import mmap
from collections.abc import Callable
from typing import Any

import numpy as np
from oplab_kernels import cpu

from oplab.autodiff import vjp
from oplab.checker.model.example import Example
from oplab.checker.model.resident import Resident
from oplab.graph import Graph
from oplab.layout import Layout
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import Operator
from oplab.operators.kernel import Hook, Kernel
from oplab.runtime import devices, eager, execution
from oplab.timing.clock import Call
from oplab.timing.contender import Contender
from oplab.types import TensorType, is_float

Outputs = Callable[[Example], tuple[Any, ...]]
"""Allocates those that a kernel writes into."""


def host_copy(value: Any) -> Any:
    """In the same layout. What is no array stays as it is."""
    array = value.on_host() if isinstance(value, Resident) else value
    return Layout.of(array).place(array) if isinstance(array, np.ndarray) else array


def allocated(types: Any) -> tuple[Any, ...]:
    outputs = map_leaves(lambda type_: np.zeros(type_.shape, type_.dtype), types)
    return outputs if isinstance(outputs, tuple) else (outputs,)


def upstream_for(output: Any) -> np.ndarray | None:
    if not is_float(output.dtype):
        return None
    return np.asarray(np.random.default_rng(0).standard_normal(output.shape, np.float32)).astype(output.dtype)


class OnDevice(Contender):
    def __init__(self, device: str) -> None:
        self.device = device

    def copy(self, nbytes: int) -> Call:
        size = max(nbytes // 2, 1)
        # Whole pages apart: some processors copy several times slower if the two are a few bytes out of step.
        source, target = (self.moved(each[:size]) for each in np.ones((2, size + -size % mmap.PAGESIZE), np.uint8))
        if self.device == "cpu":
            return functools.partial(cpu.elementwise.copy, source, target)
        return self.awaited(target.native.copy_to_device, source.native)

    def moved(self, arrays: Any) -> Any:
        def move(value: Any) -> Any:
            return devices.to_device(value, self.device) if isinstance(value, np.ndarray) else value

        return map_leaves(move, arrays)

    def awaited(self, function: Callable[..., Any], *arguments: Any) -> Call:
        if self.device == "cpu":
            return functools.partial(function, *arguments)

        def launch_and_wait() -> Any:
            with devices.using(self.device):
                result = function(*arguments)
            devices.synchronize(self.device)
            return result

        return launch_and_wait

    def pullback(self, function: Callable[..., Any], example: Example) -> Call | None:
        """As users call it, through `vjp`."""
        flat = leaves(inputs := self.moved(map_leaves(host_copy, example.inputs)))
        if not (wanted := [at for at, each in enumerate(flat) if hasattr(each, "dtype") and is_float(each.dtype)]):
            return None

        def of_floats(*floats: Any) -> Any:
            given = dict(zip(wanted, floats, strict=True))
            return function(*with_leaves(inputs, [given.get(at, each) for at, each in enumerate(flat)]))

        output, pullback = vjp(of_floats, *(flat[at] for at in wanted))
        upstream = self.moved(map_leaves(upstream_for, output))
        return self.awaited(pullback, upstream) if leaves(upstream) else None


class Function(OnDevice):
    """With `is_native` it takes Numba's device arrays, and else NumPy's."""

    def __init__(
        self,
        hook: Hook,
        device: str = "cpu",
        *,
        is_native: bool = False,
        outputs: Outputs | None = None,
        backward: Hook | None = None,
    ) -> None:
        super().__init__(device)
        self.hook, self.is_native, self.outputs, self.rule = hook, is_native, outputs, backward

    def _arguments(self, example: Example) -> tuple[Any, ...]:
        arguments = map_leaves(host_copy, example.inputs) + (self.outputs(example) if self.outputs else ())
        if self.is_native:
            arguments = map_leaves(lambda each: getattr(each, "native", each), self.moved(arguments))
        return arguments

    def forward(self, example: Example) -> Call:
        return self.awaited(self.hook.bound(example.attrs), *self._arguments(example))

    def backward(self, example: Example, with_forward: bool) -> Call | None:
        if self.rule is None:
            return None
        arguments, count = self._arguments(example), len(example.inputs)
        output = (forward := self.awaited(self.hook.bound(example.attrs), *arguments))()
        if self.outputs:
            output = map_leaves(lambda each: each.copy_to_host() if self.is_native else each, arguments[count:])
            output = output[0] if len(output) == 1 else output
        inputs = map_leaves(host_copy, example.inputs)
        rule = self.awaited(self.rule.bound(example.attrs), map_leaves(upstream_for, output), output, inputs)
        return (lambda: (forward(), rule())) if with_forward else rule


class OperatorKernel(Function):
    def __init__(self, operator: Operator, kernel: Kernel, device: str) -> None:
        def outputs(example: Example) -> tuple[Any, ...]:
            types = operator.prepare(example.inputs, example.attrs)
            made = map_leaves(lambda type_: eager.allocate(operator, type_, device), types)
            return made if isinstance(made, tuple) else (made,)

        super().__init__(kernel.hook, device, is_native=device != "cpu", outputs=outputs if kernel.writes else None)
        self.operator = operator

    def backward(self, example: Example, with_forward: bool) -> Call | None:
        if not self.operator.gradient_rule:
            return None
        pullback = self.pullback(functools.partial(self.operator, **example.attrs), example)
        return _after(self.forward(example), pullback) if with_forward else pullback


class Whole(OnDevice):
    """A graph or an operator, called as users call it."""

    def __init__(self, target: Graph | Operator, device: str) -> None:
        super().__init__(device)
        self.target = target

    def _function(self, example: Example) -> Callable[..., Any]:
        if isinstance(self.target, Operator):
            known = {name: each for name, each in example.attrs.items() if name in self.target.attributes}
            return functools.partial(self.target, **known)
        return self.target.retyped([TensorType.of(each) for each in example.arrays])

    def forward(self, example: Example) -> Call:
        function = self._function(example)
        if isinstance(function, Graph) and {self.device, *(node.device or "cpu" for node in function.nodes)} == {"cpu"}:
            # As the executor will have it after many runs, and not changing among the samples.
            fused, _ = execution.fuse.call(function, [TensorType.of(x) for x in example.arrays], math.inf)
            function = function if fused is None else fused
        return self.awaited(function, *self.moved(map_leaves(host_copy, example.inputs)))

    def backward(self, example: Example, with_forward: bool) -> Call | None:
        pullback = self.pullback(self._function(example), example)
        return _after(self.forward(example), pullback) if with_forward else pullback


def _after(first: Call, second: Call | None) -> Call | None:
    return second and (lambda: (first(), second()))
