"""What nests and what does not, also where optree alone would answer otherwise."""

from collections import deque, namedtuple

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.nesting import leaves, map_leaves, with_leaves

Pair = namedtuple("Pair", "first second")
X = np.float32([[1, 2], [3, 5]])


class Listed(list):
    pass


class Size(tuple):
    pass


def test_lists_tuples_and_none_keep_their_places():
    nested, seen = (1, [2, None, (3,)], None, []), []
    assert leaves(nested) == [1, 2, 3]
    assert map_leaves(str, nested) == with_leaves(nested, "123") == ("1", ["2", None, ("3",)], None, [])
    map_leaves(seen.append, nested)
    assert seen == [1, 2, 3]
    assert (leaves(None), map_leaves(str, None), with_leaves(None, [])) == ([], None, None)
    assert (leaves(1), map_leaves(str, 1), with_leaves(1, "a")) == ([1], "1", "a")


def test_only_the_replacements_that_are_needed_are_taken():
    remaining = iter("abcd")
    assert (with_leaves([0, 0], remaining), with_leaves(0, remaining), list(remaining)) == (["a", "b"], "c", ["d"])


def test_subclasses_nest_and_come_back_plain():
    mapped = map_leaves(str, Listed([Pair(1, Size([2, 3]))]))
    assert repr(mapped) == "[('1', ('2', '3'))]"
    assert type(mapped) is list


@pytest.mark.parametrize("container", [{"b": 1, "a": 2}, deque([1, 2])])
def test_other_containers_are_left_whole(container):
    assert leaves(container) == leaves([container]) == [container]


def test_a_kernel_may_return_a_named_tuple():
    @oplab.op(oplab.floats("n n"), out=("n n", "n n"))
    def factors(x):
        return np.linalg.qr(x)

    workspace = oplab.Workspace({"x": X})
    workspace.run(factors, "x", ["q", "r"])
    for q, r in (factors(X), oplab.trace(factors, X)(X), (workspace["q"], workspace["r"])):
        np.testing.assert_allclose(q @ r, X, rtol=1e-5)


@pytest.mark.parametrize("kind", [Listed, Size, Pair._make])
def test_a_subclass_serves_as_a_list_of_inputs_or_results(kind):
    graph = oplab.trace(lambda xs: kind([xs[0] + xs[1], ops.stack(kind(xs))]), kind([X, X]))
    total, stacked = graph(kind([X, X]))
    np.testing.assert_array_equal(total, 2 * X)
    np.testing.assert_array_equal(stacked, ops.stack(kind([X, X])))
    _, pullback = oplab.vjp(lambda x: kind([x, x * 2]), X)
    np.testing.assert_array_equal(pullback(kind([X, X]))[0], 3 * X)


def test_grad_takes_a_dict_of_floats_for_a_setting():
    gradient = oplab.grad(lambda x, settings: ops.sum(x * settings["scale"]))(X, {"scale": 2.0})
    np.testing.assert_array_equal(gradient, np.full_like(X, 2))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: ops.add({"x": X}, X), "add: .*object"),
        (lambda: oplab.trace(lambda x: {"y": -x}, X), "a dict is not one"),
        (lambda: oplab.trace(ops.relu, X)({"x": X}), "is not a tensor"),
        (lambda: oplab.vjp(lambda x: (x, {"y": -x}), X), "is not a tensor"),
        (lambda: oplab.Workspace({"x": X}).run("relu", [{"x": "x"}], "y"), "name must be a string"),
    ],
)
def test_a_dict_is_refused_as_a_tensor(call, message):
    with pytest.raises(oplab.OplabError, match=message):
        call()
