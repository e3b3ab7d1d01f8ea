"""Calls the kernel and the backward, and turns every misbehaviour short of a wrong value into a `Fault`."""

from __future__ import annotations

import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from oplab.checker.example import array_names, arrays_in, with_arrays
from oplab.checker.failure import Fault, NotTried, format_index, format_number, unravel
from oplab.checker.run import numba_builds, poison
from oplab.checker.run.poison import Fenced
from oplab.checker.subject import Subject
from oplab.errors import DefinitionError
from oplab.layout import Layout
from oplab.nesting import leaves, map_leaves, with_leaves
from oplab.operators import SparseGradient
from oplab.operators.kernel import Hook
from oplab.types import TensorType

Inputs = tuple[Any, ...]
Attrs = Mapping[str, Any]
_OWN_FILES = tuple(str(Path(__file__).parents[2] / package) for package in ("adapters", "checker", "operators"))
_PYTHON_INDEX_LIMIT = 20_000


def output_labels(count: int) -> list[str]:
    return ["output"] if count == 1 else [f"output[{position}]" for position in range(count)]


def raised(error: Exception, kind: str = "raised") -> Fault:
    """A fault that keeps the exception, with the checker's own frames left out of its text."""
    summary = traceback.TracebackException.from_exception(error)
    summary.stack[:] = [frame for frame in summary.stack if not frame.filename.startswith(_OWN_FILES)]
    first_line = str(error).strip().partition("\n")[0]
    return Fault(kind, f"raised {type(error).__name__}: {first_line}", traceback="".join(summary.format()), error=error)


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

    def __init__(self, subject: Subject) -> None:
        self.subject = subject
        self._forward = _Build(subject.kernel.hook)
        self._backward = _Build(subject.backward) if subject.backward else None
        self._returned: list[tuple[np.ndarray, np.ndarray]] = []
        self._unchecked = self._has_written = False

    def memory_guards(self) -> list[str]:
        """What watched the kernel's memory, for the report."""
        checked = any(build and build.checked for build in (self._forward, self._backward))
        partly = " where Numba could compile one" if self._unchecked else ""
        return ["poisoned margins", *[f"a serial bounds-checked build{partly}"] * checked]

    def close(self) -> None:
        self._returned = []

    def bare_forward(self, inputs: Inputs, attrs: Attrs, types: Any) -> Any:
        outputs = (
            map_leaves(lambda type_: np.empty(type_.shape, type_.dtype), types) if self.subject.kernel.writes else None
        )
        return map_leaves(np.array, self._result(self.subject.kernel(inputs, outputs, attrs), inputs))

    def bare_backward(self, upstream: Any, output: Any, inputs: Inputs, attrs: Attrs) -> list[np.ndarray | None]:
        assert self.subject.backward
        return self.gradients(self.subject.backward((upstream, output, inputs), attrs), inputs)

    def forward(self, inputs: Inputs, attrs: Attrs, types: Any, models: Sequence[np.ndarray], first: bool) -> Any:
        """`types` are the declared outputs, `models` resemble the result, and a `first` call is bounds-checked."""

        def attempt(hook: Hook, mark: int = poison.IN_OUTPUTS) -> Any:
            return self._fenced_forward(hook, inputs, attrs, types, models, mark)

        if first:
            self._check_bounds(self._forward, attempt, sum(array.size for array in arrays_in(inputs)))
        result = attempt(self._forward.hook)
        if self.subject.kernel.writes and any(poison.is_poison(out, poison.IN_OUTPUTS).any() for out in leaves(result)):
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
            *array_names(inputs, self.subject.argument_names),
        ]

        def attempt(hook: Hook) -> list[np.ndarray | None]:
            arguments = (upstream, output, inputs)
            fences = [Fenced.copy_of(array) for array in arrays_in(arguments)]
            poison.poison_free_memory(arrays_in(inputs))
            returned = _call(hook, with_arrays(arguments, [fence.array for fence in fences]), attrs)
            gradients = self.gradients(returned, inputs)
            _require_untouched(fences, arrays_in(arguments), names, [False] * len(names))
            return gradients

        if first:
            self._check_bounds(self._backward, attempt, sum(array.size for array in arrays_in(inputs)))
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
            error = fault.details.get("error")
            if isinstance(error, IndexError):
                raise _out_of_bounds(error, build.hook, attempt, size) from None
            if fault.kind == "bounds":
                raise

    def _fenced_forward(
        self, hook: Hook, inputs: Inputs, attrs: Attrs, types: Any, models: Sequence[np.ndarray], mark: int
    ) -> Any:
        originals = arrays_in(inputs)
        fences = [Fenced.copy_of(array) for array in originals]
        placed = with_arrays(inputs, [fence.array for fence in fences])
        out_types: list[TensorType] = leaves(types) if self.subject.kernel.writes else []
        outputs = [Fenced(t.shape, t.dtype, Layout.contiguous(t.shape), mark) for t in out_types]  # type: ignore[arg-type]
        poison.poison_free_memory([] if outputs else models)
        if outputs:
            returned = with_leaves(types, [output.array for output in outputs])
            answer = _call(hook, placed + (returned if isinstance(returned, tuple) else (returned,)), attrs)
            self._require_an_output_parameter(answer, outputs, mark)
        else:
            empty = with_leaves(types, []) if self.subject.kernel.writes else None
            returned = self._result(_call(replace(self.subject.kernel, hook=hook), placed, empty, attrs), placed)
        result = map_leaves(_copy, returned)

        if not outputs:
            self._require_own_memory(returned, result, fences)
        writable = [p in self.subject.mutates for p, argument in enumerate(inputs) for _ in arrays_in(argument)]
        _require_untouched(fences, originals, array_names(inputs, self.subject.argument_names), writable)
        for output, label in zip(outputs, output_labels(len(outputs)), strict=False):
            if output.was_overrun():
                raise Fault("bounds", f"wrote outside {label}")
        return result

    def _require_an_output_parameter(self, answer: Any, outputs: Sequence[Fenced], mark: int) -> None:
        """A parameter beyond the inputs is taken for an output, wrongly if the kernel answers and never writes."""
        if self._has_written or not any(output.array.size for output in outputs):
            return
        self._has_written = not all(poison.is_poison(output.array, mark).all() for output in outputs)
        others = [each for each in leaves(answer) if isinstance(each, np.ndarray | np.generic)]
        if not self._has_written and others and not any(each is out.array for each in others for out in outputs):
            raise DefinitionError(
                f"{self.subject.name} does not agree with its inputs ({', '.join(self.subject.argument_names)}): its "
                "next parameter was taken for an output, but it returned a result instead of writing there; "
                "remove that parameter, give it a default, or name it as the attribute is named"
            )

    def _result(self, returned: Any, inputs: Inputs) -> Any:
        if returned is not None:
            return returned
        if not self.subject.mutates:
            raise DefinitionError(
                f"{self.subject.name} returned None; if it writes into an output, declare that with out='n d', "
                "and if it works in place, name the argument with mutates=0"
            )
        mutated = tuple(inputs[position] for position in sorted(self.subject.mutates))
        return mutated[0] if len(mutated) == 1 else mutated

    def _require_own_memory(self, returned: Any, result: Any, fences: Sequence[Fenced]) -> None:
        earlier, self._returned = self._returned, []
        for raw, kept in earlier:
            if not np.array_equal(poison.bits_of(raw), poison.bits_of(kept)):
                raise Fault("reused", "overwrote the result of the call before: it returns the same memory each time")
        self._returned = [
            (raw, kept)
            for raw, kept in zip(leaves(returned), leaves(result), strict=True)
            if isinstance(raw, np.ndarray) and raw.size < 1 << 16
            if not any(np.may_share_memory(raw, fence.buffer) for fence in fences)
        ]

    def gradients(self, returned: Any, inputs: Inputs) -> list[np.ndarray | None]:
        """What a backward returned, as one dense array or `None` for each array among the inputs."""
        if len(inputs) == 1 and not (
            isinstance(returned, tuple) or (isinstance(returned, list) and not isinstance(inputs[0], list))
        ):
            returned = (returned,)
        with_arrays_only = [
            argument for argument in inputs if argument is None or arrays_in(argument) or isinstance(argument, list)
        ]
        if isinstance(returned, tuple | list) and len(returned) == len(with_arrays_only):
            inputs = tuple(with_arrays_only)
        if not isinstance(returned, tuple | list) or len(returned) != len(inputs):
            found = (
                f"{len(returned)} values" if isinstance(returned, tuple | list) else f"one {type(returned).__name__}"
            )
            raise DefinitionError(
                f"the backward of {self.subject.name} returned {found} for {len(inputs)} inputs; "
                "return a tuple with one gradient, or None, for each input"
            )
        gradients: list[np.ndarray | None] = []
        for argument, gradient in zip(inputs, returned, strict=True):
            arrays = arrays_in(argument)
            each = gradient if isinstance(gradient, list | tuple) else [gradient] * len(arrays)
            if len(each) != len(arrays):
                raise Fault("shape", f"returned {len(each)} gradients for a list of {len(arrays)} arrays")
            gradients += map(_dense, each, arrays)
        return gradients


