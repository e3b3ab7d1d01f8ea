"""Training that never waits for the GPU, and the indices that stay there for its sake."""

import numpy as np
import pytest

import oplab
from oplab import ops
from oplab.nesting import leaves
from oplab.ops.losses import cross_entropy_backward
from oplab.ops.selection import add_along_axis
from oplab.runtime.devices import GUARDED
from tests.cuda.common import IS_THOROUGH, normal, require_close


def language_model(tokens, table, norm, projection):
    x = ops.layer_norm(ops.gather(table, tokens), norm)
    x = ops.dropout(ops.scaled_dot_product_attention(x, x, x, is_causal=True), np.int64(3))[0]
    return ops.cross_entropy(ops.linear(x, projection), tokens)


def classifier(labels, images, filters, projection):
    x = ops.avg_pool(ops.max_pool(ops.relu(ops.conv2d(images, filters, padding=1)), 2), 2)
    return ops.cross_entropy(ops.linear(ops.rms_norm(ops.flatten(x, 1)), projection), labels, label_smoothing=0.125)


MODELS = [(language_model, [(5, 4), (4,), (5, 4)]), (classifier, [(3, 2, 4, 8), (3, 2, 3, 3), (5, 6)])]


@pytest.mark.parametrize(("model", "shapes"), MODELS if IS_THOROUGH else MODELS[:1])
def test_training_copies_nothing_to_the_host(model, shapes, mock_gpu):
    def train(device):
        ids = oplab.to_device(np.int64([4, 0, 4]), device)
        states = [[oplab.to_device(each, device) for each in (x, 0 * x, 0 * x)] for x in start]
        for step in 1, 2:
            gradients = oplab.grad(model)(ids, *[state[0] for state in states])
            states = [
                ops.adamw(param, gradient, *moments, step=step, lr=0.1, eps=0.01)
                for (param, *moments), gradient in zip(states, gradients, strict=True)
            ]
        return leaves(states)

    start = [normal(*shape) for shape in shapes]
    mock_gpu.copies.clear()
    mock_gpu.waits.clear()
    trained = train("cuda")
    assert (set(mock_gpu.copies), mock_gpu.waits) == ({"HtoD"}, [])
    require_close(trained, train("cpu"), "cuda")


ROWS = np.ones((2, 3), "float32")
INDEXED = {
    "gather": lambda at: ops.gather(ROWS, at, 1),
    "scatter_add": lambda at: ops.scatter_add(ROWS, at, ROWS[:, :2], 1),
    "take_along_axis": lambda at: ops.take_along_axis(ROWS[0], at),
    "add_along_axis": lambda at: add_along_axis(ROWS[0, :2], at, ROWS[0]),
    "cross_entropy": lambda at: ops.cross_entropy(ROWS, at, ROWS[0]),
    "cross_entropy_backward": lambda at: cross_entropy_backward(ROWS[:, 0], ROWS, at),
    "embedding_bag": lambda at: ops.embedding_bag(ops.reshape(at, (1, 2)), ROWS.T),
}


@pytest.mark.parametrize("name", GUARDED)
def test_a_wrong_index_is_reported_and_never_followed(name, device):
    for wrong in 3, -1, 2**60:
        with pytest.raises(oplab.InputError, match=rf"{name}: \w+ holds {wrong}, on an axis of size 3"):
            np.asarray(INDEXED[name](oplab.to_device(np.int64([1, wrong]), device)))
    assert np.isfinite(np.asarray(INDEXED[name](oplab.to_device(np.int64([1, 2]), device)))).all()


def test_a_graph_reports_a_wrong_index_too_and_the_cpu_does_so_at_once(gpu):
    graph, wrong = oplab.trace(ops.gather, ROWS, np.int64([0])), oplab.to_device(np.int64([2]), gpu)
    result = graph(ROWS, wrong)
    with pytest.raises(oplab.InputError, match=r"gather: indices holds 2.*found on the GPU"):
        np.asarray(result)
    with pytest.raises(oplab.InputError, match=r"pass values in \[0, 2\)($|\n)"):
        graph(ROWS, wrong, device="cpu")
    with pytest.raises(oplab.InputError, match="on an axis of size 0"):
        ops.gather(ROWS[:0], wrong)
    ignored = oplab.to_device(np.int64([-100, 1]), gpu)
    assert float(ops.cross_entropy(ROWS, ignored)) == pytest.approx(np.log(3))
