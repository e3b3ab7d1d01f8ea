"""Large inputs take paths that a check's small ones do not: threads, bands, tiles, pieces and streaming."""

import itertools
import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from oplab_kernels.cpu import copies, halves, joining, memory, reductions, threads
from oplab_kernels.cpu.launch import loop

import oplab
from oplab import ops
from oplab.nesting import leaves

rng = np.random.default_rng(0)
X = rng.normal(size=(1500, 37)).astype("float32")
CUBE = X.reshape(30, 50, 37)
ALIGNED = X[:, :36].copy()
"""Its rows are whole multiples of 16 bytes, and so can be streamed."""
FROZEN = np.frombuffer(X.tobytes(), X.dtype).reshape(X.shape)
LENGTHS = np.int32([2, 3] * 300)
IDS = rng.integers(0, 600, 1500)

CALLS = {
    "add": (ops.add, X, X[0]),
    "add_padding": (ops.add_padding, X, LENGTHS, X[0], X[1]),
    "add_padding streamed": (ops.add_padding, ALIGNED, LENGTHS, ALIGNED[0], ALIGNED[1]),
    "broadcast_to rows": (ops.broadcast_to, CUBE[:, :1].copy(), (30, 50, 37)),
    "broadcast_to columns": (ops.broadcast_to, IDS[:, None], (1500, 37)),
    "broadcast_to axes that are apart": (ops.broadcast_to, X[:50, :1].copy(), (30, 50, 37)),
    "cast": (ops.cast, X.T, "float64"),
    "concatenate columns": (ops.concatenate, [X, X[:, :0], X[:, :5]], 1),
    "concatenate columns streamed": (ops.concatenate, [ALIGNED, X[:, :0], X[:, :4]], 1),
    "concatenate many, one read-only": (ops.concatenate, [X, FROZEN, X[:, :1], X[:, 3:], X[:, :8], X], 1),
    "concatenate rows": (ops.concatenate, [X[:7], X, X[:0], X[:900]]),
    "cumsum": (ops.cumsum, CUBE, 1),
    "dstack": (ops.dstack, [X, FROZEN, -X]),
    "dstack of bytes": (ops.dstack, [X > 0, X > 1]),
    "dropout": (ops.dropout, X, np.int64(5), 0.3),
    "find_duplicate_elements": (ops.find_duplicate_elements, IDS),
    "gather": (ops.gather, CUBE, IDS[:41] % 50, 1),
    "gather runs streamed": (ops.gather, ALIGNED.reshape(3, 500, 36), np.r_[:200, 7, 7, 300:500, :9], 1),
    "gather_padding": (ops.gather_padding, X, LENGTHS),
    "leaky_relu": (ops.leaky_relu, X),
    "logsumexp": (ops.logsumexp, X, 1),
    "max of columns": (ops.max, X.reshape(3, -1), 0),
    "max of all": (ops.max, X),
    "mean of few columns": (ops.mean, X.reshape(2, 750, 37), 1),
    "min of rows": (ops.min, X, 1),
    "pack_segments": (ops.pack_segments, X, LENGTHS),
    "relu": (ops.relu, X),
    "remove_data_blocks": (ops.remove_data_blocks, X, IDS),
    "remove_padding": (ops.remove_padding, X, LENGTHS),
    "remove_padding streamed": (ops.remove_padding, ALIGNED, LENGTHS),
    "reverse_packed_segs streamed": (ops.reverse_packed_segs, ALIGNED.reshape(30, 50, 36), IDS[:50] % 31),
    "reverse_packed_segs": (ops.reverse_packed_segs, CUBE, IDS[:50] % 31),
    "scatter_add": (ops.scatter_add, X[:600], IDS, X),
    "segment_max": (ops.segment_max, X, IDS),
    "segment_reduce": (ops.segment_reduce, X, LENGTHS, "mean"),
    "softmax of columns": (ops.softmax, CUBE, 1),
    "softmax of long rows": (ops.softmax, X.reshape(5, -1)),
    "softmax of rows": (ops.softmax, X),
    "split into single columns": (ops.split, X.reshape(-1, 3), (1, 2), 1),
    "split": (ops.split, X, (3, 20), 1),
    "sum of all": (ops.sum, X / 100),
    "sum of columns": (ops.sum, X.reshape(3, -1), 0),
    "sum of flags in columns": (ops.sum, CUBE > 0, 1),
    "sum of flags in rows": (ops.sum, X > 0, 1),
    "sum of rows": (ops.sum, X, 1),
    "transpose": (ops.transpose, CUBE, (0, 2, 1)),
    "transpose of cells": (ops.transpose, X.reshape(100, 111, 5), (1, 0, 2)),
}


