"""Arrays, graphs and workspaces on a device."""

import gc
import sys
import threading

import numpy as np
import pytest
from numba import cuda

import oplab
from oplab import DeviceError, ops
from oplab.runtime import devices
from oplab.types import BFLOAT16

X = np.arange(-5, 7, dtype="float32").reshape(3, 4)


def layer(x):
    return ops.sum(ops.softmax(x) * x, axis=1)


@pytest.mark.parametrize("shape", [(), (0,), (2, 0, 3), (3, 2)])
@pytest.mark.parametrize("dtype", [bool, "int8", "uint64", "float16", BFLOAT16])
def test_an_array_comes_back_as_it_went(device, shape, dtype):
    values = np.arange(np.prod(shape)).reshape(shape).astype(dtype).T
    back = np.asarray(oplab.to_device(values, device))
    assert (back.dtype, back.shape, back.tobytes()) == (values.dtype, values.shape, values.tobytes())


def test_an_operator_runs_where_its_inputs_are(device):
    result = layer(oplab.to_device(X, device))
    assert result.device == device
    np.testing.assert_allclose(np.asarray(result), layer(X), 1e-5)


def test_graphs_and_gradients_stay_there_too(device):
    x, graph = oplab.to_device(X, device), oplab.trace(layer, X)
    assert graph(x).device == graph(X, device=device).device == device
    assert [each.device for step in graph.steps(x) for each in step.outputs.values()] == [device] * 3
    (got,), (expected,) = (oplab.vjp(layer, each)[1](np.ones(3, "float32")) for each in (x, X))
    assert got.device == device
    np.testing.assert_allclose(np.asarray(got), expected, 1e-4, 1e-6)


def test_nodes_of_one_graph_may_be_on_different_devices(device):
    graph = oplab.trace(lambda x: ops.matmul(ops.relu(x, device=device), x.T), X)
    np.testing.assert_array_equal(graph(X), np.maximum(X, 0) @ X.T)
    oplab.verify(graph, [X], examples=10, seed=0)


def test_blobs_are_not_copied_between_operators(mock_gpu):
    workspace = oplab.Workspace()
    workspace.feed("x", X, device="cuda")
    mock_gpu.copies.clear()
    workspace.run("relu", "x", "y")
    workspace.run(oplab.trace(layer, X), "y", "z")
    assert (workspace.devices, mock_gpu.copies) == (dict.fromkeys("xyz", "cuda"), [])
    np.testing.assert_allclose(workspace.fetch("z"), layer(ops.relu(X)), 1e-5)
    assert mock_gpu.copies == ["DtoH"]


def test_a_workspace_never_writes_an_array_that_it_shares(device):
    workspace, x = oplab.Workspace(), oplab.to_device(X, device)
    workspace.feed("x", x)
    for _ in range(3):
        workspace.run("negative", "x", "x")
    kept = workspace.fetch("x", device=device)
    for _ in range(2):
        workspace.run("relu", "x", "x")
    assert (np.asarray(x).tolist(), np.asarray(kept).tolist()) == (X.tolist(), (-X).tolist())


def test_all_three_devices_share_a_process(gpu, simulator):
    real, simulated = (ops.relu(X, device=each) for each in (gpu, simulator))
    with pytest.raises(DeviceError, match="on cuda and cuda-sim; say where"):
        real + simulated
    for device in ("cpu", gpu, simulator):
        np.testing.assert_array_equal(np.asarray(ops.add(real, simulated, device=device)), 2 * ops.relu(X))


def test_simulating_leaves_other_threads_and_numba_alone(gpu, simulator):
    original, made = cuda.to_device, []
    with devices.using(simulator):
        thread = threading.Thread(target=lambda: made.append(cuda.to_device(X)))
        thread.start()
        thread.join()
    assert type(made[0]).__name__ == "DeviceNDArray"
    assert cuda.to_device is original


class Foreign:
    """Another library's array, of which only the protocol is known."""

    def __init__(self, values, **changes):
        self.memory = cuda.to_device(values)
        self.__cuda_array_interface__ = self.memory.__cuda_array_interface__ | changes


def address(array):
    return array.__cuda_array_interface__["data"][0]


