"""Goldens: results that were recorded once, and that later runs are held to."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from oplab.checker import Example, Report, check
from oplab.checker.engine.backward import GradientTrial
from oplab.checker.engine.local import Host, LocalHost
from oplab.checker.engine.reference import handed_over
from oplab.checker.engine.remote import on_a_host
from oplab.checker.engine.trial import Trial
from oplab.checker.generate.filling import Unsatisfiable
from oplab.checker.generate.sources import Proposal, Source
from oplab.checker.judge.oracle import Arrays, Oracle, opaque
from oplab.checker.judge.outputs import fault_for
from oplab.checker.judge.results import first_wrong
from oplab.checker.model.case import Case, Effort, Varied
from oplab.checker.model.failure import Failure, Fault, NotTried, Obstructed, output_labels
from oplab.checker.report.verdict import raise_for, report_of
from oplab.checker.resolve.cases import cases_for
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError, FormatError
from oplab.nesting import with_leaves
from oplab.types import TensorType, is_inexact

KIND, VERSION = "golden", 1
RECORD_VARIABLE = "OPLAB_RECORD_GOLDENS"
_CALLS = 20
_LARGEST_DRAWN = 4096
"""Elements. Goldens live in version control."""


@dataclass(frozen=True)
class Call:
    example: Example
    outputs: Sequence[np.ndarray]
    gradients: Sequence[np.ndarray | None]


def is_recording() -> bool:
    return os.environ.get(RECORD_VARIABLE) == "1"


def verify_golden(
    path: str | os.PathLike[str], target: Any, inputs: Any = None, *, record: bool | None = None, **keywords: Any
) -> Report:
    """Raises `AssertionError` unless `target` still gives the outputs and gradients in the file, on the inputs there.

    With `record`, or `OPLAB_RECORD_GOLDENS=1`, it first writes the file, unless `check` finds a fault. The other
    arguments are those of `check`; `examples` is the number of calls to record.
    """
    __tracebackhide__ = True
    request = Request(target, inputs, **{"vary": (), **keywords})
    cases = [_as_given(case) for case in cases_for(request)]
    effort = replace(request.effort(cases[0], request.seed or 0), examples=request.examples or _CALLS, executor=None)
    if is_recording() if record is None else record:
        raise_for(check(target, inputs, **{"vary": (), **keywords}))
        save(on_a_host(cases[0], effort, partial(_recorded, effort=effort)), path)
    elif not Path(path).exists():
        raise FileNotFoundError(f"there is no golden {path}; record it with record=True or {RECORD_VARIABLE}=1")
    calls, notes = load(path), list[str]()

    skipped = ["second derivative: a golden holds none, so it is judged only on recording"] * (request.order == 2)
    if not any(each is not None for call in calls for each in call.gradients):
        if request.backward or request.reference_backward:
            raise DefinitionError(f"{path} holds no gradients to compare backward= with; record it again")
        if cases[0].backward and any(call.example.float_positions for call in calls):
            skipped.append(f"backward: {path} holds no gradients; record it again to compare those too")

    def first_change(host: Host) -> Failure | None:
        notes[:] = host.notes
        for call in sorted(calls, key=lambda call: call.example.size):
            example = call.example.named(host.case.argument_names)
            outcome = host.call_on(example, _compared, call, Path(path).name)
            if isinstance(outcome, Failure):
                return outcome
            if outcome is not None:
                raise DefinitionError(f"{path} could not be compared: {outcome}")
        return None

    for case in cases:
        if failure := on_a_host(case, effort, first_change):
            raise_for(report_of(case.name, failure))
    summary = f"unchanged on the {len(calls)} call(s) in {path}"
    return Report(cases[0].name, "pass", summary, effort.seed, len(calls), skipped=skipped, notes=notes)


def _as_given(case: Case) -> Case:
    """`vary=` is for the check before recording. Only the arrays themselves are recorded."""
    return replace(case, inputs=replace(case.inputs, vary=())) if isinstance(case.inputs, Varied) else case


def _forward(trial: Trial) -> list[np.ndarray]:
    if skipped := trial.run_reference():
        raise NotTried(skipped.reason)
    return [output.copy() for output in trial.call_forward()]


def _recorded(host: Host, effort: Effort) -> list[Call]:
    calls: list[Call] = []
    source = Source(host.case, effort.seed)
    with source.drawing(effort.examples) as proposals:
        for proposal in proposals:
            calls += filter(None, [host.call(_record, proposal)])
            if len(calls) >= min(effort.examples, source.most_examples or effort.examples):
                break
    if not any(output.size for call in calls for output in call.outputs):
        raise DefinitionError(f"{host.case.name} gave nothing to record; describe smaller inputs, or pass arrays")
    return calls


def _record(host: LocalHost, proposal: Proposal) -> Call | None:
    with contextlib.suppress(Unsatisfiable, NotTried):
        trial = host.evaluator.trial(proposal.example().on_host())
        if isinstance(host.case.inputs, Example | Varied) or trial.example.size <= _LARGEST_DRAWN:
            outputs = _forward(trial)
            has_slope = host.case.backward and any(is_inexact(output.dtype) for output in outputs)
            gradients = trial.call_backward() if has_slope and trial.example.float_positions else []
            return Call(trial.example, outputs, [g if g is None else g.copy() for g in gradients])
    return None


def _compared(host: LocalHost, example: Example, call: Call, source: str) -> Failure | None:
    trial, part = host.evaluator.trial(example), "forward"
    try:
        outputs = _forward(trial)
        if len(outputs) != len(call.outputs):
            raise Fault("shape", f"returned {len(outputs)} output(s) where {source} has {len(call.outputs)}")
        labels, oracle = output_labels(len(outputs)), trial.oracle or trial.kernel_as_oracle()
        _require_same(trial, labels, outputs, call.outputs, oracle, source)
        if call.gradients:
            part = "backward"
            if not host.case.backward:
                raise DefinitionError(f"{source} holds gradients too; pass backward=, or record it again")
            _require_same_gradients(trial, call.gradients, source)
    except Obstructed as obstacle:
        raise DefinitionError(f"{source} could not be compared: {obstacle}") from None
    except NotTried as refusal:
        return Failure(trial.example, part, "raised", f"a call in {source} is no longer accepted: {refusal}")
    except Fault as fault:
        return fault.on(trial.example, part)
    return None


def _require_same_gradients(trial: GradientTrial, recorded: Sequence[np.ndarray | None], source: str) -> None:
    gradients, example = trial.call_backward(), trial.example
    labels = [f"gradient of {name}" for name in example.names]
    for label, got, expected in zip(labels, gradients, recorded, strict=True):
        _require_same_type(label, got, expected, source)
    positions = [position for position, gradient in enumerate(gradients) if gradient is not None]

    def given(each: Sequence[Any]) -> list[Any]:
        return [each[position] for position in positions]

    def backward(arrays: Arrays) -> list[np.ndarray]:
        inputs = partial(handed_over, example, [array.copy() for array in arrays])
        result = trial.runner.bare_forward(inputs(), example.attrs, trial.types)
        upstream = with_leaves(result, [each if each is None else each.copy() for each in example.upstream or ()])
        return given(trial.runner.bare_backward(upstream, result, inputs(), example.attrs))

    derivative = trial.oracle and trial.derivative(replace(trial.oracle, example=example), positions)
    oracle = derivative or opaque(example, backward, given(gradients))
    _require_same(trial, given(labels), given(gradients), given(recorded), oracle, source, positions)


def _require_same(
    trial: Trial,
    labels: Sequence[str],
    results: Arrays,
    recorded: Arrays,
    oracle: Oracle,
    source: str,
    positions: Sequence[int] = (),
) -> None:
    """By the rule of a check. `oracle` says how the results round, and the recorded ones take the place of its own."""
    for label, got, expected in zip(labels, results, recorded, strict=True):
        _require_same_type(label, got, expected, source)
    tolerance = trial.case.tolerance
    if wrong := first_wrong(results, oracle.centred_on(recorded), trial.arithmetic(results), tolerance):
        details = {"position": positions[wrong.output]} if positions else {}
        raise fault_for(wrong, labels[wrong.output], source, tolerance, **details)


def _require_same_type(label: str, got: Any, expected: Any, source: str) -> None:
    have, want = (each if each is None else TensorType.of(each) for each in (got, expected))
    if have != want:
        kind = "shape" if have and want and have.dtype == want.dtype else "dtype"
        raise Fault(kind, f"{label} is {have} where {source} has {want}", label=label)


# Files. protobuf is imported only when one is read or written.


def save(calls: Sequence[Call], path: str | os.PathLike[str]) -> None:
    from oplab.formats import files, golden_pb2
    from oplab.formats.tensors import encode_attribute as encode

    golden = golden_pb2.Golden()
    with files.converting(f"{path}"):
        for call in calls:
            golden.calls.add(
                inputs=map(encode, call.example.inputs),
                attrs=[{"name": name, "value": encode(value)} for name, value in call.example.attrs.items()],
                outputs=map(encode, call.outputs),
                upstream=map(encode, call.example.upstream or ()),
                gradients=map(encode, call.gradients),
            )
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    files.write(path, KIND, VERSION, golden)


def load(path: str | os.PathLike[str]) -> list[Call]:
    from oplab.formats import files, golden_pb2
    from oplab.formats.tensors import decode_attribute as decode

    calls = []
    for each in files.load(path, KIND, VERSION, golden_pb2.Golden()).calls:
        with files.converting(f"{path} is damaged"):
            inputs, outputs, upstream, gradients = (
                tuple(map(decode, part)) for part in (each.inputs, each.outputs, each.upstream, each.gradients)
            )
            attrs = {entry.name: decode(entry.value) for entry in each.attrs}
            example = Example(*inputs, attrs=attrs, upstream=upstream or None)
            results = [*outputs, *(x for x in (*upstream, *gradients) if x is not None)]
            if not all(isinstance(x, np.ndarray) for x in results) or len(gradients) not in (0, len(example.arrays)):
                raise FormatError("a call's results do not fit it")
        calls.append(Call(example, outputs, gradients))
    if not calls:
        raise FormatError(f"{path} holds no calls; record it again")
    return calls
