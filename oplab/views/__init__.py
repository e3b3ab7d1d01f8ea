"""What a notebook shows. Importing this loads no widget or plotting module; each view loads its own when it is used.

No function here shares its name with a submodule, which would replace it on being imported.
"""

from __future__ import annotations

import importlib.util
import os
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any

from oplab.checker import Counterexample, Report
from oplab.graph import Graph, Node
from oplab.locating import Location
from oplab.operators import Operator
from oplab.runtime import Workspace
from oplab.timing import Benchmark
from oplab.views.replays import regression_test

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from oplab.rewrite import Pattern
    from oplab.views.builder import OperatorBuilder
    from oplab.views.explorer import Explorer
    from oplab.views.gradient_view import GradientView
    from oplab.views.graph import GraphView
    from oplab.views.graph.layers import Layer
    from oplab.views.graph.scenes import Arrays

__all__ = [
    "explore",
    "gradient_figures",
    "gradients",
    "graph_view",
    "html_report",
    "operator_builder",
    "regression_test",
]


def explore(found: Report | Counterexample | str | os.PathLike[str], target: Any = None, **keywords: Any) -> Explorer:
    """The counterexample explorer, on a failing report, a counterexample or a saved file.

    A file holds no code. To run its examples again, pass the `target` and the `keywords` that `check` takes.
    """
    from oplab.views.explorer import Explorer

    return Explorer(found, target, **keywords)


def gradients(target: Any = None, inputs: Any = None, **keywords: Any) -> GradientView:
    """Plots of a claimed gradient against the measured one.

    Pass a failing report or a counterexample, with `step=` for any but the smallest example; or else a target with
    concrete inputs and the keywords of `check`.
    """
    from oplab.studies import study_gradient
    from oplab.views.gradient_view import GradientView

    return GradientView(study_gradient(target, inputs, **keywords))


def gradient_figures(target: Any = None, inputs: Any = None, **keywords: Any) -> dict[str, Figure]:
    """The plots of `gradients` as Matplotlib figures, by name, with no need of a notebook."""
    from oplab.studies import study_gradient
    from oplab.views.plots import figures

    return figures(study_gradient(target, inputs, **keywords))


def html_report(reports: Iterable[Report | Counterexample], *, title: str = "oplab report") -> str:
    """One self-contained HTML page, plots included. It needs no Jupyter, and the page runs no script."""
    from oplab.views.page import page

    return page(reports, title)


def operator_builder(
    operator: Operator | str = "softmax", *, workspace: Workspace | None = None, graph: Graph | None = None
) -> OperatorBuilder:
    """Search the catalogue, try an operator, build a graph or start a new operator.

    Inputs can be taken from `workspace`, and calls are appended to `graph`, in place.
    """
    from oplab.views.builder import OperatorBuilder

    return OperatorBuilder(operator, workspace, graph)


def graph_view(
    graph: Graph,
    inputs: Arrays | Report | Counterexample | None = None,
    *,
    pattern: Pattern | Callable[..., Any] | None = None,
    rewrite: Callable[[Graph], Graph] | Graph | None = None,
    verdicts: Mapping[str, Layer] | None = None,
    node: Node | str | None = None,
    limit: int = 60,
) -> GraphView:
    """Draws a copy of `graph`, and steps through it if it has `inputs`.

    Args:
        inputs: A workspace, arrays in order or by name, or a failing report, whose node at fault is then marked.
        pattern: A `Pattern`, or a function of `oplab.ops`, whose matches and near misses are marked.
        rewrite: A function from graph to graph, or its result, to show beside the original.
        verdicts: By a module's dotted name, its `verdict`, `share` and `report`, which colour its box.
        node: The node or module to open on.
        limit: How many nodes to draw. Of a larger graph, these are the nearest to the selected one.
    """
    from oplab.views.graph import GraphView

    return GraphView(graph, inputs, pattern=pattern, rewrite=rewrite, verdicts=verdicts, node=node, limit=limit)


_BUNDLES = (
    (Location, "oplab.views.located", "location_bundle"),
    (Report, "oplab.views.reports", "report_bundle"),
    (Counterexample, "oplab.views.explorer", "counterexample_bundle"),
    (Operator, "oplab.views.builder", "operator_bundle"),
    (Graph, "oplab.views.graph", "graph_bundle"),
    (Workspace, "oplab.views.graph", "workspace_bundle"),
    (Benchmark, "oplab.views.speeds", "benchmark_bundle"),
)


def mimebundle(shown: Any, **options: Any) -> dict[str, Any]:
    """The forms in which a notebook can show an object. IPython applies `include` and `exclude` itself."""
    text = {"text/plain": repr(shown)}
    if isinstance(shown, Report) and shown.counterexample is not None and not isinstance(shown, Location):
        shown = shown.counterexample
    if all(map(importlib.util.find_spec, ("ipywidgets", "anywidget"))):
        for kind, module, function in _BUNDLES:
            if isinstance(shown, kind):
                return getattr(importlib.import_module(module), function)(shown) | text
    return text


def figure(shown: Benchmark) -> Figure:
    """What `shown.plot()` gives."""
    from oplab.views.speeds import bandwidths

    return bandwidths(shown)
