import subprocess
import sys

import numpy as np
import pytest

import oplab
from oplab import DefinitionError, DTypeError, InputError, TensorType, ops

X = np.float32([[1, -2], [3, 4]])


def accumulate(x):
    total = x * 1
    total += x
    return total


@pytest.mark.parametrize(
    "f",
    [
        lambda x: (1 - x) / 2 + 3 * -x,
        lambda x: 2**x + abs(x) ** 2,
        lambda x: X @ x.T - x @ X,
        lambda x: x * (x > 0),
        lambda x: (x == x.T) & ~(x <= 1) | (x != 3),
        lambda x: np.maximum(x, np.float64(0)),
        lambda x: x.reshape(4).astype("int32") / len(x),
        lambda x: x.sum(0) + x.mean() * x.max(1, keepdims=True) - x.min(),
        lambda x: x[-1, ::-1] + x[..., 0] * x[None, :, 1:, None],
        lambda x: sum(row for row in x[np.int64([1, 1, 0])]),
        lambda x: x,
        lambda x: X,
        accumulate,
    ],
)
def test_traced_values_behave_as_arrays_do(f):
    np.testing.assert_allclose(oplab.trace(f, X)(X), f(X), rtol=1e-6, strict=True)


@pytest.mark.parametrize(
    ("f", "complaint"),
    [
        (lambda x: x if x.sum() > 0 else -x, "cannot branch"),
        (lambda x: np.sort(x), r"numpy\.sort cannot be traced"),
        (lambda x: np.add.reduce(x), r"numpy\.add cannot be traced"),
        (lambda x: np.add(X, x, out=X.copy()), "writing into an array"),
        (lambda x: np.asarray(x), "conversion to an array"),
        (lambda x: x[x > 0], "indexing by a mask"),
        (lambda x: ops.sum(x, axis=x), "axis is an attribute"),
        (lambda x: None, "returned no tensor"),
        (lambda x: {"y": x}, "a dict is not one"),
        (lambda x: oplab.trace(lambda y: x + y, X), "enclosing trace"),
    ],
)
def test_what_cannot_be_traced_is_refused(f, complaint):
    with pytest.raises(DefinitionError, match=complaint):
        oplab.trace(f, X)


@pytest.mark.parametrize("index", [2, -3, (0, 0, 0), (..., ...)])
def test_an_index_that_numpy_refuses_is_refused(index):
    with pytest.raises(IndexError):
        oplab.trace(lambda x: x[index], X)


def test_a_traced_value_that_escapes_cannot_change_the_graph():
    leaked = []
    graph = oplab.trace(lambda x: leaked.append(x) or -x, X)
    with pytest.raises(DefinitionError, match="after its function had returned"):
        ops.relu(leaked[0])
    assert len(graph.nodes) == 1


def test_tracing_runs_no_kernel():
    never = oplab.op(oplab.floats("n d"), out="d", name="never")(lambda x: pytest.fail("it ran"))
    assert oplab.trace(never, TensorType("float32", (10**9, None))).outputs.type == TensorType("float32", (None,))


def test_captured_arrays_are_stored_once_as_they_were():
    weight = np.float32([1, 1])

    def f(x):
        x = x * weight * weight
        weight[:] = 2
        return x * weight

    graph = oplab.trace(f, X)
    weight[:] = 100
    assert [value.data.tolist() for value in graph.values if value.data is not None] == [[1, 1], [2, 2]]
    np.testing.assert_array_equal(graph(X), X * 2)


def test_lists_of_arrays_and_graphs_inside_traces():
    joined = oplab.trace(ops.concatenate, [X, X])
    assert [value.name for value in joined.inputs] == ["arrays_0", "arrays_1"]
    outer = oplab.trace(lambda x: -joined([x, x]), X)
    assert [node.op for node in outer.nodes] == ["concatenate", "negative"]
    np.testing.assert_array_equal(outer(X), -np.vstack([X, X]))


def test_a_graph_refuses_other_types_than_it_was_traced_for():
    graph = oplab.trace(lambda x: x / len(x), X)
    with pytest.raises(InputError, match=r"x is float32\[1, 2\], but the graph takes float32\[2, 2\]"):
        graph(X[:1])
    with pytest.raises(DTypeError):
        graph(X.astype(float))
    with pytest.raises(InputError, match=r"takes the inputs \(x\), got 2"):
        graph(X, X)


def test_protobuf_and_graphviz_wait_until_they_are_needed():
    code = "import sys, oplab; oplab.Workspace, oplab.grad; print({'google.protobuf', 'pygraphviz'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
