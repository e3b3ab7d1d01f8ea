import tracemalloc

import numpy as np
import pytest

import oplab
from oplab import DefinitionError, DTypeError, InputError, SparseGradient, TensorType, ops
from oplab.autodiff import gradient_graph

X = np.float32([1, -2, 3])
ONES = np.ones(3, "float32")
TABLE = np.arange(8, dtype="float32").reshape(4, 2)


def eagerly(f, *arrays):
    output, pullback = oplab.vjp(f, *arrays)
    return pullback(np.ones_like(output))


def by_graph(f, *arrays):
    return gradient_graph(oplab.trace(f, *arrays), list(range(len(arrays))), ones=True)(*arrays)


@pytest.fixture(params=[eagerly, by_graph])
def gradients(request):
    return request.param


def with_rule(rule, inputs=1):
    operator = oplab.op(*[oplab.floats("n")] * inputs, out="n", name="custom")(lambda x, y=None: x * 2)
    if rule:
        operator.gradient(rule)
    return operator


def test_fan_out_accumulates_and_unused_inputs_get_zeros(gradients):
    found, unused = gradients(lambda x, unused: x * x + x, X, np.ones((2, 2)))
    assert found.tolist() == [3, -3, 7]
    np.testing.assert_array_equal(unused, np.zeros((2, 2)), strict=True)


def test_an_output_that_is_an_input_or_a_constant(gradients):
    assert gradients(lambda x: x, X)[0].tolist() == [1, 1, 1]
    assert gradients(lambda x: ONES, X)[0].tolist() == [0, 0, 0]


def test_an_unused_output_of_a_node_gets_zeros(gradients):
    assert gradients(lambda x: ops.split(x, 3)[1], X)[0].tolist() == [0, 1, 0]


def test_an_operator_needs_a_rule_only_on_the_path(gradients):
    opaque = with_rule(None)
    off_path = lambda x: x * ops.stop_gradient(opaque(x)) * (opaque(x) > 0) + ops.zeros_like(opaque(x))  # noqa: E731
    assert gradients(off_path, X)[0].tolist() == [2, 0, 6]
    with pytest.raises(DefinitionError, match=r"node 'custom'.*@custom\.gradient"):
        gradients(opaque, X)


def test_a_rule_may_use_pythons_operators_and_return_one_gradient_bare(gradients):
    assert gradients(with_rule(lambda grad, y, inputs: grad * (y == inputs[0] + 1)), X)[0].tolist() == [1, 0, 0]


@pytest.mark.parametrize(
    ("rule", "complaint"),
    [
        (lambda grad, y, inputs: (grad.sum(), grad), r"gave float32\[\] for x, which needs float32\[3\]"),
        (lambda grad, y, inputs: (grad, grad.astype("float64")), r"gave float64\[3\] for y.*cast it"),
        (lambda grad, y, inputs: grad, r"returned a single gradient.*\(x, y\)"),
        (lambda grad, y, inputs: (grad,), "returned 1 gradient"),
        (lambda grad, y, inputs: (SparseGradient(np.int64([0]), grad), None), r"needs float32\[1\]"),
        (lambda grad, y, inputs: (SparseGradient(grad, grad), None), "float32 indices"),
    ],
)
def test_a_wrong_answer_is_blamed_on_its_rule(gradients, rule, complaint):
    custom = with_rule(rule, inputs=2)
    with pytest.raises(DefinitionError, match=f"node 'custom': the gradient rule of custom .*{complaint}"):
        gradients(lambda x: custom(-x, x) * 2, X)


