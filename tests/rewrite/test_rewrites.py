import numpy as np
import pytest

import oplab
from oplab import DefinitionError, Graph, ops
from oplab.ops.fusion import fuse_linear_relu
from oplab.rewrite import Pattern, Rewrite, merge_common_subexpressions, remove_dead_code, replace

X = np.float32([[1, -2], [-3, 4]])
LAYER = Pattern(lambda x, weight, bias: ops.relu(ops.linear(x, weight, bias)))


def operators(graph):
    return [node.op for node in graph.order()]


def shared_layer(x):
    hidden = ops.linear(x, x)
    return ops.relu(hidden) + hidden


def test_a_match_binds_inputs_even_absent_ones():
    graph = oplab.trace(lambda a, w: -ops.relu(ops.linear(a, w)), X, X)
    (match,) = LAYER.find(graph)
    assert match.inputs == {"x": graph.value("a"), "weight": graph.value("w"), "bias": None}
    assert (match.nodes, match.outputs) == (graph.nodes[:2], [graph.value("relu")])


def test_only_a_loose_match_allows_outside_readers():
    graph = oplab.trace(shared_layer, X)
    miss = LAYER.match(graph.node("relu"))
    assert not miss
    assert (miss.node.name, miss.reason) == ("linear", "'linear' is also read by node 'add'; strict=False allows that")
    assert LAYER.match(graph.node("relu"), strict=False)


@pytest.mark.parametrize(
    ("pattern", "f", "reason"),
    [
        (LAYER, lambda x: ops.relu(x @ x), "'matmul' is matmul, where the pattern has linear"),
        (LAYER, ops.relu, "reads 'x' (float32[2, 2]), where the pattern has the output of linear"),
        (LAYER, lambda x: (h := ops.linear(x, x), ops.relu(h)), "'linear' is an output of the graph"),
        (Pattern(lambda x: ops.sum(x, 0)), lambda x: ops.sum(x, 1), "has axis=1, where the pattern has 0"),
        (Pattern(lambda x: x * 2), lambda x: x * 3, "where the pattern has the constant 2"),
        (Pattern(lambda x: x * 2), lambda x: x * x, "where the pattern has the constant 2"),
        (Pattern(lambda x: ops.linear(x, x)), lambda x: ops.linear(x, x, X[0]), "where the pattern has nothing"),
        (Pattern(lambda a, b: ops.stack([a, b])), lambda x: ops.stack([x] * 3), "reads 3 values"),
        (Pattern(lambda a, b: -a + -b), lambda x: (n := -x) + n, "two nodes of the pattern"),
        (Pattern(lambda x: ops.abs(x, device="cpu")), abs, "where the pattern has cpu"),
        (Pattern(oplab.trace(abs, X[0])), abs, "where the pattern has float32[2]"),
        (Pattern(abs, where=lambda match: False), abs, "`where` refused"),
        (
            Pattern(lambda x, *, axis: x.sum(axis).sum(axis)),
            lambda x: x.sum(1).sum(0),
            "axis=1, where the pattern has 0",
        ),
    ],
)
def test_a_near_miss_says_why(pattern, f, reason):
    found = pattern.find(oplab.trace(f, X))
    assert not found
    assert reason in found.misses[0].reason


def test_the_nearest_miss_comes_first():
    assert [miss.root.name for miss in LAYER.find(oplab.trace(lambda x: shared_layer(ops.relu(x)), X)).misses] == [
        "relu_1",
        "relu",
    ]


def test_constants_match_as_rounded_and_captures_reach_the_replacement():
    rewrite = Rewrite(lambda x, *, axis: ops.sum(x * 0.1, axis), lambda x, axis: ops.sum(x, axis) / 10)
    rewritten = rewrite(oplab.trace(lambda x: ops.sum(x * 0.1, 1), X))
    assert operators(rewritten) == ["sum", "divide"]
    assert len(rewritten.values) == 4
    np.testing.assert_allclose(rewritten(X), [-0.1, 0.1])


def test_unknown_operators_and_further_outputs_match():
    def build(position):
        graph = Graph()
        outputs = graph.create_node("Mystery", [graph.input("x")], 2, {"k": 1}).outputs
        graph.outputs = graph.add("relu", outputs[position])
        return graph

    assert Pattern(build(1)).find(build(1))
    assert "output 1 of Mystery" in Pattern(build(1)).find(build(0)).misses[0].reason


