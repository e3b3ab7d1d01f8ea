"""`benchmark`: runs the contenders against each other and a copy, for as long as each is fast enough."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from numbers import Real
from typing import Any

import numpy as np

from oplab.checker.model.example import Example, is_tensor
from oplab.checker.model.report import Counterexample
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.inputs.signature import array_of
from oplab.operators import Operator
from oplab.timing.clock import Call, race
from oplab.timing.contender import Contender, Field
from oplab.timing.fields import field_for
from oplab.timing.results import Benchmark, Row, copy_for, format_bytes
from oplab.types import TensorType, is_float

_LONGEST_CALL = 0.5
_LONGEST_PAUSE = 0.01


def benchmark(
    target: Any,
    inputs: Any = None,
    *,
    reference: Callable[..., Any] | None = None,
    backward: Callable[..., Any] | None = None,
    like: Operator | None = None,
    out: Any = None,
    launch: Any = None,
    mutates: int | str | Sequence[int | str] = (),
    order: int = 1,
    sizes: Mapping[str, Any] | None = None,
    attrs: Mapping[str, Any] | None = None,
    dtype: Any = None,
    device: str | None = None,
    seconds: float = 0.1,
) -> Benchmark:
    """Times `target` beside its reference, and beside a plain copy that reads and writes as many bytes.

    A kernel's time is its own: the inputs are on its device beforehand, and so are the outputs that it writes into.
    Results are not compared; that is what `check` does.

    Args:
        target: A function, a PyTorch module, an operator or a graph.
        inputs: The arrays of one call (NumPy's, PyTorch's, JAX's or CuPy's), or descriptions. By default an
            operator's own, without the optional ones.
        reference: Another contender. It gets the same dtypes, where `check` gives it float64.
        backward, like, out, launch, mutates: As for `check`.
        order: With 0, no backward is timed.
        sizes: Limits on named sizes, as for `check`. The sizes double in turn, from 2 KiB of data to 64 MiB. Give a
            list to time just those sizes, with 64 for any that is not named.
        attrs: Attributes in place of their defaults.
        dtype: Of the float inputs.
        device: Which of an operator's kernels to time, all by default; or where a framework's arrays go.
            The simulator is never timed.
        seconds: About how long to spend on each figure.

    >>> import oplab
    >>> result = oplab.benchmark(oplab.ops.softmax, [oplab.floats("n d")], sizes={"n": [4, 32]}, seconds=0.001)
    >>> [row.inputs for row in result.rows], result.contenders
    (['float32[4, 64]', 'float32[32, 64]'], ['cpu', 'definition', 'copy'])
    """
    inputs = [inputs] if is_tensor(inputs) or array_of(inputs) else inputs
    if inputs is not None and not isinstance(inputs, list | tuple | Example | Counterexample):
        raise DefinitionError(
            f"benchmark: inputs must be a list of descriptions or arrays, got {type(inputs).__name__}"
        )
    if not isinstance(seconds, Real) or not 0 < seconds < math.inf:
        raise DefinitionError(f"benchmark: seconds must be a number above 0, got {seconds!r}")
    if order not in (0, 1):
        raise DefinitionError(f"benchmark: order must be 1, or 0 to time no backward; got {order!r}")
    keywords = {name: value for name, value in locals().items() if name != "seconds"}
    with np.errstate(all="ignore"):
        try:
            field = field_for(Request(**keywords))
        except DefinitionError as error:
            error.args = (str(error).replace("check: ", "benchmark: ", 1),)
            raise
        return _contest(field, seconds, has_backward=order == 1)


def _contest(field: Field, seconds: float, has_backward: bool) -> Benchmark:
    forward, backward = _Heat(field, "", seconds), _Heat(field, ", backward", seconds)
    name, with_forward = field.name, False
    for example in field.examples if field.contenders else ():
        nbytes = field.bytes_moved(example)
        if not (running := forward.running(nbytes)):
            break
        if not forward.rows and example.attrs:
            name += f"({', '.join(f'{key}={value!r}' for key, value in example.attrs.items())})"
        forward.race(example, nbytes, {key: each.forward(example) for key, each in running.items()})
        if not has_backward:
            continue
        # It reads the inputs and a gradient for each output, and writes one for each float input.
        nbytes += sum(each.size * each.itemsize for each in example.arrays if is_float(each.dtype))
        running = {key: each for key, each in backward.running(nbytes).items() if key in running}
        calls, errors = _backwards(running, example, with_forward)
        if errors and not backward.rows and (retried := _backwards(running, example, True))[0].keys() > calls.keys():
            (calls, errors), with_forward = retried, True
        for key in running.keys() - calls.keys():
            backward.drop(key, errors.get(key))
        backward.race(example, nbytes, calls)
    title = f"{name}, {'forward and ' * with_forward}backward"
    return Benchmark(name, forward.rows, field.skipped, Benchmark(title, backward.rows, []) if backward.rows else None)


def _backwards(
    contenders: Mapping[str, Contender], example: Example, with_forward: bool
) -> tuple[dict[str, Call], dict[str, str]]:
    """Those that run twice, and the errors of those that do not. The forward's figures are worth having anyway."""
    calls, errors = {}, {}
    for name, contender in contenders.items():
        try:
            if call := contender.backward(example, with_forward):
                call(), call()
                calls[name] = call
        except Exception as error:
            errors[name] = f"it raised {type(error).__name__}: " + str(error).partition("\n")[0]
    return calls, errors


class _Heat:
    """The forward or the backward, size after size."""

    def __init__(self, field: Field, suffix: str, seconds: float) -> None:
        self.contenders, self.skipped = dict(field.contenders), field.skipped
        self.suffix, self.seconds = suffix, seconds
        self.rows: list[Row] = []

    def drop(self, name: str, reason: str | None) -> None:
        del self.contenders[name]
        self.skipped += [f"{name}{self.suffix}: {reason}"] if reason else []

    def running(self, nbytes: int) -> dict[str, Contender]:
        for name in list(self.contenders):
            if _forecast(self.rows, name, nbytes) > max(_LONGEST_CALL, 5 * self.seconds):
                self.drop(name, f"too slow from {format_bytes(nbytes)}; raise seconds= to wait for it")
        return dict(self.contenders)

    def race(self, example: Example, nbytes: int, calls: dict[str, Call]) -> None:
        if not calls:
            return
        owners = {name: self.contenders[name] for name in calls}
        copies = {name: copy_for(each.device) for name, each in owners.items() if name != "definition"}
        copiers = {copies[name]: owners[name] for name in copies} or {"copy": owners["definition"]}
        calls = calls | {name: each.copy(nbytes) for name, each in copiers.items()}
        inputs = ", ".join(str(TensorType.of(array)) for array in example.arrays)
        timings = race(calls, self.seconds, pause=min(self.seconds / 20, _LONGEST_PAUSE))
        self.rows.append(Row(inputs, nbytes, timings, copies))


def _forecast(rows: list[Row], name: str, nbytes: int) -> float:
    """The seconds for a call of this size, if the time keeps growing as it has, and at least in step with the size."""
    if not (rows := [row for row in rows if name in row.timings]):
        return 0.0
    before, last = rows[max(len(rows) - 2, 0)], rows[-1]
    seconds, power = last.timings[name].best, 1.0
    if 0 < before.nbytes <= last.nbytes / 2:
        power = max(power, math.log(seconds / before.timings[name].best, last.nbytes / before.nbytes))
    return float(seconds * (nbytes / max(last.nbytes, 1)) ** power)
