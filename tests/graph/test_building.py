import pickle

import cloudpickle
import numpy as np
import pytest

import oplab
from oplab import DefinitionError, DTypeError, Graph, InputError, TensorType, ops

X = np.float32([-1, 2])


@pytest.fixture
def graph():
    """y = relu(x) + (-x)"""
    graph = Graph()
    x = graph.input("x", X)
    graph.outputs = graph.add("add", graph.add("relu", x), ops.negative(x), name="y")
    return graph


def names(items):
    return [item.name for item in items]


def test_producers_consumers_and_types(graph):
    assert names(graph.value("x").consumers) == ["relu", "negative"]
    assert graph.value("y").producer is graph.node("y")
    assert graph.value("y").type == TensorType("float32", (2,))
    assert graph(X).tolist() == graph(x=X).tolist() == [1, 0]


def test_sizes_that_depend_on_data_are_unknown():
    graph = Graph()
    rows = graph.add("remove_data_blocks", graph.input("x", "float32", (4, 3)), graph.input("at", "int64", (2,)))
    assert graph.add("relu", rows).shape == (None, 3)


def test_several_outputs_and_lists():
    graph = Graph()
    y, mask = graph.add("dropout", graph.input("x", X), outputs=("y", "mask"), ratio=0.0)
    graph.outputs = graph.add("split", graph.add("concatenate", ["x", y]), (1,)), mask
    (first, rest), kept = graph(X)
    assert (first.tolist(), rest.tolist(), kept.tolist()) == ([-1], [2, -1, 2], [True, True])


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (lambda g: g.add("concatenate", ["x", np.ones(2)]), DTypeError),
        (lambda g: g.add("add", "x", np.ones(3, "float32")), InputError),
        (lambda g: g.add("add", "x", 1, name="y"), DefinitionError),
        (lambda g: g.add("add", "x", 1, outputs="x"), DefinitionError),
        (lambda g: g.add("dropout", "x", 1, outputs="one"), DefinitionError),
        (lambda g: g.add("dropout", "x", 1, outputs=("a", "a")), DefinitionError),
        (lambda g: g.add("add", "x", g.copy().value("x")), DefinitionError),
        (lambda g: g.add("rellu", "x"), DefinitionError),
        (lambda g: g.add(np.exp, "x"), DefinitionError),
        (lambda g: g.create_node("relu", ["x", "nowhere"]), DefinitionError),
        (lambda g: g.input("z", "float32", (-1,)), DefinitionError),
        (lambda g: g.input("z", "float32"), DefinitionError),
        (lambda g: g.remove("relu", "nowhere"), DefinitionError),
        (lambda g: g.remove(g.value("relu")), DefinitionError),
        (lambda g: g.set_outputs(("x", "y"), ("a", "a")), DefinitionError),
    ],
)
def test_a_refused_edit_changes_nothing(graph, call, error):
    before = str(graph), names(graph.values), names(graph.value("x").consumers)
    with pytest.raises(error):
        call(graph)
    assert (str(graph), names(graph.values), names(graph.value("x").consumers)) == before


def test_names_are_unique(graph):
    assert graph.add("relu", "x").name == "relu_1"
    assert graph.unique_name("relu") not in graph
    graph.value("relu").name = "hidden"
    assert graph.node("relu").outputs is graph.value("hidden")
    with pytest.raises(DefinitionError, match="already has a value named 'x'"):
        graph.value("hidden").name = "x"


def test_every_edit_reaches_the_next_run(graph):
    assert graph(X).tolist() == [1, 0]
    graph.node("y").operator = "multiply"
    assert graph(X).tolist() == [0, -4]
    graph.node("y").inputs = ["x", "x"]
    assert graph(X).tolist() == [1, 4]
    assert graph.value("relu").consumers == []
    graph.replace_uses("y", graph.add("clip", "y", max=3))
    assert graph(X).tolist() == [1, 3]
    graph.node("clip").attrs = graph.node("clip").attrs | {"max": 2}
    assert graph(X).tolist() == [1, 2]
    assert graph.output_names == ("y",)


def test_order_follows_the_wires(graph):
    graph.replace_node("relu", graph.add("abs", "x").producer)
    assert names(graph.nodes) == ["negative", "y", "abs"]
    assert names(graph.order()) == ["negative", "abs", "y"]
    assert graph(X).tolist() == [2, 0]


