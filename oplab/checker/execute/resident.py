"""Guarded calls on large arrays, which stay on the kernel's device throughout."""

from __future__ import annotations

from typing import Any

from oplab.checker.backends import poison
from oplab.checker.backends.poison import Guarded
from oplab.checker.backends.protocol import Backend
from oplab.checker.execute.gradients import dense_gradients
from oplab.checker.execute.runner import Runner
from oplab.checker.execute.watch import Stage
from oplab.checker.model.example import Example, arrays_in, with_arrays
from oplab.checker.model.failure import Fault, output_labels
from oplab.checker.model.resident import Resident, model_of
from oplab.layout import Layout, pieces
from oplab.nesting import leaves, with_leaves


def moved(array: Any, source: Backend, to: Backend) -> Any:
    """One backend's array as another's."""
    return array if (source.name, str(source.device)) == (to.name, str(to.device)) else to.native(source.fetch(array))


class ResidentRunner:
    """Every call gets its inputs in the same memory."""

    def __init__(self, runner: Runner, example: Example, types: Any) -> None:
        self.runner, self.case, self.example, self.types = runner, runner.case, example, types
        self.backend = backend = runner.backend
        self.values = [
            moved(each.values, each.backend, backend) if isinstance(each, Resident) else backend.native(each)
            for each in example.arrays
        ]
        self._guards = [
            Guarded(each.shape, each.dtype, Layout.of(model_of(each)), poison.AROUND_INPUTS, backend)
            for each in (example.arrays if backend.is_mutable else ())
        ]
        self._is_written = [at in self.case.mutates for at, x in enumerate(example.inputs) for _ in arrays_in(x)]
        self._is_filled = False

    def _inputs(self, is_variant: bool = False) -> tuple[Any, ...]:
        scaled = [at for at in self.example.float_positions if is_variant and self.example.arrays[at].itemsize > 1]
        if not self.backend.is_mutable:  # Copies, as a function may donate its arguments.
            arrays = [x * 0.75 if at in scaled else x.copy() for at, x in enumerate(self.values)]
            return with_arrays(self.example.inputs, arrays)
        for at, (guard, values) in enumerate(zip(self._guards, self.values, strict=True)):
            if self._is_written[at] or not self._is_filled:
                guard.array[guard.distinct] = values[guard.distinct]
            if at in scaled:
                guard.array[guard.distinct] *= 0.75
        self._is_filled = not is_variant
        return with_arrays(self.example.inputs, [guard.array for guard in self._guards])

    def forward(self, stage: Stage = Stage.FORWARD, is_watched: bool = True) -> Any:
        runner, backend, kernel = self.runner, self.backend, self.case.kernel
        inputs = self._inputs(is_variant=stage is Stage.VARIANT)
        outputs = [
            Guarded(each.shape, each.dtype, Layout.contiguous(each.shape), poison.IN_OUTPUTS, backend)
            for each in (leaves(self.types) if kernel.writes else ())
        ]
        written = with_leaves(self.types, [each.array for each in outputs]) if kernel.writes else None
        if runner.adapter:
            runner.adapter.returned = None
        try:
            with backend.on_device():
                returned = runner.call(stage, self.example.size, kernel, inputs, written, self.example.attrs)
                result = runner.results(returned, inputs)
        finally:
            if runner.adapter:
                runner.adapter.returned = runner.returned
        if is_watched and not outputs:
            runner.returned.add(result, inputs)
        if is_watched and stage is Stage.FORWARD:
            self._require_untouched()
        for output, label in zip(outputs, output_labels(len(outputs)), strict=False):
            if output.was_overrun():
                raise Fault("bounds", f"wrote outside {label}")
        return result

    def backward(self, upstream: Any, output: Any) -> list[Any]:
        """A gradient, or `None`, for each array among the inputs."""
        assert self.case.backward
        before = list(map(self.backend.digest, leaves(upstream)))
        arguments = upstream, output, self._inputs()
        with self.backend.on_device():
            returned = self.runner.call(
                Stage.BACKWARD, self.example.size, self.case.backward, arguments, self.example.attrs
            )
        if list(map(self.backend.digest, leaves(upstream))) != before:
            raise Fault("wrote-input", "wrote to the upstream gradient")
        self._require_untouched()
        return dense_gradients(self.case.name, returned, self.example.inputs, copies=False)

    def _require_untouched(self) -> None:
        bits = self.backend.bits
        for at, guard in enumerate(self._guards):
            name, values = self.example.names[at], self.values[at]
            parts = () if self._is_written[at] else pieces(tuple(values.shape), self.backend.chunk)
            if any(bool((bits(guard.array[part]) != bits(values[part])).any()) for part in parts):
                raise Fault("wrote-input", f"wrote to {name}")
            if guard.was_overrun():
                raise Fault("bounds", f"wrote outside {name}")
