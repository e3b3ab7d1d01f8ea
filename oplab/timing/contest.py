"""`benchmark`: who takes part, and for how long."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from oplab.checker.model.example import Example
from oplab.errors import DefinitionError, DeviceError
from oplab.nesting import map_leaves
from oplab.operators import Operator
from oplab.runtime import devices, eager
from oplab.timing import sweep
from oplab.timing.clock import Call, race
from oplab.timing.results import Benchmark, Row, copy_for, format_bytes
from oplab.types import TensorType

_LONGEST_CALL = 0.5


def benchmark(
    operator: Operator,
    inputs: Sequence[Any] | None = None,
    *,
    sizes: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    dtype: Any = None,
    device: str | None = None,
    seconds: float = 0.1,
) -> Benchmark:
    """Times each kernel beside the definition, and beside a plain copy that reads and writes as many bytes.

    A kernel's time is its own: the inputs are on its device and validated, and the outputs allocated, beforehand.
    Results are not compared; that is what `check` does.

    Args:
        operator: One of `oplab.ops`, or your own.
        inputs: Descriptions in place of the operator's own, or the arrays of one call. Without them, optional inputs
            are left out.
        sizes: Limits on named sizes, as for `check`. The sizes double in turn, from 2 KiB of data to 64 MiB. Give a
            list to time just those sizes, with 64 for any that is not named.
        attrs: Attributes in place of their defaults.
        dtype: Of the float inputs.
        device: Which kernel to time. By default, all that can run here. The simulator is never timed.
        seconds: About how long to spend on each figure.

    >>> import oplab
    >>> result = oplab.benchmark(oplab.ops.softmax, [oplab.floats("n d")], sizes={"n": [4, 32]}, seconds=0.001)
    >>> [row.inputs for row in result.rows], result.contenders
    (['float32[4, 64]', 'float32[32, 64]'], ['cpu', 'definition', 'copy'])
    """
    if not isinstance(operator, Operator):
        raise DefinitionError(f"benchmark takes an operator, got {type(operator).__name__}; make one with @oplab.op")
    if inputs is not None and not isinstance(inputs, list | tuple):
        raise DefinitionError(
            f"benchmark: inputs must be a list of descriptions or arrays, got {type(inputs).__name__}"
        )
    if not isinstance(seconds, Real) or not 0 < seconds < math.inf:
        raise DefinitionError(f"benchmark: seconds must be a number above 0, got {seconds!r}")
    timed, skipped = _devices(operator, device)
    rows: list[Row] = []
    too_slow: set[str] = set()
    call = ""
    with np.errstate(all="ignore"):
        for example in sweep.calls(operator, inputs, sizes or {}, attrs or {}, dtype):
            nbytes = sweep.bytes_moved(operator, example)
            for name in {*timed, "definition"} - too_slow:
                if _forecast(rows, name, nbytes) > max(_LONGEST_CALL, 5 * seconds):
                    too_slow.add(name)
                    skipped.append(f"{name}: too slow from {format_bytes(nbytes)}; raise seconds= to wait for it")
            if too_slow >= {*timed, "definition"}:
                break
            calls = {each: kernel_call(operator, example, each) for each in timed if each not in too_slow}
            if "definition" not in too_slow:
                calls["definition"] = functools.partial(operator.last_resort.hook.bound(example.attrs), *example.inputs)
            calls |= {copy_for(each): copy_call(nbytes, each) for each in timed or ["cpu"]}
            rows.append(Row(_describe(example), nbytes, race(calls, seconds)))
            call = call or ", ".join(f"{name}={value!r}" for name, value in example.attrs.items())
    return Benchmark(f"{operator.name}({call})" if call else operator.name, rows, skipped)


def _devices(operator: Operator, wanted: str | None) -> tuple[list[str], list[str]]:
    """Those to time, and what to say of the others."""
    if wanted == "cuda-sim":
        raise DeviceError("benchmark: the simulator's speed says nothing of a GPU's; pass device='cpu' or 'cuda'")
    if wanted is not None:
        operator.kernel_for(wanted)
        devices.using(wanted)
    having = [name for name in ("cpu", "cuda") if name in operator.kernels and wanted in (None, name)]
    problems = {name: problem for name in having if (problem := devices.problem_with(name))}
    skipped = [f"{name}: {problem}" for name, problem in problems.items()]
    if not having:
        skipped.append(f"kernels: there is none yet; add one with @{operator.name}.kernel('cpu')")
    return [name for name in having if name not in problems], skipped


def _forecast(rows: list[Row], name: str, nbytes: int) -> float:
    """The seconds for a call of this size, if the time keeps growing as it has, and at least in step with the size."""
    if not rows:
        return 0.0
    before, last = rows[max(len(rows) - 2, 0)], rows[-1]
    seconds, power = last.timings[name].best, 1.0
    if 0 < before.nbytes <= last.nbytes / 2:
        power = max(power, math.log(seconds / before.timings[name].best, last.nbytes / before.nbytes))
    return float(seconds * (nbytes / max(last.nbytes, 1)) ** power)


def kernel_call(operator: Operator, example: Example, device: str) -> Call:
    kernel = operator.kernel_for(device)
    arguments = map_leaves(lambda array: devices.to_device(array, device), example.inputs)
    if kernel.writes:
        types = operator.prepare(example.inputs, example.attrs)
        outputs = map_leaves(lambda type_: eager.allocate(operator, type_, device), types)
        arguments += outputs if isinstance(outputs, tuple) else (outputs,)
    return _bound(kernel.hook.bound(example.attrs), arguments, device)


def copy_call(nbytes: int, device: str) -> Call:
    source, target = (devices.to_device(np.ones(max(nbytes // 2, 1), np.uint8), device) for _ in range(2))
    return _bound(np.copyto if device == "cpu" else lambda to, of: to.copy_to_device(of), (target, source), device)


def _bound(function: Callable[..., Any], arguments: tuple[Any, ...], device: str) -> Call:
    if device == "cpu":
        return functools.partial(function, *arguments)
    native = map_leaves(lambda array: array.native, arguments)

    def launch_and_wait() -> None:
        with devices.using(device):
            function(*native)
        devices.synchronize(device)

    return launch_and_wait


def _describe(example: Example) -> str:
    return ", ".join(str(TensorType.of(array)) for array in example.arrays)