def test_a_broken_graph_can_be_shown_and_repaired(graph):
    graph.remove("relu")
    (problem,) = graph.problems()
    assert problem.node is graph.node("y")
    assert "nothing produces 'relu'" in str(problem)
    assert "add(relu, negative)" in str(graph.copy())
    with pytest.raises(DefinitionError, match="node 'y': nothing produces"):
        graph(X)
    graph.add("square", "x", outputs="relu")
    assert graph.problems() == []
    assert graph(X).tolist() == [2, 2]


def test_a_cycle_is_a_problem_not_a_hang(graph):
    graph.node("relu").inputs = ["y"]
    assert "depends on its own output" in str(graph.problems()[0])
    assert "relu(y)" in str(graph)
    with pytest.raises(DefinitionError, match="depends on its own output"):
        graph(X)


def test_all_problems_are_listed(graph):
    graph.create_node("Mystery", ["x"], ("a", "b"))
    graph.create_node("relu", ["x"], attrs={"slope": 1})
    graph.create_node("relu", ["x"], 2)
    graph.create_node("relu", ["x", "x"])
    graph.create_node("add", ["x"])
    graph.create_node("reshape", ["x"])
    complaints = [
        "no operator is named 'Mystery'",
        "no attribute 'slope'",
        "1 output(s)",
        "got 2",
        "y is None",
        "shape",
    ]
    for problem, complaint in zip(graph.problems(), complaints, strict=True):
        assert complaint in str(problem)


def test_a_graph_without_types_takes_any():
    graph = Graph()
    graph.input("x")
    graph.create_node("concatenate", ["x", "x"], "y")
    graph.outputs = "y"
    assert graph(X).shape == (4,)
    assert graph(np.ones((2, 3), int)).shape == (4, 3)


def test_a_node_keeps_its_operator_until_the_graph_is_refreshed():
    def define(factor):
        return oplab.op(oplab.floats("n"), out="n", name="scale")(lambda x: x * factor)

    double, triple = define(2), define(3)
    graph = oplab.trace(lambda x: triple(double(x)), X)
    define(10)
    assert graph(X).tolist() == graph.copy()(X).tolist() == [-6, 12]
    assert pickle.loads(cloudpickle.dumps(graph))(X).tolist() == [-6, 12]
    graph.refresh()
    assert graph(X).tolist() == [-100, 200]


def test_a_copy_is_independent(graph):
    graph.node("relu").annotations["note"] = "hot"
    copy = graph.copy()
    assert str(copy) == str(graph)
    copy.node("relu").annotations["note"] = "cold"
    copy.node("relu").device = "cpu"
    assert (graph.node("relu").annotations, graph.node("relu").device) == ({"note": "hot"}, None)


def test_retyped_follows_through_constants_and_casts():
    graph = oplab.trace(lambda x, n: x * 0.5 + n.astype("float32"), X, np.int32(1))
    wide = graph.retyped({"x": np.ones((3, 1))}, floats="float64")
    assert wide.outputs.type == TensorType("float64", (3, 1))
    assert wide(np.ones((3, 1)), 2).tolist() == [[2.5]] * 3
    assert graph.outputs.type == TensorType("float32", (2,))
    with pytest.raises(InputError, match="node 'add'"):
        graph.retyped([X, np.int32([1, 2, 3])])


def test_subgraphs_keep_names_and_compute_the_same(graph):
    values = graph.evaluate(X)
    tail = graph.subgraph(["y", "negative"])
    assert names(tail.inputs) == ["x", "relu"]
    assert tail(*(values[name] for name in names(tail.inputs))).tolist() == values["y"].tolist()
    head = graph.upto("relu")
    assert names(head.nodes) == ["relu"]
    assert head(X).tolist() == values["relu"].tolist() == [0, 2]


def test_a_neighbourhood_is_bounded_and_centred():
    graph = Graph()
    x = graph.input("x", X)
    for _ in range(50):
        x = graph.add("negative", x)
    assert names(graph.neighbourhood("negative_20", 5).nodes) == [f"negative_{i}" for i in range(18, 23)]
