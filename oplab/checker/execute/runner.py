"""Calls the kernel and the backward, and turns every misbehaviour short of a wrong value into a `Fault`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from oplab.checker.backends import numba_builds, poison
from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.errors import is_sticky
from oplab.checker.backends.numpy.backend import NUMPY
from oplab.checker.backends.poison import Guarded
from oplab.checker.backends.results import Mutated, Returned
from oplab.checker.execute.gradients import dense_gradients
from oplab.checker.execute.watch import Stage, Watch
from oplab.checker.model.case import Case
from oplab.checker.model.example import array_names, arrays_in, with_arrays
from oplab.checker.model.failure import Detached, Fault, NotTried, format_index, format_number, output_labels, unravel
from oplab.errors import DefinitionError, InputError
from oplab.layout import Layout
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators.kernel import Hook
from oplab.types import TensorType, unmasked

Inputs = tuple[Any, ...]
Attrs = Mapping[str, Any]
_PYTHON_INDEX_LIMIT = 20_000
INTERPRETED = "bounds checks in Triton's interpreter"


@dataclass
class _Build:
    """A user's function, and its bounds-checked twin where it has one."""

    hook: Hook
    checked: Hook | None = None
    calls: int = 0

    def refresh(self) -> None:
        """Looks again, ever less often, while there is none: a launcher may import its kernels on first use."""
        self.calls += 1
        if self.checked is None and self.calls.bit_count() == 1:
            function = numba_builds.bounds_checked(self.hook.function)
            self.checked = None if function is None else replace(self.hook, function=function)


