"""Random programs give the same values and gradients however they are run."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import oplab
from oplab import TensorType, ops
from oplab.autodiff import gradient_graph
from oplab.formats import graph_from_text, graph_to_text
from oplab.ops.fusion import fuse_linear_relu
from oplab.rewrite import merge_common_subexpressions, remove_dead_code


@oplab.op(oplab.floats("n d"), out="n d")
def upside_down(x):
    return x[::-1]


upside_down.gradient(lambda grad, y, inputs: upside_down(grad))

# Each takes two square matrices to a third, so any of them can follow any other.
SMOOTH = {
    "add": lambda a, b: a + b,
    "multiply": lambda a, b: a * b / 2,
    "divide": lambda a, b: a / (b * b + 1),
    "matmul": lambda a, b: a @ b.T / 4,
    "broadcast": lambda a, b: a - b.mean(0),
    "softmax": lambda a, b: ops.softmax(a),
    "view": lambda a, b: upside_down(a),
    "reshape": lambda a, b: ops.reshape_like(ops.flatten(a.T), b),
    "split": lambda a, b: ops.split(ops.concatenate([a, b, a], axis=1), 3, axis=1)[1],
    "gather": lambda a, b: a + ops.gather(b, np.int64([0, 0])).sum(0),
    "dropout": lambda a, b: ops.dropout(a, 3)[0],
    "data-sized": lambda a, b: a + ops.remove_data_blocks(b, np.int64([0, 0])).sum(0),
}
STEPS = SMOOTH | {"layer": lambda a, b: ops.relu(ops.linear(a, b)), "mask": lambda a, b: ops.where(a > b, a, 0.5)}
examples = settings(max_examples=60, derandomize=True, deadline=None, database=None)


@st.composite
def programs(draw, steps):
    length = draw(st.integers(0, 10))
    picks = [st.integers(0, 2 + position) for position in range(length + 1)]
    lines = [draw(st.tuples(st.sampled_from(sorted(steps)), pick, pick)) for pick in picks[:-1]]
    returned = [-1, *draw(st.lists(picks[-1], max_size=2))]
    return lines, returned, draw(st.integers(1, 3)), draw(st.integers(0, 99))


def prepare(program):
    lines, returned, size, seed = program

    def f(a, b, c):
        values = [a, b, c]
        for name, first, second in lines:
            values.append(STEPS[name](values[first], values[second]))
        return tuple(values[position] for position in returned)

    rng = np.random.default_rng(seed)
    return f, lambda count: tuple(rng.uniform(-1, 1, (count, size, size)))


def assert_close(found, expected):
    np.testing.assert_allclose(found, expected, rtol=1e-9, atol=1e-12, strict=True)


@examples
@given(programs(STEPS))
def test_values_agree(program):
    f, draw = prepare(program)
    graph = oplab.trace(f, *draw(3))
    variants = [
        graph,
        oplab.trace(f, *[TensorType("float64", (None, None))] * 3),
        graph_from_text(graph_to_text(graph)),
        fuse_linear_relu(remove_dead_code(merge_common_subexpressions(graph))),
    ]
    workspace = oplab.Workspace()
    for arrays in (draw(3), draw(3), draw(3)):  # Later runs reuse the buffers of the first.
        expected = f(*arrays)
        for variant in variants:
            assert_close(variant(*arrays), expected)
        values = graph.evaluate(*arrays)
        assert_close([values[value.name] for value in graph.output_values], expected)
        workspace["a"], workspace["b"], workspace["c"] = arrays
        names = ["a", "b", "c"][: len(expected)]
        workspace.run(graph, outputs=names)
        assert_close([workspace[name] for name in names], expected)


@examples
@given(programs(STEPS))
def test_gradients_agree(program):
    f, draw = prepare(program)
    arrays = draw(3)
    outputs, pullback = oplab.vjp(f, *arrays)
    upstream = draw(len(outputs))
    expected = pullback(upstream)
    graph = oplab.trace(f, *arrays)
    unsized = oplab.trace(f, *[TensorType("float64", (None, None))] * 3)
    assert_close(outputs, f(*arrays))
    assert_close(oplab.vjp(graph, *arrays)[1](upstream), expected)
    assert_close(gradient_graph(graph)(*arrays, *upstream), expected)
    assert_close(gradient_graph(unsized)(*arrays, *upstream), expected)
    assert_close(oplab.trace(lambda *xs: oplab.vjp(f, *xs)[1](upstream), *arrays)(*arrays), expected)


@examples
@given(programs(SMOOTH))
def test_first_and_second_derivatives_match_differences(program):
    f, draw = prepare(program)
    arrays, direction, step = np.array(draw(3)), np.array(draw(3)), 1e-6
    loss = oplab.trace(lambda *xs: sum(ops.sum(y * y) for y in f(*xs)), *arrays)
    gradient = oplab.grad(loss)
    slope = oplab.trace(lambda *xs: sum(ops.sum(g * d) for g, d in zip(gradient(*xs), direction, strict=True)), *arrays)
    for function in (loss, slope):
        difference = (function(*arrays + step * direction) - function(*arrays - step * direction)) / (2 * step)
        claimed = np.vdot(oplab.grad(function)(*arrays), direction)
        assert claimed == pytest.approx(difference, rel=1e-5, abs=1e-6)
