"""One problem and one solution, from their files to a report."""

from __future__ import annotations

import contextlib
import shlex
import statistics
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from oplab.checker import Report, api
from oplab.checker.backends.adapter import Adapter
from oplab.checker.backends.protocol import Backend
from oplab.checker.backends.pytorch.backend import Torch
from oplab.checker.backends.pytorch.modules import TorchModule
from oplab.checker.backends.pytorch.tensors import to_array
from oplab.checker.model.example import Example
from oplab.checker.model.failure import Fault, NotTried
from oplab.checker.model.precision import Arithmetic
from oplab.checker.report.verdict import report_of
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.grading.problems import Problem
from oplab.grading.solution import Solution
from oplab.nesting import leaves, map_leaves

_USUAL_ATOL = 0.01
"""KernelBench's own."""
_TURNS, _TURN_SECONDS = 7, 0.05


@dataclass(frozen=True)
class Grade:
    report: Report
    seconds: tuple[float, float] | None = None
    """Of one call of the problem's model, and of the solution."""


class _Elsewhere(Backend):
    """NumPy's arrays, for code that computes as PyTorch is set to here."""

    def __init__(self, theirs: Torch) -> None:
        self.theirs, self.layouts = theirs, theirs.layouts

    def arithmetic(self) -> Arithmetic:
        return self.theirs.arithmetic()


def grade(problem_file: Path, solution_file: Path, device: str, times: bool = False, **keywords: Any) -> Grade:
    """`keywords` are those of `check`."""
    if not solution_file.is_file():
        raise DefinitionError(f"{solution_file} does not exist; name a Python file that defines ModelNew")
    seed = Request(grade, seed=keywords.pop("seed", None)).chosen_seed()
    timeout, problem = keywords.pop("timeout", None) or 60.0, Problem(problem_file, seed, device)
    reference = TorchModule(problem.model, device, ()).changed(extra_inputs={})
    inputs = map_leaves(lambda each: np.array(to_array(each)) if torch.is_tensor(each) else each, problem.inputs)
    try:
        with torch.no_grad():
            answers = [np.asarray(each) for each in leaves(reference(*map_leaves(_copy, inputs)))]
    except Exception as error:
        raise DefinitionError(f"the Model of {problem_file} raised {type(error).__name__}: {error}; fix it") from error
    start = {"problem": str(problem_file.resolve()), "seed": seed, "device": device}
    most_bytes = 16 * sum(each.nbytes for each in answers) + (1 << 30)

    def check(function: Any, reference: TorchModule, **more: Any) -> Report:
        target = Adapter("grade", _Elsewhere(reference.backend), function).changed(extra_inputs=reference.extra_inputs)
        request = Request(target, inputs, reference, order=0, isolate=False, seed=seed, **keywords | more)
        with torch.no_grad():
            return api.run(request, has_replay=False)

    with contextlib.closing(
        Solution(start | {"solution": str(solution_file.resolve())}, timeout, most_bytes)
    ) as solution:
        try:
            solution.load()
        except (Fault, NotTried) as error:
            fault = error if isinstance(error, Fault) else Fault("raised", str(error))
            failure = fault.on(Example(), "forward")
            report = report_of("", replace(failure, message=f"as it was loaded, it {failure.message}"))
        else:
            report = check(solution, _with_parameters(reference, solution.parameters))
            if solution.parameters is None:
                report.notes.append("its parameters are not the problem's, so they start from one seed and stay fixed")
        zeros = check(lambda *_: [np.zeros_like(x) for x in answers], reference, vary=(), examples=1, seconds=None)
        report = _with_problems_faults(report, zeros, answers)
        _name(report, problem_file, solution_file, seed)
        if not (times and report.passed):
            return Grade(report)
        with contextlib.closing(Solution(start | {"solution": ""}, timeout, most_bytes)) as own:
            try:
                return Grade(report, _timed([own, solution]))
            except NotTried as refusal:
                return Grade(replace(report, skipped=[*report.skipped, f"timing: {refusal}"]))
            except Fault as error:
                return Grade(replace(report, verdict="inconclusive", summary=f"as it was timed, it {error}"))


def _copy(value: Any) -> Any:
    return value.copy() if isinstance(value, np.ndarray) else value


def _with_parameters(reference: TorchModule, names: Any) -> TorchModule:
    """The solution says which it takes. They are the problem's own values whatever it says."""
    state = dict([*reference.function.named_parameters(), *reference.function.named_buffers()])
    known = [name for name in names if isinstance(name, str) and name in state] if isinstance(names, list) else []
    return reference.changed(extra_inputs={name: np.array(to_array(state[name]), order="C") for name in known})


def _with_problems_faults(report: Report, zeros: Report, answers: Sequence[np.ndarray]) -> Report:
    largest = max((float(abs(each.astype(np.float64)).max(initial=0)) for each in answers), default=0)
    if zeros.verdict != "fail":
        weakness = "the problem's own inputs cannot tell zeros from the answer; change its get_inputs"
        if report.verdict != "fail":
            return replace(report, verdict="inconclusive", summary=weakness, resolution={})
        report.notes.append(weakness)
    elif largest < _USUAL_ATOL:
        report.notes.append(
            f"the problem's answer is at most {largest:.2g}, so zeros would pass an atol of {_USUAL_ATOL}"
        )
    return report


def _name(report: Report, problem_file: Path, solution_file: Path, seed: int) -> None:
    report.name, report.seed = solution_file.name, seed
    if found := report.counterexample:
        found.name = report.name
        found.replay = shlex.join(["oplab", "grade", str(problem_file), str(solution_file), "--seed", str(seed)])


def _timed(pair: Sequence[Solution]) -> tuple[float, float]:
    """By this process's clock. They take turns, so that a busy spell slows both alike."""

    def seconds(solution: Solution, count: int) -> float:
        start = time.perf_counter()
        solution.repeat(count)
        return (time.perf_counter() - start) / count

    counts = []
    for each in pair:
        each.repeat(2)
        count = 1
        while seconds(each, count) * count < _TURN_SECONDS and count < 1 << 20:
            count *= 4
        counts.append(count)
    turns = [list(map(seconds, pair, counts)) for _ in range(_TURNS)]
    return statistics.median(each[0] for each in turns), statistics.median(each[1] for each in turns)
