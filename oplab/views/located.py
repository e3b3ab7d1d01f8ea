"""What a notebook shows for `locate`: the model, with each layer coloured by its verdict."""

from __future__ import annotations

from typing import Any

from oplab.errors import OplabError
from oplab.locating import Location
from oplab.runtime import trace
from oplab.views.explorer import counterexample_bundle
from oplab.views.graph import details
from oplab.views.graph.view import GraphView
from oplab.views.reports import report_bundle


def view_of(location: Location) -> GraphView:
    """It is the reference that is drawn, as the model may hold kernels that cannot be traced."""
    module, inputs = location._drawn()
    view = GraphView(trace(module, *inputs), verdicts=location.layers)
    if location.verdict == "inconclusive":  # The reason may belong to no layer.
        view._result.show(details.about_report(location, False))
    return view


def location_bundle(location: Location) -> dict[str, Any]:
    try:
        return view_of(location)._repr_mimebundle_()
    except OplabError:
        return counterexample_bundle(location.counterexample) if location.counterexample else report_bundle(location)