def test_an_error_in_a_rule_names_it(gradients):
    with pytest.raises(ZeroDivisionError, match="in the gradient rule of custom"):
        gradients(with_rule(lambda *_: 1 // 0), X)


def looked_up(table):
    return ops.sum(ops.gather(table, np.int64([1, 1]))) + 2 * ops.sum(ops.gather(table, np.int32([[3], [1]])))


def test_sparse_gradients_are_made_dense_where_they_must_be(gradients):
    assert gradients(looked_up, TABLE)[0][:, 0].tolist() == [0, 4, 0, 2]
    assert gradients(lambda t: looked_up(-t), TABLE)[0][:, 0].tolist() == [0, -4, 0, -2]
    assert gradients(lambda t: looked_up(t) + t.sum(), TABLE)[0][:, 0].tolist() == [1, 5, 1, 3]


def test_sparse_gradients_stay_sparse_on_request():
    rows = oplab.grad(looked_up, sparse=True)(TABLE)
    assert sorted(zip(rows.indices, rows.values[:, 0], strict=True)) == [(1, 1), (1, 1), (1, 2), (3, 2)]
    graph = oplab.grad(oplab.trace(looked_up, TABLE), sparse=True)
    assert graph.output_names == ("table_grad_indices", "table_grad_values")
    np.testing.assert_equal(graph(TABLE), [rows.indices, rows.values])


def test_a_rule_may_index_rows_with_any_rank(gradients):
    rule = lambda grad, y, inputs: (  # noqa: E731
        SparseGradient(np.int32([[0, 0, 1]]), grad.reshape(1, 3)),
        SparseGradient(np.int64(2), grad.sum()),
    )
    custom = with_rule(rule, inputs=2)
    assert gradients(lambda x: custom(x, x), X)[0].tolist() == [2, 1, 3]


def test_higher_derivatives_in_every_mixture_of_modes():
    def f(x):
        return x * x * x * x

    two = np.float64(2)
    assert oplab.grad(oplab.grad(oplab.grad(f)))(two) == 48
    assert oplab.grad(oplab.grad(oplab.trace(f, two)))(two) == 48
    assert oplab.trace(oplab.grad(oplab.grad(f)), two)(3.0) == 108
    assert oplab.grad(lambda x: oplab.grad(oplab.trace(f, two))(x))(two) == 48


def test_an_inner_gradient_is_not_confused_with_the_outer():
    assert oplab.grad(lambda x: x * oplab.grad(lambda y: x + y)(x))(1.0) == 1
    assert oplab.grad(lambda x: x * oplab.grad(lambda y: x * y)(2.0))(3.0) == 6


def test_vjp_follows_python_branches_and_runs_the_function_once():
    calls = []

    def f(x):
        calls.append(None)
        return x * 2 if x.sum() > 0 else x * 3

    _, pullback = oplab.vjp(f, -X)
    assert [pullback(ONES * k)[0][0] for k in (1, 2)] == [3, 6]
    assert len(calls) == 1


def test_vjp_mirrors_lists_integers_and_several_outputs():
    def f(pair, at):
        return ops.gather(ops.concatenate(pair), at), at, pair[0]

    _, pullback = oplab.vjp(f, [X, X], np.int64([4]))
    (first, second), at = pullback((np.float32([5]), None, ONES))
    assert (first.tolist(), second.tolist(), at) == ([1, 1, 1], [0, 5, 0], None)


def test_what_vjp_returns_belongs_to_the_caller():
    y, pullback = oplab.vjp(lambda a, b: ops.relu(a + b), X, X)
    y[:] = 0
    first, second = pullback(ONES)
    first[:] = 9
    assert second.tolist() == [1, 0, 1]


def test_vjp_accepts_a_graph():
    graph = oplab.trace(lambda x, scale: x * scale, X, np.float32(0))
    y, pullback = oplab.vjp(graph, X, 2.0)
    assert (y.tolist(), pullback(ONES)[0].tolist(), pullback(ONES)[1]) == ([2, -4, 6], [2, 2, 2], 2)


def test_a_pullback_refuses_a_gradient_that_would_broadcast_or_promote():
    _, pullback = oplab.vjp(ops.negative, X)
    with pytest.raises(InputError, match=r"float32\[1\], but the output is float32\[3\]"):
        pullback(ONES[:1])
    with pytest.raises(DTypeError):
        pullback(np.ones(3))


@pytest.mark.parametrize("prepare", [lambda f, *_: f, oplab.trace], ids=["function", "graph"])
def test_grad_selects_by_position_or_name(prepare):
    arrays = X, np.int32(2), ONES
    f = prepare(lambda x, n, w: ops.sum(x * w * n.astype("float32")), *arrays)
    np.testing.assert_equal(oplab.grad(f)(*arrays), (ONES * 2, X * 2))
    np.testing.assert_equal(oplab.grad(f, "w")(*arrays), X * 2)
    np.testing.assert_equal(oplab.grad(f, [-1])(*arrays), (X * 2,))
    np.testing.assert_equal(oplab.grad(f, 0, value=True)(*arrays), (4, ONES * 2))
    for wrong in ("n", "v", 3):
        with pytest.raises(DefinitionError):
            oplab.grad(f, wrong)(*arrays)
    with pytest.raises(DefinitionError, match=r"returns float32\[3\]; sum it"):
        oplab.grad(prepare(ops.relu, X))(X)


def test_a_gradient_graph_ties_backward_nodes_to_origins_and_has_no_dead_ones():
    graph = oplab.trace(lambda x, w: ops.relu(x * w), X, X, outputs="y")
    before = str(graph)
    gradient = gradient_graph(graph, "w")
    assert [value.name for value in gradient.inputs] == ["x", "w", "y_grad"]
    assert gradient.output_names == ("w_grad",)
    assert [node.origin for node in gradient.order()] == [None, None, "relu", "multiply"]
    assert str(graph) == before


def test_a_gradient_graph_serves_any_size_that_was_left_unknown():
    graph = oplab.grad(oplab.trace(lambda x, b: ops.mean(x + b), *[TensorType("float32", (None,))] * 2))
    np.testing.assert_equal(graph(X[:2], X[:1]), ([0.5, 0.5], [1]))
    np.testing.assert_equal(graph(X[:1], X[:2]), ([1], [0.5, 0.5]))


def test_a_classifier_learns_through_a_gradient_graph_in_a_workspace():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(128, 2)).astype("float32")
    labels = (x[:, 0] * x[:, 1] > 0).astype(int)
    weights = {name: rng.normal(size=shape).astype("float32") for name, shape in (("w1", (16, 2)), ("w2", (2, 16)))}
    workspace = oplab.Workspace({"x": x, "targets": np.eye(2, dtype="float32")[labels], **weights})

    def predict(x, w1, w2):
        return ops.softmax(ops.linear(ops.relu(ops.linear(x, w1)), w2))

    def loss(x, targets, w1, w2):
        return -ops.mean(targets * ops.log(predict(x, w1, w2)))

    types = workspace.types.values()
    gradient = oplab.grad(oplab.trace(loss, *types), ("w1", "w2"))
    descend = oplab.trace(lambda w, step: w - step, *[TensorType("float32", (None, None))] * 2)
    for _ in range(200):
        workspace.run(gradient)
        for name in weights:
            workspace.run(descend, [name, f"{name}_grad"], name)
    assert (predict(x, workspace["w1"], workspace["w2"]).argmax(1) == labels).mean() > 0.95


@pytest.mark.parametrize("size", [3, 300_000])
def test_arrays_may_be_reused_before_the_pullback(size):
    x, weight = np.full(size, 3, "float32"), np.empty(size, "float32")

    def f(x):
        total = 0
        for value in 1, 2, 2:
            weight[:] = value
            total = total + ops.sum(x * weight)
        return total + ops.sum(x * x)

    _, pullback = oplab.vjp(f, x)
    x[:] = weight[:] = 0
    assert set(pullback(1.0)[0]) == {5 + 2 * 3}


def test_a_large_table_is_not_copied_for_its_sparse_gradient():
    table, rows = np.ones((100_000, 40), "float32"), np.array([1, 5])
    ops.gather(table, rows)
    tracemalloc.start()
    _, pullback = oplab.vjp(lambda table: ops.gather(table, rows), table, sparse=True)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    rows[:] = 0
    assert pullback(np.ones((2, 40), "float32"))[0].indices.tolist() == [1, 5]
    assert peak < table.nbytes / 10


def test_a_gradient_rule_may_work_in_place():
    @oplab.op(oplab.floats("n"))
    def tripled(x):
        return 3 * x

    @tripled.gradient
    def _(grad, output, inputs):
        grad *= 3
        return grad

    x = np.float32([1, 2])
    assert oplab.grad(lambda x: ops.sum(x * x + tripled(x)))(x).tolist() == [5, 7]


def by_an_alias(x):
    y = alias = x * 2
    alias += 1
    return y * x


def on_the_argument(x):
    before = x.copy()
    x *= x
    return x + before


def on_a_number(x):
    first = total = x.sum()
    total += x[0]
    return first * x + total


def on_an_array_without_axes(x):
    first = total = ops.sum(x)
    total += x[0]
    return first * x


@pytest.mark.parametrize("f", [by_an_alias, on_the_argument, on_a_number, on_an_array_without_axes])
def test_updates_in_place_mean_what_they_do_in_numpy(f):
    x, step = np.float64([1, 2]), np.float64([1e-6, 0])
    y, pullback = oplab.vjp(f, x)
    assert y.tolist() == oplab.trace(f, x)(x).tolist() == f(x.copy()).tolist()
    assert pullback(np.ones(2))[0][0] == pytest.approx((f(x + step) - f(x - step)).sum() / 2e-6)
    assert x.tolist() == [1, 2]


@pytest.mark.parametrize("view_of", [lambda y: y[:1], lambda y: y.T, lambda y: y.reshape(2, 1)])
@pytest.mark.parametrize("updated", [0, 1])
def test_a_view_of_what_was_updated_in_place_is_refused(view_of, updated):
    def f(x):
        both = [y := x * 2, view_of(y)]
        both[updated] += 1
        return both[1 - updated]

    with pytest.raises(oplab.DefinitionError, match="updated in place"):
        oplab.vjp(f, np.float32([1, 2]))


@pytest.mark.parametrize("f", [ops.softmax, ops.relu, lambda x: x + 0, lambda x: x, lambda x: ops.exp(x) * x])
def test_large_results_are_the_callers_to_overwrite(f):
    x = np.linspace(-1, 1, 100_000, dtype="float32")
    upstream = np.cos(100 * x)
    expected = oplab.gradient_graph(oplab.trace(f, x))(x, upstream)
    (first, second), pullback = oplab.vjp(lambda x: (y := f(x), y), given := x.copy())
    first[:] = given[:] = 7
    assert second.tolist() == f(x).tolist()
    second[:] = 7
    for _ in range(2):
        (found,) = pullback((upstream, None))
        np.testing.assert_allclose(found, expected, 1e-5, 1e-9)
        found[:] = 7