@pytest.fixture
def threaded(monkeypatch):
    monkeypatch.setattr(threads, "COUNT", 7)
    monkeypatch.setattr(threads, "BYTES_PER_THREAD", 64)
    monkeypatch.setattr(copies, "BYTES_PER_THREAD", 64)
    monkeypatch.setattr(joining, "_BAND_BYTES", 1000)
    monkeypatch.setattr(joining, "_INTERLEAVED_BYTES", 1000)
    monkeypatch.setattr(memory, "STREAMED_BYTES", 1000)


@pytest.mark.parametrize("name", CALLS)
def test_threads_do_not_change_a_bit(name, request, monkeypatch):
    operator, *arguments = CALLS[name]
    monkeypatch.setattr(reductions, "_LEAST_PIECE", 30_000)
    alone = leaves(operator(*arguments))
    request.getfixturevalue("threaded")
    for shared, single, expected in zip(
        leaves(operator(*arguments)), alone, leaves(operator.definition(*arguments)), strict=True
    ):
        np.testing.assert_array_equal(shared, single, strict=True)
        np.testing.assert_allclose(shared, expected, rtol=1e-5, atol=1e-4)


@pytest.mark.usefixtures("threaded")
def test_several_python_threads_may_launch_at_once():
    expected = [ops.dropout.definition(X, seed)[0] for seed in range(32)]
    with ThreadPoolExecutor(8) as pool:
        np.testing.assert_array_equal(list(pool.map(lambda seed: ops.dropout(X, seed)[0], range(32))), expected)


def launch_in_child():
    np.testing.assert_array_equal(ops.relu(X), np.maximum(X, 0))


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="no fork here")
@pytest.mark.filterwarnings("ignore:.*fork")
@pytest.mark.usefixtures("threaded")
def test_a_forked_child_may_launch_after_its_parent():
    ops.relu(X)
    child = multiprocessing.get_context("fork").Process(target=launch_in_child, daemon=True)
    child.start()
    child.join(30)
    assert child.exitcode == 0


def test_small_work_stays_on_the_calling_thread():
    calls = []
    threads.spread(lambda *span: calls.append((span, threading.current_thread())), 1000, 4000)
    assert calls == [((0, 1000), threading.current_thread())]


@pytest.mark.usefixtures("threaded")
def test_an_error_on_another_thread_reaches_the_caller():
    with pytest.raises(ZeroDivisionError):
        threads.spread(lambda first, last: 1 / (last - 100), 100, 10**6)


@loop
def allocating(first, last, sizes, out):
    for i in range(first, last):
        out[i] = np.empty(sizes[i], np.uint8).ctypes.data != 0


@pytest.mark.usefixtures("threaded")
def test_a_compiled_loop_runs_each_item_or_raises_and_leaves_the_threads_usable():
    sizes, out = np.r_[np.ones(99, int), 2**60], np.zeros(100, bool)
    with pytest.raises(MemoryError):
        threads.spread(allocating, 100, 10**6, sizes, out)
    threads.spread(allocating, 99, 10**6, sizes, out := np.zeros(100, bool))
    assert out.tolist() == [True] * 99 + [False]


def with_gradients(operator, *arguments):
    def called(x, *rest):
        y, pullback = oplab.vjp(lambda x: operator(x, *rest), x)
        return y, *pullback(y)

    return called, *arguments


PACKED = {
    "softmax": with_gradients(ops.softmax, X),
    "log_softmax": with_gradients(ops.log_softmax, X),
    "cross_entropy": with_gradients(ops.cross_entropy, X, IDS % 37),
    "layer_norm": with_gradients(ops.layer_norm, X, X[0], X[1]),
    "group_norm": (ops.group_norm, CUBE, X[:50, 0], X[:50, 1], 5),
    "normalize": with_gradients(ops.normalize, X, 1),
    "max": with_gradients(ops.max, X, 1),
    "embedding_bag": (ops.embedding_bag, IDS, X, LENGTHS),
    "gelu": with_gradients(ops.gelu, X),
    "multiply": (ops.multiply, X, X[0]),
}


@pytest.mark.parametrize(("name", "dtype"), list(zip(PACKED, itertools.cycle(["bfloat16", "float16"]), strict=False)))
def test_16_bits_give_the_same_whether_a_loop_or_a_copy_widens_them(name, dtype, monkeypatch):
    function, *arguments = PACKED[name]
    arguments = [each.astype(dtype) if getattr(each, "dtype", None) == X.dtype else each for each in arguments]
    by_copy = leaves(function(*arguments))
    monkeypatch.setattr(halves, "LEAST_PACKED", 1000)
    for found, expected in zip(leaves(function(*arguments)), by_copy, strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("name", ["relu", "sigmoid", "leaky_relu", "negative", "dropout"])
@pytest.mark.usefixtures("threaded")
def test_in_place(name, dtype):
    operator, x = getattr(ops, name), X.astype(dtype)
    expected = leaves(operator(x))
    outputs = (x, *map(np.empty_like, expected[1:]))
    inputs, attrs = operator.bind((x,), {})
    operator.kernel_for("cpu")(inputs, outputs, attrs)
    np.testing.assert_array_equal(outputs, expected)