class Runner:
    """`forward` and `backward` are guarded. The `bare_` calls are for probing around an example that they passed."""

    def __init__(self, case: Case, watch: Watch) -> None:
        self.case, self.watch = case, watch
        self._forward = _Build(case.kernel.hook)
        self._backward = _Build(case.backward) if case.backward else None
        function = case.kernel.hook.function
        self.adapter = function if isinstance(function, Adapter) else None
        self.backend = self.adapter.backend if self.adapter else NUMPY
        self.returned = Returned(self.backend)
        names = {at: case.argument_names[at] for at in case.mutates}
        self.mutated = self.adapter.mutated if self.adapter else Mutated(names) if names else None
        if self.adapter:  # It sees its own arrays, which are on the device.
            self.adapter.returned = self.returned
        self._kept: list[Guarded] = []
        self._unchecked = self._has_written = False

    def memory_guards(self) -> list[str]:
        """What watched the kernel's memory, for the report."""
        checked = any(build and build.checked for build in (self._forward, self._backward))
        partly = " where Numba could compile one" if self._unchecked else ""
        is_interpreted = bool(self.backend.launches and self.backend.launches.is_interpreted)
        return [
            "poisoned margins",
            *[f"a serial bounds-checked build{partly}"] * checked,
            *[INTERPRETED] * is_interpreted,
        ]

    def bare_forward(self, inputs: Inputs, attrs: Attrs, types: Any) -> Any:
        outputs = (
            map_leaves(lambda type_: np.empty(type_.shape, type_.dtype), types) if self.case.kernel.writes else None
        )
        returned = self.watch.call(Stage.PROBE, size_of(inputs), self.case.kernel, inputs, outputs, attrs)
        return map_leaves(np.array, self.results(returned, inputs))

    def bare_backward(self, upstream: Any, output: Any, inputs: Inputs, attrs: Attrs) -> list[np.ndarray | None]:
        assert self.case.backward
        returned = self.watch.call(Stage.PROBE, size_of(inputs), self.case.backward, (upstream, output, inputs), attrs)
        return dense_gradients(self.case.name, returned, inputs)

    def call(self, stage: Stage, size: int, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            return self.watch.call(stage, size, function, *arguments)
        except (NotTried, Fault, Detached):
            raise
        except SystemExit as error:
            raise Fault.raised(error, "crash", f"called exit({error.code!r}), which ends the process") from None
        except Exception as error:
            if refusal := NUMPY.refusal(error):
                raise refusal from error
            raise Fault.raised(error, "crash" if is_sticky(error) else "raised") from error

    def forward(
        self,
        stage: Stage,
        inputs: Inputs,
        attrs: Attrs,
        types: Any,
        models: Sequence[np.ndarray],
        first: bool,
    ) -> Any:
        """`types` are the declared outputs, `models` resemble the result, and a `first` call is bounds-checked.

        Any other call gets its inputs where the last variant had its own, which shows a cache keyed by address.
        """

        def attempt(hook: Hook, mark: int = poison.IN_OUTPUTS) -> Any:
            arrays, kept = arrays_in(inputs), [] if first else self._kept
            fits = len(kept) == len(arrays) and all(map(Guarded.refill, kept, arrays))
            guards = kept if fits else [Guarded.copy_of(array) for array in arrays]
            self._kept = self._kept if first else []
            result = self._guarded_forward(stage, hook, inputs, attrs, types, models, mark, guards)
            self._kept = guards if stage is Stage.VARIANT else self._kept
            return result

        if first:
            self._check_bounds(self._forward, attempt, size_of(inputs))
        result = attempt(self._forward.hook)
        if self.case.kernel.writes and any(poison.is_poison(out, poison.IN_OUTPUTS).any() for out in leaves(result)):
            _require_written(result, attempt(self._forward.hook, poison.IN_OUTPUTS_AGAIN))
        return result

    def backward(
        self, upstream: Any, output: Any, inputs: Inputs, attrs: Attrs, first: bool
    ) -> list[np.ndarray | None]:
        """A gradient, or `None`, for each array among the inputs."""
        assert self._backward
        names = [
            *(["the upstream gradient"] * len(arrays_in(upstream))),
            *(["the saved output"] * len(arrays_in(output))),
            *array_names(inputs, self.case.argument_names),
        ]

        def attempt(hook: Hook) -> list[np.ndarray | None]:
            arguments = (upstream, output, inputs)
            guards = [Guarded.copy_of(array) for array in arrays_in(arguments)]
            poison.poison_free_memory(arrays_in(inputs))
            returned = self.call(
                Stage.BACKWARD, size_of(inputs), hook, with_arrays(arguments, [guard.array for guard in guards]), attrs
            )
            gradients = dense_gradients(self.case.name, returned, inputs)
            _require_untouched(guards, arrays_in(arguments), names, [False] * len(names))
            return gradients

        if first:
            self._check_bounds(self._backward, attempt, size_of(inputs))
        return attempt(self._backward.hook)

    def _check_bounds(self, build: _Build, attempt: Callable[[Hook], Any], size: int) -> None:
        build.refresh()
        if build.checked is None:
            return
        try:
            attempt(build.checked)
        except NotTried:
            self._unchecked = True
        except Fault as fault:
            if isinstance(fault.__cause__, IndexError):
                raise _out_of_bounds(fault.__cause__, build.hook, attempt, size) from None
            if fault.kind == "bounds":
                raise

    def _guarded_forward(
        self,
        stage: Stage,
        hook: Hook,
        inputs: Inputs,
        attrs: Attrs,
        types: Any,
        models: Sequence[np.ndarray],
        mark: int,
        guards: list[Guarded],
    ) -> Any:
        originals = arrays_in(inputs)
        call = partial(self.call, stage, sum(array.size for array in originals))
        placed = with_arrays(inputs, [guard.array for guard in guards])
        out_types: list[TensorType] = leaves(types) if self.case.kernel.writes else []
        outputs = [Guarded(t.shape, t.dtype, Layout.contiguous(t.shape), mark) for t in out_types]  # type: ignore[arg-type]
        poison.poison_free_memory([] if outputs else models)
        if outputs:
            returned = with_leaves(types, [output.array for output in outputs])
            answer = call(hook, placed + (returned if isinstance(returned, tuple) else (returned,)), attrs)
            self._require_an_output_parameter(answer, outputs, mark)
            returned = self.with_mutated(returned, placed)
        else:
            empty = with_leaves(types, []) if self.case.kernel.writes else None
            returned = self.results(call(replace(self.case.kernel, hook=hook), placed, empty, attrs), placed)
        result = map_leaves(_copy, returned)

        if not outputs and not self.adapter:
            self.returned.add(returned, placed)
        writable = [p in self.case.mutates for p, argument in enumerate(inputs) for _ in arrays_in(argument)]
        _require_untouched(guards, originals, array_names(inputs, self.case.argument_names), writable)
        for output, label in zip(outputs, output_labels(len(outputs)), strict=False):
            if output.was_overrun():
                raise Fault("bounds", f"wrote outside {label}")
        return result

    def _require_an_output_parameter(self, answer: Any, outputs: Sequence[Guarded], mark: int) -> None:
        """A parameter beyond the inputs is taken for an output, wrongly if the kernel answers and never writes."""
        if self._has_written or not any(output.array.size for output in outputs):
            return
        self._has_written = not all(poison.is_poison(output.array, mark).all() for output in outputs)
        others = [each for each in leaves(answer) if isinstance(each, np.ndarray | np.generic)]
        if not self._has_written and others and not any(each is out.array for each in others for out in outputs):
            raise DefinitionError(
                f"{self.case.name} does not agree with its inputs ({', '.join(self.case.argument_names)}): its "
                "next parameter was taken for an output, but it returned a result instead of writing there; "
                "remove that parameter, give it a default, or name it as the attribute is named"
            )

    def results(self, returned: Any, inputs: Inputs) -> Any:
        if returned is None and not self.case.mutates:
            raise DefinitionError(
                f"{self.case.name} returned None; if it writes into an output, declare that with out='n d', "
                "and if it works in place, name the argument with mutates=0"
            )
        return returned if self.adapter and not self.case.kernel.writes else self.with_mutated(returned, inputs)

    def with_mutated(self, returned: Any, inputs: Inputs) -> Any:
        if self.mutated is None:
            return returned
        results = self.mutated.results(
            leaves(returned), inputs, self.backend if self.backend.stays_on_device else NUMPY
        )
        return (
            returned if len(results) == len(leaves(returned)) else results[0] if len(results) == 1 else tuple(results)
        )


def _copy(value: Any) -> Any:
    """Python's own numbers stay as they are: they have no dtype to be wrong."""
    if type(value) in (bool, int, float):
        return value
    try:
        return np.array(unmasked(value), order="C")
    except InputError as error:
        raise DefinitionError(f"the kernel's result cannot be compared: {error}") from None


def size_of(inputs: Inputs) -> int:
    return sum(array.size for array in arrays_in(inputs))


def _out_of_bounds(error: IndexError, hook: Hook, attempt: Callable[[Hook], Any], size: int) -> Fault:
    """Numba does not say which index it was, but the same code as plain Python does."""
    if size <= _PYTHON_INDEX_LIMIT:
        try:
            attempt(replace(hook, function=numba_builds.interpreted(hook.function)))
        except Fault as fault:
            error = fault.__cause__ if isinstance(fault.__cause__, IndexError) else error
    return Fault.raised(error, "bounds", str(error))


def _require_untouched(
    guards: Sequence[Guarded], originals: Sequence[np.ndarray], names: Sequence[str], writable: Sequence[bool]
) -> None:
    for guard, original, name, allowed in zip(guards, originals, names, writable, strict=True):
        if not allowed and (changed := np.asarray(poison.bits_of(guard.array) != poison.bits_of(original))).any():
            index = unravel(changed.argmax(), changed.shape)
            where = f" at {format_index(index)}" if index else ""
            message = (
                f"wrote to {name}{where}: {format_number(original[index])} became {format_number(guard.array[index])}"
            )
            details = {"label": name, "got": guard.array.copy(), "expected": original, "wrong": changed, "index": index}
            raise Fault("wrote-input", message, **details)
        if guard.was_overrun():
            raise Fault("bounds", f"wrote outside {name}")


def _require_written(first: Any, second: Any) -> None:
    """A cell may hold one poison by right, but not each of two in turn."""
    for one, other, label in zip(leaves(first), leaves(second), output_labels(len(leaves(first))), strict=True):
        unwritten = poison.is_poison(one, poison.IN_OUTPUTS) & poison.is_poison(other, poison.IN_OUTPUTS_AGAIN)
        if unwritten.any():
            index = unravel(np.argmax(unwritten), one.shape)
            message = f"{label}{format_index(index)} was never written, or was read before it was"
            raise Fault("unwritten", message, label=label, got=one, wrong=np.asarray(unwritten), index=index)