@pytest.mark.parametrize("f", [lambda x: x, lambda x: (-x, abs(x)), lambda x, unused: -x])
def test_a_pattern_that_could_not_be_matched_is_refused(f):
    with pytest.raises(DefinitionError, match="pattern"):
        Pattern(f)


def test_fusion_keeps_values_gradients_and_names_and_leaves_the_original():
    graph = oplab.trace(lambda x, b: ops.relu(ops.linear(ops.relu(ops.linear(x, x, b)), x)), X, X[0], outputs="y")
    fused = fuse_linear_relu(graph)
    assert (operators(graph), operators(fused)) == (["linear", "relu"] * 2, ["linear_relu"] * 2)
    assert fused.output_names == ("y",)
    (y, pullback), (expected, expected_pullback) = (oplab.vjp(each, X, X[0]) for each in (fused, graph))
    np.testing.assert_equal((y, pullback(X)), (expected, expected_pullback(X)))


def test_fusion_leaves_shared_values_and_split_devices_alone():
    assert "linear_relu" not in fuse_linear_relu(oplab.trace(shared_layer, X))
    assert "linear_relu" not in fuse_linear_relu(oplab.trace(lambda x: ops.relu(ops.linear(x, x), device="cpu"), X))


def test_a_loose_rewrite_keeps_what_others_read():
    rewritten = Rewrite(LAYER, ops.linear_relu, strict=False)(oplab.trace(shared_layer, X))
    assert sorted(operators(rewritten)) == ["add", "linear", "linear_relu"]
    np.testing.assert_array_equal(rewritten(X), shared_layer(X))


def test_overlapping_matches_and_growing_rewrites_end():
    graph = oplab.trace(lambda x: ops.negative(ops.negative(-x)), X)
    assert operators(Rewrite(lambda x: ops.negative(-x), lambda x: x)(graph)) == ["negative"]
    assert len(Rewrite(lambda x: -x, lambda x: ops.negative(ops.negative(-x)))(graph).nodes) == 9


def test_any_nodes_can_be_replaced():
    graph = oplab.trace(lambda a, b: abs(a + -b), X, X)
    (node,) = replace(graph, ["add", "negative"], lambda a, b: a - b)
    assert (node.op, operators(graph)) == ("subtract", ["subtract", "abs"])
    np.testing.assert_array_equal(graph(X, 3 * X), abs(2 * X))


@pytest.mark.parametrize(
    ("nodes", "replacement", "error"),
    [
        (["negative"], lambda x: ops.sum(x * 2), DefinitionError),
        (["negative"], lambda x: (x, x * 2), DefinitionError),
        (["negative"], lambda x: x * 2 + 1 // 0, ZeroDivisionError),
        (["negative", "square"], lambda x, y: (y, x), DefinitionError),
    ],
)
def test_a_failed_replacement_leaves_the_graph(nodes, replacement, error):
    graph = oplab.trace(lambda x: ops.square(abs(-x)), X)
    before = str(graph), graph.values
    with pytest.raises(error):
        replace(graph, nodes, replacement)
    assert (str(graph), graph.values) == before


def test_dead_code_goes_and_inputs_stay():
    graph = remove_dead_code(oplab.trace(lambda x, y: (abs(y * 2), -x)[1], X, X))
    assert [value.name for value in graph.values] == ["x", "y", "negative"]


def test_common_subexpressions_merge_through_constants_and_chains():
    graph = oplab.trace(lambda x: (abs(x * 2), abs(x * 2)), X)
    merged = merge_common_subexpressions(graph)
    assert operators(merged) == ["multiply", "abs"]
    assert merged.output_names == graph.output_names
    np.testing.assert_equal(merged(X), graph(X))


def test_what_may_differ_is_not_merged():
    def f(x):
        return x * 0.0, x * -0.0, x.sum(0), x.sum(1), x - X, X - x, ops.dropout(x, 1)[0], ops.dropout(x, 2)[0]

    graph = oplab.trace(f, X)
    graph.create_node("Random", ["x"])
    graph.create_node("Random", ["x"])
    assert operators(merge_common_subexpressions(graph)) == operators(graph)
