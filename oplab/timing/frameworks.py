"""A framework's function as a contender. It is called bare: a check's guards and copies would be timed too."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from oplab.checker.backends.adapter import Adapter
from oplab.checker.model.example import Example
from oplab.checker.model.resident import Resident
from oplab.nesting import map_leaves, without_records
from oplab.operators.kernel import Hook
from oplab.timing.arrays import OnDevice, Outputs, host_copy, upstream_for
from oplab.timing.clock import Call
from oplab.timing.contender import Contender


class Framework(Contender):
    """As it stands, this serves CuPy, which has no backward of its own."""

    def __init__(self, hook: Hook, outputs: Outputs | None = None, backward: Hook | None = None) -> None:
        assert isinstance(hook.function, Adapter)
        self.adapter, self.backend, self.attributes = hook.function, hook.function.backend, hook.attributes
        self.outputs, self.rule = outputs, backward
        self.device = str(self.backend.device)

    # What differs between frameworks

    def wait(self, results: Any) -> None:
        self.backend.xp.cuda.Device(int(self.device.partition(":")[2] or 0)).synchronize()

    def function(self, extra: Sequence[Any]) -> Callable[..., Any]:
        """The user's, with `extra` for a module's parameters."""
        return self.adapter.function

    def copier(self, source: Any, target: Any) -> Call:
        return functools.partial(self.backend.xp.copyto, target, source)

    def own_backward(self, example: Example, with_forward: bool) -> Call | None:
        return None

    # Calls

    def native(self, value: Any) -> Any:
        if not isinstance(value, np.ndarray | Resident):
            return value
        array = host_copy(value)
        return self.backend.native(array if "broadcast" in self.backend.layouts else np.array(array, order="C"))

    def arguments(self, example: Example) -> tuple[Any, ...]:
        return map_leaves(self.native, example.inputs + (self.outputs(example) if self.outputs else ()))

    def attrs(self, example: Example) -> dict[str, Any]:
        return {name: example.attrs[name] for name in self.attributes}

    def bound(self, arguments: tuple[Any, ...], example: Example) -> Call:
        own, keywords = without_records(self.adapter._own(arguments)), self.adapter.keywords
        positional = [each for at, each in enumerate(own) if at not in keywords.values()]
        attrs = self.attrs(example) | {name: own[at] for name, at in keywords.items()}
        return functools.partial(self.function(arguments[len(own) :]), *positional, **attrs)

    def awaited(self, call: Call) -> Call:
        def call_and_wait() -> Any:
            self.wait(results := call())
            return results

        return call_and_wait

    def upstream(self, output: Any) -> Any:
        return self.native(upstream_for(np.broadcast_to(np.zeros((), self.backend.dtype_of(output)), output.shape)))

    def forward(self, example: Example) -> Call:
        return self.awaited(self.bound(self.arguments(example), example))

    def backward(self, example: Example, with_forward: bool) -> Call | None:
        if self.rule is None:
            return None if self.outputs else self.own_backward(example, with_forward)
        arguments, count = self.arguments(example), len(example.inputs)
        output = (forward := self.bound(arguments, example))()
        if self.outputs:
            output = arguments[count] if len(arguments) == count + 1 else arguments[count:]
        given = map_leaves(self.upstream, output), output, arguments[:count]
        rule = functools.partial(self.rule.bound(example.attrs), *given)
        return self.awaited((lambda: (forward(), rule())) if with_forward else rule)

    def copy(self, nbytes: int) -> Call:
        if self.device == "cpu":  # One yardstick for all who share the host's memory.
            return OnDevice("cpu").copy(nbytes)
        return self.awaited(self.copier(*(self.native(np.ones(max(nbytes // 8, 1), np.float32)) for _ in range(2))))
