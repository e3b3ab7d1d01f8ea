"""Reports as text."""

from __future__ import annotations

import math
import textwrap
from collections.abc import Iterator

import numpy as np

from oplab.checker.model.example import Example, arrays_in
from oplab.checker.model.failure import Failure, format_index, format_number
from oplab.checker.model.layouts import layout_name
from oplab.checker.model.report import Counterexample, Report
from oplab.layout import Layout
from oplab.types import TensorType

_LABEL_WIDTH = 17
_LISTED_ENTRIES = 6
Row = tuple[str, str]


def describe_array(array: np.ndarray) -> str:
    values = np.array2string(
        array,
        separator=", ",
        formatter={"all": format_number},
        threshold=24,
        edgeitems=3 if array.ndim < 2 else 2,
        max_line_width=10_000,
    )
    if array.size > 4 and np.all(array == array.flat[0]):
        values = f"all {format_number(array.flat[0])}"
    layout = layout_name(array)
    where = "" if layout == "C" else f"  ({layout}; strides {Layout.of(array).strides})"
    return f"{TensorType.of(array)} {' '.join(values.split())}{where}"


def describe_example(example: Example) -> list[str]:
    lines = [f"{name} = {describe_array(array)}" for name, array in zip(example.names, example.arrays, strict=True)]
    others = [(p, each) for p, each in enumerate(example.inputs) if each is not None and not arrays_in(each)]
    lines += [f"argument {position} = {value!r}" for position, value in others]
    lines += [", ".join(f"{name} = {value!r}" for name, value in example.attrs.items())] if example.attrs else []
    upstream = [(position, each) for position, each in enumerate(example.upstream or ()) if each is not None]
    several = len(example.upstream or ()) > 1
    return lines + [f"upstream{f'[{position}]' * several} = {describe_array(each)}" for position, each in upstream]


def _table(headline: str, rows: list[Row]) -> str:
    indent = " " * (_LABEL_WIDTH + 2)
    lines = [f"  {label:<{_LABEL_WIDTH}}{textwrap.indent(body, indent).lstrip()}" for label, body in rows if body]
    return "\n".join([headline, *lines])


def _comparison(failure: Failure) -> Iterator[Row]:
    if failure.got is None or failure.got.size <= 1 or failure.kind in ("shape", "dtype"):
        return
    yield "got", f"{failure.label} = {describe_array(failure.got)}"
    if failure.expected is not None and (failure.position is None or not np.isnan(failure.expected).any()):
        yield "expected", f"{failure.label} = {describe_array(failure.expected.astype(failure.got.dtype))}"
    if failure.wrong is not None:
        entries = [format_index(tuple(index)) for index in np.argwhere(failure.wrong)[:_LISTED_ENTRIES].tolist()]
        count, measured = int(failure.wrong.sum()), failure.got.size
        if failure.position is not None and failure.expected is not None:
            measured -= int(np.sum(np.isnan(failure.expected) & ~failure.wrong))
        share = f"{count} of {measured}" + f" measured, among {failure.got.size}" * (measured < failure.got.size)
        yield "wrong at", ", ".join(entries + ["..."] * (count > _LISTED_ENTRIES)) + f"  ({share})"


def _node_at_fault(found: Counterexample) -> Iterator[Row]:
    if found.graph is not None and found.cause is not None:
        yield "node at fault", f"{found.node}: {found.cause.failure.message}"
        yield "cut down to", "\n".join([str(found.graph), *describe_example(found.cause.example)])


def _describe_counterexample(found: Counterexample) -> str:
    failure, first, count = found.failure, found.steps[0].example, len(found.steps) - 1
    origin = (
        f"from {', '.join(repr(TensorType.of(array)) for array in first.arrays)} in {count} step{'s' * (count > 1)}"
    )
    with np.errstate(all="ignore"):
        rows = [
            ("smallest input", "\n".join(describe_example(failure.example))),
            (
                "after a call on",
                "\n".join(describe_example(failure.example.earlier)) if failure.example.earlier else "",
            ),
            ("shrunk", origin if count else ""),
            *_comparison(failure),
            *_node_at_fault(found),
            ("pattern", found.pattern),
            ("fails when", "\n".join(map(str, found.trigger))),
            ("traceback", failure.traceback.rstrip()),
            ("note", "\n".join(found.notes)),
            ("seed", "" if found.seed is None else str(found.seed)),
        ]
    # The code is flush left, so that it runs as pasted.
    replay = f"\n  replay\n\n{found.replay}" if found.replay else ""
    return _table(f"FAIL  {found.name}, {failure.part}: {failure.message}", rows) + replay


def describe_resolution(resolution: float) -> str:
    return (
        "exact"
        if resolution == 0
        else "none, the result was all zeros"
        if math.isinf(resolution)
        else f"{resolution:.1e}"
    )


def describe(report: Report | Counterexample) -> str:
    if isinstance(report, Counterexample):
        return _describe_counterexample(report)
    if report.counterexample:
        return _describe_counterexample(report.counterexample)
    rows = [
        ("resolution", ", ".join(f"{part} {describe_resolution(each)}" for part, each in report.resolution.items())),
        *((topic, textwrap.fill(words, 100)) for topic, words in report.tried.items()),
        ("skipped", "\n".join(report.skipped)),
        ("note", "\n".join(report.notes)),
        ("seed", str(report.seed)),
    ]
    return _table(f"{report.verdict.upper()}  {report.name}: {report.summary}", rows)
