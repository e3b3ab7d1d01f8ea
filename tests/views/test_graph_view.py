import gc
import html
import re
import sys

import ipywidgets
import numpy as np
import pytest

import oplab
from oplab import ops, views
from oplab.rewrite import Rewrite
from oplab.views.base import WIDGET_MIME

X = np.float32([[1, 2], [100, 0]])


def naive_softmax(x, *, axis=1):
    powers = ops.exp(x)
    return powers / ops.sum(powers, axis, keepdims=True)


@pytest.fixture
def graph():
    return oplab.trace(naive_softmax, X)


def text(surface):
    return html.unescape(re.sub(r"<[^>]+>", "", surface.html))


def by_name(canvas, marks):
    return {canvas.item(id_).name: mark for id_, mark in marks.items()}


def click(view, id_):
    view._canvas._handle_custom_msg({"clicked": id_}, [])


def test_stepping_runs_each_node_once_and_shows_only_what_has_run():
    calls = []

    @oplab.op(oplab.floats("..."), out="...")
    def counted(x):
        calls.append(x)
        return x + 1

    view = views.graph_view(oplab.trace(lambda x: counted(counted(x)), X), [X])
    assert not calls
    view.step(5)
    view.step(-1)
    assert (view.selected, len(calls)) == ("counted", 2)
    assert by_name(view._canvas, view._canvas.marks) == {"counted": "selected", "counted_1": "pending"}
    assert ">101.0<" in view._tensors.html
    assert ">102.0<" not in view._tensors.html


@pytest.mark.parametrize(
    ("f", "x", "node", "words"),
    [
        (naive_softmax, X, "divide", "NaNfirst written by divide, after an inf from exp"),
        (lambda x: -ops.exp(x), X, "exp", "inffirst written by exp"),
        (naive_softmax, X / 100, None, "No node writes a NaN or an inf on these inputs."),
    ],
)
def test_first_nan_agrees_with_its_line_of_python(f, x, node, words):
    graph, workspace = oplab.trace(f, x), oplab.Workspace({"x": x})
    view = views.graph_view(graph, workspace)
    view.first_nan()
    assert (view.selected, text(view._result)) == (node, words)
    with np.errstate(all="ignore"):
        step = eval(view.python_line, {"np": np, "graph": graph, "workspace": workspace})
    assert (step and step.node.name) == node


@pytest.mark.parametrize("inputs", [X, [X], {"x": X}, oplab.Workspace({"x": X})], ids=lambda each: type(each).__name__)
def test_a_line_runs_under_the_notebooks_own_names(graph, inputs, monkeypatch):
    names = {"net": graph, "batch": inputs}
    for name, value in names.items():
        monkeypatch.setattr(sys.modules["__main__"], name, value, raising=False)
    view = views.graph_view(graph, inputs)
    view.show("Gradient")
    view.select("sum")
    definition, expression = view.python_line.splitlines()
    with np.errstate(all="ignore"):
        exec(f"{definition}\nstep = {expression}", names := {"oplab": oplab, **names})
    assert names["step"].outputs["sum"].tolist() == view._scene.steps[-1].outputs["sum"].tolist()


def test_a_saved_value_is_drawn_beside_the_backward_node_and_leads_to_its_writer(graph):
    view = views.graph_view(graph)
    view.show("Gradient")
    saved = re.findall(r'id="([^"]+)" class="node saved"', html.unescape(view._canvas.svg))
    assert {view._canvas.item(each).name for each in saved} >= {"exp", "sum"}


def test_arrays_on_a_device_are_shown():
    pytest.importorskip("numba_cuda")
    workspace = oplab.Workspace({"x": oplab.to_device(X, "cuda-sim")})
    assert "0 to 100" in workspace._repr_mimebundle_()["text/html"]
    view = views.graph_view(oplab.trace(lambda x: ops.negative(x, device="cuda-sim"), X), workspace)
    view.step()
    assert ">-100.0<" in view._tensors.html


def test_a_node_that_raises_is_marked_and_the_run_stops_there():
    at = np.int64([7])
    view = views.graph_view(oplab.trace(lambda x, at: -ops.gather(-x, at), X, at), {"x": X, "at": at})
    view.first_nan()
    assert by_name(view._canvas, view._canvas.badges) == {"gather": "raised"}
    assert "indices holds 7" in text(view._side)