def _copy(value: Any) -> Any:
    """Python's own numbers stay as they are: they have no dtype to be wrong."""
    return value if type(value) in (bool, int, float) else np.array(value, order="C")


def _dense(gradient: Any, model: np.ndarray) -> np.ndarray | None:
    if isinstance(gradient, SparseGradient):
        dense = np.zeros(model.shape, np.float64)
        np.add.at(dense, gradient.indices, np.asarray(gradient.values, np.float64))
        return dense.astype(gradient.values.dtype)
    return None if gradient is None else np.array(gradient, model.dtype if type(gradient) is float else None, order="C")


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (NotTried, Fault):
        raise
    except Exception as error:
        if numba_builds.is_refusal(error):
            raise NotTried(str(error)) from error
        raise raised(error) from None


def _out_of_bounds(error: IndexError, hook: Hook, attempt: Callable[[Hook], Any], size: int) -> Fault:
    """Numba does not say which index it was, but the same code as plain Python does."""
    if size <= _PYTHON_INDEX_LIMIT:
        try:
            attempt(replace(hook, function=numba_builds.interpreted(hook.function)))
        except Fault as fault:
            if isinstance(fault.details.get("error"), IndexError):
                error = fault.details["error"]
    return Fault("bounds", str(error), **raised(error).details)


