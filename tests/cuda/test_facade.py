import os
import subprocess
import sys

import numpy as np
import pytest

import oplab
from oplab.caffe2 import devices, programs
from oplab.caffe2.python import core, workspace
from oplab.caffe2.python import hypothesis_test_util as hu

X = np.float32([[-1, 2], [3, -4]])
BOTH = [hu.cpu_do, hu.gpu_do]


@pytest.fixture
def on_cuda(device, monkeypatch):
    monkeypatch.setenv("OPLAB_CAFFE2_DEVICE", device)
    monkeypatch.setattr(devices, "DEVICES", devices._present())
    with hu.temp_workspace():
        yield device
    programs.of_operator.cache_clear()


def test_a_gpu_is_found_unasked(gpu, monkeypatch):
    monkeypatch.delenv("OPLAB_CAFFE2_DEVICE", raising=False)
    assert [*devices._present().values()] == ["cpu", "cuda"]


def test_the_simulator_joins_gcs_on_request(simulator):
    code = (
        "from oplab.caffe2.python import hypothesis_test_util as hu, workspace\n"
        "print([each.device_type for each in hu.gcs['dc'].example()], workspace.has_gpu_support)"
    )
    environment = os.environ | {"OPLAB_CAFFE2_DEVICE": simulator}
    done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout == "[0, 1] True\n", done.stderr


def test_an_unknown_device_is_refused(monkeypatch):
    monkeypatch.setenv("OPLAB_CAFFE2_DEVICE", "gpu")
    with pytest.raises(oplab.DeviceError, match="'gpu' is not a device"):
        devices._present()


def test_each_operator_runs_on_the_device_that_it_names(on_cuda):
    workspace.FeedBlob("x", X, hu.gpu_do)
    workspace.RunOperatorOnce(core.CreateOperator("Relu", "x", "y", device_option=hu.gpu_do))
    workspace.RunOperatorOnce(core.CreateOperator("Relu", "y", "z"))
    assert workspace._workspaces[workspace.CurrentWorkspace()].tensors.devices == {
        "x": on_cuda,
        "y": on_cuda,
        "z": "cpu",
    }
    np.testing.assert_array_equal(workspace.FetchBlob("z"), np.maximum(X, 0))


def test_the_checks_run_there(on_cuda):
    case, op = hu.HypothesisTestCase(), core.CreateOperator("Softmax", "x", "y")
    case.assertDeviceChecks(BOTH, op, [X], [0])
    case.assertGradientChecks(hu.gpu_do, op, [X], 0, [0])


def test_a_device_check_finds_a_kernel_that_differs(on_cuda, monkeypatch):
    monkeypatch.setitem(oplab.ops.relu.kernels, "cuda", oplab.ops.negative.kernels["cuda"])
    with pytest.raises(AssertionError, match="the first device"):
        hu.HypothesisTestCase().assertDeviceChecks(BOTH, core.CreateOperator("Relu", "x", "y"), [X], [0])


def test_falling_back_to_the_cpu_warns(on_cuda):
    with pytest.warns(devices.DeviceWarning, match="top_k on float32 has no CUDA kernel"):
        largest, _ = hu.runOpOnInput(hu.gpu_do, core.CreateOperator("TopK", "x", ["y", "at"], k=1), [X])
    np.testing.assert_array_equal(largest, X.max(-1, keepdims=True))


def test_a_check_of_one_device_says_that_it_was_skipped():
    with pytest.warns(devices.DeviceWarning, match="skipped"):
        hu.HypothesisTestCase().assertDeviceChecks([hu.cpu_do], core.CreateOperator("Relu", "x", "y"), [X], [0])