def test_a_broken_graph_opens_on_its_problem(graph):
    graph.remove("exp")
    view = views.graph_view(graph)
    assert by_name(view._canvas, view._canvas.badges) == {"sum": "broken", "divide": "broken"}
    view._tabs.value = "Gradient"
    assert "nothing produces 'exp'" in text(view.problem)
    assert view._tabs.value == "Graph"


def test_a_cycle_and_an_empty_graph_open(graph):
    graph.node("exp").inputs = ["divide"]
    assert "depends on its own output" in text(views.graph_view(graph, [X])._summary)
    assert "empty" in views.graph_view(oplab.Graph())._canvas.svg


def test_inputs_that_do_not_fit_are_refused(graph):
    with pytest.raises(oplab.InputError, match="no blob named 'x'"):
        views.graph_view(graph, oplab.Workspace({"y": X}))
    with pytest.raises(oplab.DTypeError, match=r"x is float64\[2, 2\]"):
        views.graph_view(graph, [X.astype("float64")])


def test_edges_show_the_real_sizes_of_the_inputs():
    graph = oplab.trace(ops.relu, oplab.TensorType("float32", (None, 2)))
    assert "float32[2, 2]" in views.graph_view(graph, X)._canvas.svg


def test_matches_and_near_misses_are_marked():
    graph = oplab.trace(lambda x: ops.relu(-x) + ops.relu(shared := -(x * 2)) + shared, X)
    view = views.graph_view(graph, pattern=lambda x: ops.relu(-x))
    expected = {"negative": "match 1", "relu": "match 1", "relu_1": "near miss"}
    assert by_name(view._canvas, view._canvas.badges) == expected
    assert "also read by node 'add_1'" in text(view._summary)


def test_a_rewrite_is_checked_against_the_original(graph):
    view = views.graph_view(graph, rewrite=Rewrite(naive_softmax, lambda x: ops.softmax(x, 0)))
    assert by_name(view._before, view._before.badges) == dict.fromkeys(["exp", "sum", "divide"], "removed")
    assert by_name(view._canvas, view._canvas.badges) == {"softmax": "added"}
    view.check()
    assert by_name(view._canvas, view._canvas.badges) == {"softmax": "fails"}


def test_a_failing_report_opens_on_the_node_at_fault():
    @oplab.op(oplab.floats("..."), out="...")
    def twice(x):
        return 2 * x

    twice.kernel("cpu")(lambda x: 3 * x)
    graph = oplab.trace(lambda x: -twice(-x), X)
    view = views.graph_view(graph, oplab.check(graph, seed=0))
    assert view.selected == "twice"
    assert text(view._result).startswith("FAILfirst at twice")


def test_a_huge_graph_is_drawn_a_neighbourhood_at_a_time():
    graph = oplab.Graph()
    value = first = graph.input("x", X)
    for _ in range(10_000):
        value = graph.add("add", value, first)
    graph.outputs = value
    view = views.graph_view(graph, node="add_5000")
    assert view._canvas.caption == "60 of 10,000 nodes"
    drawing = view._canvas.svg
    view.step()
    assert view._canvas.svg is drawing
    click(view, "output-0")
    assert view.selected == "add_5030"
    assert "add_5050" in view._canvas.svg


def test_a_node_with_too_many_edges_is_described_and_not_drawn():
    graph = oplab.trace(lambda x: ops.stack([x] * 3000), X)
    view = views.graph_view(graph, node="stack")
    assert "too many to draw" in view._canvas.svg
    assert "and 2,992 more" in text(view._side)


@pytest.mark.parametrize("make", [lambda graph: graph, views.graph_view, lambda graph: oplab.Workspace({"<b>x": X})])
def test_displays_have_a_static_form_without_a_script(graph, make):
    shown = make(graph)._repr_mimebundle_()
    assert {WIDGET_MIME, "text/html", "text/plain"} <= shown.keys()
    assert re.search(r"data:image/svg\+xml|&lt;b&gt;x", shown["text/html"])
    assert "<script" not in shown["text/html"]


def test_closing_frees_every_widget(graph):
    def open_widgets():
        gc.collect()
        return sum(issubclass(type(each), ipywidgets.Widget) and each.comm is not None for each in gc.get_objects())

    before = open_widgets()
    views.graph_view(graph, [X]).close()
    builder = views.operator_builder("hstack")
    builder.append()
    builder.select("pad")
    builder.close()
    assert open_widgets() == before