def _require_untouched(
    fences: Sequence[Fenced], originals: Sequence[np.ndarray], names: Sequence[str], writable: Sequence[bool]
) -> None:
    for fence, original, name, allowed in zip(fences, originals, names, writable, strict=True):
        if not allowed and (changed := np.asarray(poison.bits_of(fence.array) != poison.bits_of(original))).any():
            index = unravel(changed.argmax(), changed.shape)
            where = f" at {format_index(index)}" if index else ""
            message = (
                f"wrote to {name}{where}: {format_number(original[index])} became {format_number(fence.array[index])}"
            )
            details = {"label": name, "got": fence.array.copy(), "expected": original, "wrong": changed, "index": index}
            raise Fault("wrote-input", message, **details)
        if fence.was_overrun():
            raise Fault("bounds", f"wrote outside {name}")


def _require_written(first: Any, second: Any) -> None:
    """A cell may hold one poison by right, but not each of two in turn."""
    for one, other, label in zip(leaves(first), leaves(second), output_labels(len(leaves(first))), strict=True):
        unwritten = poison.is_poison(one, poison.IN_OUTPUTS) & poison.is_poison(other, poison.IN_OUTPUTS_AGAIN)
        if unwritten.any():
            index = unravel(np.argmax(unwritten), one.shape)
            message = f"{label}{format_index(index)} was never written, or was read before it was"
            raise Fault("unwritten", message, label=label, got=one, wrong=np.asarray(unwritten), index=index)
