import gc
import html
import re
import sys
from types import SimpleNamespace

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


@pytest.mark.parametrize(
    ("f", "value", "node", "words"),
    [
        (lambda x: -ops.exp(x), np.nan, None, "NaNcame in with the input x, and is passed on by exp"),
        (lambda x: -x, np.inf, None, "infcame in with the input x, and is passed on by negative"),
        (
            lambda x: x - x,
            np.inf,
            "subtract",
            "NaNfirst written by subtract, after an inf that came in with the input x",
        ),
        (lambda x: -x * np.nan, 1, None, "NaNcame in with the constant constant, and is passed on by multiply"),
        (ops.isnan, np.nan, None, "No node writes a NaN or an inf on these inputs. The input x holds NaN."),
    ],
)
def test_first_nan_blames_no_node_for_what_came_in(f, value, node, words):
    x = np.float32([1, value])
    view = views.graph_view(oplab.trace(f, x), x)
    view.first_nan()
    assert (view.selected, text(view._result)) == (node, words)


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


def test_a_failed_check_shows_its_counterexample_until_the_inputs_are_restored():
    x = np.float32([[1, 2], [3, 4]])
    graph = oplab.trace(lambda x: ops.tanh(ops.relu(x)), x)
    view = views.graph_view(graph, x, rewrite=Rewrite(ops.relu, lambda x: x))
    assert "1 removed, 1 rewired" in text(view._summary)
    view.check()
    assert view.report.counterexample.node == view.selected == "relu"
    assert by_name(view._before, view._before.badges) == {"relu": "needed"}
    assert by_name(view._canvas, view._canvas.badges) == {"tanh": "rewired"}
    (failing,) = view.report.counterexample.inputs
    assert f">{failing.min()!s}<" in view._tensors.html
    assert view._evidence.children[0].counterexample is view.report.counterexample
    click(view, "node-0")
    *definitions, expression = view.python_line.splitlines()
    names = {"oplab": oplab, "graph": graph, "rewrite": Rewrite(ops.relu, lambda x: x), "report": view.report}
    exec(definitions[0], names)
    assert eval(expression, names).outputs["tanh"] == pytest.approx(np.tanh(failing))
    view.restore_inputs()
    assert ">4.0<" in view._tensors.html
    assert not view._evidence.children


@pytest.mark.parametrize(
    ("edit", "words", "badges"),
    [
        (lambda g: setattr(g.node("subtract"), "inputs", ["y", "x"]), "1 rewired", {"subtract": "rewired"}),
        (lambda g: g.value("constant").data.fill(3), "1 changed", {"multiply": "changed"}),
        (lambda g: setattr(g.node("softmax"), "attrs", {"axis": 0}), "1 changed", {"softmax": "changed"}),
        (lambda g: g.set_outputs("multiply"), "returns (multiply) for (softmax)", {}),
        (lambda g: None, "none changed", {}),
    ],
)
def test_edges_constants_and_outputs_are_changes_too(edit, words, badges):
    graph = oplab.trace(lambda x, y: ops.softmax((x - y) * 2), X, X)
    edit(after := graph.copy())
    view = views.graph_view(graph, rewrite=after)
    assert text(view._summary) == f"3 → 3 nodes{words}"
    assert by_name(view._canvas, view._canvas.badges) == badges


def stack_of_blocks(count=4):
    """Each block is a norm, an MLP of two nodes and a sum. The root scales between blocks."""
    graph = oplab.Graph("stack")
    value = graph.input("x", X)

    def add(module, *call):
        result = graph.add(*call)
        result.producer.annotations["module"] = module
        return result

    for block in (f"<b>.{number}" for number in range(count)):
        hidden = add(f"{block}.mlp", "tanh", add(f"{block}.mlp", "abs", add(f"{block}.norm", "rms_norm", value)))
        value = graph.add("negative", add(block, "add", value, hidden))
    graph.outputs = value
    return graph


def boxes(view):
    return [getattr(part, "module", None) or part.name for part in view._scene.stops]


def test_a_folded_module_is_one_step_and_unfolds():
    graph = stack_of_blocks()
    view = views.graph_view(graph, X)
    assert boxes(view)[:4] == ["<b>.0", "negative", "<b>.1", "negative_1"]
    assert "<b>." not in view._canvas.svg + view._side.html
    view.step(3)
    assert view.selected == "<b>.1"
    assert re.findall(r'oplab-tensor[^>]*data-name="(\w+)"', view._tensors.html) == ["negative", "add_1"]
    view._canvas._handle_custom_msg({"toggled": view._canvas.focused}, [])
    assert boxes(view)[2:5] == ["rms_norm_1", "<b>.1.mlp", "add_1"]
    view.select("abs_3")
    assert {"abs_3", "tanh_3"} <= set(boxes(view))
    view.fold("<b>.3")
    assert boxes(view)[-2:] == ["<b>.3", "negative_3"]
    view.show("Gradient")
    assert view._canvas.svg.count(">gradient of &lt;b&gt;.") == 4
    with pytest.raises(oplab.DefinitionError, match=r"did you mean '<b>.1.mlp'"):
        view.select("<b>.1.mpl")


def test_a_replacement_stays_in_its_module_and_the_box_shows_it():
    view = views.graph_view(stack_of_blocks(), rewrite=Rewrite(lambda x: ops.tanh(ops.abs(x)), ops.sigmoid))
    assert view._scene.graph.node("sigmoid_2").annotations == {"module": "<b>.2.mlp"}
    assert {view._canvas.item(id_).module for id_ in view._canvas.badges} == {f"<b>.{n}" for n in range(4)}


def test_verdicts_colour_the_modules_and_open_on_the_first_that_fails():
    failing = oplab.check(lambda x: x + 1, [X], reference=lambda x: x, vary=(), isolate=False)
    passing = oplab.Report("sound", "pass", "within rounding", 0, 1)
    shares = {"": 40, "<b>.0": 0.01, "<b>.0.norm": 0.7, "<b>.2": 50, "<b>.2.norm": 3, "<b>.3.drop": np.nan}
    reports = {name: passing if share <= 1 else failing for name, share in shares.items()}
    verdicts = {name: SimpleNamespace(verdict=r.verdict, share=shares[name], report=r) for name, r in reports.items()}
    view = views.graph_view(stack_of_blocks(), verdicts=verdicts)
    canvas = view._canvas
    names = {id_: getattr(canvas.item(id_), "module", None) or canvas.item(id_).name for id_ in canvas.marks}
    assert {names[id_]: (canvas.marks[id_], badge) for id_, badge in canvas.badges.items()} == {
        "<b>.0": ("near", "0.7"),
        "<b>.2": ("far", "fails 50"),
        "rms_norm_2": ("over selected", "fails 3"),
        "<b>.3": ("far", "fails"),
    }
    assert view.selected == "<b>.2.norm"
    assert "first at <b>.2.norm" in text(view._summary)
    assert view._evidence.children[0].counterexample is failing.counterexample
    click(view, "node-0")
    assert "within rounding" in text(view._evidence.children[0])
    view.select("<b>.3.drop")  # It left no node.
    assert view._evidence.shown is failing
    with pytest.raises(oplab.DefinitionError, match=r"verdicts\['a'\] is a float"):
        views.graph_view(stack_of_blocks(), verdicts={"a": 0.5})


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
