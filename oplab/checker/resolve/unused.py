"""A keyword that would have no effect is refused, as the check would not be the one that was asked for."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from oplab.checker.model.case import Case, Described, Drawn, Varied
from oplab.checker.resolve.request import Request
from oplab.errors import DefinitionError
from oplab.graph import Graph
from oplab.types import is_inexact

_NARROWING = ("sizes", "dtype", "low", "high", "layouts", "rank", "empty")
_VARIED_BY = {"sizes": "sizes", "low": "values", "high": "values", "layouts": "layouts"}


def with_all_used(case: Case, request: Request) -> Case:
    """A replay only gets a note, as it is often given the keywords of the check that found its example."""
    given = [name for name in _NARROWING if getattr(request, name) is not getattr(Request, name)]
    if isinstance(request.target, Graph):
        _refuse([name for name in ("like", "out", "attrs") if getattr(request, name)], "a graph brings its own")
    if isinstance(inputs := case.inputs, Drawn):
        _refuse(given, "the strategy alone decides the inputs")
    elif isinstance(inputs, Varied):
        idle = [name for name in given if name in _VARIED_BY and _VARIED_BY[name] not in request.varies]
        _refuse(idle, f"vary={request.vary!r} keeps that as it was given")
    elif isinstance(inputs, Described):
        if not any(is_inexact(dtype) for each in inputs.signatures for x in each.arrays for dtype in x.dtypes):
            for_floats = {"dtype", "low", "high"}.intersection(given)
            idle = sorted(name for name in for_floats if not isinstance(getattr(request, name), Mapping))
            _refuse(idle, "it is for float inputs, and there are none")
    elif given:
        note = f"{'=, '.join(given)}= had no effect, as one example ran as it is"
        return replace(case, notes=(*case.notes, note))
    return case


def _refuse(names: list[str], reason: str) -> None:
    if names:
        raise DefinitionError(f"check: {names[0]}= would go unused, as {reason}; leave it out")
