import sys
import threading
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import oplab
from oplab import DefinitionError, DeviceError, InputError, TensorType, ops
from oplab.autodiff import gradient_graph

X = np.float32([1, -2, 3])


def vector_op(name, definition):
    return oplab.op(oplab.floats("n"), out="n", name=name)(definition)


def chain(length, operator=ops.negative):
    def f(x):
        for _ in range(length):
            x = operator(x)
        return x

    return f


def test_a_graph_is_planned_once_and_reuses_two_buffers():
    increment, inferred, written = vector_op("increment", lambda x: x + 1), [], []
    increment.shape(lambda x: inferred.append(x) or x)
    increment.kernel("cpu")(lambda x, y: written.append(np.add(x, 1, out=y)))
    graph = oplab.trace(chain(10, increment), X)
    first = graph(X)
    inferred.clear()
    second = graph(X * 2)
    assert not inferred
    assert (first.tolist(), second.tolist()) == ([11, 8, 13], [12, 6, 16])
    assert len({id(array) for array in written if array is not first and array is not second}) == 2


def peak_in_arrays(graph, array):
    arrays = [array] * len(graph.inputs)
    graph.copy()(*arrays)  # Compiles the kernels.
    tracemalloc.start()
    try:
        graph(*arrays)
        return tracemalloc.get_traced_memory()[1] / array.nbytes
    finally:
        tracemalloc.stop()


def test_results_that_kernels_return_are_freed_after_their_last_use():
    big = np.ones(250_000, "float32")
    assert peak_in_arrays(oplab.trace(chain(20, vector_op("returning", lambda x: x + 1)), big), big) < 3


def test_a_gradient_that_needs_only_a_shape_keeps_no_data_alive():
    big = np.ones(250_000, "float32")
    graph = gradient_graph(oplab.trace(chain(20, lambda x: ops.reshape(x, -1)), big))
    assert "reshape_like" in graph
    assert peak_in_arrays(graph, big) < 4


def test_a_returned_view_survives_the_reuse_of_its_buffer():
    flip = vector_op("flip", lambda x: x[::-1])
    graph = oplab.trace(lambda x: flip(-x) + chain(4)(x * 10), X)
    assert graph(X).tolist() == [7, -18, 29]


def test_results_share_memory_with_nothing():
    same = vector_op("same", lambda x: x)
    graph = oplab.trace(lambda x: (x, X, same(x), *[-x] * 2), X)
    x = X.copy()
    for result in graph(x):
        result += 100
    assert x.tolist() == X.tolist()
    assert [result[0] for result in graph(x)] == [1, 1, 1, -1, -1]
    assert not np.shares_memory(*graph(x)[3:])


def test_a_new_kernel_is_used_by_an_old_plan():
    double = vector_op("double", lambda x: x * 2)
    graph = oplab.trace(double, X)
    assert graph(X)[0] == 2
    double.kernel("cpu")(lambda x, y: y.fill(7))
    assert graph(X)[0] == 7


def test_values_are_validated_on_every_run():
    graph = oplab.trace(lambda x, at: -ops.gather(x, at), X, np.int64([0]))
    assert graph(X, np.int64([2])).tolist() == [-3]
    with pytest.raises(InputError, match="node 'gather': gather: indices holds 3"):
        graph(X, np.int64([3]))
    assert graph(X, np.int64([1])).tolist() == [2]


def test_sizes_may_differ_from_run_to_run():
    graph = oplab.trace(lambda x, at: -ops.remove_data_blocks(x, at), TensorType("float32", (None,)), np.int64([0, 0]))
    assert graph(X, np.int64([0, 0])).tolist() == [2, -3]
    assert graph(X, np.int64([0, 1])).tolist() == [-3]
    assert graph(X[:2], np.int64([0, 1])).tolist() == []


def test_a_result_that_contradicts_its_shape_rule_stops_at_that_node():
    short = vector_op("short", lambda x: x[1:])
    with pytest.raises(DefinitionError, match=r"node 'short'.*gave float32\[2\], but its shape rule says float32\[3\]"):
        oplab.trace(lambda x: -short(x), X)(X)


def test_a_kernels_own_error_keeps_its_type_and_names_the_node():
    broken = vector_op("broken", lambda x: 1 // 0)
    with pytest.raises(ZeroDivisionError, match="in node 'broken'"):
        oplab.trace(lambda x: broken(-x), X)(X)


def test_a_missing_device_is_never_replaced_silently():
    graph = oplab.trace(lambda x: -ops.abs(x, device="tpu"), X)
    with pytest.raises(DeviceError, match=r"node 'abs'.*tpu"):
        graph(X)


def test_threads_that_overlap_do_not_share_buffers():
    barrier = threading.Barrier(2, timeout=10)
    meet = vector_op("meet", lambda x: x)
    meet.kernel("cpu")(lambda x, y: (barrier.wait(), np.copyto(y, x)))
    graph = oplab.trace(lambda x: -meet(-x), X)
    with ThreadPoolExecutor(2) as pool:
        for _ in range(2):
            np.testing.assert_array_equal(list(pool.map(graph, [X, X * 5])), [X, X * 5])


def test_steps_give_each_nodes_arrays_up_to_a_fault():
    graph = oplab.trace(lambda x: abs(-x), X)
    graph.create_node("Mystery", ["abs"])
    steps = graph.steps(X)
    first, second = next(steps), next(steps)
    assert (first.node.name, first.outputs["negative"].tolist()) == ("negative", [-1, 2, -3])
    assert second.inputs["negative"] is first.outputs["negative"]
    assert second.seconds > 0
    with pytest.raises(DefinitionError, match="node 'Mystery'"):
        next(steps)


def build_differentiate_and_run(length):
    return gradient_graph(oplab.trace(chain(length), X), value=True)(X, X * 2)


def test_work_is_linear_in_the_length_of_a_chain():
    def calls(length):
        events = []
        sys.setprofile(lambda *_: events.append(None))
        try:
            build_differentiate_and_run(length)
        finally:
            sys.setprofile(None)
        return len(events)

    calls(1)
    assert calls(600) < 2.02 * calls(300)


def test_a_chain_far_past_the_recursion_limit():
    np.testing.assert_array_equal(build_differentiate_and_run(20_001), [-X, -2 * X])