def test_a_foreign_array_is_shared_and_kept_alive(gpu):
    foreign, workspace = Foreign(X), oplab.Workspace()
    adopted = oplab.to_device(foreign, gpu)
    assert address(adopted) == address(foreign) == address(cuda.as_cuda_array(adopted))
    workspace.feed("x", foreign)
    foreign.memory.copy_to_device(-X)
    np.testing.assert_array_equal(np.asarray(ops.add(foreign, 1)), 1 - X)
    del foreign, adopted
    gc.collect()
    np.testing.assert_array_equal(workspace.fetch("x"), -X)


@pytest.mark.parametrize("index", [np.s_[::2, 1:], np.s_[::-1, ::-2], np.s_[1:], np.s_[:0], np.s_[1, 1, ...]], ids=str)
def test_a_foreign_view_is_read_by_its_strides(gpu, index):
    foreign, view = Foreign(X), X[index]
    start = address(foreign) + view.ctypes.data - X.ctypes.data
    foreign.__cuda_array_interface__ |= {"shape": view.shape, "strides": view.strides, "data": (start, False)}
    np.testing.assert_array_equal(np.asarray(ops.identity(foreign)), view, strict=True)


def test_the_stream_of_a_foreign_array_is_waited_for(mock_gpu):
    oplab.to_device(Foreign(X, stream=7), "cuda")
    assert mock_gpu.waits[-1] == 7


@pytest.mark.parametrize(("changes", "words"), [({"mask": X}, "mask"), ({"typestr": "<c8", "shape": (6,)}, "complex")])
def test_a_foreign_array_that_cannot_be_used_is_refused(gpu, changes, words):
    with pytest.raises(oplab.OplabError, match=words):
        ops.identity(Foreign(X, **changes))


def test_timings_wait_for_the_gpu(mock_gpu):
    mock_gpu.waits.clear()
    oplab.Workspace({"x": X}).profile(oplab.trace(layer, X), "x", runs=1, device="cuda")
    assert mock_gpu.waits.count("all") >= 3


def test_nothing_falls_back_to_the_cpu(device):
    x = oplab.to_device(X, device)
    with pytest.raises(DeviceError, match=f"top_k has no kernel for '{device}'; run it with device='cpu'"):
        ops.top_k(x, 1)
    with pytest.raises(DeviceError, match="holds floats, integers and booleans"):
        ops.find_duplicate_elements(np.array([b"a"]), device=device)
    with pytest.raises(DeviceError, match="fetch the array"):
        np.spacing(x)


@pytest.mark.parametrize(
    ("operator", "second"),
    [(ops.gather, [3]), (ops.remove_data_blocks, [-1]), (ops.add_padding, [2, 2]), (ops.reverse_packed_segs, [4] * 4)],
)
def test_indices_and_lengths_on_the_device_are_validated(device, operator, second):
    with pytest.raises(oplab.InputError, match=operator.name):
        np.asarray(operator(*(oplab.to_device(each, device) for each in (X[..., None], np.int64(second)))))


def test_asking_for_a_missing_gpu_says_what_is_missing(no_gpu):
    for ask in (
        lambda: ops.relu(X, device="cuda"),
        lambda: oplab.Workspace().feed("x", X, device="cuda"),
        lambda: oplab.trace(layer, X)(X, device="cuda"),
        lambda: oplab.check(ops.relu, device="cuda"),
    ):
        with pytest.raises(DeviceError, match=r"no GPU was found .*; device='cuda-sim' runs the same kernels"):
            ask()


@pytest.mark.parametrize("device", ["cuda", "cuda-sim"])
def test_a_missing_extra_is_named(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "numba_cuda", None)
    monkeypatch.setattr(devices, "problem_with", devices.problem_with.__wrapped__)
    with pytest.raises(DeviceError, match=r"numba-cuda is not installed; pip install numba-cuda greenlet"):
        ops.relu(X, device=device)


def test_an_unknown_device_is_refused():
    with pytest.raises(DeviceError, match="'gpu' is not a device; use 'cpu' or 'cuda' or 'cuda-sim'"):
        ops.relu(X, device="gpu")
