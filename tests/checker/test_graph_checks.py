import numpy as np
import pytest

import oplab
from oplab import floats, ops
from oplab.ops.fusion import fuse_linear_relu

X, W = np.ones((2, 3), "float32"), np.ones((4, 3), "float32")


def check(*arguments, **keywords):
    return oplab.check(*arguments, examples=30, seed=0, **keywords)


def cube_with(kernel_factor=1, gradient_factor=3):
    @oplab.op(floats("..."), out="...")
    def cube(x):
        return x**3

    cube.kernel("cpu")(lambda x: x**3 * kernel_factor)
    cube.gradient(lambda grad, y, inputs: (ops.multiply(ops.multiply(grad, ops.square(inputs[0])), gradient_factor),))
    return oplab.trace(lambda x, w: ops.sum(ops.tanh(cube(ops.relu(ops.linear(x, w))))), X, W)


def test_a_sound_graph_passes_in_values_and_gradients():
    assert set(check(cube_with()).resolution) == {"forward", "backward"}


def test_indices_and_lengths_among_a_graphs_inputs_are_drawn_valid():
    graph = oplab.trace(
        lambda x, rows, counts: ops.add_padding(ops.gather(x, rows), counts)[0], W, np.zeros(5, int), np.int32([2, 3])
    )
    report = check(graph)
    assert report.passed, report
    assert not any("left out" in line for line in report.skipped)


@pytest.mark.parametrize(
    ("fault", "part"), [({"kernel_factor": 1.01}, "forward"), ({"gradient_factor": 2}, "backward")]
)
def test_a_failure_names_the_node_and_cuts_the_graph_down(fault, part, tmp_path):
    found = check(cube_with(**fault)).counterexample
    assert (found.failure.part, found.node) == (part, "cube")
    assert [node.name for node in found.graph.nodes] == ["cube"]
    assert oplab.check(found.graph, found.cause).verdict == "fail"
    found.save(tmp_path / "graph.oplab")
    assert str(oplab.load(tmp_path / "graph.oplab")) == str(found)


def test_a_rewrite_is_checked_against_the_original():
    original = oplab.trace(lambda x, w: ops.tanh(ops.relu(ops.linear(x, w))), X, W)
    assert check(fuse_linear_relu(original), reference=original).passed
    broken = original.copy()
    broken.node("relu").operator = ops.abs
    found = check(broken, reference=original).counterexample
    assert found.node == "relu"
    assert [node.op for node in found.graph.nodes] == ["linear", "abs"]


def test_an_unstable_rewrite_of_sound_nodes_is_blamed_where_it_first_goes_wrong():
    graph = oplab.trace(lambda x: ops.negative(ops.log(ops.exp(x))), X)
    original = oplab.trace(lambda x: ops.negative(ops.abs(x)), X)
    assert check(graph, reference=original, low=1, high=200).counterexample.node == "log"
    assert check(graph, low=1, high=200).passed, "by itself, it overflows where its definition would"


def test_sizes_are_named_after_the_inputs():
    graph = oplab.trace(lambda x, w: ops.linear(x, w), X, W)
    assert check(graph).tried["sizes"] == "x_axis0 1 to 2, x_axis1 1 to 3, w_axis0 1 to 4"
