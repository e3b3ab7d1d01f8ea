import numpy as np
import pytest

import oplab
from oplab import DefinitionError, DTypeError, InputError, TensorType, Workspace, ops

X = np.float32([1, -2, 3])


@pytest.fixture
def workspace():
    return Workspace({"x": X, "at": np.int64([7])})


def contents(workspace):
    return {name: workspace[name].tolist() for name in workspace}


def test_arrays_are_copied_in_and_out():
    fed = X.copy()
    workspace = Workspace({"x": fed})
    fed[:] = 0
    workspace.fetch("x")[:] = 0
    assert workspace.fetch("x").tolist() == X.tolist()
    assert workspace.types == {"x": TensorType("float32", (3,))}


def test_a_fetched_array_never_changes(workspace):
    fetched = []
    for _ in range(4):
        workspace.run(ops.add, ["x", "x"], "x")
        fetched.append(workspace.fetch("x"))
    assert [array[0] for array in fetched] == [2, 4, 8, 16]


def test_running_in_place_is_safe_for_any_kernel_and_takes_two_buffers(workspace):
    reverse, written = oplab.op(oplab.floats("n"), out="n", name="reverse")(lambda x: x[::-1]), []

    @reverse.kernel("cpu")
    def _(x, y):
        written.append(y)
        for i in range(len(x)):
            y[i] = x[-1 - i]

    for _ in range(7):
        workspace.run(reverse, "x", "x")
    assert workspace["x"].tolist() == [3, -2, 1]
    assert len(set(map(id, written))) == 2


def test_a_blob_never_aliases_another(workspace):
    same = oplab.op(oplab.floats("n"), out="n", name="same")(lambda x: x[:])
    workspace.run("negative", "x", "x")
    workspace.run(same, "x", "snapshot")
    for _ in range(2):
        workspace.run("square", "x", "x")
    assert workspace["snapshot"].tolist() == [-1, 2, -3]


def test_lists_optional_inputs_attributes_and_dropped_outputs(workspace):
    workspace.run("concatenate", ["x", "x"], "flat")
    workspace.run("concatenate", [["x", "flat"]], "nested")
    workspace.run("split", "nested", [None, "middle"], indices_or_sections=3)
    workspace.run("dropout", "x", ["x", "mask"], ratio=1.0)
    found = contents(workspace)
    assert (found["middle"], found["x"], found["mask"]) == ([1, -2, 3], [0, 0, 0], [False] * 3)
    assert list(workspace) == ["x", "at", "flat", "nested", "middle", "mask"]


def test_a_graph_reads_and_writes_blobs_by_name(workspace):
    swap = oplab.trace(lambda x, y: (y + 0, x + 0), X, X, outputs=("x", "y"))
    workspace["y"] = X * 10
    for _ in range(3):
        workspace.run(swap)
    assert (workspace["x"][0], workspace["y"][0]) == (10, 1)
    workspace.run(swap, {"y": "x"}, {"x": "z", "y": None})
    assert (workspace["z"][0], workspace["y"][0]) == (10, 1)


def test_a_failed_run_names_the_node_and_changes_nothing(workspace):
    graph = oplab.trace(lambda x, at: (-x, ops.gather(x, at)), X, np.int64([0]), outputs=("x", "y"))
    workspace["fine"] = np.int64([0])
    for _ in range(3):
        workspace.run(graph, {"at": "fine"})
        before = contents(workspace)
        with pytest.raises(InputError, match=r"node 'gather'.*holds 7"):
            workspace.run(graph)
        assert contents(workspace) == before


@pytest.mark.parametrize("error", [ZeroDivisionError, KeyboardInterrupt])
def test_a_kernel_that_fails_half_way_in_place_changes_nothing(workspace, error):
    half = oplab.op(oplab.floats("n"), out="n", name="half")(lambda x: x)

    @half.kernel("cpu")
    def _(x, y):
        y[0] = 99
        raise error

    with pytest.raises(error):
        workspace.run(half, "x", "x")
    assert workspace["x"].tolist() == X.tolist()


@pytest.mark.parametrize(
    ("call", "error", "complaint"),
    [
        (lambda w: w.fetch("xx"), KeyError, "^the workspace has no blob named 'xx'; did you mean 'x'"),
        (lambda w: w.run("relu", "y", "x"), InputError, "no blob named 'y'"),
        (lambda w: w.run("relu", "x"), InputError, "name the blobs to write"),
        (lambda w: w.run("relu", X, "x"), InputError, "given by name"),
        (lambda w: w.run("relu", ["x", "x"], "y"), InputError, r"takes the inputs \(x\), got 2"),
        (lambda w: w.run("relu", "x", ["x", "y"]), InputError, "gives 1 output"),
        (lambda w: w.run("dropout", "x", ["x", "x"]), InputError, "written twice"),
        (lambda w: w.run(np.exp, "x", "x"), DefinitionError, "neither an operator nor a graph"),
        (lambda w: w.run(oplab.trace(ops.relu, X), outputs={"y": "x"}), InputError, "not one of the graph's outputs"),
        (lambda w: w.feed("x", None), DTypeError, "dtype object"),
        (lambda w: w.feed("x", [[1], [1, 2]]), InputError, "cannot be made into an array"),
        (lambda w: w.feed(X, "x"), InputError, "name must be a string"),
    ],
)
def test_a_mistake_is_explained_and_changes_nothing(workspace, call, error, complaint):
    before = contents(workspace)
    with pytest.raises(error, match=complaint):
        call(workspace)
    assert contents(workspace) == before


def test_a_child_reads_through_and_writes_locally(workspace):
    child = workspace.child()
    workspace["late"] = 5
    child.run("negative", "x", "x")
    assert (child["late"], child["x"][0], workspace["x"][0]) == (5, -1, 1)
    with pytest.raises(KeyError, match="belongs to a parent"):
        del child["late"]
    child.reset()
    assert child["x"][0] == 1
    workspace.reset()
    assert list(child) == []


def test_a_temporary_workspace_is_emptied_even_by_an_error(workspace):
    with pytest.raises(KeyError), workspace.temporary() as scratch:  # noqa: PT012
        scratch.run("negative", "x", "y")
        scratch.fetch("nothing")
    assert "y" not in scratch
    assert "y" not in workspace


def test_profiles_and_steps_store_nothing(workspace):
    graph = oplab.trace(lambda x: -abs(-x), X)
    timings = workspace.profile(graph, runs=3)
    assert list(timings.nodes) == ["negative", "abs", "negative_1"]
    assert timings.calls == {"negative": 2, "abs": 1}
    assert timings.operators["negative"] == timings.nodes["negative"] + timings.nodes["negative_1"]
    assert repr(timings).splitlines()[-1].startswith("total")
    assert list(workspace.steps(graph))[-1].outputs["negative_1"].tolist() == [-1, -2, -3]
    assert list(workspace) == ["x", "at"]


def test_a_view_is_the_blob_itself_and_cannot_change_it():
    workspace = oplab.Workspace({"x": np.float32([1, 2])})
    assert np.shares_memory(workspace.view("x"), workspace.view("x"))
    with pytest.raises(ValueError, match="read-only"):
        workspace.view("x")[0] = 3
